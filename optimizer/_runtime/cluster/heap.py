"""Letting the slices of a block reuse each other's memory on a Dask worker.

Dask starts workers with MALLOC_TRIM_THRESHOLD_ set. glibc then stops adapting its thresholds and maps every large array
afresh, so a sliced plan spends as long on page faults as on its kernels.
"""

import ctypes
import os
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from optimizer._machine import trim_heap

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
# glibc's threshold for mapping starts at the first, and in any other process it adapts up to the second.
_LEAST_MAPPED, _MOST_ADAPTED = 128 << 10, 32 << 20

_lock = threading.Lock()
_blocks_running = 0


@contextmanager
def reusing_freed_memory() -> Iterator[None]:
    """The worker's own settings return when its last block ends, since Dask judges its memory by the resident set."""
    global _blocks_running
    trimmed = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    mapped = os.environ.get("MALLOC_MMAP_THRESHOLD_", str(_LEAST_MAPPED))
    if not (trimmed.isdecimal() and mapped.isdecimal()) or platform.libc_ver()[0] != "glibc":
        yield
        return
    with _lock:
        _blocks_running += 1
        _set_thresholds(2 * _MOST_ADAPTED, _MOST_ADAPTED)
    try:
        yield
    finally:
        with _lock:
            _blocks_running -= 1
            if not _blocks_running:
                _set_thresholds(int(trimmed), int(mapped))
                trim_heap()


def _set_thresholds(trimmed: int, mapped: int) -> None:
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_TRIM_THRESHOLD, min(trimmed, 2**31 - 1))
    mallopt(_M_MMAP_THRESHOLD, min(mapped, _MOST_ADAPTED))
