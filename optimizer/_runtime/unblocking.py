"""A matrix of dense blocks as the CSR matrix that the caller gets."""

from typing import Any

import numpy as np

from optimizer._formats import convert
from optimizer._formats.fibres import Array, Level, index_type
from optimizer._formats.storage import Storage, filled
from optimizer._runtime.ranges import Range, balanced_ranges
from optimizer._runtime.threads import run_each

_CACHED_CELLS = 1 << 16


def csr_of_blocks(storage: Storage, threads: int) -> Any:
    """The levels are the band, the block, and the row and column in that. None if any value is inf or NaN."""
    (bands, across, height, width), level = storage.shape, storage.tree[1]
    assert level is not None and storage.tree[0] is None
    kind = np.dtype(index_type(max(storage.values.size, bands * height, across * width)))
    strips = np.ascontiguousarray(storage.values).reshape(-1, width)  # a strip is one row of one block
    values, crd = filled(strips.shape, strips.dtype, None, "the result"), filled(strips.shape, kind, None, "the result")
    lengths = np.diff(level.pos).astype(kind).repeat(height)
    starts = np.zeros(len(lengths) + 1, kind)
    np.cumsum(lengths, out=starts[1:])
    # The strips of a row lie `height` apart, from the first block of its band on.
    origins = (level.pos[:-1, None] * height + np.arange(height)).ravel() - starts[:-1].astype(np.int64) * height
    lefts, steps = level.crd.astype(kind) * width, np.tile(np.arange(width, dtype=kind), 2 * _CACHED_CELLS // width + 1)

    def move(span: Range) -> tuple[bool, bool]:
        rows = slice(span[0] * height, span[1] * height)
        window = slice(starts[rows.start], starts[rows.stop])
        order = origins[rows].repeat(lengths[rows]) + np.arange(window.start * height, window.stop * height, height)
        own: Array = strips.take(order, 0, values[window], "clip")
        columns = lefts.take(order // height).repeat(width)
        np.add(
            columns,
            steps[: len(columns)] if len(columns) <= len(steps) else np.resize(steps, len(columns)),
            out=crd[window].ravel(),
        )
        return bool(np.isfinite(own).all()), bool((own == 0).any())

    spans = balanced_ranges(bands, max(strips.size // _CACHED_CELLS, 1), [storage])
    finite, padded = zip(*run_each(move, spans, threads), strict=True)
    if not all(finite):
        return None
    tree = None, Level(across * width, starts * kind.type(width), crd.ravel())
    entries = Storage((bands * height, across * width), tree, values.ravel(), storage.ordered)
    matrix = convert.as_csr(entries, entries.values)
    if any(padded):
        matrix.eliminate_zeros()
    return matrix
