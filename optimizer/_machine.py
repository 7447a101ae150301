"""What this process may use of the machine: cores and memory, container limits included."""

import ctypes
import gc
import importlib
import math
import os
import sys
import traceback
from _thread import RLock
from collections.abc import Callable, Generator
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from optimizer._cgroups import cpu_quota, memory_limits
from optimizer._errors import MemoryLimitError
from optimizer._interrupts import always_exits

if TYPE_CHECKING:
    import psutil

# Allocations below this are not worth the system calls that a check costs.
UNCHECKED_BYTES = 64 << 20
# Under a limit, this much passing memory is not counted: the interpreter's own use varies by more.
SLIGHT_BYTES = 1 << 16
_SAFE_SHARE = 0.8
# The resident set is looked at once steps have freed this share of a limit.
_FREED_SHARE = 1 / 32
_REUSED_BYTES = 31 << 20  # it remembers no block of over 32 MiB
# Read once, as OpenMP does: starting a Dask cluster sets it to 1 in the starting process too.
_OMP_NUM_THREADS = os.environ.get("OMP_NUM_THREADS", "")
# einplan imports these when a job first needs them.
_LATE_IMPORTS = ("scipy.sparse", "psutil", "threadpoolctl", "lark", "pandas", "pydantic", "opt_einsum", "cotengra")


def visible_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cores() -> int:
    """Those that this process is allowed. joblib, Dask and Slurm scripts give its share in `OMP_NUM_THREADS`."""
    asked = _OMP_NUM_THREADS.partition(",")[0].strip()
    share = int(asked) if asked.isdecimal() and len(asked) < 9 else 0
    return math.ceil(min(visible_cores(), _cpu_quota(os.getpid()), share or math.inf))


@cache
def _cpu_quota(pid: int) -> float:
    return cpu_quota()


def cache_folder() -> Path:
    if folder := os.environ.get("EINPLAN_CACHE_DIR"):
        return Path(folder)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "einplan")


def spare_bytes() -> int:
    """The share of the free memory that is safe to take."""
    import psutil

    free = min([psutil.virtual_memory().available, *[left for _, left in memory_limits()]])
    return int(max(free, 0) * _SAFE_SHARE)


def total_bytes() -> int:
    """The most memory that this process and its children may ever have."""
    import psutil

    return min([psutil.virtual_memory().total, *[limit for limit, _ in memory_limits()]])


def resident_bytes() -> int:
    return _process(os.getpid()).memory_info().rss


@cache
def _process(pid: int) -> "psutil.Process":
    import psutil

    return psutil.Process(pid)


@cache
def _malloc_trim() -> Callable[[int], int] | None:
    return getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


def trim_heap() -> None:
    """glibc keeps freed memory resident, and buffers that are only partly written leave ever more of it so."""
    if (trim := _malloc_trim()) is not None:
        trim(0)


@cache
def reuse_freed_memory() -> None:
    """In a new process, glibc gives each freed block of over 128 kB back to the system, so the next is paged in anew.

    That can take longer than the arithmetic. It stops for blocks up to the size of the largest freed so far.
    """
    if sys.platform == "linux":
        library = ctypes.CDLL(None)
        library.malloc.restype = ctypes.c_void_p
        library.free(ctypes.c_void_p(library.malloc(ctypes.c_size_t(_REUSED_BYTES))))


@always_exits
def collector_paused() -> Generator[None, None, None]:
    """Planning makes many objects and frees few, which would set off a pass over every object of the process."""
    if not gc.isenabled():
        yield
        return
    pause = object()
    try:
        _pauses.add(pause)
        gc.disable()
        yield
    finally:
        gc.enable()
        _pauses.discard(pause)


def _end_pauses() -> None:
    """The threads that began them do not exist in a forked child."""
    if _pauses:
        _pauses.clear()
        gc.enable()


def _finish_imports() -> None:
    """A child that is forked while another thread imports a module would wait for that module for ever."""
    for name, module in list(sys.modules.items()):
        if name.startswith((*_LATE_IMPORTS, "optimizer.")) and getattr(
            getattr(module, "__spec__", None), "_initializing", False
        ):
            importlib.import_module(name)


def hold_across_forks(lock: Callable[[], RLock], renew: Callable[[], None]) -> None:
    """A fork waits for the lock that this function gives. The child must `renew` it, and what it guards."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lambda: lock().acquire(), after_in_parent=lambda: lock().release(), after_in_child=renew
        )


_pauses: set[object] = set()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_finish_imports, after_in_child=_end_pauses)


def forget(error: BaseException | None) -> None:
    """Free the arrays of a failed attempt now. Its tracebacks hold them in cycles, which wait for the collector."""
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__


class Allowance:
    """The bytes that a run, or one block of it, may hold.

    What a step takes stays counted until the step ends. The driver then settles on what is still alive.
    """

    __slots__ = ("_freed", "held", "limit", "tidy_above")

    def __init__(self, limit: float, held: float = 0.0) -> None:
        self.limit = limit
        self.held = held
        self.tidy_above: float | None = None  # resident bytes of the process
        self._freed = 0.0

    def settle(self, held: float) -> None:
        self._freed += max(self.held - held, 0.0)
        self.held = held
        if self._freed > self.limit * _FREED_SHARE:
            self.tidy()

    def tidy(self) -> None:
        """Between steps and blocks, give freed memory back to the system if much of it has piled up."""
        self._freed = 0.0
        if self.tidy_above is not None and resident_bytes() > self.tidy_above + self.held:
            trim_heap()

    @property
    def room(self) -> float:
        return max(self.limit - self.held, 0.0)

    def check(self, needed: float, what: str) -> None:
        if needed > self.room:
            raise MemoryLimitError(f"{what} needs {format_bytes(needed)} more, with {format_bytes(self.room)} left")

    def take(self, needed: float, what: str) -> None:
        self.check(needed, what)
        self.held += needed


# The pool's threads do not inherit it, so work that is handed to them carries its own.
ALLOWANCE: ContextVar[Allowance | None] = ContextVar("allowance", default=None)


@always_exits
def allowing(allowance: Allowance | None) -> Generator[None, None, None]:
    earlier = ALLOWANCE.get()
    try:
        ALLOWANCE.set(allowance)
        yield
    finally:
        ALLOWANCE.set(earlier)


def require_bytes(needed: float, what: str, advice: str = "") -> None:
    """Refuse an allocation that the run's allowance or the machine cannot back, before it is made."""
    if (allowance := ALLOWANCE.get()) is not None:
        allowance.take(needed, what)
    if needed > UNCHECKED_BYTES and needed > (spare := spare_bytes()):
        raise MemoryLimitError(
            f"{what} needs {format_bytes(needed)} of memory, but only {format_bytes(spare)} is available"
            + (f"; {advice}" if advice else "")
        )


def format_bytes(count: float) -> str:
    count = float(min(count, 1e300))
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} PB"
