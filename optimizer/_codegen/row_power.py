"""Lowering of a sum over a power of a product, such as the squared norm of A·B, one row of the product at a time."""

from optimizer._codegen.frame import Frame
from optimizer._codegen.ir import INDEX, Binary, Buffer, Convert, Count, Expr, Var
from optimizer._codegen.outputs import Output
from optimizer._plan.powers import SWEEP_RATIO


class RowPower(Output):
    """Terms are added into a dense row, which is then read and cleared in one pass.

    Nothing marks the cells that were reached: a cell that is met again has been cleared, and adds zero.
    """

    def __init__(self, frame: Frame) -> None:
        super().__init__(frame)
        code = self.code
        self.writes_once = False
        self.axis, self.row_depth = self.spec.row[-1], len(self.spec.row) - 2
        self.sums = frame.allocate(Buffer("row", frame.dtype, True), "axis", self.axis, zeroed=True)
        self.reached = frame.allocate(Buffer("reached", "int32"), "axis", self.axis)
        self.entries, self.diagonal, self.terms = (code.let(name, 0) for name in ("entries", "diagonal", "terms"))
        # `reached` is a ring. It wraps only in a row with so many terms that the whole row is swept.
        self.ring = code.let("ring", 0)
        with code.repeat((self.ring + 1) * SWEEP_RATIO < frame.sizes[self.axis]):
            code.set(self.ring, self.ring * 2 + 1)

    def write(self, value: Expr) -> None:
        code, coordinate = self.code, self.frame.coordinates[self.axis]
        code.set(self.sums[coordinate], self._add(self.sums[coordinate], value))
        code.set(self.reached[self.terms & self.ring], coordinate)
        code.set(self.terms, self.terms + 1)

    def leave(self, depth: int) -> None:
        if depth == self.row_depth:
            self._close_row()
        if depth == -1:
            self.code.emit(Count(self.frame.flops, self.entries * self.spec.power))
            self.code.set(self.frame.matches, self.entries * 2 - self.diagonal if self.spec.mirrored else self.entries)

    def _close_row(self) -> None:
        code, frame = self.code, self.frame
        size: Expr = frame.sizes[self.axis]
        if self.spec.mirrored:
            size, alone = frame.coordinates[0], code.let("on_diagonal", frame.constant(0))
            code.emit(Count(self.diagonal, self._drain(size, alone)))
        total = code.let("total", frame.constant(0))
        with code.when(size <= self.terms * SWEEP_RATIO), code.loop("cell", 0, size, "vectorise") as cell:
            self._drain(cell, total)
        with code.when(self.terms * SWEEP_RATIO < size), code.loop("term", 0, self.terms, "unroll") as term:
            self._drain(code.let("cell", self.reached[term]), total)
        self._accumulate(None, self._add(self._add(total, total), alone) if self.spec.mirrored else total)
        code.set(self.terms, 0)

    def _drain(self, cell: Expr, total: Var) -> Expr:
        """Returns 1 if the cell held an entry, or else 0."""
        code, zero = self.code, self.frame.constant(0)
        value = code.let("value", self.sums[cell])
        power: Expr = value
        for _ in range(self.spec.power - 1):
            power = Binary("multiply", power, value)
        code.set(total, self._add(total, power))
        code.set(self.sums[cell], zero)
        held = Convert(value.differs(zero), INDEX)
        code.emit(Count(self.entries, held))
        return held
