"""Running a kernel whose output's size is unknown: an estimate sizes each buffer, and the kernel stops at its end."""

import functools
import math
from array import array
from collections.abc import Iterator, Sequence

import numpy as np

from optimizer._codegen import frame as words
from optimizer._codegen.compiler import Kernel
from optimizer._codegen.spec import Spec
from optimizer._errors import MemoryLimitError
from optimizer._formats import convert
from optimizer._formats.fibres import Level
from optimizer._formats.storage import Storage, filled
from optimizer._machine import ALLOWANCE, UNCHECKED_BYTES, format_bytes, require_bytes, spare_bytes
from optimizer._runtime.kernels.binding import ScratchLayout, address, call
from optimizer._runtime.pieces import Collector, Piece, join_rows, join_unordered
from optimizer._runtime.progress import Gauge
from optimizer._runtime.ranges import Range
from optimizer._runtime.task import Tally
from optimizer._runtime.threads import run_each

_HEADROOM = 1.25
_COUNTING_CAPACITY = 1 << 20


def small_csr(
    kernel: Kernel, spec: Spec, shape: tuple[int, ...], inputs: list[int], scratch: ScratchLayout | None, capacity: int
) -> tuple[Storage, Tally] | None:
    """One call with one buffer, which is all that a quick call can afford. None if that was too little room."""
    rows, columns = shape
    values = np.empty(capacity + columns + 1, np.dtype(spec.sink.stored))
    crd, pos = np.empty(len(values), np.int32), np.zeros(rows + 1, np.int32)
    full, tally = call(kernel, (0, rows), capacity, [address(values), address(crd), address(pos)], inputs, scratch)
    if full:
        return None
    entries = tally[words.ENTRIES]
    level = Level(columns, np.add.accumulate(pos, out=pos, dtype=np.int32), crd[:entries])
    return Storage(shape, (None, level), values[:entries], kernel.traits.ordered_entries), Tally(*tally[:3])


