"""The memory that a plan is predicted to hold at each step, when its steps are sliced in a given way."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from optimizer._logical.query import HUGE, Indices
from optimizer._logical.semirings import working_dtype
from optimizer._machine import SLIGHT_BYTES
from optimizer._plan.matmul import as_matmul
from optimizer._plan.schedule import Access, Schedule, Step, has_sparse_result

# Entries are gathered in parts and then joined, and a hash table is several times its contents.
_ASSEMBLY_COPIES = {"append": 1, "workspace": 1, "hash": 8}
# Sorting entries holds their coordinates, keys and a permutation beside them.
_SORTING_COPIES = 5
# What slicing adds to each step of each block.
_BLOCK_SECONDS = 60e-6


class Holding(NamedTuple):
    """What slicing needs to know of an operand."""

    stored: float  # values
    mapped: int | None = None  # the axis along which its file is laid out, if its pages are to be counted
    foreign: bool = False  # kernels cannot read it in place, so it is copied even to its own type


class Grid(NamedTuple):
    steps: frozenset[int]
    parts: dict[int, int]  # by index


class Load(NamedTuple):
    """The bytes held while one step runs."""

    step: int
    shared: float
    block: float  # by each block that is running; 0 for a step that is not sliced


class _Item(NamedTuple):
    bytes: float
    indices: Indices  # cutting any of these makes it smaller


class Footprint:
    def __init__(self, schedule: Schedule, holdings: Sequence[Holding]) -> None:
        self.schedule = schedule
        self._holdings = holdings
        self._itemsize = working_dtype(np.dtype(schedule.dtype)).itemsize
        self._first = len(schedule.operands)
        self._outputs = [_Item(self._output_bytes(step), step.output) for step in schedule.steps]
        self._passing = [self._passing_items(n, step) for n, step in enumerate(schedule.steps)]
        # Unless it is made block by block, a converted operand stays until the run ends.
        self._copies = [
            [item for access in step.inputs if access.tensor < self._first for item in self._copies_of(access, step)]
            for step in schedule.steps
        ]
        self._producers = [
            [access.tensor - self._first for access in step.inputs if access.tensor >= self._first]
            for step in schedule.steps
        ]

    @property
    def result_bytes(self) -> float:
        """The result as the caller gets it."""
        schedule, query = self.schedule, self.schedule.query
        if has_sparse_result(query, [operand.sparse for operand in schedule.operands], schedule.output):
            return schedule.steps[-1].estimate.nnz * (self._itemsize + 4 * max(len(query.output) - 1, 1))
        return min(math.prod(query.shape(query.output)), HUGE) * np.dtype(schedule.dtype).itemsize

    def loads(self, grids: Sequence[Grid]) -> list[Load]:
        grid_of = {number: grid for grid in grids for number in grid.steps}
        live: dict[int, float] = {}
        held = 0.0
        loads = []
        for number in range(len(self._outputs)):
            grid = grid_of.get(number)
            if grid is not None and number != max(grid.steps):
                continue
            live[number] = self._outputs[number].bytes
            held += live[number]
            if grid is None:
                held += sum(item.bytes for item in self._copies[number])
                loads.append(Load(number, held + sum(item.bytes for item in self._passing[number]), 0.0))
            else:
                loads += [Load(n, held + self._merging(number, grid), block) for n, block in self._block(grid)]
            for member in (number,) if grid is None else grid.steps:
                held -= sum(live.pop(producer, 0.0) for producer in self._producers[member])
        exported = live[number] + max(self._exporting() - SLIGHT_BYTES, 0.0)
        return [*loads, Load(number, exported, 0.0)]

    def seconds(self, grids: Sequence[Grid]) -> float:
        """What slicing adds: its overhead, and redoing the steps that lack a sliced index."""
        added = 0.0
        for grid in grids:
            blocks = math.prod(grid.parts.values())
            for number in grid.steps:
                step = self.schedule.steps[number]
                added += (repeats(step, grid) - 1) * step.estimate.seconds + blocks * _BLOCK_SECONDS
                # Each block reads the inputs that lack its indices again, and adds to such an output again.
                for item in (self._outputs[number], *(self._outputs[p] for p in self._producers[number])):
                    added += (
                        item.bytes
                        * 1e-10
                        * (math.prod(grid.parts.get(x, 1) for x in step.loops if x not in item.indices) - 1)
                    )
        return added

    def _block(self, grid: Grid) -> list[tuple[int, float]]:
        sizes = self.schedule.query.sizes
        shares = {index: -(-sizes[index] // parts) / sizes[index] for index, parts in grid.parts.items()}

        def part(item: _Item) -> float:
            return item.bytes * math.prod([share for index, share in shares.items() if index in item.indices])

        live: dict[int, float] = {}
        held = 0.0
        loads = []
        for number in sorted(grid.steps):
            live[number] = part(self._outputs[number])
            held += live[number] + sum(map(part, self._copies[number]))
            loads.append((number, held + sum(map(part, self._passing[number]))))
            held -= sum(live.pop(producer, 0.0) for producer in self._producers[number])
        return loads

    def _merging(self, number: int, grid: Grid) -> float:
        step = self.schedule.steps[number]
        if not step.sparse_part or grid.parts.keys() <= {step.output[0]}:
            return 0.0
        return self._outputs[number].bytes * _SORTING_COPIES

    def _exporting(self) -> float:
        schedule, last = self.schedule, self.schedule.steps[-1]
        if not has_sparse_result(schedule.query, [operand.sparse for operand in schedule.operands], schedule.output):
            return self.result_bytes * (bool(last.sparse_part) or schedule.dtype == "float16")
        if last.sparse_part != last.output or any(step.padded for step in schedule.steps):
            return last.estimate.stored + last.estimate.nnz * (self._itemsize + 12 * len(last.output))
        return self.result_bytes * (last.output != schedule.query.output or len(last.output) != 2)

    def _cells(self, indices: Indices) -> float:
        return min(math.prod(self.schedule.query.shape(indices)), HUGE)

    def _output_bytes(self, step: Step) -> float:
        return step.estimate.bytes if step.sparse_part else self._cells(step.output) * self._itemsize

    def _passing_items(self, number: int, step: Step) -> list[_Item]:
        items = [_Item(self._outputs[number].bytes * _ASSEMBLY_COPIES.get(step.assembly, 0), step.output)]
        if step.assembly == "workspace":
            items.append(_Item(self._cells(step.output[-1:]) * (self._itemsize + 5), step.output[-1:]))
        for access in step.inputs:
            if access.conversion and access.tensor >= self._first:
                size = self._outputs[access.tensor - self._first].bytes
                items.append(_Item(size * (_SORTING_COPIES if access.sparse_part else 1), access.order))
        if step.kernel == "matmul":
            form = as_matmul(step.inputs[0].order, step.inputs[1].order, step.output, self.schedule.query.sizes)
            for access, side in zip(step.inputs, (form.left, form.right), strict=True):
                kept = tuple(index for index in access.order if index not in side.presummed)
                items.append(_Item(self._cells(kept) * self._itemsize * (side.copied + bool(side.presummed)), kept))
        return [item for item in items if item.bytes]

    def _copies_of(self, access: Access, step: Step) -> list[_Item]:
        stored, mapped, foreign = self._holdings[access.tensor]
        given = np.dtype(self.schedule.operands[access.tensor].dtype)
        each = self._itemsize * (foreign or given.name != self.schedule.dtype or given == np.float16)
        if access.conversion:
            each += self._itemsize + 4 * len(access.sparse_part) * (1 if access.levels == "dc" else _SORTING_COPIES)
        items = [_Item(stored * each, access.order)]
        if mapped is not None:
            items.append(_Item(stored * (given.itemsize + 4 * bool(access.sparse_part)), (access.axes[mapped],)))
        return [item for item in items if item.bytes]


def repeats(step: Step, grid: Grid) -> int:
    """How many times the blocks do the step's work."""
    return math.prod([parts for index, parts in grid.parts.items() if index not in step.loops])
