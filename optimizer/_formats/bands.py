"""The layout of a matrix that is read in bands (see `_plan/bands.py`)."""

import numpy as np

from optimizer._formats import convert
from optimizer._formats.fibres import Level, index_type, sort_rows
from optimizer._formats.storage import Storage
from optimizer._machine import require_bytes


def banded(storage: Storage, length: int) -> Storage:
    """The levels are the band of `length` rows, the column and the row.

    A column is listed again for each of its entries, which spares the loop over them and its mispredicted branch. So
    the layout suits only a step that walks through it, and never one that searches it.
    """
    entries, (height, width) = len(storage.values), storage.shape
    require_bytes(storage.nbytes + 12 * entries, "a matrix in bands")
    rows, columns = convert.listed(storage)
    kind = index_type(max(entries + 1, height, width))
    pos = rows.searchsorted(np.arange(0, height, length, dtype=rows.dtype))
    pos = np.append(pos, entries).astype(kind)
    rows, columns, values = rows.astype(kind), columns.astype(kind), storage.values.copy()
    for band in map(slice, pos[:-1], pos[1:]):
        if (order := sort_rows([columns[band]], [width])[0]) is not None:
            for array in (rows, columns, values):
                array[band] = array[band].take(order)
    tree = None, Level(width, pos, columns), Level(height, np.arange(entries + 1, dtype=kind), rows, 1)
    return Storage((len(pos) - 1, width, height), tree, values, ones=storage.ones)
