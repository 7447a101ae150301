"""Orders of contraction, found by eliminating indices as Galley does (arXiv 2408.14706), on the rough cost.

An order is a sequence of steps, each given as the set of operands that lie under its output.
"""

import heapq
import itertools
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from optimizer._logical.query import members
from optimizer._planner.contraction.problem import Node, Problem, lowest_leaf
from optimizer._planner.contraction.rough_cost import Move, rough_move

Group = tuple[Node, ...]
# Fusing everything that is left is tried up to this many indices.
_MOST_FUSED = 10
# With more tensors than this, only the pairs that can reach BLAS are moves.
_MOST_FOR_ALL_PAIRS = 6


class Order(NamedTuple):
    seconds: float
    nodes: Group  # the tensors left, by their lowest operand
    steps: tuple[int, ...] = ()
    likenesses: tuple[Hashable, ...] = ()

    def after(self, move: Move) -> "Order":
        result = move.result
        nodes = sorted([*[node for node in self.nodes if not node.leaves & result.leaves], result], key=lowest_leaf)
        seconds = 0.0 if move.likeness is not None and move.likeness in self.likenesses else move.seconds - move.spared
        return Order(
            self.seconds + seconds, tuple(nodes), (*self.steps, result.leaves), (*self.likenesses, move.likeness)
        )

    @property
    def done(self) -> bool:
        return len(self.nodes) == 1 and bool(self.steps)


class Eliminator:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.start = Order(0.0, problem.leaves)
        self._moves: dict[Group, Move] = {}
        self._results: dict[int, Node] = {}

    def _move(self, group: Group) -> Move:
        move = self._moves.get(group)
        if move is None:
            move = rough_move(self.problem, group)
            # One node stands for a set of operands however it was reached, so that equal states merge.
            if (result := self._results.setdefault(move.result.leaves, move.result)) is not move.result:
                move = move._replace(result=result)
            self._moves[group] = move
        return move

    def greedy(self) -> Order:
        """Take the elimination that is cheapest to do and then to read, until one tensor is left."""
        order, emit = self.start, self.problem.constants.emit
        while not order.done:
            moves = [self._move(group) for group in self._eliminations(order.nodes) or [_smallest(order.nodes)]]
            order = order.after(min(moves, key=lambda move: move.seconds - move.spared + move.result.stored * emit))
        return order

    def best(self, bound: float, budget: float) -> list[Order]:
        """A dynamic program over the sets of tensors left. Returns whole orders under `bound`, cheapest first.

        It runs as a beam that widens until nothing was dropped or the work counter passes `budget`.
        """
        finished: dict[frozenset[int], Order] = {}
        for width in (8,) if len(self.start.nodes) <= 4 else (1, 4, 16, 128, 1024):
            if self._beam(finished, width, bound, budget) or self.problem.work > budget:
                break
        return sorted(finished.values(), key=lambda order: order.seconds)

    def _beam(self, finished: dict[frozenset[int], Order], width: int, bound: float, budget: float) -> bool:
        problem = self.problem
        # Every move lowers the number of tensors plus the number of indices, so states are met in that order.
        rounds: list[dict[Group, Order]] = [{} for _ in range(_distance(self.start) + 1)]
        rounds[-1][self.start.nodes] = self.start
        exhaustive = True
        for orders in reversed(rounds):
            exhaustive &= len(orders) <= width
            for order in sorted(orders.values(), key=self._outlook)[:width] if len(orders) > 1 else orders.values():
                for group in self._groups(order.nodes):
                    problem.work += 1
                    longer = order.after(self._move(group))
                    if longer.seconds > bound:
                        continue
                    if longer.done:
                        finished[frozenset(longer.steps)] = longer
                    elif longer.seconds < rounds[_distance(longer)].setdefault(longer.nodes, longer).seconds:
                        rounds[_distance(longer)][longer.nodes] = longer
                if problem.work > budget and width > 1 and finished:
                    return False
        return exhaustive

    def _outlook(self, order: Order) -> float:
        """The cost so far, and of one pass over each tensor left: enough to rank states, but not a bound."""
        return order.seconds + sum([node.stored for node in order.nodes]) * self.problem.constants.entry

    def _groups(self, nodes: Group) -> Iterable[Group]:
        groups = dict.fromkeys([nodes] if _indices_of(nodes).bit_count() <= _MOST_FUSED else [])
        groups.update(dict.fromkeys(self._eliminations(nodes)))
        if len(nodes) <= _MOST_FOR_ALL_PAIRS:
            for index in members(_indices_of(nodes) & ~self.problem.output_mask):
                groups[tuple([node for node in nodes if node.mask >> index & 1])] = None
        for a, b in itertools.combinations(nodes, 2):
            linked = a.mask & b.mask and (len(nodes) <= _MOST_FOR_ALL_PAIRS or not a.depth + b.depth)
            if a.depth and b.depth and self._only_expands(a, b):
                continue
            if linked or (len(nodes) <= 4 and max(a.mask.bit_count(), b.mask.bit_count()) <= 1):
                groups[a, b] = None
        return groups or [_smallest(nodes)]

    def _only_expands(self, a: Node, b: Node) -> bool:
        """Storing a join that neither sums nor filters spares no work, since a loop nest hoists it anyway."""
        spanned = a.mask | b.mask
        return spanned not in (a.mask, b.mask) and self.problem.kept(a.leaves | b.leaves, spanned) == spanned

    def _eliminations(self, nodes: Group) -> list[Group]:
        summed = members(_indices_of(nodes) & ~self.problem.output_mask)
        groups = dict.fromkeys([_absorbing(nodes, index) for index in summed])
        return [*groups, *[pair for group in groups for pair in _dense_pairs(group)]]


def _dense_pairs(group: Group) -> Iterator[Group]:
    if len(group) > 2 and not any([node.depth for node in group]):
        yield from (pair for pair in itertools.combinations(group[:8], 2) if pair[0].mask & pair[1].mask)


def _absorbing(nodes: Group, index: int) -> Group:
    """The tensors that hold the index, and every other whose indices fit inside theirs."""
    spanned = 0
    for node in nodes:
        if node.mask >> index & 1:
            spanned |= node.mask
    return tuple([node for node in nodes if not node.mask & ~spanned])


def _smallest(nodes: Sequence[Node]) -> Group:
    """The smallest tensor, with the one that adds the fewest indices to it."""
    first = min(nodes, key=lambda node: node.stored)
    others = [node for node in nodes if node is not first]
    partners = heapq.nsmallest(1, others, key=lambda node: ((node.mask & ~first.mask).bit_count(), node.stored))
    return tuple(sorted([first, *partners], key=lowest_leaf))


def _distance(order: Order) -> int:
    return len(order.nodes) + _indices_of(order.nodes).bit_count()


def _indices_of(nodes: Sequence[Node]) -> int:
    mask = 0
    for node in nodes:
        mask |= node.mask
    return mask
