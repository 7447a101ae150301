"""The one pool that runs slices, and the limits that keep BLAS and OpenMP from competing with it."""

import contextvars
import os
import threading
from array import array
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
MOST_THREADS = 256
_UNSET = array("q", [0])
NEVER_HALTS = _UNSET.buffer_info()[0]


class _Shared:
    def __init__(self) -> None:
        self.reset(forked=False)

    def reset(self, forked: bool = True) -> None:
        """A forked child inherits neither threads nor the right to any lock."""
        self.forked = forked
        self.openmp_lock = threading.Lock()
        self.pool = ThreadPoolExecutor(MOST_THREADS + 1, "einplan")
        self.lock = threading.Lock()
        self.blas_users = 0
        self.blas_threads: list[int] = []


_shared = _Shared()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_shared.reset)


def submit(work: Callable[[], Result]) -> Future[Result]:
    return _shared.pool.submit(work)


def run_each(work: Callable[[Item], Result], items: Sequence[Item], threads: int) -> list[Result]:
    """Threads, the caller among them, take items as they come free. After a failure no new item starts."""
    if threads == 1 or len(items) == 1:
        return [work(item) for item in items]
    results: list[Any] = [None] * len(items)
    waiting = list(range(len(items) - 1, -1, -1))

    def drain() -> None:
        try:
            while True:
                try:
                    number = waiting.pop()
                except IndexError:
                    return
                results[number] = work(items[number])
        finally:
            waiting.clear()

    others = [submit(drain) for _ in range(min(threads, len(items)) - 1)]
    try:
        drain()
    finally:
        for future in others:
            if not future.cancel():
                future.result()
    return results


def interruptibly(work: Callable[[int], Result]) -> Result:
    """`work` is given the address of a word that is set when it should stop.

    Python handles a signal only on the main thread and between bytecodes, so that thread waits while the pool works.
    """
    if threading.current_thread() is not threading.main_thread():
        return work(NEVER_HALTS)
    halt = array("q", [0])

    def watched() -> Result:
        return work(halt.buffer_info()[0])

    future = _shared.pool.submit(contextvars.copy_context().run, watched)
    try:
        return future.result()
    finally:
        halt[0] = 1
        wait([future])


@contextmanager
def openmp_threads(wanted: int) -> Iterator[int]:
    """One user at a time gets OpenMP's threads. In a forked child they are gone, and asking for them hangs."""
    with _shared.openmp_lock:
        yield 1 if _shared.forked else wanted


@cache
def _blas_libraries() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


@contextmanager
def serial_blas() -> Iterator[None]:
    """BLAS's own threads spin for milliseconds after a call, so products are split over our pool instead."""
    with _shared.lock:
        if not _shared.blas_users:
            _shared.blas_threads = [library.get_num_threads() for library in _blas_libraries()]
            for library in _blas_libraries():
                library.set_num_threads(1)
        _shared.blas_users += 1
    try:
        yield
    finally:
        with _shared.lock:
            _shared.blas_users -= 1
            if not _shared.blas_users:
                for library, count in zip(_blas_libraries(), _shared.blas_threads, strict=True):
                    library.set_num_threads(count)
