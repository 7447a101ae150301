"""Conversions between layouts."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from optimizer._errors import MemoryLimitError
from optimizer._formats.fibres import Array, Level, changes, coordinates_of, index_type, sort_rows, unroll
from optimizer._formats.levels import is_addressable
from optimizer._formats.scipy_arrays import sorts_sooner_in_numpy
from optimizer._formats.storage import Storage, filled, from_coordinates, grow_tree, is_foreign
from optimizer._machine import ALLOWANCE, require_bytes

# Rows copied at a time when transposing a dense array, so that the lines being read stay in cache.
_TILE = 64
# Coordinates compared at a time when slicing an inner level, so that the scan needs no memory to speak of.
_SCAN = 1 << 16
SCANNED_WHOLE = 1 << 20  # cells, whose marks then take 1 MB
_MOST_INDEX_ARRAYS = 63
_MIRRORED = 1 << 14  # entries compared with their mirror images at a time


def arrange(storage: Storage, placement: tuple[int, ...]) -> Storage:
    """Move axis `a` to level `placement[a]`. Axes sent to one level are reduced to their diagonal."""
    if placement == tuple(range(len(placement))):
        return storage
    sources = [placement.index(level) for level in range(max(placement) + 1)]
    shape = tuple(storage.shape[axis] for axis in sources)
    depth = len(storage.tree)
    if not depth:
        return Storage(shape, (), _view(storage.values, placement, shape))
    if placement == (1, 0) and depth == 2 and storage.tree[0] is None and is_addressable(shape[0], len(storage.values)):
        return _transpose_csr(storage)

    kept_depth = max(placement[:depth]) + 1
    values = storage.values
    if depth < len(placement):
        tail = (0, *(level - kept_depth + 1 for level in placement[depth:]))
        values = _view(values, tail, (len(values), *shape[kept_depth:]))
        if placement[:depth] == tuple(range(depth)):
            return Storage(shape, storage.tree, values, storage.ordered)
    columns = listed(storage)
    if kept_depth < depth:
        on_diagonal = np.logical_and.reduce([columns[a] == columns[sources[placement[a]]] for a in range(depth)])
        columns, values = [column[on_diagonal] for column in columns], values[on_diagonal]
    columns = [columns[axis] for axis in sources[:kept_depth]]
    # The last levels may keep their order, and a stable sort then need not look at them.
    moved = max([level for level in range(1, kept_depth) if sources[level - 1] > sources[level]], default=0)
    if storage.ordered and kept_depth == depth > 2 and moved:
        require_bytes(values.nbytes + len(values) * (24 + 8 * depth), "sorting a sparse tensor's entries")
        order = sort_rows(columns[:moved], shape[:moved])[0]
        order = np.arange(len(values)) if order is None else order
        arranged = Storage(shape, grow_tree(shape, [column.take(order) for column in columns]), values.take(order, 0))
    else:
        arranged = from_coordinates(shape, columns, values)
    arranged.ones = storage.ones
    return arranged


def _view(array: Array, placement: Sequence[int], shape: tuple[int, ...]) -> Array:
    if len(shape) == array.ndim:
        return array.transpose([placement.index(level) for level in range(len(shape))])
    strides = [0] * len(shape)
    for level, stride in zip(placement, array.strides, strict=True):
        strides[level] += stride
    return np.lib.stride_tricks.as_strided(array, shape, strides, writeable=False)


def _transpose_csr(storage: Storage) -> Storage:
    """A symmetric matrix comes back as the same object, which lets equal steps be recognised."""
    rows = storage.tree[1]
    assert rows is not None
    values = storage.values
    try:
        require_bytes(storage.nbytes + len(values) + 4 * storage.shape[1], "a transposed copy of a sparse matrix")
    except MemoryLimitError:
        if storage.shape[0] == storage.shape[1] and storage.ordered and _is_symmetric(rows, values):
            return storage
        raise
    level, moved = _by_columns(storage)
    if storage.shape[0] == storage.shape[1] and all(
        map(np.array_equal, (rows.pos, rows.crd, values), (level.pos, level.crd, moved))
    ):
        return storage
    return Storage(storage.shape[::-1], (None, level), moved, ones=storage.ones)


def _by_columns(storage: Storage) -> tuple[Level, Array]:
    values = storage.values
    # NumPy's sort takes more memory, which a limit may not have.
    if storage.ordered and ALLOWANCE.get() is None and sorts_sooner_in_numpy(len(values)):
        transposed = from_coordinates(storage.shape[::-1], listed(storage)[::-1], values)
        assert transposed.tree[1] is not None
        return transposed.tree[1], transposed.values.copy() if transposed.values is values else transposed.values
    half = values.dtype == np.float16  # SciPy has no float16, and only moves the values here
    columns = as_csr(storage, values.view(np.uint16) if half else values).tocsc()
    moved = columns.data.view(np.float16) if half else columns.data
    return Level(storage.shape[0], columns.indptr, columns.indices), moved


def _is_symmetric(rows: Level, values: Array) -> bool:
    """Without a copy. Taken in order, the entries of column j must be the entries of row j, also in order."""
    require_bytes(4 * rows.size + 64 * min(len(values), _MIRRORED), "looking for a matrix's symmetry")
    met = np.zeros(rows.size, index_type(len(values)))
    for start in range(0, len(values), _MIRRORED):
        places = np.arange(start, min(start + _MIRRORED, len(values)))
        first, last = rows.pos.searchsorted(places[[0, -1]].astype(rows.pos.dtype), side="right")
        owners = first - 1 + rows.pos[first:last].searchsorted(places, side="right")
        keys = np.sort(rows.crd[places].astype(np.int64) * _MIRRORED + (places - start))
        columns, order = np.divmod(keys, _MIRRORED)
        steps = np.arange(len(keys))
        earlier = met[columns] + (steps - np.maximum.accumulate(steps * changes(columns)))
        mirrors = rows.pos[columns] + earlier
        if (mirrors >= rows.pos[columns + 1]).any() or (rows.crd[mirrors] != owners[order]).any():
            return False
        if not np.array_equal(values[mirrors], values[start + order]):
            return False
        np.maximum.at(met, columns, (earlier + 1).astype(met.dtype))
    return True


def as_csr(storage: Storage, values: Array) -> Any:
    """A SciPy view of a two-level tree."""
    root, rows = storage.tree
    assert rows is not None
    pos = rows.pos
    if root is not None:
        pos = filled((storage.shape[0] + 1,), pos.dtype, 0, "an array of row pointers")
        pos[root.crd + 1] = rows.pos[1:]
        np.maximum.accumulate(pos, out=pos)
    csr_array, blank = _blank_csr(storage.ordered)
    if pos.dtype == rows.crd.dtype and "_shape" in blank and max(storage.shape) < 2**31:
        # SciPy's constructor checks the arrays again, which takes longer than a whole small einsum.
        matrix = object.__new__(csr_array)
        vars(matrix).update(blank, _shape=storage.shape, data=values, indices=rows.crd, indptr=pos)
        return matrix
    matrix = csr_array((values, rows.crd, pos), shape=storage.shape)
    matrix.has_sorted_indices = matrix.has_canonical_format = storage.ordered
    return matrix


@lru_cache(maxsize=2)
def _blank_csr(ordered: bool) -> tuple[Any, dict[str, Any]]:
    """SciPy's class, and the attributes of an empty matrix."""
    import scipy.sparse

    blank = scipy.sparse.csr_array((1, 1))
    blank.has_sorted_indices = blank.has_canonical_format = ordered
    return type(blank), vars(blank)


