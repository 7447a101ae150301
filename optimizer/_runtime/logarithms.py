"""Steps of the log semiring, at the speed of ordinary ones: exponentiate, multiply and add, and take the logarithm.

Each input is first shifted by its maximum, so nothing overflows. Where a result may have underflowed, the caller has to
add the terms up one by one.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from optimizer._formats import convert
from optimizer._formats.fibres import Array
from optimizer._formats.storage import Storage, filled
from optimizer._logical.query import Indices

# A product whose logarithm is above this is a double with all its digits. So is a sum above it, whatever terms it lost.
_LOWEST = -650.0

Linear = Callable[[Sequence[Storage]], tuple[Storage, Indices]]  # gives the indices of its output's levels too


def through_exponentials(
    storages: Sequence[Storage], orders: Sequence[Indices], kept: Indices, is_dense: bool, linear: Linear
) -> tuple[Storage, Indices] | None:
    """`linear` is the same step in plus_times and float64. None if its result could be wrong."""
    with np.errstate(all="ignore"):
        extremes = {storage: _extremes(storage.values) for storage in set(storages)}
        if not all([highest < math.inf for highest, _ in extremes.values()]):  # inf or NaN
            return None
        is_safe = sum([extremes[storage][1] - extremes[storage][0] for storage in storages]) > _LOWEST
        if not is_safe and not is_dense:
            return None
        shifts: list[Any] = [extremes[storage][0] for storage in storages]
        # Rows that lie far apart each get a shift of their own.
        for number, (storage, order) in enumerate(zip(storages, orders, strict=True)):
            if not is_safe and not storage.tree:
                summed = tuple([axis for axis, index in enumerate(order) if index not in kept])
                highest = storage.values.max(summed, keepdims=True).astype(np.float64)
                shifts[number] = np.where(highest > -math.inf, highest, 0.0)
        made: dict[object, Storage] = {}
        for number, (storage, shift) in enumerate(zip(storages, shifts, strict=True)):
            if (key := number if np.ndim(shift) else storage) not in made:
                made[key] = _exponentials(storage, shift)
        out, output = linear([made.get(number) or made[storage] for number, storage in enumerate(storages)])
        values = np.log(out.values, out=out.values if out.values.ndim and out.values.flags.writeable else None)
        if not is_safe and values.size and not values.min() > _LOWEST:
            return None
        values += sum([shift for shift in shifts if not np.ndim(shift)])
        for shift, order in zip(shifts, orders, strict=True):
            if np.ndim(shift):
                axes = [order.index(index) for index in output if index in order]
                shift = shift.transpose([*axes, *[axis for axis in range(len(order)) if axis not in axes]])
                values = values + shift.reshape([out.shape[n] if x in order else 1 for n, x in enumerate(output)])
    result = Storage(out.shape, out.tree, np.asarray(values), out.ordered)
    return convert.cast(result, storages[0].values.dtype), output


def _extremes(values: Array) -> tuple[float, float]:
    """The highest value and the lowest, leaving out -inf, which is an exact zero."""
    highest, lowest = float(values.max(initial=-math.inf)), float(values.min(initial=math.inf))
    if highest == -math.inf:
        return 0.0, 0.0
    return highest, float(values.min(where=values > -math.inf, initial=highest)) if lowest == -math.inf else lowest


def _exponentials(storage: Storage, shift: Any) -> Storage:
    values = storage.values
    axes = sorted(range(values.ndim), key=lambda axis: -abs(values.strides[axis]))
    out = filled([values.shape[axis] for axis in axes], np.dtype(np.float64), None, "the exponentials of a tensor")
    out = out.transpose(np.argsort(axes)) if values.ndim > 1 else out
    np.exp(np.subtract(values, shift, out=out, dtype=np.float64), out=out)
    return Storage(storage.shape, storage.tree, out, storage.ordered, storage.ones)
