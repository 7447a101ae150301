"""Reading one column of a table as values, as integer ids or as names."""

import re
import unicodedata
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from optimizer._files.entries import Axis
from optimizer._files.options import MAX_SIZE, is_shape
from optimizer._files.table import EXACT_FLOATS, Column, Columns, Strings
from optimizer._files.text import Line, Table, Text
from optimizer._files.threads import spread
from optimizer._formats.fibres import index_type

# Wider than what `read_values` takes, so that "$5" or "1 200" is refused as a number, not taken for a name.
_NUMERIC = re.compile(
    r"[-+−(]*[$€£']?\s?[.,]?\d[\d.,'\s]*([ed][-+]?\d+)?([-+][\d.e+-]*|[-+]inf|[-+]nan)?j?\s?[$€£%)]?"
    r"|[-+]?(nan|inf|infinity)|\(?[-+]?(nan|inf)\S*j\)?|true|false",
    re.IGNORECASE,
)
_DATE = re.compile(r"\d{4}-\d\d(-\d\d)?")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_SAMPLE_ROWS = 1000
_AS_NAMES = "; set the option names to read the ids as names, or the option format to grid for a grid of values"


def looks_numeric(field: str) -> bool:
    return len(field) < 400 and bool(_NUMERIC.fullmatch(field.strip()))


def mostly_numeric(table: Columns, column: Column) -> bool:
    if not isinstance(column, Strings) or table.is_typed:
        return not isinstance(column, Strings)
    sample = [field for field in column[:: len(column) // _SAMPLE_ROWS + 1] if field]
    return 2 * sum(map(looks_numeric, sample)) >= len(sample)


def holds_names(table: Columns, column: Column) -> bool:
    """Of a column of ids. A date is a number while the columns' roles are settled, but it is no position."""
    return not mostly_numeric(table, column) or (len(column) > 0 and bool(_DATE.fullmatch(str(column[0]).strip())))


def read_sizes(text: Text, line: Line, count: int, meaning: str) -> tuple[int, ...]:
    """The integers on a header line."""
    fields = line.fields()
    if len(fields) != count or not all(re.fullmatch(r"\+?[0-9]{1,99}", field) for field in fields):
        raise text.source.error(f"expected {meaning}, but found {line.text[:60]!r}", line.number)
    sizes = tuple(map(int, fields))
    if not is_shape(sizes):
        raise text.source.error("the header claims a size above 2^63 - 1, or over 64 axes", line.number)
    return sizes


def require_count(table: Table, stated: int, header: Line) -> None:
    if len(table) != stated:
        cause = f"the header promises {stated} entries, but the file has {len(table)}"
        raise table.text.source.error(cause, header.number)


def read_values(table: Columns, column: Column, advice: str = "") -> np.ndarray:
    if not isinstance(column, Strings):
        return column
    ids, fields = column.ids, [field.strip() for field in column.spellings]
    if {field.lower() for field in fields} <= {"true", "false"}:
        return np.array([field.lower() == "true" for field in fields])[ids]
    commas = [field for field in fields if "," in field]
    decimal_comma = not any("." in field for field in fields) and (
        table.delimiter == ";" or not all(map(_GROUPED.fullmatch, commas))
    )
    # Fortran writes exponents with D, and word processors a longer minus.
    spelling = str.maketrans("dD−" + "," * decimal_comma, "ee-" + "." * decimal_comma)
    numbers = [_number(field.translate(spelling)) for field in fields]
    if None in numbers:
        field = fields[bad := numbers.index(None)]
        row = int((ids == bad).argmax())
        if not field:
            raise table.misfit(row, "a field is missing or empty")
        if "," in field:
            advice = "; write it with a decimal point and no thousands separator"
        raise table.misfit(row, f"cannot read {field[:60]!r} as a number{advice}")
    inexact = [n for n, number in enumerate(numbers) if type(number) is int and float(number) != number]
    if inexact and all(
        [type(x) is int or (type(x) is float and x.is_integer() and abs(x) <= EXACT_FLOATS) for x in numbers]
    ):
        numbers = list(map(int, numbers))
    values = np.array(numbers)
    if inexact and values.dtype.kind in "fc":
        place = f"{table.source.path}, {table.place(int((ids == inexact[0]).argmax()))}"
        cause = "no integer type holds all of its column"
        warnings.warn(f"{place}: {fields[inexact[0]]} is rounded to the nearest float, since {cause}", stacklevel=2)
    return values[ids]


def _number(field: str) -> Any:
    if "_" not in field:  # Python would read 1_2 as 12
        for kind in (int, float, complex):
            try:
                number: Any = kind(field)
            except ValueError:
                continue
            if kind is complex and not re.search(r"[\dfn.]j", field):  # nor is "j" or "(1)" a number
                return None
            if kind is not int or -MAX_SIZE - 1 <= number < 2**64:
                return number
    return None


def read_integers(table: Columns, column: Column, what: str, advice: str = "") -> np.ndarray:
    """As int64. Whole numbers written as floats count while a float holds them exactly."""
    numbers = read_values(table, column, advice)
    if numbers.dtype.kind == "i":
        return numbers
    if numbers.dtype.kind == "f":
        # One fraction turns a column to floats; the large integers beside it are not at fault.
        fraction = numbers != np.floor(numbers)
        bad = fraction if fraction.any() else abs(numbers) >= EXACT_FLOATS
    else:
        bad = numbers > MAX_SIZE if numbers.dtype.kind == "u" else np.ones(len(numbers), bool)
    if bad.any():
        row = int(bad.argmax())
        raise table.error(row, f"the {what} {column[row]} is not a 64-bit integer{advice}")
    return numbers.astype(np.int64)


def read_ids(table: Columns, column: Column, base: int, may_be_names: bool = False) -> Axis:
    advice = _AS_NAMES if may_be_names else ""
    ids = read_integers(table, column, "index", advice)
    if len(ids) and ids.min() < base:
        row = int((ids < base).argmax())
        raise table.error(row, f"found the index {ids[row]}, but indices start at {base}{advice}")
    largest = ids.max(initial=0)
    if largest - base == MAX_SIZE:
        raise table.error(int(ids.argmax()), f"the index {largest} is too large{advice}")
    return Axis(np.subtract(ids, base, dtype=index_type(largest), casting="unsafe"))


def read_all_ids(table: Table, columns: Sequence[Column], base: int) -> tuple[Axis, ...]:
    return tuple(spread(lambda column: read_ids(table, column, base), columns, len(table)))


def read_names(table: Columns, column: Column) -> Axis:
    import pandas as pd

    ids, spellings = (column.ids, column.spellings) if isinstance(column, Strings) else pd.factorize(column)
    names: Sequence[str] = [unicodedata.normalize("NFC", str(name).strip()) for name in spellings]
    for number, name in enumerate(names):
        if not name or "\ufffd" in name or "\n" in name:
            cause = "a quoted name runs past the end of the line" if "\n" in name else "the file is not UTF-8 text"
            cause = "a name has a line break, or a damaged character" if table.is_typed else cause
            row = int((ids == number).argmax())
            raise table.error(row, cause) if name else table.misfit(row, "a field is missing or empty")
    return Axis(ids, names)
