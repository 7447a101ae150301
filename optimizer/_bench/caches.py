"""Keeping a benchmark away from the user's cache folder, and from kernels that another process has left on disk."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from optimizer._planner.constants import calibration_file

CACHE_VARIABLE = "EINPLAN_CACHE_DIR"


@contextmanager
def empty_cache() -> Iterator[Path]:
    """A new cache folder, which holds only the present one's calibration."""
    with tempfile.TemporaryDirectory(prefix="einplan-cache-", ignore_cleanup_errors=True) as folder:
        with suppress(OSError):
            shutil.copy(calibration_file(), folder)
        yield Path(folder)


@contextmanager
def private_cache() -> Iterator[None]:
    """Makes an `empty_cache` the folder of this process, and of those that it starts."""
    before = os.environ.get(CACHE_VARIABLE)
    with empty_cache() as folder:
        os.environ[CACHE_VARIABLE] = str(folder)
        try:
            yield
        finally:
            del os.environ[CACHE_VARIABLE]
            if before is not None:
                os.environ[CACHE_VARIABLE] = before
