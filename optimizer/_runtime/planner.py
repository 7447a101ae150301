"""What a run asks of the planner when it has to plan again. The runtime knows nothing more of the cost model."""

from collections.abc import Collection, Sequence
from typing import Protocol

from optimizer._logical.program import Program
from optimizer._logical.query import Query
from optimizer._plan.request import Cargo, Holding, Machines, Request
from optimizer._plan.schedule import Schedule
from optimizer._stats.summary import Summary

Phases = dict[str, float] | None


class Planner(Protocol):
    def plan(
        self,
        program: Program,
        summaries: Sequence[Summary],
        request: Request,
        cache: bool,
        exact: bool,
        phases: Phases = None,
    ) -> Schedule: ...

    def glance(
        self, program: Program, summaries: Sequence[Summary], request: Request, cache: bool
    ) -> tuple[Schedule | None, Request, float]: ...

    def plan_within(
        self,
        program: Program,
        summaries: Sequence[Summary],
        request: Request,
        holdings: Sequence[Holding],
        limit: float,
        cache: bool,
        exact: bool,
        phases: Phases = None,
    ) -> Schedule: ...

    def tree(self, query: Query) -> Sequence[tuple[int, ...]]: ...

    def fit(self, schedule: Schedule, holdings: Sequence[Holding], limit: float, threads: int) -> Schedule: ...

    def result_bytes(self, schedule: Schedule) -> float: ...

    def grid(
        self, schedule: Schedule, indices: Collection[int], cargo: Sequence[Cargo], machines: Machines, fetched: bool
    ) -> tuple[dict[int, int], float]: ...
