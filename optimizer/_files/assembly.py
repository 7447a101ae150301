"""Turning checked coordinates into the SciPy array that einplan returns."""

import math
import warnings
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from optimizer._files.options import MAX_SIZE
from optimizer._files.threads import spread, threads_for
from optimizer._formats.export import Style, suits_csr
from optimizer._formats.fibres import changes, index_type
from optimizer._formats.scipy_arrays import BareCsr, sorts_sooner_in_numpy
from optimizer._formats.storage import from_coordinates
from optimizer._machine import require_bytes

_IN_CACHE = 1 << 16  # entries


def assemble(coords: Sequence[np.ndarray], values: np.ndarray, shape: tuple[int, ...], style: Style = "scipy") -> Any:
    """Repeated coordinates are added; stored zeros are kept."""
    index = index_type(max(*shape, len(values)))
    if values.dtype == np.float16:  # SciPy has none
        values = values.astype(np.float32)
    coords = tuple(ids.astype(index, copy=False) for ids in coords)
    if len(shape) == 2 and suits_csr(shape[0], len(values), style):
        require_bytes(shape[0] * np.dtype(index).itemsize, f"a matrix of {shape[0]} rows")
        bare = _bare(coords, values, shape) if style == "bare" and sorts_sooner_in_numpy(len(values)) else None
        return bare or _compress(coords[0], coords[1], values, shape)
    from scipy import sparse

    coo = sparse.coo_array((_owned(values), tuple(map(_owned, coords))), shape=shape)
    if _may_repeat(coo.coords, shape):
        coo.sum_duplicates()
    return coo


def _owned(array: np.ndarray) -> np.ndarray:
    return np.require(array, requirements=["C", "W"])


def _bare(coords: Sequence[np.ndarray], values: np.ndarray, shape: tuple[int, ...]) -> BareCsr | None:
    """None if floats are repeated, since SciPy might add them in another order, or if SciPy would convert the type."""
    if values.dtype not in (np.int64, np.float64):
        return None
    storage = from_coordinates(shape, coords, values)
    if len(storage.values) < len(values) and values.dtype == np.float64:
        return None
    root, rows = storage.tree
    assert root is None and rows is not None
    return BareCsr(shape, rows.pos, rows.crd, _owned(storage.values))


def _compress(rows: np.ndarray, columns: np.ndarray, values: np.ndarray, shape: tuple[int, ...]) -> Any:
    from scipy import sparse

    if threads_for(len(values)) == 1:
        return sparse.coo_array((values, (rows, columns)), shape=shape).tocsr()
    if (rows[1:] >= rows[:-1]).all():
        pointers = rows.searchsorted(np.arange(shape[0] + 1, dtype=rows.dtype)).astype(rows.dtype)
        matrix = sparse.csr_array((_owned(values), _owned(columns), pointers), shape=shape)
        if matrix.has_canonical_format:
            return matrix
        # Copies, as one file's entries may become several operands, and sorting is done in place.
        matrix.data, matrix.indices = spread(np.copy, (matrix.data, matrix.indices), len(values))
    else:
        matrix = sparse.csr_array(_sorted_by_rows(rows, columns, values, shape), shape=shape)
    matrix.sum_duplicates()
    return matrix


def _sorted_by_rows(
    rows: np.ndarray, columns: np.ndarray, values: np.ndarray, shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """CSR's three arrays. One key holds an entry's row, as many of its column's top bits as fit, and its position."""
    count, threads = len(values), threads_for(len(values))
    position_bits, row_shift = count.bit_length(), 63 - shape[0].bit_length()
    dropped = max(shape[1].bit_length() - (row_shift - position_bits), 0)
    keys, data, indices = np.empty(count, np.int64), np.empty(count, values.dtype), np.empty(count, columns.dtype)
    cuts = [count * n // threads for n in range(threads + 1)]

    def blocks(span: tuple[int, int]) -> list[slice]:
        return [slice(start, min(start + _IN_CACHE, span[1])) for start in range(*span, _IN_CACHE)]

    def pack(span: tuple[int, int]) -> None:
        for block in blocks(span):
            key = np.left_shift(rows[block], row_shift, out=keys[block], dtype=np.int64)
            key |= np.left_shift(columns[block] >> dropped, position_bits, dtype=np.int64)
            key |= np.arange(block.start, block.stop)

    def sort(span: tuple[int, int]) -> None:
        keys[slice(*span)].sort()
        for block in blocks(span):
            positions = keys[block] & ((1 << position_bits) - 1)
            values.take(positions, out=data[block], mode="clip")  # the default mode would buffer `out`
            if dropped:
                indices[block] = columns[positions]
            else:
                indices[block] = (keys[block] >> position_bits) & ((1 << (row_shift - position_bits)) - 1)

    spread(pack, pairwise(cuts), count)
    for start, cut in pairwise(cuts[:-1]):
        keys[start:].partition(cut - start)  # NumPy vectorises this for one cut, but not for several
    spread(sort, pairwise(cuts), count)
    firsts = np.array_split(np.arange(shape[0] + 1, dtype=np.int64) << row_shift, threads)
    return data, indices, np.concatenate(spread(keys.searchsorted, firsts, count), dtype=indices.dtype)


def _may_repeat(coords: Sequence[np.ndarray], shape: tuple[int, ...]) -> bool:
    """Sorting one key is many times cheaper than `sum_duplicates`, and most files have no repeats."""
    cells = np.zeros(len(coords[0]), np.uint64)
    wraps = math.prod(shape) > MAX_SIZE
    for ids, size in zip(coords, shape, strict=True):
        # Where the key wraps, an odd factor keeps every bit in play. A collision costs time only.
        cells *= np.uint64(size | wraps)
        cells += ids.astype(np.uint64)
    cells.sort()
    return bool((cells[1:] == cells[:-1]).any())


def simple_graph(rows: np.ndarray, columns: np.ndarray, nodes: int, file: object, style: Style) -> Any:
    """The symmetric 0/1 adjacency matrix, without loops."""
    edge = rows != columns
    if not edge.all():
        loops = int(changes(np.sort(rows[~edge])).sum())
        warnings.warn(f"{file}: dropped {loops} self-loop{'s' * (loops > 1)}", stacklevel=2)
        rows, columns = rows[edge], columns[edge]
    both_ways = np.concatenate([rows, columns]), np.concatenate([columns, rows])
    graph = assemble(both_ways, np.ones(2 * len(rows), np.int64), (nodes, nodes), style)
    graph.data[:] = 1
    return graph
