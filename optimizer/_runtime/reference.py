"""The reference executor: any step, by SciPy's sparse kernels and NumPy, without densifying an operand.

Matrix products go straight to SciPy. Anything else joins the sparse inputs' coordinates in the plan's
loop order, a bounded chunk at a time, then gathers the values, applies the operators and scatters the results.
A union is joined one member at a time, each without the cells of those before it.
"""

import functools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from time import perf_counter
from typing import NamedTuple

import numpy as np
import scipy

from optimizer._formats import convert
from optimizer._formats.fibres import Array, Level, sort_rows, unroll
from optimizer._formats.levels import is_addressable
from optimizer._formats.storage import Storage, empty, filled, from_coordinates, merge_duplicates
from optimizer._logical.query import Indices
from optimizer._logical.semirings import PLUS_TIMES, Arithmetic
from optimizer._machine import ALLOWANCE, require_bytes
from optimizer._plan.expression import cost_of, evaluated
from optimizer._plan.nest import accumulator_for
from optimizer._plan.schedule import Step
from optimizer._runtime.progress import Gauge
from optimizer._runtime.task import Overdue, Settings, Tally
from optimizer._runtime.threads import heed_halt

_CHUNK_CELLS = 1 << 18
# Smaller chunks would be very slow, and would save less than the interpreter's own comings and goings.
_FEWEST_CELLS = 1 << 8


def run_reference(
    step: Step,
    storages: Sequence[Storage],
    sizes: Sequence[int],
    arithmetic: Arithmetic,
    long: bool,
    settings: Settings,
    patience: float,
) -> tuple[Storage, Tally]:
    """A `long` sum of singles is kept in doubles. Raises `Overdue` once it has taken `patience` seconds."""
    with np.errstate(all="ignore"):
        total = accumulator_for(arithmetic.dtype, math.inf if long else 0)
        ran = None
        if arithmetic.semiring is PLUS_TIMES and not step.expression and not long:
            ran = _matrix_product(step, storages)
        storage, tally = ran or _Join(step, storages, sizes, Arithmetic(arithmetic.semiring, total), patience).run(
            settings.gauge
        )
        return convert.cast(storage, arithmetic.dtype) if long else storage, tally


def _matrix_product(step: Step, storages: Sequence[Storage]) -> tuple[Storage, Tally] | None:
    """A sparse matrix times a vector, a dense matrix or a sparse one."""
    if len(storages) != 2:
        return None
    for (left, a), (right, b) in (pairs := list(zip(step.inputs, storages, strict=True)), pairs[::-1]):
        if len(a.tree) != 2 or len(left.order) != 2 or not all(is_addressable(n, len(a.values)) for n in a.shape):
            continue
        row, inner = left.order
        if right.order[:1] != (inner,) or len(right.order) > 2 or step.output != (row, *right.order[1:]):
            continue
        if not b.tree and not step.sparse_part:
            shape = (a.shape[0], *b.shape[1:])
            require_bytes(math.prod(shape) * a.values.itemsize, f"a dense product of shape {shape}")
            work = len(a.values) * math.prod(b.shape[1:])
            return Storage(shape, (), convert.as_csr(a, a.values) @ b.values), Tally(2 * work, work, work)
        # SciPy drops the zeros that it computes, so stored zeros take the general route.
        if len(b.tree) == len(step.sparse_part) == 2 and a.values.all() and b.values.all():
            first, second = convert.as_csr(a, a.values), convert.as_csr(b, b.values)
            work = int(np.diff(second.indptr)[first.indices].sum())
            if is_addressable(b.shape[1], work):
                entries = min(work, a.shape[0] * b.shape[1])
                require_bytes(entries * (a.values.itemsize + 4), f"a product of up to {entries:,} entries")
                product = first @ second
                tree = None, Level(b.shape[1], product.indptr, product.indices)
                return Storage(product.shape, tree, product.data, ordered=False), Tally(2 * work, work, work)
    return None


