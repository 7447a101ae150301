"""Finding the steps of an einsum that symmetry spares some work, and pricing what is left."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from optimizer._formats.levels import Levels
from optimizer._logical.query import mask_of
from optimizer._plan.matmul import THICK
from optimizer._plan.nest import MOST_LOOPS
from optimizer._plan.orbits import can_rank, mirror_in, orbits_in, orders_of
from optimizer._plan.schedule import Access, Step
from optimizer._plan.temporaries import is_pairwise
from optimizer._planner.contraction.candidate import Candidate
from optimizer._planner.contraction.nest_cost import NestCost
from optimizer._planner.contraction.problem import Problem

# Checking the guards and weighing the output take as long as starting so many steps, as timed on the karate club.
_STEPS_PER_ORBITS = 10
_SAVED_BY_SYRK = 0.4  # of a Gram matrix's time: half of the arithmetic, less a guess for copying the triangle
# Half of a matrix leads to the hubs, whose whole rows are then searched. This is from diamonds in social graphs.
_MIXED_SLOWDOWN = 1.8
# Relabelling by degree saved 0 to 41% on cliques in graphs of 0.2 to 10 million entries, and this at the median.
_RANKED_SAVING = 0.12


def _identify(problem: Problem, access: Access) -> tuple[object, bool]:
    leaf = problem.leaves[access.tensor] if access.tensor < len(problem.leaves) else None
    return (leaf.summary, leaf.symmetric and len(set(access.axes)) == 2) if leaf else (access.tensor, False)


def with_orbits(problem: Problem, steps: Sequence[Step]) -> tuple[Step, ...]:
    identify = partial(_identify, problem)
    return tuple([replace(step, orbits=found) if (found := orbits_in(step, identify)) else step for step in steps])


def has_symmetry(problem: Problem) -> bool:
    """Whether it would have any as one step."""
    may_mirror = problem.shares_operands and len(problem.query.output) > 1 and any([x.depth for x in problem.leaves])
    if not (may_mirror or any([leaf.symmetric for leaf in problem.leaves])) or len(problem.query.sizes) > MOST_LOOPS:
        return False
    inputs = tuple([Access(n, leaf.axes, leaf.order, leaf.levels) for n, leaf in enumerate(problem.leaves)])
    whole = Step(
        inputs, tuple(range(len(problem.query.sizes))), problem.query.output, Levels(0, 0, False), "loops", "dense"
    )
    identify = partial(_identify, problem)
    return bool(orbits_in(whole, identify) or (may_mirror and mirror_in(whole, identify)))


def in_one_order(candidate: Candidate, step: Step) -> tuple[Step, float]:
    """The estimated step as it runs on its orbits, and one call's share of the conversions that this adds."""
    problem, whole, ordered = candidate.problem, step.estimate, mask_of(step.orbits[0])
    matrix = next((node for node in candidate.inputs if node.symmetric and not node.mask & ~ordered), None)
    if matrix is None:  # a cached plan, on a matrix that is not symmetric
        return replace(step, orbits=(), ranked=False), 0.0
    unit, share = problem.constants, 1 / orders_of(step.orbits)
    is_mixed = any([node.depth > 1 and node.mask & ~ordered for node in candidate.inputs])
    seconds = whole.seconds * share * (_MIXED_SLOWDOWN if is_mixed else 1)
    converting, ranking = matrix.stored * unit.transpose, matrix.stored * unit.sort
    # Dense tensors are relabelled in every call.
    cells = sum([node.stored for node in candidate.inputs if not node.depth])
    saved = seconds * _RANKED_SAVING * (not is_mixed) - cells * unit.transpose
    ranked = saved > ranking * matrix.weight and can_rank(step, partial(_identify, problem))
    converting += ranking * ranked
    estimate = replace(
        whole,
        flops=whole.flops * share,
        reference_seconds=whole.reference_seconds * share,
        seconds=seconds - saved * ranked + _STEPS_PER_ORBITS * unit.step,
        conversion_seconds=whole.conversion_seconds + converting,
    )
    return replace(step, ranked=ranked, estimate=estimate), converting * matrix.weight


def halved(candidate: Candidate, step: Step, nest: NestCost | None) -> Step:
    """The estimated step with its mirror, if copying half of the output is cheaper than computing it."""
    problem, whole, unit = candidate.problem, step.estimate, candidate.problem.constants
    # A sparse product that others read may never be stored, and is then halved by its fusion.
    is_stored = step.assembly == "dense" or (candidate.final and not problem.contraction.blocks)
    mirror = mirror_in(step, partial(_identify, problem)) if is_stored and problem.shares_operands else ()
    saved = 0.0
    if mirror and nest is None:
        is_gram = (
            len(step.output) == 2 and problem.uses_blas and problem.cells[candidate.mask & ~candidate.kept] >= THICK
        )
        saved = _SAVED_BY_SYRK * (whole.seconds - _STEPS_PER_ORBITS * unit.step) * (is_gram and step.kernel == "matmul")
    elif mirror and nest and not is_pairwise(step, problem.query.sizes):
        depth = step.loops.index(mirror[1])
        if depth < len(step.loops) - nest.in_lanes:
            entering = min(nest.tuples[depth] * 2 * unit.fibre / (nest.serial + nest.iterations[-1] * unit.touch), 1.0)
            copying = whole.stored * (unit.sort if step.sparse_part else unit.copy / 2)
            saved = whole.seconds * (1 - entering) / 2 - copying - _STEPS_PER_ORBITS * unit.step
    if saved <= 0 or problem.request.scheduler == "default":
        return replace(step, mirror=()) if step.mirror else step
    return replace(step, mirror=mirror, estimate=replace(whole, flops=whole.flops / 2, seconds=whole.seconds - saved))
