"""What every estimator offers the planner."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

from optimizer._logical.query import Cells, Indices
from optimizer._stats.summary import Summary


class Relation:
    """An estimator's belief about where a tensor has entries. `mask` is the set of its indices."""

    __slots__ = ("mask", "nnz", "projections")

    def __init__(self, mask: int, nnz: float) -> None:
        self.mask = mask
        self.nnz = nnz
        self.projections: dict[int, Any] = {mask: self}


R = TypeVar("R", bound=Relation)


class Estimator(ABC, Generic[R]):
    """Serves one query. Full tensors constrain no join, so they are never passed in."""

    def __init__(self, cells: Cells) -> None:
        self.cells = cells
        self._counts: dict[tuple[R, ...], float] = {(): 1.0}
        self._sums: dict[tuple[tuple[R, ...], int], R] = {}

    @abstractmethod
    def leaf(self, summary: Summary, indices: Indices) -> R:
        """An operand whose axes carry these indices. A repeated index is a diagonal."""

    @abstractmethod
    def join(self, relations: Sequence[R]) -> float:
        """The number of tuples on which all the relations have an entry."""

    @abstractmethod
    def aggregate(self, relations: Sequence[R], kept: int) -> R:
        """The join with every index outside `kept` summed away. `kept` lies within the relations' indices."""

    def count(self, relations: tuple[R, ...]) -> float:
        found = self._counts.get(relations)
        if found is None:
            found = self._counts[relations] = relations[0].nnz if len(relations) == 1 else self.join(relations)
        return found

    def summed(self, relations: tuple[R, ...], kept: int) -> R:
        if len(relations) == 1:
            return self.project(relations[0], kept)
        found = self._sums.get((relations, kept))
        if found is None:
            found = self._sums[relations, kept] = self.aggregate(relations, kept)
        return found

    def project(self, relation: R, kept: int) -> R:
        kept &= relation.mask
        found = relation.projections.get(kept)
        if found is None:
            found = relation.projections[kept] = self.aggregate((relation,), kept)
        return found


def union(relations: Sequence[Relation]) -> int:
    mask = 0
    for relation in relations:
        mask |= relation.mask
    return mask
