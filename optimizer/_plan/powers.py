"""Steps that only multiply copies of one sparse product and sum them, as a count of 4-cycles does with A·A.

If the copies turn out equal when the plan runs, one kernel does all these steps a row at a time.
"""

from collections.abc import Sequence

import numpy as np

from optimizer._logical.semirings import PLUS_TIMES
from optimizer._plan.schedule import Schedule, Step

# A row is swept whole once it has received a term for every so many cells.
SWEEP_RATIO = 5


def can_raise(semiring: str, dtype: np.dtype) -> bool:
    return semiring == PLUS_TIMES.name and dtype.kind in "iuf" and dtype.itemsize <= 8


def predicted_powers(schedule: Schedule) -> list[tuple[int, ...]]:
    """Each is the steps that make the copies, then the step that sums their product. Only the first has a price."""
    if not can_raise(schedule.semiring, np.dtype(schedule.dtype)):
        return []
    found = []
    for number, step in enumerate(schedule.steps):
        copies = sorted([access.tensor - len(schedule.operands) for access in step.inputs])
        if len(copies) > 1 and copies[0] >= 0 and _sums_rows(step, [schedule.steps[n] for n in copies]):
            first, *rest = [schedule.steps[n].estimate.seconds for n in (*copies, number)]
            if first and not any(rest):
                found.append((*copies, number))
    return found


def _sums_rows(step: Step, producers: Sequence[Step]) -> bool:
    return (
        step.kernel == "loops"
        and step.assembly == "dense"
        and len(step.loops) > 1
        and step.loops[-1] not in step.output
        and all(producer.output == step.loops and producer.assembly == "workspace" for producer in producers)
    )
