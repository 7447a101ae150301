"""The one form in which executors see a tensor: a fibre tree over a strided block of values."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from optimizer._formats.fibres import Array, Level, Tree, changes, index_type, sort_rows
from optimizer._formats.levels import is_addressable
from optimizer._machine import ALLOWANCE, UNCHECKED_BYTES, require_bytes

_LINE = 64
_WORTH_ALIGNING = 1 << 17
# Values compared at a time. The answers take as many bytes, which is within `SLIGHT_BYTES`.
_SCAN = 1 << 16


class Storage:
    """Axes are in level order. `values` has the shape `(entries, *tail)`, or `shape` if the tree is empty.

    Fibres hold no duplicates. All are sorted, except the last level's when `ordered` is false. Every entry
    belongs to a fibre, so a kernel may read on past the end of one.
    """

    __slots__ = (
        "binding",
        "borrowed",
        "counts_up",
        "ones",
        "ordered",
        "shape",
        "short",
        "spent",
        "tree",
        "unchecked",
        "values",
    )

    def __init__(
        self, shape: tuple[int, ...], tree: Tree, values: Array, ordered: bool = True, ones: bool = False
    ) -> None:
        self.shape = shape
        self.tree = tree
        self.values = values
        self.ordered = ordered
        self.ones = ones  # known to store only ones
        self.short = False  # no fibre is long enough to be worth a search
        self.counts_up = False  # it is a dense vector of consecutive whole numbers
        self.spent = False  # its last reader is about to run, and may write over it
        self.borrowed = False  # its values are a read-only view of another tensor's
        # Of a user's CSR matrix: what the kernel has yet to check of its indices, "range" or "order" as well.
        self.unchecked = ""
        self.binding: object = None  # the compiled executor's note of the arrays' addresses

    def __reduce__(self) -> tuple[Any, ...]:
        """Only the arrays: the binding's addresses mean nothing in another process."""
        levels = [level and (level.size, level.pos, level.crd) for level in self.tree]
        return _unpickled, (self.shape, levels, self.values, self.ordered, self.ones)

    @property
    def nbytes(self) -> int:
        indexing = sum(level.pos.nbytes + level.crd.nbytes for level in self.tree if level is not None)
        return indexing + self.values.nbytes


def _unpickled(shape: tuple[int, ...], levels: list[Any], values: Array, ordered: bool, ones: bool) -> Storage:
    """Arrays that come over a network lie wherever the message put them, and kernels and BLAS need them aligned."""
    tree = tuple(level and Level(level[0], *(np.require(a, requirements="A") for a in level[1:])) for level in levels)
    return Storage(shape, tree, np.require(values, requirements="A"), ordered, ones)


def is_foreign(values: Array) -> bool:
    """Whether kernels cannot read it in place: its bytes are swapped, or it is not aligned.

    Kernels also count strides in elements, which a field of a structured array can break.
    """
    flags = values.flags
    if not (flags.aligned and values.dtype.isnative):
        return True
    return not flags.c_contiguous and any([stride % values.itemsize for stride in values.strides])


def filled(shape: Sequence[int], dtype: np.dtype, value: float | None, what: str = "a dense tensor") -> Array:
    """A new array, left uninitialised if `value` is None."""
    if (needed := math.prod(shape) * dtype.itemsize) > UNCHECKED_BYTES or ALLOWANCE.get():
        require_bytes(needed, f"{what} of shape {tuple(shape)}")
    if needed >= _WORTH_ALIGNING:
        return _aligned(shape, dtype, needed, value)
    if value is None:
        return np.empty(shape, dtype)
    return np.zeros(shape, dtype) if value == 0 else np.full(shape, value, dtype)


def maker_of(shape: Sequence[int], dtype: np.dtype, value: float | None) -> Callable[[], Array]:
    """`filled`, with its choices made once, for runs that have no limit."""
    if value or math.prod(shape) * dtype.itemsize >= _WORTH_ALIGNING:
        return partial(filled, shape, dtype, value)
    return partial(np.empty if value is None else np.zeros, shape, dtype)


