"""Getting a plan, through the plan cache."""

from collections.abc import Sequence
from dataclasses import replace
from time import perf_counter
from typing import NamedTuple

from optimizer._cache import Cache
from optimizer._execution.executable import Executable
from optimizer._execution.task import Recorder
from optimizer._plan.schedule import Schedule, Step
from optimizer._query.query import Query
from optimizer._search import constants
from optimizer._search.planner import describe, estimator_name, make_plan
from optimizer._search.problem import Request
from optimizer._statistics.summary import Summary


class Decision(NamedTuple):
    """Its estimates belong to the statistics that it was first made for, and only guide slicing and buffers."""

    executable: Executable
    rivals: list[tuple[Step, ...]]


DECISIONS: Cache[Decision] = Cache(512)


def decide(
    query: Query, summaries: Sequence[Summary], request: Request, cache: bool, recorder: Recorder | None = None
) -> tuple[Decision, bool]:
    """The decision, and whether it was made just now."""
    started = perf_counter()
    buckets = tuple([summary.bucket for summary in summaries])
    key = query, request, buckets, tuple(map(summaries.index, summaries)), constants.current()
    decision = DECISIONS.get(key) if cache else None
    if decision is None and estimator_name(summaries, request) != "uniform":
        for summary in summaries:
            summary.gather()
    gathered = perf_counter()
    if recorder:
        recorder.phases["statistics"] += gathered - started
    if decision is not None:
        return decision, False
    schedule, rivals = make_plan(query, summaries, request)
    decision = Decision(Executable(schedule, request.strict), rivals)
    if recorder:
        recorder.phases["planning"] += perf_counter() - gathered
    return (DECISIONS.put(key, decision) if cache else decision), True


def described(
    query: Query, summaries: Sequence[Summary], request: Request, decision: Decision, fresh: bool
) -> Schedule:
    """The decision with the caller's labels, and with estimates and bounds from the statistics at hand."""
    schedule = replace(decision.executable.schedule, query=query)
    return describe(query, summaries, request, schedule, decision.rivals, fresh)
