"""The `greedy` and `cost` schedulers: where orders come from, and how many get the full cost model."""

import math
from collections import Counter
from collections.abc import Sequence

from optimizer._logical.query import Query
from optimizer._plan.request import Request
from optimizer._planner.contraction import networks
from optimizer._planner.contraction.candidate import Candidate
from optimizer._planner.contraction.choices import Chooser
from optimizer._planner.contraction.elimination import Eliminator, Order
from optimizer._planner.contraction.physical import Partial, realise
from optimizer._planner.contraction.problem import Problem
from optimizer._planner.contraction.sequence import MOST_ALIKE, steps_in_sequence

# Beyond these, orders come from the shapes alone, which takes near linear time.
_MOST_DENSE_OPERANDS = 5
_MOST_INDICES = 24
_MOST_OPERANDS = 150
_MOST_SEARCHED_IN_HASTE = 4
# Without statistics, each index of a join may bring so many times the tuples that were expected. That is bearable for a
# few indices. The reference executor visits so many tuples in the 3 ms that two more steps would cost.
_SKEW = 4
_MOST_FUSED_IN_HASTE = 4
_TUPLES_PER_PLAN = 60_000
# Budgets are in units of work, about 5 µs each. Up to 4 operands get the first; more get the second for each.
_SMALL_QUERY_WORK = 380
_WORK_PER_OPERAND = 330
# The budget then grows to about a tenth of the predicted run time.
_WORK_PER_SECOND = 20_000
_CALLS_PER_PLAN = 3  # on `Tensor`s, which are made to be used again
_RUNS_OF_A_PLAN = 300  # one that the user holds; with fewer, some circuits took over 1.25 times cotengra's flops
_MOST_WORK_FROM_STATISTICS = 9000
_MOST_WORK = 300_000
# The rough cost may overrate an order by up to this factor.
_ROUGHNESS = 1.5
_MISJUDGED = 4
_MIRROR = 0.002


def search(problem: Problem, expected: float = math.inf) -> list[Partial]:
    """Whole plans, cheapest first. If the run is known to take `expected` seconds, higher prices buy no effort."""
    query, request = problem.query, problem.request
    thorough = request.scheduler == "cost"
    operands = len(query.inputs)
    sparse_operands = sum([bool(node.depth) for node in problem.leaves])
    large = len(query.sizes) > _MOST_INDICES or operands > _MOST_OPERANDS
    large |= operands > 2 * MOST_ALIKE < max(Counter([node.mask for node in problem.leaves]).values())
    large |= request.hasty and operands > _MOST_SEARCHED_IN_HASTE and sparse_operands == operands
    thorough &= not request.hasty or operands <= _MOST_SEARCHED_IN_HASTE
    chooser = Chooser(problem, orders=1, beam=1) if large else Chooser(problem)
    width = 1 if large or not thorough else 3
    if request.groups is not None:
        return realise(chooser, _steps(request.groups, operands), 1 if large else 6)
    if operands == 2 and not (problem.leaves[0].mask ^ problem.leaves[1].mask) & ~problem.output_mask:
        return realise(chooser, [problem.all_leaves], width)  # neither can be summed first, so there is one order
    runs = _RUNS_OF_A_PLAN if request.lasting else 1
    if operands > _MOST_DENSE_OPERANDS and not sparse_operands:
        return realise(chooser, _steps(networks.dense_tree(query, thorough, runs), operands), width)[:1]

    if large and request.hasty and _is_slight(problem):
        return realise(chooser, [problem.all_leaves], 1)
    if large:
        given = [steps_in_sequence(problem, networks.elimination_order(query))]
        if thorough and operands > 2 * sparse_operands:
            given.append(_steps(networks.dense_tree(query, thorough, runs), operands))
        return sorted([realise(chooser, steps, 1)[0] for steps in given], key=lambda plan: plan.seconds)
    eliminator = Eliminator(problem)
    greedy = eliminator.greedy()
    if not thorough or operands == 1:
        return realise(chooser, greedy.steps, width)

    def budget(seconds: float) -> float:
        return _budget(problem, min(seconds, expected))

    # Orders that compute one product and reuse it take a step more to find, and win by far when the result is small.
    reusing = problem.shares_operands and len(query.output) <= 1
    ordering = max(budget(greedy.seconds) / 2, _SMALL_QUERY_WORK * reusing)
    orders = _by_promise(eliminator.best(8 * greedy.seconds, ordering), greedy)
    plans = realise(chooser, orders[0].steps, width)
    rivals = [] if request.hasty and plans[0].seconds < _MISJUDGED * orders[0].seconds else orders[1:]
    if plans[0].seconds > _MISJUDGED * orders[0].seconds:
        # The rough cost does not see what an intermediate's layout costs, so orders with fewer of them go first.
        rivals.sort(key=lambda order: order.seconds * _MISJUDGED ** len(order.steps))
    for number, order in enumerate(rivals):
        best = plans[0].seconds
        if number and problem.work > budget(best):
            break
        promising, affordable = order.seconds < _ROUGHNESS * best, problem.work < budget(best)
        if promising and affordable:
            plans += realise(chooser, order.steps, width, 3 * best if number else math.inf)[:1]
        elif not number:
            # The runner-up is priced even when it is far behind, so that `explain` has it to show.
            distinct = promising and not math.isclose(order.seconds, orders[0].seconds, rel_tol=_MIRROR)
            plans += realise(chooser if distinct else Chooser(problem, orders=1, beam=1), order.steps, 1)[:1]
        plans.sort(key=lambda plan: plan.seconds)
    if operands > 4 and _is_live(problem) and not any(_takes(plan, greedy) for plan in plans):
        # The budget can run out on near ties before greedy's order has had its turn.
        plans += realise(chooser, greedy.steps, 1, 3 * plans[0].seconds)
    return sorted(plans, key=lambda plan: plan.seconds)


