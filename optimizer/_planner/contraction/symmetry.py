"""Finding the steps of an einsum that need visit only one order of some indices."""

from collections.abc import Sequence
from dataclasses import replace

from optimizer._formats.levels import Levels
from optimizer._plan.nest import MOST_LOOPS
from optimizer._plan.orbits import orbits_in
from optimizer._plan.schedule import Access, Step
from optimizer._planner.contraction.problem import Problem


def with_orbits(problem: Problem, steps: Sequence[Step]) -> tuple[Step, ...]:
    def identify(access: Access) -> tuple[object, bool]:
        leaf = problem.leaves[access.tensor] if access.tensor < len(problem.leaves) else None
        return (leaf.summary, leaf.symmetric and len(set(access.axes)) == 2) if leaf else (access.tensor, False)

    return tuple([replace(step, orbits=found) if (found := orbits_in(step, identify)) else step for step in steps])


def has_orbits(problem: Problem) -> bool:
    """Whether it would have any as one step."""
    if not any([leaf.symmetric for leaf in problem.leaves]) or len(problem.query.sizes) > MOST_LOOPS:
        return False
    inputs = tuple([Access(n, leaf.axes, leaf.order, leaf.levels) for n, leaf in enumerate(problem.leaves)])
    whole = Step(
        inputs, tuple(range(len(problem.query.sizes))), problem.query.output, Levels(0, 0, False), "loops", "dense"
    )
    return bool(with_orbits(problem, [whole])[0].orbits)
