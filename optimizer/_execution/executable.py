"""A plan made ready to run again and again."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from time import perf_counter
from typing import NamedTuple

import numpy as np

from optimizer._execution.sliced import Outside, run_sliced
from optimizer._execution.step_runner import Settings, StepRunner, view_of
from optimizer._execution.task import Arithmetic, Measured, Recorder, Tally
from optimizer._plan.schedule import Schedule, Slicing
from optimizer._query.semirings import OR_AND, SEMIRINGS, working_dtype
from optimizer._tensors.operand import Operand
from optimizer._tensors.storage import Storage, empty

# The outputs of the steps that a later one may repeat, each beside the storages that its key identifies.
_Done = dict[Hashable, tuple[Operand, Sequence[Storage]]]


class Paused(NamedTuple):
    """A run that was stopped after a step, with the tensors that the rest of the plan would have read."""

    step: int
    tensors: dict[int, Operand]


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
                0 not in self._sizes,
            )
            for step in schedule.steps
        ]
        self._slicings = {number: slicing for slicing in schedule.slicings for number in slicing.steps}
        structures = Counter(runner.structure for runner in self._runners)
        self._last_repeat = {r.structure: n for n, r in enumerate(self._runners) if structures[r.structure] > 1}

    def run(
        self,
        operands: Sequence[Operand],
        settings: Settings,
        recorder: Recorder | None = None,
        pause: Callable[[int, Storage], bool] | None = None,
    ) -> Storage | Paused:
        """`pause` is asked after each step but the last whether to stop there."""
        if len(self._runners) == 1 and recorder is None and not self._slicings:
            runner = self._runners[0]
            storages = [operands[tensor].read(view) for tensor, view in runner.reads]
            return runner.run(storages, self._sizes, settings, None)[0]

        tensors = dict(enumerate(operands))
        done: _Done | None = {} if self._last_repeat and len(set(operands)) < len(operands) else None
        for number, runner in enumerate(self._runners):
            slicing = self._slicings.get(number)
            if slicing is None:
                started = perf_counter() if recorder else 0.0
                storages = [tensors.pop(tensor).read(view) for tensor, view in runner.reads]
                if recorder:
                    recorder.phases["conversion"] += perf_counter() - started
                result, tally = self._step(number, storages, self._sizes, settings, recorder, done, 1.0)
                del storages
            elif number == slicing.steps[-1]:
                result, tally = self._sliced(slicing, tensors, settings, recorder, done is not None)
            else:
                continue
            tensors[len(operands) + number] = result
            if number < len(self._runners) - 1:
                # A dense output cannot show that it has no entries, and its zeros might meet an inf.
                if self.strict and runner.step.padded and not tally.matches:
                    last = self.schedule.steps[-1]
                    shape = self.schedule.query.shape(last.output)
                    return empty(shape, len(last.sparse_part), self.arithmetic.dtype, self.arithmetic.semiring.zero)
                if pause is not None and pause(number, result.storage):
                    return Paused(number, tensors)
        return result.storage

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
        key = None
        if done is not None and runner.structure in self._last_repeat:
            key = runner.structure, tuple(sorted(zip(runner.depths, map(id, storages), strict=True)))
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
            nnz = int(np.count_nonzero(result.storage.values != self.arithmetic.semiring.zero))
            recorder.steps[number] = Measured(executor, tally, nnz, seconds)
            recorder.phases["execution"] += seconds
        return result, tally

    def _sliced(
        self, slicing: Slicing, tensors: dict[int, Operand], settings: Settings, recorder: Recorder | None, shares: bool
    ) -> tuple[Operand, Tally]:
        started = perf_counter()
        outside: Outside = {}
        for number in slicing.steps:
            runner = self._runners[number]
            for place, (tensor, view) in enumerate(runner.reads):
                if tensor in tensors:
                    outside[number, place] = tensors.pop(tensor).read(view), runner.step.inputs[place].order
        converted = perf_counter()
        serial = settings._replace(threads=1)
        records: list[tuple[Recorder | None, Tally]] = []

        def run_part(inputs: dict[tuple[int, int], Storage], sizes: list[int], share: float) -> Storage:
            own = recorder and Recorder()
            inside: dict[int, Operand] = {}
            done: _Done | None = {} if shares else None
            for number in slicing.steps:
                storages = [
                    inputs.get((number, place)) or inside.pop(tensor).read(view)
                    for place, (tensor, view) in enumerate(self._runners[number].reads)
                ]
                result, tally = self._step(number, storages, sizes, serial, own, done, share)
                inside[len(self.schedule.operands) + number] = result
            records.append((own, tally))
            return result.storage

        last = self._runners[slicing.steps[-1]].step
        result = run_sliced(
            slicing.index, slicing.parts, last, outside, self._sizes, run_part, self.arithmetic, settings.threads
        )
        if recorder:
            recorder.phases["conversion"] += converted - started
            recorder.absorb([own for own, _ in records if own], perf_counter() - converted)
            recorder.steps[slicing.steps[-1]].nnz = int(
                np.count_nonzero(result.values != self.arithmetic.semiring.zero)
            )
        return Operand(result), Tally(matches=sum(tally.matches for _, tally in records))
