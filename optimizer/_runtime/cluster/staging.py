"""Which steps of a plan get a grid of their own on a cluster, so that no block does another's work again."""

from collections.abc import Callable, Sequence

import numpy as np

from optimizer._formats.levels import dense_levels
from optimizer._plan.request import Cargo
from optimizer._plan.schedule import Schedule
from optimizer._plan.sections import Section, Stage, handing_on, section, stages, whole_output
from optimizer._runtime.cluster.remote import RemoteOperand
from optimizer._stats.summary import Summary
from optimizer._tensors.operand import Operand

# A stage takes about this long to start and to finish, on loopback.
_STAGE_SECONDS = 0.04
_MOST_TRIED = 6  # of the costliest steps, as places to end a stage; each one takes a search for a grid
# Gives the best grid of a section along some of these indices, and its seconds.
Pricing = Callable[[Schedule, frozenset[int], Sequence[Cargo]], tuple[dict[int, int], float]]


def cargo_of(part: Section, summaries: Sequence[Summary], local: Sequence[bool]) -> list[Cargo]:
    """`local` says which of the section's operands start on the client."""
    cargo = []
    for summary in dict.fromkeys(summaries):
        uses = tuple([source.axes for source, other in zip(part.sources, summaries, strict=True) if other is summary])
        size = summary.stored * (summary.dtype.itemsize + 4 * (summary.levels.depth - summary.levels.dense_root))
        cargo.append(Cargo(size, uses, local[summaries.index(summary)]))
    return cargo


def staged(schedule: Schedule, operands: Sequence[Operand], pricing: Pricing) -> tuple[Schedule, list[Stage]]:
    """The longest steps are set apart one by one, wherever that is predicted to save time."""
    found, apart = stages(schedule), list[int]()
    inner = {n for stage in found for n in stage.steps[:-1] if schedule.steps[n].estimate.seconds > 2 * _STAGE_SECONDS}
    tried = sorted(inner, key=lambda number: -schedule.steps[number].estimate.seconds)[:_MOST_TRIED]
    best = _seconds(schedule, found, operands, pricing) if tried else 0.0
    for number in tried:
        if changed := handing_on(schedule, number):
            split = stages(changed, apart=[*apart, number])
            if (seconds := _seconds(changed, split, operands, pricing)) < best:
                schedule, found, apart, best = changed, split, [*apart, number], seconds
    return schedule, found


def _seconds(schedule: Schedule, found: Sequence[Stage], operands: Sequence[Operand], pricing: Pricing) -> float:
    summaries, total = [operand.summary() for operand in operands], 0.0
    for step in schedule.steps:
        shape, nnz = schedule.shape(step.output), int(min(step.estimate.nnz, 2**62))
        levels = step.levels if step.sparse_part else dense_levels(len(shape))
        summaries.append(Summary(shape, nnz, np.dtype(step.dtype), tuple(range(len(shape))), levels))
    for stage in found:
        part = section(schedule, stage.steps, whole_output(schedule, stage.steps[-1]), stage.indices)
        tensors = [source.tensor for source in part.sources]
        local = [tensor < len(operands) and not isinstance(operands[tensor], RemoteOperand) for tensor in tensors]
        cargo = cargo_of(part, [summaries[tensor] for tensor in tensors], local)
        total += _STAGE_SECONDS + pricing(part.schedule, stage.indices, cargo)[1]
    return total
