"""Deciding which columns of an edge list or a CSV table are indices, and which holds the values."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from optimizer._files.columns import holds_names, looks_numeric, mostly_numeric, read_ids, read_names, read_values
from optimizer._files.entries import Axis, Contents, Entries
from optimizer._files.grid import is_grid, is_named_grid, read_grid, read_named_grid
from optimizer._files.layout import ENDPOINT_TITLES, INDEX_TITLES, VALUE_TITLES, find_layout, plain_title
from optimizer._files.options import MAX_ORDER, is_shape
from optimizer._files.text import Table, Text
from optimizer._files.threads import spread

_NOT_WEIGHTS = {"id", "label", "type", "time", "timestamp", "date", "year"}
_KNOWN_TITLES = VALUE_TITLES.union(INDEX_TITLES, *ENDPOINT_TITLES)
_SIZED_TITLE = re.compile(r"i[0-9]+size([0-9]{1,19})")  # "i0 (size 7)", as we write it
_PADDED = re.compile(r"[0+][0-9]+")
_SAMPLE_LINES = 200


def read_coordinates(text: Text, edge_list: bool, grid: bool = False) -> Contents:
    source, options = text.source, text.source.options
    delimiter, header, start = find_layout(text, blanks_first=edge_list)
    table = Table(text, start, delimiter, strings=range(MAX_ORDER + 1) if options.names else ())
    if start is None:
        table.require_width(len(header) if header else source.order or 2, "")
    places, written = _drop_unused_columns(table, header)
    titles = list(map(plain_title, written))
    shape = tuple(int(found[1]) for title in titles if (found := _SIZED_TITLE.fullmatch(title)))
    known = _KNOWN_TITLES.intersection(titles)
    unsettled = not known and not source.picked
    has_row_names = len(table) and len(titles) > 1 and (options.names or holds_names(table.columns[0]))
    if has_row_names and (grid or (unsettled and is_named_grid(table, written))):
        return read_named_grid(table, written)
    if grid or (unsettled and is_grid(table, any(titles), edge_list)):
        return read_grid(table, any(titles))
    if len(table.columns) < 2 and source.order != 1 and not source.picked:
        raise source.error("expected at least two fields on a line", start and start.number)

    indices, value, graph = (_picked_roles if source.picked else _roles)(table, titles, edge_list)
    if not 0 < len(indices) <= MAX_ORDER:
        raise source.error(f"found {len(indices)} index columns, where 1 to {MAX_ORDER} are possible")
    named = [options.names or holds_names(table.columns[c]) for c in indices]
    if graph and any(named):
        named = [True, True]

    def read_axis(number: int) -> Axis:
        column = table.columns[indices[number]]
        if named[number]:
            return read_names(table, column)
        return read_ids(table, column, int(options.index_base or 0), may_be_names=True)

    axes = tuple(spread(read_axis, range(len(indices)), len(table)))
    if value is None:
        values = np.ones(len(table), np.int64)
    else:
        advice = "; if this column holds no values, set the option values to false"
        values = read_values(table, table.columns[value], advice)
    _warn_of_padded_ids(table, [places[c] for c, axis in zip(indices, axes, strict=True) if axis.names is None])
    if any(places[c] == 0 and axis.names for c, axis in zip(indices, axes, strict=True)):
        _warn_of_skipped_names(table, None if value is None else places[value])
    entries = Entries(axes, values, graph=graph, locate=lambda row: f"line {table.line(row).number}")
    if shape:
        return with_shape(entries, shape)

    if header is None and options.header is None and not edge_list and value is None and _may_be_header(axes):
        raise table.error(0, "cannot tell whether this line is a header or an entry; set the option header")
    if len(axes) == 2 and value is None and (entries.ties or not any(named)):
        return replace(entries, graph=True)
    return entries


def with_shape(entries: Entries, shape: tuple[int, ...]) -> Entries:
    """Give the entries the shape that was saved with them, unless they are being read some other way."""
    if len(shape) != len(entries.axes) or not is_shape(shape) or any(axis.names for axis in entries.axes):
        return entries
    return replace(entries, shape=shape, graph=entries.graph and shape[0] == shape[1])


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
    if header and len(header) == len(table.columns) - 1 and _counts_rows(table.columns[0]):
        titles.insert(0, "")
    kept = picked_columns(table, titles) or [
        c
        for c, column in enumerate(table.columns)
        if plain_title(titles[c]) or not (_is_empty(column) or (header and c == 0 and _counts_rows(column)))
    ]
    table.columns = [table.columns[c] for c in kept]
    return kept, [titles[c] for c in kept]


def picked_columns(table: Table, titles: Sequence[str]) -> list[int] | None:
    """Those that the option `columns` names, by title or by number from 1, if it is given."""
    source, width = table.text.source, len(table.columns)
    if source.options.columns is None:
        return None
    source.picked, picked = True, []
    for wanted in map(str, source.options.columns):
        plain = plain_title(wanted)
        found = [c for c, title in enumerate(titles[:width]) if title and title == wanted.strip()]
        found = found or [c for c, title in enumerate(titles[:width]) if plain and plain_title(title) == plain]
        if not found and re.fullmatch(r"[0-9]{1,9}", wanted) and 1 <= int(wanted) <= width:
            found = [int(wanted) - 1]
        if len(found) != 1:
            known = ", ".join([title[:40] or str(c) for c, title in enumerate(titles[:width][:40], 1)])
            fault = "several columns are" if found else "no column is"
            raise source.error(f"{fault} titled {wanted[:60]!r}; the columns, which count from 1, are {known}")
        picked += found
    return picked


def _picked_roles(table: Table, titles: list[str], edge_list: bool) -> tuple[list[int], int | None, bool]:
    """The columns that were picked keep their order, so only the last can hold the values."""
    source, columns = table.text.source, list(range(len(titles)))
    has_values = source.options.values
    if has_values is None and source.order is not None and len(columns) - source.order in (0, 1):
        has_values = len(columns) > source.order
    is_edge = any({a, b} == {*titles[:2]} for a, b in ENDPOINT_TITLES) or (edge_list and source.order in (None, 2))
    if has_values is None:
        has_values = len(columns) > 1 and not (is_edge and len(columns) == 2) and _ends_in_values(table, titles)
    indices = columns[:-1] if has_values else columns
    return indices, columns[-1] if has_values else None, is_edge and len(indices) == 2


def _ends_in_values(table: Table, titles: list[str]) -> bool:
    if titles[-1] in VALUE_TITLES | INDEX_TITLES:
        return titles[-1] in VALUE_TITLES
    numeric = [mostly_numeric(column) for column in table.columns]
    if len(numeric) == 2:
        whole = table.columns[1].dtype.kind in "iu" or table.text.source.options.names
        return numeric[1] and not (numeric[0] and whole)
    return numeric[-1] or all(numeric[:-1])


def _is_empty(column: np.ndarray) -> bool:
    # "{}" is what networkx writes after an edge that has no attributes.
    return column.dtype.kind == "O" and all(field in ("", "{}") for field in column)


def _counts_rows(column: np.ndarray) -> bool:
    return len(column) > 0 and column.dtype.kind != "f" and mostly_numeric(column)


def _roles(table: Table, titles: list[str], edge_list: bool) -> tuple[list[int], int | None, bool]:
    """The index columns, the value column if there is one, and whether the rows are a graph's edges."""
    order, has_values = table.text.source.order, table.text.source.options.values
    columns = list(range(len(titles)))
    numeric = [mostly_numeric(column) for column in table.columns]
    titled = next((c for c in reversed(columns) if titles[c] in VALUE_TITLES), None)
    ends = next(([titles.index(a), titles.index(b)] for a, b in ENDPOINT_TITLES if {a, b} <= {*titles}), None)
    if ends is None and edge_list and len(columns) > 1:
        ends = [0, 1]

    if ends is not None and order in (None, 2):
        rest = [c for c in columns if c not in ends]
        relation = any(titles[c] in INDEX_TITLES for c in rest)
        if rest and len(table) and str(table.columns[rest[0]][0]).startswith("{"):
            raise table.error(0, "cannot read networkx's attributes; write with write_weighted_edgelist")
        triple = len(rest) == 1 and (relation or not (numeric[rest[0]] or all(numeric[c] for c in ends)))
        triple |= numeric == [True, False, True] and ends == [0, 1]
        if triple and order is None and not has_values:
            return columns, None, False
        if rest or not has_values:
            return ends, _weights(table, titles, rest), True

    if titled is not None and (has_values or (has_values is None and order != len(columns))):
        return _indices_beside(table, titles, titled), titled, False
    if has_values is None and order is not None and len(columns) - order in (0, 1):
        has_values = len(columns) > order
    if has_values is None:
        has_values = _ends_in_values(table, titles)
    if has_values:
        return _rows_first(titles, columns[:-1]), columns[-1], False
    return _rows_first(titles, columns), None, False