def listed(storage: Storage) -> list[Array]:
    """The coordinates of every entry."""
    require_bytes(4 * (len(storage.tree) - 1) * len(storage.values), "listing a sparse tensor's entries")
    return coordinates_of(storage.tree)


def sort_fibres(storage: Storage) -> Storage:
    if storage.ordered:
        return storage
    last = storage.tree[-1]
    assert last is not None
    if storage.values.ndim > 1 or storage.values.dtype == np.float16 or last.pos.dtype != last.crd.dtype:
        return from_coordinates(storage.shape, listed(storage), storage.values)
    import scipy.sparse

    require_bytes(storage.values.nbytes + last.crd.nbytes, "sorting a sparse tensor's fibres")
    fibres = scipy.sparse.csr_array((storage.values, last.crd, last.pos), (len(last.pos) - 1, last.size), copy=True)
    fibres.sort_indices()
    tree = *storage.tree[:-1], Level(last.size, fibres.indptr, fibres.indices)
    return Storage(storage.shape, tree, fibres.data, ones=storage.ones)


def cast(storage: Storage, dtype: np.dtype) -> Storage:
    """The result is never foreign."""
    if storage.values.dtype == dtype and not is_foreign(storage.values):
        return storage
    values = storage.values
    require_bytes(values.size * dtype.itemsize, f"a {dtype} copy of an operand")
    if values.dtype.kind == "c" and dtype.kind in "iuf":
        values = values.real
    with np.errstate(all="ignore"):
        return Storage(storage.shape, storage.tree, values.astype(dtype), storage.ordered, storage.ones)


