"""The driver: one loop over a plan's steps and partitions, which runs, checks, records and frees."""

import math
from collections.abc import Sequence
from time import perf_counter
from typing import NamedTuple

from optimizer._errors import MemoryLimitError
from optimizer._machine import ALLOWANCE, Allowance, forget
from optimizer._plan.schedule import Cut, Partition, Schedule
from optimizer._plan.sections import stages
from optimizer._plan.temporaries import Fusion, fusion_of
from optimizer._runtime.partitions import PartitionRun
from optimizer._runtime.replanning import Replanner, is_surprising
from optimizer._runtime.steps import Steps, Tensors, held_bytes, read
from optimizer._runtime.task import Recorder, Settings
from optimizer._runtime.temporaries import run_fused
from optimizer._tensors.operand import Operand, converted_bytes

# BLAS cannot report progress, so a long product is cut into blocks of about this many seconds that can.
_REPORT_SECONDS = 0.25


class _Unit(NamedTuple):
    """A step, or the steps of a partition."""

    steps: tuple[int, ...]
    outputs: Sequence[int]
    released: Sequence[int]  # the steps whose outputs are of no more use after it
    partition: Partition | None = None
    fusion: Fusion | None = None
    indices: frozenset[int] | None = None  # those along which a block that proves too large may be cut, if known
    keep: bool = True  # otherwise a sparse output is only counted
    spent: int | None = None  # the place of an input whose memory a step's output may take


class Driver:
    """A plan made ready to run again and again. Its guards on the operands must hold."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self.steps = steps = Steps(schedule)
        flow, partition_of = steps.flow, {partition.steps: partition for partition in schedule.partitions}
        order = flow.units(partition_of)
        assert order is not None
        self._units = [
            _Unit(unit, unit, released, spent=flow.overwritable(unit[0], released))
            if (partition := partition_of.get(unit)) is None
            else _Unit(unit, flow.outputs(unit), released, partition, fusion_of(schedule, flow, unit))
            for unit, released in zip(order, flow.released(order), strict=True)
        ]
        self._copies = steps.copies(tuple([unit.steps[0] for unit in self._units if unit.partition is None]))
        self.has_copies = bool(self._copies)
        # A plan of one plain step needs nothing of the loop, which would double the time of a tiny call.
        is_plain = len(schedule.steps) == 1 and not schedule.partitions and not schedule.steps[0].check
        is_plain = is_plain and not steps.on_whole and not any([guard.vital for guard in schedule.guards])
        self.only_step = steps.runners[0] if is_plain and steps.runners[0].has_work else None

    def run(
        self, operands: Sequence[Operand], settings: Settings, recorder: Recorder | None, again: Replanner
    ) -> list[Operand]:
        """The tensor of each result."""
        return self._run(self._units, operands, settings, recorder, again)

    def run_within(
        self,
        allowance: Allowance,
        operands: Sequence[Operand],
        settings: Settings,
        recorder: Recorder | None,
        again: Replanner,
    ) -> list[Operand]:
        """Where the estimates prove too low, each stage runs again as one block, to be split until it fits."""
        results = map(self.schedule.step_of, self.schedule.results)
        doubtful = sum([step.estimate.bytes for step in results if step.sparse_part]) > allowance.room
        start = allowance.held - converted_bytes(operands)
        if not doubtful:
            try:
                return self._run(self._units, operands, settings, recorder, again)
            except MemoryLimitError as error:
                forget(error)
        # A result that is predicted not to fit is counted first, so that a refusal does not take the memory.
        for keep in (False, True) if doubtful else (True,):
            allowance.held = start + converted_bytes(operands)
            if recorder:
                recorder.steps.clear()
            if settings.gauge:
                settings.gauge.restart()
            made = self._run(self._staged(allowance.room, keep), operands, settings, recorder, again)
        return made

    def _staged(self, room: float, keep: bool) -> list[_Unit]:
        flow, found = self.steps.flow, stages(self.schedule, room / 16)
        return [
            _Unit(
                *(stage.steps, stage.steps[-1:], released, Partition(stage.steps, (), math.inf)),
                indices=stage.indices,
                keep=keep or not flow.is_only_a_result(stage.steps[-1]),
            )
            for stage, released in zip(found, flow.released([stage.steps for stage in found]), strict=True)
        ]

    def _run(
        self,
        units: Sequence[_Unit],
        operands: Sequence[Operand],
        settings: Settings,
        recorder: Recorder | None,
        again: Replanner,
    ) -> list[Operand]:
        steps, first, allowance = self.steps, len(operands), ALLOWANCE.get()
        start = allowance.held - converted_bytes(operands) if allowance else 0.0
        tensors: Tensors = dict(enumerate(operands))
        done: set[int] = set()
        for unit in units:
            if unit.steps[-1] not in done:
                self._run_unit(unit, tensors, done, settings, recorder, again)
                for number in unit.outputs:
                    again.check(steps, number, tensors, tensors, {}, settings, recorder)
                    if allowance is None and is_surprising(steps, number, tensors[first + number]):
                        again.finish_einsum(steps, number, tensors, done, settings, recorder)
            for number in unit.released:
                tensors.pop(first + number, None)
            if allowance:
                made = held_bytes([operand for tensor, operand in tensors.items() if tensor >= first])
                allowance.settle(start + converted_bytes(operands) + made)
                if unit.partition:  # its blocks counted what they freed in allowances of their own
                    allowance.tidy()
        return [tensors[result.tensor] for result in self.schedule.results]  # type: ignore[misc]  # none is a part

    def _run_unit(
        self,
        unit: _Unit,
        tensors: Tensors,
        done: set[int],
        settings: Settings,
        recorder: Recorder | None,
        again: Replanner,
    ) -> None:
        steps, number = self.steps, unit.steps[0]
        partition = unit.partition or (self._for_progress(number) if settings.gauge else None)
        if partition is None:
            started = perf_counter() if recorder else 0.0
            storages = [read(tensors[tensor], view) for tensor, view in steps.runners[number].reads]
            if recorder:
                recorder.phases["conversion"] += perf_counter() - started
            if unit.spent is not None and (storage := storages[unit.spent]):
                storage.spent = True
            whole = [tensors[tensor] for tensor, _ in steps.runners[number].reads] if number in steps.on_whole else ()
            made = steps.run(number, storages, self.schedule.sizes, settings, recorder, 1.0, whole)
            tensors[steps.first + number] = made
        elif unit.fusion is None or not run_fused(steps, unit.fusion, tensors, settings, recorder):
            PartitionRun(steps, partition, unit.outputs, unit.indices, tensors, again).run(
                settings, recorder, unit.keep
            )
        done.update(unit.outputs)
        if unit.partition is None and number in self._copies:
            steps.share(number, self._copies[number], tensors, recorder)
            done.update(self._copies[number])

    def _for_progress(self, number: int) -> Partition | None:
        step = self.schedule.steps[number]
        if (
            step.kernel in ("loops", "transform")
            or step.estimate.seconds < 2 * _REPORT_SECONDS
            or not self.steps.runners[number].has_work
        ):
            return None
        index = max(step.output or step.loops, key=self.schedule.sizes.__getitem__)
        return Partition((number,), (Cut(index, min(int(step.estimate.seconds / _REPORT_SECONDS), 100)),), math.inf)
