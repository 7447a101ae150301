"""The step of a transform. It has nothing to choose, so it is only priced."""

import math
from collections.abc import Sequence

from optimizer._formats.levels import dense_levels, sparse_levels
from optimizer._logical.listing import name_of
from optimizer._logical.nodes import How
from optimizer._logical.query import Indices, cells
from optimizer._logical.transforms import TRANSFORMS
from optimizer._plan.request import Request
from optimizer._plan.schedule import Access, Estimate, Step
from optimizer._planner import constants
from optimizer._planner.contraction.conversion_cost import reading
from optimizer._planner.contraction.pricing import Priced
from optimizer._planner.contraction.problem import Contraction, Problem, Reading
from optimizer._stats.estimators import Uniform
from optimizer._stats.summary import Summary


def transform_step(
    whole: Contraction, how: How, orders: Sequence[Indices], summaries: Sequence[Summary], request: Request
) -> Priced:
    """`whole` has the indices of each argument, and `orders` the order in which each is read."""
    query, row, unit = whole.query, TRANSFORMS[how.name], constants.current()
    # A strict request reads no dense vector as a sparse one, which only a product may do.
    leaves = Problem(whole, summaries, request._replace(strict=True), Uniform, unit)
    inputs, converting, serial = [], 0.0, 0.0
    for number, (leaf, order) in enumerate(zip(leaves.leaves, orders, strict=True)):
        own = reading(leaves, leaf, order) if leaf.depth else Reading(order, leaf.levels)
        inputs.append(Access(number, leaf.axes, *own[:3]))
        converting += own.seconds * leaf.weight
        serial += leaf.stored * (
            unit.transpose * (2 if row.moves else 0.4) if leaf.depth else row.cost * unit.value / 2
        )
    given = sum([summary.stored for summary in summaries])
    stored, levels = cells(query.shape(query.output)), dense_levels(len(query.output))
    if whole.sparse:
        stored = cells(query.shape(query.output[:-1])) if row.marks else math.inf
        stored = min(stored, given * min(stored / (sum([cells(summary.shape) for summary in summaries]) or 1), 1.0))
        levels = sparse_levels(query.sizes[query.output[0]], len(query.output), stored)
    step = Step(
        tuple(inputs),
        tuple(dict.fromkeys([*query.output, *[index for order in orders for index in order]])),
        *(query.output, levels, "transform", "append" if whole.sparse else "dense"),
        dtype=name_of(whole.dtype),
        gives="sparse" if whole.sparse else "dense",
        how=how,
    )
    size = 0.0 if step.is_view else stored * (leaves.dtype.itemsize + 4 * whole.sparse)
    seconds = unit.step * (3 + 10 * whole.sparse) + size * unit.fresh_byte
    seconds += serial if row.moves else unit.on_threads(serial, request.threads)
    estimate = Estimate(stored, 0.0, stored, size, 0.0 if row.moves else given, seconds, converting, 0.0, seconds)
    return Priced((step.estimated(estimate),), seconds + converting)
