"""Giving an einsum's steps their estimates, from the statistics at hand."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

from optimizer._logical.listing import name_of
from optimizer._logical.query import HUGE, mask_of
from optimizer._plan.schedule import Access, Estimate, Gives, Step
from optimizer._planner.contraction.bands import with_bands
from optimizer._planner.contraction.candidate import Candidate
from optimizer._planner.contraction.conversion_cost import export_seconds
from optimizer._planner.contraction.matmul_cost import matmul_cost
from optimizer._planner.contraction.nest_cost import NestCost, stored_bytes
from optimizer._planner.contraction.problem import Choice, Node, Problem, Reading
from optimizer._planner.contraction.symmetry import halved, in_one_order
from optimizer._stats.estimators.base import union


class Priced(NamedTuple):
    steps: tuple[Step, ...]
    seconds: float

    @property
    def flops(self) -> float:
        return sum(step.estimate.flops for step in self.steps)


def steps_of(problem: Problem, choices: Sequence[Choice]) -> tuple[Step, ...]:
    tensors = {node.leaves: number for number, node in enumerate(problem.leaves)}
    steps = []
    for number, choice in enumerate(choices, len(tensors)):
        inputs = tuple(
            Access(tensors[node.leaves], node.axes, reading.order, reading.levels, reading.conversion)
            for node, reading in zip(choice.inputs, choice.readings, strict=True)
        )
        result = choice.result
        layout = inputs, choice.loops, result.order, result.levels, choice.kernel, choice.assembly
        gives: Gives = "part" if choice is not choices[-1] else "sparse" if problem.sparse_result else "dense"
        steps.append(
            Step(*layout, dtype=name_of(problem.contraction.dtype), semiring=problem.semiring.name, gives=gives)
        )
        tensors[result.leaves] = number
    return tuple(steps)


def price(problem: Problem, steps: Sequence[Step], choices: Sequence[Choice] = ()) -> Priced:
    """Everything but the bounds, which `with_bounds` adds. `choices` are the search's own, if it made these steps."""
    known = {choice.inputs: choice.cost for choice in choices if isinstance(choice.cost, NestCost)}
    nodes = list(problem.leaves)
    nonzeros = _Nonzeros(problem)
    done: set[Hashable] = set()  # the steps and conversions that need not be done twice
    priced: list[Step] = []
    seconds = 0.0
    for step in steps:
        nest = known.get(inputs := tuple([nodes[access.tensor] for access in step.inputs]))
        candidate = nest.candidate if nest else Candidate(problem, inputs, mask_of(step.output))
        if step.kernel == "loops":
            nest = nest or NestCost(candidate, step.loops, [access.order for access in step.inputs])
        readings, result, figures = _price_step(candidate, step, nest)
        if result.signature is not None and result.signature in done:
            figures = {"flops": 0.0, "seconds": 0.0}
        done.add(result.signature)
        if step.assembly == "dense" and step.loops == candidate.inputs[0].order and candidate.is_row_power:
            first = min(access.tensor for access in step.inputs) - len(problem.leaves)
            if (whole := priced[first].estimate).seconds > (saving := candidate.inputs[0].saving):
                share = 0.5 if not step.output and _is_gram(problem, priced[first]) else 1.0
                fused = replace(
                    whole, seconds=(whole.seconds - saving) * (0.2 + 0.8 * share), flops=whole.flops * share
                )
                priced[first] = priced[first].estimated(fused)
                seconds -= whole.seconds - fused.seconds
                figures.update(seconds=0.0, flops=figures["flops"] * share)
        converting = 0.0
        for node, reading in zip(candidate.inputs, readings, strict=True):
            conversion = node.summary or node, tuple(map(reading.order.index, node.axes))
            if reading.conversion and conversion not in done:
                done.add(conversion)
                converting += reading.seconds
                seconds += reading.seconds * node.weight
        estimate = Estimate(
            nonzeros.after(step, candidate), stored=result.stored, conversion_seconds=converting, **figures
        )
        step, shared = step.estimated(estimate), 0.0
        if step.orbits:
            step, shared = in_one_order(candidate, step)
        elif problem.shares_operands and len(step.output) > 1:
            step = halved(candidate, step, nest)
        elif nest:
            step, shared = with_bands(step, nest)
        seconds += step.estimate.seconds + shared
        priced.append(step)
        nodes.append(result)

    seconds += problem.constants.handover * (len(steps) - 1)
    return Priced(tuple(priced), seconds + export_seconds(problem, nodes[-1], priced[-1].estimate.nnz))


