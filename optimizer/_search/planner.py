"""From a query and statistics to a plan, with effort in proportion to the predicted run time."""

from collections.abc import Sequence
from dataclasses import replace

from optimizer._plan.explain import outline
from optimizer._plan.schedule import Estimate, Rejected, Schedule, Step
from optimizer._query.query import Query
from optimizer._search import constants
from optimizer._search.default import default_choices
from optimizer._search.pricing import price, steps_of, with_bounds
from optimizer._search.problem import Problem, Request
from optimizer._search.schedulers import search
from optimizer._statistics.estimators import ESTIMATORS, Chain, Norms, Sampled
from optimizer._statistics.summary import Summary

SCHEDULERS = ("cost", "greedy", "default")
_FINALISTS = 3
# With `auto`, samples may take this share of the predicted run time, and are not begun for less than this.
_SAMPLING_SHARE = 0.1
_LEAST_SAMPLING = 0.02


def make_plan(query: Query, summaries: Sequence[Summary], request: Request) -> tuple[Schedule, list[tuple[Step, ...]]]:
    """The chosen plan, without bounds, and the steps of the best plans that lost."""
    name = estimator_name(summaries, request)
    problem = Problem(query, summaries, request, ESTIMATORS[name][0], constants.current())
    if request.scheduler == "default":
        return price(_refined(problem, name, 0.0), steps_of(problem, default_choices(problem)), name), []

    found = search(problem)[:_FINALISTS]
    refined = _refined(problem, name, found[0].seconds)
    finalists = [steps_of(problem, partial.choices) for partial in found]
    best = first = price(refined, finalists[0], name)
    # Each finalist keeps its price relative to the favourite, unless better estimates could overturn that.
    priced = [first]
    for steps, partial in zip(finalists[1:], found[1:], strict=True):
        if refined is not problem and partial.seconds < 1.2 * first.seconds > _LEAST_SAMPLING:
            priced.append(price(refined, steps, name))
            best = min(best, priced[-1], key=lambda schedule: schedule.seconds)
        else:
            estimated = [
                replace(step, estimate=Estimate(flops=c.flops()))
                for step, c in zip(steps, partial.choices, strict=True)
            ]
            seconds = first.seconds * partial.seconds / found[0].seconds
            priced.append(replace(first, steps=tuple(estimated), seconds=seconds))
    rivals = [steps for steps, schedule in zip(finalists, priced, strict=True) if schedule is not best]
    return replace(best, rejected=_rejected([schedule for schedule in priced if schedule is not best])), rivals


def bare(steps: Sequence[Step]) -> tuple[Step, ...]:
    """The decisions alone."""
    return tuple(Step(s.inputs, s.loops, s.output, s.levels, s.kernel, s.assembly) for s in steps)


def describe(
    query: Query,
    summaries: Sequence[Summary],
    request: Request,
    schedule: Schedule,
    rivals: Sequence[tuple[Step, ...]],
    fresh: bool,
) -> Schedule:
    """Add the bounds, which running does not need. Unless `fresh`, the estimates are redone too."""
    name = estimator_name(summaries, request)
    problem = Problem(query, summaries, request, ESTIMATORS[name][0], constants.current())
    if not fresh:
        refined = _refined(problem, name, schedule.seconds)
        rejected = _rejected([price(refined, steps, name) for steps in rivals])
        schedule = replace(price(refined, schedule.steps, name), rejected=rejected)
    return with_bounds(problem, schedule, Norms if name == "norms" else Chain)


def _rejected(schedules: list[Schedule]) -> tuple[Rejected, ...]:
    return tuple(Rejected(outline(s), s.flops, s.seconds) for s in sorted(schedules, key=lambda s: s.seconds))


def estimator_name(summaries: Sequence[Summary], request: Request) -> str:
    if request.estimator != "auto":
        return request.estimator
    sparse = [summary for summary in summaries if summary.sparse]
    if all(summary.source is None for summary in sparse):
        return "sketch" if any(summary.degrees for summary in sparse) else "uniform"
    # A scan would cost more than a query that only passes once over one matrix.
    single_pass = len(sparse) == 1 and len(sparse[0].shape) <= 2 and len(summaries) <= 2
    return "uniform" if single_pass else "sketch"


def _refined(problem: Problem, name: str, seconds: float) -> Problem:
    """The problem under the estimator that has the last word, if that is worth its cost."""
    searching, refining = ESTIMATORS[name]
    automatic = problem.request.estimator == "auto"
    if refining is searching or (automatic and seconds * _SAMPLING_SHARE < _LEAST_SAMPLING):
        return problem
    if refining is Sampled and all(summary.source is None for summary in problem.summaries):
        return problem
    refined = Problem(problem.query, problem.summaries, problem.request, refining, problem.constants)
    if automatic and isinstance(refined.estimator, Sampled):
        refined.estimator.allow(seconds * _SAMPLING_SHARE)
    return refined
