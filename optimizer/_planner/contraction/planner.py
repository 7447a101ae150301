"""From an einsum and statistics to its steps, with effort in proportion to the predicted run time."""

from collections.abc import Sequence
from math import inf

from optimizer._plan.request import Request
from optimizer._plan.schedule import Estimate, Step
from optimizer._planner import constants
from optimizer._planner.contraction.choices import Chooser
from optimizer._planner.contraction.default import default_choices
from optimizer._planner.contraction.physical import Partial, realise
from optimizer._planner.contraction.pricing import Priced, price, steps_of, with_bounds
from optimizer._planner.contraction.problem import Choice, Contraction, Problem
from optimizer._planner.contraction.schedulers import search
from optimizer._planner.contraction.symmetry import has_symmetry, with_orbits
from optimizer._planner.contraction.width import refuse_if_too_wide
from optimizer._stats.estimators import ESTIMATORS, Chain, Norms, Sampled
from optimizer._stats.summary import SKEWLESS_ENTRIES, Summary

_FINALISTS = 3
# With `auto`, samples may take this share of the predicted run time, and are not begun for less than this.
_SAMPLING_SHARE = 0.1
_LEAST_SAMPLING = 0.02
_DEEP_JOIN = 5
_DEEP_JOIN_SAMPLING = 0.04
_MISJUDGED = 3
# Of more tensors than this, none is scanned if they average fewer entries: each scan would outlast a step.
_MOST_SCANNED = 16
_SLIGHT_ENTRIES = 30_000
_WORTH_A_SECOND_OPINION = 1e-3


def best_plans(contraction: Contraction, summaries: Sequence[Summary], request: Request) -> list[Priced]:
    """The chosen plan, without bounds, then the best of those that lost."""
    refuse_if_too_wide(contraction.query)
    name = estimator_name(summaries, request)
    problem = Problem(contraction, summaries, request, ESTIMATORS[name][0], constants.current())
    if request.scheduler == "default":
        return [_Judge(problem, name, 0.0, ()).price(steps_of(problem, default_choices(problem)))]

    found = search(problem)[:_FINALISTS]
    finalists = [steps_of(problem, partial.choices) for partial in found]
    judge = _Judge(problem, name, found[0].seconds, finalists[0])
    priced = {finalists[0]: judge.price(finalists[0], found[0].choices)}
    best = first = priced[finalists[0]]
    if judge.refines and first.seconds > max(_MISJUDGED * found[0].seconds, _WORTH_A_SECOND_OPINION):
        # Correlations that the sketch cannot see mislead it on every plan alike. The chain bound errs the other way.
        wary = Problem(contraction, summaries, request, Chain, problem.constants)
        finalists.append(steps_of(wary, search(wary, first.seconds)[0].choices))
        priced[finalists[-1]] = priced.get(finalists[-1]) or judge.price(finalists[-1])
        best = min(priced.values(), key=lambda plan: plan.seconds)
    for steps, partial in zip(finalists[1:], found[1:], strict=False):
        if steps in priced:
            continue
        if judge.refines and partial.seconds < 1.2 * best.seconds > _WORTH_A_SECOND_OPINION:
            priced[steps] = judge.price(steps)
            best = min(best, priced[steps], key=lambda plan: plan.seconds)
        else:
            priced[steps] = _in_proportion(first, steps, partial, partial.seconds / found[0].seconds)
    if not request.hasty and has_symmetry(problem):
        rivals = [best.steps]
        if len(best.steps) > 1 and request.groups is None:
            rivals.append(steps_of(problem, realise(Chooser(problem), [problem.all_leaves], 1)[0].choices))
        for steps in [with_orbits(problem, rival) for rival in rivals]:
            if steps != best.steps and (len(steps) == 1 or any([step.orbits for step in steps])):
                rival = judge.price(steps)
                if any([step.uses_symmetry for step in rival.steps]):
                    priced[steps] = rival
                    best = min(best, rival, key=lambda plan: plan.seconds)
    return [best, *(plan for plan in priced.values() if plan is not best)]


def _in_proportion(favourite: Priced, steps: tuple[Step, ...], partial: Partial, ratio: float) -> Priced:
    """A loser priced from the search's own figures, which is enough to show it."""
    signatures = [choice.result.signature or number for number, choice in enumerate(partial.choices)]
    counted = [
        step.estimated(Estimate(flops=choice.flops() * (signatures[number] not in signatures[:number])))
        for number, (step, choice) in enumerate(zip(steps, partial.choices, strict=True))
    ]
    return Priced(tuple(counted), favourite.seconds * ratio)


def described(
    contraction: Contraction, summaries: Sequence[Summary], request: Request, plans: Sequence[Priced], fresh: bool
) -> list[Priced]:
    """Gives the first plan its bounds, which running does not need. Unless `fresh`, all estimates are redone too."""
    name = estimator_name(summaries, request)
    if not fresh:
        problem = Problem(contraction, summaries, request, ESTIMATORS[name][0], constants.current())
        judge = _Judge(problem, name, plans[0].seconds, plans[0].steps)
        plans = [judge.price(plan.steps) for plan in plans]
    bounding = Problem(contraction, summaries, request, Norms if name == "norms" else Chain, constants.current())
    return [with_bounds(bounding, plans[0]), *plans[1:]]


def estimator_name(summaries: Sequence[Summary], request: Request) -> str:
    if request.estimator != "auto":
        return request.estimator
    sparse = [summary for summary in summaries if summary.sparse]
    if all(summary.source is None for summary in sparse):
        return "sketch" if any(summary.degrees for summary in sparse) else "uniform"
    # A scan would cost more than a query that only passes once over one matrix.
    single_pass = len(sparse) == 1 and len(sparse[0].shape) <= 2 and len(summaries) <= 2
    tensors = [summary.nnz for summary in set(sparse) if len(summary.shape) > 1]
    is_network = len(tensors) > _MOST_SCANNED and sum(tensors) < _SLIGHT_ENTRIES * len(tensors)
    return "uniform" if single_pass or is_network else "sketch"


def _sampling_seconds(problem: Problem, seconds: float, steps: Sequence[Step]) -> float:
    """What `auto` may spend on samples for one plan."""
    deep = any(len(step.loops) >= _DEEP_JOIN <= sum(a.levels.depth > 0 for a in step.inputs) for step in steps)
    # A sketch of a deep join can be orders of magnitude too low, so its own prediction is no guide.
    if deep and sum(summary.nnz for summary in problem.summaries if summary.sparse) > SKEWLESS_ENTRIES:
        return max(seconds * _SAMPLING_SHARE, _DEEP_JOIN_SAMPLING)
    return seconds * _SAMPLING_SHARE


class _Judge:
    """Prices plans under the estimator that has the last word, if that is worth its cost for the favourite."""

    def __init__(self, problem: Problem, name: str, seconds: float, favourite: Sequence[Step]) -> None:
        searching, refining = ESTIMATORS[name]
        self._allowed = _sampling_seconds(problem, seconds, favourite) if problem.request.estimator == "auto" else inf
        futile = refining is Sampled and all(summary.source is None for summary in problem.summaries)
        self.refines = refining is not searching and not futile and self._allowed >= _LEAST_SAMPLING
        if self.refines:
            problem = Problem(problem.contraction, problem.summaries, problem.request, refining, problem.constants)
        self._problem = problem

    def price(self, steps: Sequence[Step], choices: Sequence[Choice] = ()) -> Priced:
        if isinstance(self._problem.estimator, Sampled):
            self._problem.estimator.allow(self._allowed)
        return price(self._problem, steps, choices)
