"""Getting a plan, through the plan cache."""

import math
from collections.abc import Sequence
from dataclasses import replace
from time import perf_counter
from typing import NamedTuple

from optimizer._api.limits import refusal
from optimizer._cache import Cache
from optimizer._logical.query import HUGE, Query
from optimizer._plan.schedule import Schedule, Step
from optimizer._planner import constants
from optimizer._planner.contraction.planner import describe, estimator_name, make_plan
from optimizer._planner.contraction.problem import Request
from optimizer._planner.fitting import Limit, fit, patience_seconds
from optimizer._planner.footprint import Footprint, Holding
from optimizer._runtime.executable import Executable
from optimizer._runtime.task import Recorder
from optimizer._stats.summary import Summary


class Decision(NamedTuple):
    """Its estimates belong to the statistics that it was first made for, and only guide slicing and buffers."""

    executable: Executable
    rivals: list[tuple[Step, ...]]


DECISIONS: Cache[Decision] = Cache(512)
_MOST_FUSED_LOOPS = 16
# Other orders are tried only if slicing the best one makes it slower than this.
_SLIGHTLY_SLOWER = 1.25


def decide(
    query: Query, summaries: Sequence[Summary], request: Request, cache: bool, recorder: Recorder | None = None
) -> tuple[Decision, bool]:
    """The decision, and whether it was made just now. One that is predicted to break the request's limit is refused."""
    if not isinstance(limit := request.roomy_bytes, Limit):
        return _search(query, summaries, request, cache, recorder)
    holdings = [Holding(_stored(summary)) for summary in summaries]
    decision = decide_within(query, summaries, holdings, request, limit, cache, recorder, exact=True)
    if decision.executable.schedule.peak_bytes > limit:
        raise refusal(decision.executable.schedule, limit, holdings)
    return decision, True


def without_limit(request: Request) -> Request:
    if isinstance(request.roomy_bytes, Limit):
        return request._replace(roomy_bytes=Request._field_defaults["roomy_bytes"])
    return request


def decide_within(
    query: Query,
    summaries: Sequence[Summary],
    holdings: Sequence[Holding],
    request: Request,
    limit: float,
    cache: bool,
    recorder: Recorder | None = None,
    exact: bool = False,
) -> Decision:
    """The quickest that fits of the best plan, a plan that shuns large tensors, and one fused step, each sliced.

    If `exact`, a cached plan's estimates are redone from these statistics.
    """
    request = without_limit(request)
    requests = [request]
    if request.scheduler != "default":
        requests.append(request._replace(roomy_bytes=float(limit) / 4))
    if request.groups is None and len(query.inputs) > 2 and len(query.sizes) <= _MOST_FUSED_LOOPS:
        requests.append(request._replace(groups=(tuple(range(len(query.inputs))),)))
    found: list[tuple[Decision, Schedule]] = []
    for variant in requests:
        decision, fresh = _search(query, summaries, variant, cache, recorder)
        schedule = decision.executable.schedule
        if exact and not fresh:
            schedule = describe(query, summaries, variant, schedule, decision.rivals, False)
        found.append((decision, fit(schedule, holdings, limit, request.threads)))
        if len(found) == 1:
            unlimited = schedule.seconds
            if Footprint(schedule, holdings).result_bytes > limit:
                break
        if any(f.peak_bytes <= limit and f.seconds <= _SLIGHTLY_SLOWER * unlimited + 1e-3 for _, f in found):
            break
    patience = patience_seconds(unlimited)
    decision, fitted = min(
        found, key=lambda pair: (pair[1].seconds > patience, max(pair[1].peak_bytes, limit), pair[1].seconds)
    )
    return Decision(decision.executable.resliced(fitted), decision.rivals)


def _stored(summary: Summary) -> float:
    return summary.nnz if summary.sparse else min(math.prod(summary.shape), HUGE)


def _search(
    query: Query, summaries: Sequence[Summary], request: Request, cache: bool, recorder: Recorder | None
) -> tuple[Decision, bool]:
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
