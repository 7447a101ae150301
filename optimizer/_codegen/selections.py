"""Lowering of argmax, argmin and top-k as readers of a temporary. The state is each row's best cells so far, in order.

A row has a spare slot after them, which takes whatever drops out. NaN is the best value, and of equals the first is.
"""

from collections.abc import Callable

import numpy as np

from optimizer._codegen.frame import Frame
from optimizer._codegen.ir import FLAG, Apply, Buffer, Const, Convert, Expr, Select, Type, binary, combined
from optimizer._codegen.log_sums import Pass
from optimizer._codegen.spec import Sink

NOWHERE = 2**63 - 1  # the position in a slot that is still empty


class Best:
    """It is made where a row, or a part of one, begins."""

    def __init__(self, frame: Frame, sink: Sink, values: Buffer, positions: Buffer, row: Expr) -> None:
        assert sink.selection is not None
        self._frame, self._code, self._sink, self._kept = frame, frame.code, sink, sink.selection.kept
        self._fill = sink.selection.fill
        self._values, self._positions = values, positions
        self._worse = "less" if sink.arithmetic.semiring.add is np.maximum else "greater"
        self._first = frame.code.let("slots", row * (self._kept + 1))
        self._bar = frame.code.let("bar", values[self._first + (self._kept - 1)])

    def offer(self, value: Expr, cell: Expr, held: Expr | None = None) -> None:
        code, values, positions = self._code, self._values, self._positions
        with code.when(self._may_count(value) & held if held else self._may_count(value)):
            at = code.let("slot", self._first + self._kept)
            above = binary("maximum", at - 1, self._first)
            with code.repeat((self._first < at) & self._beats(value, cell, values[above], positions[above])):
                code.set(values[at], values[at - 1])
                code.set(positions[at], positions[at - 1])
                code.set(at, at - 1)
            code.set(values[at], value)
            code.set(positions[at], cell)
            code.set(self._bar, values[self._first + (self._kept - 1)])

    def offer_unstored(self, size: Expr, is_unstored: Callable[[Expr], Expr]) -> None:
        """They are all equal, so only the first few can count."""
        code = self._code
        cell, found = code.let("cell", 0), code.let("unstored", 0)
        with code.repeat((found < self._kept) & (cell < size)):
            with code.when(is_unstored(cell)):
                self.offer(code.let("fill", self._frame.read(self._fill)), cell)
                code.set(found, found + 1)
            code.set(cell, cell + 1)

    def offer_all(self, each: Pass, cell: Callable[[], Expr]) -> None:
        """A dense run of cells, which vector code first tells whether any of them counts."""
        code, (semiring, dtype) = self._code, self._sink.arithmetic
        best = code.let("best", Const(semiring.zero, Type(dtype.name)))
        each(lambda value: code.set(best, combined(semiring.add.__name__, best, value)))
        with code.when(self._may_count(best)):
            if self._kept > 1:
                each(lambda value: self.offer(value, cell()))
                return
            first = code.let("first", NOWHERE)

            def find(value: Expr) -> None:
                is_best = _holds("equal", value, best) | _holds("not_equal", value, value)
                code.set(first, binary("minimum", first, Select(is_best, cell(), Const(NOWHERE))))

            each(find)
            self.offer(best, first)

    def _may_count(self, value: Expr) -> Expr:
        return _negated(_holds(self._worse, value, self._bar))

    def _beats(self, value: Expr, cell: Expr, other: Expr, its_cell: Expr) -> Expr:
        is_nan, its_nan = _holds("not_equal", value, value), _holds("not_equal", other, other)
        ties = _holds("equal", value, other) | (is_nan & its_nan)
        return _holds(self._worse, other, value) | (is_nan & _negated(its_nan)) | (ties & (cell < its_cell))


def _holds(comparison: str, left: Expr, right: Expr) -> Expr:
    return Convert(Apply(comparison, (left, right), "bool"), FLAG.name)


def _negated(flag: Expr) -> Expr:
    return binary("^", flag, Const(1, FLAG))
