"""The values of a step at some tuples. Each tuple has a block, over the indices that only dense tensors hold."""

import functools
from collections.abc import Collection, Sequence

import numpy as np

from optimizer._formats.fibres import Array
from optimizer._formats.storage import Storage
from optimizer._logical.query import Indices
from optimizer._logical.semirings import PLUS_TIMES, Arithmetic
from optimizer._plan.expression import evaluated
from optimizer._plan.schedule import Step
from optimizer._runtime.reference.tuples import Tuples

_MOST_FUSED = 8  # factors in one call of `numpy.einsum`


class Values:
    """One thread's. What it returns is overwritten by its next call, since fresh memory costs more than a gather."""

    def __init__(
        self,
        step: Step,
        storages: Sequence[Storage],
        arithmetic: Arithmetic,
        block: dict[int, int],
        ones: Collection[int],
    ) -> None:
        """`block` has the size of each of its indices, the output's first. The inputs in `ones` store only 1."""
        self._step, self._storages, self._block = step, storages, block
        self._semiring, self._dtype = arithmetic
        self._kept = sum([index in step.output for index in block])
        self._factors = [number for number in range(len(storages)) if number not in ones]
        self._rows: dict[int, Array] = {}  # for each input, the memory that its rows are gathered into
        self._arranged = [
            self._arrange(storage, access.order) for storage, access in zip(storages, step.inputs, strict=True)
        ]

    def _arrange(self, storage: Storage, order: Indices) -> tuple[Array, list[int]]:
        """Its values by position, then by the indices that tuples bind, which are returned, then by the block's."""
        tail = order[len(storage.tree) :]
        bound = [index for index in tail if index not in self._block]
        free = [index for index in self._block if index in tail]
        values = storage.values
        # NumPy has no room for an axis more than 64, and one of size 1 binds nothing.
        if units := [index for index in bound if values.shape[tail.index(index) - len(tail)] == 1]:
            values = values.squeeze(tuple([tail.index(index) - len(tail) for index in units]))
            tail, bound = tuple([x for x in tail if x not in units]), [x for x in bound if x not in units]
        values = values if storage.tree else values[np.newaxis]
        values = values.transpose([0, *[1 + tail.index(index) for index in bound + free]])
        widths = [size if index in tail else 1 for index, size in self._block.items()]
        return values.reshape(*values.shape[: 1 + len(bound)], *widths), bound

    def at(self, tuples: Tuples, joined: Collection[int]) -> Array:
        """The block's summed indices are gone. Of the sparse inputs, those that were not `joined` may lack an entry."""
        shape, multiply = (tuples.length, *self._block.values()), self._semiring.multiply
        summed = tuple(range(1 + self._kept, len(shape)))
        if self._step.expression:
            values = np.broadcast_to(self.term(len(self._step.expression) - 1, tuples, joined), shape)
        else:
            factors = sorted([self._gather(tuples, number) for number in self._factors], key=lambda x: x.size)
            factors = factors or [np.ones((1,) * len(shape), self._dtype)]
            wide = [factor for factor in factors if summed and max(factor.shape[summed[0] :]) > 1]
            if self._semiring is PLUS_TIMES and 1 < len(wide) <= _MOST_FUSED and wide[0].dtype == self._dtype:
                axes = list(range(len(shape)))
                total = np.einsum(*[x for factor in wide for x in (factor, axes)], axes[: summed[0]])
                factors = [factor for factor in factors if max(factor.shape[summed[0] :]) == 1]
                factors.append(total.reshape(*total.shape, *[1] * len(summed)))
            values = functools.reduce(lambda x, y: multiply(x, y, out=self._spare(x, y)), factors)
        if summed:
            values = self._semiring.add.reduce(values, axis=summed, dtype=self._dtype)
        values = values.astype(self._dtype, copy=False)
        return values if values.shape == shape[: values.ndim] else np.broadcast_to(values, shape[: values.ndim])

    def _spare(self, product: Array, factor: Array) -> Array | None:
        """Gathered rows can take the product, if they have its shape."""
        fits = all([mine in (1, theirs) for mine, theirs in zip(product.shape, factor.shape, strict=True)])
        return factor if fits and any([factor.base is rows for rows in self._rows.values()]) else None

    def term(self, root: int, tuples: Tuples, joined: Collection[int]) -> Array:
        def stores(number: int) -> Array:
            found = tuples.positions[number] >= 0 if number in tuples.positions else np.ones(1, bool)
            return found.reshape(-1, *[1] * len(self._block))

        def read(number: int) -> Array:
            if number in joined or number not in tuples.positions:
                return self._gather(tuples, number)
            values = self._storages[number].values
            zero = values.dtype.type(0)
            return np.where(stores(number), self._gather(tuples, number) if len(values) else zero, zero)

        return evaluated(self._step.expression[: root + 1], read, stores)

    def _gather(self, tuples: Tuples, number: int) -> Array:
        values, bound = self._arranged[number]
        picks = [tuples.coordinates[index] for index in bound]
        if self._storages[number].tree:
            picks.insert(0, tuples.positions[number])
        elif picks:
            values = values[0]
        if len(picks) != 1 or not values.flags.c_contiguous or self._step.expression:
            return values[tuple(picks)]
        if len(self._rows.get(number, ())) < tuples.length:
            self._rows[number] = np.empty((tuples.length, *values.shape[1:]), values.dtype)
        # In its default mode, `take` writes to a copy first.
        return values.take(picks[0], 0, self._rows[number][: tuples.length], "clip")
