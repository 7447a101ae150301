"""Networks of dense tensors, their contraction trees, and what a tree is predicted to cost."""

import heapq
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

# Costs are counted in multiply-adds of a fat matrix product, as integers, so that none can overflow.
# A multiply-add takes about 0.05 ns on one core, and a cell that a step reads or writes, with its transposing, 1.5 ns.
COST_PER_MICROSECOND = 20_000
COST_PER_CELL = 30

Pair = tuple[int, int]


@dataclass(frozen=True, slots=True)
class Network:
    """Every index is longer than 1, and is in the output or in at least two tensors."""

    tensors: Sequence[frozenset[int]]
    output: frozenset[int]
    sizes: Sequence[int]


class Tree:
    """A contraction tree, built from the leaves up. Its nodes are the network's tensors and then its pairs."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self.pairs: list[Pair] = []
        self.indices = list(network.tensors)
        self.cells = [math.prod([network.sizes[index] for index in tensor]) for tensor in network.tensors]
        self.cost = 0
        self._holders = [0] * len(network.sizes)
        for tensor in (*network.tensors, network.output):
            for index in tensor:
                self._holders[index] += 1

    def join(self, left: int, right: int) -> int:
        """Contracts two nodes that have no parent yet, and returns the new node."""
        indices, cells, holders, sizes = self.indices, self.cells, self._holders, self.network.sizes
        multiply_adds = cells[left] * cells[right]
        summed, terms = [], 1
        for index in indices[left] & indices[right]:
            multiply_adds //= sizes[index]
            holders[index] -= 1
            if holders[index] == 1:
                summed.append(index)
                terms *= sizes[index]
        indices.append((indices[left] | indices[right]).difference(summed))
        cells.append(multiply_adds // terms)
        self.cost += multiply_adds + COST_PER_CELL * (cells[left] + cells[right] + cells[-1])
        self.pairs.append((left, right))
        return len(cells) - 1

    def join_all(self, nodes: Iterable[int]) -> int:
        """Contracts the two smallest nodes until one is left."""
        heap = sorted([(self.cells[node], node) for node in nodes])
        while len(heap) > 1:
            node = self.join(heapq.heappop(heap)[1], heap[0][1])
            heapq.heapreplace(heap, (self.cells[node], node))
        return heap[0][1]


def tree_of_pairs(network: Network, pairs: Iterable[Sequence[int]]) -> Tree:
    tree = Tree(network)
    for left, right in pairs:
        tree.join(left, right)
    return tree


def tree_of_order(network: Network, order: Sequence[int]) -> Tree:
    """Bucket elimination (Dechter, 1999): a tensor waits for the first of its indices to be summed."""
    tree = Tree(network)
    last = len(order)
    turn = [last] * len(network.sizes)
    for position, index in enumerate(order):
        turn[index] = position
    buckets: list[list[int]] = [[] for _ in range(last + 1)]

    def place(node: int) -> None:
        buckets[min(map(turn.__getitem__, tree.indices[node]), default=last)].append(node)

    for node in range(len(network.tensors)):
        place(node)
    for bucket in buckets[:last]:
        if bucket:
            place(tree.join_all(bucket))
    tree.join_all(buckets[last])
    return tree
