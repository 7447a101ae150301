"""Dense pairs, as batched matrix products."""

import itertools
import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from contextvars import Context
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from optimizer._formats.convert import copy_tiled
from optimizer._formats.fibres import Array
from optimizer._formats.storage import Storage, filled
from optimizer._logical.query import Indices
from optimizer._machine import ALLOWANCE, visible_cores
from optimizer._plan.matmul import THICK, Side, as_matmul
from optimizer._plan.nest import accumulator_for
from optimizer._plan.schedule import Step
from optimizer._runtime.blas import on_this_thread, serial_blas
from optimizer._runtime.ranges import even_ranges
from optimizer._runtime.short_axes import WORTH_GATHERING, gather, has_short_runs, multiply_along_rows
from optimizer._runtime.task import Tally
from optimizer._runtime.threads import run_each

# Below these, one direct call is quicker than the pool.
_SMALL_PRODUCT = 1 << 18
_SMALL_COPY = 1 << 16
# The multiply-adds from which OpenBLAS starts its threads, where that is sooner. It is by the type, and by how many of
# the two sides are vectors. Found from the processor time that passes after a call, with NumPy 2.1 and 2.4.
_THREADED_SOONER = {
    ("d", 2): 10_001,
    ("D", 2): 10_001,
    ("F", 1): 4096,
    ("D", 1): 4096,
    ("F", 0): 65_536,
    ("D", 0): 65_536,
}
_FEW_AXES = 4
# Starting a thread costs about this many multiply-adds.
_WORTH_A_THREAD = 1 << 20
# BLAS sums a matrix product in blocks of a few hundred terms, but a vector's may go one by one.
# These many keep five digits.
_LONGEST_SINGLE_PRODUCT = 1 << 14
_RUN_OF_VECTOR = 512
# NumPy takes some 50 ns for each matrix of a batch, which is longer than so many products take across the batch, if
# that has so many matrices for each product.
_TINY_MATRIX = 16
_MANY_MATRICES = 64
# A slice of more multiply-adds than this would hold an interrupt back.
LONGEST_SLICE = 4e9
# NumPy keeps its error settings in a context variable. Running in a copy of this takes a tenth as long as `errstate`.
_QUIET = Context()
_QUIET.run(np.seterr, all="ignore")


class _Folding(NamedTuple):
    """How an operand gets the shape `(*batch, rows, inner)`, with size 1 on the batch axes that it lacks."""

    presummed: tuple[int, ...]
    axes: tuple[int, ...]
    copied: bool
    shape: tuple[int, ...]


class _Recipe(NamedTuple):
    left: _Folding
    right: _Folding
    shape: tuple[int, ...]  # of the product
    folded_shape: tuple[int, ...]
    order: Indices  # of the product's axes
    tally: Tally


def run_matmul(step: Step, storages: Sequence[Storage], threads: int, is_alone: bool) -> tuple[Storage, Tally]:
    """`is_alone` says that no other step follows, from which BLAS's own threads would take a core as they spin."""
    arrays, orders = [storage.values for storage in storages], [access.order for access in step.inputs]
    if product := direct_product(arrays, orders, step.output, threads, is_alone):
        out = product(*arrays)
        return Storage(out.shape, (), out), _recipe(*orders, step.output, arrays[0].shape + arrays[1].shape).tally
    out, order, tally = contract(arrays[0], orders[0], arrays[1], orders[1], step.output, threads)
    out = out if order == step.output else out.transpose([order.index(index) for index in step.output])
    return Storage(out.shape, (), out), tally


def direct_product(
    arrays: Sequence[Array], orders: Sequence[Indices], output: Indices, threads: int, is_alone: bool
) -> Callable[[Array, Array], Array] | None:
    """One call of `numpy.dot` for such vectors and matrices, if they would be done before our pool had woken."""
    (left, right), (first, second) = arrays, orders
    inner = [index for index in first if index in second and index not in output]
    if len(inner) != 1 or len(output) != len(first) + len(second) - 2 or len({*first, *second}) != len(output) + 1:
        return None
    if max(left.ndim, right.ndim) > 2 or ALLOWANCE.get() or not (left.flags.forc and right.flags.forc):
        return None
    terms = left.shape[first.index(inner[0])]
    # Over a single term it would scale a vector, which gives 0 for 0 times inf.
    if (
        terms < 2
        or left.dtype.char not in ("dD" if terms > 4 * _RUN_OF_VECTOR else "fFdD")
        or left.dtype != right.dtype
    ):
        return None
    rows, columns = left.size // terms, right.size // terms
    is_small, may_spin = rows * terms * columns < _SMALL_PRODUCT, is_alone and threads >= visible_cores()
    if not (is_small or (len(output) == 1 and may_spin)):
        return None
    if _starts_threads(left.dtype, rows, terms, columns) and not may_spin:
        return None if output else _dot_without_blas
    swaps = len(output) == 2 and output[0] in second
    first, second = orders[:: -1 if swaps else 1]
    turns_first, turns_second = first[-1] != inner[0], second[0] != inner[0]

    def product(one: Array, other: Array) -> Array:
        one, other = (other, one) if swaps else (one, other)
        out = _QUIET.copy().run((one.T if turns_first else one).dot, other.T if turns_second else other)
        return out if output else np.asarray(out)

    return product


