"""The transforms of dense tensors that are one call of NumPy."""

import numpy as np

from optimizer._formats.storage import Storage, filled
from optimizer._machine import require_bytes
from optimizer._runtime.transforms.task import Task


def arange(task: Task) -> Storage:
    require_bytes(8 * task.shape[0], "the positions along an axis")
    numbers = Storage(task.shape, (), np.arange(task.shape[0]))
    numbers.counts_up = True
    return numbers


def accumulated(task: Task) -> Storage:
    ufunc = np.add if task.how.name == "cumulative_sum" else np.multiply
    out = filled(task.shape, task.dtype, None)
    out[...] = task.inputs[0].values
    return Storage(task.shape, (), ufunc.accumulate(out, task.how.at, task.dtype, out))


def searched(task: Task) -> Storage:
    wanted, ascending = [source.values for source in task.inputs]
    require_bytes(16 * wanted.size, "the positions that were searched for")
    return Storage(
        task.shape, (), np.asarray(ascending.searchsorted(wanted, "right" if task.how.numbers[0] else "left"))
    )
