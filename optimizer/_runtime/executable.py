"""A plan made ready to run again and again."""

import copy
import math
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import NamedTuple

from optimizer._errors import MemoryLimitError
from optimizer._formats.storage import Storage
from optimizer._machine import ALLOWANCE, Allowance, forget
from optimizer._plan.schedule import Schedule
from optimizer._runtime.group_runner import run_sliced
from optimizer._runtime.groups import Group, groups_of, reporting_group
from optimizer._runtime.powers import run_fused
from optimizer._runtime.step_runner import Settings
from optimizer._runtime.steps import Done, Steps, held_bytes
from optimizer._runtime.task import Recorder
from optimizer._tensors.operand import Operand, converted_bytes


class Paused(NamedTuple):
    """A run that was stopped after a step, with the tensors that the rest of the plan would have read."""

    step: int
    tensors: dict[int, Operand]


class Executable:
    def __init__(self, schedule: Schedule, strict: bool = False) -> None:
        self.schedule = schedule
        self._steps = Steps(schedule, strict)
        self.arithmetic = self._steps.arithmetic
        self._runners = self._steps.runners
        self._sizes = self._steps.sizes
        self._groups = groups_of(schedule)

    def resliced(self, schedule: Schedule) -> "Executable":
        """For the same steps, sliced otherwise. It shares the kernels, and the count of calls that pays for them."""
        other = copy.copy(self)
        other.schedule, other._groups = schedule, groups_of(schedule)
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
        everything = Group(tuple(range(len(self._runners))), [], math.inf)
        # A result that is predicted not to fit is counted first, so that a refusal does not take the memory.
        for keep in (False, True) if doubtful else (True,):
            allowance.held = start + converted_bytes(operands)
            if recorder:
                recorder.steps.clear()
            if settings.gauge:
                settings.gauge.restart()
            tensors = dict(enumerate(operands))
            whole, _ = run_sliced(self._steps, everything, tensors, settings, recorder, reuse=True, keep=keep)
        return whole.storage

    def _run_steps(
        self,
        operands: Sequence[Operand],
        settings: Settings,
        recorder: Recorder | None,
        pause: Callable[[int, Storage], bool] | None,
    ) -> Storage | Paused:
        tensors = dict(enumerate(operands))
        done: Done | None = {} if self._steps.last_repeat and len(set(operands)) < len(operands) else None
        allowance = ALLOWANCE.get()
        start = allowance.held - converted_bytes(operands) if allowance else 0.0
        for number, runner in enumerate(self._runners):
            group = self._groups.get(number) or (reporting_group(self.schedule, number) if settings.gauge else None)
            if group is None:
                started = perf_counter() if recorder else 0.0
                storages = [tensors.pop(tensor).read(view) for tensor, view in runner.reads]
                if recorder:
                    recorder.phases["conversion"] += perf_counter() - started
                result, tally = self._steps.run(number, storages, self._sizes, settings, recorder, done, 1.0)
                del storages
            elif number == group.steps[-1]:
                fused = run_fused(self._steps, group.steps, tensors, settings, recorder) if group.power else None
                result, tally = fused or run_sliced(self._steps, group, tensors, settings, recorder, done is not None)
                del fused
            else:
                continue
            tensors[len(operands) + number] = result
            if allowance:
                made = [operand for tensor, operand in tensors.items() if tensor >= len(operands)]
                allowance.held = start + converted_bytes(operands) + held_bytes(made, done)
                del made
                allowance.tidy()
            if number < len(self._runners) - 1:
                if self._steps.is_void(number, tally):
                    return self._steps.nothing(len(self._runners) - 1, self._sizes)
                if pause is not None and pause(number, result.storage):
                    return Paused(number, tensors)
                del result
        return result.storage
