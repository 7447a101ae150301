"""Users' arrays as operands: checked, so that no kernel can read out of bounds, and never modified."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from optimizer._cache import Cache
from optimizer._errors import DTypeError, OperandError
from optimizer._formats.fibres import Array, Level, index_type
from optimizer._formats.levels import is_addressable
from optimizer._formats.mapping import read_only_mapping
from optimizer._formats.runs import from_runs, sort_in_place, spans
from optimizer._formats.scipy_arrays import BareCsr, is_scipy_sparse
from optimizer._formats.storage import Storage, filled, from_coordinates, with_ones_noted
from optimizer._machine import ALLOWANCE, require_bytes
from optimizer._stats.summary import SKEWLESS_ENTRIES
from optimizer._stats.tensor_stats import TensorStats
from optimizer._tensors.checks import (
    check_range,
    copied,
    counted_entries,
    counts_up,
    is_canonical,
    is_sorted,
    readable_indices,
    readable_values,
    value_type,
)
from optimizer._tensors.operand import Operand
from optimizer._tensors.unpacking import dok_arrays, from_bsr, from_dia, from_gcxs, lil_arrays

# Checking and sorting a small array takes longer than its einsum, so that is remembered by the bytes of its indices.
REMEMBERED_LENGTH = 1024
_PATTERNS: Cache["Pattern"] = Cache(128)
_RECURRING_LENGTH = 1 << 17  # with its copies, a pattern of this length holds 1.6 to 2.6 MB
_RECURRING: Cache[tuple[bytes, bytes, Any]] = Cache(16)


def ingest(array: Any, name: str) -> Operand:
    """The operand may share memory with the array."""
    if type(array) is np.ndarray:
        return _dense(array, name)
    if is_scipy_sparse(array) or type(array) is BareCsr:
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
    return _ones_noted(operand)


def _ones_noted(operand: Operand) -> Operand:
    if operand.storage.tree and len(operand.storage.values) > SKEWLESS_ENTRIES:
        with_ones_noted(operand.storage)
    return operand


def _dense(array: Array, name: str) -> Operand:
    """One that kernels cannot read is left as it is, to be converted when it is read, if need be block by block."""
    if array.dtype.kind not in "biufc":
        value_type(array, name)
    return Operand(Storage(array.shape, (), array))


def _scipy(array: Any, name: str) -> Operand:
    shape, form = array.shape, array.format
    if form in ("csr", "csc") and len(shape) == 2:
        indices = array.indptr, array.indices
    elif form == "coo":
        indices = array.coords
    else:
        return _unpacked(array, name)
    values = array.data
    if values.ndim != 1 or len(values) + len(indices[0]) > REMEMBERED_LENGTH:
        return _checked(form, shape, indices, values, name)
    key = form, shape, len(values), *[(column.dtype, column.shape, column.tobytes()) for column in indices]
    pattern = _PATTERNS.get(key) or _PATTERNS.put(key, Pattern(form, shape, indices, len(values), name))
    return pattern.holding(values, name)


def _unpacked(array: Any, name: str) -> Operand:
    match array.format:
        case "bsr":
            return from_bsr(array, name)
        case "dia":
            return from_dia(array, name)
        case "lil":
            return Operand(_compressed(array.shape, *lil_arrays(array, name), name))
        case "dok":
            return Operand(_listed(array.shape, *dok_arrays(array, array, name), name))
        case "csr":  # a vector
            entries = counted_entries(array.indptr, 1, min(len(array.indices), len(array.data)), name)
            return Operand(_listed(array.shape, [array.indices[:entries]], array.data[:entries], name))
    return _scipy(array.tocoo(copy=True), name)


class Pattern:
    """A sparse array's indices, checked and sorted once. Its other layouts are kept, whatever values it is given."""

    def __init__(self, form: str, shape: Any, indices: Any, entries: int, name: str, narrowed: bool = False) -> None:
        self.form, self.shape, self.indices = form, shape, [column.copy() for column in indices]
        numbering = _checked(form, shape, self.indices, np.arange(entries, dtype=index_type(entries)), name)
        positions = numbering.storage.values  # of each entry in the user's data
        self._positions = None if entries and counts_up(positions, entries) else positions
        numbering.storage.values = np.arange(len(positions), dtype=positions.dtype)
        self._numbering = isolate(numbering, False) if narrowed else numbering
        self._has_duplicates = len(positions) != entries

    def holding(self, values: Array, name: str) -> Operand:
        if self._has_duplicates:
            return _checked(self.form, self.shape, self.indices, values, name)
        model, values = self._numbering.storage, readable_values(values, name)
        values = values if self._positions is None else values.take(self._positions)
        operand = Operand(Storage(model.shape, model.tree, values), self._numbering.order)
        operand.numbering = self._numbering
        return operand


class Recurring:
    """What was made of a compressed matrix's indices, for later ones with the same shape and types.

    Comparing indices is quicker than checking them. Only the latest few are kept, whoever holds them.
    """

    def __init__(self, matrix: Any, make: Callable[[], Any]) -> None:
        if len(matrix.indices) + len(matrix.indptr) <= _RECURRING_LENGTH:
            _RECURRING.put(self, (matrix.indptr.tobytes(), matrix.indices.tobytes(), make()))

    def recall(self, matrix: Any) -> Any:
        """None if this matrix has other indices, or they are no longer kept."""
        kept = _RECURRING.get(self)
        return kept[2] if kept and kept[:2] == (matrix.indptr.tobytes(), matrix.indices.tobytes()) else None


