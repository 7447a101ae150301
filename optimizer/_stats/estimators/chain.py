"""Galley's degree-constraint bound (Deeds, Ahrens, Balazinska and Suciu, arXiv 2408.14706).

A constraint `(X, Y, d)` says that fixing the indices X leaves at most d values of the indices Y.
Any chain of constraints that reaches a set of indices bounds its tuples by the product of the degrees.
"""

import heapq
import itertools
from collections.abc import Sequence

from optimizer._logical.query import HUGE, Indices, mask_of, members
from optimizer._stats.estimators.base import Estimator, Relation, union
from optimizer._stats.summary import Summary

Constraints = dict[tuple[int, int], float]
# After this many constraints are tried, the chain is finished greedily. It is still a bound, only looser.
_MOST_TRIES = 1500


class Constrained(Relation):
    __slots__ = ("constraints",)

    def __init__(self, mask: int, nnz: float, constraints: Constraints) -> None:
        super().__init__(mask, nnz)
        self.constraints = constraints
        _tighten(constraints, 0, mask, nnz)


class Chain(Estimator[Constrained]):
    def leaf(self, summary: Summary, indices: Indices) -> Constrained:
        mask = mask_of(indices)
        constraints: Constraints = {}
        for index, degrees in zip(indices, summary.degrees or (), strict=False):
            _tighten(constraints, 0, 1 << index, degrees.distinct)
            _tighten(constraints, 1 << index, mask, degrees.largest)
        for (first, second), pair in summary.known_pairs.items():
            both = 1 << indices[first] | 1 << indices[second]
            _tighten(constraints, 0, both, pair.distinct)
            _tighten(constraints, both, mask, pair.largest)
        return Constrained(mask, float(min(summary.nnz, self.cells[mask])), constraints)

    def join(self, relations: Sequence[Constrained]) -> float:
        return self._cheapest_chain(self._pool(relations), 0, union(relations))

    def aggregate(self, relations: Sequence[Constrained], kept: int) -> Constrained:
        pooled = self._pool(relations)
        constraints: Constraints = {}
        for (given, reached), degree in pooled.items():
            if not given & ~kept:
                _tighten(constraints, given, reached & kept, degree)
        # Chains through the summed indices are lost with them, so the useful ones are recorded now.
        if len(relations) > 1 and 1 < kept.bit_count() <= 4:
            for index in members(kept):
                _tighten(constraints, 1 << index, kept, self._cheapest_chain(pooled, 1 << index, kept))
        return Constrained(kept, self._cheapest_chain(pooled, 0, kept), constraints)

    def _pool(self, relations: Sequence[Constrained]) -> Constraints:
        pooled = {(0, 1 << index): self.cells[1 << index] for index in members(union(relations))}
        for (given, reached), degree in itertools.chain.from_iterable(r.constraints.items() for r in relations):
            _tighten(pooled, given, reached, degree)
        return pooled

    def _cheapest_chain(self, constraints: Constraints, start: int, target: int) -> float:
        """Dijkstra's search over the sets of indices reached."""
        if not all(constraints.values()):
            return 0.0
        edges = [(given, reached, degree) for (given, reached), degree in constraints.items()]
        best = _greedy_chain(edges, start, target)
        heap, cheapest = [(1.0, start)], {start: 1.0}
        for _ in range(_MOST_TRIES // max(len(edges), 1)):
            if not heap or heap[0][0] >= best:
                break
            product, known = heapq.heappop(heap)
            for given, reached, degree in edges:
                if reached & ~known and not given & ~known:
                    longer, grown = product * degree, known | reached
                    if not target & ~grown:
                        best = min(best, longer)
                    elif longer < min(best, cheapest.get(grown, HUGE)):
                        cheapest[grown] = longer
                        heapq.heappush(heap, (longer, grown))
        return min(best, self.cells[target & ~start])


def _greedy_chain(edges: list[tuple[int, int, float]], known: int, target: int) -> float:
    product = 1.0
    while missing := target & ~known:
        _, degree, reached = min(
            (degree ** (1 / (reached & missing).bit_count()), degree, reached)
            for given, reached, degree in edges
            if reached & missing and not given & ~known
        )
        product *= degree
        known |= reached
    return min(product, HUGE)


def _tighten(constraints: Constraints, given: int, reached: int, degree: float) -> None:
    key = given, reached & ~given
    if key[1] and degree < constraints.get(key, 2 * HUGE):
        constraints[key] = float(degree)
