"""Lowering of a sparse product that is never stored: its readers take each row at once, from a workspace."""

from collections.abc import Sequence

from optimizer._codegen.frame import Frame
from optimizer._codegen.ir import (
    INDEX,
    Buffer,
    Convert,
    Count,
    Expr,
    Var,
    converted,
)
from optimizer._codegen.outputs import Output
from optimizer._codegen.readers import Readers, State
from optimizer._codegen.selections import Best
from optimizer._plan.expression import cost_of
from optimizer._plan.temporaries import SWEEP_RATIO

# Readers that cost so many additions make the empty cells of a sweep dear, so it needs a fuller row.
_DEAR, _DEAR_SWEEP_RATIO = 6, 2


class RowTemporary(Output):
    """Terms are added into a dense row, which is then read and cleared in one pass.

    Nothing marks the cells that were reached: a cell that is met again has been cleared, and is no entry.
    """

    def __init__(self, frame: Frame) -> None:
        super().__init__(frame)
        code, self.readers = self.code, Readers(frame, self.spec.sink.output[-1])
        self.writes_once = False
        self.axis, self.row_depth = self.spec.sink.output[-1], len(self.spec.sink.output) - 2
        self.sums = frame.allocate(Buffer("row", self.spec.sink.accumulator, True), "axis", self.axis, zeroed=True)
        self.reached = frame.allocate(Buffer("reached", "int32"), "axis", self.axis)
        self.entries, self.diagonal, self.terms = (code.let(name, 0) for name in ("entries", "diagonal", "terms"))
        cost = sum([cost_of(term) for reader in self.spec.readers for term in reader.terms])
        cost += _DEAR * any([reader.selection for reader in self.spec.readers])  # its branch rules out vectors
        self.sweep_ratio = SWEEP_RATIO if cost < _DEAR else _DEAR_SWEEP_RATIO
        # `reached` is a ring. It wraps only in a row with so many terms that the whole row is swept.
        self.ring = code.let("ring", 0)
        with code.repeat((self.ring + 1) * self.sweep_ratio < frame.sizes[self.axis]):
            code.set(self.ring, self.ring * 2 + 1)

    def parameters(self) -> list[Var | Buffer]:
        return list(self.readers.outputs)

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
        totals = self.readers.open()
        for best in [state for state in totals if isinstance(state, Best)]:
            best.offer_unstored(size, lambda cell: converted(self.sums[cell], frame.dtype).equals(frame.constant(0)))
        added = [totals]
        if self.spec.mirrored:
            size, alone = frame.coordinates[0], self.readers.open()
            added += totals, alone
            code.emit(Count(self.diagonal, self._drain(size, alone)))
        with code.when(size <= self.terms * self.sweep_ratio), code.loop("cell", 0, size, "interleave") as cell:
            self._drain(cell, totals)
        with code.when(self.terms * self.sweep_ratio < size), code.loop("term", 0, self.terms, "unroll") as term:
            self._drain(code.let("cell", self.reached[term]), totals)
        self.readers.close(*added)
        code.set(self.terms, 0)

    def _drain(self, cell: Expr, totals: Sequence[State]) -> Expr:
        """Returns 1 if the cell held an entry, or else 0."""
        code, frame = self.code, self.frame
        entry = code.let("entry", converted(self.sums[cell], frame.dtype))
        code.set(self.sums[cell], frame.constant(0))
        held = code.let("held", entry.differs(frame.constant(0)))
        self.readers.take(cell, entry, held, totals)
        code.emit(Count(self.entries, Convert(held, INDEX.name)))
        return Convert(held, INDEX.name)
