"""Any loop nest in NumPy: join, gather, apply the operators, and scatter."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from time import perf_counter

import numpy as np

from optimizer._formats import convert
from optimizer._formats.fibres import Array, Level, Tree, sort_rows
from optimizer._formats.storage import Storage, empty, filled, from_coordinates, merge_duplicates
from optimizer._logical.semirings import PLUS_TIMES, Arithmetic
from optimizer._machine import ALLOWANCE, require_bytes
from optimizer._plan.expression import cost_of
from optimizer._plan.schedule import Step
from optimizer._runtime.progress import Gauge
from optimizer._runtime.ranges import Range, balanced_ranges
from optimizer._runtime.reference.lookups import Lookup
from optimizer._runtime.reference.tuples import Join, Tuples, Walk
from optimizer._runtime.reference.values import Values
from optimizer._runtime.task import Tally
from optimizer._runtime.threads import run_each

# A chunk of either size stays in the cache, and its NumPy calls are long beside passing the GIL between threads.
_CHUNK_CELLS = 1 << 19
_CHUNK_TUPLES = 1 << 16
# Smaller chunks would be very slow, and would save less than the interpreter's own comings and goings.
_FEWEST_CELLS = 1 << 8
# In predicted seconds. The threads pass the GIL back and forth, so they gain only on long calls.
_WORTH_THREADS = 8e-3
_COPY_SECONDS = 4e-9  # for each byte of the threads' copies of the output
_WORTH_SCIPY = 1 << 14  # values to add up by rows
_FEW_VALUES = 1 << 11  # which cost less to compare with 1 than to multiply


class Nest:
    def __init__(
        self, step: Step, storages: Sequence[Storage], sizes: Sequence[int], arithmetic: Arithmetic, patience: float
    ) -> None:
        self._step, self._sizes, self._arithmetic = step, sizes, arithmetic
        self._storages = storages = [convert.sort_fibres(storage) for storage in storages]
        self._drivers = [n for n, access in enumerate(step.inputs) if storages[n].tree and access.role == "drives"]
        chunk_cells = self._chunk_cells()
        # Dense-only indices are handled as whole blocks under each tuple, as far as a chunk has room.
        held = {index for access in step.inputs for index in access.sparse_part}.union(step.sparse_part, step.tested)
        block = list(step.output[len(step.sparse_part) :]) if step.sparse_part else []
        for index in reversed(step.loops):
            cells = sizes[index] * math.prod([sizes[x] for x in block])
            if index not in held and index not in block and cells <= chunk_cells and len(block) < 32:
                block.append(index)
        self._kept = [index for index in step.output if index in block]
        self._block = {index: sizes[index] for index in (*self._kept, *reversed(block))}
        self._scattered = [index for index in step.output if index not in block]
        self._cells = math.prod(self._block.values())
        self._mask = self._pattern_input()
        self._ones = set() if step.expression else set(filter(self._stores_ones, self._drivers))
        tails = [access.order[len(storage.tree) :] for access, storage in zip(step.inputs, storages, strict=True)]
        wanted = set(step.loops if step.expression else ()).union(step.output, *tails)
        levels = {level for storage in storages for level in storage.tree if level}
        self._walk = Walk(
            *(step, storages, sizes, [index for index in step.loops if index not in block], wanted),
            unread=self._ones - {self._mask},
            lookups={level: Lookup(level, ALLOWANCE.get() is None) for level in levels},
            chunk=min(max(chunk_cells // self._cells, 1), _CHUNK_TUPLES),
            deadline=perf_counter() + patience,
        )

    def _chunk_cells(self) -> int:
        step, allowance = self._step, ALLOWANCE.get()
        if allowance is None:
            return _CHUNK_CELLS
        # A level that is searched gets a key for each entry, by way of two temporaries.
        holders = Counter(index for access in step.inputs for index in access.sparse_part)
        searched = {
            level
            for access, storage in zip(step.inputs, self._storages, strict=True)
            for index, level in zip(access.sparse_part, storage.tree, strict=True)
            if level is not None and (holders[index] > 1 or access.role != "drives")
        }
        entries = [len(level.crd) for level in searched]
        require_bytes(8 * (sum(entries) + max(entries, default=0)), "an index of a sparse tensor")
        # Each loop holds a chunk of tuples, with their coordinates and positions and the temporaries of a search.
        joins = sum(index in holders for index in step.loops) + 1
        cell = 8 * joins * (len(step.loops) + len(step.inputs) + 8)
        cell += (4 + len(step.expression)) * self._arithmetic.dtype.itemsize
        cells = int(max(min(_CHUNK_CELLS, allowance.room / 4 / cell), _FEWEST_CELLS))
        allowance.held += min(cells * cell, allowance.room / 4)
        return cells

    def _pattern_input(self) -> int | None:
        """The one sparse input of a product whose entries are the output's."""
        step = self._step
        if step.assembly == "pattern" and not step.expression and len(self._drivers) == 1:
            return self._drivers[0] if step.inputs[self._drivers[0]].sparse_part == step.sparse_part else None
        return None

    def _stores_ones(self, number: int) -> bool:
        storage = self._storages[number]
        if self._arithmetic.semiring.one != 1 or storage.values.ndim > 1:
            return False
        return storage.ones or (len(storage.values) <= _FEW_VALUES and not np.count_nonzero(storage.values != 1))

    def run(self, threads: int, gauge: Gauge | None) -> tuple[Storage, Tally]:
        step, walk, (semiring, dtype) = self._step, self._walk, self._arithmetic
        shape = tuple([self._sizes[index] for index in step.output])
        whole = target = None
        tree: Tree = ()
        if self._mask is not None:
            mask = self._storages[self._mask]
            tree, cells = mask.tree, (len(mask.values), *shape[len(mask.tree) :])
            whole = target = filled(cells, dtype, semiring.zero, "a sparse result")
        elif not step.sparse_part:
            whole = filled(shape, dtype, semiring.zero, "a dense result")
            target = whole.transpose([step.output.index(index) for index in self._scattered + self._kept])
        spans: Sequence[Range | None] = [None]
        copied = 0 if target is None or not walk.loops or walk.loops[0] in step.output else target.nbytes * threads
        if threads > 1 and walk.loops and step.estimate.reference_seconds > _WORTH_THREADS + copied * _COPY_SECONDS:
            rooted = [self._storages[n] for n in self._drivers if step.inputs[n].order[0] == walk.loops[0]]
            spans = balanced_ranges(self._sizes[walk.loops[0]], threads, rooted)
        # Spans that reach the same cells each add into a copy, and those are added in order, so every run rounds alike.
        targets, self._held = [target] * len(spans), 0
        if target is not None and len(spans) > 1 and walk.loops[0] not in step.output:
            targets[1:] = [filled(target.shape, dtype, semiring.zero, "a thread's copy of a result") for _ in spans[1:]]
        ran = run_each(lambda number: self._run_span(targets[number], gauge, spans[number]), range(len(spans)), threads)
        for copy in targets[1:]:
            if copy is not target:
                semiring.add(target, copy, out=target)
        matches, iterations = sum([part[1] for part in ran]), sum([part[2] for part in ran])
        operators = sum([cost_of(term) > 0 for term in step.expression]) if step.expression else len(step.inputs) - 1
        operators += len(step.output) < len(step.loops)
        tally = Tally(matches * self._cells * operators, iterations + matches * self._cells, matches)
        if whole is not None:
            return Storage(shape, tree, whole), tally
        if not (pieces := [piece for part in ran for piece in part[0]]):
            return empty(shape, len(self._scattered), dtype, semiring.zero), tally
        *columns, values = [np.concatenate(column) for column in zip(*pieces, strict=True)]
        return from_coordinates(shape, columns, values, semiring.add), tally

    def _run_span(
        self, target: Array | None, gauge: Gauge | None, span: Range | None
    ) -> tuple[list[list[Array]], int, int]:
        """Without a `target` to add into, gives pieces of columns and values. Then the matches and the iterations."""
        step, add = self._step, self._arithmetic.semiring.add
        values = Values(step, self._storages, self._arithmetic, self._block, self._ones)
        pieces, joins, matches = [], list[Join](), 0
        expected = 1 + step.estimate.flops / self._cells
        with np.errstate(all="ignore"):
            for tuples, terms in self._terms(values, span, joins):
                matches += tuples.length
                if gauge:
                    gauge.advance(tuples.length / expected)
                if target is not None and target.ndim == terms.ndim == len(self._scattered) == 1 and self._mask is None:
                    add.at(target, tuples.coordinates[self._scattered[0]], terms)
                    continue
                columns, terms = self._sum_equal_rows(tuples, terms)
                if target is None:
                    pieces.append([*columns, terms.copy()])
                    self._held += (size := terms.nbytes + 8 * len(columns) * len(terms))
                    # An allowance adds up what is taken, while the machine is asked about the total.
                    needed = 2 * size if ALLOWANCE.get() else 3 * self._held
                    require_bytes(needed, "the sparse result, which is still growing,")
                    continue
                view, places = convert.indexable(target, columns)
                if len(self._scattered) == len(self._walk.loops):
                    view[places] = terms if columns else terms[0]
                else:
                    view[places] = add(view[places], terms if columns else terms[0])
        return pieces, matches, sum([join.iterations for join in joins])

    def _terms(self, values: Values, span: Range | None, joins: list[Join]) -> Iterator[tuple[Tuples, Array]]:
        """A union is joined one member at a time, each without the cells of those before it."""
        step = self._step
        members = [number for number, access in enumerate(step.inputs) if access.role == "unites"]
        for turn in range(len(members) or 1):
            joined = self._drivers + members[turn : turn + 1]
            probed = [number for number, storage in enumerate(self._storages) if storage.tree and number not in joined]
            joins.append(Join(self._walk, joined, span))
            for tuples in joins[-1]:
                tuples.positions.update({number: self._located(tuples, number) for number in probed})
                for earlier in members[:turn]:
                    tuples = tuples.take(np.flatnonzero(tuples.positions[earlier] < 0))
                if step.when is not None and tuples.length:
                    counts = values.term(step.when, tuples, joined).reshape(-1)
                    tuples = tuples.take(np.flatnonzero(np.broadcast_to(counts, tuples.length)))
                if tuples.length:
                    yield tuples, values.at(tuples, joined)

    def _located(self, tuples: Tuples, number: int) -> Array:
        """An input's position at each tuple, or -1."""
        positions = np.zeros(tuples.length, np.int64)
        for level, index in zip(self._storages[number].tree, self._step.inputs[number].order, strict=False):
            column = tuples.coordinates[index]
            positions = column if level is None else np.where(positions < 0, -1, level.locate(positions, column))
        return positions

    def _sum_equal_rows(self, tuples: Tuples, values: Array) -> tuple[list[Array], Array]:
        """Returns where each distinct row goes."""
        semiring, dtype = self._arithmetic
        if not self._scattered:
            return [], semiring.add.reduce(values, axis=0, dtype=dtype, keepdims=True)
        if self._mask is None:
            columns, sizes = [tuples.coordinates[x] for x in self._scattered], [self._sizes[x] for x in self._scattered]
        else:
            columns, sizes = [tuples.positions[self._mask]], [len(self._storages[self._mask].values)]
        if len(self._scattered) == len(self._walk.loops):
            return columns, values
        if semiring is not PLUS_TIMES or values.ndim == 1 or values.size < _WORTH_SCIPY or dtype.kind == "c":
            return merge_duplicates(columns, sizes, values, semiring.add)
        permutation, starts = sort_rows(columns, sizes)
        rows = np.arange(len(values)) if permutation is None else permutation
        groups = Level(len(rows), np.append(starts, len(rows)), rows)
        scatter = convert.as_csr(Storage((len(starts), len(rows)), (None, groups), rows), np.ones(len(rows), dtype))
        summed = (scatter @ values.reshape(len(rows), -1)).reshape(len(starts), *values.shape[1:])
        return [column[rows[starts]] for column in columns], summed
