"""Lowering of the ways to assemble an output. The lowering calls `enter` and `leave` in each outer loop."""

from collections.abc import Sequence

from optimizer._codegen import frame as words
from optimizer._codegen.frame import Frame
from optimizer._codegen.ir import (
    INDEX,
    Buffer,
    Const,
    Convert,
    Expr,
    Load,
    Return,
    Select,
    Var,
    binary,
    combined,
    converted,
)
from optimizer._codegen.spec import writes_once

_GOLDEN = 0x9E3779B97F4A7C15 - 2**64


class Output:
    """A dense array, or dense blocks under the entries of a mask."""

    def __init__(self, frame: Frame) -> None:
        self.frame = frame
        self.spec = spec = frame.spec
        self.code = frame.code
        self.values = Buffer("out", spec.sink.stored, True)
        self.tail = spec.sink.output[spec.sparse_depth :]
        self.writes_once = writes_once(spec.sink.output, frame.lane)

    def parameters(self) -> list[Var | Buffer]:
        return [self.values]

    def enter(self, depth: int) -> None:
        """Called first in the body of a loop; `depth` is -1 outside them all."""
        if depth == 0 and self.spec.clears_bands:
            code, (bands, _, rows) = self.code, self.frame.sizes[:3]
            length = code.let("band", binary("/", rows + bands - 1, bands))
            first = code.let("first", self.frame.coordinates[0] * length)
            start, stop = (
                _product([x, *map(self._size, self.tail[1:])]) for x in (first, binary("minimum", first + length, rows))
            )
            with code.loop("cell", start, stop, "vectorise") as cell:
                code.set(self.values[cell], self.frame.constant(self.frame.semiring.zero))

    def leave(self, depth: int) -> None:
        """Called last in that body."""

    def write(self, value: Expr) -> None:
        self._accumulate(self.frame.positions[self.spec.mask] if self.spec.sparse_depth else None, value)

    def _accumulate(self, entry: Expr | None, value: Expr) -> None:
        frame, offset = self.frame, entry
        for loop in self.tail:
            if offset is not None:
                offset = offset * self._size(loop)
            if loop != frame.lane:
                offset = frame.coordinates[loop] if offset is None else offset + frame.coordinates[loop]
        cell = Load(self.values, offset or Const(0), self.spec.lanes if frame.lane in self.tail else 1)
        self.code.set(cell, value if self.writes_once else self._add(cell, value))

    def _size(self, loop: int) -> Expr:
        return Const(self.spec.lanes) if loop == self.frame.lane else self.frame.sizes[loop]

    def _add(self, total: Expr, value: Expr) -> Expr:
        return combined(self.frame.semiring.add.__name__, total, value)


class _Growing(Output):
    """Entries whose number is not known beforehand. Every write is checked against `capacity`."""

    def __init__(self, frame: Frame) -> None:
        super().__init__(frame)
        self.sparse = self.spec.sink.output[: self.spec.sparse_depth]
        self.columns = [Buffer(f"out_x{loop}", self.spec.index_type) for loop in self.sparse]
        self.entries = self.code.let("entries", 0)

    def _stop_if_full(self) -> None:
        with self.code.when(self.frame.capacity <= self.entries):
            self.code.emit(Return(Const(words.FULL)))


class _Rows(_Growing):
    """Entries in rows, which are the values of all the sparse indices but the last."""

    def __init__(self, frame: Frame) -> None:
        super().__init__(frame)
        self.ends = Buffer("out_rows", self.spec.index_type if self.spec.counts_rows else "int64")
        self.rows = self.code.let("rows", 0)
        self.row_depth = len(self.sparse) - 2
        self.row_start = self.entries

    def parameters(self) -> list[Var | Buffer]:
        return [self.values, self.columns[-1], self.ends, *([] if self.spec.counts_rows else self.columns[:-1])]

    def enter(self, depth: int) -> None:
        frame = self.frame
        if depth == 0 == self.sparse[0]:
            progress = (frame.flops, frame.iterations, frame.matches, self.entries, self.rows, frame.coordinates[0])
            for word, value in enumerate(progress):
                self.code.set(frame.tally[word], value)
        if depth == self.row_depth:
            self.row_start = self.code.let("row_start", self.entries)

    def leave(self, depth: int) -> None:
        code, frame = self.code, self.frame
        if depth == self.row_depth:
            self._close_row()
        if depth == self.row_depth and self.spec.counts_rows:
            code.set(self.ends[frame.coordinates[0] + 1], self.entries - self.row_start)
        elif depth == self.row_depth >= 0:
            with code.when(self.row_start < self.entries):
                for column, loop in zip(self.columns[:-1], self.sparse, strict=False):
                    code.set(column[self.rows], frame.coordinates[loop])
                code.set(self.ends[self.rows], self.entries)
                code.set(self.rows, self.rows + 1)
        if depth == -1:
            code.set(frame.tally[words.ENTRIES], self.entries)
            code.set(frame.tally[words.ROWS], self.rows)

    def _close_row(self) -> None:
        pass

    def _clear_block(self) -> None:
        """That of the next entry."""
        cells = self.code.let("block", _product([self._size(loop) for loop in self.tail]))
        with self.code.loop("cell", self.entries * cells, (self.entries + 1) * cells, "vectorise") as cell:
            self.code.set(self.values[cell], self.frame.constant(self.frame.semiring.zero))


