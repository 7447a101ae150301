"""Entries fall independently and uniformly: densities multiply. Needs only shape and nnz."""

import math
from collections.abc import Sequence

from optimizer._logical.query import HUGE, Indices, mask_of
from optimizer._stats.estimators.base import Estimator, Relation, union
from optimizer._stats.summary import Summary


class Uniform(Estimator[Relation]):
    def leaf(self, summary: Summary, indices: Indices) -> Relation:
        mask = mask_of(indices)
        stored_cells = min(math.prod(summary.shape) or 1, HUGE)
        return Relation(mask, min(summary.nnz, HUGE) / stored_cells * self.cells[mask])

    def join(self, relations: Sequence[Relation]) -> float:
        tuples = self.cells[union(relations)]
        for relation in relations:
            tuples *= relation.nnz / self.cells[relation.mask]
        return tuples

    def aggregate(self, relations: Sequence[Relation], kept: int) -> Relation:
        joined = union(relations)
        density = self.join(relations) / self.cells[joined]
        summed = self.cells[joined & ~kept]
        filled = 1.0 if density >= 1 else -math.expm1(summed * math.log1p(-density))
        return Relation(kept, filled * self.cells[kept])
