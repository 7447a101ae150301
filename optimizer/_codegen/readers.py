"""Lowering of the steps that read a temporary: each takes a row's entries as they come, and fills its own output."""

from collections.abc import Sequence

from optimizer._codegen.frame import Frame
from optimizer._codegen.ir import Buffer, Const, Expr, Load, Select, Type, Var, combined
from optimizer._codegen.spec import ROW, Sink
from optimizer._codegen.terms import Terms


class Readers:
    def __init__(self, frame: Frame, axis: int) -> None:
        """`axis` is the loop along which entries come."""
        self._frame = frame
        self._sinks = frame.spec.readers
        self.axis = axis
        self.outputs = [Buffer(f"out{number}", sink.stored, True) for number, sink in enumerate(self._sinks)]

    def totals(self) -> list[Var]:
        code = self._frame.code
        return [code.let("total", Const(s.arithmetic.semiring.zero, Type(s.accumulator))) for s in self._sinks]

    def take(self, cell: Expr, entry: Expr, held: Expr | None, totals: Sequence[Var]) -> None:
        """The cell counts only if it is `held`."""
        frame = self._frame
        frame.coordinates[self.axis] = cell
        for number, sink in enumerate(self._sinks):
            value = Terms(frame, sink.terms).of({ROW: entry})
            if held is not None:
                value = Select(held, value, Const(sink.arithmetic.semiring.zero, Type(sink.arithmetic.dtype.name)))
            if self.axis in sink.output:
                self._give(number, value)
            else:
                frame.code.set(totals[number], _sum(sink, totals[number], value))

    def close(self, *totals: Sequence[Var]) -> None:
        """Add each of these to the outputs."""
        for number, sink in enumerate(self._sinks):
            if self.axis not in sink.output:
                self._give(number, _sum(sink, *[each[number] for each in totals]))

    def _give(self, number: int, value: Expr) -> None:
        frame, sink = self._frame, self._sinks[number]
        offset: Expr = Const(0)
        for place, loop in enumerate(sink.output):
            offset = offset * frame.sizes[loop] + frame.coordinates[loop] if place else frame.coordinates[loop]
        cell = Load(self.outputs[number], offset)
        frame.code.set(cell, value if len(sink.output) == len(frame.spec.sink.output) else _sum(sink, cell, value))


def _sum(sink: Sink, total: Expr, *values: Expr) -> Expr:
    for value in values:
        total = combined(sink.arithmetic.semiring.add.__name__, total, value)
    return total
