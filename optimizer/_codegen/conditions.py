"""A nest's condition, a conjunct at a time: each is tested in the first loop that binds it, or bounds that loop."""

import functools
import operator
from collections.abc import Iterator
from typing import NamedTuple

from optimizer._codegen.frame import Frame
from optimizer._codegen.ir import FLAG, INDEX, Convert, Expr, binary
from optimizer._codegen.terms import Terms
from optimizer._plan.expression import comparisons, conjuncts

# For a comparison and the side that the inner loop is on: how far above the outer coordinate it starts and stops.
_REACH = {
    ("less", 0): (None, 0),
    ("less", 1): (1, None),
    ("less_equal", 0): (None, 1),
    ("less_equal", 1): (0, None),
    ("equal", 0): (0, 1),
    ("equal", 1): (0, 1),
}


class Bound(NamedTuple):
    """A loop visits the coordinates from `low` up to `high`."""

    low: Expr | None
    high: Expr | None


class Conditions:
    def __init__(self, frame: Frame, terms: Terms) -> None:
        spec, self._frame, self._terms = frame.spec, frame, terms
        self._untested = conjuncts(spec.sink.terms, spec.when)
        self._compared = comparisons(spec.sink.terms, spec.when)
        self.depth = max([terms.depths[number] for number in self._untested], default=-1)

    def bounds(self, loop: int, known: int) -> Iterator[Bound]:
        """By the loops down to the depth `known`. The caller must apply them, since they will not be tested."""
        frame = self._frame
        for number, (name, *pair) in self._compared.items():
            factors = [frame.spec.factors[each] for each in pair]
            if number not in self._untested or not all([factor.form.counts_up for factor in factors]):
                continue
            for side in (0, 1):
                if factors[side].loops == (loop,) and factors[1 - side].loops[0] <= known and (name, side) in _REACH:
                    self._untested.remove(number)
                    # In a block, each axis counts from its own start.
                    own, other = (Convert(frame.factors[pair[n]].values[0], INDEX.name) for n in (side, 1 - side))
                    level = frame.code.let("level", frame.coordinates[factors[1 - side].loops[0]] + other - own)
                    yield Bound(*[None if reach is None else level + reach for reach in _REACH[name, side]])

    def narrowed(self, loop: int, start: Expr, stop: Expr) -> tuple[Expr, Expr]:
        """The range of a loop over a whole axis."""
        for low, high in self.bounds(loop, loop - 1):
            start = start if low is None else self._frame.code.let("first", binary("maximum", start, low))
            stop = self._frame.code.let("last", binary("maximum", start, binary("minimum", stop, high or stop)))
        return start, stop

    def test(self, depth: int) -> Expr | None:
        due = [self._terms.values[number] for number in self._untested if self._terms.depths[number] == depth]
        return functools.reduce(operator.and_, [Convert(value, FLAG.name) for value in due]) if due else None
