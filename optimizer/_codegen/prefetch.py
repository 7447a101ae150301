"""Asking early for the rows that a sparse loop will gather, since the processor cannot guess their addresses."""

import numpy as np

from optimizer._codegen.frame import Arrays, Frame
from optimizer._codegen.ir import Expr, Prefetch, binary
from optimizer._codegen.spec import Factor

_LINE = 64
# Rows are asked for about this many cache lines ahead, but within these numbers of entries.
_LINES_AHEAD = 64
_NEAREST, _FARTHEST = 8, 24
# Short rows in main memory are asked for this many times as early, and only into the second cache, which can wait for
# more lines at once than the first. On an Ice Lake Xeon that saved 5 to 14%, and nothing on rows of eight lines.
_FROM_MEMORY = 4
_OFFSETS_OF_SHORT_ROW = 5  # four lines, and one more for a row that does not start on a line
MOST_AHEAD = _FROM_MEMORY * _FARTHEST  # the farthest entry whose coordinate is read
# Once a longer row has been started, the hardware fetches the rest of it.
_LINES_OF_LONG_ROW = 4


def prefetch(frame: Frame, depth: int, driver: int, at: Expr) -> None:
    """The loop at `depth` stands at position `at` of the factor `driver`."""
    arrays, own_level = frame.factors[driver], frame.spec.factors[driver].loops.index(depth)
    level, entries = arrays.levels[own_level], arrays.entries
    # Only then is the level's length known, which is the number of entries.
    if not _is_flat_below(frame.spec.factors[driver], own_level):
        return
    assert level is not None and entries is not None

    def ahead(distance: int) -> Expr:
        """Fibres lie end to end, so looking past the end of one finds the coordinates of the next."""
        return frame.code.let("ahead", level[1][binary("minimum", at + distance, entries - 1)])

    for factor, own in zip(frame.spec.factors, frame.factors, strict=True):
        if not (factor.form.large and len(factor.loops) > 1 and factor.loops[0] == depth < min(factor.loops[1:])):
            continue
        if not own.levels and factor.form.unit_stride:
            offsets = _lines_of_row(frame, factor)
            distance = min(max(_LINES_AHEAD // len(offsets), _NEAREST), _FARTHEST)
            is_far = factor.form.vast and factor.loops[1] == frame.lane and len(offsets) <= _OFFSETS_OF_SHORT_ROW
            row = ahead(distance * _FROM_MEMORY if is_far else distance) * own.strides[0]
            for offset in offsets:
                frame.code.emit(Prefetch(own.values[row + offset], cache=2 if is_far else 1))
        elif own.levels[:1] == [None] and factor.role == "drives" and _is_flat_below(factor, 1):
            _prefetch_fibre(frame, factor, own, ahead(_NEAREST), ahead(2 * _NEAREST))


def _is_flat_below(factor: Factor, level: int) -> bool:
    """Whether a position on this level is also that on each lower one."""
    return set(range(level + 1, len(factor.form.levels))) <= set(factor.form.singles)


def _lines_of_row(frame: Frame, factor: Factor) -> list[int]:
    step = max(_LINE // np.dtype(factor.dtype).itemsize, 1)
    cells = frame.spec.lanes if factor.loops[1] == frame.lane else _LINES_OF_LONG_ROW * step * (len(factor.loops) - 1)
    return sorted({*range(0, cells, step), cells - 1})


def _prefetch_fibre(frame: Frame, factor: Factor, own: Arrays, near: Expr, far: Expr) -> None:
    """Where a fibre starts is itself a gather, so it is asked for earlier still."""
    assert own.levels[1] is not None
    pos, columns = own.levels[1][0], [level[1] for level in own.levels[1:] if level]
    if 1 in factor.form.singles:
        start, wanted = far, [crd[far] for crd in columns]
    else:
        start = frame.code.let("ahead", pos[near])
        wanted = [
            pos[far],
            *[crd[start + n * _LINE // np.dtype(crd.dtype).itemsize] for crd in columns for n in (0, 1)],
        ]
    for load in wanted if factor.form.ones or len(own.strides) > 1 else [*wanted, own.values[start]]:
        frame.code.emit(Prefetch(load))
