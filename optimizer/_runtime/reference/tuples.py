"""Joining the coordinates of a step's sparse inputs, one loop after another and a bounded chunk at a time."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from time import perf_counter
from typing import NamedTuple

import numpy as np

from optimizer._formats.fibres import Array, Level
from optimizer._formats.storage import Storage
from optimizer._plan.schedule import Step
from optimizer._runtime.ranges import Range
from optimizer._runtime.reference.lookups import Lookup
from optimizer._runtime.task import Overdue
from optimizer._runtime.threads import heed_halt

# Up to this many candidates, it is not worth choosing the shortest fibre for each tuple on its own.
_FEW_CANDIDATES = 1 << 12
_ROOT = np.zeros(1, np.int64)


class Tuples(NamedTuple):
    """Partial tuples: the coordinates bound so far, and each sparse input's position in its tree."""

    length: int
    coordinates: dict[int, Array]
    positions: dict[int, Array]

    def take(self, rows: Array) -> "Tuples":
        """Columns that are one array stay so."""
        columns = {id(column): column for column in (*self.coordinates.values(), *self.positions.values())}
        taken = {key: column.take(rows) for key, column in columns.items()}
        return Tuples(
            len(rows),
            {index: taken[id(column)] for index, column in self.coordinates.items()},
            {number: taken[id(column)] for number, column in self.positions.items()},
        )


class Walk(NamedTuple):
    """What the joins of one step have in common."""

    step: Step
    storages: Sequence[Storage]
    sizes: Sequence[int]
    loops: Sequence[int]  # those that are joined
    wanted: Collection[int]  # the indices whose coordinates are read afterwards
    unread: Collection[int]  # the inputs whose positions are not
    lookups: Mapping[Level, Lookup]
    chunk: int  # in tuples
    deadline: float


class Join:
    """The tuples at which all of these inputs have an entry, with the outermost index in a range."""

    def __init__(self, walk: Walk, inputs: Sequence[int], span: Range | None) -> None:
        self.iterations = 0
        self._walk, self._span = walk, span
        # For each loop, the inputs that have its index: their level there, and whether that position is used later.
        self._holders: dict[int, dict[int, tuple[Level | None, bool]]] = {index: {} for index in walk.loops}
        for number in inputs:
            tree = walk.storages[number].tree
            for depth, (index, level) in enumerate(zip(walk.step.inputs[number].order, tree, strict=False), 1):
                self._holders[index][number] = level, depth < len(tree) or number not in walk.unread

    def __iter__(self) -> Iterator[Tuples]:
        return self._extend(Tuples(1, {}, {}), 0)

    def _extend(self, tuples: Tuples, depth: int) -> Iterator[Tuples]:
        walk = self._walk
        if depth == len(walk.loops):
            yield tuples
            return
        index = walk.loops[depth]
        holders = self._holders[index]
        # Vectors come first, since they are the quickest to look up.
        levels = {n: level for n, (level, _) in holders.items() if level is not None}
        levels = dict(sorted(levels.items(), key=lambda item: item[0] in tuples.positions))
        carried = tuples._replace(positions={n: at for n, at in tuples.positions.items() if n not in holders})
        for driver, rows, at in self._candidates(tuples, index, levels, None if depth else self._span):
            self.iterations += len(rows)
            coordinates = at if driver is None else levels[driver].crd.take(at)
            found = {driver: at} if driver is not None and holders[driver][1] else {}
            for number, level in levels.items():
                if number != driver:
                    parents = tuples.positions.get(number)
                    parents = np.broadcast_to(_ROOT, len(rows)) if parents is None else parents.take(rows)
                    hit, positions = walk.lookups[level].find(parents, coordinates)
                    rows, coordinates = rows.take(hit), coordinates.take(hit)
                    found = {n: at.take(hit) for n, at in found.items()}
                    if holders[number][1]:
                        found[number] = positions
            if len(rows):
                longer = carried.take(rows)
                if index in walk.wanted:
                    longer.coordinates[index] = coordinates
                longer.positions.update({n: found.get(n, coordinates) for n, (_, used) in holders.items() if used})
                yield from self._extend(longer, depth + 1)

    def _candidates(
        self, tuples: Tuples, index: int, levels: dict[int, Level], span: Range | None
    ) -> Iterator[tuple[int | None, Array, Array]]:
        """Each tuple is extended from its shortest fibre, so that a hub does not make the join quadratic."""
        fibres: dict[int | None, tuple[Array, Array]] = {}  # where each starts, and its length
        totals = {}
        for number, level in levels.items():
            if (parents := tuples.positions.get(number)) is not None:
                starts = level.pos.take(parents)
                lengths = level.pos[1:].take(parents) - starts
                fibres[number], totals[number] = (starts, lengths), int(lengths.sum())
            else:
                low, high = level.crd.searchsorted(span).tolist() if span else (0, len(level.crd))
                fibres[number], totals[number] = _alike(low, high, tuples.length), (high - low) * tuples.length
        if not levels:
            fibres[None] = _alike(*(span or (0, self._walk.sizes[index])), tuples.length)
        elif len(levels) > 1:
            best = min(totals, key=totals.__getitem__)
            shortest = None
            if totals[best] > _FEW_CANDIDATES:
                shortest = np.minimum.reduce([lengths for _, lengths in fibres.values()])
            if shortest is None or totals[best] <= 1.5 * shortest.sum():
                fibres = {best: fibres[best]}
            else:
                for driver, (starts, lengths) in fibres.items():
                    is_driver = lengths == shortest
                    fibres[driver], shortest = (starts, lengths * is_driver), np.where(is_driver, -1, shortest)
        for driver, (starts, lengths) in fibres.items():
            for rows, at in self._chunks(starts, lengths):
                yield driver, rows, at

    def _chunks(self, starts: Array, lengths: Array) -> Iterator[tuple[Array, Array]]:
        """For each position in these fibres: the fibre's number, and the position."""
        ends, chunk = lengths.cumsum(dtype=np.int64), self._walk.chunk
        total, offsets = int(ends[-1]), starts - (ends - lengths)
        for low in range(0, total, chunk):
            heed_halt()
            if perf_counter() > self._walk.deadline:
                raise Overdue
            high, first, counts = min(low + chunk, total), 0, lengths
            if total > chunk:
                first, last = ends.searchsorted([low, high - 1], side="right")
                window = ends[first : last + 1]
                counts = np.minimum(window, high) - np.maximum(window - lengths[first : last + 1], low)
            rows = np.arange(first, first + len(counts)).repeat(counts)
            yield rows, offsets.take(rows) + np.arange(low, high)


def _alike(start: int, stop: int, count: int) -> tuple[Array, Array]:
    return np.full(count, start), np.full(count, stop - start)
