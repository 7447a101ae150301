"""The tables that einplan writes with names in them. Their titles say which columns those are, so nothing is guessed.

A name that a spreadsheet would take for a formula gets an apostrophe in front, which reading takes off again.
"""

import re
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import BinaryIO

import numpy as np

from optimizer._files.columns import read_ids, read_names, read_values
from optimizer._files.entries import Axis, Chunk, Entries, widened
from optimizer._files.roles import picked_columns
from optimizer._files.table import Column
from optimizer._files.text import Table, Text
from optimizer._names.numbering import Numbering

_HEADING = re.compile(rb'(?:"?i\d{1,2} \((?:names|size \d{1,18})\)"?([,;\t]))+"?value"?[\r\n]')
_FORMULA = re.compile(r"'*[\s=+\-@]")
_ESCAPED = re.compile(r"'+[\s=+\-@]")
_NEEDS_QUOTES = re.compile(r'[",;\t]')
# Whether any name in a numbering's text may need either. Bytes beyond ASCII may begin a blank.
_ANY_TO_GUARD = re.compile(rb"""(?m)[",;\t]|^['\s=+\-@\x1c-\x1f\x80-\xff]""")


def write(
    stream: BinaryIO, shape: Sequence[int], names: Sequence[Numbering | None], chunks: Iterable[Chunk], delimiter: str
) -> None:
    titles = [f"i{a} ({'names' if own is not None else f'size {shape[a]}'})" for a, own in enumerate(names)]
    stream.write((delimiter.join([*titles, "value"]) + "\n").encode())
    known = {own: _fields(own) for own in names if own is not None}
    fields = [None if own is None else known[own] for own in names]
    for coordinates, values in chunks:
        columns = [map(str, column.tolist()) for column in named_columns(coordinates, widened(values), fields)]
        stream.write("\n".join([*map(delimiter.join, zip(*columns, strict=True)), ""]).encode())


def named_columns(
    coordinates: Sequence[np.ndarray], values: np.ndarray, names: Sequence[np.ndarray | None]
) -> list[np.ndarray]:
    """The entries with names for positions, but for the zeros in positions that have no name."""
    spare = np.zeros(len(values), bool)
    for ids, own in zip(coordinates, names, strict=True):
        spare |= own is not None and ids >= len(own)
    kept = ~spare | (values != 0)
    columns = [
        ids[kept] if own is None else _spelled(ids[kept], own) for ids, own in zip(coordinates, names, strict=True)
    ]
    return [*columns, values[kept]]


def _fields(names: Numbering) -> np.ndarray:
    return np.array(list(map(_guarded, names) if _ANY_TO_GUARD.search(bytes(names)) else names), object)


def _guarded(name: str) -> str:
    name = "'" + name if _FORMULA.match(name) else name
    return '"{}"'.format(name.replace('"', '""')) if _NEEDS_QUOTES.search(name) else name


def _spelled(ids: np.ndarray, fields: np.ndarray) -> np.ndarray:
    """A position that has no name is given its number for one."""
    if ids.max(initial=-1) < len(fields):
        return fields[ids]
    return np.array([fields[at] if at < len(fields) else f"#{at}" for at in ids.tolist()], object)


def read(text: Text) -> Entries | None:
    """None if this is not such a table."""
    heading = text.opens_with(_HEADING)
    if heading is None or b"(names)" not in heading[0]:
        return None
    text.read_verbatim()
    delimiter, (first, *rest) = heading[1].decode(), islice(text.lines(), 2)
    titles = first.fields(delimiter)
    table = Table(text, rest[0] if rest else None, delimiter, [n for n, title in enumerate(titles) if "names" in title])
    table.require_width(len(titles), "as the titles say")
    *indices, value = picked_columns(text.source, titles) or range(len(titles))
    if titles[value] != "value" or not indices:
        raise text.source.error("the option columns must name some of the indices, and end with value")
    axes = [_axis(table, table.columns[column], titles[column]) for column in indices]
    values = read_values(table, table.columns[value])
    return Entries(tuple(axes), values, locate=table.place, is_table=True)


def _axis(table: Table, column: Column, title: str) -> Axis:
    if stated := re.search(r"size (\d+)", title):
        return Axis(read_ids(table, column, 0).ids, size=int(stated[1]))
    axis = read_names(table, column)
    return Axis(axis.ids, [name[1:] if _ESCAPED.match(name) else name for name in axis.names or ()])
