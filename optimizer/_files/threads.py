"""Spreading passes over long arrays, which NumPy and SciPy make without the GIL, over the cores."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from optimizer._machine import cores

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_WORTH_A_THREAD = 500_000  # entries
_MOST_THREADS = 8  # the passes are bound by memory


def threads_for(entries: int) -> int:
    return max(1, min(cores(), entries // _WORTH_A_THREAD, _MOST_THREADS))


def spread(work: Callable[[_Item], _Result], items: Iterable[_Item], entries: int) -> list[_Result]:
    if (threads := threads_for(entries)) == 1:
        return list(map(work, items))
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, items))
