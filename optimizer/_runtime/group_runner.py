"""Running a group of steps on one block at a time, so that their intermediates never exist whole."""

import math
from collections.abc import Sequence
from time import perf_counter

from optimizer._errors import MemoryLimitError
from optimizer._formats.storage import Storage
from optimizer._machine import ALLOWANCE
from optimizer._plan.schedule import blocks_at_once
from optimizer._runtime.groups import Group
from optimizer._runtime.joining import DenseJoiner, SparseJoiner
from optimizer._runtime.kernels.binding import WorkspaceTooLarge
from optimizer._runtime.progress import Gauge, Portion
from optimizer._runtime.ranges import Box
from optimizer._runtime.sliced import Blocks, Crowded, Source, grid_of, read_whole
from optimizer._runtime.step_runner import Settings, StepRunner
from optimizer._runtime.steps import Done, Steps, held_bytes
from optimizer._runtime.task import Measured, Recorder, Tally
from optimizer._tensors.operand import Operand

# By the step's number and the input's place in it.
_Sources = dict[tuple[int, int], Source]


def run_sliced(
    steps: Steps,
    group: Group,
    tensors: dict[int, Operand],
    settings: Settings,
    recorder: Recorder | None,
    reuse: bool,
    keep: bool = True,
) -> tuple[Operand, Tally]:
    """Takes the group's inputs out of `tensors`.

    With `reuse`, equal steps run once in each block. Without `keep`, a sparse result is only counted.
    """
    started = perf_counter()
    allowance, last = ALLOWANCE.get(), group.steps[-1]
    joiner = _joiner_for(steps, group, keep)
    sources = _take_sources(steps, group, tensors)
    converted = perf_counter()
    boxes = grid_of(group.cuts, steps.sizes, list(sources.values()))
    # TBLIS holds the GIL, so its blocks run one at a time and its own threads work within them.
    side_by_side = 1 if any([steps.runners[number].on_tblis for number in group.steps]) else len(boxes)
    at_once = blocks_at_once(
        group.block_bytes, allowance.room if allowance else 1e300, min(settings.threads, side_by_side)
    )
    inner = settings._replace(threads=settings.threads // at_once)
    records: list[tuple[Recorder | None, Tally]] = []

    def run_block(box: Box, share: float) -> Storage:
        own = recorder and Recorder()
        part, tally = _run_block(steps, group.steps, sources, box, share, inner, own, {} if reuse else None)
        records.append((own, tally))
        return part

    Blocks(steps.sizes, list(sources.values()), run_block, joiner).run(boxes, at_once)
    result = joiner.result(settings.threads) if keep else steps.nothing(last, steps.sizes)
    if recorder:
        recorder.phases["conversion"] += converted - started
        recorder.absorb([own for own, _ in records if own], perf_counter() - converted)
        recorder.steps.setdefault(last, Measured("none")).nnz = steps.nonzeros(result)
    return Operand(result), Tally(matches=sum(tally.matches for _, tally in records))


def _joiner_for(steps: Steps, group: Group, keep: bool) -> DenseJoiner | SparseJoiner:
    last = steps.runners[group.steps[-1]].step
    if last.sparse_part:
        return SparseJoiner(last.output, len(last.sparse_part), steps.sizes, steps.arithmetic, keep)
    overlapping = ALLOWANCE.get() is not None or any(index not in last.output for index, _ in group.cuts)
    return DenseJoiner(last.output, steps.sizes, steps.arithmetic, overlapping)


def _take_sources(steps: Steps, group: Group, tensors: dict[int, Operand]) -> _Sources:
    sources: _Sources = {}
    for number in group.steps:
        runner = steps.runners[number]
        for place, (tensor, view) in enumerate(runner.reads):
            if tensor in tensors:
                operand = tensors.pop(tensor)
                sources[number, place] = Source(operand, runner.step.inputs[place], view, read_whole(operand, view))
    return sources


def _run_block(
    steps: Steps,
    numbers: Sequence[int],
    sources: _Sources,
    box: Box,
    share: float,
    settings: Settings,
    recorder: Recorder | None,
    done: Done | None,
) -> tuple[Storage, Tally]:
    sizes = list(steps.sizes)
    for index, (start, stop) in box.items():
        sizes[index] = stop - start
    gauge: Gauge | None = settings.gauge and Portion(settings.gauge, share)
    settings = settings._replace(gauge=gauge)
    allowance = ALLOWANCE.get()
    inside: dict[int, Operand] = {}
    narrowed: dict[object, Storage] = {}
    copied = 0.0  # what narrowing and converting the sources has taken
    for number in numbers:
        runner, storages = steps.runners[number], []
        along_the_cut = len(box) == 1 and box.keys() <= set(runner.step.loops)
        own_share = share if along_the_cut else _share(runner, sizes, steps.sizes)
        try:
            for place, (tensor, view) in enumerate(runner.reads):
                if (source := sources.get((number, place))) is None:
                    storages.append(inside.pop(tensor).read(view))
                    continue
                before = allowance.held if allowance else 0.0
                storages.append(source.read(box, narrowed))
                if allowance and allowance.held > before:
                    copied += storages[-1].nbytes
                    allowance.held = before + storages[-1].nbytes
            result, tally = steps.run(number, storages, sizes, settings, recorder, done, own_share)
        except MemoryLimitError as error:
            if allowance is None:
                raise
            if gauge:
                gauge.restart()
            if isinstance(error, WorkspaceTooLarge) and sizes[index := runner.step.loops[error.depth]] > 1:
                raise Crowded(str(error), index) from None
            raise Crowded(str(error), _roomiest_cut(steps, numbers, number, sizes, allowance.limit)) from None
        if number == numbers[-1]:
            return result.storage, tally
        if steps.is_void(number, tally):
            return steps.nothing(numbers[-1], sizes), Tally()
        inside[steps.operand_count + number] = result
        del result, storages
        if allowance:
            allowance.held = copied + held_bytes(list(inside.values()), done)
    raise AssertionError("a block has at least one step")


def _share(runner: StepRunner, sizes: Sequence[int], whole: Sequence[int]) -> float:
    return math.prod([sizes[index] / whole[index] for index in runner.step.loops if sizes[index] != whole[index]])


def _roomiest_cut(steps: Steps, numbers: Sequence[int], failed: int, sizes: Sequence[int], room: float) -> int | None:
    """The index that runs through most of the bytes that a block held when a step of it failed."""
    itemsize = steps.arithmetic.dtype.itemsize
    gains = {index: 0.0 for number in numbers for index in steps.runners[number].step.loops}
    for number in numbers:
        step = steps.runners[number].step
        size: float = math.prod([sizes[index] for index in step.output]) * itemsize
        if step.sparse_part:
            size = min(size, room if number == failed else step.estimate.bytes)
        for place, index in enumerate(step.output if number <= failed else ()):
            # Rows are the cheapest to cut and to join.
            gains[index] += min(size, room) * (2 if place == 0 else 1) * (1 if number == failed else 0.25)
    for access in steps.runners[failed].step.inputs:
        size = math.prod([sizes[index] for index in access.order]) * itemsize
        for place, index in enumerate(access.order):
            gains[index] += min(size, room) * (0.1 if place == 0 else 0.05)
    return max((index for index in gains if sizes[index] > 1 and gains[index]), key=gains.__getitem__, default=None)
