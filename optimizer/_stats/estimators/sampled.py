"""Estimates from running a subquery on a seeded sample of live tensors, drawn in proportion to work.

The join grows one variable at a time. Partial tuples that agree on the kept variables bound so far may
still merge, so they form a group, which is sampled whole and carries the weight of those dropped.
"""

from collections.abc import Sequence

import numpy as np

from optimizer._formats.fibres import Array, Level, Tree, changes, pack, sort_rows, unroll
from optimizer._logical.query import Cells
from optimizer._stats.estimators.sketch import Sketch
from optimizer._stats.estimators.subquery import Atom, SubqueryEstimator

# Partial tuples alive at once. Groups may take more, since a few large ones would be a poor sample.
_TUPLES = 1 << 14
_GROUPED_TUPLES = 1 << 16
_MOST_TUPLES = 1 << 21
_FEWEST_GROUPS = 24
# The tuples that one query's samples may touch in all; what is asked after that gets the sketch's answer.
_ALLOWANCE = 1 << 25
_SECONDS_PER_TUPLE = 4e-8
_MOST_SORTED = 1 << 19  # entries, which take up to 0.2 s
_CALL_TUPLES = 1200  # NumPy's overhead for each atom at each variable


class Sampled(SubqueryEstimator):
    rough_type = Sketch

    def __init__(self, cells: Cells) -> None:
        super().__init__(cells)
        self.allowance = _ALLOWANCE
        self._roots: dict[Level, Level] = {}  # for the level under each dense root, the rows that are not empty

    def allow(self, seconds: float) -> None:
        """The allowance is counted in tuples, so that the estimates do not depend on the clock."""
        self.allowance = int(min(seconds / _SECONDS_PER_TUPLE, _ALLOWANCE))

    def distinct(self, atoms: Sequence[Atom], kept: frozenset[int]) -> float | None:
        if self.allowance < 0 or any(
            atom.summary.source is None or len(set(atom.variables)) < len(atom.variables) for atom in atoms
        ):
            return None
        if len(atoms) == 1 and len(kept) == 2 < len(atoms[0].variables):
            first, second = (atoms[0].variables.index(variable) for variable in kept)
            pair = atoms[0].summary.pair(first, second, scan=atoms[0].summary.nnz <= self.allowance)
            return None if pair is None else pair.distinct
        order = _variable_order(atoms, kept)
        for summary, variables in atoms:
            # Unlike a matrix, a tensor of more axes has to be sorted to be read in another order.
            is_large = len(variables) > 2 and summary.nnz > min(self.allowance, _MOST_SORTED)
            if is_large and _axes_in(order, variables) != summary.order:
                return None
        walk = _Walk(atoms, kept, order, self._roots)
        estimate = walk.run()
        self.allowance -= walk.touched
        return estimate


def _axes_in(order: Sequence[int], variables: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(variables)), key=lambda axis: order.index(variables[axis])))


