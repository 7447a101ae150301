"""Levels of a fibre tree, and the vectorised NumPy moves over them that joins are made of."""

import math
from collections.abc import Sequence

import numpy as np

Array = np.ndarray
_SCAN = 1 << 14  # fibres measured at a time


class Level:
    """Under parent position `p` lie the coordinates `crd[pos[p]:pos[p + 1]]`."""

    __slots__ = ("_keys", "_longest", "crd", "pos", "size")

    def __init__(self, size: int, pos: Array, crd: Array, longest: int | None = None) -> None:
        self.size = size
        self.pos = pos
        self.crd = crd
        self._longest = longest
        self._keys: tuple[Array, Array | None] | None = None

    @property
    def longest(self) -> int:
        """The length of its longest fibre."""
        if self._longest is None:
            parts = (self.pos[start : start + _SCAN + 1] for start in range(0, len(self.pos), _SCAN))
            self._longest = max([int(np.diff(part).max(initial=0)) for part in parts])
        return self._longest

    @property
    def is_single(self) -> bool:
        """Whether each fibre has exactly one entry, whose position is then its parent's."""
        return len(self.pos) - 1 == len(self.crd) and self.longest == 1

    def parents(self) -> Array:
        return np.repeat(np.arange(len(self.pos) - 1), np.diff(self.pos))

    def locate(self, parents: Array, coordinates: Array) -> Array:
        """The position of each coordinate in its parent's fibre, or -1. The fibres must be sorted."""
        if not len(self.crd):
            return np.full(len(parents), -1)
        if self._keys is None:
            if len(self.pos) * self.size < 2**63:
                self._keys = self.parents() * self.size + self.crd, None
            else:  # ranks among the stored coordinates keep the key inside 63 bits
                stored, ranks = np.unique(self.crd, return_inverse=True)
                self._keys = self.parents() * len(stored) + ranks, stored
        keys, distinct = self._keys
        parents = parents.astype(np.int64, copy=False)
        if distinct is None:
            wanted = parents * self.size + coordinates
        else:
            wanted = parents * len(distinct) + np.searchsorted(distinct, coordinates)
        found = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
        return np.where((keys[found] == wanted) & (self.crd[found] == coordinates), found, -1)


class Diagonals(Level):
    """The columns of a banded matrix as SciPy's DIA format has them. Only a kernel that walks through rows can read it.

    Row `i` has the cell `d * stride + i + crd[d]` of the values, for each diagonal `d` on which that is in the matrix
    and is not zero. `pos` holds the number of diagonals, the stride, and the number of columns that they reach.
    """

    __slots__ = ()


# None stands for a dense root, where a coordinate is its own position.
Tree = tuple[Level | None, ...]


def unroll(starts: Array, lengths: Array) -> tuple[Array, Array]:
    """For every position in every range: the range's number, and the position."""
    owners = np.repeat(np.arange(len(lengths)), lengths)
    return owners, np.arange(len(owners)) + (starts - (np.cumsum(lengths) - lengths))[owners]


def coordinates_of(tree: Tree) -> list[Array]:
    """One array for each level, with one coordinate for each entry. They may be the tree's own."""
    columns: list[Array] = []
    for depth, level in enumerate(tree):
        if level is None:
            continue
        if depth == 1 and tree[0] is None:
            columns = [np.arange(len(level.pos) - 1, dtype=index_type(len(level.pos)))]
        if columns and not level.is_single:
            lengths = np.diff(level.pos)
            columns = [np.repeat(column, lengths) for column in columns]
        columns.append(level.crd)
    return columns


def coordinates_at(tree: Tree, positions: Array) -> list[Array]:
    """One array for each level, with the coordinates of the entries at these positions."""
    columns = []
    for level in reversed(tree):
        columns.append(positions if level is None else level.crd[positions].astype(np.int64))
        if level is not None:
            positions = level.pos.searchsorted(positions.astype(level.pos.dtype), side="right") - 1
    return columns[::-1]


def index_type(largest: float) -> type[np.signedinteger]:
    return np.int32 if largest < 2**31 else np.int64


def pack(columns: Sequence[Array], sizes: Sequence[int]) -> Array:
    """One int64 for each row of coordinates, ordered as the rows are."""
    key = columns[0].astype(np.int64)
    span = sizes[0]
    for column, size in zip(columns[1:], sizes[1:], strict=True):
        if span * size >= 2**63:
            seen, key = np.unique(key, return_inverse=True)
            span = len(seen)
        if span * size >= 2**63:
            seen, column = np.unique(column, return_inverse=True)
            size = len(seen)
        key *= size
        key += column
        span *= size
    return key


def sort_rows(columns: Sequence[Array], sizes: Sequence[int]) -> tuple[Array | None, Array]:
    """The permutation that sorts the rows (None if they are sorted), and where each distinct row starts."""
    key = pack(columns, sizes)
    permutation = None
    if (key[1:] < key[:-1]).any():
        bits = len(key).bit_length()
        if math.prod(sizes) << bits < 2**63:
            # Sorting keys that carry their own row number is several times faster than argsort.
            key <<= bits
            key |= np.arange(len(key))
            key.sort()
            permutation = key & ((1 << bits) - 1)
            key >>= bits
        else:
            permutation = np.argsort(key, kind="stable")
            key = key[permutation]
    return permutation, np.flatnonzero(changes(key))


def changes(column: Array) -> Array:
    changed = np.ones(len(column), dtype=bool)
    np.not_equal(column[1:], column[:-1], out=changed[1:])
    return changed
