"""A plan's steps, each ready to run on whole tensors or on a block, with equal steps run once."""

from collections import Counter
from collections.abc import Hashable, Sequence
from time import perf_counter

import numpy as np

from optimizer._formats.storage import Storage, empty
from optimizer._logical.semirings import OR_AND, SEMIRINGS, working_dtype
from optimizer._plan.schedule import Schedule
from optimizer._runtime.progress import Portion
from optimizer._runtime.step_runner import Settings, StepRunner, view_of
from optimizer._runtime.task import Arithmetic, Measured, Recorder, Tally
from optimizer._tensors.operand import Operand

# The outputs of the steps that a later one may repeat, each beside the storages that its key identifies.
Done = dict[Hashable, tuple[Operand, Sequence[Storage]]]


class Steps:
    """Knows nothing of slicing, so one serves every slicing of a plan."""

    def __init__(self, schedule: Schedule, strict: bool) -> None:
        self.strict = strict
        self.sizes = schedule.query.sizes
        self.operand_count = operands = len(schedule.operands)
        dtype, semiring = np.dtype(schedule.dtype), SEMIRINGS[schedule.semiring]
        if dtype.kind == "b" and semiring.zero == 0:
            semiring = OR_AND
        self.arithmetic = Arithmetic(semiring, working_dtype(dtype))
        self.runners = [
            StepRunner(
                step,
                [view_of(a, step, dtype if a.tensor < operands else self.arithmetic.dtype) for a in step.inputs],
                self.arithmetic,
                self.sizes,
            )
            for step in schedule.steps
        ]
        structures = Counter(runner.structure for runner in self.runners)
        # For each structure that several steps have, the last of them.
        self.last_repeat = {r.structure: n for n, r in enumerate(self.runners) if structures[r.structure] > 1}
        seconds = [step.estimate.seconds + 1e-6 for step in schedule.steps]
        total = sum(seconds)
        self.weights = [each / total for each in seconds]  # each step's share of the progress

    def run(
        self,
        number: int,
        storages: Sequence[Storage],
        sizes: Sequence[int],
        settings: Settings,
        recorder: Recorder | None,
        done: Done | None,
        share: float,
    ) -> tuple[Operand, Tally]:
        """Run a step, or take an equal one's output from `done`. The storages make up this `share` of its work."""
        runner = self.runners[number]
        started = perf_counter() - recorder.phases["compilation"] if recorder else 0.0
        if settings.gauge is not None:
            settings = settings._replace(gauge=Portion(settings.gauge, self.weights[number]))
        key = None
        if done is not None and runner.structure in self.last_repeat:
            key = runner.identity(storages)
        if done is not None and key in done:
            result, tally, executor = done[key][0], Tally(matches=1), "reused"
        else:
            storage, tally, executor = runner.run(storages, sizes, settings, recorder, share)
            result = Operand(storage)
        if done is not None and key is not None:
            done[key] = result, storages
            if number == self.last_repeat[runner.structure]:
                for stale in [k for k in done if isinstance(k, tuple) and k[0] == runner.structure]:
                    del done[stale]
        if recorder:
            seconds = perf_counter() - recorder.phases["compilation"] - started
            recorder.steps[number] = Measured(executor, tally, self.nonzeros(result.storage), seconds)
            recorder.phases["execution"] += seconds
        if settings.gauge is not None:
            settings.gauge.finish()
        return result, tally

    def is_void(self, number: int, tally: Tally) -> bool:
        """A dense output cannot show that it has no entries, and its zeros might meet an inf."""
        return self.strict and self.runners[number].step.padded and not tally.matches

    def nothing(self, number: int, sizes: Sequence[int]) -> Storage:
        """A step's output, without entries."""
        step = self.runners[number].step
        shape = tuple([sizes[index] for index in step.output])
        return empty(shape, len(step.sparse_part), self.arithmetic.dtype, self.arithmetic.semiring.zero)

    def nonzeros(self, storage: Storage) -> int:
        zero = self.arithmetic.semiring.zero
        return int(np.count_nonzero(storage.values if zero == 0 else storage.values != zero))


def held_bytes(live: list[Operand], done: Done | None) -> int:
    held = {*live, *(result for result, _ in (done or {}).values())}
    return sum([operand.storage.nbytes + operand.converted_bytes() for operand in held])
