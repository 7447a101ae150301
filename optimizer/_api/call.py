"""One prepared call: a plan, and all that must happen around it for the answer to be right."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from optimizer._api.domains import exposed_operands, refuse_negatives
from optimizer._api.limits import (
    COMPILER_BYTES,
    LEAST_BESIDE_COMPILER,
    cannot_fit,
    compiler_is_loaded,
    holdings_of,
    refusal,
)
from optimizer._api.planning import decide, decide_within, described, without_limit
from optimizer._api.replanning import is_surprising, remainder, surprise_note
from optimizer._api.result import Computed, ResultForm
from optimizer._api.tensor import looks_at_zeros
from optimizer._api.trace import Trace
from optimizer._errors import MemoryLimitError
from optimizer._logical.query import Query
from optimizer._machine import (
    SLIGHT_BYTES,
    UNCHECKED_BYTES,
    Allowance,
    allowing,
    forget,
    format_bytes,
    resident_bytes,
    spare_bytes,
)
from optimizer._plan.blocks import on_block
from optimizer._plan.schedule import Schedule, has_sparse_result
from optimizer._planner.contraction.problem import Request
from optimizer._planner.fitting import fit
from optimizer._planner.footprint import Holding
from optimizer._runtime.executable import Executable, Paused
from optimizer._runtime.progress import Meter, Portion
from optimizer._runtime.ranges import Box
from optimizer._runtime.step_runner import Settings
from optimizer._tensors.operand import Operand, converted_bytes
from optimizer._tensors.pieces import pieces_of

# Under a limit of more than this many bytes, freed memory may stay resident up to this share of it.
_WORTH_TIDYING = 1e6
_UNTIDY_SHARE = 0.25


class _Fitted(NamedTuple):
    """The call that fits a room, kept for the next run under the same conditions."""

    conditions: tuple[float, bool]  # the room, and whether the compiler was still to be loaded
    call: "Call"
    room: float  # what is left beside the compiler


class Call:
    def __init__(
        self, executable: Executable, request: Request, settings: Settings, query: Query, given: bool = False
    ) -> None:
        """A `given` plan is followed as it is, and shown with its own estimates."""
        schedule = executable.schedule
        self.executable = executable
        self.request = request
        self.settings = settings
        self.query = query
        self.given = given
        last = schedule.steps[-1]
        self.sparse_result = has_sparse_result(query, [operand.sparse for operand in schedule.operands], request.output)
        self._result = ResultForm(query, request, self.sparse_result)
        self._placement = tuple(map(last.output.index, query.output))
        self._padded = any(step.padded for step in schedule.steps)
        self._borrowed = last.assembly == "pattern"
        self._exposed = exposed_operands(schedule) if request.dtype.kind in "fc" and not request.strict else ()
        adaptive = (
            not given and request.groups is None and request.scheduler != "default" and request.dtype != np.float16
        )
        unwatched = settings.limit is None and settings.progress is None and settings.client is None
        self._plain = unwatched and schedule.peak_bytes <= UNCHECKED_BYTES
        self._fitted: _Fitted | None = None
        self._planning_bytes = 0  # the layouts that statistics made for the run to come
        self._pause = partial(is_surprising, schedule) if adaptive and len(schedule.steps) > 1 else None
        self.shown: Schedule | None = None  # the plan as a profile presents it

    @classmethod
    def prepare(
        cls, query: Query, operands: Sequence[Operand], request: Request, settings: Settings, trace: Trace | None
    ) -> "Call":
        request = without_limit(request)
        count_zeros = looks_at_zeros(operands)
        converted = converted_bytes(operands)
        summaries = [operand.summary(count_zeros) for operand in operands]
        decision, fresh = decide(query, summaries, request, settings.cache, trace)
        call = cls(decision.executable, request, settings, query)
        call._planning_bytes = converted_bytes(operands) - converted
        if trace:
            started = perf_counter()
            call.shown = described(query, summaries, request, decision, fresh)
            trace.phases["statistics"] += perf_counter() - started
        return call

    def on_block(
        self, box: Box, output: Any, progress: Callable[[float], object] | None, limit: float | None
    ) -> "Call":
        """The same plan for `pieces` of the operands."""
        schedule = replace(on_block(self.executable.schedule, box), output=output)
        request, settings = self.request._replace(output=output), self.settings._replace(progress=progress, limit=limit)
        query = replace(self.query, sizes=schedule.query.sizes)
        return Call(Executable(schedule, request.strict), request, settings, query, given=True)

    def pieces(self, operands: Sequence[Operand], box: Box) -> list[Operand]:
        windows = [{a: box[index] for a, index in enumerate(axes) if index in box} for axes in self.query.inputs]
        return pieces_of(operands, windows)

    def run(self, operands: Sequence[Operand], trace: Trace | None = None) -> Any:
        if self.request.semiring.domain == "nonnegative":
            refuse_negatives(operands, self.request)
        if self._plain:
            return self._run_freely(operands, trace)
        if self.settings.progress is None:
            return self._run_checked(operands, trace)
        meter, watched = Meter(self.settings.progress), copy.copy(self)
        watched.settings = self.settings._replace(gauge=meter)
        meter.advance(0.0)
        result = watched._run_checked(operands, trace)
        meter.finish()
        return result

    def _run_freely(self, operands: Sequence[Operand], trace: Trace | None) -> Any:
        """Only large allocations are checked, against the machine. If one is refused, the run starts again, sliced."""
        try:
            return self._result.export(self._compute(operands, trace), operands, trace)
        except MemoryLimitError as error:
            forget(error)
        if trace:
            trace.stages, trace.steps = [], {}
        if self.settings.gauge:
            self.settings.gauge.restart()
        return self._run_within(spare_bytes(), operands, trace)

    def _run_checked(self, operands: Sequence[Operand], trace: Trace | None) -> Any:
        limit = self.settings.limit
        if limit is None:
            peak = self.executable.schedule.peak_bytes
            limit = spare_bytes() if peak > UNCHECKED_BYTES else math.inf
            if 2 * peak <= limit:
                return self._run_freely(operands, trace)
        elif limit > UNCHECKED_BYTES:
            limit = min(limit, spare_bytes())
        return self._run_within(limit, operands, trace)

    def _run_within(self, limit: float, operands: Sequence[Operand], trace: Trace | None) -> Any:
        holdings = holdings_of(operands)
        planning, self._planning_bytes = min(self._planning_bytes, limit / 4), 0
        room = whole = max(limit - planning - sum([operand.copied_bytes for operand in set(operands)]), 1.0)
        cold = self.settings.backend != "reference" and not compiler_is_loaded()
        if trace or self._fitted is None or self._fitted.conditions != (room, cold):
            self._fitted = _Fitted((room, cold), *self._fit_beside_compiler(room, cold, operands, holdings, trace))
        _, call, room = self._fitted
        if not all(operands[number].is_finite() for number in call._exposed):
            return call._strictly(operands, trace, self.settings)._run_within(limit, operands, trace)
        schedule, allowance = call.executable.schedule, Allowance(room)
        if cannot_fit(schedule, room, holdings, call.sparse_result):
            raise refusal(schedule, limit, holdings)
        if room > _WORTH_TIDYING:
            allowance.tidy_above = resident_bytes() + (whole - room) + room * _UNTIDY_SHARE
        try:
            with allowing(allowance):
                storage = call.executable.run_within(allowance, operands, call.settings, trace)
                allowance.held = storage.nbytes - SLIGHT_BYTES
                result = call._result.export(
                    Computed(storage, call._placement, call._padded, call._borrowed), operands, trace
                )
        except MemoryLimitError as error:
            cause = str(error)
            forget(error)
        else:
            if trace:
                trace.end_stage(call.shown or schedule)
            return result
        storage = None  # type: ignore[assignment]  # the traceback would keep it alive
        raise refusal(schedule, limit, holdings, cause)

    def _fit_beside_compiler(
        self, room: float, cold: bool, operands: Sequence[Operand], holdings: Sequence[Holding], trace: Trace | None
    ) -> tuple["Call", float]:
        """The call that fits, and its room. Loading LLVM counts, and where it cannot fit, kernels are not compiled."""
        if cold and room > COMPILER_BYTES + LEAST_BESIDE_COMPILER and _has_loops(self.executable.schedule):
            call = self._fit(room - COMPILER_BYTES, operands, holdings, trace)
            if call.executable.schedule.peak_bytes <= room - COMPILER_BYTES:
                return call, room - COMPILER_BYTES
        call = self._fit(room, operands, holdings, trace)
        if cold and self.settings.backend == "auto" and _has_loops(call.executable.schedule):
            call.settings = call.settings._replace(backend="reference")
            if trace:
                trace.notes.append(f"the limit has no room to load the compiler ({format_bytes(COMPILER_BYTES)})")
        return call, room

    def _fit(
        self, room: float, operands: Sequence[Operand], holdings: Sequence[Holding], trace: Trace | None
    ) -> "Call":
        request, schedule = self.request, self.executable.schedule
        if self.given:
            fitted = fit(schedule, holdings, room, self.settings.threads)
            if fitted.peak_bytes <= room:
                return Call(self.executable.resliced(fitted), request, self.settings, self.query, given=True)
            request = request._replace(groups=tuple(schedule.groups))
        count_zeros = looks_at_zeros(operands)
        summaries = [operand.summary(count_zeros) for operand in operands]
        decision = decide_within(self.query, summaries, holdings, request, room, self.settings.cache, trace)
        call = Call(decision.executable, request, self.settings, self.query)
        if trace:
            call.shown = described(self.query, summaries, request, decision, True)
        return call

    def _compute(self, operands: Sequence[Operand], trace: Trace | None) -> Computed:
        for number in self._exposed:
            if not operands[number].is_finite():
                return self._strictly(operands, trace, self.settings)._compute(operands, trace)
        outcome = self.executable.run(operands, self.settings, trace, self._pause)
        if trace:
            trace.end_stage(self.shown or self.executable.schedule)
        if isinstance(outcome, Paused):
            return self._finish_anew(outcome, trace)
        return Computed(outcome, self._placement, self._padded, self._borrowed)

    def _strictly(self, operands: Sequence[Operand], trace: Trace | None, settings: Settings) -> "Call":
        if trace:
            trace.notes.append("an operand holds inf or NaN, so the plan was changed to densify nothing")
        groups = tuple(self.executable.schedule.groups) if self.given else self.request.groups
        return Call.prepare(self.query, operands, self.request._replace(strict=True, groups=groups), settings, trace)

    def _finish_anew(self, paused: Paused, trace: Trace | None) -> Computed:
        schedule = self.executable.schedule
        if trace:
            trace.notes.append(surprise_note(schedule, paused))
        rest, operands = remainder(self.query, schedule, paused)
        request = self.request._replace(output="sparse" if self.sparse_result else "dense")
        left = sum(step.estimate.seconds for step in schedule.steps[paused.step + 1 :]) / (schedule.seconds or 1)
        settings = self.settings._replace(gauge=self.settings.gauge and Portion(self.settings.gauge, left))
        computed = Call.prepare(rest, operands, request, settings, trace)._compute(operands, trace)
        return computed._replace(padded=computed.padded or self._padded)


def _has_loops(schedule: Schedule) -> bool:
    return any(step.kernel == "loops" for step in schedule.steps)
