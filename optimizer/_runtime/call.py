"""One prepared call: a plan, and all that must happen around its driver for the answer to be right and to fit."""

import math
import sys
import traceback
import warnings
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

from optimizer._codegen.modules import compiler_is_loaded, has_compiler
from optimizer._errors import MemoryLimitError
from optimizer._formats.export import Style
from optimizer._formats.storage import Storage
from optimizer._logical.program import Program
from optimizer._machine import (
    ALLOWANCE,
    SLIGHT_BYTES,
    UNCHECKED_BYTES,
    Allowance,
    allowing,
    forget,
    format_bytes,
    resident_bytes,
    spare_bytes,
)
from optimizer._plan.request import Request
from optimizer._plan.schedule import Guard, Schedule
from optimizer._runtime.driver import Driver
from optimizer._runtime.limits import (
    COMPILER_BYTES,
    LEAST_BESIDE_COMPILER,
    cannot_fit,
    holdings_of,
    refusal,
)
from optimizer._runtime.planner import Planner
from optimizer._runtime.repair import repair_seconds
from optimizer._runtime.replanning import Replanner
from optimizer._runtime.replay.moves import Items, Replay
from optimizer._runtime.replay.recording import has_moves, is_short, record, through
from optimizer._runtime.results import ResultForm, style_for
from optimizer._runtime.step_runner import StepRunner
from optimizer._runtime.steps import held_bytes
from optimizer._runtime.task import Recorder, Replan, Settings, metered, too_dear_as_written
from optimizer._stats.facts import are_disjoint
from optimizer._tensors.operand import Operand, converted_bytes
from optimizer._tensors.summaries import summaries_for

# Under a limit of more than this many bytes, freed memory may stay resident up to this share of it.
_WORTH_TIDYING = 1e6
_UNTIDY_SHARE = 0.25
_LEANER_SHARE = 0.7  # of a peak that proved too low; enough to have the steps cut into blocks, or into more of them
# Takes a call, and then the operands, the settings and the recorder.
Work = Callable[["Call", Sequence[Operand], Settings, Recorder | None], Any]
_WITHOUT_COMPILER = "; the limit has no room to load the compiler, which backend='compiled' loads all the same"


class _Fitted(NamedTuple):
    """The call that fits a room, kept for the next run under the same conditions."""

    conditions: tuple[float, bool, int]  # the room, whether the compiler was still to be loaded, and the threads
    call: "Call"
    room: float  # what is left beside the compiler
    compiles: bool


