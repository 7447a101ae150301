"""The sparse formats that most steps cannot read, each unpacked into one copy that the memory limit counts.

The zeros in a BSR block or on a DIA diagonal are padding, and not entries.
"""

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from operator import itemgetter
from typing import Any

import numpy as np

from optimizer._errors import OperandError
from optimizer._formats.convert import listed
from optimizer._formats.fibres import Array, Level, index_type
from optimizer._formats.levels import is_addressable
from optimizer._formats.runs import Run, from_runs, reserved, run_length, sort_in_place, spans
from optimizer._formats.scipy_arrays import is_scipy_sparse
from optimizer._formats.storage import Storage, from_coordinates
from optimizer._machine import ALLOWANCE, UNCHECKED_BYTES, require_bytes, spare_bytes
from optimizer._tensors.checks import (
    check_integers,
    check_range,
    copied,
    counted_entries,
    is_canonical,
    readable_indices,
    readable_values,
    value_type,
)
from optimizer._tensors.operand import Operand

# Dense blocks take a tenth of the time for each cell that entries do, but multiply their padding as well.
_SMALLEST_BLOCK, _LEAST_FILL = 4, 0.3
_SAMPLED_CELLS = 1 << 12


def blocks_of(array: Any, name: str) -> Operand | None:
    """A BSR matrix in place: two axes for the blocks, then two inside each. None if that would not pay."""
    if getattr(array, "format", None) != "bsr" or not is_scipy_sparse(array):
        return None
    grid, count = _checked_blocks(array, name)
    pos, crd, blocks = (
        readable_indices(array.indptr, name),
        readable_indices(array.indices[:count], name),
        array.data[:count],
    )
    sample = blocks[:: max(blocks.size // _SAMPLED_CELLS, 1)]
    if not count or blocks[0].size < _SMALLEST_BLOCK or np.count_nonzero(sample) < _LEAST_FILL * sample.size:
        return None
    storage = Storage((*grid, *blocks.shape[1:]), (None, Level(grid[1], pos, crd)), readable_values(blocks, name))
    if not is_canonical(pos, crd):
        storage = from_coordinates(storage.shape, listed(storage), storage.values)
    return Operand(storage) if storage.tree[0] is None else None


def _checked_blocks(array: Any, name: str) -> tuple[tuple[int, int], int]:
    """The shape of the grid of blocks, and their number."""
    shape, blocks = array.shape, array.data
    if blocks.ndim != 3 or any(not side or size % side for size, side in zip(shape, blocks.shape[1:], strict=True)):
        raise OperandError(f"{name} is damaged: its blocks must tile its shape")
    grid = shape[0] // blocks.shape[1], shape[1] // blocks.shape[2]
    return grid, _checked_fibres(array.indptr, array.indices, grid, len(blocks), name)


def from_bsr(array: Any, name: str) -> Operand:
    shape, pos, crd, blocks = array.shape, array.indptr, array.indices, array.data
    (_, count), (_, height, width) = _checked_blocks(array, name), blocks.shape
    if count == len(blocks) == len(crd) and _suits_scipy(array, name):
        return _by_scipy(array, name)

    def runs() -> Iterator[Run]:
        # A strip is one row of one block. They are numbered in the order of the matrix's rows.
        for span in spans(count * height, width):
            strips = np.arange(span.start, span.stop)
            bands = _fibres_of(pos, span.start // height, (span.stop - 1) // height + 1)
            band = bands[strips // height - span.start // height]
            first = pos[band].astype(np.int64)
            row, block = np.divmod(strips - first * height, pos[band + 1].astype(np.int64) - first)
            block += first
            rows, lefts = band * height + row, crd[block].astype(np.int64) * width
            for part in spans(width) if len(strips) == 1 else [slice(0, width)]:
                cells = blocks[block, row, part]
                stored = cells != 0
                strip, column = np.nonzero(stored)
                yield (rows[strip], lefts[strip] + column + part.start), cells[stored]

    return Operand(_unpacked(shape, runs, int(np.count_nonzero(blocks[:count])), value_type(blocks, name), name))


def from_dia(array: Any, name: str) -> Operand:
    """`data[d, j]` lies in column `j` and row `j - offsets[d]`."""
    (height, width), data = array.shape, array.data
    check_integers(array.offsets, name)
    if data.ndim != 2 or len(data) != len(array.offsets):
        raise OperandError(f"{name} is damaged: it needs one offset for each diagonal")
    length = min(width, data.shape[1])
    numbers = np.flatnonzero((array.offsets > -height) & (array.offsets < length))
    if len(numbers) == len(data) and _suits_scipy(array, name):
        return _by_scipy(array, name)
    offsets = array.offsets[numbers].astype(np.int64)
    entries = sum(
        int(np.count_nonzero(data[number, max(offset, 0) : min(height + offset, length)]))
        for number, offset in zip(numbers.tolist(), offsets.tolist(), strict=True)
    )
    # Going through the rows of a tall matrix could take far longer than reading its data.
    by_rows = height <= 2 * length
    outer_size, inner_size, shifts = (height, length, offsets) if by_rows else (length, height, -offsets)
    ascending = np.argsort(shifts)
    numbers, shifts = numbers[ascending], shifts[ascending]

    def runs() -> Iterator[Run]:
        for span in spans(outer_size, len(shifts)):
            outer = np.arange(span.start, span.stop)[:, None]
            inner = outer + shifts
            cells = data[numbers, inner.clip(0, length - 1) if by_rows else outer]
            stored = (inner >= 0) & (inner < inner_size) & (cells != 0)
            yield (np.broadcast_to(outer, inner.shape)[stored], inner[stored]), cells[stored]

    shape = (height, width) if by_rows else (width, height)
    return Operand(_unpacked(shape, runs, entries, value_type(data, name), name), None if by_rows else (1, 0))


def from_gcxs(array: Any, name: str) -> Operand:
    """GCXS is the CSR form of a matrix whose rows are the compressed axes and whose columns are the others."""
    outer = tuple(map(int, array.compressed_axes))
    order = (*outer, *(axis for axis in range(array.ndim) if axis not in outer))
    shape, pos, crd = tuple(int(array.shape[axis]) for axis in order), array.indptr, array.indices
    row_shape, column_shape = shape[: len(outer)], shape[len(outer) :]
    count = _checked_fibres(pos, crd, (math.prod(row_shape), math.prod(column_shape)), len(array.data), name)
    values, what = readable_values(array.data[:count], name).view(), f"unpacking {name}"
    if is_canonical(pos, crd[:count]):
        values.flags.writeable = False
    else:
        kind = np.dtype(index_type(max(count, len(pos), math.prod(column_shape))))
        own = copied(pos, kind, what), copied(crd[:count], kind, what), copied(values, values.dtype, what)
        pos, crd, values = sort_in_place(math.prod(column_shape), *own, what)

    def runs() -> Iterator[Run]:
        for span in spans(len(values)):
            rows, columns = _fibres_of(pos, span.start, span.stop), crd[span].astype(np.int64)
            yield (*np.unravel_index(rows, row_shape), *np.unravel_index(columns, column_shape)), values[span]

    return Operand(from_runs(shape, runs(), values, what), None if order == tuple(sorted(order)) else order)


def lil_arrays(array: Any, name: str) -> tuple[Array, Array, Array]:
    """The pointers, coordinates and values of its CSR form, still to be checked."""
    rows, data = array.rows, array.data
    if len(rows) != len(data) or any(len(row) != len(values) for row, values in zip(rows, data, strict=True)):
        raise OperandError(f"{name} is damaged: it needs one coordinate for each value")
    entries = sum(map(len, rows))
    kind = np.dtype(index_type(max(entries, *array.shape)))
    return (
        _gathered(itertools.accumulate(map(len, rows), initial=0), kind, len(rows) + 1, name),
        _gathered(itertools.chain.from_iterable(rows), kind, entries, name),
        _gathered(itertools.chain.from_iterable(data), value_type(array, name), entries, name),
    )


def dok_arrays(array: Any, entries: Mapping[Any, Any], name: str) -> tuple[list[Array], Array]:
    """The coordinates and values of a dictionary of keys, still to be checked."""
    keys: Collection[Any] = entries.keys()
    kind = np.dtype(index_type(max(array.shape)))
    # The keys of SciPy's vectors are plain numbers.
    tuples = isinstance(next(iter(keys), ()), tuple)
    columns = [
        _gathered(map(itemgetter(axis), keys) if tuples else keys, kind, len(keys), name) for axis in range(array.ndim)
    ]
    return columns, _gathered(entries.values(), value_type(array, name), len(keys), name)


def _suits_scipy(array: Any, name: str) -> bool:
    """SciPy's conversion is several times quicker, but holds the padding too, so it is for when memory is plenty."""
    data = array.data
    if ALLOWANCE.get() or data.dtype != value_type(data, name) or data.dtype == np.float16:
        return False
    needed = 2 * data.size * (data.itemsize + 8)
    return is_addressable(array.shape[0], data.size) and (needed <= UNCHECKED_BYTES or needed <= spare_bytes())


def _by_scipy(array: Any, name: str) -> Operand:
    rows = array.tocsr(copy=True)
    rows.eliminate_zeros()
    pos, crd, values = rows.indptr, rows.indices, rows.data
    if not is_canonical(pos, crd):
        pos, crd, values = sort_in_place(array.shape[1], pos, crd, values, f"sorting {name}")
    return Operand(Storage(array.shape, (None, Level(array.shape[1], pos, crd)), values))


def _gathered(numbers: Iterable[Any], dtype: np.dtype, count: int, name: str) -> Array:
    require_bytes(count * dtype.itemsize, f"unpacking {name}")
    try:
        return np.fromiter(numbers, dtype, count)
    except (TypeError, ValueError, OverflowError, IndexError) as error:
        raise OperandError(f"{name} is damaged: {error}") from None


def _checked_fibres(pos: Array, crd: Array, shape: tuple[int, int], values: int, name: str) -> int:
    check_integers(pos, name)
    check_integers(crd, name)
    count = counted_entries(pos, shape[0], min(len(crd), values), name)
    check_range(crd[:count], shape[1], name)
    return count


def _fibres_of(pos: Array, start: int, stop: int) -> Array:
    """The fibre that holds each of these positions."""
    # Keys of another type would have NumPy convert all the pointers.
    low, high = (pos.searchsorted(np.array([start, stop - 1], pos.dtype), side="right") - 1).tolist()
    if high - low > run_length():  # mostly empty fibres
        return pos.searchsorted(np.arange(start, stop).astype(pos.dtype), side="right") - 1
    return np.repeat(np.arange(low, high + 1), np.diff(pos[low : high + 2].astype(np.int64).clip(start, stop)))


def _unpacked(
    shape: tuple[int, ...], runs: Callable[[], Iterator[Run]], entries: int, dtype: np.dtype, name: str
) -> Storage:
    what = f"unpacking {name}"
    return from_runs(shape, runs(), reserved(entries, dtype, what), what)
