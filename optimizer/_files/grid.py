"""Tables that hold one value in each cell, and telling them from tables that hold one entry in each row."""

import warnings

import numpy as np

from optimizer._errors import FileFormatError
from optimizer._files.columns import read_values
from optimizer._files.layout import numbers_columns
from optimizer._files.text import Table

_CHOICE = (
    "for a grid, set the option format to grid; "
    "for entries, set the option values to say whether the last column holds values"
)
_WIDEST_LISTING = 6  # five indices and a value
_SAMPLE_ROWS = 1000


def read_grid(table: Table, titled: bool) -> np.ndarray:
    source = table.text.source
    if not len(table):
        raise source.error("the table has no rows")
    if not titled and source.options.header is None and numbers_columns(table.line(0).fields(table.delimiter)):
        raise table.error(0, "cannot tell whether this line numbers the columns or holds values; set the option header")
    cells = np.column_stack([read_values(table, column) for column in table.columns])
    order = source.order
    is_vector = 1 in cells.shape if order == 1 else order is None and cells.shape[1] == 1
    return cells.ravel() if is_vector else cells


def is_grid(table: Table, titled: bool, edge_list: bool) -> bool:
    """For a table with no title that we know. Where both readings are likely, the caller has to choose."""
    if not _may_be_grid(table):
        return False
    source, rows, width = table.text.source, len(table), len(table.columns)
    try:
        sample = np.column_stack([read_values(table, column[:_SAMPLE_ROWS]) for column in table.columns])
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


def _may_be_grid(table: Table) -> bool:
    source, rows, width = table.text.source, len(table), len(table.columns)
    options = source.options
    if options.names or options.values is not None or not rows:
        return False
    if options.simple_graph and width == 2:
        return False
    return source.order in (None, 2) or (source.order == 1 and 1 in (rows, width))
