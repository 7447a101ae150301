"""Running a step on the half of its output that lies below a diagonal."""

from collections.abc import Sequence

from optimizer._formats.halves import mirrored
from optimizer._formats.storage import Storage
from optimizer._plan.schedule import Schedule
from optimizer._runtime.step_runner import StepRunner
from optimizer._runtime.task import Recorder, Settings, Tally
from optimizer._tensors.operand import Operand


class MirrorRunner:
    def __init__(self, runner: StepRunner, schedule: Schedule) -> None:
        step = runner.step
        loops = tuple(map(step.loops.index, step.mirror))
        self._runner = StepRunner(schedule, step, lambda spec: spec._replace(mirrored=loops))
        self._axes = list(map(step.output.index, step.mirror))

    def run(
        self, operands: Sequence[Operand], sizes: Sequence[int], settings: Settings, recorder: Recorder | None
    ) -> tuple[Storage, Tally, str]:
        """Only a kernel leaves anything out."""
        storage, tally, executor = self._runner.run(self._runner.read(operands), sizes, settings, recorder)
        return mirrored(storage, *self._axes) if executor == "compiled" else storage, tally, executor
