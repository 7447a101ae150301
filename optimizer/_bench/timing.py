"""Warming a call up, and timing it within a budget."""

import math
from collections.abc import Callable, Sequence
from time import perf_counter, process_time, sleep
from typing import Any

ROUNDS = 5
WARMUP_SECONDS = 0.3
LONGEST_WARMUP_SECONDS = 15.0
_MOST_REPEATS = 20_000
# A warm-up goes by spells of calls. It ends after this many, or this long, with none below this share of the best.
_SPELL_SECONDS = 0.1
_STEADY_SPELLS = 2
_STEADY_SECONDS = 1.0
_GAIN = 0.9
_IDLE_STEP_SECONDS = 0.005


def _median(times: Sequence[float]) -> float:
    """A new interpreter runs this file before its first call, and `statistics` would import modules on its behalf."""
    return sorted(times)[(len(times) - 1) // 2]


def once(call: Callable[[], Any]) -> float:
    started = perf_counter()
    call()
    return perf_counter() - started


def wait_until_idle(most_seconds: float) -> None:
    """Until no other thread of this process is using a core."""
    deadline = perf_counter() + most_seconds
    while perf_counter() < deadline:
        before = process_time()
        sleep(_IDLE_STEP_SECONDS)
        if process_time() - before < _IDLE_STEP_SECONDS / 10:
            return


def warm_up(call: Callable[[], Any], least_seconds: float = WARMUP_SECONDS, best: float = math.inf) -> float:
    """Repeats the call for that long, and then until it stops gaining on its `best`. Returns its latest time.

    A library may change its plan after many repeats, or compile in the background, and times are level until it has
    finished. So the last spells count only after a wait for its other threads.
    """
    started, steady_spells, steady_seconds, waited = perf_counter(), 0, 0.0, False
    while True:
        times = _spell(call, min(_SPELL_SECONDS, least_seconds))
        latest, elapsed = _median(times), perf_counter() - started
        if latest < _GAIN * best:
            steady_spells, steady_seconds, waited = 0, 0.0, False
        else:
            steady_spells, steady_seconds = steady_spells + waited, steady_seconds + sum(times)
        best = min(best, latest)
        if elapsed < least_seconds:
            steady_seconds = 0.0
        elif steady_spells >= _STEADY_SPELLS or steady_seconds >= _STEADY_SECONDS or elapsed > LONGEST_WARMUP_SECONDS:
            return latest
        elif not waited:
            wait_until_idle(min(_STEADY_SECONDS, 3 * least_seconds))
            waited = True


def _spell(call: Callable[[], Any], seconds: float) -> list[float]:
    deadline, times = perf_counter() + seconds, [once(call)]
    while perf_counter() < deadline:
        times.append(once(call))
    return times


def settled(
    call: Callable[[], Any], budget: float, warmup_seconds: float = WARMUP_SECONDS, best: float = math.inf
) -> float:
    """The time after a warm-up. A call too long to repeat within the budget has been timed by the warm-up's last."""
    latest = warm_up(call, warmup_seconds, best)
    return latest if latest > max(4 * budget, _STEADY_SECONDS) else warm(call, budget)


def warm(call: Callable[[], Any], budget: float) -> float:
    """The median of the repeats, less their first quarter.

    The budget is counted in units of the fastest repeat, so a late compilation does not use it up.
    """
    times = [once(call)]
    fastest = times[0]
    while len(times) < _MOST_REPEATS and len(times) * fastest < budget * (4 if len(times) < 5 else 1):
        times.append(once(call))
        fastest = min(fastest, times[-1])
    return _median(times[len(times) // 4 :])


def in_turns(calls: Sequence[Callable[[], Any]], budget: float) -> list[float]:
    """Each call's warm time in its median round, so that a passing disturbance does not fall on one alone."""
    rounds = [[warm(call, budget / ROUNDS) for call in calls] for _ in range(ROUNDS)]
    return list(map(_median, zip(*rounds, strict=True)))


def contest(
    calls: Sequence[Callable[[], Any]], budget: float, warmup_seconds: float = 1.0
) -> list[tuple[float, float]]:
    """Warms each call up, then gives its time in its median round, and its slowest round over its quickest.

    They share a process, so a turn starts only once the threads of the turn before have stopped spinning.
    """

    def turn(call: Callable[[], Any]) -> float:
        wait_until_idle(_STEADY_SECONDS)
        return warm(call, budget / ROUNDS)

    for call in calls:
        warm_up(call, warmup_seconds)
    rounds = [list(map(turn, calls)) for _ in range(ROUNDS)]
    return [(_median(times), max(times) / min(times)) for times in zip(*rounds, strict=True)]


def least_in_turns(calls: Sequence[Callable[[], Any]], repeats: int) -> list[float]:
    """Each call's least time, for calls too long to repeat within a round. The first call is one of the repeats."""
    rounds = [list(map(once, calls)) for _ in range(repeats)]
    return list(map(min, zip(*rounds, strict=True)))