class Call:
    def __init__(self, planner: Planner, schedule: Schedule, request: Request, given: bool = False) -> None:
        """A `given` plan is followed as it is, as far as that gives the right answer within the limit."""
        self.planner = planner
        self.schedule = schedule
        self.request = request
        self._given = given
        self._driver = driver = Driver(schedule)
        self.forms = [ResultForm(schedule, driver.steps.flow, position) for position in range(len(schedule.results))]
        self.several = bool(schedule.program and schedule.program.several)
        self._identities = [guard for guard in schedule.guards if guard.kind != "finite"]
        self._inspected = [tensor for tensor in driver.steps.inspected if tensor < len(schedule.operands)]
        self._small = schedule.peak_bytes <= UNCHECKED_BYTES
        self._only_step = None if self.several else driver.only_step
        self._fitted: _Fitted | None = None
        self._planning_bytes = 0  # the layouts that statistics made for the run to come
        self._others: dict[Hashable, Any] = {}  # the calls and drivers that a run has needed beside this one

    @classmethod
    def prepare(
        cls,
        planner: Planner,
        program: Program,
        operands: Sequence[Operand],
        request: Request,
        settings: Settings,
        recorder: Recorder | None,
    ) -> "Call":
        converted, summaries = converted_bytes(operands), summaries_for(program, operands, request.scans)
        schedule = planner.plan(
            program, summaries, request, settings.cache, recorder is not None, recorder.phases if recorder else None
        )
        call = cls(planner, schedule, request)
        call._planning_bytes = converted_bytes(operands) - converted
        return call

    def run(self, operands: Sequence[Operand], settings: Settings, recorder: Recorder | None = None) -> Any:
        """The results as arrays."""
        runner = self._only_step
        if (
            runner
            and self._small
            and recorder is None
            and settings.limit is settings.progress is settings.gauge is None
            and not self._inspected
        ):
            try:
                storages = [operands[tensor].read(view) for tensor, view in runner.reads]
                storage = runner.run(storages, self.schedule.sizes, settings, None)[0]
                form = self.forms[0]
                return form.array(storage, None, style_for(operands, settings) if form.sparse else "scipy")
            except MemoryLimitError as error:
                forget(error)
        finish = partial(Call._arrays, style=style_for(operands, settings))
        return self.attempt(partial(Call._locally, finish=finish), operands, settings, recorder)

    def replay(self, items: Items, operands: Sequence[Operand], settings: Settings) -> Replay | None:
        """For operands that look like these. The plan has just run on them."""
        if not is_short(self.schedule):
            return None
        if has_moves(self._driver) and all([_holds(guard, operands) for guard in self._identities]):
            return record(self._driver, self.forms, items, settings)
        return through(partial(self.run, settings=settings), self.schedule, items)

    def replay_unchecked(self, items: Items, place: int, matrix: Operand, settings: Settings) -> Replay | None:
        """The same for a `lone_kernel` that checks the matrix at this place."""
        if is_short(self.schedule) and has_moves(self._driver):
            return record(self._driver, self.forms, items, settings, (place, matrix))
        return None

    def settled(self) -> "Call":
        return self

    def lone_kernel(self) -> StepRunner | None:
        """The plan's step, if that is one kernel which relies on nothing."""
        runner = self._only_step
        return runner if runner and runner.is_one_kernel and not (self.schedule.guards or self._inspected) else None

    def made(self, operands: Sequence[Operand], settings: Settings) -> tuple[Storage, tuple[int, ...]]:
        """The one result as its step left it, with the level of each axis."""

        def finish(call: Call, made: Sequence[Operand], _: object) -> Any:
            return made[0].storage, call.forms[0].placement_in(made[0])

        return self.attempt(partial(Call._locally, finish=finish), operands, settings, None)

    def tensor(self, operands: Sequence[Operand], settings: Settings, recorder: Recorder | None) -> Operand:
        """The one result, as an operand of another plan."""
        return self.attempt(partial(Call._locally, finish=Call._operand), operands, settings, recorder)

    def attempt(self, work: Work, operands: Sequence[Operand], settings: Settings, recorder: Recorder | None) -> Any:
        """Does the work with this plan or, where the operands' values rule that out, with one that they allow."""
        return metered(partial(self._attempt, work, operands, recorder), settings)

    def _attempt(self, work: Work, operands: Sequence[Operand], recorder: Recorder | None, settings: Settings) -> Any:
        call, recorded = self, len(recorder.plans) if recorder else 0
        while True:
            try:
                return work(call, operands, settings, recorder)
            except Replan as reason:
                if self.schedule.program is None:
                    raise
                forget(reason)
                note, changes = reason.args
            _start_again(settings, recorder, recorded)
            call = call._replanned(note, changes, operands, settings, recorder)

    def _replanned(
        self,
        note: str,
        changes: dict[str, Any],
        operands: Sequence[Operand],
        settings: Settings,
        recorder: Recorder | None,
    ) -> "Call":
        assert self.schedule.program is not None
        request = self.request._replace(**changes)
        if recorder or not changes or request not in self._others:
            self._others[request] = Call.prepare(
                self.planner, self.schedule.program, operands, request, settings, recorder
            )
        call: Call = self._others[request]
        if changes.get("rounding") == "written" and call.schedule.seconds > repair_seconds(self.schedule):
            note, changes = too_dear_as_written().args
            return self._replanned(note, changes, operands, settings, recorder)
        if changes.get("rounding") == "trusted":
            warnings.warn(note, RuntimeWarning, stacklevel=_frames_in_package())
        if recorder:
            recorder.notes.append(note)
        return call

    def admitted(self, operands: Sequence[Operand]) -> Driver:
        """The driver of this plan without the guards on the operands' identities that fail."""
        failed = tuple([guard for guard in self._identities if not _holds(guard, operands)])
        if not failed:
            return self._driver
        if any([guard.kind == "keyed" for guard in failed]):
            raise Replan("an operand has several entries in a row, so the program was planned again", {"scans": False})
        if any([guard.vital for guard in failed]):
            raise Replan("the operands are not as the plan assumes, so the program was planned again", {})
        if failed not in self._others:
            guards = tuple([guard for guard in self.schedule.guards if guard not in failed])
            self._others[failed] = Driver(replace(self.schedule, guards=guards))
        return self._others[failed]

    def _locally(self, operands: Sequence[Operand], settings: Settings, recorder: Recorder | None, finish: Any) -> Any:
        limit = settings.limit
        if limit is None and (self._small or 2 * self.schedule.peak_bytes <= spare_bytes()):
            # Only large allocations are checked, against the machine. If one is refused, the run starts again, cut.
            recorded = len(recorder.plans) if recorder else 0
            try:
                driver, own, again = self._start(operands, recorder)
                return finish(self, driver.run(operands, settings, own, again), recorder)
            except MemoryLimitError as error:
                forget(error)
            _start_again(settings, recorder, recorded)
        if limit is None or (limit > UNCHECKED_BYTES and ALLOWANCE.get() is None):  # an outer run has looked already
            limit = min(limit or math.inf, spare_bytes())
        return self._within(limit, operands, settings, recorder, finish)

    def _start(
        self, operands: Sequence[Operand], recorder: Recorder | None
    ) -> tuple[Driver, Recorder | None, Replanner]:
        for tensor in self._inspected:
            self._driver.steps.inspect(tensor, operands[tensor])
        driver, request = self.admitted(operands), self.request
        prepare = partial(Call.prepare, self.planner) if self.schedule.program else None
        adaptive = not self._given and request.groups is None and request.scheduler != "default"
        again = Replanner(prepare, request, adaptive, {} if recorder else self._others)
        return driver, recorder and recorder.starting(driver.schedule), again

    def _within(
        self, limit: float, operands: Sequence[Operand], settings: Settings, recorder: Recorder | None, finish: Any
    ) -> Any:
        planning, self._planning_bytes = min(self._planning_bytes, limit / 4), 0
        whole = max(limit - planning - sum([operand.copied_bytes for operand in set(operands)]), 1.0)
        conditions = (
            whole,
            settings.backend != "reference" and has_compiler() and not compiler_is_loaded(),
            settings.threads,
        )
        fitted = self._fitted
        if recorder or fitted is None or fitted.conditions != conditions:
            fitted = self._fitted = self._fit_beside_compiler(conditions, operands, settings, recorder)
        recorded = len(recorder.plans) if recorder else 0
        # Taken once, so that what a failed attempt leaves resident is not overlooked by the next.
        resident = resident_bytes() if fitted.room > _WORTH_TIDYING else None
        try:
            return self._run_fitted(fitted, limit, resident, operands, settings, recorder, finish)
        except MemoryLimitError as error:
            # A plan that was predicted to fit gives way, once, to a leaner one. A lone step that cannot be planned
            # anew could only be cut, which the driver has tried, and which makes no sparse result smaller.
            steps = self.schedule.steps
            is_spent = self.schedule.program is None and len(steps) == 1 and steps[0].sparse_part
            if (predicted := fitted.call.schedule.peak_bytes) > fitted.room or is_spent:
                raise
            forget(error)
            leaner = self._fit(predicted * _LEANER_SHARE, operands, settings, recorder)
            if leaner.schedule.peak_bytes >= predicted:
                raise
        _start_again(settings, recorder, recorded)
        fitted = fitted._replace(call=leaner)
        result = self._run_fitted(fitted, limit, resident, operands, settings, recorder, finish)
        self._fitted = fitted
        return result

    def _run_fitted(
        self,
        fitted: _Fitted,
        limit: float,
        resident: int | None,
        operands: Sequence[Operand],
        settings: Settings,
        recorder: Recorder | None,
        finish: Any,
    ) -> Any:
        (whole, *_), call, room, compiles = fitted
        schedule, allowance = call.schedule, Allowance(room)
        if schedule.peak_bytes > room and cannot_fit(schedule, room, self.planner.result_bytes(schedule)):
            raise refusal(schedule, limit, self.planner.result_bytes(schedule))
        if resident is not None:
            allowance.tidy_above = resident + (whole - room) + room * _UNTIDY_SHARE
        try:
            with allowing(allowance):
                converted = converted_bytes(operands)
                driver, own, again = call._start(operands, recorder)
                allowance.held = converted_bytes(operands) - converted
                made = driver.run_within(
                    allowance, operands, settings if compiles else settings._replace(backend="reference"), own, again
                )
                allowance.held = held_bytes(made) - SLIGHT_BYTES
                return finish(call, made, recorder)
        except MemoryLimitError as error:
            cause = str(error) + _WITHOUT_COMPILER * (not compiles)
            forget(error)
        made = []  # the traceback would keep them alive
        raise refusal(schedule, limit, self.planner.result_bytes(schedule), cause)

    def _fit_beside_compiler(
        self,
        conditions: tuple[float, bool, int],
        operands: Sequence[Operand],
        settings: Settings,
        recorder: Recorder | None,
    ) -> _Fitted:
        """Loading LLVM counts, and where it cannot fit, kernels are not compiled."""
        room, cold, _ = conditions
        if cold and room > COMPILER_BYTES + LEAST_BESIDE_COMPILER and _has_loops(self.schedule):
            call = self._fit(room - COMPILER_BYTES, operands, settings, recorder)
            if call.schedule.peak_bytes <= room - COMPILER_BYTES:
                return _Fitted(conditions, call, room - COMPILER_BYTES, True)
        call = self._fit(room, operands, settings, recorder)
        compiles = not (cold and settings.backend == "auto" and _has_loops(call.schedule))
        if recorder and not compiles:
            recorder.notes.append(f"the limit has no room to load the compiler ({format_bytes(COMPILER_BYTES)})")
        return _Fitted(conditions, call, room, compiles)

    def _fit(self, room: float, operands: Sequence[Operand], settings: Settings, recorder: Recorder | None) -> "Call":
        program, holdings = self.schedule.program, holdings_of(operands)
        if self._given or program is None:
            fitted = self.planner.fit(self.schedule, holdings, room, settings.threads)
            if fitted.peak_bytes <= room or program is None:
                return Call(self.planner, fitted, self.request, given=True)
        summaries, phases = summaries_for(program, operands, self.request.scans), recorder.phases if recorder else None
        schedule = self.planner.plan_within(
            program, summaries, self.request, holdings, room, settings.cache, recorder is not None, phases
        )
        return Call(self.planner, schedule, self.request)

    def _arrays(self, made: Sequence[Operand], recorder: Recorder | None, style: Style) -> Any:
        started = perf_counter() if recorder else 0.0
        results = tuple([form.exported(tensor, style) for form, tensor in zip(self.forms, made, strict=True)])
        if recorder:
            recorder.phases["conversion"] += perf_counter() - started
        return results if self.several else results[0]

    def _operand(self, made: Sequence[Operand], recorder: Recorder | None) -> Operand:
        return self.forms[0].tensor(made[0])


def _holds(guard: Guard, operands: Sequence[Operand]) -> bool:
    first = operands[guard.tensors[0]]
    if guard.kind == "same":
        return all([operands[tensor] is first for tensor in guard.tensors])
    if guard.kind == "keyed":
        return all([operands[tensor].is_keyed() for tensor in guard.tensors])
    if guard.kind in ("loopless", "binary"):
        return getattr(first.summary(count_zeros=True), guard.kind)
    if guard.kind == "disjoint":
        return are_disjoint([operands[tensor].summary(count_zeros=True) for tensor in guard.tensors])
    try:
        return first.is_symmetric()
    except MemoryLimitError as error:
        forget(error)
        return False


def _has_loops(schedule: Schedule) -> bool:
    return any(step.kernel == "loops" for step in schedule.steps)


def _frames_in_package() -> int:
    """So that a warning names the user's line."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
    return next((depth for depth, name in enumerate(modules) if not name.startswith("optimizer.")), 1)


def _start_again(settings: Settings, recorder: Recorder | None, recorded: int) -> None:
    """Forget a failed attempt's progress, and all but the first `recorded` plans."""
    if recorder:
        del recorder.plans[recorded:]
    if settings.gauge:
        settings.gauge.restart()