def _starts_threads(dtype: np.dtype, rows: int, terms: int, columns: int) -> bool:
    least = _THREADED_SOONER.get((dtype.char, (rows == 1) + (columns == 1)), _SMALL_PRODUCT)
    return terms > 1 and rows * terms * columns >= least


def _dot_without_blas(left: Array, right: Array) -> Array:
    return np.asarray(_QUIET.copy().run(np.einsum, "i,i", left, right))


def contract(
    left: Array, left_order: Indices, right: Array, right_order: Indices, kept: Indices, threads: int
) -> tuple[Array, Indices, Tally]:
    """Gives the product with the index on each of its axes, in whichever order took no copy."""
    left, left_order = _in_memory_order(left, left_order)
    right, right_order = _in_memory_order(right, right_order)
    if max(left.ndim, right.ndim) > _FEW_AXES:
        pair = (
            (left, left_order, right, right_order)
            if left.size >= right.size
            else (right, right_order, left, left_order)
        )
        if found := multiply_along_rows(*pair, kept, threads):
            out, order, products = found
            return out, order, Tally(products * (1 + (products > out.size)), products, products)
    recipe = _recipe(left_order, right_order, kept, left.shape + right.shape)
    products = recipe.tally.matches
    with np.errstate(all="ignore"):
        left, right = _fold(left, recipe.left, threads), _fold(right, recipe.right, threads).swapaxes(-1, -2)
        if ALLOWANCE.get() and min(*recipe.folded_shape[-2:], left.shape[-1]) > 1:
            left, right = _with_unit_stride(left, threads), _with_unit_stride(right, threads)
        out = filled(recipe.folded_shape, left.dtype, None, "a dense product")
        tally = recipe.tally
        if products < _SMALL_PRODUCT and not _starts_threads(out.dtype, left.shape[-2], *right.shape[-2:]):
            _multiply(left, right, out)
        else:
            work = products + 8 * (left.size + right.size)
            _multiply_in_slices(left, right, out, min(threads, math.isqrt(work // _WORTH_A_THREAD) or 1))
            tally = tally._replace(flops=tally.flops - products) if _is_gram(left, right) else tally
    return out.reshape(recipe.shape), recipe.order, tally


@lru_cache(maxsize=4096)
def _recipe(left: Indices, right: Indices, output: Indices, shapes: tuple[int, ...]) -> _Recipe:
    sizes = dict(zip(left + right, shapes, strict=True))
    form = as_matmul(left, right, output, sizes)

    def cells(indices: Indices) -> int:
        return math.prod([sizes[index] for index in indices])

    def folding(order: Indices, side: Side) -> _Folding:
        remaining = [index for index in order if index not in side.presummed]
        wanted = (*[index for index in form.batch if index in order], *side.rows, *form.inner)
        return _Folding(
            tuple(map(order.index, side.presummed)),
            tuple(map(remaining.index, wanted)),
            side.copied and cells(wanted) > (WORTH_GATHERING if len(wanted) > _FEW_AXES else _SMALL_COPY),
            (*[sizes[index] if index in order else 1 for index in form.batch], cells(side.rows), cells(form.inner)),
        )

    products = cells(form.output) * cells(form.inner)
    presumming = cells(left) * bool(form.left.presummed) + cells(right) * bool(form.right.presummed)
    return _Recipe(
        folding(left, form.left),
        folding(right, form.right),
        tuple([sizes[index] for index in form.output]),
        (*[sizes[index] for index in form.batch], cells(form.left.rows), cells(form.right.rows)),
        form.output,
        Tally(presumming + products * (2 if form.inner else 1), products, products),
    )


def _in_memory_order(array: Array, order: Indices) -> tuple[Array, Indices]:
    if array.flags.c_contiguous:
        return array, order
    axes = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
    return array.transpose(axes), tuple([order[axis] for axis in axes])


def _fold(array: Array, folding: _Folding, threads: int) -> Array:
    if folding.presummed:
        wide = accumulator_for(array.dtype, math.prod([array.shape[axis] for axis in folding.presummed]))
        array = np.asarray(array.sum(folding.presummed, dtype=wide), array.dtype)
    array = array.transpose(folding.axes)
    return (_copy(array, threads) if folding.copied else array).reshape(folding.shape)


def _with_unit_stride(array: Array, threads: int) -> Array:
    """BLAS needs one. NumPy would copy a matrix that has none, such as a record's field, where no limit counts it."""
    if array.itemsize in array.strides[-2:] or math.prod(array.shape[-2:]) <= _SMALL_COPY:
        return array
    return _copy(array, threads)


def _copy(array: Array, threads: int) -> Array:
    copy = filled(array.shape, array.dtype, None, "a transposed copy")
    if has_short_runs(array):
        gather(copy, array, threads)
        return copy
    axis = next((a for a, size in enumerate(array.shape) if size >= threads), 0)
    windows = [(slice(None),) * axis + (slice(*r),) for r in even_ranges(array.shape[axis], threads)]
    run_each(
        lambda window: copy_tiled(copy[window], array[window]), windows, threads if array.size > _SMALL_COPY else 1
    )
    return copy


def _multiply(left: Array, right: Array, out: Array) -> None:
    inner, cells = left.shape[-1], math.prod(out.shape[-2:])
    if 0 < inner * cells <= _TINY_MATRIX and out.size > _MANY_MATRICES * cells * cells * inner:
        _multiply_across_batches(left, right, out)
        return
    if out.dtype.char not in "fF" or inner <= (
        4 * _RUN_OF_VECTOR if min(out.shape[-2:]) == 1 else _LONGEST_SINGLE_PRODUCT
    ):
        (np.multiply if inner == 1 else np.matmul)(left, right, out=out)
        return
    # BLAS adds in single precision, so it is given runs of the inner index, many at once, and they are added in double.
    run = _RUN_OF_VECTOR if min(out.shape[-2:]) == 1 else _LONGEST_SINGLE_PRODUCT
    total = np.zeros(out.shape, accumulator_for(out.dtype, inner))
    whole, step = inner - inner % run, run * max(_SMALL_COPY // out.size, 1)
    for start in range(0, whole, step):
        span = slice(start, min(start + step, whole))
        runs = left[..., span].reshape(*left.shape[:-1], -1, run).swapaxes(-2, -3)
        total += (runs @ right[..., span, :].reshape(*right.shape[:-2], -1, run, right.shape[-1])).sum(-3, total.dtype)
    out[...] = total + left[..., whole:] @ right[..., whole:, :]


def _multiply_across_batches(left: Array, right: Array, out: Array) -> None:
    """One cell of every matrix at a time, for as many matrices as stay in the cache."""
    axis = max(range(out.ndim - 2), key=out.shape.__getitem__)
    length = max(_SMALL_COPY // 4 * out.shape[axis] // out.size, 1) * math.prod(out.shape[-2:])
    for start in range(0, out.shape[axis], length):
        window = (slice(None),) * axis + (slice(start, start + length),)
        a, b, c = [array[window] if array.shape[axis] > 1 else array for array in (left, right, out)]
        for row, column in itertools.product(*map(range, out.shape[-2:])):
            cell = np.multiply(a[..., row, 0], b[..., 0, column], out=c[..., row, column])
            for term in range(1, left.shape[-1]):
                cell += a[..., row, term] * b[..., term, column]


def _multiply_in_slices(left: Array, right: Array, out: Array, threads: int) -> None:
    parts = threads * math.ceil(out.size * left.shape[-1] / threads / LONGEST_SLICE)
    # Batches share nothing. Otherwise the longer side is cut, since each slice packs the other again.
    axis = max(range(out.ndim), key=lambda a: (a < out.ndim - 2 and out.shape[a] >= 4 * parts, out.shape[a]))

    def multiply(span: tuple[int, int]) -> None:
        window = (slice(None),) * axis + (slice(*span),)
        with np.errstate(all="ignore"):
            on_this_thread(
                _multiply,
                left if axis == out.ndim - 1 or left.shape[axis] == 1 else left[window],
                right if axis == out.ndim - 2 or right.shape[axis] == 1 else right[window],
                out[window],
            )

    def partial_sum(span: tuple[int, int]) -> Array:
        with np.errstate(all="ignore"):
            on_this_thread(_multiply, left[..., slice(*span)], right[..., slice(*span), :], part := np.empty_like(out))
        return part

    # BLAS starts no threads for small matrices, and finding its libraries takes milliseconds.
    with serial_blas() if _starts_threads(out.dtype, left.shape[-2], *right.shape[-2:]) else nullcontext():
        if parts > 1 and left.shape[-1] > 4 * parts * out.shape[axis]:
            np.sum(run_each(partial_sum, even_ranges(left.shape[-1], parts), threads), 0, out.dtype, out)
        elif _is_gram(left, right):
            _multiply_symmetric(left, out, parts, threads)
        else:
            run_each(multiply, even_ranges(out.shape[axis], parts), threads)


def _is_gram(left: Array, right: Array) -> bool:
    """NumPy sees this too, in each part of the inner index, and has BLAS compute half."""
    return left.ndim == 2 and left.shape[-1] >= THICK and left.__array_interface__ == right.T.__array_interface__


def _multiply_symmetric(rows: Array, out: Array, parts: int, threads: int) -> None:
    """Computes the tiles on and above the diagonal. For those on it, NumPy calls BLAS's symmetric routine."""
    spans = [slice(*span) for span in even_ranges(len(rows), math.isqrt(2 * parts - 1) + (parts > 1))]

    def multiply(tile: tuple[slice, slice]) -> None:
        with np.errstate(all="ignore"):
            on_this_thread(_multiply, rows[tile[0]], rows[tile[1]].T, out[tile])
        if tile[0] != tile[1]:
            copy_tiled(out[tile[::-1]], out[tile].T)

    run_each(multiply, [*itertools.combinations(spans, 2), *zip(spans, spans, strict=True)], threads)
