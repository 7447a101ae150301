"""FROSTT's .tns: indices then a value on each line, bare or under MLIR's or pyttb's header; or pyttb's dense form."""

import math
from itertools import islice
from typing import Any, BinaryIO

import numpy as np

from optimizer._files.columns import read_all_ids, read_integers, read_sizes, read_values, require_count
from optimizer._files.entries import Contents, Entries, listing
from optimizer._files.options import MAX_ORDER
from optimizer._files.source import Source
from optimizer._files.text import Line, Table, Text, write_rows


def read(source: Source) -> Contents:
    text = Text(source, rb"[#%;][^\r\n]*")
    lines = list(islice(text.lines(), 5))
    if lines and (kind := lines[0].text.strip().lower()) in ("tensor", "matrix", "ktensor"):
        return _dense(text, lines, kind)
    shape, count, used = _header(text, lines)
    table = Table(text, lines[used] if used < len(lines) else None)
    order = len(shape) if shape is not None else len(table.columns) - 1 if lines else source.order
    if not order or order > MAX_ORDER:
        raise source.error(f"expected 1 to {MAX_ORDER} indices, then a value", lines[0].number if lines else None)
    table.require_width(order + 1, f"{order} for the indices and one for the value")
    if count is not None:
        require_count(table, *count)

    columns = [read_integers(table, column, "index") for column in table.columns[:-1]]
    base, guessed = source.options.index_base, None
    if base is None:
        base = int(all(column.all() for column in columns))
        guessed = base if shape is None and len(table) else None
    axes = read_all_ids(table, columns, int(base))
    values = read_values(table, table.columns[-1])
    return Entries(axes, values, shape, False, guessed, table.place)


def _dense(text: Text, lines: list[Line], kind: str) -> np.ndarray:
    """The Tensor Toolbox lists a tensor with its first index fastest, and a matrix row by row."""
    if kind == "ktensor":
        raise text.source.error("this is a ktensor, which is a list of factors; export each factor, or its full()", 1)
    if len(lines) < 3:
        raise text.source.error("the header must give the order and the sizes", 1)
    (order,) = read_sizes(text, lines[1], 1, "the number of axes")
    shape = read_sizes(text, lines[2], order, f"{order} sizes")
    table = Table(text, lines[3] if len(lines) > 3 else None)
    columns = [read_values(table, column) for column in table.columns]
    values = np.column_stack(columns).ravel() if columns else np.zeros(0)
    if len(values) != math.prod(shape) or max(shape, default=0) >= 2**58:
        raise text.source.error(f"the shape {shape} does not fit the file's {len(values)} values", lines[2].number)
    return values.reshape(shape, order="F" if kind == "tensor" else "C")


def _header(text: Text, lines: list[Line]) -> tuple[tuple[int, ...] | None, tuple[int, Line] | None, int]:
    """The stated shape, the stated number of entries with its line, and how many lines state them."""
    rows = [line.fields() for line in lines]
    if rows and rows[0][0].lower() == "sptensor":
        if len(lines) < 4:
            raise text.source.error("the header must give the order, the sizes and the number of entries", 1)
        (order,) = read_sizes(text, lines[1], 1, "the number of axes")
        shape = read_sizes(text, lines[2], order, f"{order} sizes")
        (count,) = read_sizes(text, lines[3], 1, "the number of entries")
        return shape, (count, lines[3]), 4
    if len(rows) < 2 or len(rows[0]) != 2 or rows[0][0] != str(len(rows[1])):
        return None, None, 0
    # "2 n" and two sizes are also the first two entries of a vector, whose next line has two fields as well.
    if len(rows[1]) == 2 and (len(rows[2]) == 2 if len(rows) > 2 else rows[0][1] != "0"):
        return None, None, 0
    order, count = read_sizes(text, lines[0], 2, "the number of axes and the number of entries")
    return read_sizes(text, lines[1], order, f"{order} sizes"), (count, lines[0]), 2


def heading(shape: tuple[int, ...], count: int) -> str:
    return f"# extended FROSTT format\n{len(shape)} {count}\n{' '.join(map(str, shape))}\n"


def write(stream: BinaryIO, array: Any) -> None:
    coords, values = listing(array)
    write_rows(stream, heading(array.shape, len(values)), [*(ids + 1 for ids in coords), values], " ")
