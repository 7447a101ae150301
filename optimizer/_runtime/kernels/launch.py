"""Running a compiled step over slices of its outermost loop."""

import math
from array import array
from collections.abc import Sequence
from functools import partial
from time import perf_counter

import numpy as np

from optimizer._codegen.compiler import Kernel
from optimizer._codegen.spec import Spec
from optimizer._formats import convert
from optimizer._formats.fibres import Array, Tree
from optimizer._formats.storage import Storage, filled
from optimizer._machine import ALLOWANCE, Allowance
from optimizer._plan.nest import THREAD_SECONDS, useful_threads
from optimizer._plan.schedule import Estimate
from optimizer._runtime.kernels.binding import Binding, ScratchLayout, address, call, call_together
from optimizer._runtime.kernels.growing import GrowingOutput, small_csr
from optimizer._runtime.progress import Gauge
from optimizer._runtime.ranges import Range, balanced_ranges, count_parts
from optimizer._runtime.task import Tally
from optimizer._runtime.threads import NEVER_HALTS, interruptibly, run_each

# Slices that add into the same cells each get a copy of the output. Up to this size, copies are free.
_SMALL_OUTPUT = 1 << 12
# A slice of a sparse output is built in a buffer of its own, which should stay in the cache until it is moved.
_PIECE_BYTES, _MOST_PIECES = 3e6, 1024
_ROUND_SECONDS = 0.2
_WORTH_WATCHING = 0.03
# Reading the clock costs a shorter kernel a few per cent. Fewer slow runs in a row may be another process's doing.
_WORTH_TIMING, _SLOW_RUNS = 20e-6, 8
# Up to this size, scratch is sized by the axes alone, and so is laid out once.
SMALL_AXIS = 1 << 20
# Less than a page is not counted, since padding makes up most of it.
_SLIGHT_WORKSPACE = 4096


