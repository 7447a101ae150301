"""The one lowering, from any step to a loop nest.

Each factor is multiplied at the shallowest loop that binds it. Down to the last output loop, a running
product is carried inwards; below it, each loop sums into a register and hands the sum outwards.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from optimizer._codegen import frame as words
from optimizer._codegen.frame import Frame, Scratch
from optimizer._codegen.intersect import STEPS
from optimizer._codegen.ir import (
    Binary,
    Const,
    Convert,
    Count,
    Expr,
    Function,
    Leading,
    Load,
    Pack,
    Reduce,
    Type,
    type_of,
)
from optimizer._codegen.outputs import OUTPUTS
from optimizer._codegen.row_power import RowPower
from optimizer._codegen.spec import GROUP, Spec
from optimizer._codegen.traversal import Traversal
from optimizer._plan.nest import operations


class Lowered(NamedTuple):
    function: Function
    scratch: tuple[Scratch, ...]
    fills_output: bool  # every cell is stored, so the array needs no zeros first
    ordered_rows: bool
    ordered_entries: bool
    vectorises: bool
    intersects: bool


class _Product(NamedTuple):
    """Scalars and vectors are multiplied apart, so that the scalars cost one vector operation in all."""

    scalar: Expr | None = None
    vector: Expr | None = None


def lower(spec: Spec) -> Lowered:
    return _Lowering(spec).run()


class _Lowering:
    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.frame = frame = Frame(spec)
        self.code = frame.code
        self.add, self.multiply = frame.semiring.add.__name__, frame.semiring.multiply.__name__
        self.last = spec.loops - 1 - (frame.lane is not None)
        self.output_depth = max((loop for loop in spec.row or spec.output if loop != frame.lane), default=-1)
        self.bound_at = [max((loop for loop in f.loops if loop != frame.lane), default=-1) for f in spec.factors]
        wide = [frame.lane in factor.loops for factor in spec.factors]
        self.deepest_wide = max((depth for depth, w in zip(self.bound_at, wide, strict=True) if w), default=-1)
        self.operations = operations(
            [(self.bound_at[n], wide[n]) for n, factor in enumerate(spec.factors) for _ in range(factor.power)],
            self.last + 1,
            self.output_depth,
            spec.lanes,
            frame.lane not in spec.output,
        )
        only_ones = all(f.form.ones for f, depth in zip(spec.factors, self.bound_at, strict=True) if depth == self.last)
        # A sum of ones is the number of its terms.
        self.counted = (
            self.last if only_ones and self.last > self.output_depth and frame.semiring.add is np.add else None
        )
        self.output = RowPower(frame) if spec.row else OUTPUTS[spec.assembly](frame)
        self.traversal = Traversal(frame, self.counted)
        if self.counted not in self.traversal.sparse_loops:
            self.counted = None
        self.vectorises = bool(spec.row)

    def run(self) -> Lowered:
        frame, spec, traversal = self.frame, self.spec, self.traversal
        traversal.poll()
        self._outer_body(-1, _Product())
        for state in traversal.states:
            self.code.emit(Count(frame.iterations, state[STEPS]))
        for word, counter in (
            (words.FLOPS, frame.flops),
            (words.ITERATIONS, frame.iterations),
            (words.MATCHES, frame.matches),
        ):
            self.code.set(frame.tally[word], counter)
        ordered = [
            loop not in traversal.candidates or traversal.candidates[loop].ordered
            for loop in spec.output[: spec.sparse_depth]
        ]
        return Lowered(
            self.code.function("kernel", frame.parameters(self.output.parameters())),
            tuple(frame.scratch),
            self._fills_output(),
            all(ordered[:-1]),
            all(ordered[-1:]) and spec.assembly != "workspace",
            self.vectorises,
            bool(traversal.states),
        )

    def _fills_output(self) -> bool:
        if self.spec.assembly not in ("dense", "pattern") or not self.output.writes_once:
            return False
        for number, factor in enumerate(self.spec.factors):
            compressed = [loop for loop, types in zip(factor.loops, factor.form.levels, strict=False) if types]
            if number != self.spec.mask and compressed and compressed[0] <= self.output_depth:
                return False
        # The mask's own empty fibres skip no entry of the output.
        lone_mask = self.spec.mask >= 0 and sum(bool(f.form.levels) for f in self.spec.factors) == 1
        return lone_mask or not any(map(self.traversal.prunes, range(-1, self.output_depth)))

    def _outer_body(self, depth: int, scale: _Product) -> None:
        self.output.enter(depth)
        if depth == self.output_depth:
            self._write(depth, scale)
        else:
            with self.code.when(self.traversal.advance(depth)):
                self._count(depth)
                scale = self._times(scale, depth)
                if depth == self.deepest_wide and scale.vector is not None and self.frame.lane not in self.spec.output:
                    scale = _Product(self._finish(scale))
                scale = _Product(*(part and self.code.let("scale", part) for part in scale))
                with self.traversal.loop(depth + 1, self._hint(depth + 1)):
                    self._outer_body(depth + 1, scale)
        self.output.leave(depth)

    def _write(self, depth: int, scale: _Product) -> None:
        code, frame = self.code, self.frame
        if depth == self.last:
            self._count(depth)
            self.output.write(self._finish(self._times(scale, depth)))
            return
        lanes = self.spec.lanes if frame.lane in self.spec.output else 1
        cell = code.let("cell", frame.constant(frame.semiring.zero, lanes)) if self._fills_output() else None
        with code.when(self.traversal.advance(depth)):
            inner, matched = self._sum(depth + 1, self.spec.assembly not in ("dense", "pattern"), depth + 1)
            with code.when(matched):
                self._count(depth)
                value = self._finish(self._joined(self._times(scale, depth), inner))
                if cell is None:
                    self.output.write(value)
                else:
                    code.set(cell, value)
        if cell is not None:
            self.output.write(cell)

    def _sum(self, depth: int, decides_entry: bool, multiplied_above: int) -> tuple[Expr, Expr | None]:
        """The sum over this loop and those inside it, and the condition that it has a term.

        An empty sum must not be multiplied, since the other factor may be inf or NaN.
        """
        code, frame, traversal = self.code, self.frame, self.traversal
        multiplied = frame.spec.arithmetic.dtype.kind in "fc" and any(
            not factor.form.ones and (at == depth - 1 or at < multiplied_above == depth)
            for factor, at in zip(self.spec.factors, self.bound_at, strict=True)
        )
        matched = None
        if (decides_entry or multiplied) and depth <= max(traversal.sparse_loops, default=-1):
            matched = code.let("matches_before", frame.matches).differs(frame.matches)
        if depth == self.counted:
            terms = traversal.candidates[depth].stop - traversal.candidates[depth].start
            code.emit(Count(frame.matches, terms))
            code.emit(Count(frame.flops, terms * self.operations[depth]))
            return Convert(terms, Type(frame.dtype)), matched

        zero = frame.constant(frame.semiring.zero, self.spec.lanes if depth <= self.deepest_wide else 1)
        total = code.let("total", self._sum_in_groups(depth) if self.spec.grouped and depth == self.last else zero)
        with traversal.loop(depth, self._hint(depth)), code.when(traversal.advance(depth)):
            inner, has_terms = self._sum(depth + 1, False, multiplied_above) if depth < self.last else (None, None)
            with code.when(has_terms):
                self._count(depth)
                term = self._flatten(self._joined(self._times(_Product(), depth), inner))
                code.set(total, Binary(self.add, total, term))
        return total, matched

    def _sum_in_groups(self, depth: int) -> Expr:
        frame, driver = self.frame, self.traversal.candidates[depth].factor
        zero, one = (frame.constant(value, GROUP) for value in (frame.semiring.zero, frame.semiring.one))
        totals = self.code.let("totals", zero)
        with self.traversal.groups(depth) as (coordinates, remaining):
            self._count(depth)
            product = _Product()
            for number in self._multiplied(depth):
                reads = []
                for frame.coordinates[depth] in coordinates:
                    reads.append(self._read(number))
                vector = replace(reads[0], lanes=GROUP) if number == driver else Pack(tuple(reads))
                product = self._joined(product, vector)
            self.code.set(totals, Binary(self.add, totals, Leading(remaining, product.vector or one, zero)))
        return Reduce(self.add, totals)

    def _hint(self, depth: int) -> str:
        if depth < self.last or self.frame.lane is not None:
            return ""
        if depth in self.traversal.sparse_loops or (
            depth == self.output_depth and depth in self.spec.output[: self.spec.sparse_depth]
        ):
            scatters = self.spec.assembly == "workspace" or self.spec.row
            return "unroll" if scatters and depth == self.output_depth else ""
        self.vectorises = True
        return "vectorise"

    def _count(self, depth: int) -> None:
        if depth >= 0 and self.operations[depth]:
            self.code.emit(Count(self.frame.flops, Const(self.operations[depth])))

    def _times(self, product: _Product, depth: int) -> _Product:
        for number in self._multiplied(depth):
            product = self._joined(product, self._read(number))
        return product

    def _multiplied(self, depth: int) -> Iterator[int]:
        """The factors that this loop multiplies, each as often as its power."""
        for number, factor in enumerate(self.spec.factors):
            if self.bound_at[number] == depth and not factor.form.ones:
                yield from [number] * factor.power

    def _read(self, number: int) -> Load:
        frame, factor, arrays = self.frame, self.spec.factors[number], self.frame.factors[number]
        depth = len(factor.form.levels)
        subscripts = [frame.positions[number]] * bool(depth)
        subscripts += [frame.coordinates[loop] for loop in factor.loops[depth:] if loop != frame.lane]
        strides: list[Expr | int] = list(arrays.strides)
        if factor.form.unit_stride or depth == len(factor.loops) > 0:
            strides[-1] = 1
        terms = [subscript * stride for subscript, stride in zip(subscripts, strides, strict=False)]
        offset = sum(terms[1:], terms[0]) if terms else Const(0)
        return Load(arrays.values, offset, self.spec.lanes if frame.lane in factor.loops else 1)

    def _joined(self, product: _Product, value: Expr | None) -> _Product:
        if value is None:
            return product
        scalar, vector = product
        if type_of(value).lanes > 1:
            return _Product(scalar, value if vector is None else Binary(self.multiply, vector, value))
        return _Product(value if scalar is None else Binary(self.multiply, scalar, value), vector)

    def _flatten(self, product: _Product) -> Expr:
        scalar, vector = product
        if scalar is not None and vector is not None:
            return Binary(self.multiply, scalar, vector)
        return scalar or vector or self.frame.constant(self.frame.semiring.one)

    def _finish(self, product: _Product) -> Expr:
        if product.vector is not None and self.frame.lane not in self.spec.output:
            product = self._joined(_Product(product.scalar), Reduce(self.add, product.vector))
        return self._flatten(product)
