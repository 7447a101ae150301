"""Merging common subexpressions: nodes that differ only in their labels and the order of factors become one."""

import itertools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

from optimizer._logical.nodes import Aggregate, Input, Map, Node, Transform, Use, in_order, is_constant, with_args

# Equal factors are tried in this many orders. Stopping short can only miss a merge.
_MOST_ORDERS = 24


class Interner:
    def __init__(self) -> None:
        self._serials: dict[Node, int] = {}
        self._known: dict[Hashable, Use] = {}

    def add(self, use: Use) -> Use:
        """The one node that stands for this, and for each node under it."""
        if use.node in self._serials:
            return use
        return self.substituted([use], {})[0]

    def substituted(self, outputs: Sequence[Use], changes: Mapping[Node, Use]) -> list[Use]:
        """The whole DAG, with some nodes changed for others, whose arguments may be changed in turn."""
        replaced: dict[Node, Use] = {}

        def needs(node: Node) -> Sequence[Use]:
            return (changes[node],) if node in changes else node.args

        for node in in_order(outputs, () if changes else self._serials, needs):
            args = [replaced.get(arg, arg.whole).renamed(axes) for arg, axes in needs(node)]
            if node in changes:
                replaced[node] = args[0]
            else:
                replaced[node] = self._intern(node if tuple(args) == node.args else with_args(node, args).node)
        return [replaced.get(node, node.whole).renamed(axes) for node, axes in outputs]

    def _intern(self, node: Node) -> Use:
        if node in self._serials:
            return node.whole
        spelling, numbers = min(map(self._spelled, self._orders(node)), key=lambda pair: pair[0])
        for index in range(len(node.sizes)):
            numbers.setdefault(index, len(numbers))
        identity: Hashable = isinstance(node, Aggregate) and (node.stored_only, node.args[0].node)
        if isinstance(node, Input):
            identity = node.fill.tobytes() if is_constant(node) else node.source
        elif isinstance(node, Transform):
            identity = node.how, tuple(numbers)  # the order of its axes is part of its meaning
        space = tuple([(node.sizes[index], index < node.ndim) for index in numbers])
        key: Any = type(node), node.op, node.dtype, node.kind, identity, node.written is None, spelling, space
        known = self._known.setdefault(key, node.whole.renamed(numbers))
        self._serials.setdefault(known.node, len(self._serials))
        return known.renamed({numbers[axis]: axis for axis in range(node.ndim)})

    def _orders(self, node: Node) -> Iterator[Sequence[Use]]:
        """The spellings of a node's arguments. An aggregate is spelled by those of the map under it."""
        args: Sequence[Use] = node.args
        if isinstance(node, Aggregate) and isinstance(inner := args[0].node, Map) and len(inner.args) > 1:
            # A map that is symmetric in its indices has several labellings, which the aggregate must not tell apart.
            node, args = inner, args[0].args
        if not node.op.commutative:
            yield args
            return
        ranked = sorted(args, key=lambda arg: self._serials[arg.node])
        groups = [
            itertools.islice(itertools.permutations(group), _MOST_ORDERS)
            for _, group in itertools.groupby(ranked, key=lambda arg: arg.node)
        ]
        for choice in itertools.islice(itertools.product(*groups), _MOST_ORDERS):
            yield [arg for group in choice for arg in group]

    def _spelled(self, args: Sequence[Use]) -> tuple[tuple[tuple[int, ...], ...], dict[int, int]]:
        numbers: dict[int, int] = {}
        spelling = [(self._serials[n], *[numbers.setdefault(x, len(numbers)) for x in axes]) for n, axes in args]
        return tuple(spelling), numbers
