"""Slicing for speed: a consumer takes its producer's rows while they are in cache, and they are never whole."""

import math
from collections.abc import Sequence

from optimizer._logical.query import Query
from optimizer._plan.schedule import Slicing, Step
from optimizer._planner.contraction.problem import Problem

_WORTH_STREAMING = 24e6
_SLICE_BYTES = 3e6
_MOST_PARTS = 1 << 16


def stream(query: Query, steps: Sequence[Step]) -> tuple[Slicing, ...]:
    slicings = []
    taken: set[int] = set()
    for last in reversed(range(len(steps))):
        if last in taken or steps[last].kernel != "loops" or not steps[last].loops:
            continue
        index = steps[last].loops[0]
        # A large output that is summed over the slices would be added up once for each of them.
        if index not in steps[last].output[:1] and steps[last].estimate.bytes > _SLICE_BYTES / 8:
            continue
        run = [last]
        for number in run:
            for access in steps[number].inputs:
                producer = access.tensor - len(query.inputs)
                if producer >= 0 and access.order[:1] == (index,) and _streams(steps[producer], index):
                    run.append(producer)
        size = sum(steps[number].estimate.bytes for number in run[1:])
        parts = min(math.ceil(min(size / _SLICE_BYTES, _MOST_PARTS)), query.sizes[index])
        if size > _WORTH_STREAMING and parts > 1:
            slicings.append(Slicing(tuple(sorted(run)), index, parts))
            taken.update(run)
    return tuple(reversed(slicings))


def _streams(step: Step, index: int) -> bool:
    return step.output[:1] == step.loops[:1] == (index,) and all(
        index not in access.sparse_part[1:] and access.axes.count(index) <= 1 for access in step.inputs
    )


def peak_bytes(problem: Problem, steps: Sequence[Step], slicings: Sequence[Slicing]) -> float:
    """The predicted most that conversions, intermediates and the result hold at once. Operands are not counted."""
    share = {
        number: min(2 * problem.request.threads / slicing.parts, 1.0)
        for slicing in slicings
        for number in slicing.steps[:-1]
    }
    itemsize = problem.dtype.itemsize
    live: dict[int, float] = {}
    converted: dict[object, float] = {}
    peak = 0.0
    for number, step in enumerate(steps):
        passing = 0.0
        for access in step.inputs:
            if access.tensor >= len(problem.leaves):
                passing += live[access.tensor] if access.conversion else 0.0
                continue
            node, summary = problem.leaves[access.tensor], problem.summaries[access.tensor]
            copies = bool(access.conversion) * (itemsize + 4 * node.depth) + (summary.dtype != problem.dtype) * itemsize
            converted[summary, tuple(map(access.order.index, access.axes))] = node.stored * copies
        size = step.estimate.bytes * share.get(number, 1.0)
        # Entries are gathered in parts and then joined, and a hash table is several times its contents.
        passing += size * {"append": 1, "workspace": 1, "hash": 4}.get(step.assembly, 0)
        live[len(problem.leaves) + number] = size
        peak = max(peak, sum(converted.values()) + sum(live.values()) + passing)
        for access in step.inputs:
            live.pop(access.tensor, None)
    return peak
