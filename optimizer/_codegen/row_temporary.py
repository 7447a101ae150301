"""Lowering of a sparse product that is never stored: each row is held in a workspace, and its readers take it at once."""

from collections.abc import Sequence

from optimizer._codegen.frame import Frame
from optimizer._codegen.ir import (
    INDEX,
    Buffer,
    Const,
    Convert,
    Count,
    Expr,
    Load,
    Select,
    Type,
    Var,
    combined,
    converted,
)
from optimizer._codegen.outputs import Output
from optimizer._codegen.spec import Sink
from optimizer._codegen.terms import Terms
from optimizer._plan.rows import SWEEP_RATIO


class RowTemporary(Output):
    """Terms are added into a dense row, which is then read and cleared in one pass.

    Nothing marks the cells that were reached: a cell that is met again has been cleared, and is no entry.
    """

    def __init__(self, frame: Frame) -> None:
        super().__init__(frame)
        code, self.readers = self.code, self.spec.readers
        self.writes_once = False
        self.outputs = [Buffer(f"out{number}", reader.stored, True) for number, reader in enumerate(self.readers)]
        self.axis, self.row_depth = self.spec.sink.output[-1], len(self.spec.sink.output) - 2
        self.sums = frame.allocate(Buffer("row", self.spec.sink.accumulator, True), "axis", self.axis, zeroed=True)
        self.reached = frame.allocate(Buffer("reached", "int32"), "axis", self.axis)
        self.entries, self.diagonal, self.terms = (code.let(name, 0) for name in ("entries", "diagonal", "terms"))
        # `reached` is a ring. It wraps only in a row with so many terms that the whole row is swept.
        self.ring = code.let("ring", 0)
        with code.repeat((self.ring + 1) * SWEEP_RATIO < frame.sizes[self.axis]):
            code.set(self.ring, self.ring * 2 + 1)

    def parameters(self) -> list[Var | Buffer]:
        return list(self.outputs)

    def write(self, value: Expr) -> None:
        code, coordinate = self.code, self.frame.coordinates[self.axis]
        code.set(self.sums[coordinate], self._add(self.sums[coordinate], value))
        code.set(self.reached[self.terms & self.ring], coordinate)
        code.set(self.terms, self.terms + 1)

    def leave(self, depth: int) -> None:
        if depth == self.row_depth:
            self._close_row()
        if depth == -1:
            self.code.set(self.frame.matches, self.entries * 2 - self.diagonal if self.spec.mirrored else self.entries)

    def _close_row(self) -> None:
        code, frame = self.code, self.frame
        size: Expr = frame.sizes[self.axis]
        if self.spec.mirrored:
            size, alone = frame.coordinates[0], self._totals()
            code.emit(Count(self.diagonal, self._drain(size, alone)))
        totals = self._totals()
        with code.when(size <= self.terms * SWEEP_RATIO), code.loop("cell", 0, size, "vectorise") as cell:
            self._drain(cell, totals)
        with code.when(self.terms * SWEEP_RATIO < size), code.loop("term", 0, self.terms, "unroll") as term:
            self._drain(code.let("cell", self.reached[term]), totals)
        for number, reader in enumerate(self.readers):
            total = totals[number]
            if self.axis not in reader.output:
                self._give(number, _sum(reader, total, total, alone[number]) if self.spec.mirrored else total)
        code.set(self.terms, 0)

    def _totals(self) -> list[Var]:
        return [self.code.let("total", Const(r.arithmetic.semiring.zero, Type(r.accumulator))) for r in self.readers]

    def _drain(self, cell: Expr, totals: Sequence[Var]) -> Expr:
        """Returns 1 if the cell held an entry, or else 0."""
        code, frame = self.code, self.frame
        frame.coordinates[self.axis] = cell
        entry = code.let("entry", converted(self.sums[cell], frame.dtype))
        code.set(self.sums[cell], frame.constant(0))
        held = code.let("held", entry.differs(frame.constant(0)))
        for number, reader in enumerate(self.readers):
            semiring, dtype = reader.arithmetic
            value = Select(held, Terms(frame, reader.terms).of_entry(entry), Const(semiring.zero, Type(dtype.name)))
            if self.axis in reader.output:
                self._give(number, value)
            else:
                code.set(totals[number], _sum(reader, totals[number], value))
        code.emit(Count(self.entries, Convert(held, INDEX.name)))
        return Convert(held, INDEX.name)

    def _give(self, number: int, value: Expr) -> None:
        frame, reader = self.frame, self.readers[number]
        offset: Expr = Const(0)
        for place, loop in enumerate(reader.output):
            offset = offset * frame.sizes[loop] + frame.coordinates[loop] if place else frame.coordinates[loop]
        cell = Load(self.outputs[number], offset)
        self.code.set(cell, _sum(reader, cell, value))


def _sum(reader: Sink, total: Expr, *values: Expr) -> Expr:
    for value in values:
        total = combined(reader.arithmetic.semiring.add.__name__, total, value)
    return total
