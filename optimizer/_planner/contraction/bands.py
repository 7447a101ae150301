"""Whether a step should read its matrix in bands (see `_plan/bands.py`), and the price if it does."""

import math
from dataclasses import replace

from optimizer._logical.query import mask_of
from optimizer._plan.bands import banding_of
from optimizer._plan.schedule import Step
from optimizer._planner.contraction.nest_cost import LINE, NestCost

# A band's part of the output. Of 64 kB to 1 MB, this was quickest on a core with 2 MB of its own cache.
_BAND_BYTES = 1 << 19
# With less than this along the matrix's inner index, most accesses hit a core's own cache anyway.
_FEWEST_BYTES = 3 * _BAND_BYTES
# From this many bytes for each coordinate on, an access uses most of its cache line, and bands gain nothing.
_WIDEST = LINE // 2
# A matrix of 10 million entries and a million columns took this share of the time, and so many transpositions to make.
_SHARE, _TRANSPOSITIONS = 0.45, 2


def with_bands(step: Step, nest: NestCost) -> tuple[Step, float]:
    """The estimated step, in bands if that pays, and one call's share of making them."""
    problem, whole = nest.problem, step.estimate
    plain = replace(step, band=0) if step.band else step, 0.0
    if len(step.loops) < 2 or problem.cells[1 << step.loops[1]] * _WIDEST < _FEWEST_BYTES:
        return plain
    if problem.request.hasty or problem.request.scheduler == "default" or (banding := banding_of(step)) is None:
        return plain
    (matrix,), sizes = nest.candidate.sparse, problem.query.sizes

    def width(index: int) -> float:
        """The bytes of the dense tensors, the output among them, that lie at one coordinate."""
        tensors = [
            order for order in (*[a.order for a in step.inputs if not a.levels.depth], step.output) if index in order
        ]
        return sum([problem.cells[mask_of(order) & ~(1 << index)] for order in tensors]) * problem.dtype.itemsize

    inner = step.loops[1]
    if not (matrix.summary and matrix.summary.kept) or max(map(width, step.loops[:2])) > _WIDEST:
        return plain
    if width(inner) * sizes[inner] < _FEWEST_BYTES:
        return plain
    rounds = math.ceil(sizes[banding.cut] * max(width(banding.cut), 1) / _BAND_BYTES / problem.request.threads)
    bands = rounds * problem.request.threads
    # Each band sweeps the other index. The fewer entries it has for each line of that, the less is gained.
    swept = min(bands * sizes[banding.swept] * width(banding.swept) / LINE / matrix.stored, 1.0)
    saved = whole.seconds * (1 - _SHARE) * (matrix.summary.scatter - swept / 2)
    converting = matrix.stored * problem.constants.transpose * (_TRANSPOSITIONS + (banding.cut == inner))
    if saved <= converting * matrix.weight:
        return plain
    estimate = replace(whole, seconds=whole.seconds - saved, conversion_seconds=whole.conversion_seconds + converting)
    return replace(step, band=-(-sizes[banding.cut] // bands), estimate=estimate), converting * matrix.weight
