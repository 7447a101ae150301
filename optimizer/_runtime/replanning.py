"""Planning again in mid-run the rest of an einsum whose estimates proved wrong."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from optimizer._formats import convert
from optimizer._logical.program import of_query
from optimizer._logical.query import Query
from optimizer._logical.semirings import SEMIRINGS
from optimizer._plan.request import Request
from optimizer._runtime.progress import Portion
from optimizer._runtime.repair import Prepare, Repairer, searchable, within_room
from optimizer._runtime.steps import Steps, Tensors
from optimizer._runtime.task import Recorder, Settings
from optimizer._tensors.operand import Operand

# The rest of an einsum is planned again when a part is this far from its estimate, and not tiny.
_SURPRISE = 8
_WORTH_REPLANNING = 20_000


def is_surprising(steps: Steps, number: int, made: Operand | None) -> bool:
    step = steps.schedule.steps[number]
    if step.gives != "part" or made is None:
        return False
    low, high = sorted((step.estimate.stored, made.storage.values.size))
    return high > _WORTH_REPLANNING and high > _SURPRISE * low


class Replanner(Repairer):
    def __init__(self, prepare: Prepare | None, request: Request, adaptive: bool, calls: dict[Hashable, Any]) -> None:
        """Unless it is `adaptive`, a plan is followed however wrong its estimates prove."""
        super().__init__(prepare, request, calls)
        self._adaptive = adaptive

    def finish_einsum(
        self, steps: Steps, number: int, tensors: Tensors, done: set[int], settings: Settings, recorder: Recorder | None
    ) -> None:
        """A new plan finishes the einsum that this step is a part of, unless that shares a partition with others."""
        schedule, flow, last = steps.schedule, steps.flow, number
        while schedule.steps[last].gives == "part":
            last = flow.readers[last][0]
        rest = [last]
        for each in rest:
            rest += [part for part in flow.parts(each) if part not in done]
        reads = [a for each in sorted(rest) for a in schedule.steps[each].inputs if a.tensor - steps.first not in rest]
        shared = any(not set(p.steps).isdisjoint(rest) and not set(p.steps) <= set(rest) for p in schedule.partitions)
        if (
            not self._adaptive
            or self._prepare is None
            or shared
            or last in done
            or not all(tensors.get(a.tensor) for a in reads)
        ):
            return
        step, made = schedule.steps[last], tensors[steps.first + number]
        if step.dtype == "float16" or made is None:
            return
        if recorder:
            expected = round(schedule.steps[number].estimate.stored)
            stored = f"stored {made.storage.values.size:,} values where {expected:,} were expected"
            recorder.notes.append(f"step {number} {stored}, so the rest was planned again")
        operands = searchable([tensors[access.tensor] for access in reads])
        left = list(dict.fromkeys(index for access in reads for index in access.axes))
        inputs = tuple([tuple(map(left.index, access.axes)) for access in reads])
        query = Query(
            inputs,
            tuple(map(left.index, step.output)),
            schedule.shape(tuple(left)),
            tuple([schedule.labels[x] for x in left]),
        )
        program = of_query(
            query, [operand.signature for operand in operands], np.dtype(step.dtype), SEMIRINGS[step.semiring]
        )
        request = self._request._replace(output="sparse" if step.gives == "sparse" else "dense")
        gauge = settings.gauge and Portion(settings.gauge, sum([steps.weights[each] for each in rest]))
        call = self._prepare(program, operands, request, settings, recorder)
        result = call.tensor(operands, within_room(settings)._replace(gauge=gauge), recorder)
        if step.gives == "sparse" and flow.padded[last]:
            result = Operand(convert.sparsify(result.storage, SEMIRINGS[step.semiring].zero), result.order)
        tensors[steps.first + last] = result
        done.update(rest)
        self.check(steps, last, tensors, tensors, {}, settings, recorder)
