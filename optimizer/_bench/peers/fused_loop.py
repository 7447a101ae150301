"""A one-thread fused loop for order-3 MTTKRP, compiled by Numba: the floor for a call on a small tensor."""

import numpy as np

from optimizer._bench.peers.idioms import Mttkrp, recognise
from optimizer._bench.peers.task import Prepared, Task


def _accumulate(
    out: np.ndarray, coordinates: np.ndarray, values: np.ndarray, first: np.ndarray, second: np.ndarray
) -> np.ndarray:
    for entry in range(len(values)):
        row, left, right = out[coordinates[entry, 0]], first[coordinates[entry, 1]], second[coordinates[entry, 2]]
        value = values[entry]
        for column in range(len(row)):
            row[column] += value * left[column] * right[column]
    return out


def prepare(task: Task) -> Prepared | None:
    if not isinstance(idiom := recognise(task), Mttkrp) or len(idiom.factors) != 2:
        return None
    import numba

    loop = numba.njit(fastmath=True)(_accumulate)
    arguments = np.transpose(idiom.tensor.coords).astype(np.uint32, order="C"), idiom.tensor.data, *idiom.factors
    shape, dtype = task.shape, np.result_type(*arguments[1:])
    return Prepared(lambda: loop(np.zeros(shape, dtype), *arguments))