class _Walk:
    def __init__(
        self, atoms: Sequence[Atom], kept: frozenset[int], order: Sequence[int], roots: dict[Level, Level]
    ) -> None:
        self.roots = roots
        self.kept = kept
        self.order = order
        self.trees: list[Tree] = []
        self.pending: list[list[int]] = []  # for each atom, its variables yet to be bound
        for summary, variables in atoms:
            axes = _axes_in(order, variables)
            assert summary.source is not None
            self.trees.append(summary.source.tree(axes))
            self.pending.append([variables[axis] for axis in axes])
        self.positions: dict[int, Array] = {}  # of the atoms that are partly bound
        self.groups = np.zeros(1, np.int64)  # ascending
        self.weights = np.ones(1)
        self.random = np.random.default_rng(0)
        self.touched = 0
        self.exact = True

    def run(self) -> float | None:
        for variable in self.order:
            if not self._bind(variable):
                return None
            if not len(self.groups):
                return 0.0 if self.exact else None
        return float(self.weights[changes(self.groups)].sum())

    def _bind(self, variable: int) -> bool:
        holders = [atom for atom, pending in enumerate(self.pending) if pending[:1] == [variable]]
        levels = {atom: self._level(atom) for atom in holders}
        rows, coordinates, found = self._candidates(variable, levels)
        if rows is None:
            return False
        self.touched += (len(rows) + _CALL_TUPLES) * (len(holders) + len(self.positions) // 2)
        # Small levels tend to be selective, and each probe shortens the rows for the next.
        for atom, level in sorted(levels.items(), key=lambda item: len(item[1].crd)):
            if atom not in found:
                parents = self.positions[atom][rows] if atom in self.positions else np.zeros_like(rows)
                found[atom] = at = level.locate(parents, coordinates)
                hit = at >= 0
                rows, coordinates = rows[hit], coordinates[hit]
                found = {other: at[hit] for other, at in found.items()}
        self._take(rows)
        for atom in holders:
            del self.pending[atom][0]
            self.positions.pop(atom, None)
            if self.pending[atom]:
                dense_root = self.trees[atom][-len(self.pending[atom]) - 1] is None
                self.positions[atom] = coordinates if dense_root else found[atom]
        if len(rows):
            self._merge(coordinates if variable in self.kept else None)
        return True

    def _level(self, atom: int) -> Level:
        tree = self.trees[atom]
        level = tree[-len(self.pending[atom])]
        if level is None:
            assert tree[1] is not None
            level = self.roots.get(tree[1])
            if level is None:
                filled = np.flatnonzero(np.diff(tree[1].pos))
                level = self.roots[tree[1]] = Level(len(tree[1].pos) - 1, np.array([0, len(filled)]), filled)
        return level

    def _candidates(self, variable: int, levels: dict[int, Level]) -> tuple[Array | None, Array, dict[int, Array]]:
        """Values for the variable from the atom that offers fewest, each with the row that it extends."""
        ranges = {}
        for atom, level in levels.items():
            parents = self.positions.get(atom, np.zeros_like(self.groups))
            ranges[atom] = level.pos[parents], (level.pos[parents + 1] - level.pos[parents]).astype(np.int64)
        driver = min(ranges, key=lambda atom: ranges[atom][1].sum())
        starts, lengths = ranges[driver]
        firsts = changes(self.groups)
        # The first variable is taken whole, so that the next draw can see which of its values are heavy.
        if len(lengths) == 1 or lengths.sum() <= _TUPLES:
            rows, at = unroll(starts, lengths)
        elif variable in self.kept and firsts.all():
            rows, at = self._draw_children(starts, lengths)
        else:
            lengths = self._draw_groups(firsts, lengths)
            if lengths.sum() > _MOST_TUPLES:
                return None, starts, {}
            rows, at = unroll(starts, lengths)
        return rows, levels[driver].crd[at], {driver: at}

    def _draw_children(self, starts: Array, lengths: Array) -> tuple[Array, Array]:
        """Each row keeps an evenly spaced subset of its children, in proportion to their weight."""
        self.exact = False
        mass = self.weights * lengths
        share = np.minimum(mass * (_TUPLES / mass.sum()), lengths)
        taken = np.minimum((share + self.random.random(len(share))).astype(np.int64), lengths)
        rows, turn = unroll(np.zeros_like(taken), taken)
        phase = self.random.random(len(share))[rows]
        offsets = ((turn + phase) * (lengths[rows] / taken[rows])).astype(np.int64)
        self.weights = np.divide(mass, share, out=np.zeros_like(mass), where=share > 0)
        return rows, starts[rows] + np.minimum(offsets, lengths[rows] - 1)

    def _draw_groups(self, firsts: Array, lengths: Array) -> Array:
        """Drop whole groups, by emptying their fibres, until the rest can be expanded."""
        if lengths.sum() <= _GROUPED_TUPLES:
            return lengths
        work = np.add.reduceat(lengths, np.flatnonzero(firsts))
        # Variance per unit of work is least when the chance grows as the square root of the work.
        merit = self.weights[firsts] * np.sqrt(work)
        scale = max(_GROUPED_TUPLES / (merit @ work), _FEWEST_GROUPS / merit.sum())
        chance = np.minimum(merit * scale, 1.0)
        # Systematic sampling along the groups sorted by work takes its share of the light and the heavy.
        by_work = np.argsort(work, kind="stable")
        ticks = np.floor(np.cumsum(chance[by_work]) + self.random.random())
        drawn = np.empty(len(work), dtype=bool)
        drawn[by_work] = np.diff(ticks, prepend=0) > 0
        member = np.cumsum(firsts) - 1
        self.exact = self.exact and bool(drawn[work > 0].all())
        self.weights = self.weights / np.maximum(chance, 1e-300)[member]
        return lengths * drawn[member]

    def _merge(self, kept_coordinates: Array | None) -> None:
        """Split the groups by a newly bound kept variable, and keep one of each set of equal rows."""
        if kept_coordinates is not None:
            columns = [self.groups, kept_coordinates]
            self.groups = pack(columns, [int(column.max()) + 1 for column in columns])
        columns = [self.groups, *self.positions.values()]
        permutation, starts = sort_rows(columns, [int(column.max()) + 1 for column in columns])
        self._take(starts if permutation is None else permutation[starts])
        self.groups = np.cumsum(changes(self.groups)) - 1

    def _take(self, rows: Array) -> None:
        self.groups, self.weights = self.groups[rows], self.weights[rows]
        self.positions = {atom: at[rows] for atom, at in self.positions.items()}


def _variable_order(atoms: Sequence[Atom], kept: frozenset[int]) -> list[int]:
    """Stay connected, bind kept variables early, and otherwise go where the fewest values await."""
    values: dict[int, int] = {}
    for summary, variables in atoms:
        for axis, variable in enumerate(variables):
            distinct = summary.degrees[axis].distinct if summary.degrees else 1
            values[variable] = min(values.get(variable, distinct), distinct)
    links = dict.fromkeys(values, 0)
    order: list[int] = []
    while links:
        order.append(min(links, key=lambda v: (not links[v], v not in kept, -links[v], values[v])))
        del links[order[-1]]
        for _, variables in atoms:
            if order[-1] in variables:
                for variable in links.keys() & variables:
                    links[variable] += 1
    return order
