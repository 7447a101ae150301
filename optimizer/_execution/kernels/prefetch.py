"""Asking early for the rows that a sparse loop will gather, since the processor cannot guess their addresses."""

import numpy as np

from optimizer._execution.kernels.frame import Frame
from optimizer._execution.kernels.ir import Expr, Prefetch, binary

_LINE = 64
# In entries. Fibres lie end to end, so looking past the end of one finds the coordinates of the next.
_AHEAD = 8
# Once a longer row has been started, the hardware fetches the rest of it.
_LINES_OF_LONG_ROW = 4


def prefetch(frame: Frame, depth: int, driver: int, at: Expr) -> None:
    """The loop at `depth` stands at position `at` of the factor `driver`."""
    spec, code, arrays = frame.spec, frame.code, frame.factors[driver]
    gathered = [
        (factor, own)
        for factor, own in zip(spec.factors, frame.factors, strict=True)
        if factor.form.large and factor.form.unit_stride and not factor.form.levels
        if len(factor.loops) == 2 and factor.loops[0] == depth < factor.loops[1]
    ]
    if not gathered or spec.factors[driver].loops[len(arrays.levels) - 1] != depth:
        return
    level = arrays.levels[-1]
    assert level is not None and arrays.entries is not None
    ahead = code.let("ahead", level[1][binary("minimum", at + _AHEAD, arrays.entries - 1)])
    step = max(_LINE // np.dtype(frame.dtype).itemsize, 1)
    for factor, own in gathered:
        cells = spec.lanes if factor.loops[1] == frame.lane else _LINES_OF_LONG_ROW * step
        for offset in sorted({*range(0, cells, step), cells - 1}):
            code.emit(Prefetch(own.values[ahead * own.strides[0] + offset]))
