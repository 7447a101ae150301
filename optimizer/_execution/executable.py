"""A plan made ready to run again and again."""

import copy
import math
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from optimizer._errors import MemoryLimitError
from optimizer._execution.joining import DenseJoiner, SparseJoiner
from optimizer._execution.powers import run_power
from optimizer._execution.progress import Gauge, Portion
from optimizer._execution.ranges import Box
from optimizer._execution.sliced import Blocks, Crowded, Source, grid_of
from optimizer._execution.step_runner import Settings, StepRunner, view_of
from optimizer._execution.task import Arithmetic, Measured, Recorder, Tally
from optimizer._machine import ALLOWANCE, Allowance, allowing, forget
from optimizer._plan.powers import predicted_powers
from optimizer._plan.schedule import Schedule, blocks_at_once
from optimizer._query.semirings import OR_AND, SEMIRINGS, working_dtype
from optimizer._tensors.operand import Operand, View, converted_bytes
from optimizer._tensors.storage import Storage, empty

# The outputs of the steps that a later one may repeat, each beside the storages that its key identifies.
_Done = dict[Hashable, tuple[Operand, Sequence[Storage]]]
# Under a limit, an input of sliced steps is converted once and for all if that takes at most this share of the room.
_WHOLE_SHARE = 0.2
# BLAS cannot report progress, so a long product is cut into blocks of about this many seconds that can.
_REPORT_SECONDS = 0.25


class Paused(NamedTuple):
    """A run that was stopped after a step, with the tensors that the rest of the plan would have read."""

    step: int
    tensors: dict[int, Operand]


class _Group(NamedTuple):
    """Steps that run together, block by block."""

    steps: tuple[int, ...]
    cuts: list[tuple[int, int]]  # each index, with its number of parts
    block_bytes: float
    power: bool = False  # one kernel can do them all, with no need of blocks


