"""The memory model: what a plan is predicted to hold at each step, when it is partitioned in a given way."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from optimizer._cache import cached_property
from optimizer._formats.levels import CSR
from optimizer._logical.listing import name_of
from optimizer._logical.query import Indices, cells
from optimizer._logical.semirings import LOG, working_dtype
from optimizer._machine import SLIGHT_BYTES
from optimizer._plan.dataflow import Dataflow
from optimizer._plan.expression import input_dtypes
from optimizer._plan.guards import Identities
from optimizer._plan.matmul import as_matmul
from optimizer._plan.nest import accumulator_for
from optimizer._plan.request import Holding
from optimizer._plan.schedule import Access, Partition, Result, Schedule, Step, blocks_at_once
from optimizer._plan.temporaries import fusion_of

# Entries are gathered in parts and then joined, and a hash table is several times its contents.
_ASSEMBLY_COPIES = {"append": 1, "workspace": 1, "hash": 8}
# Sorting entries holds their coordinates, keys and a permutation beside them.
_SORTING_COPIES = 5
# What a partition adds to each step of each block.
_BLOCK_SECONDS = 60e-6
# Reading a byte again, and looking at an entry to see whether it falls in a range of an inner level.
_REREAD_SECONDS = 1e-10
_SCAN_SECONDS = 2e-9
# Assembling a product that one kernel could have consumed adds this share of its time (row maxima of graphs' squares).
_UNFUSED = 0.5


class Load(NamedTuple):
    """The bytes held while one step runs."""

    step: int
    shared: float
    block: float  # by each block that is running; 0 for a step that is in no partition


class _Item(NamedTuple):
    bytes: float
    indices: Indices  # cutting any of these makes it smaller


class Footprint:
    def __init__(self, schedule: Schedule, holdings: Sequence[Holding]) -> None:
        self.schedule = schedule
        self.flow = Dataflow(schedule)
        self._holdings = holdings
        self._outputs = [_Item(self._output_bytes(n, step), step.output) for n, step in enumerate(schedule.steps)]
        self._passing = [self._passing_items(n, step) for n, step in enumerate(schedule.steps)]
        # Unless it is made block by block, a converted operand stays until the run ends.
        self._copies = self._operand_copies()
        # The results as the caller gets them.
        self.result_bytes = sum(map(self._result_bytes, schedule.results))

    @cached_property
    def _fused(self) -> list[tuple[int, ...]]:
        return [p.steps for p in self.schedule.partitions if fusion_of(self.schedule, self.flow, p.steps)]

    def loads(self, partitions: Sequence[Partition]) -> list[Load]:
        """The last is that of exporting the results."""
        partition_of = {partition.steps: partition for partition in partitions}
        units = self.flow.units(partition_of)
        assert units is not None
        live: dict[int, float] = {}
        held = 0.0
        loads = []
        for unit, released in zip(units, self.flow.released(units), strict=True):
            partition = partition_of.get(unit)
            made = self.flow.outputs(unit) if partition else unit
            live |= {number: self._outputs[number].bytes for number in made}
            held += sum([live[number] for number in made])
            if partition is None:
                held += sum([item.bytes for item in self._copies[unit[0]]])
                loads.append(Load(unit[0], held + sum([item.bytes for item in self._passing[unit[0]]]), 0.0))
            else:
                merging = sum([self._merging(number, partition) for number in made])
                loads += [Load(number, held + merging, block) for number, block in self._block(partition, made)]
            held -= sum([live.pop(number, 0.0) for number in released])
        exporting = sum(map(self._exporting, self.schedule.results))
        return [*loads, Load(-1, sum(live.values()) + max(exporting - SLIGHT_BYTES, 0.0), 0.0)]

    def peak(self, partitions: Sequence[Partition], limit: float, threads: int) -> tuple[float, list[float]]:
        """The most bytes held at once beside the operands, and those of one block of each partition."""
        loads = self.loads(partitions)
        peak, blocks = max(load.shared + load.block for load in loads), []
        for partition in partitions:
            own = [load for load in loads if load.step in partition.steps]
            shared, block = max(load.shared for load in own), max(load.block for load in own)
            at_once = blocks_at_once(block, limit - shared, min(threads, math.prod([c.parts for c in partition.cuts])))
            peak = max(peak, shared + at_once * block)
            blocks.append(block)
        return peak, blocks

    def seconds(self, partitions: Sequence[Partition]) -> float:
        """What they add: their overhead, redoing the steps that lack a cut index, and undoing a fusion."""
        kept = [partition.steps for partition in partitions]
        added = _UNFUSED * sum([self.schedule.steps[s[0]].estimate.seconds for s in self._fused if s not in kept])
        for partition in partitions:
            parts = dict(partition.cuts)
            blocks = math.prod(parts.values())
            for number in partition.steps:
                step = self.schedule.steps[number]
                added += (times_done(step, partition) - 1) * step.estimate.seconds + blocks * _BLOCK_SECONDS
                # Each block reads the inputs that lack its indices again, and adds to such an output again.
                for item in (self._outputs[number], *(self._outputs[p] for p in self.flow.producers[number])):
                    again = math.prod([parts.get(x, 1) for x in step.loops if x not in item.indices]) - 1
                    added += item.bytes * _REREAD_SECONDS * again
                for access in step.inputs:
                    if access.tensor < self.flow.first and not parts.keys().isdisjoint(access.sparse_part[1:]):
                        scans = blocks / parts.get(access.order[0], 1)
                        added += self._holdings[access.tensor].stored * scans * _SCAN_SECONDS
        return added

    def _block(self, partition: Partition, outputs: Sequence[int]) -> list[tuple[int, float]]:
        sizes = self.schedule.sizes
        shares = {index: -(-sizes[index] // parts) / sizes[index] for index, parts in partition.cuts}

        def part(item: _Item) -> float:
            return item.bytes * math.prod([share for index, share in shares.items() if index in item.indices])

        live: dict[int, float] = {}
        held = 0.0
        loads = []
        for number in partition.steps:
            live[number] = part(self._outputs[number])
            held += live[number] + sum(map(part, self._copies[number]))
            loads.append((number, held + sum(map(part, self._passing[number]))))
            done = [p for p in self.flow.producers[number] if self.flow.readers[p][-1] == number and p not in outputs]
            held -= sum([live.pop(producer, 0.0) for producer in done])
        return loads

    def _merging(self, number: int, partition: Partition) -> float:
        step = self.schedule.steps[number]
        if not step.sparse_part or all(cut.along == step.output[0] for cut in partition.cuts):
            return 0.0
        return self._outputs[number].bytes * _SORTING_COPIES

    def _result_bytes(self, result: Result) -> float:
        step = self.schedule.step_of(result)
        if result.sparse:
            return step.estimate.nnz * (_itemsize(step) + 4 * max(len(step.output) - 1, 1))
        return self._cells(step.output) * np.dtype(step.dtype).itemsize

    def _exporting(self, result: Result) -> float:
        step, number = self.schedule.step_of(result), result.tensor - self.flow.first
        if not result.sparse:
            return self._result_bytes(result) * (bool(step.sparse_part) or step.dtype == "float16")
        if step.sparse_part != step.output or self.flow.padded[number]:
            return _compacting(step)
        return self._result_bytes(result) * (result.placement != (0, 1))

    def _cells(self, indices: Indices) -> float:
        return cells(self.schedule.shape(indices))

    def _output_bytes(self, number: int, step: Step) -> float:
        if step.is_view and number not in self.flow.results:
            return 0.0
        if self.flow.compacts(number):
            return step.estimate.nnz * (_itemsize(step) + 4)
        return step.estimate.bytes if step.sparse_part else self._cells(step.output) * _itemsize(step)

    def _passing_items(self, number: int, step: Step) -> list[_Item]:
        own, itemsize = self._outputs[number].bytes, _itemsize(step)
        items = [_Item(own * _ASSEMBLY_COPIES.get(step.assembly, 0), step.output)]
        if self.flow.compacts(number):
            items.append(_Item(step.estimate.stored * itemsize + _compacting(step), step.output))
        if step.assembly == "workspace":
            items.append(_Item(self._cells(step.sparse_part[-1:]) * (itemsize + 5), step.sparse_part[-1:]))
        elif step.kernel == "loops" and set(step.loops[: len(step.output)]) != set(step.output):
            wide = accumulator_for(
                working_dtype(np.dtype(step.dtype)), self._cells(step.loops) / (self._cells(step.output) or 1)
            )
            items.append(_Item(2 * own * (wide.itemsize > itemsize), step.output))
        for access, dtype in zip(step.inputs, _read_dtypes(step), strict=True):
            if made := self.schedule.producer(access.tensor):
                size = self._outputs[access.tensor - self.flow.first].bytes
                copies = bool(access.conversion) * (_SORTING_COPIES if access.sparse_part else 1)
                copies += (dtype not in (None, made.dtype)) * itemsize // _itemsize(made)
                items.append(_Item(size * copies, access.order))
        if step.how and step.sparse_part:
            items.append(_Item(own * _SORTING_COPIES, step.output))
        if step.semiring == LOG.name and not step.expression:  # the exponentials of its inputs
            items += [_Item(8 * self._stored(access), access.order) for access in step.inputs]
        if step.kernel == "matmul":
            form = as_matmul(step.inputs[0].order, step.inputs[1].order, step.output, self.schedule.sizes)
            for access, side in zip(step.inputs, (form.left, form.right), strict=True):
                kept = tuple(index for index in access.order if index not in side.presummed)
                items.append(_Item(self._cells(kept) * itemsize * (side.copied + bool(side.presummed)), kept))
        return [item for item in items if item.bytes]

    def _stored(self, access: Access) -> float:
        made = self.schedule.producer(access.tensor)
        return made.estimate.stored if made else self._holdings[access.tensor].stored

    def _operand_copies(self) -> list[list[_Item]]:
        identities, seen = Identities(self.schedule.guards), set()
        found: list[list[_Item]] = []
        for step in self.schedule.steps:
            found.append([])
            for access, dtype in zip(step.inputs, _read_dtypes(step), strict=True):
                if access.tensor < self.flow.first and (view := (identities.of(access), dtype)) not in seen:
                    seen.add(view)
                    found[-1] += self._copies_of(access, dtype)
        return found

    def _copies_of(self, access: Access, dtype: str | None) -> list[_Item]:
        holding = self._holdings[access.tensor]
        given = np.dtype(self.schedule.operands[access.tensor].dtype)
        itemsize = working_dtype(np.dtype(dtype or given)).itemsize
        each = itemsize * (holding.foreign or dtype not in (None, name_of(given)) or given == np.float16)
        if access.conversion:
            each += itemsize + 4 * len(access.sparse_part) * (1 if access.levels == CSR else _SORTING_COPIES)
        items = [_Item(holding.stored * each, access.order)]
        if holding.mapped is not None:
            items.append(
                _Item(holding.stored * (given.itemsize + 4 * bool(access.sparse_part)), (access.axes[holding.mapped],))
            )
        return [item for item in items if item.bytes]


def _itemsize(step: Step) -> int:
    return working_dtype(np.dtype(step.dtype)).itemsize


def _read_dtypes(step: Step) -> list[str | None]:
    """None for an input whose values are not read, or are read in their own type."""
    read = {position: dtype.name for position, dtype in input_dtypes(step.expression).items()}
    return [read.get(position) if step.expression or step.how else step.dtype for position in range(len(step.inputs))]


def _compacting(step: Step) -> float:
    return step.estimate.stored + step.estimate.nnz * (_itemsize(step) + 12 * len(step.output))


def times_done(step: Step, partition: Partition) -> int:
    """How many times the blocks do the step's work."""
    return math.prod([parts for index, parts in partition.cuts if index not in step.loops])
