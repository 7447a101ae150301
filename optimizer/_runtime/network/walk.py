"""Going through a network's tree, and doing each step at once that no plan would improve on."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from optimizer._errors import MemoryLimitError
from optimizer._formats.fibres import Array
from optimizer._logical.query import Indices, Query, cells
from optimizer._logical.semirings import Arithmetic
from optimizer._machine import ALLOWANCE, require_bytes
from optimizer._runtime.network.keyed import MOST_BITS, Keyed, bits_of, dense, keyed, keyed_step
from optimizer._runtime.network.nogoods import Nogoods
from optimizer._runtime.network.pairs import TINY, Dense, dense_step, is_on_blas, tiny_step
from optimizer._runtime.task import Settings
from optimizer._runtime.threads import heed_halt

# In seconds, as measured on graphical models. A dense step: each cell of its tensors, which it mostly spends on
# transposing, and each product with BLAS and without. A step on nonzeros: the call, each one that goes in or is
# made, and each cell that is searched for them or cleared.
_CELL, _BLAS_PRODUCT, _PRODUCT = 3e-9, 0.05e-9, 2e-9
_KEYED_CALL, _NONZERO, _CONVERTED_CELL = 120e-6, 60e-9, 0.7e-9
# Planning a step takes about this many seconds, so no plan can pay for a shorter one.
_PLANNING = 600e-6
# With more indices than this, a plan makes a matrix product of it too. That gains only by cutting tensors which leave
# the cache, and a step on those takes over so many seconds.
_MOST_LOOPED = 4
_STREAMING = 30e-3
# Listing an operand's nogoods and applying them takes some 20 µs, so the steps must take several times that for each.
_WORTH_NOGOODS = 100e-6
_LONGEST_SPREAD = 10e-3  # seconds, or some 40 MB of terms
_MOST_AXES = 52


class Move(NamedTuple):
    """A step of the tree. Tensors are numbered with the operands first."""

    inputs: tuple[int, ...]
    kept: Indices
    seconds: float  # if it is dense
    wants_plan: bool
    tiny: Callable[..., Array] | None  # it takes its inputs' axes as the moves before it list them


def moves_of(query: Query, tree: Sequence[tuple[int, ...]], arithmetic: Arithmetic) -> list[Move]:
    """Each step of the tree takes one tensor or two."""
    sizes, axes = query.sizes, [tuple(dict.fromkeys(own)) for own in query.inputs]
    holders = Counter([index for own in (*axes, query.output) for index in own])
    product, moves = _BLAS_PRODUCT if is_on_blas(arithmetic) else _PRODUCT, []
    for group in tree:
        inputs, products = [axes[tensor] for tensor in group], 1
        met = dict.fromkeys(inputs[0] + inputs[-1])
        for index in met:
            products *= sizes[index]
            holders[index] -= len(group) == 2 and index in inputs[0] and index in inputs[1]
        kept = tuple([index for index in met if holders[index] > 1])
        axes.append(kept)
        if products <= TINY:
            moves.append(Move(group, kept, 0.0, False, tiny_step(inputs, kept, met, arithmetic)))
        else:
            moved = sum([cells(query.shape(own)) for own in (*inputs, kept)])
            seconds = cells([products]) * product + moved * _CELL
            has_choices = len(met) <= _MOST_LOOPED or not is_on_blas(arithmetic)
            moves.append(Move(group, kept, seconds, seconds > (_PLANNING if has_choices else _STREAMING), None))
    return moves


class Walk:
    """`tensors` holds those that no finished step has read, by number."""

    def __init__(self, inputs: Sequence[Dense], sizes: Sequence[int], arithmetic: Arithmetic) -> None:
        """What the allowance holds so far, which is the copies made of operands, stays counted."""
        self._copied = allowance.held if (allowance := ALLOWANCE.get()) else 0.0
        self.tensors: dict[int, Dense | Keyed] = dict(enumerate(inputs))
        self._first, self._sizes, self._arithmetic = len(inputs), sizes, arithmetic

    def run(self, moves: Sequence[Move], settings: Settings, uses_zeros: bool) -> list[int]:
        """Returns the numbers of the moves that are left to a plan. One that `uses_zeros` leaves none."""
        tensors, left, allowance = self.tensors, list[int](), ALLOWANCE.get()
        total, cleared = sum([move.seconds for move in moves]), dict[int, set[int]]()
        nogoods = None
        if uses_zeros and total > _WORTH_NOGOODS * self._first:
            nogoods = Nogoods(list(map(self.dense, tensors.values())), self._arithmetic.semiring.zero)
        for number, move in enumerate(moves):
            inputs, kept, seconds, wants_plan, tiny = move
            if (left and not all([tensor in tensors for tensor in inputs])) or (wants_plan and not uses_zeros):
                left.append(number)
                continue
            taken = [tensors.pop(tensor) for tensor in inputs]
            if tiny:
                arrays = [self._as_listed(x, t, moves) for x, t in zip(taken, inputs, strict=True)]
                tensors[self._first + number] = tiny(*arrays), kept
                continue
            made = self._made(taken, move, uses_zeros, settings.threads)
            if nogoods and seconds and len(inputs) > 1:
                made = nogoods.applied(made, [cleared.pop(tensor) for tensor in inputs if tensor in cleared])
                cleared[self._first + number] = set(kept)
            tensors[self._first + number] = made
            heed_halt()
            if allowance:
                allowance.settle(self.held_bytes())
            if settings.gauge and seconds:
                settings.gauge.advance(seconds / total)
        return left

    def held_bytes(self) -> float:
        made = [tensor for number, tensor in self.tensors.items() if number >= self._first]
        return self._copied + sum(
            [x.keys.nbytes + x.values.nbytes if isinstance(x, Keyed) else x[0].nbytes for x in made]
        )

    def dense(self, tensor: Dense | Keyed) -> Dense:
        return dense(tensor, self._sizes, self._arithmetic.semiring.zero)

    def _as_listed(self, tensor: Dense | Keyed, number: int, moves: Sequence[Move]) -> Array:
        if number < self._first or tensor[1] is (kept := moves[number - self._first].kept):
            return tensor[0]  # type: ignore[return-value]
        array, axes = self.dense(tensor)
        return array.transpose([axes.index(index) for index in kept])

    def _made(self, inputs: list[Dense | Keyed], move: Move, uses_zeros: bool, threads: int) -> Dense | Keyed:
        zero, sizes = self._arithmetic.semiring.zero, self._sizes
        indices = {index for x in inputs for index in (x.fields if isinstance(x, Keyed) else x[1])}
        if uses_zeros and move.seconds > _KEYED_CALL and self._prefers_nonzeros(inputs, indices, move):
            return keyed_step([keyed(tensor, zero) for tensor in inputs], move.kept, sizes, self._arithmetic)
        # Two transposed copies and the product; without a matrix product, every term at once.
        is_spread = len(inputs) == 2 and not self._arithmetic.semiring.is_linear
        if is_spread and move.seconds > _LONGEST_SPREAD:
            raise MemoryLimitError("a step needs a plan, since it has too many terms to hold at once")
        needed = cells([sizes[index] for index in indices]) if is_spread else move.seconds / _CELL
        require_bytes(needed * self._arithmetic.dtype.itemsize if len(indices) <= _MOST_AXES else math.inf, "a step")
        return dense_step([self.dense(tensor) for tensor in inputs], move.kept, self._arithmetic, threads)

    def _prefers_nonzeros(self, inputs: list[Dense | Keyed], indices: set[int], move: Move) -> bool:
        sizes, zero = self._sizes, self._arithmetic.semiring.zero
        if sum([bits_of(sizes[index]) for index in indices]) > MOST_BITS:
            return False
        as_dense, as_keyed, tuples = move.seconds, _KEYED_CALL, cells([sizes[index] for index in indices])
        for tensor in inputs:
            if isinstance(tensor, Keyed):
                count, size = len(tensor.keys), cells([sizes[index] for index in tensor.fields])
                as_dense += size * _CONVERTED_CELL + count * _NONZERO / 4
            else:
                count, size = _nonzeros(tensor[0], zero), tensor[0].size
                as_keyed += size * _CONVERTED_CELL
            as_keyed += count * _NONZERO
            tuples *= count / size
        return as_keyed + tuples * _NONZERO < as_dense


def _nonzeros(array: Array, zero: float) -> int:
    """Estimated from a thousand cells or so, at a step that shares no factor with the sizes that are common."""
    flat = array.ravel("K")
    sample = flat[:: 1 if len(flat) < 1 << 13 else 7 if len(flat) < 1 << 17 else 127]
    return int(np.count_nonzero(sample != zero)) * len(flat) // len(sample)
