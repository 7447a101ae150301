"""The pointwise expression of a loop nest, as a list of terms that each take earlier ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from optimizer._logical.listing import number_in
from optimizer._logical.operators import CAST, OPERATORS, UFUNCS, WHERE, apply, converted, loop_dtypes, lowering_of
from optimizer._logical.semirings import SEMIRINGS

# Beside operators there are "constant", "read", which is 0 where its input stores nothing, and "stores".
LEAVES = ("constant", "read", "stores")
_PRECEDENCE = {"+": 2, "-": 2, "*": 3, "/": 3, "^": 5}
_COMPARISON, _NEGATION, _ATOM = 1, 4, 6
# A term that is used twice is spelled twice, unless it has more characters than this.
_LONGEST_REPEATED = 40


@dataclass(frozen=True, slots=True)
class Term:
    """An operator's arguments already have the types that it works in."""

    op: str
    dtype: str
    args: tuple[int, ...] = ()
    input: int | None = None
    value: str | None = None


def product_terms(inputs: Sequence[int], dtype: str, semiring: str) -> tuple[Term, ...]:
    """What a step without an expression computes in each cell."""
    multiply = SEMIRINGS[semiring].multiply.__name__
    terms = [Term("read", dtype, input=inputs[0])]
    for position in inputs[1:]:
        terms += Term("read", dtype, input=position), Term(multiply, dtype, (len(terms) - 1, len(terms)))
    return tuple(terms)


def cost_of(term: Term) -> float:
    """In additions."""
    return 0.0 if term.op in LEAVES else OPERATORS[term.op].cost


def depths_of(terms: Sequence[Term], inputs: Sequence[int]) -> list[int]:
    """For each term, the greatest of these figures for the inputs under it, or -1."""
    depths: list[int] = []
    for term in terms:
        depths.append(max([depths[arg] for arg in term.args], default=-1) if term.input is None else inputs[term.input])
    return depths


def conjuncts(terms: Sequence[Term], when: int | None) -> list[int]:
    """The terms that must all be true for `when` to be."""
    found, waiting = [], [] if when is None else [when]
    while waiting:
        if terms[number := waiting.pop()].op == "multiply":
            waiting += terms[number].args
        else:
            found.append(number)
    return sorted(set(found))


def comparisons(terms: Sequence[Term], when: int | None) -> dict[int, tuple[str, int, int]]:
    """The conjuncts that compare two inputs, each with its operator and those inputs."""
    pairs = {n: [terms[arg].input for arg in terms[n].args if terms[arg].op == "read"] for n in conjuncts(terms, when)}
    return {n: (terms[n].op, *pair) for n, pair in pairs.items() if len(pair) == 2}  # type: ignore[misc]


def read_under(terms: Sequence[Term], root: int | None) -> set[int]:
    """The inputs whose values a term depends on."""
    needed = set() if root is None else {root}
    for number in reversed(range(len(terms))):
        needed.update(terms[number].args if number in needed else ())
    return {place for number in needed if terms[number].op == "read" and (place := terms[number].input) is not None}


def input_dtypes(terms: Sequence[Term]) -> dict[int, np.dtype]:
    """Of the inputs whose values are read."""
    return {term.input: np.dtype(term.dtype) for term in terms if term.op == "read" and term.input is not None}


def is_compilable(terms: Sequence[Term]) -> bool:
    """Kernels have no half precision, and LLVM's long double is not NumPy's on every platform."""
    for term in terms:
        if np.dtype(term.dtype).char in "egG":
            return False
        if term.op not in LEAVES:
            taken = {terms[arg].dtype for arg in term.args[term.op == WHERE.name :]}
            if len(taken) > 1 or lowering_of(OPERATORS[term.op], np.dtype(taken.pop())) is None:
                return False
    return True


def evaluated(
    terms: Sequence[Term], read: Callable[[int], np.ndarray], stores: Callable[[int], np.ndarray]
) -> np.ndarray:
    """The last term, by NumPy."""
    last_use = {arg: number for number, term in enumerate(terms) for arg in term.args}
    values: dict[int, np.ndarray] = {}
    for number, term in enumerate(terms):
        dtype = np.dtype(term.dtype)
        if term.input is not None:
            values[number] = converted((read if term.op == "read" else stores)(term.input), dtype)
        elif term.args:
            values[number] = apply(OPERATORS[term.op], dtype, [values[arg] for arg in term.args])
        else:
            values[number] = np.asarray(number_in(term.value or "", dtype))
        for arg in set(term.args):
            if last_use[arg] == number:
                del values[arg]
    return values[len(terms) - 1]


def is_well_typed(term: Term, earlier: Sequence[Term]) -> bool:
    if not all(0 <= arg < len(earlier) for arg in term.args) or (term.input is None) == (term.op in LEAVES[1:]):
        return False
    taken = [earlier[arg].dtype for arg in term.args]
    if term.op in LEAVES:
        return not taken and (term.op != "stores" or term.dtype == "bool")
    if term.op == CAST.name:
        return len(taken) == 1
    if term.op == WHERE.name:
        return taken == ["bool", term.dtype, term.dtype]
    if term.op not in UFUNCS or len(taken) != UFUNCS[term.op].arity:
        return False
    return loop_dtypes(UFUNCS[term.op], list(map(np.dtype, taken))) == tuple(map(np.dtype, (*taken, term.dtype)))


def spelled(
    terms: Sequence[Term], roots: Sequence[int], access: Callable[[int], str], aggregated: bool
) -> tuple[list[str], str]:
    """These terms as text, and the definitions of the names that they use."""
    uses = [arg for term in terms for arg in term.args] + list(roots)
    texts: list[tuple[str, int]] = []
    named: list[str] = []

    def within(arg: int, precedence: int) -> str:
        return texts[arg][0] if texts[arg][1] >= precedence else f"({texts[arg][0]})"

    for number, term in enumerate(terms):
        text, rank = str(term.value), _ATOM
        if term.input is not None:
            text = access(term.input) if term.op == "read" else f"stored({access(term.input)})"
        elif term.op == CAST.name and np.can_cast(terms[term.args[0]].dtype, term.dtype):
            text, rank = texts[term.args[0]]
        elif term.op == "negative":
            text, rank = f"-{within(term.args[0], _NEGATION + 1)}", _NEGATION
        elif term.args and (symbol := OPERATORS[term.op].symbol):
            rank = _PRECEDENCE.get(symbol, _COMPARISON)
            text = f"{within(term.args[0], rank + (rank == _COMPARISON))} {symbol} {within(term.args[1], rank + 1)}"
        elif term.args:
            name = term.dtype if term.op == CAST.name else OPERATORS[term.op].spelling or term.op
            text = f"{name}({', '.join(texts[arg][0] for arg in term.args)})"
        if len(text) > _LONGEST_REPEATED and uses.count(number) > 1:
            named.append(f"e{len(named)} = {text}")
            text, rank = f"e{len(named) - 1}", _ATOM
        texts.append((text, rank))
    return [within(root, _PRECEDENCE["*"] * aggregated) for root in roots], "; ".join(named)
