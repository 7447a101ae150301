"""Running a plan that the user holds, on whatever operands of its shapes they bring."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from time import perf_counter
from typing import Any

from optimizer._api.destination import Destination
from optimizer._api.habits import looks_of, note_call, replayed
from optimizer._api.options import Options, check_run_options
from optimizer._api.sources import alignment_of, in_order_of
from optimizer._api.tensor import as_operands
from optimizer._errors import DTypeError, ShapeError
from optimizer._frontend.lazy import fitted
from optimizer._frontend.programs import retyped
from optimizer._plan.explain import Explanation
from optimizer._plan.guards import finite_guards
from optimizer._plan.request import Request
from optimizer._plan.schedule import Schedule
from optimizer._planner.planner import PLANNER
from optimizer._runtime.call import Call
from optimizer._runtime.cluster.remote import client_of
from optimizer._runtime.task import Recorder, Settings
from optimizer._tensors.operand import Operand

_MOST_CALLS = 64
_TO_CALLER = Destination(None)


class BoundPlan:
    def __init__(self, schedule: Schedule, options: Options) -> None:
        assert schedule.program is not None
        self.program = schedule.program
        self._schedule = schedule
        self._options = options
        self._settings = options.settings()
        self._calls: dict[Hashable, Call] = {}
        self._token = object()  # stands for it in keys, which must not keep it alive

    def run(self, arrays: Sequence[Any], given: dict[str, Any], recorder: Recorder | None) -> Any:
        started, program = perf_counter(), self.program
        destination, options, settings = _TO_CALLER, self._options, self._settings
        if given:
            check_run_options(given)
            destination = Destination.taken_from(given)
            options = destination.applied_to(options._replace(**given))
            settings = options.settings()
        arrays, titles = in_order_of(program.operands, arrays), () if program.query else program.operands
        written = program.query or program.origin or program.text
        if alignment := alignment_of(written, arrays, titles, settings.limit):
            arrays = alignment.arrays
        if written is None and len(arrays) == len(program.signatures):
            arrays = [fitted(array, planned.shape) for array, planned in zip(arrays, program.signatures, strict=True)]
        looks, items = looks_of(arrays) if destination.is_plain and not (recorder or alignment) else (None, [])
        habit = looks and settings.progress is None and (self._token, looks, settings)
        if habit and (result := replayed(habit, items)) is not None:
            return result
        operands = as_operands(arrays, settings.limit, settings.client, titles)
        if recorder:
            recorder.phases["conversion"] += perf_counter() - started
        if (client := client_of(operands, settings.client)) is not settings.client:
            settings = options._replace(client=client).settings()
        key = *[(o.shape, o.dtype, o.sparse) for o in operands], settings.backend, settings.threads
        call = (self._calls.get(key) if settings.cache else None) or self._call(key, operands, settings, recorder)
        if given and call.schedule.program:
            destination.check(call.schedule.program, options)
        result = destination.deliver(call, settings, operands, recorder, alignment)
        if habit:
            note_call(habit, items, call, operands, settings, None)
        return result

    def _call(self, key: Hashable, operands: Sequence[Operand], settings: Settings, recorder: Recorder | None) -> Call:
        schedule, planned, signatures = self._schedule, self.program, tuple([operand.signature for operand in operands])
        self._check_shapes([signature.shape for signature in signatures])
        request = Request(schedule.output, schedule.scheduler, "auto", settings.threads)
        if planned.query:
            request = request._replace(scheduler="cost", groups=schedule.groups)
        if signatures != planned.signatures:
            lenient = planned.text and self._options.dtype is None
            program = retyped(planned, signatures, self._options.casting if planned.dtype and not lenient else "unsafe")
            if program is None:
                raise DTypeError(
                    "a plan of lazy arrays needs operands of the planned types, sparse where they were; "
                    "plan the expression again for these"
                )
            if not planned.query or [s.sparse for s in signatures] != [s.sparse for s in planned.signatures]:
                if recorder:
                    kept = "only the plan's order was kept" if planned.query else "the program was planned again"
                    recorder.notes.append(f"the operands are not of the planned types, sparse where planned, so {kept}")
                return Call.prepare(PLANNER, program, operands, request, settings, recorder)
            steps = tuple([replace(step, dtype=program.result_types()[0][1].name) for step in schedule.steps])
            schedule = replace(schedule, program=program, operands=signatures, steps=steps)
            schedule = replace(
                schedule, guards=(*[g for g in schedule.guards if g.kind != "finite"], *finite_guards(schedule))
            )
        call = Call(PLANNER, schedule, request, given=True)
        if settings.cache and len(self._calls) < _MOST_CALLS:
            self._calls[key] = call
        return call

    def _check_shapes(self, shapes: Sequence[tuple[int, ...]]) -> None:
        program = self.program
        if len(shapes) != len(program.signatures):
            title = Explanation(self._schedule).title()
            raise ShapeError(
                f"the plan for {title} takes {len(program.signatures)} operands, but {len(shapes)} were given"
            )
        for number, (shape, planned) in enumerate(zip(shapes, program.signatures, strict=True)):
            if shape != planned.shape:
                name = number if program.query else program.operands[number]
                raise ShapeError(f"operand {name} has the shape {shape}, but the plan is for {planned.shape}")