class Executable:
    def __init__(self, schedule: Schedule, strict: bool = False) -> None:
        self.schedule = schedule
        self.strict = strict
        self._sizes = schedule.query.sizes
        dtype, semiring = np.dtype(schedule.dtype), SEMIRINGS[schedule.semiring]
        if dtype.kind == "b" and semiring.zero == 0:
            semiring = OR_AND
        self.arithmetic = Arithmetic(semiring, working_dtype(dtype))
        operands = len(schedule.operands)
        self._runners = [
            StepRunner(
                step,
                [view_of(a, step, dtype if a.tensor < operands else self.arithmetic.dtype) for a in step.inputs],
                self.arithmetic,
                self._sizes,
            )
            for step in schedule.steps
        ]
        self._groups = _groups_of(schedule)
        structures = Counter(runner.structure for runner in self._runners)
        self._last_repeat = {r.structure: n for n, r in enumerate(self._runners) if structures[r.structure] > 1}
        seconds = [step.estimate.seconds + 1e-6 for step in schedule.steps]
        total = sum(seconds)
        self._weights = [each / total for each in seconds]

    def resliced(self, schedule: Schedule) -> "Executable":
        """For the same steps, sliced otherwise. It shares the kernels, and the count of calls that pays for them."""
        other = copy.copy(self)
        other.schedule, other._groups = schedule, _groups_of(schedule)
        return other

    def run(
        self,
        operands: Sequence[Operand],
        settings: Settings,
        recorder: Recorder | None = None,
        pause: Callable[[int, Storage], bool] | None = None,
    ) -> Storage | Paused:
        """`pause` is asked after each step but the last whether to stop there."""
        if len(self._runners) == 1 and recorder is None and not self._groups and settings.gauge is None:
            runner = self._runners[0]
            storages = [operands[tensor].read(view) for tensor, view in runner.reads]
            return runner.run(storages, self._sizes, settings, None)[0]
        return self._run_steps(operands, settings, recorder, pause)

    def run_within(
        self, allowance: Allowance, operands: Sequence[Operand], settings: Settings, recorder: Recorder | None
    ) -> Storage:
        """Where the estimates prove too low, the whole plan runs again as one block, to be split until it fits."""
        last = self.schedule.steps[-1]
        doubtful = bool(last.sparse_part) and last.estimate.bytes > allowance.room
        start = allowance.held - converted_bytes(operands)
        if not doubtful:
            try:
                result = self._run_steps(operands, settings, recorder, None)
                assert isinstance(result, Storage)
                return result
            except MemoryLimitError as error:
                forget(error)
        everything = _Group(tuple(range(len(self._runners))), [], math.inf)
        # A result that is predicted not to fit is counted first, so that a refusal does not take the memory.
        for keep in (False, True)[not doubtful :]:
            allowance.held = start + converted_bytes(operands)
            if recorder:
                recorder.steps.clear()
            if settings.gauge:
                settings.gauge.restart()
            whole, _ = self._sliced(everything, dict(enumerate(operands)), settings, recorder, True, keep)
        return whole.storage

    def _run_steps(
        self,
        operands: Sequence[Operand],
        settings: Settings,
        recorder: Recorder | None,
        pause: Callable[[int, Storage], bool] | None,
    ) -> Storage | Paused:
        tensors = dict(enumerate(operands))
        done: _Done | None = {} if self._last_repeat and len(set(operands)) < len(operands) else None
        allowance = ALLOWANCE.get()
        start = allowance.held - converted_bytes(operands) if allowance else 0.0
        for number, runner in enumerate(self._runners):
            group = self._groups.get(number) or (self._reporting_group(number) if settings.gauge else None)
            if group is None:
                started = perf_counter() if recorder else 0.0
                storages = [tensors.pop(tensor).read(view) for tensor, view in runner.reads]
                if recorder:
                    recorder.phases["conversion"] += perf_counter() - started
                result, tally = self._step(number, storages, self._sizes, settings, recorder, done, 1.0)
                del storages
            elif number == group.steps[-1]:
                fused = self._fused(group.steps, tensors, settings, recorder) if group.power else None
                result, tally = fused or self._sliced(group, tensors, settings, recorder, done is not None)
                del fused
            else:
                continue
            tensors[len(operands) + number] = result
            if allowance:
                made = [operand for tensor, operand in tensors.items() if tensor >= len(operands)]
                allowance.held = start + converted_bytes(operands) + _held_bytes(made, done)
                del made
                allowance.tidy()
            if number < len(self._runners) - 1:
                if self._is_void(number, tally):
                    return self._nothing(len(self._runners) - 1, self._sizes)
                if pause is not None and pause(number, result.storage):
                    return Paused(number, tensors)
                del result
        return result.storage

    def _is_void(self, number: int, tally: Tally) -> bool:
        """A dense output cannot show that it has no entries, and its zeros might meet an inf."""
        return self.strict and self._runners[number].step.padded and not tally.matches

    def _nothing(self, number: int, sizes: Sequence[int]) -> Storage:
        step = self.schedule.steps[number]
        shape = tuple([sizes[index] for index in step.output])
        return empty(shape, len(step.sparse_part), self.arithmetic.dtype, self.arithmetic.semiring.zero)

    def _reporting_group(self, number: int) -> _Group | None:
        step = self.schedule.steps[number]
        if step.kernel == "loops" or step.estimate.seconds < 2 * _REPORT_SECONDS:
            return None
        index = max(step.output or step.loops, key=self._sizes.__getitem__)
        return _Group((number,), [(index, min(int(step.estimate.seconds / _REPORT_SECONDS), 100))], math.inf)

    def _step(
        self,
        number: int,
        storages: Sequence[Storage],
        sizes: Sequence[int],
        settings: Settings,
        recorder: Recorder | None,
        done: _Done | None,
        share: float,
    ) -> tuple[Operand, Tally]:
        runner = self._runners[number]
        started = perf_counter() - recorder.phases["compilation"] if recorder else 0.0
        if settings.gauge is not None:
            settings = settings._replace(gauge=Portion(settings.gauge, self._weights[number]))
        key = None
        if done is not None and runner.structure in self._last_repeat:
            key = runner.identity(storages)
        if done is not None and key in done:
            result, tally, executor = done[key][0], Tally(matches=1), "reused"
        else:
            storage, tally, executor = runner.run(storages, sizes, settings, recorder, share)
            result = Operand(storage)
        if done is not None and key is not None:
            done[key] = result, storages
            if number == self._last_repeat[runner.structure]:
                for stale in [k for k in done if isinstance(k, tuple) and k[0] == runner.structure]:
                    del done[stale]
        if recorder:
            seconds = perf_counter() - recorder.phases["compilation"] - started
            recorder.steps[number] = Measured(executor, tally, self._nonzeros(result.storage), seconds)
            recorder.phases["execution"] += seconds
        if settings.gauge is not None:
            settings.gauge.finish()
        return result, tally

    def _nonzeros(self, storage: Storage) -> int:
        zero = self.arithmetic.semiring.zero
        return int(np.count_nonzero(storage.values if zero == 0 else storage.values != zero))

    def _fused(
        self, steps: Sequence[int], tensors: dict[int, Operand], settings: Settings, recorder: Recorder | None
    ) -> tuple[Operand, Tally] | None:
        if self.strict or settings.backend == "reference":
            return None
        started = perf_counter()
        reads = [self._runners[number].reads for number in steps[:-1]]
        inputs: list[list[Any]] = [[_whole(tensors[tensor], view) for tensor, view in each] for each in reads]
        if recorder:
            recorder.phases["conversion"] += perf_counter() - started
        if any([None in storages for storages in inputs]):
            return None
        if settings.gauge is not None:
            settings = settings._replace(gauge=Portion(settings.gauge, self._weights[steps[0]]))
        first, *others = [tensors[tensor] for tensor, _ in reads[0]]
        gram = len(others) == 1 and others[0] is first and first.are_transposes(*inputs[0])
        ran = run_power(
            {number: self._runners[number] for number in steps}, inputs, gram, self._sizes, settings, recorder
        )
        if ran is None:
            return None
        for each in reads:
            for tensor, _ in each:
                del tensors[tensor]
        return Operand(ran[0]), ran[1]

    def _sliced(
        self,
        group: _Group,
        tensors: dict[int, Operand],
        settings: Settings,
        recorder: Recorder | None,
        shares: bool,
        keep: bool = True,
    ) -> tuple[Operand, Tally]:
        started = perf_counter()
        allowance = ALLOWANCE.get()
        last = self._runners[group.steps[-1]].step
        joiner: DenseJoiner | SparseJoiner
        if last.sparse_part:
            joiner = SparseJoiner(last.output, len(last.sparse_part), self._sizes, self.arithmetic, keep)
        else:
            overlapping = allowance is not None or any(index not in last.output for index, _ in group.cuts)
            joiner = DenseJoiner(last.output, self._sizes, self.arithmetic, overlapping)
        sources: dict[tuple[int, int], Source] = {}
        for number in group.steps:
            runner = self._runners[number]
            for place, (tensor, view) in enumerate(runner.reads):
                if tensor in tensors:
                    operand = tensors.pop(tensor)
                    sources[number, place] = Source(operand, runner.step.inputs[place], view, _whole(operand, view))
        converted = perf_counter()
        boxes = grid_of(group.cuts, self._sizes, list(sources.values()))
        # TBLIS holds the GIL, so its blocks run one at a time and its own threads work within them.
        side_by_side = 1 if any([self._runners[number].on_tblis for number in group.steps]) else len(boxes)
        at_once = blocks_at_once(
            group.block_bytes, allowance.room if allowance else 1e300, min(settings.threads, side_by_side)
        )
        inner = settings._replace(threads=settings.threads // at_once)
        records: list[tuple[Recorder | None, Tally]] = []

        def run_block(box: Box, share: float) -> Storage:
            own = recorder and Recorder()
            part, tally = self._block(group.steps, sources, box, share, inner, own, {} if shares else None)
            records.append((own, tally))
            return part

        Blocks(self._sizes, list(sources.values()), run_block, joiner).run(boxes, at_once)
        result = joiner.result(settings.threads) if keep else self._nothing(group.steps[-1], self._sizes)
        if recorder:
            recorder.phases["conversion"] += converted - started
            recorder.absorb([own for own, _ in records if own], perf_counter() - converted)
            recorder.steps.setdefault(group.steps[-1], Measured("none")).nnz = self._nonzeros(result)
        return Operand(result), Tally(matches=sum(tally.matches for _, tally in records))

    def _block(
        self,
        steps: Sequence[int],
        sources: dict[tuple[int, int], Source],
        box: Box,
        share: float,
        settings: Settings,
        recorder: Recorder | None,
        done: _Done | None,
    ) -> tuple[Storage, Tally]:
        sizes = list(self._sizes)
        for index, (start, stop) in box.items():
            sizes[index] = stop - start
        gauge: Gauge | None = settings.gauge and Portion(settings.gauge, share)
        settings = settings._replace(gauge=gauge)
        allowance = ALLOWANCE.get()
        inside: dict[int, Operand] = {}
        narrowed: dict[object, Storage] = {}
        copied = 0.0  # what narrowing and converting the sources has taken
        for number in steps:
            runner, storages = self._runners[number], []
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
                own_share = (
                    share
                    if len(box) == 1 and box.keys() <= set(runner.step.loops)
                    else _share(runner, sizes, self._sizes)
                )
                result, tally = self._step(number, storages, sizes, settings, recorder, done, own_share)
            except MemoryLimitError as error:
                if allowance is None:
                    raise
                if gauge:
                    gauge.restart()
                raise Crowded(str(error), self._roomiest_cut(steps, number, sizes, allowance.limit)) from None
            if number == steps[-1]:
                return result.storage, tally
            if self._is_void(number, tally):
                return self._nothing(steps[-1], sizes), Tally()
            inside[len(self.schedule.operands) + number] = result
            del result, storages
            if allowance:
                allowance.held = copied + _held_bytes(list(inside.values()), done)
        raise AssertionError("a block has at least one step")

    def _roomiest_cut(self, steps: Sequence[int], failed: int, sizes: Sequence[int], room: float) -> int | None:
        """The index that runs through most of the bytes that a block held when a step of it failed."""
        gains: dict[int, float] = dict.fromkeys([x for number in steps for x in self._runners[number].step.loops], 0.0)
        for number in steps:
            step = self._runners[number].step
            size: float = math.prod([sizes[index] for index in step.output]) * self.arithmetic.dtype.itemsize
            if step.sparse_part:
                size = min(size, room if number == failed else step.estimate.bytes)
            for place, index in enumerate(step.output if number <= failed else ()):
                # Rows are the cheapest to cut and to join.
                gains[index] += min(size, room) * (2 if place == 0 else 1) * (1 if number == failed else 0.25)
        for access in self._runners[failed].step.inputs:
            for place, index in enumerate(access.order):
                size = math.prod([sizes[x] for x in access.order]) * self.arithmetic.dtype.itemsize
                gains[index] += min(size, room) * (0.1 if place == 0 else 0.05)
        return max((x for x in gains if sizes[x] > 1 and gains[x]), key=gains.__getitem__, default=None)


def _groups_of(schedule: Schedule) -> dict[int, _Group]:
    groups: dict[int, _Group] = {}
    for slicing in schedule.slicings:
        group = groups.get(slicing.steps[0]) or _Group(slicing.steps, [], slicing.bytes)
        group.cuts.append((slicing.index, slicing.parts))
        groups |= dict.fromkeys(slicing.steps, group)
    for steps in predicted_powers(schedule) if 0 not in schedule.query.sizes else ():
        group = groups.get(steps[0], _Group(steps, [], 0.0))
        if group.steps == steps and all(groups.get(number, group) is group for number in steps):
            groups |= dict.fromkeys(steps, group._replace(power=True))
    return groups


def _share(runner: StepRunner, sizes: Sequence[int], whole: Sequence[int]) -> float:
    return math.prod([sizes[index] / whole[index] for index in runner.step.loops if sizes[index] != whole[index]])


def _whole(operand: Operand, view: View) -> Storage | None:
    """The operand as a step reads it, unless converting all of it would take too much of the room."""
    allowance = ALLOWANCE.get()
    if allowance is None:
        return operand.read(view)
    before = operand.converted_bytes()
    try:
        with allowing(Allowance(allowance.room * _WHOLE_SHARE)):
            return operand.read(view)
    except MemoryLimitError:
        return None
    finally:
        allowance.held += operand.converted_bytes() - before


def _held_bytes(live: list[Operand], done: _Done | None) -> int:
    held = {*live, *(result for result, _ in (done or {}).values())}
    return sum([operand.storage.nbytes + operand.converted_bytes() for operand in held])
