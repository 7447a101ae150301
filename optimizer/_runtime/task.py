"""What a run is given beside its plan, and what it records."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from optimizer._plan.schedule import Relabelling, Schedule
from optimizer._runtime.progress import Gauge, Meter

BACKENDS = ("auto", "reference", "compiled")
PHASES = ("statistics", "planning", "compilation", "conversion", "execution")


class Settings(NamedTuple):
    backend: str
    threads: int
    cache: bool
    limit: float | None = None  # in bytes; None leaves it to what the machine has free
    progress: Callable[[float], object] | None = None  # the caller's
    client: Any = None
    gauge: Gauge | None = None  # where the work at hand reports, once a run has started
    deadline: float | None = None  # by `perf_counter`; a step that runs past it raises `PastDeadline`
    once: bool = False  # nothing suggests that the call will come again
    repeated: bool = False  # the call is known to keep coming, though this plan is new
    lean: bool = False  # a matrix with far more rows than entries is returned as a list of them


def metered(work: Callable[[Settings], Any], settings: Settings) -> Any:
    """The caller's `progress` hears 0, then whatever the work reports to its gauge, then 1."""
    if settings.progress is None:
        return work(settings)
    meter = Meter(settings.progress)
    meter.advance(0.0)
    result = work(settings._replace(progress=None, gauge=meter))
    meter.finish()
    return result


class Replan(Exception):
    """The plan cannot give the right answer for these operands. The arguments are a note, and the request's changes."""


class Overdue(Exception):
    """Work that was chosen for being quick to start has taken too long, and was given up."""


def not_finite() -> Replan:
    return Replan("a factor holds inf or NaN, so the plan was changed to densify nothing", {"strict": True})


def check_failed() -> Replan:
    return Replan(
        "a rewritten sum lost its digits or met inf or NaN, so it was computed as written", {"rounding": "written"}
    )


def too_dear_as_written() -> Replan:
    note = (
        "a rewritten sum lost its digits or met inf or NaN, and computing it as written would take over 100 times as "
        "long, so the result may be inaccurate where it is tiny, or hold NaN in place of an infinity"
    )
    return Replan(note, {"rounding": "trusted"})


class Tally(NamedTuple):
    flops: int = 0
    iterations: int = 0  # of every loop, with the steps of searches and probes
    matches: int = 0  # tuples on which every sparse input has an entry

    def plus(self, other: "Tally") -> "Tally":
        return Tally(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))


@dataclass(slots=True)
class Measured:
    executor: str = ""
    tally: Tally = Tally()  # noqa: RUF009
    nnz: int = 0
    seconds: float = 0.0


Measurements = dict[int, Measured]  # by step


@dataclass(slots=True)
class Recorder:
    """Collects a profile. Calls without one read no clock."""

    phases: dict[str, float] = field(default_factory=lambda: dict.fromkeys(PHASES, 0.0))
    notes: list[str] = field(default_factory=list)
    # Each plan that was started, with the measurements of the steps that it got through.
    plans: list[tuple[Schedule, Measurements]] = field(default_factory=list)
    steps: Measurements = field(default_factory=dict)
    relabellings: tuple[Relabelling, ...] = ()

    def starting(self, schedule: Schedule) -> "Recorder":
        """A recorder for this plan's steps."""
        steps: Measurements = {}
        self.plans.append((schedule, steps))
        return Recorder(self.phases, self.notes, self.plans, steps)

    def absorb(self, blocks: Sequence["Recorder"], elapsed: float) -> None:
        """Add up the records of blocks that ran side by side, sharing the elapsed time among their steps."""
        for phase in ("planning", "compilation"):
            spent = sum(block.phases[phase] for block in blocks)
            self.phases[phase] += spent
            elapsed = max(elapsed - spent, 0.0)
        self.phases["execution"] += elapsed
        share = elapsed / (sum(block.phases["execution"] for block in blocks) or 1)
        for block in blocks:
            _add(self.steps, block.steps, share)
            self.notes += [note for note in block.notes if note not in self.notes]
            for schedule, steps in block.plans:
                known = next((own for other, own in self.plans if other is schedule), None)
                _add(self.starting(schedule).steps if known is None else known, steps, share)

    def of_section(self, numbers: Sequence[int]) -> "Recorder":
        """The record of a section's run, by the numbers that its steps have in the whole plan."""
        return Recorder(self.phases, steps={numbers[n]: measured for n, measured in self.plans[-1][1].items()})


def _add(totals: Measurements, more: Measurements, share: float) -> None:
    for number, measured in more.items():
        total = totals.setdefault(number, Measured())
        total.executor = measured.executor
        total.tally = total.tally.plus(measured.tally)
        total.nnz += measured.nnz
        total.seconds += measured.seconds * share
