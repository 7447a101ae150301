"""Estimates from per-index counts: entries fall independently, but in proportion to their degrees.

That makes the work of a product exact (column counts times row counts), as in the MNC sketch of
Sommer, Boehm, Evfimievski, Reinwald and Haas. The `closure` statistic corrects cycles for clustering.
"""

import math
from collections.abc import Sequence

from optimizer._logical.query import HUGE, Cells, Indices, mask_of, members
from optimizer._stats.estimators.base import Estimator, Relation, union
from optimizer._stats.estimators.marginals import Marginal, Marginals
from optimizer._stats.summary import Summary


class Sketched(Relation):
    __slots__ = ("indices", "marginals", "merged", "operand", "origins")

    def __init__(self, mask: int, nnz: float, marginals: dict[int, Marginal], origins: frozenset[Summary]) -> None:
        super().__init__(mask, nnz)
        self.marginals = marginals
        self.origins = origins
        self.merged = 1.0  # the tuples that were summed into each entry
        # Set where the relation is a whole operand, whose exact counts then apply.
        self.operand: Summary | None = None
        self.indices: Indices = ()


class Sketch(Estimator[Sketched]):
    def __init__(self, cells: Cells) -> None:
        super().__init__(cells)
        self._table = Marginals()

    def leaf(self, summary: Summary, indices: Indices) -> Sketched:
        mask = mask_of(indices)
        nnz = float(min(summary.nnz, HUGE))
        degrees = summary.degrees
        marginals: dict[int, Marginal] = {}
        for axis, index in enumerate(indices):
            powers = () if degrees is None else ((degrees[0 if summary.symmetric else axis], 1.0),)
            own = self._table.get(summary.shape[axis], powers)
            if index in marginals:
                own, agreement = marginals[index].times(own)
                nnz *= agreement
            marginals[index] = own
        relation = Sketched(mask, min(nnz, self.cells[mask]), marginals, frozenset([summary]))
        if degrees is not None and len(marginals) == len(indices):
            relation.operand, relation.indices = summary, indices
        return relation

    def join(self, relations: Sequence[Sketched]) -> float:
        return self._join(relations)[0]

    def _join(self, relations: Sequence[Sketched]) -> tuple[float, dict[int, Marginal]]:
        tuples, bound = 1.0, 0
        marginals: dict[int, Marginal] = {}
        joined: list[Sketched] = []
        for relation in sorted(relations, key=_filters_last):
            fresh = relation.mask & ~bound
            if not fresh and any(_same_pattern(relation, other) for other in joined):
                continue
            fanout = relation.nnz
            for index, own in relation.marginals.items():
                if index in marginals:
                    marginals[index], agreement = marginals[index].times(own)
                    fanout *= agreement
                else:
                    marginals[index] = own
            if not fresh and len(relation.marginals) > 1:
                fanout = _closing_chance(relation, joined, fanout)
            tuples = min(tuples * min(fanout, self.cells[fresh]), HUGE)
            bound |= fresh
            if bound == relation.mask:
                tuples = min(tuples, relation.nnz)
            joined.append(relation)
        return tuples, marginals

    def aggregate(self, relations: Sequence[Sketched], kept: int) -> Sketched:
        tuples, marginals = self._join(relations)
        marginals = {index: marginals[index] for index in members(kept)}
        origins = frozenset().union(*(relation.origins for relation in relations))
        if kept == union(relations) or not tuples:
            return Sketched(kept, tuples, marginals, origins)
        nnz = _measured(relations, kept)
        if nnz is None:
            on_diagonal, diagonal = _diagonal(relations, kept)
            nnz = diagonal + self._distinct(relations, kept, max(tuples - on_diagonal, 0.0), marginals)
        elif len(marginals) == 1:
            return Sketched(kept, nnz, {x: m.flattened(0) for x, m in marginals.items()}, origins)
        nnz = min(nnz, tuples, self.cells[kept])
        factor = (nnz / tuples) ** (0.25 if len(marginals) > 1 else 1)
        result = Sketched(kept, nnz, {x: m.flattened(factor) for x, m in marginals.items()}, origins)
        result.merged = tuples / nnz if nnz else 1.0
        return result

    def _distinct(
        self, relations: Sequence[Sketched], kept: int, tuples: float, marginals: dict[int, Marginal]
    ) -> float:
        if not kept:
            return -math.expm1(-tuples)
        if len(marginals) == 1:
            return next(iter(marginals.values())).reached(tuples)
        room, skew = 1.0, 1.0
        for marginal in marginals.values():
            room = min(room * marginal.moments[0], HUGE)
            skew = min(skew * marginal.skew, HUGE)
        if len(relations) > 1 and any((r.mask & kept).bit_count() > 1 for r in relations):
            masked = self.count(tuple(self.project(r, kept) for r in relations if r.mask & kept))
            if masked < room:
                skew, room = skew ** (masked / room), masked
        if not room:
            return 0.0
        # Tuples fall into cells at gamma-distributed rates. Real hubs collide less than their skew implies.
        spread = skew**0.75 - 1
        rate = tuples / room
        scattered = -room * math.expm1(-rate if spread < 1e-6 else -math.log1p(rate * spread) / spread)
        return min(scattered, tuples / _parallel_walks(relations))


