"""Transposing and multiplying tensors of many short axes, with the last axes merged into long rows.

Left to itself, NumPy would spend its time starting loops of two or three turns.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from optimizer._formats import convert
from optimizer._formats.fibres import Array
from optimizer._formats.storage import filled
from optimizer._logical.query import Indices
from optimizer._runtime.ranges import even_ranges
from optimizer._runtime.threads import run_each

WORTH_GATHERING = 1 << 15  # cells; the tables take some 70 µs to make
_LONG_RUN = 8
_ROW_CELLS = 1 << 13  # whose offsets stay in the cache
_CELLS_PER_THREAD = 1 << 18
# A product along rows needs so many indices to be worth trying, and rows of at least the first length. It merges axes
# up to the second. With more products than this for each cell of the larger input, BLAS is quicker despite its copies.
_FEWEST_INDICES, _MOST_INDICES = 6, 52
_SHORTEST_ROW, _LONG_ROW = 16, 256
_MOST_PRODUCTS_PER_CELL = 4


def has_short_runs(array: Array) -> bool:
    """Whether it is a transposed view of a whole block, in which few cells in a row are evenly spaced."""
    run, stride = 1, None
    for size, step in zip(array.shape[::-1], array.strides[::-1], strict=True):
        if size > 1 and stride not in (None, step):
            break
        run, stride = run * size, step * size if size > 1 else stride
    return run < _LONG_RUN and _in_memory_order(array).flags.c_contiguous


def gather(target: Array, source: Array, threads: int) -> None:
    """The last axes are merged into rows, and each row is picked from the source by one table of offsets."""
    split = next(n for n in range(source.ndim + 1) if math.prod(source.shape[n:]) <= _ROW_CELLS)
    steps = [stride // source.itemsize for stride in source.strides]
    starts, offsets = _offsets(source.shape[:split], steps[:split]), _offsets(source.shape[split:], steps[split:])
    flat, rows = _in_memory_order(source).reshape(-1), target.reshape(len(starts), -1)
    together = _ROW_CELLS // len(offsets)
    # Rows that lie side by side in the source share its cache lines, so they are taken one after another.
    order = starts.argsort().tolist() if together == 1 else range(0, len(starts), together)

    def copy(span: tuple[int, int]) -> None:
        for row in order[slice(*span)]:
            if together == 1:
                flat[starts[row] :].take(offsets, out=rows[row], mode="clip")
            else:
                flat.take(
                    starts[row : row + together, np.newaxis] + offsets, out=rows[row : row + together], mode="clip"
                )

    threads = min(threads, source.size // _CELLS_PER_THREAD or 1)
    run_each(copy, even_ranges(len(order), threads), threads)


def multiply_along_rows(
    large: Array, large_order: Indices, small: Array, small_order: Indices, kept: Indices, threads: int
) -> tuple[Array, Indices, int] | None:
    """A product that leaves its larger input where it lies, with its indices and its number of multiplications.

    None if a matrix product would be quicker.
    """
    sizes = dict(zip(small_order + large_order, small.shape + large.shape, strict=True))
    added = [index for index in small_order if index not in large_order]
    spread = math.prod([sizes[index] for index in added])
    output = (*added, *[index for index in large_order if index in kept])
    terms = large.size * spread // (math.prod([sizes[index] for index in output]) or 1)
    if not (
        _FEWEST_INDICES <= len(sizes) <= _MOST_INDICES
        and spread <= _MOST_PRODUCTS_PER_CELL
        and 0 < terms <= _LONG_ROW
        and len(output) == len(kept)
        and set(added).issubset(kept)
        and large.flags.c_contiguous
    ):
        return None
    row: list[int] = []
    for index in itertools.takewhile(kept.__contains__, large_order[::-1]):
        row += [index] * (math.prod([sizes[x] for x in row]) < _LONG_ROW)
    # The smaller input is repeated along the row, unless it is the same all along it.
    repeated = [] if set(row).isdisjoint(small_order) else [index for index in row if index not in small_order]
    if (
        math.prod([sizes[x] for x in row]) < _SHORTEST_ROW
        or small.size * math.prod([sizes[x] for x in repeated]) > large.size * spread
    ):
        return None
    order = [index for index in (*added, *large_order) if index in small_order or index in repeated]
    small = small.transpose([small_order.index(index) for index in order if index in small_order])
    small = _packed(small, threads).reshape([1 if index in repeated else sizes[index] for index in order])
    if repeated:
        small = _packed(np.broadcast_to(small, [sizes[index] for index in order]), 1)
    numbers = {index: number for number, index in enumerate((*added, *large_order))}
    out = filled([sizes[index] for index in output], large.dtype, None, "a dense product")
    axes = [[numbers[index] for index in own] for own in (large_order, order, output)]
    return np.einsum(large, axes[0], small, axes[1], axes[2], out=out), output, large.size * spread


def _packed(array: Array, threads: int) -> Array:
    if array.size < WORTH_GATHERING or array.flags.c_contiguous or not has_short_runs(array):
        return convert.contiguous(array)
    gather(copy := filled(array.shape, array.dtype, None, "a transposed copy"), array, threads)
    return copy


def _in_memory_order(array: Array) -> Array:
    return array.transpose(sorted(range(array.ndim), key=array.strides.__getitem__, reverse=True))


def _offsets(shape: Sequence[int], steps: Sequence[int]) -> Array:
    offsets = np.zeros(1, np.intp)
    for size, step in zip(shape[::-1], steps[::-1], strict=True):
        offsets = (np.arange(size)[:, np.newaxis] * step + offsets).reshape(-1)
    return offsets