class _Tuples(NamedTuple):
    """Partial tuples: the coordinates bound so far, and each sparse input's position in its tree."""

    length: int
    coordinates: dict[int, Array]
    positions: dict[int, Array]

    def take(self, rows: Array) -> "_Tuples":
        return _Tuples(
            len(rows),
            {index: column[rows] for index, column in self.coordinates.items()},
            {number: column[rows] for number, column in self.positions.items()},
        )


class _Join:
    def __init__(
        self, step: Step, storages: Sequence[Storage], sizes: Sequence[int], arithmetic: Arithmetic, patience: float
    ) -> None:
        self.deadline = perf_counter() + patience
        self.step = step
        self.storages = [convert.sort_fibres(storage) for storage in storages]
        self.sizes = sizes
        self.semiring, self.dtype = arithmetic
        self.iterations = 0
        self.drivers = [n for n, access in enumerate(step.inputs) if storages[n].tree and access.role == "drives"]
        self.joining = self.drivers
        chunk_cells = _CHUNK_CELLS
        if allowance := ALLOWANCE.get():
            self._reserve_keys(step)
            # Each loop holds a chunk of tuples, with their coordinates and positions and the temporaries of a search.
            joins = sum(any(index in access.sparse_part for access in step.inputs) for index in step.loops) + 1
            cell = 8 * joins * (len(step.loops) + len(storages) + 8) + (4 + len(step.expression)) * self.dtype.itemsize
            chunk_cells = int(max(min(chunk_cells, allowance.room / 4 / cell), _FEWEST_CELLS))
            allowance.held += min(chunk_cells * cell, allowance.room / 4)
        # Dense-only indices are handled as whole blocks under each tuple, as far as a chunk has room.
        held = {index for access in step.inputs for index in access.sparse_part}.union(step.sparse_part)
        block = list(step.output[len(step.sparse_part) :]) if step.sparse_part else []
        for index in reversed(step.loops):
            cells = sizes[index] * math.prod(sizes[x] for x in block)
            if index not in held and index not in block and cells <= chunk_cells and len(block) < 32:
                block.append(index)
        self.kept_block = tuple(index for index in step.output if index in block)
        self.block = (*self.kept_block, *(index for index in reversed(block) if index not in step.output))
        self.joined = [index for index in step.loops if index not in block]
        self.chunk = max(chunk_cells // math.prod(sizes[index] for index in block), 1)

    def _reserve_keys(self, step: Step) -> None:
        """A level that is searched gets a key for each entry, by way of two temporaries."""
        holders = Counter(index for access in step.inputs for index in access.sparse_part)
        searched = {
            level
            for access, storage in zip(step.inputs, self.storages, strict=True)
            for index, level in zip(access.sparse_part, storage.tree, strict=True)
            if level is not None and (holders[index] > 1 or access.role != "drives")
        }
        entries = [len(level.crd) for level in searched]
        require_bytes(8 * (sum(entries) + max(entries, default=0)), "an index of a sparse tensor")

    def run(self, gauge: Gauge | None) -> tuple[Storage, Tally]:
        step, add = self.step, self.semiring.add
        shape = tuple(self.sizes[index] for index in step.output)
        scattered = tuple(index for index in step.output if index not in self.block)
        pieces: list[tuple[list[Array], Array]] = []
        if not step.sparse_part:
            dense = filled(shape, self.dtype, self.semiring.zero, "a dense result")
            target = dense.transpose([step.output.index(index) for index in scattered + self.kept_block])
        matches = held = 0
        expected = 1 + step.estimate.flops / math.prod(self.sizes[index] for index in self.block)
        sums = len(step.output) < len(step.loops)
        for tuples, products in self._terms():
            matches += tuples.length
            if gauge:
                gauge.advance(tuples.length / expected)
            columns, values = self._sum_equal_rows(tuples, scattered, products)
            if step.sparse_part:
                pieces.append((columns, values))
                size = values.nbytes + 8 * len(columns) * len(values)
                held += size
                # An allowance adds up what is taken, while the machine is asked about the total.
                require_bytes(2 * size if ALLOWANCE.get() else 3 * held, "the sparse result, which is still growing,")
            else:
                values = values if columns else values[0]
                target[tuple(columns)] = add(target[tuple(columns)], values) if sums else values
        cells = matches * math.prod(self.sizes[index] for index in self.block)
        operators = sum([cost_of(term) > 0 for term in step.expression]) if step.expression else len(self.storages) - 1
        tally = Tally(cells * (operators + sums), self.iterations + cells, matches)
        if not step.sparse_part:
            return Storage(shape, (), dense), tally
        if not pieces:
            return empty(shape, len(scattered), self.dtype, self.semiring.zero), tally
        columns = [np.concatenate(column) for column in zip(*(piece[0] for piece in pieces), strict=True)]
        return from_coordinates(shape, columns, np.concatenate([piece[1] for piece in pieces]), add), tally

    def _terms(self) -> Iterator[tuple[_Tuples, Array]]:
        """The tuples that count, each with a block of values in which the block's summed indices are already gone."""
        step = self.step
        members = [number for number, access in enumerate(step.inputs) if access.role == "unites"]
        for turn in range(len(members) or 1):
            self.joining = self.drivers + members[turn : turn + 1]
            for tuples in self._extend(_Tuples(1, {}, dict.fromkeys(self.joining, np.zeros(1, np.int64))), 0):
                for number, storage in enumerate(self.storages):
                    if storage.tree and number not in self.joining:
                        tuples.positions[number] = self._located(tuples, number)
                for earlier in members[:turn]:
                    tuples = tuples.take(np.flatnonzero(tuples.positions[earlier] < 0))
                if step.when is not None and tuples.length:
                    counts = self._evaluated(tuples, step.when).reshape(-1)
                    tuples = tuples.take(np.flatnonzero(np.broadcast_to(counts, tuples.length)))
                if tuples.length:
                    yield tuples, self._values(tuples)

    def _located(self, tuples: _Tuples, number: int) -> Array:
        """An input's position at each tuple, or -1."""
        positions = np.zeros(tuples.length, np.int64)
        for level, index in zip(self.storages[number].tree, self.step.inputs[number].order, strict=False):
            column = tuples.coordinates[index]
            positions = column if level is None else np.where(positions < 0, -1, level.locate(positions, column))
        return positions

    def _extend(self, tuples: _Tuples, depth: int) -> Iterator[_Tuples]:
        if depth == len(self.joined):
            yield tuples
            return
        index = self.joined[depth]
        inputs = self.step.inputs
        holders = {n: inputs[n].order.index(index) for n in self.joining if index in inputs[n].sparse_part}
        levels = {n: level for n, at in holders.items() if (level := self.storages[n].tree[at]) is not None}
        for driver, rows, at in self._candidates(tuples, index, levels):
            self.iterations += len(rows)
            coordinates = at if driver is None else levels[driver].crd[at]
            found = {} if driver is None else {driver: at}
            for number, level in levels.items():
                if number != driver:
                    found[number] = level.locate(tuples.positions[number][rows], coordinates)
                    hit = np.flatnonzero(found[number] >= 0)
                    rows, coordinates, found = rows[hit], coordinates[hit], {n: p[hit] for n, p in found.items()}
            if len(rows):
                longer = tuples.take(rows)
                longer.coordinates[index] = coordinates
                longer.positions.update({number: found.get(number, coordinates) for number in holders})
                yield from self._extend(longer, depth + 1)

    def _candidates(
        self, tuples: _Tuples, index: int, levels: dict[int, Level]
    ) -> Iterator[tuple[int | None, Array, Array]]:
        """Each tuple is extended from its shortest fibre, so that a hub does not make the join quadratic."""
        if not levels:
            for rows, at in self._chunks(np.zeros(tuples.length, np.int64), np.full(tuples.length, self.sizes[index])):
                yield None, rows, at
            return
        starts = [level.pos[tuples.positions[number]] for number, level in levels.items()]
        lengths = (
            np.array([level.pos[tuples.positions[number] + 1] for number, level in levels.items()], np.int64) - starts
        )
        shortest = lengths.argmin(axis=0)
        for choice, driver in enumerate(levels):
            for rows, at in self._chunks(starts[choice], lengths[choice] * (shortest == choice)):
                yield driver, rows, at

    def _chunks(self, starts: Array, lengths: Array) -> Iterator[tuple[Array, Array]]:
        ends = np.cumsum(lengths)
        for low in range(0, int(ends[-1]), self.chunk):
            heed_halt()
            if perf_counter() > self.deadline:
                raise Overdue
            first, last = ends.searchsorted([low, low + self.chunk], side="right")
            window = slice(first, last + 1)
            begins = ends[window] - lengths[window]
            clipped = np.maximum(begins, low)
            rows, at = unroll(starts[window] + (clipped - begins), np.minimum(ends[window], low + self.chunk) - clipped)
            yield rows + first, at

    def _values(self, tuples: _Tuples) -> Array:
        shape = (tuples.length, *[self.sizes[index] for index in self.block])
        if self.step.expression:
            values = np.broadcast_to(self._evaluated(tuples, len(self.step.expression) - 1), shape)
        else:
            factors = (self._gather(tuples, number) for number in range(len(self.storages)))
            values = functools.reduce(self.semiring.multiply, factors)
        if summed := tuple(range(1 + len(self.kept_block), len(shape))):
            values = self.semiring.add.reduce(values, axis=summed, dtype=self.dtype)
        return np.broadcast_to(values.astype(self.dtype, copy=False), (tuples.length, *values.shape[1:]))

    def _evaluated(self, tuples: _Tuples, root: int) -> Array:
        def stores(number: int) -> Array:
            found = tuples.positions[number] >= 0 if number in tuples.positions else np.ones(1, bool)
            return found.reshape(-1, *[1] * len(self.block))

        def read(number: int) -> Array:
            if number in self.joining or number not in tuples.positions:
                return self._gather(tuples, number)
            values = self.storages[number].values
            return np.where(
                stores(number),
                self._gather(tuples, number) if len(values) else values.dtype.type(0),
                values.dtype.type(0),
            )

        return evaluated(self.step.expression[: root + 1], read, stores)

    def _gather(self, tuples: _Tuples, number: int) -> Array:
        storage = self.storages[number]
        tail = self.step.inputs[number].order[len(storage.tree) :]
        values = storage.values if storage.tree else storage.values[np.newaxis]
        bound = [index for index in tail if index not in self.block]
        free = [index for index in self.block if index in tail]
        values = values.transpose([0, *(1 + tail.index(index) for index in bound + free)])
        if storage.tree or bound:
            values = values[tuples.positions.get(number, 0), *(tuples.coordinates[index] for index in bound)]
        return values.reshape(len(values), *(self.sizes[index] if index in tail else 1 for index in self.block))

    def _sum_equal_rows(self, tuples: _Tuples, indices: Indices, values: Array) -> tuple[list[Array], Array]:
        if not indices:
            return [], self.semiring.add.reduce(values, axis=0, dtype=self.dtype, keepdims=True)
        columns = [tuples.coordinates[index] for index in indices]
        sizes = [self.sizes[index] for index in indices]
        if self.semiring is not PLUS_TIMES or values.size < 1 << 14 or self.dtype.kind == "c":
            return merge_duplicates(columns, sizes, values, self.semiring.add)
        permutation, starts = sort_rows(columns, sizes)
        rows = np.arange(len(values)) if permutation is None else permutation
        scatter = scipy.sparse.csr_array((np.ones(len(rows), self.dtype), rows, np.append(starts, len(rows))))
        summed = (scatter @ values.reshape(len(rows), -1)).reshape(len(starts), *values.shape[1:])
        return [column[rows[starts]] for column in columns], summed
