"""One step of a network on dense arrays, in microseconds if it is small."""

import functools
import math
from collections.abc import Callable, Collection, Sequence
from string import ascii_letters

import numpy as np

from optimizer._formats.fibres import Array
from optimizer._formats.storage import Storage
from optimizer._logical.query import Indices
from optimizer._logical.semirings import LOG, PLUS_TIMES, Arithmetic
from optimizer._machine import require_bytes
from optimizer._plan.nest import accumulator_for
from optimizer._runtime.logarithms import through_exponentials
from optimizer._runtime.matmul import contract

Dense = tuple[Array, Indices]  # with the index on each axis

# Up to this many products, NumPy's own loop is done before a matrix product is set up. No sum is then so long that
# single precision would lose its fifth digit.
TINY = 512


def tiny_step(
    inputs: Sequence[Indices], kept: Indices, indices: Collection[int], arithmetic: Arithmetic
) -> Callable[..., Array] | None:
    """The function of the arrays, if `numpy.einsum` has the arithmetic. The result's axes are `kept`."""
    if arithmetic.semiring is not PLUS_TIMES or len(indices) > len(ascii_letters):
        return None
    letter = dict(zip(indices, ascii_letters, strict=False)).__getitem__
    terms = ",".join(["".join(map(letter, axes)) for axes in inputs])
    return functools.partial(np.einsum, f"{terms}->{''.join(map(letter, kept))}")


def is_on_blas(arithmetic: Arithmetic) -> bool:
    return arithmetic.semiring.is_linear and arithmetic.dtype.char in "fdFD"


def dense_step(inputs: Sequence[Dense], kept: Indices, arithmetic: Arithmetic, threads: int) -> Dense:
    """No input may repeat an index."""
    if len(inputs) == 2 and arithmetic.semiring is PLUS_TIMES:
        return contract(*inputs[0], *inputs[1], kept, threads)[:2]
    semiring, dtype = arithmetic
    sizes = {index: size for array, axes in inputs for index, size in zip(axes, array.shape, strict=True)}
    if (
        semiring is LOG
        and len(inputs) == 2
        and len(kept) < len(sizes)
        and math.prod(sizes.values()) > TINY
        and dtype.char != "g"
    ):
        orders = [axes for _, axes in inputs]

        def linear(storages: Sequence[Storage]) -> tuple[Storage, Indices]:
            out, order, _ = contract(storages[0].values, orders[0], storages[1].values, orders[1], kept, threads)
            return Storage(out.shape, (), out), order

        storages = [Storage(array.shape, (), np.asarray(array)) for array, _ in inputs]
        if made := through_exponentials(storages, orders, kept, True, linear):
            return made[0].values, made[1]
        require_bytes(math.prod(sizes.values()) * dtype.itemsize, "a step")
    # The summed indices are outermost, so that the sum adds whole rows.
    summed = [index for index in sizes if index not in kept]
    order = [*summed, *[index for index in sizes if index in kept]]
    spread = [
        array.transpose([axes.index(x) for x in order if x in axes]).reshape(
            [sizes[x] if x in axes else 1 for x in order]
        )
        for array, axes in inputs
    ]
    product = functools.reduce(functools.partial(semiring.multiply, order="C"), spread)
    if summed:
        terms = math.prod([sizes[index] for index in summed]) * (semiring.add is np.add)
        product = semiring.add.reduce(product, tuple(range(len(summed))), accumulator_for(dtype, terms))
    return np.asarray(product, dtype), tuple(order[len(summed) :])
