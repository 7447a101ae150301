"""An edge list or a CSV table: telling it from a grid, and warning of what may have been misread."""

import re
import warnings
from collections.abc import Sequence
from itertools import islice

from optimizer._files.attributes import keep_weights
from optimizer._files.columns import looks_numeric, mostly_numeric
from optimizer._files.entries import Axis, Contents
from optimizer._files.grid import as_grid
from optimizer._files.layout import find_layout, plain_title
from optimizer._files.options import MAX_ORDER
from optimizer._files.roles import picked_columns, read_entries
from optimizer._files.table import Column, Strings
from optimizer._files.text import Table, Text

_PADDED = re.compile(r"[0+][0-9]+")
_SAMPLE_LINES = 200


def read_coordinates(text: Text, edge_list: bool, grid: bool = False) -> Contents:
    source, options = text.source, text.source.options
    edge_list = keep_weights(text, edge_list) or edge_list
    delimiter, header, start = find_layout(text, blanks_first=edge_list)
    table = Table(text, start, delimiter, strings=range(MAX_ORDER + 1) if options.names else ())
    if start is None:
        table.require_width(len(header) if header else source.order or 2, "")
    places, written = _drop_unused_columns(table, header)
    titles = list(map(plain_title, written))
    if (cells := as_grid(table, written, grid, edge_list)) is not None:
        return cells
    if len(table.columns) < 2 and source.order != 1 and not source.picked:
        raise source.error("expected at least two fields on a line", start and start.number)

    entries, indices, value = read_entries(table, titles, edge_list)
    axes = entries.axes
    _warn_of_padded_ids(table, [places[c] for c, axis in zip(indices, axes, strict=True) if axis.names is None])
    if any(places[c] == 0 and axis.names for c, axis in zip(indices, axes, strict=True)):
        _warn_of_skipped_names(table, None if value is None else places[value])
    if header is None and options.header is None and not edge_list and value is None and _may_be_header(axes):
        raise table.error(0, "cannot tell whether this line is a header or an entry; set the option header")
    return entries


def _warn_of_padded_ids(table: Table, places: Sequence[int]) -> None:
    """A postcode or a telephone number loses its spelling as an integer, and may become another's equal."""
    source = table.text.source
    if not places or not len(table) or source.options.index_base is not None or source.options.shape is not None:
        return
    for line in islice(table.text.lines(table.start), _SAMPLE_LINES):
        for place, field in enumerate(line.fields(table.delimiter)):
            if place in places and _PADDED.fullmatch(field):
                cause = f"the id {field[:60]} is read as the number {field.lstrip('+0')[:60] or 0}"
                advice = "set the option names to read the ids as they are written"
                warnings.warn(f"{source.path}, line {line.number}: {cause}; {advice}", stacklevel=2)
                return


def _warn_of_skipped_names(table: Table, value: int | None) -> None:
    """A row whose first name is `% fat` cannot be told from a row that was commented out."""
    first = table.line(0)
    width = len(first.fields(table.delimiter))
    for line in table.text.comments():
        fields = line.fields(table.delimiter)
        if len(fields) != width or not fields[0].strip("#%"):
            continue
        if line.number > first.number if value is None else any(map(looks_numeric, fields[value : value + 1])):
            cause = f"skipped as a comment; if {fields[0][:60]!r} is a name, put it in double quotes"
            warnings.warn(f"{table.text.source.path}, line {line.number}: {cause}", stacklevel=2)
            return


def _drop_unused_columns(table: Table, header: list[str] | None) -> tuple[list[int], list[str]]:
    """Drop empty columns, and the untitled row numbers that pandas and R write. Returns the places and titles left."""
    titles = [*(header or ()), *[""] * len(table.columns)]
    if header and plain_title(header[-1]) and len(header) > len(table.columns):
        raise table.error(0, f"found {len(table.columns)} fields, but the header has {len(header)}")
    if header and len(header) == len(table.columns) - 1 and _counts_rows(table, table.columns[0]):
        titles.insert(0, "")
    kept = picked_columns(table.source, titles[: len(table.columns)]) or [
        c
        for c, column in enumerate(table.columns)
        if plain_title(titles[c]) or not (_is_empty(column) or (header and c == 0 and _counts_rows(table, column)))
    ]
    table.columns = [table.columns[c] for c in kept]
    return kept, [titles[c] for c in kept]


def _is_empty(column: Column) -> bool:
    return isinstance(column, Strings) and not any(column.spellings)


def _counts_rows(table: Table, column: Column) -> bool:
    return len(column) > 0 and column.dtype.kind != "f" and mostly_numeric(table, column)


def _may_be_header(axes: tuple[Axis, ...]) -> bool:
    """Whether the first row is all names that occur nowhere else."""
    if any(axis.names is None for axis in axes) or not len(axes[0].ids):
        return False
    # Names are numbered as they first appear, so the first row's are numbered 0.
    first = {name for axis in axes for name in (axis.names or ())[:1]}
    others = (name for axis in axes for name in (axis.names or ())[1:])
    return all(axis.ids[1:].all() for axis in axes) and first.isdisjoint(others)
