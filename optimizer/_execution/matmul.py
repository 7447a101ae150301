"""Dense pairs, as batched matrix products."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from optimizer._execution.ranges import even_ranges
from optimizer._execution.task import Tally
from optimizer._execution.threads import run_each, serial_blas
from optimizer._fibres import Array
from optimizer._plan.matmul import Matmul, Side, as_matmul
from optimizer._plan.schedule import Step
from optimizer._query.query import Indices
from optimizer._tensors.convert import copy_tiled
from optimizer._tensors.storage import Storage, filled

# Below these, one direct call is quicker than the pool, and too small for BLAS to start its threads.
_SMALL_PRODUCT = 1 << 18
_SMALL_COPY = 1 << 16
_WORTH_THREADS = 1 << 21
# A slice of more multiply-adds than this would hold an interrupt back.
LONGEST_SLICE = 4e9


def run_matmul(step: Step, storages: Sequence[Storage], sizes: Sequence[int], threads: int) -> tuple[Storage, Tally]:
    (left, left_order), (right, right_order) = (
        _in_memory_order(storage.values, access.order) for storage, access in zip(storages, step.inputs, strict=True)
    )
    form = _form(left_order, right_order, step.output, tuple(sizes))
    flops = left.size * bool(form.left.presummed) + right.size * bool(form.right.presummed)
    with np.errstate(all="ignore"):
        left = _as_matrices(left, left_order, form, form.left, sizes, threads)
        right = _as_matrices(right, right_order, form, form.right, sizes, threads).swapaxes(-1, -2)
        shape = [sizes[index] for index in form.output]
        out = filled(shape, left.dtype, None, "a dense product")
        products = out.size * left.shape[-1]
        target = out.reshape(*shape[: len(form.batch)], left.shape[-2], right.shape[-1])
        if products < _SMALL_PRODUCT:
            _multiply(left, right, target)
        else:
            _multiply_in_slices(
                left, right, target, threads if products + 8 * (left.size + right.size) > _WORTH_THREADS else 1
            )
    if form.output != step.output:
        out = out.transpose([form.output.index(index) for index in step.output])
    return Storage(out.shape, (), out), Tally(flops + products * (2 if form.inner else 1), products, products)


_form = lru_cache(maxsize=4096)(as_matmul)


def _in_memory_order(array: Array, order: Indices) -> tuple[Array, Indices]:
    if array.flags.c_contiguous:
        return array, order
    axes = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
    return array.transpose(axes), tuple([order[axis] for axis in axes])


def _as_matrices(array: Array, order: Indices, form: Matmul, side: Side, sizes: Sequence[int], threads: int) -> Array:
    """The shape `(*batch, rows, inner)`, with size 1 on the batch axes that the operand lacks."""
    if side.presummed:
        array = np.asarray(array.sum(tuple(map(order.index, side.presummed)), dtype=array.dtype))
        order = tuple([index for index in order if index not in side.presummed])
    wanted = (*[index for index in form.batch if index in order], *side.rows, *form.inner)
    batch = [sizes[index] if index in order else 1 for index in form.batch]
    rows, inner = math.prod([sizes[x] for x in side.rows]), math.prod([sizes[x] for x in form.inner])
    if wanted != order:
        array = array.transpose([order.index(index) for index in wanted])
    if side.copied and array.size > _SMALL_COPY:
        array = _copy(array, threads)
    return array.reshape(*batch, rows, inner)


def _copy(array: Array, threads: int) -> Array:
    copy = filled(array.shape, array.dtype, None, "a transposed copy")
    axis = next((a for a, size in enumerate(array.shape) if size >= threads), 0)
    windows = [(slice(None),) * axis + (slice(*r),) for r in even_ranges(array.shape[axis], threads)]
    run_each(lambda window: copy_tiled(copy[window], array[window]), windows, threads)
    return copy


def _multiply(left: Array, right: Array, out: Array) -> None:
    (np.multiply if left.shape[-1] == 1 else np.matmul)(left, right, out=out)


def _multiply_in_slices(left: Array, right: Array, out: Array, threads: int) -> None:
    parts = threads * math.ceil(out.size * left.shape[-1] / threads / LONGEST_SLICE)
    # Batches share nothing. Otherwise the longer side is cut, since each slice packs the other again.
    axis = max(range(out.ndim), key=lambda a: (a < out.ndim - 2 and out.shape[a] >= 4 * parts, out.shape[a]))

    def multiply(span: tuple[int, int]) -> None:
        window = (slice(None),) * axis + (slice(*span),)
        with np.errstate(all="ignore"):
            _multiply(
                left if axis == out.ndim - 1 or left.shape[axis] == 1 else left[window],
                right if axis == out.ndim - 2 or right.shape[axis] == 1 else right[window],
                out[window],
            )

    def partial_sum(span: tuple[int, int]) -> Array:
        with np.errstate(all="ignore"):
            return left[..., slice(*span)] @ right[..., slice(*span), :]

    with serial_blas():
        if parts > 1 and left.shape[-1] > 4 * parts * out.shape[axis]:
            np.sum(run_each(partial_sum, even_ranges(left.shape[-1], parts), threads), 0, out.dtype, out)
        else:
            run_each(multiply, even_ranges(out.shape[axis], parts), threads)
