"""Reading a large matrix in bands, so that a step's accesses to dense tensors stay in the cache.

A band holds the entries for a range of the output, in order of their other coordinate. The range then stays in a core's
own cache while the tensors along that other index stream by. This is the layout of compressed sparse blocks (Buluç,
Fineman, Frigo, Gilbert and Leiserson, SPAA 2009), with blocks as wide as the matrix.
"""

from dataclasses import replace
from typing import NamedTuple

from optimizer._formats.levels import Levels
from optimizer._plan.schedule import Step


class Banding(NamedTuple):
    place: int  # of the matrix among the inputs
    cut: int  # the index that is cut into bands
    swept: int  # the matrix's other index


def banding_of(step: Step) -> Banding | None:
    """None unless the step's outer loops go through a single matrix, and its output is dense."""
    places = [place for place, access in enumerate(step.inputs) if access.levels.depth]
    if step.kernel != "loops" or step.assembly != "dense" or step.when is not None or len(places) != 1:
        return None
    matrix = step.inputs[places[0]]
    if (
        matrix.role != "drives"
        or len(matrix.axes) != 2
        or matrix.sparse_part != step.loops[:2]
        or matrix.levels.depth != 2
    ):
        return None
    cut, swept = matrix.order[::-1] if matrix.order[1] in step.output else matrix.order
    return None if swept in step.output else Banding(places[0], cut, swept)


def in_bands(step: Step, banding: Banding, index: int) -> Step:
    """The same step with one more loop outside, on `index`, which numbers the bands."""
    order = index, banding.swept, banding.cut
    inputs = list(step.inputs)
    inputs[banding.place] = replace(inputs[banding.place], axes=order, order=order, levels=Levels(3, 0, True))
    return replace(step, inputs=tuple(inputs), loops=(*order, *step.loops[2:]), band=0)
