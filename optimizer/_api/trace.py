"""The record of a call as it runs, from which its profile is made."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from optimizer._plan.schedule import Schedule
from optimizer._runtime.task import Measured, Recorder


@dataclass(slots=True)
class Trace(Recorder):
    """What ran: each plan that was started, with the measurements of the steps that it got through."""

    stages: list[tuple[Schedule, dict[int, Measured]]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def end_stage(self, schedule: Schedule) -> None:
        """File the steps measured so far under this plan."""
        self.stages.append((schedule, self.steps))
        self.steps = {}

    def absorb_blocks(self, schedule: Schedule, blocks: Sequence["Trace"], elapsed: float) -> None:
        """Show the runs of a plan on its blocks as one run."""
        for block in blocks:
            block.steps = {n: measured for n, measured in block.stages[-1][1].items() if n < len(schedule.steps)}
        self.absorb(list(blocks), elapsed)
        self.end_stage(schedule)
