"""Running a transform, by NumPy. A routine's inputs have their axes in the order of `_logical/transforms.py`."""

import math
from collections.abc import Sequence

import numpy as np

from optimizer._formats import convert
from optimizer._formats.storage import Storage
from optimizer._logical.semirings import working_dtype
from optimizer._logical.transforms import TRANSFORMS
from optimizer._plan.schedule import Step
from optimizer._runtime.task import Tally
from optimizer._runtime.transforms import marks, moves, rows, scans
from optimizer._runtime.transforms.task import Task

_ROUTINES = {
    "slice": moves.sliced,
    "reshape": moves.reshaped,
    "concat": moves.concatenated,
    "band": moves.band,
    "arange": scans.arange,
    "cumulative_sum": scans.accumulated,
    "cumulative_prod": scans.accumulated,
    "searchsorted": scans.searched,
    "prod": rows.product,
    "argmax": rows.position,
    "argmin": rows.position,
    "top_k": rows.top_k,
    "is_max": marks.extremes,
    "is_min": marks.extremes,
    "one_hot": marks.one_hot,
}


def run_transform(step: Step, storages: Sequence[Storage], sizes: Sequence[int], threads: int) -> tuple[Storage, Tally]:
    assert step.how is not None
    shape, dtype = tuple([sizes[index] for index in step.output]), working_dtype(np.dtype(step.dtype))
    shared = sum([index in step.output for index in step.inputs[0].order])
    with np.errstate(all="ignore"):
        made = _ROUTINES[step.how.name](Task(step.how, storages, shape, shared, dtype, threads))
    if made.tree and not step.sparse_part:
        made = Storage(shape, (), convert.densify(made, 0))
    work = sum([storage.values.size for storage in storages])
    return convert.cast(made, dtype), Tally(work * (not TRANSFORMS[step.how.name].moves), work, math.prod(shape) > 0)
