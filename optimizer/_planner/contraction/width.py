"""Refusing at once a query that no order can keep within the limit on a step's indices."""

from collections import defaultdict

from optimizer._errors import PlanError
from optimizer._logical.query import Query
from optimizer._plan.nest import MOST_LOOPS


def too_many_loops() -> PlanError:
    return PlanError(f"the query needs a step over more than {MOST_LOOPS} indices, which is the limit")


def refuse_if_too_wide(query: Query) -> None:
    """If each of some indices shares tensors with so many of the others, the first to be summed meets them all."""
    if len(query.sizes) <= MOST_LOOPS:
        return
    reach: dict[int, set[int]] = defaultdict(set)  # each index with its neighbours
    for axes in (*query.inputs, query.output):
        for index in axes:
            reach[index].update(axes)
    core = set(reach)
    while len(narrower := {index for index in core if len(reach[index] & core) > MOST_LOOPS}) < len(core):
        core = narrower
    if core:
        raise too_many_loops()