def fastest_axis(array: Array) -> int | None:
    """Of the axes along which the data varies, the one with the shortest stride."""
    steps = [(abs(s), axis) for axis, (n, s) in enumerate(zip(array.shape, array.strides, strict=True)) if n > 1 and s]
    return min(steps)[1] if steps else None


def contiguous(array: Array) -> Array:
    if array.flags.c_contiguous:
        return array
    copy = filled(array.shape, array.dtype, None, "a transposed copy")
    copy_tiled(copy, array)
    return copy


def copy_tiled(target: Array, source: Array) -> None:
    if source.size < 1 << 16 or fastest_axis(source) == source.ndim - 1:
        target[...] = source
        return
    for start in range(0, source.shape[-1], _TILE):
        target[..., start : start + _TILE] = source[..., start : start + _TILE]


def indexable(array: Array, coordinates: Sequence[Array]) -> tuple[Array, tuple[Array, ...]]:
    """NumPy allows 64 axes but only 63 arrays of indices, so an array with all 64 is viewed without its shortest."""
    if len(coordinates) <= _MOST_INDEX_ARRAYS:
        return array, tuple(coordinates)
    axis = array.shape.index(min(array.shape))
    # Memory has no room for two cells along every axis, so that one has a single cell or the array has none.
    view = array.squeeze(axis) if array.size else np.empty((0,) * _MOST_INDEX_ARRAYS, array.dtype)
    return view, (*coordinates[:axis], *coordinates[axis + 1 :])


def densify(storage: Storage, zero: float) -> Array:
    if not storage.tree:
        return storage.values
    dense = filled(storage.shape, storage.values.dtype, zero, "the dense result")
    view, places = indexable(dense, listed(storage))
    view[places] = storage.values
    return dense


def sparsify(storage: Storage, zero: float | None) -> Storage:
    """Make every level part of the tree, and drop the values equal to `zero`, if that is given."""
    values = storage.values
    if (
        values.ndim == 1
        and not storage.tree
        and zero is not None
        and len(values) < SCANNED_WHOLE
        and not ALLOWANCE.get()
    ):
        # A frontier is read this way in each round of a search.
        kept = (values if values.dtype == bool and not zero else values != zero).nonzero()[0]
        return Storage(storage.shape, (Level(len(values), np.array([0, len(kept)]), kept),), values.take(kept))
    if len(storage.tree) == len(storage.shape) > 0:
        parts = (values[start : start + _SCAN] for start in range(0, len(values), _SCAN))
        if zero is None or not any((part == zero).any() for part in parts):
            return storage
    require_bytes(values.size * (1 + 8 * (values.ndim == 1 and len(storage.tree) == 2)), "finding a tensor's nonzeros")
    stored = np.ones(values.shape, dtype=bool) if zero is None else values != zero
    entries = int(np.count_nonzero(stored))
    require_bytes(entries * (values.itemsize + 12 * len(storage.shape)), f"a tensor of {entries:,} entries")
    if values.ndim == 1 and storage.tree[:1] == (None,) and len(storage.tree) == 2 and (rows := storage.tree[1]):
        kept, earlier = np.flatnonzero(stored), np.zeros(len(values) + 1, rows.pos.dtype)
        np.cumsum(stored, out=earlier[1:])
        level = Level(rows.size, earlier[rows.pos], rows.crd[kept])
        return Storage(storage.shape, (None, level), values[kept], storage.ordered)
    if values.ndim == 2 and not storage.tree:
        kind = index_type(max(entries, *values.shape))
        pos = np.concatenate([[0], np.cumsum(np.count_nonzero(stored, axis=1))]).astype(kind)
        crd = np.broadcast_to(np.arange(values.shape[1], dtype=kind), values.shape)[stored]
        return Storage(storage.shape, (None, Level(values.shape[1], pos, crd)), values[stored])
    columns = list(np.nonzero(stored))
    if storage.tree:
        columns[:1] = [column[columns[0]] for column in coordinates_of(storage.tree)]
    if storage.ordered or values.ndim == 1:
        return Storage(storage.shape, grow_tree(storage.shape, columns), values[stored], storage.ordered)
    return from_coordinates(storage.shape, columns, values[stored])


