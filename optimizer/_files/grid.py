"""Tables that hold one value in each cell, and telling them from tables that hold one entry in each row."""

import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Sequence

import numpy as np

from optimizer._errors import FileFormatError
from optimizer._files.columns import holds_names, mostly_numeric, read_names, read_values
from optimizer._files.entries import Axis, Contents, Entries
from optimizer._files.layout import ENDPOINT_TITLES, INDEX_TITLES, VALUE_TITLES, numbers_columns, plain_title
from optimizer._files.roles import warn_of_totals
from optimizer._files.table import Columns, first_rows

_KNOWN_TITLES = VALUE_TITLES.union(INDEX_TITLES, *ENDPOINT_TITLES)
_CHOICE = (
    "for a grid, set the option format to grid; "
    "for entries, set the option values to say whether the last column holds values"
)
_WIDEST_LISTING = 6  # five indices and a value
_SAMPLE_ROWS = 1000


def as_grid(table: Columns, written: Sequence[str], is_known: bool, edge_list: bool = False) -> Contents | None:
    """None if the table lists entries. `written` are its titles, and `is_known` says that it is a grid."""
    titles, source = list(map(plain_title, written)), table.source
    is_open = not source.picked and _KNOWN_TITLES.isdisjoint(titles)
    has_row_names = len(table) and len(titles) > 1 and (source.options.names or holds_names(table, table.columns[0]))
    if has_row_names and (is_known or (is_open and _is_named_grid(table, written))):
        return _read_named_grid(table, written)
    if table.is_typed and not all([mostly_numeric(table, column) for column in table.columns]):
        is_open = False
    if is_known or (is_open and _is_grid(table, any(titles), edge_list)):
        return _read_grid(table, any(titles))
    return None


def _read_grid(table: Columns, titled: bool) -> np.ndarray:
    source = table.source
    if not len(table):
        raise source.error("the table has no rows")
    if not titled and source.options.header is None and (first := table.first_line()) and numbers_columns(first):
        raise table.error(0, "cannot tell whether this line numbers the columns or holds values; set the option header")
    cells = np.column_stack([read_values(table, column) for column in table.columns])
    order = source.order
    is_vector = 1 in cells.shape if order == 1 else order is None and cells.shape[1] == 1
    return cells.ravel() if is_vector else cells


def _read_named_grid(table: Columns, titles: Sequence[str]) -> Entries:
    """The first column names the rows, and any titles name the other columns."""
    source, rows, width = table.source, read_names(table, table.columns[0]), len(table.columns) - 1
    is_vector = width == 1 and source.order != 2
    if not is_vector and not any(titles) and source.options.header is None:
        raise table.error(0, "cannot tell whether this line names the columns or holds values; set the option header")
    values = np.column_stack([read_values(table, column) for column in table.columns[1:]]).ravel()
    axes = [Axis(rows.ids.repeat(width), rows.names)]
    if not is_vector:
        ids, names = np.tile(np.arange(width), len(table)), [unicodedata.normalize("NFC", x) for x in titles[1:]]
        if not any(names) or numbers_columns(names):
            axes.append(Axis(ids, size=width))
        elif fault := next((name for name, count in Counter(names).items() if count > 1 or not name), None):
            raise source.error(f"several columns are titled {fault[:60]!r}")
        elif fault == "" or any("\ufffd" in name for name in names):
            raise source.error("a column's title is missing, or is not UTF-8 text")
        else:
            axes.append(Axis(ids, names))
    entries = Entries(tuple(axes), values, locate=lambda cell: table.place(cell // width), is_table=True)
    warn_of_totals(source, entries)
    return entries


def _is_named_grid(table: Columns, titles: Sequence[str]) -> bool:
    """For a table with no title that we know. pandas and R leave the corner above the rows' names empty."""
    if len(titles) < 3 or not all(titles[1:]) or not _may_be_grid(table):
        return False
    if not holds_names(table, table.columns[0]) or not all([mostly_numeric(table, x) for x in table.columns[1:]]):
        return False
    if titles[0] and (len(titles) > 3 or re.sub(r"\d+", "", titles[1]) == re.sub(r"\d+", "", titles[2])):
        cause = f"the numbers under {titles[1][:60]!r} are read as ids"
        warnings.warn(f"{table.source.path}: {cause}; {_CHOICE}", stacklevel=2)
    return not titles[0]


def _is_grid(table: Columns, titled: bool, edge_list: bool) -> bool:
    """For a table with no title that we know. Where both readings are likely, the caller has to choose."""
    if not _may_be_grid(table):
        return False
    source, rows, width = table.source, len(table), len(table.columns)
    try:
        sample = np.column_stack([read_values(table, first_rows(column, _SAMPLE_ROWS)) for column in table.columns])
    except FileFormatError:  # names, or damage that is reported when the entries are read
        return False
    fractions = sample != np.round(sample.real.astype(float))
    cannot_be_ids = sample.dtype.kind in "fc" if width == 1 else fractions[:, :-1].mean() > 0.5
    if cannot_be_ids:
        return True
    options = source.options
    if width > 1 and (edge_list or fractions.any() or options.index_base is not None or options.shape is not None):
        return False
    too_wide = width > _WIDEST_LISTING if source.order is None else width > source.order + 1
    if width == 1 or too_wide or (not titled and 1 < rows <= width):
        raise table.error(0, f"cannot tell whether this is a grid of values or a list of entries; {_CHOICE}")
    if not titled:
        warnings.warn(f"{source.path}: a table of integers without titles is read as entries; {_CHOICE}", stacklevel=2)
    return False


def _may_be_grid(table: Columns) -> bool:
    source, rows, width = table.source, len(table), len(table.columns)
    options = source.options
    if options.names or options.values is not None or not rows:
        return False
    if options.simple_graph and width == 2:
        return False
    return source.order in (None, 2) or (source.order == 1 and 1 in (rows, width))
