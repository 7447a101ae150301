"""Users' arrays as operands: checked, so that no kernel can read out of bounds, and never modified."""

import sys
from typing import Any

import numpy as np
import scipy.sparse

from optimizer._cache import Cache
from optimizer._errors import DTypeError, OperandError
from optimizer._formats.fibres import Array, Level, index_type
from optimizer._formats.levels import is_addressable
from optimizer._formats.mapping import read_only_mapping
from optimizer._formats.storage import Storage, filled, from_coordinates, with_ones_noted
from optimizer._logical.semirings import numeric_dtype
from optimizer._machine import require_bytes
from optimizer._stats.summary import SKEWLESS_ENTRIES
from optimizer._stats.tensor_stats import TensorStats
from optimizer._tensors.operand import Operand

_UNSIGNED = {np.dtype(np.int32): np.uint32, np.dtype(np.int64): np.uint64}
# Checking and sorting a small array takes longer than its einsum, so that is remembered by the bytes of its indices.
_REMEMBERED_LENGTH = 1024
_PATTERNS: Cache[tuple[Operand | None, Array]] = Cache(128)


def ingest(array: Any, name: str) -> Operand:
    """The operand may share memory with the array."""
    if type(array) is np.ndarray:
        return _dense(array, name)
    if scipy.sparse.issparse(array):
        operand = _scipy(array, name)
    elif (pydata := sys.modules.get("sparse")) and isinstance(array, getattr(pydata, "SparseArray", ())):
        operand = _pydata(array, name)
    elif isinstance(array, TensorStats):
        raise DTypeError(f"{name} is a TensorStats, which is enough to plan but not to run; pass the tensor itself")
    else:
        try:
            dense = np.asarray(array)
        except ValueError as error:
            raise OperandError(f"{name} is not an array: {error}") from None
        return _dense(dense, name)
    if operand.storage.tree and len(operand.storage.values) > SKEWLESS_ENTRIES:
        with_ones_noted(operand.storage)
    return operand


def _dense(array: Array, name: str) -> Operand:
    array = _numeric(array, name)
    # Kernels count strides in elements. The fields of a structured array can break that.
    if not array.flags.c_contiguous and any(stride % array.itemsize for stride in array.strides):
        array = array.copy()
    return Operand(Storage(array.shape, (), array))


def _numeric(values: Array, name: str) -> Array:
    if values.dtype.kind in "biufc" and values.dtype.isnative and values.flags.aligned:
        return values
    return values.astype(numeric_dtype(values.dtype, f"the type of {name}"))


def _scipy(array: Any, name: str) -> Operand:
    shape, form = array.shape, array.format
    if form in ("csr", "csc") and len(shape) == 2:
        indices = array.indptr, array.indices
    else:
        array, form = array if form == "coo" else array.tocoo(copy=True), "coo"
        indices = array.coords
    values = array.data
    if values.ndim != 1 or len(values) + len(indices[0]) > _REMEMBERED_LENGTH:
        return _checked(form, shape, indices, values, name)
    key = form, shape, len(values), *[(column.dtype, column.shape, column.tobytes()) for column in indices]
    numbering, positions = _PATTERNS.get(key) or _PATTERNS.put(key, _numbered(form, shape, indices, len(values), name))
    if numbering is None:
        return _checked(form, shape, indices, values, name)
    model = numbering.storage
    operand = Operand(Storage(model.shape, model.tree, _numeric(values, name).take(positions)), numbering.order)
    operand.numbering = numbering
    return operand


def _numbered(form: str, shape: Any, indices: Any, entries: int, name: str) -> tuple[Operand | None, Array]:
    """The pattern with its entries numbered, unless it has duplicates, and where each lies in the user's data."""
    operand = _checked(form, shape, [column.copy() for column in indices], np.arange(entries), name)
    positions = operand.storage.values
    operand.storage.values = np.arange(len(positions))
    return operand if len(positions) == entries else None, positions


def _checked(form: str, shape: Any, indices: Any, values: Array, name: str) -> Operand:
    if form == "coo":
        return Operand(_listed(shape, indices, values, name))
    if form == "csr":
        return Operand(_compressed(shape, indices[0], indices[1], values, name))
    return Operand(_compressed(shape[::-1], indices[0], indices[1], values, name), (1, 0))


