"""The checks that keep a kernel from being led out of bounds by a user's arrays, and the copies that they may need."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from optimizer._errors import OperandError
from optimizer._formats.fibres import Array
from optimizer._formats.runs import reserved
from optimizer._logical.semirings import numeric_dtype

_UNSIGNED = {np.dtype(np.int32): np.uint32, np.dtype(np.int64): np.uint64}
# Indices compared at a time. The answers take as many bytes, which is within `SLIGHT_BYTES`.
_SCAN = 1 << 16
_POINTERS = _SCAN // 8  # used as indices at a time, which NumPy widens to 8 bytes


def value_type(values: Any, name: str) -> np.dtype:
    """In the machine's byte order."""
    dtype = values.dtype
    return dtype if dtype.kind in "biufc" and dtype.isnative else numeric_dtype(dtype, f"the type of {name}")


def readable_values(values: Array, name: str) -> Array:
    dtype, flags = value_type(values, name), values.flags
    if flags.c_contiguous and flags.aligned and values.dtype.isnative:
        return values
    return copied(values, dtype, f"a copy of {name}'s values")


def readable_indices(array: Array, name: str) -> Array:
    if array.dtype in _UNSIGNED and array.ndim == 1 and (flags := array.flags).c_contiguous and flags.aligned:
        return array
    check_integers(array, name)
    dtype = np.dtype(np.int32 if np.can_cast(array.dtype, np.int32) else np.int64)
    return copied(array, dtype, f"a copy of {name}'s indices")


def copied(array: Array, dtype: np.dtype, what: str) -> Array:
    copy = reserved(array.size, dtype, what).reshape(array.shape)
    copy[...] = array
    return copy


def check_integers(array: Array, name: str) -> None:
    if array.dtype.kind not in "iu" or array.ndim != 1:
        raise OperandError(f"{name} is damaged: its indices must be a vector of integers")


def counted_entries(pos: Array, fibres: int, most: int, name: str) -> int:
    """The number of entries that the pointers span."""
    sound = len(pos) == fibres + 1 and not pos[0] and pos[-1] <= most
    for start in range(0, fibres, _SCAN):
        part = pos[start : start + _SCAN + 1]
        sound = sound and not np.count_nonzero(part[1:] < part[:-1])
    if not sound:
        raise OperandError(f"{name} is damaged: its indptr must rise from 0 to the number of entries")
    return int(pos[-1])


def check_range(column: Array, size: int, name: str) -> None:
    if not len(column):
        return
    if (unsigned := _UNSIGNED.get(column.dtype)) is None:
        inside = column.min() >= 0 and int(column.max()) < size
    else:
        # Read as unsigned, a negative index is larger than any that its type can hold.
        largest = int(np.maximum.reduce(column.view(unsigned)))
        inside = largest < size and not largest >> (8 * column.itemsize - 1)
    if not inside:
        wrong = column.min() if column.min() < 0 else column.max()
        raise OperandError(f"{name} is damaged: it has the index {wrong} on an axis of size {size}")


def is_canonical(pos: Array, crd: Array) -> bool:
    """Whether every fibre's coordinates rise."""
    low = 0
    for start in range(0, len(crd), _SCAN):
        part = crd[start : start + _SCAN + 1]
        # Place `n` compares the entry `start + n` with the one before, which means nothing at the start of a fibre.
        falls = np.zeros(len(part) + 1, bool)
        np.less_equal(part[1:], part[:-1], out=falls[1:-1])
        high = len(pos) if len(part) <= _SCAN else int(pos.searchsorted(pos.dtype.type(start + _SCAN), "right"))
        for first in range(low, high, _POINTERS):
            falls[np.subtract(pos[first : min(first + _POINTERS, high)], start, dtype=np.intp)] = False
        if np.count_nonzero(falls):
            return False
        low = high
    return True


def counts_up(column: Array, size: int) -> bool:
    """Whether it lists each coordinate of the axis once, in order."""
    if len(column) != size or column[0] or column[-1] != size - 1:
        return False
    parts = (column[start : start + _SCAN + 1] for start in range(0, size, _SCAN))
    return all((part[1:] > part[:-1]).all() for part in parts)


def is_sorted(columns: Sequence[Array]) -> bool:
    """Whether the rows of coordinates rise, with none repeated."""
    for start in range(0, len(columns[0]), _SCAN // 4):
        *upper, last = [column[start : start + _SCAN // 4 + 1] for column in columns]
        rises = last[1:] > last[:-1]
        for part in reversed(upper):
            rises &= part[1:] == part[:-1]
            rises |= part[1:] > part[:-1]
        if not rises.all():
            return False
    return True
