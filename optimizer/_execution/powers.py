"""Running the steps of a row power (see `_plan/powers.py`) as one kernel."""

from collections.abc import Sequence
from time import perf_counter

import numpy as np

from optimizer._execution.step_runner import Settings, StepRunner, Summing
from optimizer._execution.task import Measured, Recorder, Tally
from optimizer._tensors.storage import Storage


def run_power(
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
