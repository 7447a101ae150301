"""Timing a call within a budget."""

import statistics
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

ROUNDS = 5
_MOST_REPEATS = 20_000


def once(call: Callable[[], Any]) -> float:
    started = perf_counter()
    call()
    return perf_counter() - started


def warm(call: Callable[[], Any], budget: float) -> float:
    """The median of the repeats, less their first quarter.

    The budget is counted in units of the fastest repeat, so a late compilation does not use it up.
    """
    times = [once(call)]
    fastest = times[0]
    while len(times) < _MOST_REPEATS and len(times) * fastest < budget * (4 if len(times) < 5 else 1):
        times.append(once(call))
        fastest = min(fastest, times[-1])
    return statistics.median_low(times[len(times) // 4 :])


def in_turns(calls: Sequence[Callable[[], Any]], budget: float) -> list[float]:
    """Each call's warm time in its median round, so that a passing disturbance does not fall on one alone."""
    rounds = [[warm(call, budget / ROUNDS) for call in calls] for _ in range(ROUNDS)]
    return list(map(statistics.median, zip(*rounds, strict=True)))


def least_in_turns(calls: Sequence[Callable[[], Any]], repeats: int) -> list[float]:
    """Each call's least time, for calls too long to repeat within a round. The first call is one of the repeats."""
    rounds = [list(map(once, calls)) for _ in range(repeats)]
    return list(map(min, zip(*rounds, strict=True)))