def _indices_beside(table: Table, titles: list[str], value: int) -> list[int]:
    """In `user, film, rating, timestamp`, what follows the value is a remark, unless the caller expects more axes."""
    source, before, after = table.text.source, list(range(value)), list(range(value + 1, len(titles)))
    are_remarks = len(before) > 1 and INDEX_TITLES.isdisjoint(titles[value:])
    if after and source.order == len(before):
        after = []
    elif after and source.order is None and are_remarks:
        ignored = ", ".join(repr(titles[c]) for c in after)
        warnings.warn(f"{source.path}: ignored the column(s) after the values: {ignored}", stacklevel=2)
        after = []
    return _rows_first(titles, before + after)


def _rows_first(titles: list[str], indices: list[int]) -> list[int]:
    return indices[::-1] if [titles[c] for c in indices] in (["col", "row"], ["column", "row"]) else indices


def _weights(table: Table, titles: list[str], attributes: list[int]) -> int | None:
    """Which of the columns beside an edge's two ends holds its weight."""
    has_values = table.text.source.options.values
    if has_values is False or not attributes:
        return None
    if not any(titles):
        if len(attributes) > 2:  # KONECT has a weight, then a time
            raise table.error(0, f"an edge has at most 4 fields, not {len(titles)}; set the option format")
        return attributes[0]
    if titled := [c for c in attributes if titles[c] in VALUE_TITLES]:
        return titled[-1]
    likely = [c for c in attributes if titles[c] not in _NOT_WEIGHTS and mostly_numeric(table.columns[c])]
    if len(likely) > 1:
        raise table.error(0, "several columns could be weights; title one 'weight', or set the option values to false")
    return likely[0] if likely else attributes[0] if has_values else None


def _may_be_header(axes: tuple[Axis, ...]) -> bool:
    """Whether the first row is all names that occur nowhere else."""
    if any(axis.names is None for axis in axes) or not len(axes[0].ids):
        return False
    # Names are numbered as they first appear, so the first row's are numbered 0.
    first = {name for axis in axes for name in (axis.names or ())[:1]}
    others = (name for axis in axes for name in (axis.names or ())[1:])
    return all(axis.ids[1:].all() for axis in axes) and first.isdisjoint(others)
