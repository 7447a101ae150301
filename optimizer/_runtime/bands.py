"""Running a step on the bands of its matrix (see `_plan/bands.py`)."""

from collections.abc import Sequence
from dataclasses import replace

from optimizer._formats.storage import Storage
from optimizer._plan.bands import Banding, in_bands
from optimizer._plan.schedule import Schedule
from optimizer._runtime.renting import rent_or_buy
from optimizer._runtime.step_runner import StepRunner
from optimizer._runtime.task import Recorder, Settings, Tally
from optimizer._tensors.operand import Operand


class BandRunner:
    def __init__(self, runner: StepRunner, schedule: Schedule, banding: Banding) -> None:
        step, self._plain, self._place = runner.step, runner, banding.place
        rows = schedule.sizes[banding.cut]
        self._sizes = (*schedule.sizes, bands := max(-(-rows // step.band), 1))
        self._runner = StepRunner(
            replace(schedule, sizes=self._sizes),
            in_bands(step, banding, len(schedule.sizes)),
            lambda spec: spec._replace(banded=banding.cut in step.output),
        )
        self._views = [view for _, view in runner.reads]
        placement = tuple(map((banding.cut, banding.swept).index, step.inputs[banding.place].axes))
        self._views[banding.place] = self._views[banding.place]._replace(placement=placement, band=-(-rows // bands))

    def run(
        self, operands: Sequence[Operand], sizes: Sequence[int], settings: Settings, recorder: Recorder | None
    ) -> tuple[Storage, Tally, str]:
        if not rent_or_buy(operands[self._place], self._plain.step, settings):
            return self._plain.run(self._plain.read(operands), sizes, settings, recorder)
        storages = list(map(Operand.read, operands, self._views))
        return self._runner.run(storages, self._sizes, settings._replace(backend="compiled"), recorder)