def _is_gram(problem: Problem, step: Step) -> bool:
    """Whether the step multiplies a sparse matrix by its own transpose."""
    if len(step.inputs) != 2 or len(step.loops) != 3 or any(a.tensor >= len(problem.leaves) for a in step.inputs):
        return False
    one, other = (problem.summaries[access.tensor] for access in step.inputs)
    if one is not other or not all(len(a.sparse_part) == 2 and step.loops[1] in a.axes for a in step.inputs):
        return False
    return one.symmetric or len({access.axes.index(step.loops[1]) for access in step.inputs}) == 1


def _price_step(
    candidate: Candidate, step: Step, nest: NestCost | None
) -> tuple[Sequence[Reading], Node, dict[str, float]]:
    """The figures are fields of an `Estimate`."""
    problem = candidate.problem
    readings: Sequence[Reading]
    if nest is None:
        readings = [Reading(node.order, node.levels) for node in candidate.inputs]
        result = candidate.result(readings, step.loops, step.output, step.levels, step.assembly)
        cost = matmul_cost(problem, candidate.inputs[0], candidate.inputs[1], candidate.kept)
        seconds = cost.tblis_seconds if step.kernel == "tblis" else cost.seconds
        # It is compiled only as the tiles of a fusion.
        compiling = problem.constants.compile + problem.constants.compile_loop * len(step.loops)
        figures = {"flops": cost.operations, "seconds": seconds}
        figures.update(compile_seconds=compiling, reference_seconds=cost.seconds)
    else:
        readings = nest.readings
        result = candidate.result(readings, step.loops, step.output, step.levels, step.assembly)
        if result.signature is not None:
            result.saving = nest.saving(result, step.assembly)
        figures = {"flops": nest.flops(step.output), "seconds": nest.seconds(result, step.assembly)}
        figures.update(compile_seconds=nest.compile_seconds(), reference_seconds=nest.reference_seconds())
    if 0 in problem.query.shape(step.loops):
        figures["flops"] = 0.0
    figures["bytes"] = stored_bytes(problem.dtype.itemsize, result)
    if step.assembly == "pattern" and not candidate.final:
        figures["bytes"] = result.stored * problem.dtype.itemsize
    return readings, result, figures


def with_bounds(problem: Problem, priced: Priced) -> Priced:
    """The problem's estimator must give bounds."""
    bounds = _Nonzeros(problem)
    return Priced(tuple([step.bounded(bounds.after(step, None)) for step in priced.steps]), priced.seconds)


class _Nonzeros:
    """Follows where values are nonzero, which in a dense or padded tensor is not where they are stored."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._relations = [node.relation for node in problem.leaves]

    def after(self, step: Step, candidate: Candidate | None) -> float:
        inputs = [self._relations[access.tensor] for access in step.inputs]
        constraining = [relation for relation in inputs if relation is not None]
        kept = mask_of(step.output)
        relation = None
        if candidate is not None and inputs == [node.relation for node in candidate.inputs]:
            relation = candidate.aggregate
        elif constraining:
            relation = self._problem.estimator.aggregate(constraining, kept & union(constraining))
        self._relations.append(relation)
        if 0 in self._problem.query.shape(step.loops):
            return 0.0
        if relation is None:
            return self._problem.cells[kept]
        return min(
            min(relation.nnz, self._problem.cells[relation.mask]) * self._problem.cells[kept & ~relation.mask], HUGE
        )