def _aligned(shape: Sequence[int], dtype: np.dtype, size: int, value: float | None) -> Array:
    """It starts on a cache line, which malloc's blocks do not, so that no vector load straddles two."""
    # Of the same type, since SciPy copies a view that has less than half the elements of its base.
    block = (np.zeros if value == 0 else np.empty)((size + _LINE) // dtype.itemsize, dtype)
    array = np.ndarray(shape, dtype, block, -block.ctypes.data % _LINE)
    if value:
        array.fill(value)
    return array


def from_coordinates(
    shape: tuple[int, ...], columns: Sequence[Array], values: Array, add: np.ufunc = np.add
) -> Storage:
    """Sort entries that come in any order, adding up duplicates. Axes beyond the columns are the tail."""
    require_bytes(values.nbytes + len(values) * (24 + 8 * len(columns)), "sorting a sparse tensor's entries")
    columns, values = merge_duplicates(columns, shape[: len(columns)], values, add)
    return Storage(shape, grow_tree(shape, columns), values)


def merge_duplicates(
    columns: Sequence[Array], sizes: Sequence[int], values: Array, add: np.ufunc
) -> tuple[list[Array], Array]:
    permutation, starts = sort_rows(columns, sizes)
    if permutation is not None:
        values = values[permutation]
    if len(starts) < len(values):
        values = add.reduceat(values, starts, axis=0, dtype=values.dtype)
    elif permutation is None:
        return list(columns), values
    rows = starts if permutation is None else permutation[starts]
    return [column[rows] for column in columns], values


def grow_tree(shape: tuple[int, ...], columns: Sequence[Array], below: Level | None = None) -> Tree:
    """The tree over sorted, distinct rows. `below` is a further level that has one fibre for each row."""
    rows = len(columns[0])
    entries = rows if below is None else len(below.crd)
    kind = index_type(max(entries, *shape[: len(columns) + (below is not None)]))
    tree: list[Level | None] = []
    boundary = np.zeros(rows, dtype=bool)
    parents = np.zeros(1, np.int64)  # the row at which each position of the level above starts
    for depth, column in enumerate(columns):
        last = depth == len(columns) - 1
        if depth == 0 and (below is not None or not last) and is_addressable(shape[0], entries):
            tree.append(None)
            parents = np.concatenate([[0], np.cumsum(np.bincount(column, minlength=shape[0])[:-1])])[: shape[0]]
            boundary = changes(column)
        elif last:
            pos = np.append(parents, rows).astype(kind)
            tree.append(Level(shape[depth], pos, np.ascontiguousarray(column, kind)))
        else:
            boundary |= changes(column)
            starts = np.flatnonzero(boundary)
            pos = np.append(np.searchsorted(starts, parents), len(starts)).astype(kind)
            tree.append(Level(shape[depth], pos, column[starts].astype(kind, copy=False)))
            parents = starts
    if below is not None:
        pos = below.pos[np.append(parents, rows)] if tree[-1] is None else below.pos
        tree.append(Level(below.size, pos.astype(kind, copy=False), below.crd))
    return tuple(tree)


def empty(shape: tuple[int, ...], depth: int, dtype: np.dtype, zero: float) -> Storage:
    """A tensor with no entries, and `depth` levels in its sparse part."""
    if not depth:
        return Storage(shape, (), filled(shape, dtype, zero))
    return from_coordinates(shape, [np.zeros(0, np.int64)] * depth, np.zeros((0, *shape[depth:]), dtype))


def with_ones_noted(storage: Storage) -> Storage:
    values = storage.values
    storage.ones = bool(values.ndim == 1 and len(values) and values[0] == 1 and values[-1] == 1) and all(
        (values[start : start + _SCAN] == 1).all() for start in range(0, len(values), _SCAN)
    )
    return storage