def _pydata(array: Any, name: str) -> Operand:
    if array.fill_value != 0:
        raise OperandError(
            f"{name} has the fill value {array.fill_value}, but unstored entries must be zero; "
            "subtract the fill value, or pass the array's todense()"
        )
    if not array.ndim:
        return Operand(Storage((), (), np.asarray(array.todense())), pydata=True)
    listed = array.asformat("coo")
    return Operand(_listed(tuple(map(int, array.shape)), listed.coords, listed.data, name), pydata=True)


def _compressed(shape: tuple[int, int], pos: Array, crd: Array, values: Array, name: str) -> Storage:
    pos, crd = _indices(pos, name), _indices(crd, name)
    entries = int(pos[-1]) if len(pos) else -1
    if (
        len(pos) != shape[0] + 1
        or pos[0]
        or entries > len(crd)
        or entries > len(values)
        or np.count_nonzero(pos[1:] < pos[:-1])
    ):
        raise OperandError(f"{name} is damaged: its indptr must rise from 0 to the number of entries")
    crd, values = crd[:entries], np.ascontiguousarray(_numeric(values, name)[:entries])
    _check_range(crd, shape[1], name)
    level = Level(shape[1], pos, crd)
    falls = np.zeros(entries + 1, dtype=bool)
    np.less_equal(crd[1:], crd[:-1], out=falls[1:entries])
    falls[pos] = False
    if np.count_nonzero(falls):
        return _listed(shape, (level.parents(), crd), values, name)
    return Storage(shape, (None, level), values)


def _listed(shape: tuple[int, ...], coordinates: Any, values: Array, name: str) -> Storage:
    columns = [_indices(column, name) for column in coordinates]
    values = np.ascontiguousarray(_numeric(values, name))
    if len(columns) != len(shape) or any(column.shape != values.shape for column in columns):
        raise OperandError(f"{name} is damaged: it needs one coordinate on each axis for each value")
    for column, size in zip(columns, shape, strict=True):
        _check_range(column, size, name)
    if (
        len(shape) == 2
        and len(values) > SKEWLESS_ENTRIES
        and is_addressable(shape[0], len(values))
        and values.dtype != np.float16
    ):
        require_bytes(len(values) * (values.itemsize + 8) + 4 * shape[0], f"sorting {name}")
        # SciPy's counting sort beats a comparison sort.
        rows = scipy.sparse.coo_array((values, tuple(columns)), shape=shape).tocsr()
        return Storage(shape, (None, Level(shape[1], rows.indptr, rows.indices)), rows.data)
    return from_coordinates(shape, columns, values)


def _indices(array: Array, name: str) -> Array:
    if array.dtype in _UNSIGNED and array.ndim == 1:
        return np.ascontiguousarray(array)
    if array.dtype.kind not in "iu" or array.ndim != 1:
        raise OperandError(f"{name} is damaged: its indices must be a vector of integers")
    return array.astype(np.int64)


def _check_range(column: Array, size: int, name: str) -> None:
    if not len(column):
        return
    # Read as unsigned, a negative index is larger than any that its type can hold.
    largest = int(np.maximum.reduce(column.view(_UNSIGNED[column.dtype])))
    if largest >= size or largest >> (8 * column.itemsize - 1):
        wrong = column.min() if column.min() < 0 else column.max()
        raise OperandError(f"{name} is damaged: it has the index {wrong} on an axis of size {size}")


def isolate(operand: Operand) -> Operand:
    """A copy that later changes to the user's array cannot reach. Read-only file mappings are not copied.

    Indices are narrowed to 32 bits where they fit, since kernels spend much of their time reading them.
    """
    storage = operand.storage
    narrow = np.dtype(index_type(max((storage.values.size, *storage.shape))))

    def own(array: Array, dtype: np.dtype) -> Array:
        if read_only_mapping(array) is None:
            axes = np.argsort([-abs(stride) for stride in array.strides], kind="stable")
            copy = filled(array.transpose(axes).shape, dtype, None, "a Tensor").transpose(np.argsort(axes))
            copy[...] = array
            copy.flags.writeable = False
            return copy
        return array

    tree = tuple(level and Level(level.size, own(level.pos, narrow), own(level.crd, narrow)) for level in storage.tree)
    copy = Storage(storage.shape, tree, own(storage.values, storage.values.dtype), storage.ordered, storage.ones)
    isolated = Operand(with_ones_noted(copy) if tree else copy, operand.order, operand.pydata)
    isolated.kept = True
    return isolated
