"""One prepared call: a plan, and all that must happen around it for the answer to be right."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from optimizer._api.planning import decide, described
from optimizer._api.tensor import looks_at_zeros
from optimizer._errors import OperandError
from optimizer._execution.executable import Executable, Paused
from optimizer._execution.step_runner import Settings
from optimizer._execution.task import Measured, Recorder
from optimizer._fibres import Level
from optimizer._plan.schedule import Schedule, has_sparse_result
from optimizer._query.query import Query
from optimizer._search.problem import Request
from optimizer._tensors import convert
from optimizer._tensors.export import export_dense, export_sparse
from optimizer._tensors.operand import Operand
from optimizer._tensors.storage import Storage

# The rest of a query is planned again when an intermediate is this far from its estimate, and not tiny.
_SURPRISE = 8
_WORTH_REPLANNING = 20_000


@dataclass(slots=True)
class Trace(Recorder):
    """What ran: each plan that was started, with the measurements of the steps that it got through."""

    stages: list[tuple[Schedule, dict[int, Measured]]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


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
        self._pause = self._is_surprising if adaptive and len(schedule.steps) > 1 else None
        self.shown: Schedule | None = None  # the plan as a profile presents it

    @classmethod
    def prepare(
        cls, query: Query, operands: Sequence[Operand], request: Request, settings: Settings, trace: Trace | None
    ) -> "Call":
        count_zeros = looks_at_zeros(operands)
        summaries = [operand.summary(count_zeros) for operand in operands]
        decision, fresh = decide(query, summaries, request, settings.cache, trace)
        call = cls(decision.executable, request, settings, query)
        if trace:
            started = perf_counter()
            call.shown = described(query, summaries, request, decision, fresh)
            trace.phases["statistics"] += perf_counter() - started
        return call

    def run(self, operands: Sequence[Operand], trace: Trace | None = None) -> Any:
        if self.request.semiring.domain == "nonnegative":
            _refuse_negatives(operands, self.request)
        storage, placement, padded, borrowed = self._compute(operands, trace)
        started = perf_counter() if trace else 0.0
        zero = self.request.semiring.zero
        if self.sparse_result:
            if borrowed:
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
                return self._strictly(operands, trace)._compute(operands, trace)
        outcome = self.executable.run(operands, self.settings, trace, self._pause)
        if trace:
            trace.stages.append((self.shown or self.executable.schedule, trace.steps))
            trace.steps = {}
        if isinstance(outcome, Paused):
            return self._finish_anew(outcome, trace)
        return Computed(outcome, self._placement, self._padded, self._borrowed)

    def _strictly(self, operands: Sequence[Operand], trace: Trace | None) -> "Call":
        if trace:
            trace.notes.append("an operand holds inf or NaN, so the plan was changed to densify nothing")
        groups = tuple(self.executable.schedule.groups) if self.given else self.request.groups
        return Call.prepare(
            self.query, operands, self.request._replace(strict=True, groups=groups), self.settings, trace
        )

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
        computed = Call.prepare(rest, operands, request, self.settings, trace)._compute(operands, trace)
        return computed._replace(padded=computed.padded or self._padded)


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
        if (operand.storage.values < 0).any():
            raise OperandError(
                f"operand {number} has negative values, which the {request.semiring.name} semiring cannot take"
            )
