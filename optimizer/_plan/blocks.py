"""A plan as it applies to one block of its iteration space."""

import math
from collections.abc import Mapping
from dataclasses import replace

from optimizer._logical.query import Indices
from optimizer._plan.schedule import Schedule, Step


def on_block(schedule: Schedule, box: Mapping[int, tuple[int, int]]) -> Schedule:
    """The same steps for operands narrowed to these ranges. The estimates assume that entries are spread evenly."""
    whole = schedule.query.sizes
    sizes = tuple(box[index][1] - box[index][0] if index in box else size for index, size in enumerate(whole))

    def share(indices: Indices) -> float:
        return math.prod([sizes[index] / whole[index] for index in indices if sizes[index] != whole[index]])

    def scaled(step: Step) -> Step:
        estimate, kept, work = step.estimate, share(step.output), share(step.loops)
        figures = {name: getattr(estimate, name) * kept for name in ("nnz", "stored", "bytes")}
        figures |= {name: getattr(estimate, name) * work for name in ("flops", "seconds")}
        # `reference_seconds` stays whole, since a kernel that is compiled for one block serves them all.
        return replace(step, estimate=replace(estimate, **figures))

    steps = tuple(map(scaled, schedule.steps))
    slicings = tuple(
        replace(slicing, parts=math.ceil(slicing.parts * share((slicing.index,)))) for slicing in schedule.slicings
    )
    seconds = sum(step.estimate.seconds for step in steps)
    return replace(
        schedule, query=replace(schedule.query, sizes=sizes), steps=steps, slicings=slicings, seconds=seconds
    )
