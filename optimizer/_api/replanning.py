"""When to stop a plan whose estimates have proved wrong, and the query that is then left."""

from optimizer._formats import convert
from optimizer._formats.storage import Storage
from optimizer._logical.query import Query
from optimizer._plan.schedule import Schedule
from optimizer._runtime.executable import Paused
from optimizer._tensors.operand import Operand

# The rest of a query is planned again when an intermediate is this far from its estimate, and not tiny.
_SURPRISE = 8
_WORTH_REPLANNING = 20_000


def is_surprising(schedule: Schedule, number: int, storage: Storage) -> bool:
    """Whether to stop after this step, which made `storage`."""
    expected, stored = schedule.steps[number].estimate.stored, storage.values.size
    low, high = sorted((expected, stored))
    if not (high > _WORTH_REPLANNING and high > _SURPRISE * low):
        return False
    return not any(slicing.steps[0] < number < slicing.steps[-1] for slicing in schedule.slicings)


def surprise_note(schedule: Schedule, paused: Paused) -> str:
    stored = paused.tensors[len(schedule.operands) + paused.step].storage.values.size
    expected = round(schedule.steps[paused.step].estimate.stored)
    return (
        f"step {paused.step} stored {stored:,} values where {expected:,} were expected, so the rest was planned again"
    )


def remainder(query: Query, schedule: Schedule, paused: Paused) -> tuple[Query, list[Operand]]:
    """The einsum that finishes the work, and its operands."""
    axes = [*query.inputs, *(step.output for step in schedule.steps)]
    left = list(dict.fromkeys(index for tensor in paused.tensors for index in axes[tensor]))
    rest = Query(
        tuple(tuple(map(left.index, axes[tensor])) for tensor in paused.tensors),
        tuple(map(left.index, query.output)),
        query.shape(left),
        tuple(query.labels[index] for index in left),
    )
    # Statistics search the fibres, and a workspace leaves them unsorted.
    operands = paused.tensors.values()
    ordered = {o: o if o.storage.ordered else Operand(convert.sort_fibres(o.storage)) for o in operands}
    return rest, [ordered[operand] for operand in operands]
