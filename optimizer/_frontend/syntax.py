"""Parsing programs in index notation."""

import re
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

from optimizer._errors import SubscriptError
from optimizer._frontend.reductions import REDUCTIONS

MOST_CHARACTERS = 20_000
MOST_NESTING = 100

# An aggregate reaches to the end of the product that follows it. A line break counts only where a statement can end.
# Operands may be named `mean` and the like, so those words are aggregates only directly before a value.
_GRAMMAR = r"""
start: _BREAK* statement (_BREAK+ statement)* _BREAK*
statement: [LET] access "=" expression
?expression: terms | terms COMPARISON terms -> chain
?terms: term ((PLUS | MINUS) term)*
?term: product | aggregate | product (TIMES | OVER) aggregate -> chain
?aggregate: FOLD "[" labels "]" term -> fold | MINUS aggregate -> negative
?product: signed | product (TIMES | OVER) signed -> chain
?signed: power | MINUS signed -> negative
?power: atom | atom ("^" | "**") [MINUS] atom
?atom: access | "[" NAME COMPARISON NAME "]" -> condition
    | NUMBER -> number | "(" expression ")" | NAME "(" expression ("," expression)* ")" -> call
    | ALONG "[" labels "]" "(" expression ("," expression)* ")" -> along
access: NAME ["[" labels "]"]
labels: (NAME ("," NAME)*)?
LET.2: /let\b/
FOLD.2: /(sum|max|min|any)(?=\s*\[)/
    | /(all|prod|mean|var|std|count_nonzero|logsumexp|argmax|argmin)(?=\s*\[[^\]]*\][ \t]*[\w(.\[])/
ALONG.2: /(softmax|top_k|argtop_k)(?=\s*\[[^\]]*\][ \t]*\()/
NAME: /[A-Za-z_][A-Za-z_0-9]{0,63}(?![A-Za-z_0-9])/
NUMBER: /([0-9]{1,40}(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?/
COMPARISON: /<=|>=|==|!=|<|>/
PLUS: "+"
MINUS: "-"
TIMES: "*"
OVER: "/"
_BREAK.2: /[;\n]/
%ignore /\n/
%ignore /[ \t\r]+/
%ignore /#[^\n]*/
"""


class Access(NamedTuple):
    name: str
    labels: tuple[str, ...]


class Statement(NamedTuple):
    target: Access
    is_output: bool
    tree: Any


class Text(NamedTuple):
    statements: tuple[Statement, ...]
    accesses: tuple[Access, ...]  # of operands, in written order

    @property
    def operands(self) -> list[str]:
        return list(dict.fromkeys(access.name for access in self.accesses))

    @property
    def outputs(self) -> list[Access]:
        return [statement.target for statement in self.statements if statement.is_output]

    def check_count(self, given: int) -> None:
        if len(names := self.operands) != given:
            raise SubscriptError(
                f"the program names {len(names)} operand(s), {', '.join(names)}, but {given} were given"
                + hint_for(names)
            )


def hint_for(operands: Sequence[str]) -> str:
    """`mean[j] - x` subtracts from an operand of that name."""
    return "".join([f"; to aggregate a negation, write {x}[j] (-x[j])" for x in operands if x in REDUCTIONS][:1])


def is_program(subscripts: Any) -> bool:
    return isinstance(subscripts, str) and ("[" in subscripts or "=" in subscripts)


@cache
def _parser() -> Any:
    from lark import Lark

    return Lark(_GRAMMAR, parser="lalr")


@lru_cache(maxsize=128)
def parse_program(text: str) -> Text:
    from lark import Tree, UnexpectedInput

    if len(text) > MOST_CHARACTERS:
        raise SubscriptError(f"a program has at most {MOST_CHARACTERS:,} characters, but this one has {len(text):,}")
    depth = 0
    for character in text:
        if (depth := depth + (character == "(") - (character == ")")) > MOST_NESTING:
            raise SubscriptError(f"the program is nested more than {MOST_NESTING} deep")
    try:
        trees = _parser().parse(text).children
    except UnexpectedInput as error:
        ended = getattr(getattr(error, "token", None), "type", "") == "$END"
        found = "ends too early" if ended else f"has an unexpected {text[error.pos_in_stream :][:12]!r}"
        if word := re.search(r"(\w+)\s*\[[^\]]*\]\s*$", text[: error.pos_in_stream][-200:] * (not ended)):
            found += f" after {word[1]}, which is none of the aggregates {', '.join(REDUCTIONS)},"
        raise SubscriptError(
            f"the program {found} at line {error.line}, column {error.column}; "
            "a statement looks like y[i] = sum[j] A[i,j] * x[j], and a condition compares two indices, as in [i < j]"
        ) from None
    statements: dict[str, Statement] = {}
    accesses: list[Access] = []
    for let, left, right in (tree.children for tree in trees):
        stack = [(right, 0)]
        while stack:
            tree, depth = stack.pop()
            if depth > MOST_NESTING:
                raise SubscriptError(f"the program is nested more than {MOST_NESTING} deep")
            if tree.data == "access" and tree.children[0] not in statements:
                accesses.append(access_in(tree))
            stack += [(child, depth + 1) for child in tree.children[::-1] if isinstance(child, Tree)]
        target = access_in(left)
        if target.name in statements or any(access.name == target.name for access in accesses):
            raise SubscriptError(f"{target.name} is already an operand or a result; give this result a new name")
        statements[target.name] = Statement(target, let is None, right)
    parsed = Text(tuple(statements.values()), tuple(accesses))
    if not parsed.outputs or not accesses:
        raise SubscriptError("a program needs an operand, and a statement without 'let' to give its result")
    return parsed


def access_in(tree: Any) -> Access:
    name, labels = tree.children
    return Access(str(name), tuple(map(str, labels.children)) if labels else ())


def bound_by(tree: Any) -> list[str]:
    """The labels that are hidden outside it."""
    is_binding = tree.data == "fold" or (tree.data == "along" and tree.children[0] != "softmax")
    return list(map(str, tree.children[1].children))[: None if tree.data == "fold" else 1] if is_binding else []
