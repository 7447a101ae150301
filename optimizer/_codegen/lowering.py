"""The one lowering, from any step to a loop nest.

Each factor is multiplied at the shallowest loop that binds it. Down to the last output loop, a running
product is carried inwards; below it, each loop sums into a register and hands the sum outwards.
An expression is a product of one factor, and its terms are computed at the shallowest loops that bind them.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from optimizer._codegen import frame as words
from optimizer._codegen.checks import check_rows
from optimizer._codegen.conditions import Conditions
from optimizer._codegen.frame import Frame, Scratch
from optimizer._codegen.intersect import STEPS
from optimizer._codegen.ir import (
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
    combined,
    type_of,
)
from optimizer._codegen.log_sums import log_sum
from optimizer._codegen.outputs import output_for
from optimizer._codegen.row_temporary import RowTemporary
from optimizer._codegen.spec import GROUP, Spec
from optimizer._codegen.terms import Terms
from optimizer._codegen.tile_temporary import TileTemporary
from optimizer._codegen.traversal import Traversal
from optimizer._logical.listing import number_in
from optimizer._logical.semirings import OR_AND
from optimizer._plan.nest import operations

# A loop over a fibre is too short for vectors, unless its terms cost so many additions.
_WORTH_MASKING = 12


class Lowered(NamedTuple):
    function: Function
    scratch: tuple[Scratch, ...]
    fills_output: bool  # every cell is stored, so the array needs no zeros first
    ordered_rows: bool
    ordered_entries: bool
    vectorises: bool
    intersects: bool
    routines: tuple[Function, ...]  # whose addresses it takes


class _Multiplicand(NamedTuple):
    depth: int
    wide: bool  # it spans the lanes
    is_one: bool
    factor: int | None  # None for the expression


class _Product(NamedTuple):
    """Scalars and vectors are multiplied apart, so that the scalars cost one vector operation in all."""

    scalar: Expr | None = None
    vector: Expr | None = None


def lower(spec: Spec) -> Lowered:
    if not spec.tiled:
        return _Lowering(spec).run()
    frame = Frame(spec)
    return Lowered(TileTemporary(frame).function(), tuple(frame.scratch), False, True, True, True, False, ())


class _Lowering:
    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.frame = frame = Frame(spec)
        self.code = frame.code
        self.add, self.multiply = frame.semiring.add.__name__, frame.semiring.multiply.__name__
        self.last = spec.loops - 1 - (frame.lane is not None)
        self.keeps_lanes = frame.lane in spec.sink.output
        self.output_depth = max((loop for loop in spec.sink.output if loop != frame.lane), default=-1)
        self.terms = terms = Terms(frame, spec.sink.terms)
        self.multiplicands = self._of_expression() if spec.sink.terms else self._of_product()
        self.deepest_wide = max((each.depth for each in self.multiplicands if each.wide), default=-1)
        shape = [(each.depth, each.wide) for each in self.multiplicands]
        counts = operations(shape, self.last + 1, self.output_depth, spec.lanes, not self.keeps_lanes)
        self.operations = [a + b for a, b in zip(counts, terms.operations(self.last + 1), strict=True)]
        # A sum of ones is the number of its terms.
        only_ones = all(each.is_one for each in self.multiplicands if each.depth == self.last) and spec.when is None
        self.counted = (
            self.last if only_ones and self.last > self.output_depth and frame.semiring.add is np.add else None
        )
        self.output = RowTemporary(frame) if spec.readers else output_for(frame)
        self.conditions = Conditions(frame, terms)
        self.traversal = Traversal(frame, self.counted, self._entered, self.conditions)
        if self.counted not in self.traversal.sparse_loops:
            self.counted = None
        self.vectorises = bool(spec.readers) or any([factor.form.unchecked for factor in spec.factors])

    def _of_product(self) -> list[_Multiplicand]:
        frame = self.frame
        return [
            _Multiplicand(self.terms.bound_at[number], frame.lane in factor.loops, factor.form.ones, number)
            for number, factor in enumerate(self.spec.factors)
            for _ in range(factor.power)
        ]

    def _of_expression(self) -> list[_Multiplicand]:
        """Its value is a term of the aggregate in every iteration, wherever it is computed."""
        root = self.spec.sink.terms[-1]
        is_one = root.op == "constant" and number_in(root.value or "", np.dtype(root.dtype)) == 1
        return [_Multiplicand(self.last, self.frame.lane is not None, is_one and self.frame.lane is None, None)]

    def _entered(self, depth: int) -> Expr | None:
        self.terms.bind(depth)
        return self.conditions.test(depth)

    def run(self) -> Lowered:
        frame, spec, traversal = self.frame, self.spec, self.traversal
        traversal.poll()
        for number in [number for number, factor in enumerate(spec.factors) if factor.form.unchecked]:
            check_rows(frame, number)
        with self.code.when(self._entered(-1)):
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
            for loop in spec.sink.output[: spec.sparse_depth]
        ]
        return Lowered(
            self.code.function("kernel", frame.parameters(self.output.parameters())),
            tuple(frame.scratch),
            self._fills_output(),
            all(ordered[:-1]),
            all(ordered[-1:]) and spec.assembly != "workspace",
            self.vectorises,
            bool(traversal.states),
            tuple(frame.routines),
        )

    def _fills_output(self) -> bool:
        if self.spec.clears_bands:
            return True
        if self.spec.assembly not in ("dense", "pattern") or not self.output.writes_once:
            return False
        if self.spec.when is not None or self.traversal.lookups.merged_loops:
            return False
        drivers = [
            (n, f) for n, f in enumerate(self.spec.factors) if f.form.levels and (f.role, f.leader) == ("drives", n)
        ]
        for number, factor in drivers:
            compressed = [loop for loop, types in zip(factor.loops, factor.form.levels, strict=False) if types]
            if number != self.spec.mask and compressed and compressed[0] <= self.output_depth:
                return False
        # The mask's own empty fibres skip no entry of the output.
        lone_mask = self.spec.mask >= 0 and len(drivers) == 1
        return lone_mask or not any(map(self.traversal.prunes, range(-1, self.output_depth)))

    def _outer_body(self, depth: int, scale: _Product) -> None:
        self.output.enter(depth)
        if depth == self.output_depth:
            self._write(depth, scale)
        else:
            with self.code.when(self.traversal.advance(depth)):
                self._count(depth)
                scale = self._times(scale, depth)
                if depth == self.deepest_wide and scale.vector is not None and not self.keeps_lanes:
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
        lanes = self.spec.lanes if self.keeps_lanes else 1
        cell = code.let("cell", frame.total(lanes)) if self._fills_output() and not self.spec.banded else None
        with code.when(self._may_be_true(depth, scale)), code.when(self.traversal.advance(depth)):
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

    def _may_be_true(self, depth: int, scale: _Product) -> Expr | None:
        """A false factor outside an `any` spares all of it, unless the output must store that it had terms."""
        if self.frame.semiring is not OR_AND or self.spec.assembly != "dense":
            return None
        known = self._times(scale, depth).scalar
        return known and known.differs(self.frame.constant(0))

    def _sum(self, depth: int, decides_entry: bool, multiplied_above: int) -> tuple[Expr, Expr | None]:
        """The sum over this loop and those inside it, and the condition that it has a term.

        An empty sum must not be multiplied, since the other factor may be inf or NaN.
        """
        code, frame, traversal = self.code, self.frame, self.traversal
        multiplied = np.dtype(frame.dtype).kind in "fc" and any(
            not is_one and (at == depth - 1 or at < multiplied_above == depth)
            for at, _, is_one, _ in self.multiplicands
        )
        matched = None
        if (decides_entry or multiplied) and depth <= traversal.deciding_depth:
            matched = code.let("matches_before", frame.matches).differs(frame.matches)
        if depth == self.counted:
            terms = traversal.candidates[depth].stop - traversal.candidates[depth].start
            code.emit(Count(frame.matches, terms))
            code.emit(Count(frame.flops, terms * self.operations[depth]))
            return Convert(terms, self.spec.sink.accumulator), matched

        zero = frame.total(self.spec.lanes if depth <= self.deepest_wide else 1)

        def each(take: Callable[[Expr], None], unsettled: Expr | None = None) -> None:
            with traversal.loop(depth, self._hint(depth), unsettled), code.when(traversal.advance(depth)):
                inner, has_terms = self._sum(depth + 1, False, multiplied_above) if depth < self.last else (None, None)
                with code.when(has_terms):
                    self._count(depth)
                    take(self._flatten(self._joined(self._times(_Product(), depth), inner)))

        if frame.semiring.add is np.logaddexp and depth == self.last:
            return log_sum(code, each, Type(frame.dtype, type_of(zero).lanes), self.spec.sink.accumulator), matched
        total, any_left = code.let("total", zero), None
        if self.spec.grouped and depth == self.last:
            code.set(total, self._sum_in_groups(depth))
            any_left = traversal.candidates[depth].start < traversal.candidates[depth].stop
        # The first true term settles an `any`, and the first false one an `all`.
        unsettled = total.equals(zero) if self.spec.sink.accumulator == "bool" else None
        with code.when(any_left):
            each(lambda term: code.set(total, combined(self.add, total, term)), unsettled)
        return total, matched

    def _sum_in_groups(self, depth: int) -> Expr:
        frame, driver = self.frame, self.traversal.candidates[depth].factor
        zero, one = (frame.constant(value, GROUP) for value in (frame.semiring.zero, frame.semiring.one))
        totals = self.code.let("totals", frame.total(GROUP))
        with self.traversal.groups(depth) as (coordinates, remaining):
            self._count(depth)
            product = _Product()
            for number in self._multiplied(depth):
                reads = []
                for frame.coordinates[depth] in coordinates:
                    reads.append(self._read(number))
                first = reads[0]
                vector = (
                    replace(first, lanes=GROUP) if number == driver and isinstance(first, Load) else Pack(tuple(reads))
                )
                product = self._joined(product, vector)
            self.code.set(totals, combined(self.add, totals, Leading(remaining, product.vector or one, zero)))
        return Reduce(self.add, totals)

    def _hint(self, depth: int) -> str:
        if depth < self.last or self.frame.lane is not None:
            return ""
        if self.traversal.lookups.happen_at(depth):
            return ""
        if depth in self.traversal.sparse_loops and self.terms.cost_at(depth) >= _WORTH_MASKING:
            self.vectorises = True
            return "mask"
        if depth in self.traversal.sparse_loops or (
            depth == self.output_depth and depth in self.spec.sink.output[: self.spec.sparse_depth]
        ):
            scatters = self.spec.assembly == "workspace" or self.spec.readers
            return "unroll" if scatters and depth == self.output_depth else ""
        self.vectorises = True
        return "interleave" if self.spec.sink.terms and depth > self.output_depth else "vectorise"

    def _count(self, depth: int) -> None:
        if depth >= 0 and self.operations[depth]:
            self.code.emit(Count(self.frame.flops, Const(self.operations[depth])))

    def _times(self, product: _Product, depth: int) -> _Product:
        for number in self._multiplied(depth):
            product = self._joined(product, self._read(number))
        return product

    def _multiplied(self, depth: int) -> list[int | None]:
        return [each.factor for each in self.multiplicands if each.depth == depth and not each.is_one]

    def _read(self, number: int | None) -> Expr:
        if number is not None:
            return self.frame.read(number)
        value = self.terms.values[len(self.spec.sink.terms) - 1]
        if type_of(value).lanes < self.spec.lanes:
            self.code.set(spread := self.code.fresh("spread", Type(self.frame.dtype, self.spec.lanes)), value)
            return spread
        return value

    def _joined(self, product: _Product, value: Expr | None) -> _Product:
        if value is None:
            return product
        scalar, vector = product
        if type_of(value).lanes > 1:
            return _Product(scalar, value if vector is None else combined(self.multiply, vector, value))
        return _Product(value if scalar is None else combined(self.multiply, scalar, value), vector)

    def _flatten(self, product: _Product) -> Expr:
        scalar, vector = product
        if scalar is not None and vector is not None:
            return combined(self.multiply, scalar, vector)
        return scalar or vector or self.frame.constant(self.frame.semiring.one)

    def _finish(self, product: _Product) -> Expr:
        if product.vector is not None and not self.keeps_lanes:
            product = self._joined(_Product(product.scalar), Reduce(self.add, product.vector))
        return self._flatten(product)
