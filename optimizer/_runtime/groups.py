"""Which of a plan's steps run together, and on what grid."""

import math
from typing import NamedTuple

from optimizer._plan.powers import predicted_powers
from optimizer._plan.schedule import Schedule

# BLAS cannot report progress, so a long product is cut into blocks of about this many seconds that can.
_REPORT_SECONDS = 0.25


class Group(NamedTuple):
    """Steps that run together, block by block."""

    steps: tuple[int, ...]
    cuts: list[tuple[int, int]]  # each index, with its number of parts
    block_bytes: float
    power: bool = False  # one kernel can do them all, with no need of blocks


def groups_of(schedule: Schedule) -> dict[int, Group]:
    """The group of each step that is in one."""
    groups: dict[int, Group] = {}
    for slicing in schedule.slicings:
        group = groups.get(slicing.steps[0]) or Group(slicing.steps, [], slicing.bytes)
        group.cuts.append((slicing.index, slicing.parts))
        groups |= dict.fromkeys(slicing.steps, group)
    for steps in predicted_powers(schedule) if 0 not in schedule.query.sizes else ():
        group = groups.get(steps[0], Group(steps, [], 0.0))
        if group.steps == steps and all(groups.get(number, group) is group for number in steps):
            groups |= dict.fromkeys(steps, group._replace(power=True))
    return groups


def reporting_group(schedule: Schedule, number: int) -> Group | None:
    """A step alone, if it has to be cut for its progress to be seen."""
    step = schedule.steps[number]
    if step.kernel == "loops" or step.estimate.seconds < 2 * _REPORT_SECONDS:
        return None
    index = max(step.output or step.loops, key=schedule.query.sizes.__getitem__)
    return Group((number,), [(index, min(int(step.estimate.seconds / _REPORT_SECONDS), 100))], math.inf)
