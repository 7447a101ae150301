"""A node, with the maps under it, as the expression of one loop nest."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from optimizer._logical.listing import name_of
from optimizer._logical.nodes import Aggregate, Node, Use, absorbing, has_plain_zeros, is_constant
from optimizer._logical.operators import (
    ADD,
    CAST,
    MASK,
    MULTIPLY,
    OPERATORS,
    OTHERWISE,
    STORED,
    WHERE,
    Operator,
    converted,
    loop_dtypes,
    semiring_with,
)
from optimizer._logical.sparsity import Cover, cover, deciding
from optimizer._plan.expression import Term
from optimizer._plan.schedule import Role

_BOOL = np.dtype(bool)


class Expression(NamedTuple):
    """Its indices are the node's."""

    leaves: tuple[Use, ...]
    roles: tuple[Role, ...]
    terms: tuple[Term, ...]
    when: int | None


def expression_of(
    node: Node, visits_entries: bool, is_formed: Callable[[Node], bool], fill_of: Callable[[Node], Use]
) -> Expression:
    """The nest visits every cell, or only the entries. A node that `is_formed` is read as a tensor."""
    root = node.args[0] if isinstance(node, Aggregate) else node.whole

    def is_leaf(other: Node) -> bool:
        return other is not node and is_formed(other)

    writer = _Writer(is_leaf, fill_of)
    visited = cover(root, is_leaf) if visits_entries else Cover()
    for leaf in (*visited.drivers, *visited.united):
        writer.position(leaf)
    for driver in visited.drivers:
        writer.presences[driver] = None
    when = None if visited.exact else writer.presence(root)
    if visits_entries:
        writer.assume(root)
    value = writer.cast(writer.value(root), node.dtype)
    if value != len(writer.terms) - 1:
        writer.term(Term(CAST.name, name_of(node.dtype), (value,)))
    roles: list[Role] = [
        "unites"
        if leaf in visited.united
        else "drives"
        if leaf in visited.drivers or leaf.node.kind == "dense"
        else "probes"
        for leaf in writer.leaves
    ]
    return Expression(tuple(writer.leaves), tuple(roles), tuple(writer.terms), when)


class _Writer:
    """Values and conditions are numbers of terms. None is the condition that always holds."""

    def __init__(self, is_leaf: Callable[[Node], bool], fill_of: Callable[[Node], Use]) -> None:
        self._is_leaf = is_leaf
        self._fill_of = fill_of
        self._values: dict[Use, int] = {}
        self._numbers: dict[Term, int] = {}
        self.presences: dict[Use, int | None] = {}
        self.leaves: dict[Use, int] = {}
        self.terms: list[Term] = []

    def position(self, leaf: Use) -> int:
        return self.leaves.setdefault(leaf, len(self.leaves))

    def term(self, term: Term) -> int:
        if term not in self._numbers:
            self._numbers[term] = len(self.terms)
            self.terms.append(term)
        return self._numbers[term]

    def presence(self, use: Use) -> int | None:
        """Whether it stores an entry in the cell."""
        if use.node.kind == "dense":
            return None
        if use not in self.presences:
            if self._is_leaf(use.node):
                self.presences[use] = self.term(Term("stores", "bool", input=self.position(use)))
            elif use.node.op.condition:
                self.presences[use] = self.term(Term(use.node.op.condition, "bool", tuple(map(self.value, use.args))))
            else:
                args, every = deciding(use)
                found = list(dict.fromkeys(map(self.presence, args)))
                conditions = [condition for condition in found if condition is not None]
                holds = not conditions or (not every and None in found)
                self.presences[use] = None if holds else self._chain(MULTIPLY if every else ADD, conditions, _BOOL)
        return self.presences[use]

    def assume(self, use: Use) -> None:
        """It stores an entry in every cell that counts, and so does whatever that takes."""
        self.presences[use] = None
        if not self._is_leaf(use.node):
            args, every = deciding(use)
            for arg in dict.fromkeys(args) if every or len(set(args)) == 1 else ():
                self.assume(arg)

    def value(self, use: Use) -> int:
        if use not in self._values:
            self._values[use] = (
                self._read(use) if self._is_leaf(use.node) or is_constant(use.node) else self._mapped(use)
            )
        return self._values[use]

    def _read(self, use: Use) -> int:
        node = use.node
        if is_constant(node):
            return self._constant(node.fill, node.dtype)
        value = self.term(Term("read", name_of(node.dtype), input=self.position(use)))
        if has_plain_zeros(node) or (stored := self.presence(use)) is None:
            return value
        return self._where(stored, value, self.value(self._fill_of(node)), node.dtype)

    def _mapped(self, use: Use) -> int:
        node, args = use.node, use.args
        op, dtype = node.op, node.dtype
        if op is OTHERWISE:
            stored = self.presence(args[0])
            value = self.value(args[0])
            return self.cast(value, dtype) if stored is None else self._where(stored, value, self.value(args[1]), dtype)
        if op.condition:
            return self._constant(True, dtype) if (holds := self.presence(use)) is None else holds
        semiring = semiring_with(op)
        values = [self.value(arg) for arg in args[op in (STORED, MASK) :] if not (semiring and arg.node.op.condition)]
        if op is STORED:
            value = self._constant(1, dtype)
        elif op in (CAST, MASK):
            value = self.cast(values[0], dtype)
        elif op is WHERE:
            value = self._where(self.cast(values[0], _BOOL), values[1], values[2], dtype)
        elif semiring:
            value = self._chain(OPERATORS[op.function.__name__], values or [self._constant(semiring.one, dtype)], dtype)
        else:
            types = loop_dtypes(op, [arg.node.dtype for arg in args])
            value = self.term(Term(op.name, name_of(dtype), tuple(map(self.cast, values, types))))
        if absorbing(op, args) and (stored := self.presence(use)) is not None:
            return self._where(stored, value, self._constant(op.annihilator, dtype), dtype)
        return value

    def _chain(self, op: Operator, values: Sequence[int], dtype: np.dtype) -> int:
        typed = [self.cast(value, dtype) for value in values]
        if op is MULTIPLY and dtype.kind != "c":
            one = Term("constant", name_of(dtype), value=str(dtype.type(1)))
            typed = [value for value in typed if self.terms[value] != one] or typed[:1]
        return functools.reduce(lambda left, right: self.term(Term(op.name, name_of(dtype), (left, right))), typed)

    def _where(self, condition: int, then: int, otherwise: int, dtype: np.dtype) -> int:
        return self.term(
            Term(WHERE.name, name_of(dtype), (condition, self.cast(then, dtype), self.cast(otherwise, dtype)))
        )

    def _constant(self, value: object, dtype: np.dtype) -> int:
        return self.term(Term("constant", name_of(dtype), value=str(converted(value, dtype)[()])))

    def cast(self, value: int, dtype: np.dtype) -> int:
        return (
            value if self.terms[value].dtype == name_of(dtype) else self.term(Term(CAST.name, name_of(dtype), (value,)))
        )
