"""Deciding which columns of a table are indices and which holds the values, and reading them as such."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from optimizer._files.columns import holds_names, mostly_numeric, read_ids, read_names, read_values
from optimizer._files.entries import Axis, Entries
from optimizer._files.layout import ENDPOINT_TITLES, INDEX_TITLES, VALUE_TITLES, plain_title
from optimizer._files.options import MAX_ORDER, is_shape
from optimizer._files.source import Source
from optimizer._files.table import TOTAL, Columns
from optimizer._files.threads import spread

_NOT_WEIGHTS = {"id", "label", "type", "time", "timestamp", "date", "year"}
SIZED_TITLE = re.compile(r"i[0-9]+size([0-9]{1,19})")  # "i0 (size 7)", as we write it


def read_entries(table: Columns, titles: list[str], edge_list: bool) -> tuple[Entries, list[int], int | None]:
    """With the column of each axis, and that of the values. The titles are plain."""
    source, options = table.source, table.source.options
    indices, value, graph = (_picked_roles if source.picked else _roles)(table, titles, edge_list)
    if not 0 < len(indices) <= MAX_ORDER:
        raise source.error(f"found {len(indices)} index columns, where 1 to {MAX_ORDER} are possible")
    named = [options.names or holds_names(table, table.columns[c]) for c in indices]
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
    entries = Entries(axes, values, graph=graph, locate=table.place, is_table=True)
    if value is not None:
        warn_of_totals(source, entries)
    if shape := tuple(int(found[1]) for title in titles if (found := SIZED_TITLE.fullmatch(title))):
        entries = with_shape(entries, shape)
    elif len(axes) == 2 and value is None and (entries.ties or not any(named)):
        entries = replace(entries, graph=True)
    return entries, indices, value


def warn_of_totals(source: Source, entries: Entries) -> None:
    """A full row of totals, first or last, reads as well as any other."""
    for axis in entries.axes:
        if not axis.names or len(entries.values) < 3:
            continue
        for end in [end for end in axis.ids[[-1, 0]] if TOTAL.fullmatch(axis.names[end])]:
            is_total = axis.ids == end
            if np.isclose(entries.values[is_total].sum(), entries.values[~is_total].sum(), rtol=1e-3):
                cause = "this seems to be a row of totals, but is read as an entry; if it is none, delete it"
                warnings.warn(f"{source.path}, {entries.locate(int(is_total.argmax()))}: {cause}", stacklevel=2)
                return


def with_shape(entries: Entries, shape: tuple[int, ...]) -> Entries:
    """Give the entries the shape that was saved with them, unless they are being read some other way."""
    if len(shape) != len(entries.axes) or not is_shape(shape) or any(axis.names for axis in entries.axes):
        return entries
    return replace(entries, shape=shape, graph=entries.graph and shape[0] == shape[1])


def picked_columns(source: Source, titles: Sequence[str]) -> list[int] | None:
    """Those that the option `columns` names, by title or by number from 1, if it is given."""
    width = len(titles)
    if source.options.columns is None:
        return None
    source.picked, picked = True, []
    for wanted in map(str, source.options.columns):
        plain = plain_title(wanted)
        found = [c for c, title in enumerate(titles) if title and title == wanted.strip()]
        found = found or [c for c, title in enumerate(titles) if plain and plain_title(title) == plain]
        if not found and re.fullmatch(r"[0-9]{1,9}", wanted) and 1 <= int(wanted) <= width:
            found = [int(wanted) - 1]
        if len(found) != 1:
            known = ", ".join([title[:40] or str(c) for c, title in enumerate(titles[:40], 1)])
            fault = "several columns are" if found else "no column is"
            raise source.error(f"{fault} titled {wanted[:60]!r}; the columns, which count from 1, are {known}")
        picked += found
    return picked


def _picked_roles(table: Columns, titles: list[str], edge_list: bool) -> tuple[list[int], int | None, bool]:
    """The columns that were picked keep their order, so only the last can hold the values."""
    source, columns = table.source, list(range(len(titles)))
    has_values = source.options.values
    if has_values is None and source.order is not None and len(columns) - source.order in (0, 1):
        has_values = len(columns) > source.order
    is_edge = any({a, b} == {*titles[:2]} for a, b in ENDPOINT_TITLES) or (edge_list and source.order in (None, 2))
    if has_values is None:
        has_values = len(columns) > 1 and not (is_edge and len(columns) == 2) and _ends_in_values(table, titles)
    indices = columns[:-1] if has_values else columns
    return indices, columns[-1] if has_values else None, is_edge and len(indices) == 2


def _ends_in_values(table: Columns, titles: list[str]) -> bool:
    if titles[-1] in VALUE_TITLES | INDEX_TITLES:
        return titles[-1] in VALUE_TITLES
    numeric = [mostly_numeric(table, column) for column in table.columns]
    if len(numeric) == 2:
        whole = table.columns[1].dtype.kind in "iu" or table.source.options.names
        return numeric[1] and not (numeric[0] and whole)
    return numeric[-1] or all(numeric[:-1])


def _roles(table: Columns, titles: list[str], edge_list: bool) -> tuple[list[int], int | None, bool]:
    """The index columns, the value column if there is one, and whether the rows are a graph's edges."""
    order, has_values = table.source.order, table.source.options.values
    columns = list(range(len(titles)))
    numeric = [mostly_numeric(table, column) for column in table.columns]
    titled = next((c for c in reversed(columns) if titles[c] in VALUE_TITLES), None)
    ends = next(([titles.index(a), titles.index(b)] for a, b in ENDPOINT_TITLES if {a, b} <= {*titles}), None)
    if ends is None and edge_list and len(columns) > 1:
        ends = [0, 1]

    if ends is not None and order in (None, 2):
        rest = [c for c in columns if c not in ends]
        relation = any(titles[c] in INDEX_TITLES for c in rest)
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


def _indices_beside(table: Columns, titles: list[str], value: int) -> list[int]:
    """In `user, film, rating, timestamp`, what follows the value is a remark, unless the caller expects more axes."""
    source, before, after = table.source, list(range(value)), list(range(value + 1, len(titles)))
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


def _weights(table: Columns, titles: list[str], attributes: list[int]) -> int | None:
    """Which of the columns beside an edge's two ends holds its weight."""
    has_values = table.source.options.values
    if has_values is False or not attributes:
        return None
    if not any(titles):
        if len(attributes) > 2:  # KONECT has a weight, then a time
            raise table.error(0, f"an edge has at most 4 fields, not {len(titles)}; set the option format")
        return attributes[0]
    if titled := [c for c in attributes if titles[c] in VALUE_TITLES]:
        return titled[-1]
    likely = [c for c in attributes if titles[c] not in _NOT_WEIGHTS and mostly_numeric(table, table.columns[c])]
    if len(likely) > 1:
        raise table.error(0, "several columns could be weights; title one 'weight', or set the option values to false")
    return likely[0] if likely else attributes[0] if has_values else None
