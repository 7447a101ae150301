"""What this process may use of the machine: cores and memory, container limits included."""

import os
from pathlib import Path

from optimizer._errors import MemoryLimitError

# Allocations below this are not worth the system calls that a check costs.
UNCHECKED_BYTES = 64 << 20
_SAFE_SHARE = 0.8
_CGROUP = Path("/sys/fs/cgroup")
# (limit, usage, reclaimable key in memory.stat) for cgroup v2 and v1.
_CGROUP_FILES = (
    (_CGROUP / "memory.max", "memory.current", "inactive_file"),
    (_CGROUP / "memory/memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


def cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def spare_bytes() -> int:
    """The share of the free memory that is safe to take."""
    import psutil

    free = psutil.virtual_memory().available
    for limit_file, usage_name, reclaimable in _CGROUP_FILES:
        try:
            limit = int(limit_file.read_text())
            usage = int(limit_file.with_name(usage_name).read_text())
            stat = dict(line.split() for line in limit_file.with_name("memory.stat").read_text().splitlines())
        except (OSError, ValueError):  # no such controller, or its limit is "max"
            continue
        free = min(free, limit - usage + int(stat.get(reclaimable, 0)))
    return int(max(free, 0) * _SAFE_SHARE)


def require_bytes(needed: float, what: str, advice: str = "") -> None:
    """Refuse an allocation that the machine cannot back, before it is made."""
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