def dense_groups(query: Query, request: Request) -> list[tuple[int, ...]] | None:
    """The tree that `search` takes for dense operands, if that follows from their shapes alone."""
    if len(query.inputs) <= _MOST_DENSE_OPERANDS or request.scheduler == "default":
        return None
    return networks.dense_tree(query, request.scheduler == "cost", _RUNS_OF_A_PLAN if request.lasting else 1)


def _is_slight(problem: Problem) -> bool:
    """Whether one step can visit every tuple in less time than further steps take to plan and to start."""
    indices = len(problem.query.sizes)
    if indices > _MOST_FUSED_IN_HASTE or len(problem.leaves) > 2 * MOST_ALIKE:
        return False
    whole = Candidate(problem, problem.leaves)
    return whole.tuples(whole.mask) * _SKEW ** (indices - 1) < _TUPLES_PER_PLAN


def _takes(plan: Partial, order: Order) -> bool:
    return {choice.result.leaves for choice in plan.choices} == set(order.steps)


def _is_live(problem: Problem) -> bool:
    return any([summary.source is not None for summary in problem.summaries])


def _by_promise(orders: list[Order], greedy: Order) -> list[Order]:
    """Mirror images of an order tie with it, and seldom do better, so they wait until the others have had a turn."""
    unique = {frozenset(order.steps): order for order in (*orders, greedy)}
    ranked = sorted(unique.values(), key=lambda order: float(f"{order.seconds:.6g}"))
    mirrors = {n for n in range(1, len(ranked)) if ranked[n].seconds <= ranked[n - 1].seconds * (1 + _MIRROR)}
    return [
        order for _, order in sorted(enumerate(ranked), key=lambda pair: pair[1].seconds * (1 + (pair[0] in mirrors)))
    ]


def _budget(problem: Problem, seconds: float) -> float:
    operands = len(problem.leaves)
    live = _is_live(problem)
    if operands <= 4 and not live:
        return _SMALL_QUERY_WORK
    least = 2 * _SMALL_QUERY_WORK if operands <= 4 else min(operands * _WORK_PER_OPERAND, _MOST_WORK_FROM_STATISTICS)
    seconds *= _CALLS_PER_PLAN if problem.is_reused else 1
    return min(max(seconds * _WORK_PER_SECOND, least), _MOST_WORK if live else _MOST_WORK_FROM_STATISTICS)


def _steps(groups: Sequence[Sequence[int]], operands: int) -> tuple[int, ...]:
    leaves = [1 << number for number in range(operands)]
    for group in groups:
        leaves.append(sum([leaves[tensor] for tensor in group]))
    return tuple(leaves[operands:])
