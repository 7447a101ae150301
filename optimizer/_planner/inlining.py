"""Which maps become tensors of their own. Every other one is evaluated inside the nests that read it."""

import math
from collections.abc import Callable

from optimizer._logical.nodes import Map, Node, in_order
from optimizer._logical.query import cells
from optimizer._logical.sparsity import deciding

# A nest takes in about this many operators at most, which keeps it quick to compile.
_MOST_OPERATORS = 48
# In additions, the work that it takes to pay for another step.
_WORTH_A_STEP = 200_000


class Inlining:
    def __init__(self, stored: Callable[[Node], float]) -> None:
        """`stored` gives the values that a formed node is expected to hold."""
        self._stored = stored
        self._weights: dict[Node, tuple[int, float]] = {}  # the operators that a nest would take in, and their cost
        self._entries: dict[Node, float] = {}

    def is_always_formed(self, node: Node) -> bool:
        if not isinstance(node, Map) or node.written is not None:
            return True
        return any([isinstance(arg.node, Map) for arg in node.args]) and self.weight(node)[0] > _MOST_OPERATORS

    def is_formed(self, node: Node, visits: float) -> bool:
        """In a nest that visits so many cells. A small map that would be evaluated again and again is formed."""
        if self.is_always_formed(node) or node.op.condition:
            return not node.op.condition
        spared = visits - 4 * self.entries(node) if node.ndim else 0
        return spared > 0 and spared * (self.weight(node)[1] - 1) > _WORTH_A_STEP

    def weight(self, node: Node) -> tuple[int, float]:
        if node not in self._weights:
            for each in in_order([node.whole], self._weights, lambda x: x.args if isinstance(x, Map) else ()):
                inner = (
                    {x.node for x in each.args if not self.is_always_formed(x.node)} if isinstance(each, Map) else ()
                )
                weights = [self._weights[arg] for arg in inner]
                self._weights[each] = 1 + sum([w[0] for w in weights]), each.op.cost + sum([w[1] for w in weights])
        return self._weights[node]

    def entries(self, node: Node) -> float:
        """Patterns are taken to be independent."""
        if node.kind == "dense":
            return cells(node.shape)
        if node not in self._entries:
            self._entries[node] = self._stored(node) if self.is_always_formed(node) else self.of_map(node)
        return self._entries[node]

    def of_map(self, node: Node) -> float:
        if node.op.condition:
            return min(node.shape) if node.op.condition == "equal" else cells(node.shape) / (1 + ("<" in node.op.name))
        args, every = deciding(node.whole)
        shares = [self.entries(arg) / (cells(arg.shape) or 1) for arg, _ in dict.fromkeys(args)]
        # A pattern is often met twice, so an intersection is only taken to be as small as its smallest side.
        return cells(node.shape) * (min(shares) if every else min(math.fsum(shares), 1.0))
