"""Merging common subexpressions: nodes that differ only in their labels and the order of factors become one."""

import itertools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace

from optimizer._programs.nodes import Node, Use, in_order

_COMMUTATIVE = ("add", "multiply", "maximum", "minimum", "equal", "not_equal")
# Equal factors are tried in this many orders. Stopping short can only miss a merge.
_MOST_ORDERS = 24


class Interner:
    def __init__(self) -> None:
        self._serials: dict[Node, int] = {}
        self._known: dict[Hashable, Use] = {}

    def add(self, use: Use) -> Use:
        """The node's arguments must have been added."""
        node = use.node
        if node in self._serials:
            return use
        spelling, numbers = min(map(self._spelled, self._orders(node)), key=lambda pair: pair[0])
        for index in range(len(node.sizes)):
            numbers.setdefault(index, len(numbers))
        identity = node.fill.tobytes() if node.op == "constant" else node.source
        space = tuple([(node.sizes[index], index < node.ndim) for index in numbers])
        key = node.op, node.name, node.dtype, node.kind, identity, spelling, space
        known = self._known.setdefault(key, node.whole.renamed(numbers))
        self._serials.setdefault(known.node, len(self._serials))
        known.node.guarded |= node.guarded
        return known.renamed({numbers[axis]: label for axis, label in enumerate(use.axes)})

    def rebuilt(self, node: Node, replaced: Mapping[Node, Use]) -> Use:
        """The node, over the replacements of its arguments."""
        args = tuple([replaced[arg].renamed(axes) for arg, axes in node.args])
        return self.add(replace(node, args=args).whole)

    def substituted(self, outputs: Sequence[Use], changes: Mapping[Node, Use]) -> list[Use]:
        """The whole graph, with some nodes changed for others, whose arguments may be changed in turn."""
        replaced: dict[Node, Use] = {}
        for node in in_order(outputs):
            change = changes.get(node, node.whole)
            for inner in [arg.node for arg in change.node.args if arg.node not in replaced]:
                replaced[inner] = self.rebuilt(inner, replaced)
            replaced[node] = self.rebuilt(change.node, replaced).renamed(change.axes)
        return [replaced[node].renamed(axes) for node, axes in outputs]

    def _orders(self, node: Node) -> Iterator[Sequence[Use]]:
        if node.op != "contract" and not (node.op == "map" and node.name in _COMMUTATIVE):
            yield node.args
            return
        ranked = sorted(node.args, key=lambda arg: self._serials[arg.node])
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
