"""Lowering of the steps that read a temporary: each takes a row's entries as they come, and fills its own output."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from optimizer._codegen.frame import Frame
from optimizer._codegen.ir import Buffer, Const, Expr, Load, Select, Type, Var, combined
from optimizer._codegen.log_sums import Pass, log_sum
from optimizer._codegen.selections import Best
from optimizer._codegen.spec import ROW, Sink
from optimizer._codegen.terms import Terms

# What a reader holds of the row at hand.
State = Var | Best


class Readers:
    def __init__(self, frame: Frame, axis: int) -> None:
        """`axis` is the loop along which entries come."""
        self._frame = frame
        self._sinks = frame.spec.readers
        self._values = [Buffer(f"out{number}", sink.stored, True) for number, sink in enumerate(self._sinks)]
        self._positions = {n: Buffer(f"out{n}_at", "int64") for n, sink in enumerate(self._sinks) if sink.selection}
        self.axis = axis
        self.outputs = [*self._values, *self._positions.values()]

    def open(self) -> list[State]:
        frame = self._frame
        return [
            Best(frame, sink, self._values[number], self._positions[number], self._offset(sink))
            if sink.selection
            else frame.code.let("total", Const(sink.arithmetic.semiring.zero, Type(sink.accumulator)))
            for number, sink in enumerate(self._sinks)
        ]

    def take(self, cell: Expr, entry: Expr, held: Expr, states: Sequence[State]) -> None:
        """The cell counts only if it is `held`."""
        self._frame.coordinates[self.axis] = cell
        for number, (sink, state) in enumerate(zip(self._sinks, states, strict=True)):
            value = Terms(self._frame, sink.terms).of({ROW: entry})
            if isinstance(state, Best):
                state.offer(value, cell, held)
            else:
                zero = Const(sink.arithmetic.semiring.zero, Type(sink.arithmetic.dtype.name))
                self._add(number, state, Select(held, value, zero))

    def take_run(self, entries: Pass) -> None:
        """A run of cells that are all entries, and that can be passed over again. The plain sums share one pass."""
        frame, states = self._frame, self.open()
        plain: dict[int, Var] = {}

        def each(sink: Sink, take: Callable[[Expr], None]) -> None:
            entries(lambda entry: take(Terms(frame, sink.terms).of({ROW: entry})))

        for number, (sink, state) in enumerate(zip(self._sinks, states, strict=True)):
            if isinstance(state, Best):
                state.offer_all(partial(each, sink), lambda: frame.coordinates[self.axis])
            elif sink.arithmetic.semiring.add is np.logaddexp and self.axis not in sink.output:
                terms = Type(sink.arithmetic.dtype.name)
                frame.code.set(state, log_sum(frame.code, partial(each, sink), terms, sink.accumulator))
            else:
                plain[number] = state

        def add_all(entry: Expr) -> None:
            for number, total in plain.items():
                self._add(number, total, Terms(frame, self._sinks[number].terms).of({ROW: entry}))

        if plain:
            entries(add_all)
        self.close(states)

    def close(self, *states: Sequence[State]) -> None:
        """Add each of these to the outputs."""
        for number, sink in enumerate(self._sinks):
            totals = [total for each in states if isinstance(total := each[number], Var)]
            if totals and self.axis not in sink.output:
                self._give(number, _sum(sink, *totals))

    def _add(self, number: int, total: Var, value: Expr) -> None:
        if self.axis in self._sinks[number].output:
            self._give(number, value)
        else:
            self._frame.code.set(total, _sum(self._sinks[number], total, value))

    def _offset(self, sink: Sink) -> Expr:
        frame = self._frame
        offset: Expr = Const(0)
        for place, loop in enumerate(sink.output):
            offset = offset * frame.sizes[loop] + frame.coordinates[loop] if place else frame.coordinates[loop]
        return offset

    def _give(self, number: int, value: Expr) -> None:
        frame, sink = self._frame, self._sinks[number]
        cell = Load(self._values[number], self._offset(sink))
        frame.code.set(cell, value if len(sink.output) == len(frame.spec.sink.output) else _sum(sink, cell, value))


def _sum(sink: Sink, total: Expr, *values: Expr) -> Expr:
    for value in values:
        total = combined(sink.arithmetic.semiring.add.__name__, total, value)
    return total
