"""An einsum's first calls. They follow a plan that was made at a glance, until they have paid for a full search."""

from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter
from typing import Any, Protocol

from optimizer._errors import MemoryLimitError
from optimizer._logical.program import Program
from optimizer._machine import forget, reuse_freed_memory
from optimizer._plan.request import Request
from optimizer._runtime.background import has_orders, orders_held
from optimizer._runtime.call import Call
from optimizer._runtime.network.call import NetworkCall, is_network
from optimizer._runtime.planner import Planner
from optimizer._runtime.replay.moves import Items, Replay
from optimizer._runtime.supply import waiting_seconds
from optimizer._runtime.task import Settings, metered
from optimizer._runtime.threads import PastDeadline
from optimizer._stats.summary import SKEWLESS_ENTRIES
from optimizer._tensors.operand import Operand
from optimizer._tensors.summaries import summaries_for

Run = Callable[[Sequence[Operand], Settings], Any]

# A hasty plan is given up once it has run for this many times what starting anew would cost.
_PATIENCE = 2
_FEWEST_CALLS = 4  # before a search; a job that has come only twice or thrice may well be over


class Runnable(Protocol):
    def run(self, operands: Sequence[Operand], settings: Settings, recorder: None = None) -> Any: ...


def quickest_call(
    planner: Planner, program: Program, operands: Sequence[Operand], request: Request, settings: Settings
) -> Runnable:
    """The call that should be first to an answer, where nobody will look at its plan."""
    if settings.limit is None:
        reuse_freed_memory()
    is_open = (request.scheduler, request.estimator, request.groups, settings.backend) == ("cost", "auto", None, "auto")
    search = partial(Call.prepare, planner, program, request=request, recorder=None)
    if is_open and is_network(program, operands, request):
        return NetworkCall(planner, program, request)
    if is_open and program.query is not None and any([operand.sparse for operand in operands]):
        schedule, hasty, searching = planner.glance(program, summaries_for(program, operands), request, settings.cache)
        if schedule is not None:
            return HastyCall(Call(planner, schedule, hasty), search, searching)
    return search(operands, settings=settings)


class HastyCall:
    """The search is made once the calls have taken as long as it will, so they take at most twice what foresight would
    have allowed: the rule for renting skis (Karlin, Manasse, Rudolph and Sleator, 1988).
    """

    def __init__(self, call: Call, search: Callable[..., Call], searching: float) -> None:
        self._run: Run = self._first
        self._call, self._search, self._searching = call, search, searching
        self._spent, self._calls = 0.0, 1
        self._better: Call | None = None

    def settled(self) -> Call | None:
        """The call that may serve from now on, once that is known. A pair has no order that a search could mend."""
        is_pair = len(self._call.schedule.operands) <= 2 and self._calls >= _FEWEST_CALLS
        return self._better or (self._call if is_pair else None)

    def run(self, operands: Sequence[Operand], settings: Settings, recorder: None = None) -> Any:
        return self._run(operands, settings)

    def replay(self, items: Items, operands: Sequence[Operand], settings: Settings) -> Replay | None:
        return self._better.replay(items, operands, settings) if self._better else None

    def _first(self, operands: Sequence[Operand], settings: Settings) -> Any:
        return metered(partial(self._tried, operands), settings)

    def _tried(self, operands: Sequence[Operand], settings: Settings) -> Any:
        """Without statistics, a join of skewed tensors can be far slower than predicted. So the run has a deadline."""
        joined = [len(operand.storage.values) for operand in operands if operand.sparse]
        starting = self._searching + sum([waiting_seconds(step.estimate) for step in self._call.schedule.steps])
        is_doubtful = len(operands) > 2 and len(joined) > 1 and sum(joined) > SKEWLESS_ENTRIES
        deadline = perf_counter() + _PATIENCE * starting if is_doubtful else None
        try:
            with orders_held():
                result = self._call.run(operands, settings._replace(deadline=deadline, once=True))
            self._run = self._again
            return result
        except (PastDeadline, MemoryLimitError) as error:
            forget(error)
        if settings.gauge:
            settings.gauge.restart()
        self._better = self._search(operands, settings=settings)
        self._run = self._better.run
        return self._run(operands, settings)

    def _again(self, operands: Sequence[Operand], settings: Settings) -> Any:
        started = perf_counter()
        if self._spent < self._searching or self._calls < _FEWEST_CALLS:
            try:
                result = self._call.run(operands, settings)
                self._spent, self._calls = self._spent + perf_counter() - started, self._calls + 1
                return result
            except MemoryLimitError as error:
                forget(error)
        better = self._search(operands, settings=settings)
        self._run = partial(self._changing_over, better)
        return better.run(operands, settings._replace(repeated=True))

    def _changing_over(self, better: Call, operands: Sequence[Operand], settings: Settings) -> Any:
        """The old plan has its kernels, so it serves while the new one's are compiled."""
        if has_orders() and settings.limit is None:
            return self._call.run(operands, settings)
        self._run, self._better = better.run, better
        return better.run(operands, settings)