class Append(_Rows):
    """The next entry is built in place, and kept only if some product reached it."""

    def __init__(self, frame: Frame) -> None:
        super().__init__(frame)
        self.reached = self.code.let("reached", 0)
        self.writes_once = writes_once(sorted({*range(self.sparse[-1]), *self.spec.sink.output}), frame.lane)

    def enter(self, depth: int) -> None:
        super().enter(depth)
        if depth == self.sparse[-1]:
            self._stop_if_full()
            self.code.set(self.reached, 0)
            if self.tail and not (self.writes_once and self.tail == (self.frame.lane,)):
                self._clear_block()

    def write(self, value: Expr) -> None:
        self._accumulate(self.entries, value)
        self.code.set(self.reached, 1)

    def leave(self, depth: int) -> None:
        if depth == self.sparse[-1]:
            self.code.set(self.columns[-1][self.entries], self.frame.coordinates[depth])
            self.code.set(self.entries, self.entries + self.reached)
        super().leave(depth)


class Workspace(_Rows):
    """Gustavson's dense row, without branches. The arrays have a whole row of room beyond `capacity`."""

    def __init__(self, frame: Frame) -> None:
        super().__init__(frame)
        self.sums = frame.allocate(
            Buffer("row", self.spec.sink.accumulator, True), "axis", self.sparse[-1], zeroed=True
        )
        self.seen = frame.allocate(Buffer("seen", "uint8"), "axis", self.sparse[-1], zeroed=True)

    def enter(self, depth: int) -> None:
        super().enter(depth)
        if depth == self.row_depth >= 0:
            self._stop_if_full()

    def write(self, value: Expr) -> None:
        code, coordinate = self.code, self.frame.coordinates[self.sparse[-1]]
        seen = code.let("was_seen", self.seen[coordinate])
        value = code.let("term", converted(value, self.sums.dtype))
        total = self._add(self.sums[coordinate], value)
        code.set(
            self.sums[coordinate], total if self.frame.semiring.zero == 0 else Select(seen.equals(0), value, total)
        )
        code.set(self.seen[coordinate], 1)
        code.set(self.columns[-1][self.entries], coordinate)
        code.set(self.entries, self.entries + binary("^", seen, 1))

    def _close_row(self) -> None:
        code = self.code
        with code.loop("entry", self.row_start, self.entries, "unroll") as entry:
            coordinate = code.let("coordinate", self.columns[-1][entry])
            code.set(self.values[entry], self.sums[coordinate])
            code.set(self.sums[coordinate], self.frame.constant(0))
            code.set(self.seen[coordinate], 0)


class Slots(_Rows):
    """A workspace for entries with dense blocks. It holds each column's entry, and the blocks are added up in place.

    A slot is believed only if its entry is of this row and has that column, so none is ever cleared (Briggs and
    Torczon, "An efficient representation for sparse sets", 1993).
    """

    def __init__(self, frame: Frame) -> None:
        super().__init__(frame)
        self.slots = frame.allocate(Buffer("slots", "int64"), "axis", self.sparse[-1])
        self.writes_once = False

    def write(self, value: Expr) -> None:
        code, coordinate = self.code, self.frame.coordinates[self.sparse[-1]]
        entry = code.let("entry", self.slots[coordinate])
        in_row = code.let("in_row", (self.row_start <= entry) & (entry < self.entries))
        column = Select(in_row, self.columns[-1][Select(in_row, entry, Const(0))], Const(-1))
        with code.when(column.differs(coordinate)):
            self._stop_if_full()
            self._clear_block()
            code.set(entry, self.entries)
            code.set(self.slots[coordinate], entry)
            code.set(self.columns[-1][entry], coordinate)
            code.set(self.entries, entry + 1)
        self._accumulate(entry, value)


class Hash(_Growing):
    """Open addressing. `capacity` is a power of two, and the table's twice as many slots start as zeros."""

    def __init__(self, frame: Frame) -> None:
        super().__init__(frame)
        self.table = Buffer("table", "int64")

    def parameters(self) -> list[Var | Buffer]:
        return [self.values, self.table, *self.columns]

    def write(self, value: Expr) -> None:
        code, frame = self.code, self.frame
        key = [frame.coordinates[loop] for loop in self.sparse]
        mixed = code.let("hash", 0)
        for coordinate in key:
            code.set(mixed, (mixed + coordinate) * _GOLDEN)
            code.set(mixed, binary("^", mixed, binary(">>", mixed, 32)))
        last_slot = frame.capacity * 2 - 1
        slot, entry = code.let("slot", mixed & last_slot), code.let("entry", -1)
        with code.repeat(entry < 0):
            held = code.let("held", self.table[slot] - 1)
            with code.when(held < 0):
                self._stop_if_full()
                code.set(held, self.entries)
                code.set(self.entries, self.entries + 1)
                code.set(self.table[slot], self.entries)
                code.set(self.values[held], frame.constant(frame.semiring.zero))
                for column, coordinate in zip(self.columns, key, strict=True):
                    code.set(column[held], coordinate)
            same = _product(
                [Convert(column[held].equals(x), INDEX.name) for column, x in zip(self.columns, key, strict=True)]
            )
            code.set(entry, Select(same.equals(1), held, Const(-1)))
            code.set(slot, (slot + 1) & last_slot)
        code.set(self.values[entry], self._add(self.values[entry], value))

    def leave(self, depth: int) -> None:
        if depth == -1:
            self.code.set(self.frame.tally[words.ENTRIES], self.entries)


def output_for(frame: Frame) -> Output:
    spec = frame.spec
    if spec.assembly == "workspace":
        return Workspace(frame) if spec.sparse_depth == len(spec.sink.output) else Slots(frame)
    return {"append": Append, "hash": Hash}.get(spec.assembly, Output)(frame)


def _product(factors: Sequence[Expr]) -> Expr:
    product = factors[0]
    for factor in factors[1:]:
        product = product * factor
    return product
