"""One prepared call: a plan, and all that must happen around it for the answer to be right."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from optimizer._api.limits import (
    COMPILER_BYTES,
    LEAST_BESIDE_COMPILER,
    cannot_fit,
    compiler_is_loaded,
    holdings_of,
    refusal,
)
from optimizer._api.planning import decide, decide_within, described, without_limit
from optimizer._api.tensor import looks_at_zeros
from optimizer._errors import MemoryLimitError, OperandError
from optimizer._execution.executable import Executable, Paused
from optimizer._execution.progress import Meter, Portion
from optimizer._execution.ranges import Box
from optimizer._execution.step_runner import Settings
from optimizer._execution.task import Measured, Recorder
from optimizer._fibres import Level
from optimizer._machine import (
    SLIGHT_BYTES,
    UNCHECKED_BYTES,
    Allowance,
    allowing,
    forget,
    format_bytes,
    require_bytes,
    resident_bytes,
    spare_bytes,
)
from optimizer._plan.blocks import on_block
from optimizer._plan.schedule import Schedule, has_sparse_result
from optimizer._query.query import Query
from optimizer._search.fitting import fit
from optimizer._search.footprint import Holding
from optimizer._search.problem import Request
from optimizer._tensors import convert
from optimizer._tensors.export import export_dense, export_sparse
from optimizer._tensors.operand import Operand, converted_bytes, pieces_of
from optimizer._tensors.storage import Storage

# The rest of a query is planned again when an intermediate is this far from its estimate, and not tiny.
_SURPRISE = 8
_WORTH_REPLANNING = 20_000
# Under a limit of more than this many bytes, freed memory may stay resident up to this share of it.
_WORTH_TIDYING = 1e6
_UNTIDY_SHARE = 0.25


@dataclass(slots=True)
class Trace(Recorder):
    """What ran: each plan that was started, with the measurements of the steps that it got through."""

    stages: list[tuple[Schedule, dict[int, Measured]]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def absorb_blocks(self, schedule: Schedule, blocks: Sequence["Trace"], elapsed: float) -> None:
        """Show the runs of a plan on its blocks as one run."""
        for block in blocks:
            block.steps = {n: measured for n, measured in block.stages[-1][1].items() if n < len(schedule.steps)}
        self.absorb(list(blocks), elapsed)
        self.stages.append((schedule, self.steps))
        self.steps = {}


class Computed(NamedTuple):
    storage: Storage
    placement: tuple[int, ...]  # the level that holds each axis of the result
    padded: bool  # it may store zeros that are no entries
    borrowed: bool  # its tree may be an operand's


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
        self._placement = tuple(map(last.output.index, query.output))
        self._padded = any(step.padded for step in schedule.steps)
        self._borrowed = last.assembly == "pattern"
        self._exposed = _exposed_operands(schedule) if request.dtype.kind in "fc" and not request.strict else ()
        adaptive = (
            not given and request.groups is None and request.scheduler != "default" and request.dtype != np.float16
        )
        self._plain = (
            settings.limit is settings.progress is settings.client is None and schedule.peak_bytes <= UNCHECKED_BYTES
        )
        self._fitted: tuple[tuple[float, bool], Call, float] | None = None
        self._planning_bytes = 0  # the layouts that statistics made for the run to come
        self._pause = self._is_surprising if adaptive and len(schedule.steps) > 1 else None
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
            _refuse_negatives(operands, self.request)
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
            return self._export(self._compute(operands, trace), operands, trace)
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
        if trace or self._fitted is None or self._fitted[0] != (room, cold):
            self._fitted = (room, cold), *self._fit_beside_compiler(room, cold, operands, holdings, trace)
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
                result = call._export(Computed(storage, call._placement, call._padded, call._borrowed), operands, trace)
        except MemoryLimitError as error:
            cause = str(error)
            forget(error)
        else:
            if trace:
                trace.stages.append((call.shown or schedule, trace.steps))
                trace.steps = {}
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

    def _export(self, computed: Computed, operands: Sequence[Operand], trace: Trace | None) -> Any:
        storage, placement, padded, borrowed = computed
        started = perf_counter() if trace else 0.0
        zero = self.request.semiring.zero
        if self.sparse_result:
            if borrowed:
                require_bytes(storage.nbytes - storage.values.nbytes, "the result's coordinates")
                tree = tuple(
                    [level and Level(level.size, level.pos.copy(), level.crd.copy()) for level in storage.tree]
                )
                storage = Storage(storage.shape, tree, storage.values, storage.ordered)
            if not storage.tree and placement != tuple(sorted(placement)):
                storage = Storage(self.query.shape(self.query.output), (), storage.values.transpose(placement))
                placement = tuple(sorted(placement))
            if padded or len(storage.tree) < len(placement):
                storage = convert.sparsify(storage, zero if padded or not storage.tree else None)
            result = export_sparse(storage, placement, zero, any([operand.pydata for operand in operands]))
        else:
            result = export_dense(storage, placement, zero)
            if result.dtype != self.request.dtype:
                require_bytes(result.size * self.request.dtype.itemsize, "the result")
                with np.errstate(over="ignore"):
                    result = result.astype(self.request.dtype)
            if not placement:
                result = result[()]
        if trace:
            trace.phases["conversion"] += perf_counter() - started
        return result

    def _compute(self, operands: Sequence[Operand], trace: Trace | None) -> Computed:
        for number in self._exposed:
            if not operands[number].is_finite():
                return self._strictly(operands, trace, self.settings)._compute(operands, trace)
        outcome = self.executable.run(operands, self.settings, trace, self._pause)
        if trace:
            trace.stages.append((self.shown or self.executable.schedule, trace.steps))
            trace.steps = {}
        if isinstance(outcome, Paused):
            return self._finish_anew(outcome, trace)
        return Computed(outcome, self._placement, self._padded, self._borrowed)

    def _strictly(self, operands: Sequence[Operand], trace: Trace | None, settings: Settings) -> "Call":
        if trace:
            trace.notes.append("an operand holds inf or NaN, so the plan was changed to densify nothing")
        groups = tuple(self.executable.schedule.groups) if self.given else self.request.groups
        return Call.prepare(self.query, operands, self.request._replace(strict=True, groups=groups), settings, trace)

    def _is_surprising(self, number: int, storage: Storage) -> bool:
        schedule = self.executable.schedule
        low, high = sorted((schedule.steps[number].estimate.stored, storage.values.size))
        unfinished = any(s.steps[0] < number < s.steps[-1] for s in schedule.slicings)
        return high > _WORTH_REPLANNING and high > _SURPRISE * low and not unfinished

    def _finish_anew(self, paused: Paused, trace: Trace | None) -> Computed:
        schedule, query = self.executable.schedule, self.query
        axes = [*query.inputs, *(step.output for step in schedule.steps)]
        old = list(dict.fromkeys(index for tensor in paused.tensors for index in axes[tensor]))
        rest = Query(
            tuple(tuple(map(old.index, axes[tensor])) for tensor in paused.tensors),
            tuple(map(old.index, query.output)),
            query.shape(old),
            tuple(query.labels[index] for index in old),
        )
        operands = list(paused.tensors.values())
        if trace:
            trace.notes.append(
                f"step {paused.step} stored {operands[-1].storage.values.size:,} values where "
                f"{round(schedule.steps[paused.step].estimate.stored):,} were expected, so the rest was planned again"
            )
        # Statistics search the fibres, and a workspace leaves them unsorted.
        sorted_operands = {o: o if o.storage.ordered else Operand(convert.sort_fibres(o.storage)) for o in operands}
        operands = [sorted_operands[operand] for operand in operands]
        request = self.request._replace(output="sparse" if self.sparse_result else "dense")
        left = sum(step.estimate.seconds for step in schedule.steps[paused.step + 1 :]) / (schedule.seconds or 1)
        settings = self.settings._replace(gauge=self.settings.gauge and Portion(self.settings.gauge, left))
        computed = Call.prepare(rest, operands, request, settings, trace)._compute(operands, trace)
        return computed._replace(padded=computed.padded or self._padded)


def _has_loops(schedule: Schedule) -> bool:
    return any(step.kernel == "loops" for step in schedule.steps)


def _exposed_operands(schedule: Schedule) -> tuple[int, ...]:
    """The operands that get multiplied by zeros which stand for missing entries, or that lose such a product."""
    everything = frozenset(range(len(schedule.operands)))
    sources = [frozenset([number]) for number in everything]
    exposed: frozenset[int] = frozenset()
    for step in schedule.steps:
        sources.append(frozenset().union(*(sources[access.tensor] for access in step.inputs)))
        if step.padded:
            exposed |= everything - sources[-1]
        if any(access.conversion == "nonzeros" for access in step.inputs):
            exposed = everything
    return tuple(sorted(exposed))


def _refuse_negatives(operands: Sequence[Operand], request: Request) -> None:
    for number, operand in enumerate(operands):
        if any((chunk < 0).any() for chunk in operand.chunks()):
            raise OperandError(
                f"operand {number} has negative values, which the {request.semiring.name} semiring cannot take"
            )
