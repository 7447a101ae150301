"""What a run measured, beside what its plan predicted."""

import json
from dataclasses import asdict, astuple, dataclass, field, replace
from typing import Any

from optimizer._plan.explain import Explanation, format_count, format_seconds
from optimizer._runtime.task import Measured, Recorder


@dataclass(frozen=True, slots=True)
class StepProfile:
    """What one step counted and took, beside its estimates.

    `executor` is "compiled", "reference", "blas", "tblis", "reused", "fused" (into an earlier step) or "none".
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
    run departed from its plan, and `replanned` whether it made another plan midway, for the rest of an einsum or for
    cells that failed a check.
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


def profile_of(result: Any, recorder: Recorder) -> Profile:
    steps, texts = [], list[str]()
    for schedule, measurements in recorder.plans:
        if not texts:
            schedule = replace(schedule, relabellings=recorder.relabellings)
        words = Explanation(schedule)
        for number, (executor, tally, nnz, seconds) in sorted((n, astuple(m)) for n, m in measurements.items()):
            estimate = schedule.steps[number].estimate
            figures = estimate.nnz, nnz, estimate.flops, tally.flops, estimate.seconds, seconds
            steps.append(StepProfile(words.formula(number), executor, *figures, tally.iterations))
        texts.append(words.text(notes=[[_actual(measurements.get(n))] for n in range(len(schedule.steps))]))
    texts += [f"note: {note}" for note in recorder.notes]
    texts.append("phases: " + ", ".join(f"{name} {format_seconds(spent)}" for name, spent in recorder.phases.items()))
    return Profile(
        result, tuple(steps), recorder.phases, len(recorder.plans) > 1, tuple(recorder.notes), "\n\n".join(texts)
    )


def _actual(measured: Measured | None) -> str:
    if measured is None:
        return "actual    not run"
    return (
        f"actual    {format_count(measured.nnz)} nonzeros, {format_count(measured.tally.flops)} flops, "
        f"{format_seconds(measured.seconds)} ({measured.executor})"
    )
