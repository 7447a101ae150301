"""The one pool that runs slices.

Kernels write through bare addresses, so no exception may leave a function here while a thread still does its work.
The caller can be interrupted almost anywhere (`_interrupts` says where). It therefore uses only locks and queues that
are written in C: an interrupt can leave a `Condition`, `Future` or `ThreadPoolExecutor` locked for good.
"""

import _thread

# pandas imports this, which Python refuses to do for the first time once the main thread has ended.
import concurrent.futures.thread  # noqa: F401
import contextvars
import math
import os
import sys
import threading
from array import array
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future
from functools import partial
from operator import methodcaller
from queue import SimpleQueue
from time import perf_counter
from typing import Any, TypeVar

from optimizer._interrupts import always_exits, holding

Item = TypeVar("Item")
Result = TypeVar("Result")
MOST_THREADS = 256
_UNSET = array("q", [0])
NEVER_HALTS = _UNSET.buffer_info()[0]
# A signal does not always end a wait for a lock: not on Windows, nor if another thread receives it.
_POLL_SECONDS = 0.05
# Takes an RLock for good, in the name of no thread. Unlike `acquire`, it runs no signal handler while it waits.
_seize = methodcaller("_acquire_restore", (1, 0))


class PastDeadline(Exception):
    """Not the builtin `TimeoutError`, which a caller may raise to stop a run."""


class _Pool:
    """It grows until each unfinished task has a thread. Idle threads do not keep the interpreter from exiting."""

    def __init__(self) -> None:
        self._tasks: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._lock = threading.RLock()
        self._threads = self._unfinished = 0

    def post(self, task: Callable[[], object]) -> bool:
        """False, with nothing posted, if the system has no thread to give. The task must not raise."""
        if sys.is_finalizing():  # any other thread now stops for good as soon as it wants the GIL
            return False
        with holding(self._lock):
            # Each count changes just before the call that it counts, so that no interrupt comes between the two.
            if self._threads <= self._unfinished and self._threads <= MOST_THREADS:
                self._threads += 1
                try:
                    _thread.start_new_thread(self._serve, ())
                except RuntimeError:
                    self._threads -= 1
                    return False
            self._unfinished += 1
            self._tasks.put(task)
        return True

    def _serve(self) -> None:
        while True:
            self._tasks.get()()
            with self._lock:
                self._unfinished -= 1


class _Shared:
    def __init__(self) -> None:
        self.reset(forked=False)

    def reset(self, forked: bool = True) -> None:
        """A forked child inherits neither threads nor the right to any lock."""
        self.forked = forked
        self.openmp_lock = threading.RLock()
        self.pool = _Pool()


class _Local(threading.local):
    halt = _UNSET  # on a thread of the pool, the word that is set when its work should stop


_shared = _Shared()
_local = _Local()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_shared.reset)


class _Crew:
    """Threads of the pool that work for one caller. Each holds a seat, which is a lock, for as long as it does.

    `any(crew.dismissal)` takes the seats for good, in one call that cannot be interrupted. After it no thread is
    working, and one that has yet to start never will.
    """

    def __init__(self, work: Callable[[], None], size: int, halts: bool = False) -> None:
        self.work: Callable[[], None] | None = work
        self.seats = [threading.RLock() for _ in range(size)]
        self.dismissal = map(_seize, self.seats)
        self.failures: list[BaseException] = []
        # Only the main thread is interrupted. Any other passes on the word that it watches, unless it `halts` itself.
        self.halts = halts or _on_main_thread()
        self.halt = array("q", [0]) if self.halts else _local.halt

    def start(self) -> bool:
        return all([_shared.pool.post(partial(self._sit, seat)) for seat in self.seats])

    def _sit(self, seat: Any) -> None:
        if not seat.acquire(blocking=False):
            return
        _local.halt = self.halt
        try:
            if (work := self.work) is not None:
                work()
        except BaseException as failure:
            self.failures.append(failure)
        finally:
            _local.halt = _UNSET
            seat.release()

    def run(self, lead: Callable[[], None]) -> None:
        """Call `lead`, which starts the crew, and wait for those who have started. The caller's failure comes first."""
        try:
            lead()
            for seat in self.seats:
                with seat:
                    pass
            if self.failures:
                raise self.failures[0]
        finally:
            # No call may come before `any`.
            self.work = None
            if self.halts:
                self.halt[0] = 1
            any(self.dismissal)
            self.failures.clear()  # their tracebacks lead back here, and hold the work's arrays


def halt_address() -> int:
    """Of the word that is set when this thread's work should stop."""
    return _local.halt.buffer_info()[0]


def heed_halt() -> None:
    if _local.halt[0]:
        raise KeyboardInterrupt


def _on_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def submit(work: Callable[[], Result]) -> Future[Result]:
    """Nothing waits for the work. The main thread must leave the future alone, since an interrupt can jam its lock."""
    future: Future[Result] = Future()

    def fulfil() -> None:
        try:
            future.set_result(work())
        except BaseException as failure:
            future.set_exception(failure)

    if not _shared.pool.post(fulfil):
        future.cancel()
    return future


def run_each(work: Callable[[Item], Result], items: Sequence[Item], threads: int) -> list[Result]:
    """Threads, the caller among them, take items as they come free. After a failure no new item starts.

    An interrupt can make the caller drop an item. So items that wait for each other must be run `interruptibly`.
    """
    if threads == 1 or len(items) <= 1:
        return [_unless_halted(work, item) for item in items]
    results: list[Any] = [None] * len(items)
    waiting = list(range(len(items) - 1, -1, -1))

    def drain() -> None:
        try:
            while not _local.halt[0]:
                try:
                    number = waiting.pop()
                except IndexError:
                    return
                results[number] = work(items[number])
            raise KeyboardInterrupt
        finally:
            waiting.clear()

    def lead() -> None:
        crew.start()
        drain()

    crew = _Crew(drain, min(threads, len(items)) - 1)
    crew.run(lead)
    return results


def _unless_halted(work: Callable[[Item], Result], item: Item) -> Result:
    heed_halt()
    return work(item)


def interruptibly(work: Callable[[int], Result], deadline: float | None = None) -> Result:
    """`work` is given the address of a word that is set when it should stop. No exception breaks into it.

    Python handles a signal only on the main thread and between bytecodes, so that thread waits while the pool works.
    Work that outlasts a `deadline` is stopped too, and raises `PastDeadline`.
    """
    if deadline is None and not _on_main_thread():
        return work(halt_address())
    end = deadline or math.inf
    results: list[Result] = []
    context, unfinished = contextvars.copy_context(), threading.Lock()
    unfinished.acquire()

    def watched() -> None:
        try:
            results.append(context.run(work, halt_address()))
        finally:
            unfinished.release()

    def lead() -> None:
        if not crew.start():
            watched()
        while not unfinished.acquire(timeout=min(max(end - perf_counter(), 0), _POLL_SECONDS)):
            heed_halt()
            if perf_counter() > end:
                raise PastDeadline

    crew = _Crew(watched, 1, halts=True)
    try:
        crew.run(lead)
    except PastDeadline:
        if not results:  # otherwise it finished before it saw the word
            raise
    return results.pop()


@always_exits
def openmp_threads(wanted: int) -> Generator[int, None, None]:
    """One user at a time gets OpenMP's threads. In a forked child they are gone, and asking for them hangs."""
    with holding(_shared.openmp_lock):
        yield 1 if _shared.forked else wanted
