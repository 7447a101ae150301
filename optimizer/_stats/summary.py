"""All that the planner may know of one operand. What costs a scan is gathered when first asked for."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from optimizer._cache import cached_property
from optimizer._formats.fibres import Array, Level, Tree, coordinates_of, pack, unroll
from optimizer._formats.levels import Levels, is_addressable
from optimizer._logical.listing import name_of
from optimizer._logical.program import Signature
from optimizer._logical.query import cells
from optimizer._stats.degrees import Degrees, summarise

_CLOSURE_WALKS = 4096
_SUPPORT_BITS = 1 << 24
_TALLY_PART = 1 << 18
# So many entries touch at most 256 kB of a vector, in lines of 8 doubles.
_RECENT_ENTRIES, _LINE_CELLS = 1 << 12, 8
# Below this many entries skew cannot make a plan slow, so cache keys leave it out.
SKEWLESS_ENTRIES = 2048
# A dense vector with at most this share of nonzeros is read as a sparse one, so that it filters.
FILTER_DENSITY = 0.25


class Source(Protocol):
    """The pattern of a live tensor, which statistics may scan and sample."""

    def tree(self, order: tuple[int, ...]) -> Tree:
        """The pattern with its axes in this order, and every fibre sorted."""

    def is_symmetric(self) -> bool: ...

    def is_binary(self) -> bool: ...


class Pair(NamedTuple):
    """The distinct pairs of coordinates on two axes, and the most entries that share one."""

    distinct: int
    largest: int


class Summary:
    def __init__(
        self,
        shape: tuple[int, ...],
        nnz: int,
        dtype: np.dtype,
        order: tuple[int, ...],
        levels: Levels,
        *,
        source: Source | None = None,
        listed: bool = False,
        kept: bool = False,
        ones: bool = False,
        zero: float = 0,
    ) -> None:
        self.shape = shape
        self.nnz = nnz
        self.dtype = dtype
        self.order = order  # the axes, outermost first
        self.levels = levels
        self.source = source
        self.listed = listed  # a list of coordinates, which must be sorted whatever order is wanted
        self.kept = kept  # its conversions outlive the call
        self.ones = ones  # every stored value is 1
        self.zero = zero  # the value that `nnz` leaves out, if the tensor is a dense vector
        self.sparse = levels.depth > 0
        self.known_pairs: dict[tuple[int, int], Pair] = {}

    @cached_property
    def degrees(self) -> tuple[Degrees, ...] | None:
        if self.source is None:
            return None
        tree = self.source.tree(self.order)
        columns = coordinates_of(tree) if len(tree) > 2 else []
        found = {}
        for depth, (axis, level) in enumerate(zip(self.order, tree, strict=True)):
            if depth == 0 and len(tree) == 2 and tree[1] is not None:
                counts = np.diff(tree[1].pos).astype(np.int64)
                present = np.flatnonzero(counts)
                found[axis] = summarise(present if level is None else level.crd[present], counts[present])
            else:
                column = columns[depth] if level is None or columns else level.crd
                found[axis] = summarise(*_tally(column, self.shape[axis]))
        return tuple(found[axis] for axis in range(len(self.shape)))

    @property
    def stored(self) -> float:
        return self.nnz if self.sparse else cells(self.shape)

    @property
    def signature(self) -> Signature:
        return Signature(self.shape, name_of(self.dtype), self.sparse)

    def unscanned(self) -> "Summary":
        """A new one, which knows only what takes no scan."""
        layout = self.shape, self.nnz, self.dtype, self.order, self.levels
        return Summary(*layout, listed=self.listed, kept=self.kept, ones=self.ones)

    @cached_property
    def unblocked(self) -> "Summary":
        """For a reader that needs every level in the tree."""
        if not (self.sparse and self.levels.tail):
            return self
        levels = Levels(len(self.shape), 0, self.levels.dense_root)
        return Summary(self.shape, self.nnz, self.dtype, self.order, levels, listed=True)

    @cached_property
    def of_tree(self) -> "Summary":
        """Of the entries above the dense blocks, with the axes in level order."""
        shape = tuple([self.shape[axis] for axis in self.order[: self.levels.depth]])
        entries = math.ceil(self.nnz * cells(shape) / (cells(self.shape) or 1))
        return Summary(shape, entries, self.dtype, tuple(range(len(shape))), self.levels._replace(tail=0))

    @cached_property
    def keyed(self) -> bool:
        """Whether the first axis is a key: no two entries share a coordinate on it."""
        if self.levels.depth < 2 or self.order[0]:
            return False
        if self.source is None:
            return self.degrees is not None and self.degrees[0].largest <= 1
        return all([level is not None and level.longest <= 1 for level in self.source.tree(self.order)[1:]])

    @property
    def is_gathered(self) -> bool:
        return "degrees" in vars(self)

    def gather(self) -> None:
        """Scan now for what planning will read, so that a profile can time the two apart."""
        _ = self.degrees, self.symmetric

    def pair(self, first: int, second: int, scan: bool) -> Pair | None:
        axes = min(first, second), max(first, second)
        if axes not in self.known_pairs and scan and self.source is not None:
            columns = coordinates_of(self.source.tree(self.order))
            key = pack([columns[self.order.index(a)] for a in axes], [self.shape[a] for a in axes])
            counts = np.unique(key, return_counts=True)[1]
            self.known_pairs[axes] = Pair(len(counts), int(counts.max(initial=0)))
        return self.known_pairs.get(axes)

    @cached_property
    def symmetric(self) -> bool:
        if self.source is None or not self._is_square() or self.degrees is None:
            return False
        rows, columns = self.degrees
        return np.array_equal(rows.counts, columns.counts) and self.source.is_symmetric()

    @cached_property
    def loopless(self) -> bool:
        """Whether it is a sparse matrix that stores nothing on its diagonal."""
        if self.source is None or not self.sparse or len(self.shape) != 2:
            return False
        return not np.equal(*coordinates_of(self.source.tree(self.order))).any()

    @cached_property
    def binary(self) -> bool:
        """Whether it is known to hold only 0 and 1."""
        return self.ones or (self.source is not None and not self.zero and self.source.is_binary())

    @cached_property
    def support(self) -> int:
        """Of a vector: a bit for each place that may hold a nonzero, which far places share."""
        if self.source is None or self.zero or len(self.shape) != 1:
            return -1
        bits = np.zeros(min(self.shape[0], _SUPPORT_BITS), bool)
        bits[coordinates_of(self.source.tree((0,)))[0] % _SUPPORT_BITS] = True
        return int.from_bytes(np.packbits(bits, bitorder="little").tobytes(), "little")

    @cached_property
    def skew(self) -> float:
        """Of a matrix: how many times longer than average the row of a random entry is. It reads only the pointers."""
        if self.source is None or self.levels.depth != 2 or not self.nnz:
            return 1.0
        lengths = np.diff(self.source.tree(self.order)[1].pos).astype(float)  # type: ignore[union-attr]
        return float(np.square(lengths).sum()) * self.shape[self.order[0]] / self.nnz**2

    @cached_property
    def scatter(self) -> float:
        """Of a matrix: the share of its entries that need a cache line of a vector which no recent entry did."""
        if self.source is None or self.levels.depth != 2 or not self.nnz:
            return 1.0
        crd = self.source.tree(self.order)[1].crd  # type: ignore[union-attr]
        windows = [crd[len(crd) * eighth // 8 :][:_RECENT_ENTRIES] for eighth in (1, 4, 7)]
        return sum([len(np.unique(window // _LINE_CELLS)) for window in windows]) / sum(map(len, windows))

    @cached_property
    def closure(self) -> float | None:
        """In a square matrix, the share of two-step walks whose ends are joined by an entry."""
        if self.source is None or not self._is_square() or not self.nnz:
            return None
        root, rows = self.source.tree(self.order)
        assert rows is not None
        middles = _rows_of(root, rows.crd)
        lengths = np.where(middles < 0, 0, np.diff(rows.pos)[middles])
        ends = np.cumsum(lengths)
        if not ends[-1]:
            return 0.0
        if ends[-1] <= _CLOSURE_WALKS:
            first, second = unroll(rows.pos[middles], lengths)
        else:
            walks = np.sort(np.random.default_rng(0).integers(ends[-1], size=_CLOSURE_WALKS))
            first = np.searchsorted(ends, walks, side="right")
            second = rows.pos[middles[first] + 1] - (ends[first] - walks)
        starts = np.searchsorted(rows.pos, first, side="right") - 1
        return float((rows.locate(starts, rows.crd[second]) >= 0).mean())

    def _is_square(self) -> bool:
        return self.sparse and len(self.shape) == 2 and self.shape[0] == self.shape[1]

    @cached_property
    def bucket(self) -> Hashable:
        """Operands in one bucket get one plan: counts agree within a factor of two, skew within four."""
        skew: list[int] = []
        if self.sparse and self.nnz > SKEWLESS_ENTRIES:
            if self.source is not None:
                below = self.source.tree(self.order)[1:]
                skew = [level.longest for level in below if level is not None]
            elif self.degrees is not None:
                skew = [axis.largest for axis in self.degrees]
        depth = "live" if self.source is not None else self.degrees is not None
        counts = self.nnz.bit_length(), *(largest.bit_length() // 2 for largest in skew)
        layout = self.dtype, self.order, self.levels, self.listed, self.kept, self.ones, self.zero
        return *layout, depth, counts, bool(skew) and self._seems_symmetric()

    def _seems_symmetric(self) -> bool:
        """From one entry and its mirror image, so that a directed graph's plan does not serve an undirected one."""
        if self.source is None or not self._is_square():
            return self.symmetric
        root, level, *_ = self.source.tree(self.order)
        if root is not None or level is None:
            return False
        middle = level.pos.dtype.type(len(level.crd) // 2)
        row, column = level.pos.searchsorted(middle, "right") - 1, level.crd[middle]
        return bool((level.crd[level.pos[column] : level.pos[column + 1]] == row).any())


def without_scans(summaries: Sequence[Summary]) -> list[Summary]:
    """Of the sparse ones, only the shapes and counts are then known. Those that were one object stay so."""
    unscanned = {summary: summary.unscanned() for summary in set(summaries) if summary.sparse}
    return [unscanned.get(summary, summary) for summary in summaries]


def _tally(column: Array, size: int) -> tuple[Array, Array]:
    if not is_addressable(size, len(column)):
        return np.unique(column, return_counts=True)
    # bincount copies its input as int64, so a long column is given in parts.
    part = max(size, _TALLY_PART)
    counts = np.bincount(column[:part], minlength=size)
    for start in range(part, len(column), part):
        counts += np.bincount(column[start : start + part], minlength=size)
    present = np.flatnonzero(counts)
    return present, counts[present]


def _rows_of(root: Level | None, coordinates: Array) -> Array:
    return coordinates if root is None else root.locate(np.zeros(len(coordinates), np.int64), coordinates)