class GrowingOutput:
    def __init__(
        self, spec: Spec, kernel: Kernel, shape: tuple[int, ...], inputs: list[int], scratch: ScratchLayout | None
    ) -> None:
        self.spec = spec
        self.kernel = kernel
        self.shape = shape
        self.inputs = inputs
        self.scratch = scratch
        self.tail = shape[spec.sparse_depth :]
        self.entry_bytes = math.prod(self.tail) * np.dtype(spec.sink.stored).itemsize + 4
        # Where the outermost loop is the output's first level, finished rows are kept and the kernel resumed.
        self.resumable = spec.assembly != "hash" and spec.sink.output[0] == 0
        self.lengths = filled((shape[0] + 1,), np.dtype(spec.index_type), 0) if spec.counts_rows else None
        self.entries = 0  # so far; only a guard, so the threads' updates need no lock
        self.room = 0.0  # in entries, once the output is large enough to have asked
        self.unchecked = UNCHECKED_BYTES
        self.most = math.inf  # the capacity that one buffer may have

    def run(self, spans: Sequence[Range], threads: int, expected: float, gauge: Gauge | None) -> tuple[Storage, Tally]:
        spec, traits = self.spec, self.kernel.traits
        expected = min(expected, math.prod(self.shape[: spec.sparse_depth]))
        if allowance := ALLOWANCE.get():
            # The caller cuts the step further if it does not fit, so there is nothing to gain by counting first.
            self.unchecked, self.room = 0, allowance.room / (2 * self.entry_bytes) + 1e-9
            slot = self.entry_bytes + (2 * (16 + 24 * spec.sparse_depth) if spec.assembly == "hash" else 0)
            self.most = max(allowance.room / (2 * slot * min(threads, len(spans))), 16)
            expected = min(expected, self.room / _HEADROOM)
        elif 2 * expected * self.entry_bytes > UNCHECKED_BYTES and expected > self._room():
            # It is predicted not to fit. Counting settles that without taking the memory.
            run_each(lambda span: sum(1 for _ in self._fill(span, _COUNTING_CAPACITY)), spans, threads)
            expected, self.entries = self.entries, 0
        capacity = int(expected * _HEADROOM / (len(spans) if 0 in spec.sink.output else 1)) + 16

        in_order = self.resumable and (traits.ordered_rows or spec.counts_rows)
        whole = None
        if len(spans) == 1:
            pieces, tally = self._fill_all(spans[0], capacity)
        else:
            # Pages that are never written take no memory.
            room = int(min(expected * _HEADROOM, self.room or math.inf)) * in_order
            values = np.empty((room, *self.tail), np.dtype(spec.sink.stored))
            collector = Collector(np.empty(room, spec.index_type), values, len(spans))

            def fill(number: int) -> Tally:
                own, counts = self._fill_all(spans[number], capacity)
                collector.add(number, own)
                if gauge:
                    gauge.advance(1 / len(spans))
                return counts

            tally = functools.reduce(Tally.plus, run_each(fill, range(len(spans)), threads))
            pieces, whole = collector.pieces(), collector.whole()
        if allowance:
            allowance.held += self.entries * self.entry_bytes
        if not in_order:
            return join_unordered(self.shape, pieces, spec.sink.arithmetic.semiring.add), tally
        result = join_rows(self.shape, pieces, self.lengths, traits.ordered_entries, threads, whole)
        # A root is searched when it is sliced, so a vector is always sorted.
        return (convert.sort_fibres(result) if spec.sparse_depth == 1 else result), tally

    def _room(self) -> float:
        """Joining the pieces holds every entry twice."""
        self.room = self.room or spare_bytes() / (2 * self.entry_bytes) + 1
        return self.room

    def _fill_all(self, span: Range, capacity: int) -> tuple[list[Piece], Tally]:
        (first, counts), *rest = self._fill(span, capacity)
        tally = Tally(counts[0], counts[1], counts[2])
        for _, counts in rest:
            tally = tally.plus(Tally(*counts[:3]))
        return [first, *[piece for piece, _ in rest]], tally

    def _fill(self, span: Range, capacity: int) -> Iterator[tuple[Piece, array]]:
        while True:
            capacity = int(min(capacity, self.most))
            full, piece, tally = self._call(span, capacity)
            progressed = self.resumable and tally[words.RESUME] > span[0]
            if not full or progressed:
                self.entries += len(piece.values)
                if 2 * self.entries * self.entry_bytes > self.unchecked and self.entries > self._room():
                    raise MemoryLimitError(
                        f"a sparse tensor of shape {self.shape} has over {self.entries:,} entries and needs more "
                        f"memory than the {format_bytes(2 * self.room * self.entry_bytes)} available"
                    )
                yield piece, tally
            if not full:
                return
            if progressed:
                span = tally[words.RESUME], span[1]
            elif capacity >= self.most - 1:
                raise MemoryLimitError(f"a part of a sparse tensor of shape {self.shape} has over {capacity:,} entries")
            del piece
            if not progressed or capacity * self.entry_bytes < UNCHECKED_BYTES // 4:
                capacity *= 2 if progressed else 4

    def _call(self, span: Range, capacity: int) -> tuple[int, Piece, array]:
        spec, depth, kind = self.spec, self.spec.sparse_depth, self.spec.index_type
        if spec.assembly == "hash":
            length = capacity = 1 << (capacity - 1).bit_length()
            needed = capacity * (self.entry_bytes + 16 + 24 * depth)
        else:
            length = capacity + (self.shape[-1] + 1 if spec.assembly == "workspace" and not self.tail else 0)
            needed = length * self.entry_bytes
        if self.unchecked and needed > self.unchecked:
            require_bytes(needed, f"room for {length:,} entries")
        values, crd = np.empty((length, *self.tail), np.dtype(spec.sink.stored)), np.empty(length, kind)
        if self.lengths is not None:
            outputs = [address(values), address(crd), address(self.lengths)]
            full, tally = call(self.kernel, span, capacity, outputs, self.inputs, self.scratch)
            entries = tally[words.ENTRIES]
            return full, Piece([], None, crd[:entries], values[:entries]), tally

        hashed = spec.assembly == "hash"
        most_rows = capacity if hashed else min(capacity, math.prod(self.shape[: depth - 1]))
        rows = [np.empty(most_rows, kind) for _ in range(depth - 1)]
        extra = np.zeros(2 * capacity, np.int64) if hashed else np.empty(most_rows, np.int64)
        arrays = [values, extra, *rows, crd] if hashed else [values, crd, extra, *rows]
        full, tally = call(self.kernel, span, capacity, list(map(address, arrays)), self.inputs, self.scratch)
        entries = tally[words.ENTRIES]
        count = entries if hashed else tally[words.ROWS]
        ends = None if hashed else extra[:count]
        return full, Piece([row[:count] for row in rows], ends, crd[:entries], values[:entries]), tally
