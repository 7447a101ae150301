"""How fast this machine's cores read memory, which bounds any job whose data is larger than the cache."""

import numpy as np

from optimizer._bench.timing import once
from optimizer._machine import cores
from optimizer._runtime.threads import run_each

_CELLS = 1 << 26  # 512 MB
_REPEATS = 7


def bytes_a_second() -> float:
    """The best of a few passes, each core through a part of its own."""
    parts = np.array_split(whole := np.ones(_CELLS, np.int64), cores())
    return whole.nbytes / min([once(lambda: run_each(np.max, parts, cores())) for _ in range(_REPEATS)])
