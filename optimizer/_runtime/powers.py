"""Running the steps of a row power (see `_plan/powers.py`) as one kernel."""

from collections.abc import Sequence
from time import perf_counter
from typing import Any

import numpy as np

from optimizer._formats.storage import Storage
from optimizer._runtime.progress import Portion
from optimizer._runtime.sliced import read_whole
from optimizer._runtime.step_runner import Settings, StepRunner, Summing
from optimizer._runtime.steps import Steps
from optimizer._runtime.task import Measured, Recorder, Tally
from optimizer._tensors.operand import Operand


def run_fused(
    steps: Steps, numbers: Sequence[int], tensors: dict[int, Operand], settings: Settings, recorder: Recorder | None
) -> tuple[Operand, Tally] | None:
    """Takes the steps' inputs out of `tensors`. None, with nothing taken, if the steps have to run apart."""
    if steps.strict or settings.backend == "reference":
        return None
    started = perf_counter()
    reads = [steps.runners[number].reads for number in numbers[:-1]]
    inputs: list[list[Any]] = [[read_whole(tensors[tensor], view) for tensor, view in each] for each in reads]
    if recorder:
        recorder.phases["conversion"] += perf_counter() - started
    if any([None in storages for storages in inputs]):
        return None
    if settings.gauge is not None:
        settings = settings._replace(gauge=Portion(settings.gauge, steps.weights[numbers[0]]))
    first, *others = [tensors[tensor] for tensor, _ in reads[0]]
    gram = len(others) == 1 and others[0] is first and first.are_transposes(*inputs[0])
    runners = {number: steps.runners[number] for number in numbers}
    ran = _run_kernel(runners, inputs, gram, steps.sizes, settings, recorder)
    if ran is None:
        return None
    for each in reads:
        for tensor, _ in each:
            del tensors[tensor]
    return Operand(ran[0]), ran[1]


def _run_kernel(
    runners: dict[int, StepRunner],
    inputs: Sequence[Sequence[Storage]],
    gram: bool,
    sizes: Sequence[int],
    settings: Settings,
    recorder: Recorder | None,
) -> tuple[Storage, Tally] | None:
    """`inputs` are those of each step but the last. None if the copies differ, or compiling would not pay yet."""
    *copies, summing = runners.values()
    if len({runner.identity(storages) for runner, storages in zip(copies, inputs, strict=True)}) > 1:
        return None
    started = perf_counter() - recorder.phases["compilation"] if recorder else 0.0
    ran = copies[0].run_compiled(
        inputs[0], sizes, settings, recorder, summing=Summing(len(copies), summing.step.output, gram)
    )
    if ran is not None and recorder:
        result, (flops, iterations, entries) = ran
        seconds = perf_counter() - recorder.phases["compilation"] - started
        first, *others, last = runners
        # A mirrored kernel raises only about half of the entries that it stands for.
        own = min(entries * len(copies), flops) // (2 if gram and not summing.step.output else 1)
        recorder.steps[first] = Measured("compiled", Tally(flops - own, iterations, entries), entries, seconds)
        recorder.steps |= dict.fromkeys(others, Measured("reused", nnz=entries))
        recorder.steps[last] = Measured("fused", Tally(own, 0, entries), int(np.count_nonzero(result.values)))
        recorder.phases["execution"] += seconds
    return ran
