"""Telling the caller how far a run has come."""

from collections.abc import Callable
from threading import RLock

from optimizer._interrupts import holding


class Meter:
    """Adds up the work that threads finish. The caller sees rising fractions, from one thread at a time."""

    def __init__(self, report: Callable[[float], object]) -> None:
        self._report = report
        self._lock = RLock()
        self._done = self._shown = 0.0

    def advance(self, fraction: float) -> None:
        with holding(self._lock):
            self._done += fraction
            # Only `finish` says 1.
            self._shown = max(self._shown, min(self._done, 0.999))
            self._report(self._shown)

    def restart(self) -> None:
        """The work begins again. The fraction shown waits until it has caught up."""
        self._done = 0.0

    def finish(self) -> None:
        self._report(1.0)


class Portion:
    """A part of a meter's work, which counts in full once closed, whatever was reported of it."""

    def __init__(self, meter: "Meter | Portion", weight: float) -> None:
        self._meter = meter
        self._weight = weight
        self._lock = RLock()
        self._left = 1.0

    def advance(self, fraction: float) -> None:
        with holding(self._lock):
            fraction = min(fraction, self._left)
            self._left -= fraction
        self._meter.advance(fraction * self._weight)

    def restart(self) -> None:
        self._meter.advance((self._left - 1) * self._weight)
        self._left = 1.0

    def finish(self) -> None:
        self.advance(1.0)


Gauge = Meter | Portion
