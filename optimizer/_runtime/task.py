"""What an executor is given for one step, and what it counts."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from optimizer._logical.semirings import Semiring

PHASES = ("statistics", "planning", "compilation", "conversion", "execution")


class Arithmetic(NamedTuple):
    semiring: Semiring
    dtype: np.dtype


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


@dataclass(slots=True)
class Recorder:
    """Collects a profile. Calls without one read no clock."""

    phases: dict[str, float] = field(default_factory=lambda: dict.fromkeys(PHASES, 0.0))
    steps: dict[int, Measured] = field(default_factory=dict)

    def absorb(self, parts: list["Recorder"], elapsed: float) -> None:
        """Add up the records of slices that ran side by side, sharing the elapsed time among their steps."""
        compiling = sum(part.phases["compilation"] for part in parts)
        busy = sum(part.phases["execution"] for part in parts)
        elapsed = max(elapsed - compiling, 0.0)
        self.phases["compilation"] += compiling
        self.phases["execution"] += elapsed
        for part in parts:
            for number, measured in part.steps.items():
                total = self.steps.setdefault(number, Measured())
                total.executor = measured.executor
                total.tally = total.tally.plus(measured.tally)
                total.nnz += measured.nnz
                total.seconds += measured.seconds * elapsed / (busy or 1)
