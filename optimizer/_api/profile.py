"""What a run measured, beside what its plan predicted."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

from optimizer._api.trace import Trace
from optimizer._plan.explain import explain, format_count, format_seconds, formula
from optimizer._runtime.task import Measured


@dataclass(frozen=True, slots=True)
class StepProfile:
    """What one step counted and took, beside its estimates.

    `executor` is "compiled", "reference", "blas", "tblis", "numpy", "reused", "fused" (into an earlier step) or "none".
    """

    formula: str
    executor: str
    estimated_nnz: float
    nnz: int
    estimated_flops: float
    flops: int
    estimated_seconds: float
    seconds: float
    iterations: int


@dataclass(frozen=True, slots=True)
class Profile:
    """A run's result and measurements. Get one from `optimizer.analyze` or `Plan.analyze`.

    `phases` holds the seconds in statistics, planning, compilation, conversion and execution. `notes` says where the
    run departed from its plan, and `replanned` whether it stopped midway to plan the rest again.
    """

    result: Any
    steps: tuple[StepProfile, ...]
    phases: dict[str, float]
    replanned: bool
    notes: tuple[str, ...]
    _text: str = field(repr=False)

    @property
    def flops(self) -> int:
        """The multiplies and adds that were counted, so a multiply-add is two."""
        return sum(step.flops for step in self.steps)

    @property
    def iterations(self) -> int:
        """The turns of every loop, with the steps of searches and probes."""
        return sum(step.iterations for step in self.steps)

    def explain(self) -> str:
        """The plan that ran, with each step's measurements under its estimates."""
        return self._text

    def to_json(self) -> str:
        """Everything but the result."""
        steps = [asdict(step) for step in self.steps]
        totals = {"flops": self.flops, "iterations": self.iterations, "phases": self.phases}
        return json.dumps(totals | {"steps": steps, "replanned": self.replanned, "notes": self.notes})

    def __str__(self) -> str:
        return self._text


def profile_of(result: Any, trace: Trace) -> Profile:
    steps, texts = [], []
    for schedule, measurements in trace.stages:
        for number, measured in sorted(measurements.items()):
            steps.append(step_profile(formula(schedule, number), schedule.steps[number].estimate, measured))
        actuals = [[actual_line(measurements.get(number))] for number in range(len(schedule.steps))]
        texts.append(explain(schedule, notes=actuals))
    texts += [f"note: {note}" for note in trace.notes]
    texts.append(phases_line(trace.phases))
    return Profile(result, tuple(steps), trace.phases, len(trace.stages) > 1, tuple(trace.notes), "\n\n".join(texts))


def step_profile(formula: str, estimate: Any, measured: Measured) -> StepProfile:
    """`estimate` has the predicted `nnz`, `flops` and `seconds`."""
    flops, iterations, _ = measured.tally
    return StepProfile(
        formula,
        measured.executor,
        *(estimate.nnz, measured.nnz, estimate.flops, flops, estimate.seconds, measured.seconds),
        iterations,
    )


def actual_line(measured: Measured | None) -> str:
    if measured is None:
        return "actual    not run"
    return (
        f"actual    {format_count(measured.nnz)} nonzeros, {format_count(measured.tally.flops)} flops, "
        f"{format_seconds(measured.seconds)} ({measured.executor})"
    )


def phases_line(phases: dict[str, float]) -> str:
    return "phases: " + ", ".join(f"{name} {format_seconds(seconds)}" for name, seconds in phases.items())
