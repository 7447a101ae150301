"""A sparse matrix times a vector, a dense matrix or a sparse one, by SciPy. Threads take bands of its rows."""

import math
from collections.abc import Sequence

import numpy as np

from optimizer._formats import convert
from optimizer._formats.fibres import Level, index_type
from optimizer._formats.levels import is_addressable
from optimizer._formats.storage import Storage, filled
from optimizer._machine import require_bytes
from optimizer._plan.schedule import Step
from optimizer._runtime.pieces import Collector, Piece, join_rows
from optimizer._runtime.ranges import balanced_ranges
from optimizer._runtime.task import Overdue, Tally
from optimizer._runtime.threads import run_each

# The multiply-adds of one band, which SciPy does in under a millisecond. A sparse result then stays in the cache.
_DENSE_BAND = 2_000_000
_SPARSE_BAND = 300_000
_MOST_BANDS = 1024
_SPARSE_TERM_SECONDS = 5e-9  # on one thread


def matrix_product(
    step: Step, storages: Sequence[Storage], threads: int, patience: float
) -> tuple[Storage, Tally] | None:
    """None if the step is of another kind."""
    if len(storages) != 2:
        return None
    for (left, a), (right, b) in (pairs := list(zip(step.inputs, storages, strict=True)), pairs[::-1]):
        if len(a.tree) != 2 or len(left.order) != 2 or not all(is_addressable(n, len(a.values)) for n in a.shape):
            continue
        row, inner = left.order
        if right.order[:1] != (inner,) or len(right.order) > 2 or step.output != (row, *right.order[1:]):
            continue
        if not b.tree and not step.sparse_part:
            work = len(a.values) * math.prod(b.shape[1:])
            return _times_dense(a, b, _bands(work / _DENSE_BAND, threads), threads), Tally(2 * work, work, work)
        # SciPy drops the zeros that it computes, so stored zeros take the general route.
        if len(b.tree) == len(step.sparse_part) == 2 and all([s.ones or s.values.all() for s in (a, b)]):
            lengths, inner_coordinates = np.diff(convert.as_csr(b, b.values).indptr), a.tree[1].crd  # type: ignore[union-attr]
            work = int(lengths[inner_coordinates].sum())
            if work * _SPARSE_TERM_SECONDS / threads > patience:
                raise Overdue
            if is_addressable(b.shape[1], work):
                # Each band clears a workspace as long as a row.
                bands = _bands(work / max(_SPARSE_BAND, 8 * b.shape[1]), threads)
                return _times_sparse(a, b, work, bands, threads), Tally(2 * work, work, work)
    return None


def _bands(wanted: float, threads: int) -> int:
    return 1 if threads == 1 or wanted < 2 else min(int(wanted), _MOST_BANDS)


def _times_dense(a: Storage, b: Storage, bands: int, threads: int) -> Storage:
    shape, what = (a.shape[0], *b.shape[1:]), "a dense product"
    if bands == 1:
        require_bytes(math.prod(shape) * a.values.itemsize, f"{what} of shape {shape}")
        return Storage(shape, (), convert.as_csr(a, a.values) @ b.values)
    from scipy.sparse._sparsetools import csr_matvecs

    # SciPy's own product would make an array for each band, and paging that in takes as long as filling it.
    out, right, left = filled(shape, a.values.dtype, 0, what), convert.contiguous(b.values), convert.as_csr(a, a.values)

    def multiply(span: tuple[int, int]) -> None:
        start, stop = span
        band = left.indptr[start : stop + 1], left.indices, left.data
        csr_matvecs(stop - start, a.shape[1], math.prod(shape[1:]), *band, right.ravel(), out[start:stop].ravel())

    run_each(multiply, balanced_ranges(shape[0], bands, [a]), threads)
    return Storage(shape, (), out)


def _times_sparse(a: Storage, b: Storage, work: int, bands: int, threads: int) -> Storage:
    shape, right = (a.shape[0], b.shape[1]), convert.as_csr(b, b.values)
    entries = min(work, math.prod(shape))
    require_bytes(entries * (a.values.itemsize + 4), f"a product of up to {entries:,} entries")
    if bands == 1:
        product = convert.as_csr(a, a.values) @ right
        return Storage(shape, (None, Level(shape[1], product.indptr, product.indices)), product.data, ordered=False)
    from scipy.sparse._sparsetools import csr_matmat

    left, kind = convert.as_csr(a, a.values), index_type(max(work, *a.shape, *b.shape))
    pos, crd, *others = [x.astype(kind, copy=False) for x in (left.indptr, left.indices, right.indptr, right.indices)]
    spans, widths = balanced_ranges(shape[0], bands, [a]), np.diff(right.indptr)
    # Pages that are never written take no memory. So room for every term spares the pass in which SciPy counts cells.
    collector = Collector(np.empty(entries, kind), np.empty(entries, a.values.dtype), len(spans))
    lengths = np.zeros(shape[0] + 1, kind)

    def multiply(number: int) -> None:
        start, stop = spans[number]
        room = min(int(widths.take(crd[pos[start] : pos[stop]]).sum()), (stop - start) * shape[1])
        ends, columns, values = np.empty(stop - start + 1, kind), np.empty(room, kind), np.empty(room, a.values.dtype)
        band = pos[start : stop + 1], crd, left.data
        csr_matmat(stop - start, shape[1], *band, *others, right.data, ends, columns, values)
        lengths[start + 1 : stop + 1] = np.diff(ends)
        collector.add(number, [Piece([], None, columns[: ends[-1]], values[: ends[-1]])])

    run_each(multiply, range(len(spans)), threads)
    return join_rows(shape, collector.pieces(), lengths, False, threads, collector.whole())
