"""Holding BLAS to one thread while our pool runs its products, and leaving its settings as they were found.

BLAS's own threads spin for milliseconds after a call, and would take a core from the kernel that follows.
"""

import threading
from collections.abc import Callable, Generator
from functools import cache
from typing import Any, NamedTuple

from optimizer._interrupts import always_exits, holding
from optimizer._machine import hold_across_forks
from optimizer._runtime.threads import interruptibly


class _Libraries(NamedTuple):
    shared: list[Any]  # whose setting holds for the whole process
    local: list[Any]  # whose setting holds for the thread that makes it


@cache
def _libraries() -> _Libraries:
    def find(_: int) -> _Libraries:
        from threadpoolctl import ThreadpoolController

        found = ThreadpoolController().select(user_api="blas").lib_controllers
        local = [
            x
            for x in found
            if x.internal_api == "mkl" or (x.internal_api == "openblas" and x.threading_layer == "openmp")
        ]
        return _Libraries([library for library in found if library not in local], local)

    # The search runs in callbacks from C, which would swallow an interrupt and miss a library.
    return interruptibly(find)


def _set(library: Any, threads: int) -> None:
    library.set_num_threads(threads)
    # threadpoolctl would ignore every other thread from now on: the user's, and ours when it puts the setting back.
    if release := getattr(library, "clear_controlling_thread", None):
        release()


class _Limit:
    """The first of the calls that overlap sets it, and the last lifts it."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.users: set[object] = set()
        self.earlier: list[tuple[Any, int]] = []

    def enter(self, user: object) -> None:
        shared = _libraries().shared
        with holding(self.lock):
            self.users.add(user)
            if not self.earlier:
                self.earlier = [(library, library.get_num_threads()) for library in shared]
                for library in shared:
                    _set(library, 1)

    def leave(self, user: object) -> None:
        with holding(self.lock):
            self.users.discard(user)
            for library, threads in () if self.users else self.earlier:
                if library.get_num_threads() == 1:  # otherwise the user has set it meanwhile
                    _set(library, threads)
            self.earlier = self.earlier if self.users else []

    def lift_in_child(self) -> None:
        """The threads that held it do not exist there."""
        self.lock, self.users = threading.RLock(), set()
        self.leave(None)


_limit = _Limit()
hold_across_forks(lambda: _limit.lock, _limit.lift_in_child)


@always_exits
def serial_blas() -> Generator[None, None, None]:
    """Each product under it must also be run through `on_this_thread`."""
    user = object()
    try:
        _limit.enter(user)
        yield
    finally:
        # Leaving takes several calls, so it starts again if an interrupt cuts it short.
        interrupt = None
        while True:
            try:
                _limit.leave(user)
                break
            except BaseException as error:
                if interrupt is not None and isinstance(error, Exception):  # a fault that would recur for ever
                    raise
                interrupt = error
        if interrupt is not None:
            raise interrupt


def on_this_thread(product: Callable[..., None], *arguments: Any) -> None:
    """MKL and OpenMP take a limit only from the thread that calls them."""
    earlier = []
    try:
        for library in _libraries().local if _limit.users else ():
            threads, own = library.get_num_threads(), library.set_num_threads(1)
            earlier.append((library, own if library.internal_api == "mkl" else threads))  # for MKL, 0 means no limit
        product(*arguments)
    finally:
        for library, threads in earlier:
            library.set_num_threads(threads)
