"""What one worker may use."""

from typing import NamedTuple

import psutil

# The interpreter, its libraries and the compiled kernels, none of which a plan's memory counts.
_OVERHEAD_BYTES = 384 << 20
# Between tasks, a worker keeps converted layouts of up to this share of its limit.
_KEPT_SHARE = 0.25


class Limits(NamedTuple):
    seconds: float
    memory_bytes: int
    unpacked_bytes: int

    @property
    def kept_bytes(self) -> float:
        return _OVERHEAD_BYTES + _KEPT_SHARE * self.memory_bytes

    @property
    def kill_bytes(self) -> float:
        return self.kept_bytes + self.memory_bytes


def private_bytes(pid: int) -> int:
    """Mapped tensors are left out, since the system can drop their pages."""
    memory = psutil.Process(pid).memory_info()
    return memory.rss - getattr(memory, "shared", 0)
