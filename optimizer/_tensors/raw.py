"""A user's SciPy matrix before its indices are checked or unpacked, which a repeated call may never need."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from optimizer._formats.fibres import Array, Diagonals, Level
from optimizer._formats.scipy_arrays import is_scipy_sparse
from optimizer._formats.storage import Storage
from optimizer._tensors.ingest import REMEMBERED_LENGTH, ingest
from optimizer._tensors.operand import Operand

_INDEX_TYPES = (np.dtype(np.int32), np.dtype(np.int64))


class RawMatrix:
    sparse = True

    def __init__(self, array: Any, name: str) -> None:
        self.array, self.name, self.shape = array, name, array.shape

    def bucket(self, *_: Any) -> Hashable:
        data = self.array.data
        return self.array.format, self.shape, data.dtype, data.size.bit_length(), data.ndim == 3 and data.shape[1:]

    def checked(self) -> Operand:
        return ingest(self.array, self.name)

    def unchecked(self) -> Operand | None:
        """For a kernel that checks each index before it uses it. None unless the arrays are as SciPy makes them."""
        array, data = self.array, self.array.data
        if not _is_readable(data) or data.dtype.char == "e" or max(self.shape) >= 2**31:
            return None
        if array.format == "dia":
            return _of_diagonals(self.shape, array.offsets, data)
        if array.format == "bsr":
            return None
        pos, crd, order = array.indptr, array.indices, None if array.format == "csr" else (1, 0)
        shape = self.shape[:: -1 if order else 1]
        fits = pos.shape == (shape[0] + 1,) and crd.shape == data.shape and pos[0] == 0 and (pos[-1],) == data.shape
        if not (fits and all([x.dtype in _INDEX_TYPES and _is_readable(x) for x in (pos, crd)])):
            return None
        # Measuring its rows would take a good part of a product's time, so one is taken to hold every entry.
        return Operand(Storage(shape, (None, Level(shape[1], pos, crd, len(crd))), data), order)


def deferred(array: Any, name: str) -> RawMatrix | None:
    """None for an array that is best checked at once."""
    if is_scipy_sparse(array) and array.format in ("csr", "csc", "dia", "bsr") and array.ndim == 2:
        return RawMatrix(array, name) if array.data.size > REMEMBERED_LENGTH else None
    return None


def _is_readable(array: Array) -> bool:
    return array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative and array.dtype.kind in "biufc"


def _of_diagonals(shape: tuple[int, int], offsets: Array, data: Array) -> Operand | None:
    if data.ndim != 2 or offsets.shape != data.shape[:1] or offsets.dtype not in _INDEX_TYPES or data.dtype.kind == "c":
        return None
    # Diagonals that are mostly outside the matrix would be looked at in every row.
    if len(set(offsets.tolist())) < len(offsets) or 2 * min(shape[1], data.shape[1]) < shape[0]:
        return None
    pos = np.array([*data.shape, min(shape[1], data.shape[1])], np.int64)
    level = Diagonals(shape[1], pos, np.minimum(offsets, shape[1], dtype=np.int64), len(offsets))
    return Operand(Storage(shape, (None, level), data.reshape(-1)))