def in_blocks(storage: Storage, tail: int) -> Storage:
    """The last levels of a sorted tree become a dense block under each entry."""
    depth, columns = len(storage.shape) - tail, listed(storage)
    opens = np.logical_or.reduce([changes(column) for column in columns[:depth]])
    values = filled((int(np.count_nonzero(opens)), *storage.shape[depth:]), storage.values.dtype, 0)
    values[opens.cumsum() - 1, *columns[depth:]] = storage.values
    return Storage(storage.shape, grow_tree(storage.shape, [column[opens] for column in columns[:depth]]), values)


def _narrow_inner(storage: Storage, shape: tuple[int, ...], axis: int, start: int) -> Storage:
    levels = [level for level in storage.tree if level is not None]
    own = axis - (storage.tree[0] is None)
    crd = levels[own].crd
    found = [np.zeros(0, np.int64)]
    for low in range(0, len(crd), _SCAN):
        chunk = crd[low : low + _SCAN]
        found.append(low + np.flatnonzero((chunk >= start) & (chunk < start + shape[axis])))
        require_bytes(len(found[-1]) * 16, "a slice of a sparse tensor")
    at = np.concatenate(found)
    for level in levels[own + 1 :]:
        at = unroll(level.pos[at], level.pos[at + 1] - level.pos[at])[1]
    require_bytes(len(at) * (storage.values[:1].nbytes + 12 * len(storage.tree)), "a slice of a sparse tensor")
    values, columns = storage.values[at], []
    for level in reversed(levels):
        columns.append(level.crd[at])
        at = level.pos.searchsorted(at.astype(level.pos.dtype), side="right") - 1
    columns = [at] * (storage.tree[0] is None) + columns[::-1]
    columns[axis] -= start
    return Storage(shape, grow_tree(shape, columns), values, storage.ordered, storage.ones)


def narrow(storage: Storage, axis: int, start: int, stop: int) -> Storage:
    """The slice `start:stop` of one axis, renumbered from 0. Slicing a root or a dense axis copies no values."""
    shape = (*storage.shape[:axis], stop - start, *storage.shape[axis + 1 :])
    depth = len(storage.tree)
    if axis >= depth:
        window = (slice(None),) * (axis - depth + bool(depth)) + (slice(start, stop),)
        part = Storage(shape, storage.tree, storage.values[window], storage.ordered)
        part.counts_up = storage.counts_up
        return part
    if axis:
        return _narrow_inner(storage, shape, axis, start)

    root = storage.tree[0]
    low, high = start, stop
    if root is not None:
        low, high = root.crd.searchsorted([start, stop]).tolist()
        root = Level(stop - start, np.array([0, high - low], root.pos.dtype), root.crd[low:high] - start)
    tree = [root]
    for level in storage.tree[1:]:
        assert level is not None
        if level.is_single:
            tree.append(Level(level.size, level.pos[: high - low + 1], level.crd[low:high], min(high - low, 1)))
            continue
        pos = level.pos[low : high + 1]
        low, high = int(pos[0]), int(pos[-1])
        tree.append(Level(level.size, pos - low, level.crd[low:high]))
    return Storage(shape, tuple(tree), storage.values[low:high], storage.ordered, storage.ones)
