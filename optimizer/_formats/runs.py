"""Building a fibre tree from entries that arrive a run at a time, in little more memory than the tree itself."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from optimizer._formats.fibres import Array, Level, index_type
from optimizer._formats.levels import is_addressable
from optimizer._formats.storage import Storage
from optimizer._machine import ALLOWANCE, require_bytes

# One column of coordinates for each level, and the values.
Run = tuple[Sequence[Array], Array]

# Entries. The longest run's temporary arrays stay in cache, and the shortest's are within `SLIGHT_BYTES`.
_LONGEST_RUN, _SHORTEST_RUN = 1 << 15, 1 << 8
# Under a limit, a run has one entry for this many bytes of room. Its temporary arrays take 100 to 200 bytes an entry.
_ROOM_PER_ENTRY = 512


def run_length() -> int:
    if (allowance := ALLOWANCE.get()) is None:
        return _LONGEST_RUN
    return int(min(max(allowance.room / _ROOM_PER_ENTRY, _SHORTEST_RUN), _LONGEST_RUN))


def spans(count: int, entries_each: int = 1) -> Iterator[slice]:
    """Cuts `range(count)` into runs."""
    start = 0
    while start < count:
        stop = min(start + max(run_length() // max(entries_each, 1), 1), count)
        yield slice(start, stop)
        start = stop


def reserved(length: int, dtype: np.dtype, what: str) -> Array:
    """Unlike `filled`, it owns its memory. SciPy copies an array whose base has twice as many elements."""
    require_bytes(length * dtype.itemsize, what)
    return np.empty(length, dtype)


def from_runs(shape: tuple[int, ...], runs: Iterable[Run], values: Array, what: str) -> Storage:
    """The entries must come sorted on every level but the last, on which they may also repeat.

    `values` has room for exactly the runs' values. If it is read-only, it holds them already, and they are sorted.
    """
    entries, last = len(values), len(shape) - 1
    kind = np.dtype(index_type(max(entries, *shape)))
    crd = reserved(entries, kind, what)
    dense_root = last > 0 and is_addressable(shape[0], entries)
    upper = [_DenseRoot(shape[0], kind, what) if dense_root and not d else _Fibres(kind, what) for d in range(last)]
    previous, done, ordered = [-1] * len(shape), 0, True
    for columns, own in runs:
        if not len(own):
            continue
        window = slice(done, done + len(own))
        crd[window] = columns[last]
        if values.flags.writeable:
            values[window] = own
        opens = np.zeros(len(own), bool)  # whether each entry is the first under its position on the level at hand
        openings = []
        for depth, column in enumerate(columns):
            before = np.concatenate([[previous[depth]], column[:-1]])
            previous[depth] = int(column[-1])
            if depth == last:
                ordered = ordered and bool((opens | (column > before)).all())
            else:
                opens = opens | (column != before)
                openings.append(np.flatnonzero(opens))
        for depth, starts in enumerate(openings):
            if depth == last - 1:
                children = done + starts
            else:
                children = upper[depth + 1].count + openings[depth + 1].searchsorted(starts)
            upper[depth].add(columns[depth][starts], children)
        done = window.stop

    counts = [*(level.count for level in upper), entries]
    pos = np.array([0, counts[0]], kind)
    tree: list[Level | None] = []
    for depth, level in enumerate(upper):
        coordinates, below = level.finish(counts[depth + 1])
        tree.append(None if coordinates is None else Level(shape[depth], pos, coordinates))
        pos = below
    if not ordered:
        pos, crd, values = sort_in_place(shape[last], pos, crd, values, what)
    return Storage(shape, (*tree, Level(shape[last], pos, crd)), values)


class _DenseRoot:
    count = 0  # no level above it needs its positions

    def __init__(self, size: int, kind: np.dtype, what: str) -> None:
        self._pos = reserved(size + 1, kind, what)
        self._known = 0

    def add(self, coordinates: Array, children: Array) -> None:
        """An empty fibre starts where the next one does."""
        if len(coordinates):
            stop = int(coordinates[-1]) + 1
            for span in spans(stop - self._known):
                first, end = self._known + span.start, self._known + span.stop
                low, high = coordinates.searchsorted([first, end - 1]).tolist()
                ends = np.minimum(coordinates[low : high + 1], end - 1)
                self._pos[first:end] = np.repeat(children[low : high + 1], np.diff(ends, prepend=first - 1))
            self._known = stop

    def finish(self, children: int) -> tuple[Array | None, Array]:
        self._pos[self._known :] = children
        return None, self._pos


class _Fibres:
    """The coordinates of a compressed level, and where the children of each begin."""

    def __init__(self, kind: np.dtype, what: str) -> None:
        self._kind, self._what = kind, what
        self._coordinates: list[Array] = [np.zeros(0, kind)]
        self._children: list[Array] = []
        self.count = 0

    def add(self, coordinates: Array, children: Array) -> None:
        # Two arrays, one of which is held twice while its parts are joined.
        require_bytes(3 * len(coordinates) * self._kind.itemsize, self._what)
        self._coordinates.append(coordinates.astype(self._kind))
        self._children.append(children.astype(self._kind))
        self.count += len(coordinates)

    def finish(self, children: int) -> tuple[Array | None, Array]:
        coordinates = np.concatenate(self._coordinates)
        self._coordinates.clear()
        pos = np.concatenate([*self._children, np.array([children], self._kind)])
        self._children.clear()
        return coordinates, pos


def sort_in_place(size: int, pos: Array, crd: Array, values: Array, what: str) -> tuple[Array, Array, Array]:
    """Sort each fibre of a level and add up its duplicates, overwriting the arrays."""
    import scipy.sparse

    longest = max([int(np.diff(pos[s.start : s.stop + 1]).max()) for s in spans(len(pos) - 1)], default=0)
    # SciPy sorts one fibre at a time, as pairs of a coordinate and a value.
    require_bytes(2 * longest * max(values.itemsize, crd.itemsize), what)
    half = values.dtype == np.float16  # which SciPy lacks
    if half:
        require_bytes(6 * len(values), what)
    matrix = scipy.sparse.csr_array((values.astype(np.float32) if half else values, crd, pos), (len(pos) - 1, size))
    matrix.sum_duplicates()
    with np.errstate(over="ignore"):
        return matrix.indptr, matrix.indices, matrix.data.astype(values.dtype, copy=False)
