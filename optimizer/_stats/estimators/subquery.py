"""Relations that remember the operands they come from, for estimators that look at whole subqueries."""

import itertools
from abc import abstractmethod
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from optimizer._logical.query import Cells, Indices, mask_of
from optimizer._stats.estimators.base import Estimator, Relation, union
from optimizer._stats.summary import Summary


class Atom(NamedTuple):
    """One use of an operand. Variables are the query's indices, or negative once summed away."""

    summary: Summary
    variables: Indices


class Subquery(Relation):
    __slots__ = ("atoms", "rough")

    def __init__(self, mask: int, nnz: float, atoms: tuple[Atom, ...], rough: Relation) -> None:
        super().__init__(mask, nnz)
        self.atoms = atoms
        self.rough = rough


class SubqueryEstimator(Estimator[Subquery]):
    """Improves on a cheaper estimator wherever `distinct` has an answer."""

    rough_type: type[Estimator]
    most_atoms = 48

    def __init__(self, cells: Cells) -> None:
        super().__init__(cells)
        self.rough = self.rough_type(cells)
        self._hidden = itertools.count(-1, -1)
        self._answers: dict[Hashable, float | None] = {}

    @abstractmethod
    def distinct(self, atoms: Sequence[Atom], kept: frozenset[int]) -> float | None:
        """The number of distinct values that the atoms' join takes on the kept variables."""

    def combine(self, rough: float, refined: float) -> float:
        return refined

    def leaf(self, summary: Summary, indices: Indices) -> Subquery:
        rough = self.rough.leaf(summary, indices)
        return Subquery(mask_of(indices), rough.nnz, (Atom(summary, indices),), rough)

    def join(self, relations: Sequence[Subquery]) -> float:
        rough = self.rough.count(tuple(relation.rough for relation in relations))
        return self._refine(rough, _atoms_of(relations), union(relations))

    def aggregate(self, relations: Sequence[Subquery], kept: int) -> Subquery:
        rough = self.rough.aggregate([relation.rough for relation in relations], kept)
        names: dict[int, int] = {}

        def hide(variable: int) -> int:
            if variable >= 0 and kept >> variable & 1:
                return variable
            if variable not in names:
                names[variable] = next(self._hidden)
            return names[variable]

        atoms = tuple(Atom(summary, tuple(map(hide, variables))) for summary, variables in _atoms_of(relations))
        if len(atoms) > 1 or kept.bit_count() > 1:
            rough.nnz = self._refine(rough.nnz, atoms, kept)
        return Subquery(kept, rough.nnz, atoms, rough)

    def _refine(self, rough: float, atoms: Sequence[Atom], kept: int) -> float:
        if not kept or len(atoms) > self.most_atoms:
            return rough
        numbers: dict[int, int] = {}
        renamed = tuple(
            Atom(summary, tuple(numbers.setdefault(variable, len(numbers)) for variable in variables))
            for summary, variables in atoms
        )
        visible = frozenset(n for variable, n in numbers.items() if variable >= 0 and kept >> variable & 1)
        if (renamed, visible) not in self._answers:
            self._answers[renamed, visible] = self.distinct(renamed, visible)
        refined = self._answers[renamed, visible]
        return rough if refined is None else self.combine(rough, min(refined, self.cells[kept]))


def _atoms_of(relations: Sequence[Subquery]) -> tuple[Atom, ...]:
    return tuple(dict.fromkeys(atom for relation in relations for atom in relation.atoms))