def ingesting(matrix: Any, name: str) -> Callable[[Any], Operand]:
    """`ingest`, for SciPy matrices that look like this one."""
    if matrix.ndim != 2 or matrix.format not in ("csr", "csc"):
        return partial(ingest, name=name)
    indices = matrix.indptr, matrix.indices
    patterns = Recurring(matrix, partial(Pattern, matrix.format, matrix.shape, indices, len(matrix.data), name))

    def ingest_again(later: Any) -> Operand:
        pattern = patterns.recall(later)
        return _ones_noted(pattern.holding(later.data, name)) if pattern else ingest(later, name)

    return ingest_again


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
    shape, form = tuple(map(int, array.shape)), getattr(array, "format", None)
    if form == "dok":
        operand = Operand(_listed(shape, *dok_arrays(array, array.data, name), name))
    elif not hasattr(array, "compressed_axes"):
        listed = array.asformat("coo")
        operand = Operand(_listed(shape, listed.coords, listed.data, name))
    elif len(shape) == 1:
        operand = Operand(_listed(shape, [array.indices], array.data, name))
    elif len(shape) == 2:
        form = "csc" if array.compressed_axes[0] else "csr"
        operand = _checked(form, shape, (array.indptr, array.indices), array.data, name)
    else:
        operand = from_gcxs(array, name)
    operand.pydata = True
    return operand


def _compressed(shape: tuple[int, int], pos: Array, crd: Array, values: Array, name: str) -> Storage:
    pos, crd = readable_indices(pos, name), readable_indices(crd, name)
    entries = counted_entries(pos, shape[0], min(len(crd), len(values)), name)
    crd, values = crd[:entries], readable_values(values[:entries], name)
    check_range(crd, shape[1], name)
    if not is_canonical(pos, crd):
        kind, what = np.dtype(index_type(max(entries, *shape))), f"sorting {name}"
        own = copied(pos, kind, what), copied(crd, kind, what), copied(values, values.dtype, what)
        pos, crd, values = sort_in_place(shape[1], *own, what)
    return Storage(shape, (None, Level(shape[1], pos, crd)), values)


def _listed(shape: tuple[int, ...], coordinates: Any, values: Array, name: str) -> Storage:
    columns = [readable_indices(column, name) for column in coordinates]
    values = readable_values(values, name)
    if len(columns) != len(shape) or any(column.shape != values.shape for column in columns):
        raise OperandError(f"{name} is damaged: it needs one coordinate on each axis for each value")
    is_table = len(values) > SKEWLESS_ENTRIES and len(shape) > 1 and counts_up(columns[0], shape[0])
    for column, size in list(zip(columns, shape, strict=True))[is_table:]:
        check_range(column, size, name)
    if is_table:  # each row has one entry, so the other coordinates are the levels as they stand
        kind = np.result_type(index_type(max(shape) + 1), *columns[1:])
        require_bytes(kind.itemsize * len(values), f"indexing {name}")
        pos = np.arange(len(values) + 1, dtype=kind)
        own = [x if x.dtype == kind else copied(x, kind, f"indexing {name}") for x in columns[1:]]
        return Storage(shape, (None, *[Level(size, pos, x, 1) for size, x in zip(shape[1:], own, strict=True)]), values)
    # For a matrix SciPy is quicker, but copies the values.
    if len(values) > SKEWLESS_ENTRIES and (len(shape) != 2 or ALLOWANCE.get()) and is_sorted(columns):
        values = values.view()
        values.flags.writeable = False
        runs = (([column[span] for column in columns], values[span]) for span in spans(len(values)))
        return from_runs(shape, runs, values, f"indexing {name}")
    if (
        len(shape) == 2
        and len(values) > SKEWLESS_ENTRIES
        and is_addressable(shape[0], len(values))
        and values.dtype != np.float16
    ):
        require_bytes(len(values) * (values.itemsize + 8) + columns[0].itemsize * shape[0], f"sorting {name}")
        import scipy.sparse

        # SciPy's counting sort beats a comparison sort.
        rows = scipy.sparse.coo_array((values, tuple(columns)), shape=shape).tocsr()
        return Storage(shape, (None, Level(shape[1], rows.indptr, rows.indices)), rows.data)
    return from_coordinates(shape, columns, values)


def isolate(operand: Operand, mapped: bool) -> Operand:
    """A copy that later changes to the user's array cannot reach. If `mapped`, read-only file mappings are not copied.

    Indices are narrowed to 32 bits where they fit, since kernels spend much of their time reading them.
    """
    storage = operand.storage
    narrow = np.dtype(index_type(max((storage.values.size, *storage.shape))))

    def own(array: Array, dtype: np.dtype) -> Array:
        if mapped and read_only_mapping(array) is not None:
            return array
        axes = np.argsort([-abs(stride) for stride in array.strides], kind="stable")
        copy = filled(array.transpose(axes).shape, dtype, None, "a Tensor").transpose(np.argsort(axes))
        copy[...] = array
        copy.flags.writeable = False
        return copy

    tree = tuple(level and Level(level.size, own(level.pos, narrow), own(level.crd, narrow)) for level in storage.tree)
    copy = Storage(storage.shape, tree, own(storage.values, operand.dtype), storage.ordered, storage.ones)
    isolated = Operand(with_ones_noted(copy) if tree else copy, operand.order, operand.pydata)
    isolated.kept = True
    return isolated
