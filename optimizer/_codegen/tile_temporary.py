"""Lowering of a dense sum over pairs of rows, such as a thin matrix product or a table of distances.

The loops are those of Goto and van de Geijn (ACM TOMS 34, 2008). A panel of the second side's rows is packed so that
they lie along vectors, and a few rows of the first side meet it in registers. The tile that results is read at once,
from the innermost cache, by the steps that it is for.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from optimizer._codegen import frame as words
from optimizer._codegen.frame import Frame
from optimizer._codegen.ir import Buffer, Const, Count, Expr, Function, Load, Return, Var, binary, combined
from optimizer._codegen.readers import Readers
from optimizer._codegen.terms import Terms
from optimizer._plan.expression import cost_of, product_terms
from optimizer._plan.temporaries import MOST_PAIRED

_ROW, _COLUMN, _SUMMED = range(3)
_TILE_COLUMNS = 256
# The rows whose sums fill the vector registers. Anything but a product needs some of those for its terms.
_ROWS_OF_PRODUCT, _ROWS_OF_EXPRESSION = 6, 4


@cache
def _sum_bytes() -> int:
    """Of one row's sums: four registers of AVX-512, which has twice as many, or two of AVX2."""
    found = np.show_config(mode="dicts")["SIMD Extensions"]
    return (
        256 if any("AVX512" in name or name == "X86_V4" for name in found.get("found", []) + found["baseline"]) else 64
    )


class TileTemporary:
    def __init__(self, frame: Frame) -> None:
        self._frame, self._code, spec = frame, frame.code, frame.spec
        own = [number for number, factor in enumerate(spec.factors) for _ in range(factor.power)]
        self._terms = spec.sink.terms or product_terms(own, frame.dtype, frame.semiring.name)
        self._rows = _ROWS_OF_EXPRESSION if spec.sink.terms else _ROWS_OF_PRODUCT
        self._lanes = _sum_bytes() // max(np.dtype(term.dtype).itemsize for term in self._terms)
        self._tile = frame.allocate(Buffer("tile", frame.dtype, True), self._rows * _TILE_COLUMNS, _COLUMN)
        read = dict.fromkeys([term.input for term in self._terms if term.input is not None])
        # A panel has room for one vector's columns even of the longest sum.
        self._panel_cells = MOST_PAIRED * 64
        self._panels = {
            number: frame.allocate(
                Buffer(f"a{number}_panel", spec.factors[number].dtype, True), self._panel_cells, _COLUMN
            )
            for number in read
            if _COLUMN in spec.factors[number].loops
        }

    def function(self) -> Function:
        frame, code = self._frame, self._code
        columns, summed = frame.sizes[_COLUMN], frame.sizes[_SUMMED]
        width = code.let(
            "width", binary("minimum", binary("/", self._panel_cells, summed) & -self._lanes, _TILE_COLUMNS)
        )
        first = code.let("first", 0)
        with code.repeat(first < (frame.stop if frame.spec.mirrored else columns)):
            with code.when(frame.halt[0].differs(0)):
                code.emit(Return(Const(words.HALTED)))
            count = code.let("count", binary("minimum", width, columns - first))
            self._pack(first, count)
            start = binary("maximum", frame.start, first) if frame.spec.mirrored else frame.start
            with code.loop("top", start, frame.stop, step=self._rows) as top:
                self._fill(top, count)
                self._read(top, first, count)
            code.emit(Count(frame.iterations, (frame.stop - start) * count * summed))
            code.set(first, first + width)
        cells = (frame.stop - frame.start) * columns
        code.set(frame.tally[words.FLOPS], frame.iterations * (1 + sum([cost_of(term) > 0 for term in self._terms])))
        code.set(frame.tally[words.ITERATIONS], frame.iterations)
        code.set(frame.tally[words.MATCHES], cells)
        return code.function("kernel", frame.parameters(list(Readers(frame, _COLUMN).outputs)))

    def _pack(self, first: Expr, count: Expr) -> None:
        """The last column is repeated to fill a vector."""
        frame, code, lanes = self._frame, self._code, self._lanes
        with code.loop("column", 0, (count + (lanes - 1)) & -lanes) as column:
            frame.coordinates[_COLUMN] = code.let("x1", first + binary("minimum", column, count - 1))
            start = code.let("start_of_column", (column & -lanes) * frame.sizes[_SUMMED] + (column & lanes - 1))
            with code.loop("x2", 0, frame.sizes[_SUMMED]) as frame.coordinates[_SUMMED]:
                for number, panel in self._panels.items():
                    code.set(panel[start + frame.coordinates[_SUMMED] * lanes], frame.read(number))

    def _fill(self, top: Expr, count: Expr) -> None:
        """The last row is repeated to fill the tile."""
        frame, code, lanes = self._frame, self._code, self._lanes
        rows = [code.let("x0", binary("minimum", top + row, frame.stop - 1)) for row in range(self._rows)]
        with code.loop("column", 0, count, step=lanes) as column:
            sums: list[Var] = [code.let("sum", frame.constant(frame.semiring.zero, lanes)) for _ in rows]
            with code.loop("x2", 0, frame.sizes[_SUMMED]) as frame.coordinates[_SUMMED]:
                at = column * frame.sizes[_SUMMED] + frame.coordinates[_SUMMED] * lanes
                packed = {number: code.let("packed", Load(panel, at, lanes)) for number, panel in self._panels.items()}
                for frame.coordinates[_ROW], total in zip(rows, sums, strict=True):
                    term = Terms(frame, self._terms).of(packed)
                    code.set(total, combined(frame.semiring.add.__name__, total, term))
            for row, total in enumerate(sums):
                code.set(Load(self._tile, column + row * _TILE_COLUMNS, lanes), total)

    def _read(self, top: Expr, first: Expr, count: Expr) -> None:
        frame, code = self._frame, self._code
        with code.loop("x0", top, binary("minimum", top + self._rows, frame.stop)) as row:
            cells = code.let("row", (row - top) * _TILE_COLUMNS)
            self._read_along(_COLUMN, row, cells, first, count)
            if frame.spec.mirrored:
                with code.when(first + count <= row):
                    self._read_along(_ROW, row, cells, first, count)

    def _read_along(self, axis: int, row: Expr, cells: Expr, first: Expr, count: Expr) -> None:
        """Below the diagonal of a symmetric product, a row of the tile is also a part of a column."""
        frame, code = self._frame, self._code

        def entries(take: Callable[[Expr], None]) -> None:
            with code.loop("column", 0, count, "interleave") as column:
                frame.coordinates[axis] = code.let(f"x{axis}", first + column)
                take(self._tile[cells + column])

        frame.coordinates[_ROW + _COLUMN - axis] = row
        Readers(frame, axis).take_run(entries)
