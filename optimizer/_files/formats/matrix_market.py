"""Matrix Market. We parse with pandas, as `scipy.io.mmread` reads "1.5D+02" as 1.5 and "1,5" as 1."""

import re
from itertools import islice
from typing import Any, BinaryIO

import numpy as np

from optimizer._files.columns import read_all_ids, read_integers, read_sizes, read_values, require_count
from optimizer._files.entries import Contents, Entries, widened
from optimizer._files.source import Source
from optimizer._files.symmetry import MIRRORS, mirrored
from optimizer._files.table import Column, Strings
from optimizer._files.text import Line, Table, Text

_BANNER = re.compile(
    rb"\s*%%?MatrixMarket[ \t]+(matrix|vector)[ \t]+(coordinate|array)[ \t]+"
    rb"(real|double|integer|unsigned-integer|complex|pattern)[ \t]+"
    rb"(general|symmetric|skew-symmetric|hermitian)\b",
    re.IGNORECASE,
)
_VALUE_FIELDS = {"pattern": 0, "complex": 2}


def read(source: Source) -> Contents:
    text = Text(source, rb"[%#][^\r\n]*")
    if not (banner := text.opens_with(_BANNER)):
        raise source.error("expected a banner such as '%%MatrixMarket matrix coordinate real general'", 1)
    kind, layout, field, symmetry = (word.decode().lower() for word in banner.groups())
    dense = layout == "array"
    if dense and field == "pattern":
        raise source.error("a matrix in array layout cannot be a pattern", 1)
    header, start, *_ = *islice(text.lines(), 2), None, None
    if header is None:
        raise source.error("the line of sizes is missing")
    if kind == "vector":
        return _vector(text, header, start, dense, field, symmetry)
    meaning = "the numbers of rows and columns" if dense else "the numbers of rows, columns and entries"
    rows, columns, *stated = read_sizes(text, header, 2 if dense else 3, meaning)
    if symmetry != "general" and rows != columns:
        raise source.error(f"a {symmetry} matrix must be square, not {rows} by {columns}", header.number)
    skew = symmetry == "skew-symmetric"
    cells = rows * columns if symmetry == "general" else rows * (rows + 1) // 2 - rows * skew
    count = cells if dense else stated[0]
    if count > len(text.data) or (dense and max(rows, columns) >= 2**58):
        raise source.error(f"the header claims more than fits in {len(text.data)} bytes", header.number)

    table = Table(text, start)
    table.require_width(2 * (not dense) + _VALUE_FIELDS.get(field, 1), f"as the banner says {layout} {field}")
    values = _values(table, field)
    require_count(table, count, header)
    if dense:
        return _dense(values, rows, columns, symmetry)
    axes = read_all_ids(table, table.columns[:2], 1)
    for axis, size in zip(axes, (rows, columns), strict=True):
        if axis.extent > size:
            row = int((axis.ids >= size).argmax())
            raise table.error(row, f"the index {axis.ids[row] + 1} is beyond the header's {rows} by {columns}")
    if symmetry == "general":
        return Entries(axes, values, (rows, columns))
    return _mirrored(table, axes[0].ids, axes[1].ids, values, rows, symmetry)


def _vector(text: Text, header: Line, start: Line | None, dense: bool, field: str, symmetry: str) -> Contents:
    if symmetry != "general":
        raise text.source.error(f"a vector cannot be {symmetry}", 1)
    sizes = read_sizes(text, header, 2 - dense, "the length" if dense else "the length and the number of entries")
    table = Table(text, start)
    table.require_width((not dense) + _VALUE_FIELDS.get(field, 1), f"as the banner says vector and {field}")
    values = _values(table, field)
    require_count(table, sizes[-1], header)
    return (
        values if dense else Entries(read_all_ids(table, table.columns[:1], 1), values, sizes[:1], locate=table.place)
    )