class Launch:
    """A kernel with the inputs that stand behind its factors."""

    def __init__(self, spec: Spec, kernel: Kernel, sources: list[int], estimate: Estimate) -> None:
        self.spec = spec
        self.kernel = kernel
        self.sources = sources
        self.estimate = estimate
        self._rooted = [
            s
            for s, f in zip(sources, spec.factors, strict=True)
            if f.form.levels and f.loops[0] == 0 and not f.form.diagonals
        ]
        self.zero = None if kernel.traits.fills_output else spec.sink.arithmetic.semiring.zero
        self.dtype = np.dtype(spec.sink.stored)
        self.narrows = self.dtype != spec.sink.arithmetic.dtype and not spec.readers
        self._may_overwrite = bool(spec.sink.terms) and self.zero is None and not spec.banded
        self._disjoint = 0 in spec.sink.output or spec.banded
        self._grows = spec.assembly not in ("dense", "pattern")
        self._csr = spec.counts_rows and len(spec.sink.output) == 2
        self._scratch: tuple[Sequence[int], ScratchLayout | None] = (), None
        self._repeated = False
        # A run on one thread that is slower than predicted, several times in a row, counts with its own time.
        # That is only for slices with outputs of their own, so that a clock never decides how a sum is rounded.
        self._slow_runs, self.seconds = 0, estimate.seconds
        self.last_entries = 0  # a hint for the next call's capacity

    def run(
        self,
        storages: Sequence[Storage],
        bindings: Sequence[Binding],
        sizes: Sequence[int],
        threads: int,
        share: float,
        gauge: Gauge | None,
        deadline: float | None,
    ) -> tuple[Storage, Tally]:
        """`sizes` are the loops'. `share` is the part of the step that these storages make up."""
        scratch = self.scratch_for(storages, sizes) if self.kernel.traits.scratch else None
        try:
            if deadline is None and self.estimate.seconds * share < _WORTH_WATCHING:
                ran = self._run(storages, bindings, sizes, threads, share, gauge, scratch, NEVER_HALTS)
            else:
                work = partial(self._run, storages, bindings, sizes, threads, share, gauge, scratch)
                ran = interruptibly(work, deadline)
        finally:
            if scratch is not None:
                scratch.release()
        return (convert.cast(ran[0], self.spec.sink.arithmetic.dtype), ran[1]) if self.narrows else ran

    def _run(
        self,
        storages: Sequence[Storage],
        bindings: Sequence[Binding],
        sizes: Sequence[int],
        threads: int,
        share: float,
        gauge: Gauge | None,
        scratch: ScratchLayout | None,
        halt: int,
    ) -> tuple[Storage, Tally]:
        spec = self.spec
        inputs = self.inputs(bindings, sizes, halt)
        shape = tuple(map(sizes.__getitem__, spec.sink.output))
        threads, spans, copies = self.divided(storages, bindings, sizes, shape, threads, share, scratch)
        if self._grows:
            if len(spans) == 1 and self._csr and not ALLOWANCE.get() and max(self.last_entries, *shape) < _SMALL_OUTPUT:
                quick = small_csr(self.kernel, spec, shape, inputs, scratch, 2 * self.last_entries + 16)
                if quick is not None:
                    return quick
            expected = self.last_entries or self.estimate.stored * share / math.prod(shape[spec.sparse_depth :])
            result, tally = GrowingOutput(spec, self.kernel, shape, inputs, scratch).run(
                spans, threads, expected, gauge
            )
            self.last_entries = len(result.values)
            return result, tally

        tree: Tree = ()
        ordered, cells = True, shape
        if spec.mask >= 0:
            mask = storages[self.sources[spec.mask]]
            tree, ordered, cells = mask.tree, mask.ordered, (len(mask.values), *shape[spec.sparse_depth :])
        values = self._spent_among(storages) if self._may_overwrite else None
        if values is None:
            values = filled(cells, self.dtype, self.zero)
        if len(spans) == 1:
            started = perf_counter() if self.is_timed(share) else None
            words = call(self.kernel, spans[0], 0, [address(values)], inputs, scratch)[1]
            if started:
                self.note(perf_counter() - started)
            return Storage(shape, tree, values, ordered), Tally(words[0], words[1], words[2])
        brisk = self._is_brisk(halt, threads)
        tally = self.run_spans(spans, copies, values, inputs, scratch, threads, gauge, brisk)
        return Storage(shape, tree, values, ordered), tally

    def divided(
        self,
        storages: Sequence[Storage],
        bindings: Sequence[Binding],
        sizes: Sequence[int],
        shape: tuple[int, ...],
        threads: int,
        share: float,
        scratch: ScratchLayout | None,
    ) -> tuple[int, list[Range], int]:
        """The threads, the slices of the outermost loop, and the copies of the output that those may add into."""
        seconds, allowance = self.seconds * share, ALLOWANCE.get()
        threads = 1 if seconds < THREAD_SECONDS else useful_threads(seconds, self._copy_bytes(storages, shape), threads)
        if allowance is not None:
            threads = self._threads_within(allowance, threads, self._copy_bytes(storages, shape), scratch)
        parts, copies = (1, 1) if seconds < THREAD_SECONDS else self._parts_and_copies(seconds, threads, shape)
        if self._grows and self._disjoint and parts > 1:
            parts = max(parts, min(int(self.estimate.bytes * share / _PIECE_BYTES), _MOST_PIECES))
        return threads, [(0, sizes[0])] if parts == 1 else self._spans(storages, bindings, sizes[0], parts), copies

    def is_timed(self, share: float) -> bool:
        return self.seconds > _WORTH_TIMING and share == 1 and self._disjoint and self._slow_runs < _SLOW_RUNS

    def note(self, seconds: float) -> None:
        self._slow_runs = self._slow_runs + 1 if seconds > 2 * THREAD_SECONDS and self.kernel.cached else 0
        if self._slow_runs >= _SLOW_RUNS:
            # Such a kernel goes to the team, which takes half as long to start as the pool.
            self.seconds = max(self.estimate.seconds, min(2 * seconds, _WORTH_WATCHING))

    def _is_brisk(self, halt: int, threads: int) -> bool:
        """Whether the team may run it. Its own code has to be compiled, which only a kernel that comes again repays."""
        brisk, self._repeated = self._repeated and halt == NEVER_HALTS and threads > 1, self.kernel.cached
        return brisk

    def _spent_among(self, storages: Sequence[Storage]) -> Array | None:
        """Each cell is read before it is written, so an input that is of no further use can take the output."""
        spent = [storage.values for storage in storages if storage.spent]
        return next((values for values in spent if values.flags.carray and values.dtype == self.dtype), None)

    def inputs(self, bindings: Sequence[Binding], sizes: Sequence[int], halt: int) -> list[int]:
        inputs = [halt, *self.kernel.routines, *sizes]
        for source in self.sources:
            inputs += bindings[source].words
        return inputs

    def _parts_and_copies(self, seconds: float, threads: int, shape: tuple[int, ...]) -> tuple[int, int]:
        """How many slices to run, and how many copies of the output they may have if they add into the same cells."""
        parts = count_parts(seconds, threads)
        free_cells = 1 if ALLOWANCE.get() else _SMALL_OUTPUT
        if parts <= threads or self._disjoint or not (self.spec.sparse_depth or math.prod(shape) > free_cells):
            return parts, parts
        # Each thread adds into its own copy, in as many rounds as let an interrupt through.
        rounds = math.ceil(min(seconds / _ROUND_SECONDS, 1000)) if self._grows or self.zero is not None else 1
        return threads * rounds, threads

    def run_spans(
        self,
        spans: Sequence[Range],
        copies: int,
        values: Array,
        inputs: list[int],
        scratch: ScratchLayout | None,
        threads: int,
        gauge: Gauge | None,
        brisk: bool,
    ) -> Tally:
        """Fills the values of an output whose size is known."""
        semiring, dtype = self.spec.sink.arithmetic.semiring, self.dtype
        copies = len(spans) if self._disjoint else min(copies, len(spans))
        others = None
        outputs = [address(values)]
        if not self._disjoint and copies > 1:
            others = filled((copies - 1, *values.shape), dtype, self.zero)
            base = address(others)
            outputs += [base + copy * values.nbytes for copy in range(copies - 1)]
        outputs = [outputs[part % len(outputs)] for part in range(len(spans))]

        def run_part(part: int) -> array:
            words = call(self.kernel, spans[part], 0, [outputs[part]], inputs, scratch)[1]
            if gauge:
                gauge.advance(1 / len(spans))
            return words

        tallies = None
        if brisk and copies == len(spans) and gauge is None:
            tallies = call_together(self.kernel, spans, outputs, inputs, scratch, min(threads, copies))
        if tallies is None:
            rounds = [range(first, min(first + copies, len(spans))) for first in range(0, len(spans), copies)]
            tallies = [tally for parts in rounds for tally in run_each(run_part, parts, threads)]
        if others is not None:
            with np.errstate(all="ignore"):
                semiring.add(values, others[0] if copies == 2 else semiring.add.reduce(others, 0, dtype), out=values)
        flops, iterations, matches, *_ = map(sum, zip(*tallies, strict=True))
        return Tally(flops, iterations, matches)

    def _copy_bytes(self, storages: Sequence[Storage], shape: tuple[int, ...]) -> int:
        """The size of each thread's own copy of an output that they all add into."""
        spec = self.spec
        if self._disjoint or self._grows:
            return 0
        entries = len(storages[self.sources[spec.mask]].values) if spec.mask >= 0 else 1
        return entries * math.prod(shape[spec.sparse_depth :]) * self.dtype.itemsize

    def _threads_within(self, allowance: Allowance, threads: int, copy: int, scratch: ScratchLayout | None) -> int:
        """As many as have room for their own workspace, and their own copy of an output that they all add into."""
        workspace = sum(scratch.totals) if scratch else 0
        threads = int(max(min(threads, allowance.room / (2 * (workspace + copy) + 1)), 1))
        if scratch and workspace > _SLIGHT_WORKSPACE:
            scratch.count_against(allowance, threads)
        return threads

    def _spans(self, storages: Sequence[Storage], bindings: Sequence[Binding], size: int, parts: int) -> list[Range]:
        if len(self._rooted) != 1 and len({id(storages[source]) for source in self._rooted}) != 1:
            return balanced_ranges(size, parts, [storages[source] for source in self._rooted])
        known = bindings[self._rooted[0]].ranges
        if parts not in known:
            known[parts] = balanced_ranges(size, parts, [storages[self._rooted[0]]])
        return known[parts]

    def scratch_for(self, storages: Sequence[Storage], sizes: Sequence[int]) -> ScratchLayout:
        if ALLOWANCE.get() and max(sizes) > _SLIGHT_WORKSPACE:  # untouched room counts, so the fibres are measured
            levels = [level for storage in storages for level in storage.tree if level]
            return ScratchLayout(self.kernel, sizes, max([level.longest for level in levels], default=0))
        known_sizes, layout = self._scratch
        if layout is None or known_sizes != sizes:
            if max(sizes) > SMALL_AXIS:
                return ScratchLayout(self.kernel, sizes, max([len(s.values) for s in storages if s.tree], default=0))
            layout = ScratchLayout(self.kernel, sizes, SMALL_AXIS)
            self._scratch = sizes, layout
        return layout
