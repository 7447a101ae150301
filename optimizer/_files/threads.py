"""Spreading passes over long arrays, which NumPy and SciPy make without the GIL, over the cores."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from optimizer._machine import cores
from optimizer._runtime.threads import run_each

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_WORTH_A_THREAD = 500_000  # entries
_MOST_THREADS = 8  # the passes are bound by memory


def threads_for(entries: int) -> int:
    return max(1, min(cores(), entries // _WORTH_A_THREAD, _MOST_THREADS))


def spread(work: Callable[[_Item], _Result], items: Iterable[_Item], entries: int) -> list[_Result]:
    return run_each(work, list(items), threads_for(entries))
