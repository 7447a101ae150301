"""From a query and statistics to a plan, with effort in proportion to the predicted run time."""

from collections.abc import Sequence
from dataclasses import replace

from optimizer._plan.explain import outline
from optimizer._plan.schedule import Rejected, Schedule, Step
from optimizer._query.query import Query
from optimizer._search import constants, elimination, networks
from optimizer._search.choices import Chooser
from optimizer._search.default import default_choices
from optimizer._search.elimination import State
from optimizer._search.pricing import price, steps_of, with_bounds
from optimizer._search.problem import Problem, Request
from optimizer._statistics.estimators import ESTIMATORS, Chain, Norms
from optimizer._statistics.summary import Summary

SCHEDULERS = ("cost", "greedy", "default")
# Beyond these, orders come from libraries instead of our own search.
_MOST_DENSE_OPERANDS = 5
_MOST_INDICES = 24
_MOST_OPERANDS = 150
# The search may take about a tenth of the predicted run time, within these limits, in units of work.
_WORK_PER_SECOND = 30_000
_WORK_PER_OPERAND = 250
_MOST_WORK = 300_000
# With `auto`, plans predicted to take less than this are not worth sampling for.
_WORTH_SAMPLING = 0.02
_FINALISTS = 4


def make_plan(query: Query, summaries: Sequence[Summary], request: Request) -> tuple[Schedule, list[tuple[Step, ...]]]:
    """The chosen plan, without bounds, and the steps of the best plans that lost."""
    name = estimator_name(summaries, request)
    problem = Problem(query, summaries, request, ESTIMATORS[name][0], constants.current())
    if request.scheduler == "default":
        finalists = [steps_of(problem, default_choices(problem))]
        return price(_refined(problem, name, 0.0), finalists[0], name), []

    states = _search(problem)
    finalists = list(dict.fromkeys(steps_of(problem, state.history) for state in states[: 2 * _FINALISTS]))
    del finalists[_FINALISTS:]
    refined = _refined(problem, name, states[0].seconds)
    best = price(refined, finalists[0], name)
    if refined is not problem and best.seconds > _WORTH_SAMPLING:
        # Better estimates may overturn a close call, or show that the favourite was misjudged.
        for steps, state in zip(finalists[1:], states[1:], strict=False):
            if (
                state.seconds < 1.5 * best.seconds
                and (rival := price(refined, steps, name)).seconds < 0.9 * best.seconds
            ):
                best = rival
    return best, [steps for steps in finalists if steps != bare(best.steps)]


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
    """Add what people read but running does not need. Unless `fresh`, the estimates are redone too."""
    name = estimator_name(summaries, request)
    problem = Problem(query, summaries, request, ESTIMATORS[name][0], constants.current())
    if not fresh:
        schedule = price(_refined(problem, name, schedule.seconds), schedule.steps, name)
    rejected = [price(problem, steps, name) for steps in rivals]
    return replace(
        with_bounds(problem, schedule, Norms if name == "norms" else Chain),
        rejected=tuple(Rejected(outline(r), r.flops, r.seconds) for r in sorted(rejected, key=lambda r: r.seconds)),
    )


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
    searching, refining = ESTIMATORS[name]
    sampling_is_futile = name == "sketch" and all(summary.source is None for summary in problem.summaries)
    if (
        refining is searching
        or sampling_is_futile
        or (problem.request.estimator == "auto" and seconds < _WORTH_SAMPLING)
    ):
        return problem
    return Problem(problem.query, problem.summaries, problem.request, refining, problem.constants)


def _search(problem: Problem) -> list[State]:
    query, request = problem.query, problem.request
    thorough = request.scheduler == "cost"
    operands = len(query.inputs)
    large = len(query.sizes) > _MOST_INDICES or operands > _MOST_OPERANDS
    chooser = Chooser(problem, orders=1, beam=1) if large else Chooser(problem)
    if request.groups is not None:
        return [elimination.follow(chooser, request.groups, 1 if large else 6)]
    sparse_operands = sum(bool(node.depth) for node in problem.leaves)
    if operands > _MOST_DENSE_OPERANDS and not sparse_operands:
        return [elimination.follow(chooser, networks.dense_tree(query, thorough), 1 if large else 4)]
    if large:
        states = [elimination.eliminate_in_order(chooser, networks.elimination_order(query))]
        if thorough and operands > 2 * sparse_operands:
            states.append(elimination.follow(chooser, networks.dense_tree(query, thorough), 1))
        return sorted(states, key=lambda state: state.seconds)

    first = elimination.greedy(chooser)
    if not thorough:
        return [first]
    budget = min(max(first.seconds * _WORK_PER_SECOND, operands * _WORK_PER_OPERAND), _MOST_WORK)
    return elimination.improve(chooser, [first], problem.work + budget)