def _values(table: Table, field: str) -> np.ndarray:
    last = table.columns[-1]
    if field == "pattern":
        return np.ones(len(table), np.int64)
    if field == "unsigned-integer" and not isinstance(last, Strings) and last.dtype.kind in "iu" and (last >= 0).all():
        return last.astype(np.uint64)
    if field.endswith("integer"):
        return read_integers(table, last, "value")
    if field != "complex":
        return _reals(table, last)
    values = _reals(table, table.columns[-2]).astype(np.complex128)
    values.imag = _reals(table, last)
    return values


def _reals(table: Table, column: Column) -> np.ndarray:
    values = read_values(table, column)
    if values.dtype.kind == "c":
        raise table.error(int((values.imag != 0).argmax()), "expected a real number")
    return values.astype(np.float64, copy=False)


def _dense(values: np.ndarray, rows: int, columns: int, symmetry: str) -> np.ndarray:
    if symmetry == "general":
        return np.ascontiguousarray(values.reshape(columns, rows).T)
    # The lower triangle by columns is the upper triangle by rows, transposed.
    j, i = np.triu_indices(rows, int(symmetry == "skew-symmetric"))
    matrix = np.zeros((rows, rows), values.dtype)
    matrix[j, i] = MIRRORS[symmetry](values)
    matrix[i, j] = values
    return matrix


def _mirrored(table: Table, i: np.ndarray, j: np.ndarray, values: np.ndarray, size: int, symmetry: str) -> Entries:
    lone = i != j
    if symmetry == "skew-symmetric" and (bad := ~lone & (values != 0)).any():
        raise table.error(int(bad.argmax()), "a skew-symmetric matrix has zeros on its diagonal")
    if (i < j).any() and (i > j).any():
        lone &= ~_listed_both_ways(table, i, j, values, symmetry)
    return mirrored(i, j, values, lone, size, symmetry)


def _listed_both_ways(table: Table, i: np.ndarray, j: np.ndarray, values: np.ndarray, symmetry: str) -> np.ndarray:
    """Which entries already have their mirror image in the file. The two must agree."""
    import pandas as pd

    pair = pd.DataFrame({"low": np.minimum(i, j), "high": np.maximum(i, j)}).groupby(["low", "high"]).ngroup()
    pairs = pair.to_numpy()
    totals = np.zeros((2, len(pairs)), values.dtype)
    listed = np.zeros((2, len(pairs)), bool)
    place = (i < j).astype(np.intp), pairs
    np.add.at(totals, place, values)
    listed[place] = True
    both = listed[0] & listed[1]
    agree = np.isclose(totals[1], MIRRORS[symmetry](totals[0]), rtol=1e-14, atol=0, equal_nan=True)
    if (bad := (both & ~agree)[pairs]).any():
        row = int(bad.argmax())
        cell = f"({i[row] + 1}, {j[row] + 1})"
        raise table.error(row, f"the banner says {symmetry}, but the entry {cell} and its mirror image disagree")
    return both[pairs]


def heading(shape: tuple[int, ...], count: int | None, dtype: np.dtype) -> str:
    """`count` is None for the array layout."""
    layout, sizes = ("array", shape) if count is None else ("coordinate", (*shape, count))
    return f"%%MatrixMarket matrix {layout} {_field(dtype)} general\n{' '.join(map(str, sizes))}\n"


def _field(dtype: np.dtype) -> str:
    return "unsigned-integer" if dtype == np.uint64 else {"f": "real", "c": "complex"}.get(dtype.kind, "integer")


def write(stream: BinaryIO, array: Any) -> None:
    from scipy.io import mmwrite

    if isinstance(array, np.ndarray):
        array = widened(array)
    else:
        array = array.tocoo(copy=True)
        array.data = widened(array.data)
    if array.size:
        mmwrite(stream, array, field=_field(array.dtype), symmetry="general")
    else:  # SciPy calls every empty matrix real
        stream.write(heading(array.shape, None if isinstance(array, np.ndarray) else 0, array.dtype).encode())
