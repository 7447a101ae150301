"""Running a partition's steps on one block at a time, so that what only they read never exists whole."""

import math
from collections.abc import Collection, Sequence
from time import perf_counter

from optimizer._errors import MemoryLimitError
from optimizer._formats.storage import Storage
from optimizer._machine import ALLOWANCE
from optimizer._plan.schedule import Partition, blocks_at_once
from optimizer._runtime.blocks import Blocks, Crowded, Source, grid_of, read_whole
from optimizer._runtime.joining import DenseJoiner, SparseJoiner
from optimizer._runtime.kernels.binding import WorkspaceTooLarge
from optimizer._runtime.progress import Portion
from optimizer._runtime.ranges import Box
from optimizer._runtime.replanning import Replanner
from optimizer._runtime.steps import Steps, Tensors, held_bytes, read
from optimizer._runtime.task import Measured, Recorder, Settings
from optimizer._tensors.operand import Operand


class PartitionRun:
    def __init__(
        self,
        steps: Steps,
        partition: Partition,
        outputs: Sequence[int],
        indices: Collection[int] | None,
        tensors: Tensors,
        again: Replanner,
    ) -> None:
        """The `outputs` are put into `tensors`. `indices` are those that can be cut, if that is already known."""
        self._steps = steps
        self._partition = partition
        self._outputs = outputs
        self._indices = indices
        self._tensors = tensors
        self._again = again
        self._sources: dict[tuple[int, int], Source | None] = {}  # by the step's number and the input's place in it
        # For each step, the outputs that it is the last in the partition to read.
        last = {producer: number for number in partition.steps for producer in steps.flow.producers[number]}
        self._released = {n: [p for p in last if last[p] == n and p not in outputs] for n in partition.steps}
        self._read_inside = set(last).intersection(partition.steps)

    def run(self, settings: Settings, recorder: Recorder | None, keep: bool) -> None:
        """Without `keep`, a sparse output is only counted."""
        steps, partition, started = self._steps, self._partition, perf_counter()
        sizes, allowance = steps.schedule.sizes, ALLOWANCE.get()
        joiners = [self._joiner(number, keep) for number in self._outputs]
        sources = self._read_sources()
        converted = perf_counter()
        boxes = grid_of(partition.cuts, sizes, sources)
        # TBLIS holds the GIL, so its blocks run one at a time and its own threads work within them.
        side_by_side = 1 if any([steps.runners[number].on_tblis for number in partition.steps]) else len(boxes)
        at_once = blocks_at_once(
            partition.bytes, allowance.room if allowance else 1e300, min(settings.threads, side_by_side)
        )
        inner = settings._replace(threads=settings.threads // at_once)
        records: list[Recorder] = []

        def run_block(box: Box, share: float) -> list[Storage | None]:
            own = recorder and Recorder()
            parts = self._run_block(box, share, inner, own)
            records.extend([own] if own else [])
            return parts

        Blocks(sizes, sources, run_block, joiners).run(boxes, at_once)
        for number, joiner in zip(self._outputs, joiners, strict=True):
            whole = joiner.result(settings.threads) if keep and joiner.parts else None
            if whole is None and steps.runners[number].step.gives != "part":
                whole = steps.nothing(number, sizes)
            self._tensors[steps.first + number] = Operand(whole) if whole else None
        if recorder:
            recorder.phases["conversion"] += converted - started
            recorder.absorb(records, perf_counter() - converted)
            for number in self._outputs:
                made = self._tensors[steps.first + number]
                recorder.steps.setdefault(number, Measured("none")).nnz = steps.nonzeros(
                    number, made.storage if made else None
                )

    def _joiner(self, number: int, keep: bool) -> DenseJoiner | SparseJoiner:
        runner, sizes = self._steps.runners[number], self._steps.schedule.sizes
        output = runner.step.output
        if depth := self._steps.depth(number):
            return SparseJoiner(output, depth, sizes, runner.arithmetic, keep, runner.step.estimate.stored)
        terms = math.prod([parts for index, parts in self._partition.cuts if index not in output])
        return DenseJoiner(output, sizes, runner.arithmetic, max(terms, 2) if ALLOWANCE.get() else terms)

    def _read_sources(self) -> list[Source]:
        steps = self._steps
        for number in self._partition.steps:
            runner = steps.runners[number]
            for place, (tensor, view) in enumerate(runner.reads):
                if tensor - steps.first not in self._released:
                    operand, access = self._tensors[tensor], runner.step.inputs[place]
                    self._sources[number, place] = (
                        Source(operand, access, view, read_whole(operand, view)) if operand else None
                    )
        return [source for source in self._sources.values() if source]

    def _run_block(self, box: Box, share: float, settings: Settings, recorder: Recorder | None) -> list[Storage | None]:
        steps, allowance = self._steps, ALLOWANCE.get()
        sizes = list(steps.schedule.sizes)
        for index, (start, stop) in box.items():
            sizes[index] = stop - start
        if settings.gauge:
            settings = settings._replace(gauge=Portion(settings.gauge, share))
        copies = steps.copies(self._partition.steps, box)
        inside: Tensors = {}
        narrowed: dict[object, Storage] = {}
        copied = 0.0  # what narrowing and converting the sources has taken
        for number in self._partition.steps:
            runner, storages, reading = steps.runners[number], [], None
            try:
                if steps.first + number not in inside:
                    for place, (tensor, view) in enumerate(runner.reads):
                        if tensor in inside:
                            storages.append(read(inside[tensor], view))
                            continue
                        source, before = self._sources[number, place], allowance.held if allowance else 0.0
                        reading = source
                        storages.append(storage := source.read(box, narrowed) if source else None)
                        reading = None
                        if allowance and storage and allowance.held > before:
                            copied += storage.nbytes
                            allowance.held = before + storage.nbytes
                    own_share = self._share(runner.step.loops, box, share)
                    inside[steps.first + number] = steps.run(number, storages, sizes, settings, recorder, own_share)
                    steps.share(number, copies.get(number, ()), inside, recorder)
                    if number in self._read_inside:
                        self._again.check(steps, number, inside, self._tensors, box, settings, recorder)
            except MemoryLimitError as error:
                if allowance is None:
                    raise
                if settings.gauge:
                    settings.gauge.restart()
                raise Crowded(str(error), self._cut_for(error, number, reading, sizes, allowance.limit)) from None
            del storages
            for producer in self._released[number]:
                inside.pop(steps.first + producer, None)
            if allowance:
                allowance.held = copied + held_bytes(inside.values())
        return [made.storage if (made := inside[steps.first + number]) else None for number in self._outputs]

    def _share(self, loops: Sequence[int], box: Box, share: float) -> float:
        """Of a step's work. Ranges of one index are cut to equal work, whatever their lengths."""
        if len(box) == 1 and not box.keys().isdisjoint(loops):
            return share
        sizes = self._steps.schedule.sizes
        return math.prod([(stop - start) / sizes[index] for index, (start, stop) in box.items() if index in loops])

    def _cut_for(
        self, error: MemoryLimitError, failed: int, reading: Source | None, sizes: Sequence[int], room: float
    ) -> int | None:
        """The index that runs through most of the bytes that a block held when a step of it failed.

        If that was in `reading` a slice of an input, only the input's own indices can make the slice smaller. One
        that is cut already is best, since another would have further inputs sliced.
        """
        runners, numbers, whole = self._steps.runners, self._partition.steps, self._steps.schedule.sizes
        gains = {index: 0.0 for number in numbers for index in runners[number].step.loops}
        if isinstance(error, WorkspaceTooLarge):
            gains[runners[failed].step.loops[error.depth]] = math.inf
        for place, index in enumerate(reading.indices if reading else ()):
            gains[index] += room * len(numbers) * (3 + (place == 0) + 2 * (sizes[index] < whole[index]))
        for number in numbers:
            step = runners[number].step
            size: float = math.prod([sizes[index] for index in step.output]) * runners[number].arithmetic.dtype.itemsize
            if step.sparse_part:
                size = min(size, room if number == failed else step.estimate.bytes)
            for place, index in enumerate(step.output if number <= failed else ()):
                # Rows are the cheapest to cut and to join.
                gains[index] += min(size, room) * (2 if place == 0 else 1) * (1 if number == failed else 0.25)
        for access in runners[failed].step.inputs:
            size = math.prod([sizes[index] for index in access.order]) * runners[failed].arithmetic.dtype.itemsize
            for place, index in enumerate(access.order):
                gains[index] += min(size, room) * (0.1 if place == 0 else 0.05)
        ranked = sorted(
            (index for index in gains if sizes[index] > 1 and gains[index]), key=gains.__getitem__, reverse=True
        )
        return next(filter(self._can_cut, ranked), None)

    def _can_cut(self, index: int) -> bool:
        if self._indices is None:
            return self._steps.flow.can_cut(self._partition.steps, index, self._outputs)
        return index in self._indices
