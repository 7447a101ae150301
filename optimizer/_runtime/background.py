"""Compiling beside the calls, one order at a time, so that no call waits for a kernel that only later ones repay."""

import _thread
import atexit
import os
import sys
import threading
import time
from collections.abc import Callable, Generator, Hashable, Iterator
from contextlib import contextmanager, suppress

from optimizer._interrupts import always_exits, holding

# An ending process compiles what is still on order for this long at most, so that the next one finds it on disk.
_PARTING_SECONDS = 0.3
_MOST_ORDERS = 256
_SWITCH_SECONDS = 50e-6
_NICENESS = 10  # a tenth of a busy core, and all of an idle one


class _Desk:
    def __init__(self) -> None:
        self.intervals: tuple[float, float] | None = None  # Python's switch interval, and ours while that is set
        self.reset()

    def restore_interval(self) -> None:
        if self.intervals and sys.getswitchinterval() == self.intervals[1]:
            sys.setswitchinterval(self.intervals[0] + 1e-9)  # it is rounded down to microseconds
        self.intervals = None

    def reset(self) -> None:
        """A forked child has no thread to serve its parent's orders."""
        self.restore_interval()
        self.orders: dict[Hashable, Callable[[], object]] = {}  # each stays until it is done
        self.failed: set[Hashable] = set()
        self.holds: set[object] = set()
        self.serving = threading.RLock()
        self.closed = False


_desk = _Desk()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_desk.reset)


def order(key: Hashable, work: Callable[[], object]) -> None:
    """Nothing waits for the work, so it must leave its result in a cache."""
    if key not in _desk.orders and key not in _desk.failed and len(_desk.orders) < _MOST_ORDERS:
        _desk.orders[key] = work
        _wake()


def is_ordered(key: Hashable) -> bool:
    return key in _desk.orders


def has_orders() -> bool:
    return bool(_desk.orders)


@always_exits
def orders_held() -> Generator[None, None, None]:
    """No order is begun meanwhile. Compiling takes a core, and part of it takes the GIL."""
    hold = object()
    try:
        _desk.holds.add(hold)
        yield
    finally:
        _desk.holds.discard(hold)
        _wake()


def finish_orders(seconds: float = float("inf")) -> None:
    """On the caller's thread. None is begun after so many seconds."""
    deadline = time.monotonic() + seconds
    with holding(_desk.serving):
        while _desk.orders and time.monotonic() < deadline:
            _fill_next()


def _is_due() -> bool:
    return bool(_desk.orders) and not _desk.holds and not _desk.closed


def _wake() -> None:
    if _is_due():
        with suppress(RuntimeError):  # the system has no thread to give, so the orders wait
            _thread.start_new_thread(_serve, ())


def _serve() -> None:
    if sys.platform == "linux":  # where a thread has a priority of its own
        with suppress(OSError):
            os.nice(_NICENESS)
    # Whoever is serving looks again after leaving, so an order that arrives in between is not missed.
    while _is_due() and (serving := _desk.serving).acquire(blocking=False):
        try:
            if _is_due():
                with _giving_way():
                    _fill_next()
        finally:
            serving.release()


@contextmanager
def _giving_way() -> Iterator[None]:
    """A caller that wants the GIL back, as it does after each NumPy call, would otherwise wait 5 ms for it."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(min(usual, _SWITCH_SECONDS))
    _desk.intervals = usual, sys.getswitchinterval()
    try:
        yield
    finally:
        _desk.restore_interval()


def _fill_next() -> None:
    key, work = next(iter(_desk.orders.copy().items()))
    try:
        work()
    except Exception:  # the reference executor goes on, and a call that needs the kernel meets the error itself
        _desk.failed.add(key)
    finally:
        _desk.orders.pop(key, None)


@atexit.register
def _close() -> None:
    """This also keeps the interpreter from ending while a thread is inside LLVM."""
    _desk.closed = True
    with suppress(KeyboardInterrupt):
        finish_orders(_PARTING_SECONDS)
