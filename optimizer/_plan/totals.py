"""Figures that follow from a plan's steps."""

from optimizer._logical.query import cells
from optimizer._logical.semirings import arithmetic_of
from optimizer._plan.schedule import Schedule

_OF_PRODUCTS = ("read", "constant", "cast", "multiply")


def output_nnz(schedule: Schedule, bound: bool = False) -> float:
    total = 0.0
    for result in schedule.results:
        step = schedule.step_of(result)
        filled = not result.sparse and step.gives == "sparse" and arithmetic_of(step.semiring, step.dtype).semiring.zero
        total += (
            cells(schedule.shape(step.output)) if filled else step.estimate.nnz_bound if bound else step.estimate.nnz
        )
    return total


def path_of(schedule: Schedule) -> list[tuple[int, ...]] | None:
    """opt_einsum's form: positions in a list that loses each step's inputs and gains its output at the end.

    None unless the plan is one contraction. An operand that it reads twice is listed twice.
    """
    steps, first = schedule.steps, len(schedule.operands)
    if (
        not steps
        or any([step.how for step in steps])
        or any([term.op not in _OF_PRODUCTS for step in steps for term in step.expression])
    ):
        return None
    if len(steps) > 1 and len(steps[-1].inputs) == 1 and steps[-1].loops == steps[-1].output:
        steps = steps[:-1]  # it only scales the contraction
    if any([step.gives != "part" for step in steps[:-1]]):
        return None
    groups = schedule.groups[: len(steps)]
    live = sorted(tensor for group in groups for tensor in group if tensor < first)
    path = []
    for number, group in enumerate(groups, first):
        positions = [live.index(tensor) + group[:place].count(tensor) for place, tensor in enumerate(group)]
        path.append(tuple(sorted(positions)))
        live = [tensor for position, tensor in enumerate(live) if position not in positions] + [number]
    return path