def _filters_last(relation: Sketched) -> tuple[int, float]:
    return -len(relation.marginals), -relation.nnz


def _same_pattern(a: Sketched, b: Sketched) -> bool:
    if a.operand is None or a.operand is not b.operand:
        return a is b
    return a.indices == b.indices or (a.mask == b.mask and a.operand.symmetric)


def _closing_chance(relation: Sketched, joined: Sequence[Sketched], independent: float) -> float:
    """A graph's edge closes a path in that same graph far more often than its degrees alone suggest."""
    graph = relation.operand
    related = [other.merged for other in joined if graph in other.origins]
    if graph is None or not related:
        return independent
    if len(joined) == 2 and all(other.operand is graph for other in joined) and graph.closure and graph.symmetric:
        return graph.closure
    # Closed walks are the ones that merge, so a sum over walks holds fewer of them.
    return max(independent, (graph.closure or 0.0) / max(related))


def _diagonal(relations: Sequence[Sketched], kept: int) -> tuple[float, float]:
    """In a matrix times its own transpose, each entry meets itself. Returns those tuples, and the cells they fill."""
    if len(relations) != 2 or len(relations[0].indices) != 2 or kept != relations[0].mask ^ relations[1].mask:
        return 0.0, 0.0
    (one, other), matrix = relations, relations[0].operand
    if matrix is None or matrix is not other.operand or matrix.degrees is None or kept.bit_count() != 2:
        return 0.0, 0.0
    axis = int(not kept >> one.indices[0] & 1)
    if not (matrix.symmetric or kept >> other.indices[axis] & 1):
        return 0.0, 0.0
    return one.nnz, matrix.degrees[axis].distinct


def _parallel_walks(relations: Sequence[Sketched]) -> float:
    """In a clustered graph, the ends of a two-step walk are also joined through many other neighbours."""
    if len(relations) == 2:
        for relation, other in (relations, relations[::-1]):
            graph = relation.operand
            if graph is not None and graph.degrees and graph in other.origins and len(other.marginals) > 1:
                return 1 + (graph.closure or 0.0) * graph.nnz / max(graph.degrees[0].distinct, 1) / 2
    return 1.0


def _measured(relations: Sequence[Sketched], kept: int) -> float | None:
    operand = relations[0].operand
    if len(relations) > 1 or operand is None or operand.degrees is None:
        return None
    axes = [axis for axis, index in enumerate(relations[0].indices) if kept >> index & 1]
    if len(axes) == 1:
        return float(operand.degrees[axes[0]].distinct)
    pair = operand.pair(axes[0], axes[1], scan=False) if len(axes) == 2 else None
    return None if pair is None else float(pair.distinct)
