"""What a suite hands back: tables of rows, and the figures that sum them up."""

from dataclasses import dataclass, field
from typing import Any

Row = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Figure:
    """`bound` marks a value that is only a lower bound, because the slower side was stopped at its cap."""

    name: str
    value: float
    higher_is_better: bool
    unit: str = ""  # a unit of time, or none for the ratios and counts that carry over between machines
    target: float | None = None
    bound: bool = False

    @property
    def met(self) -> bool | None:
        if self.target is None:
            return None
        return self.value >= self.target if self.higher_is_better else self.value <= self.target


@dataclass(slots=True)
class Report:
    """`tables` are shown and saved, `details` only saved. Any of the `failures` fails the command."""

    tables: dict[str, list[Row]] = field(default_factory=dict)
    details: dict[str, list[Row]] = field(default_factory=dict)
    figures: list[Figure] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    synthetic: bool = False
