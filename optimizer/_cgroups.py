"""The limits that a container, systemd or Slurm has set on this process, through Linux's control groups."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

MEMBERSHIP, MOUNT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# The limit, the usage, and the key in memory.stat of what can be reclaimed, in versions 2 and 1.
_MEMORY_FILES = (
    ("memory.max", "memory.current", "inactive_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


def _folders(controller: str) -> Iterator[Path]:
    """Of the process's own group and of all above it, since each one's limit holds. A container may lack some."""
    with suppress(OSError, ValueError):
        for line in MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = Path(path.lstrip("/"))
                yield from [MOUNT / (controllers and controller) / each for each in (own, *own.parents)]


def cpu_quota() -> float:
    """In cores."""
    quotas = [math.inf]
    for folder in _folders("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # no such file, or its limit is "max"
                time, period = map(int, " ".join([(folder / name).read_text() for name in names]).split())
                quotas += [time / period] * (time > 0)
    return min(quotas)


def memory_limits() -> Iterator[tuple[int, int]]:
    """Each limit in bytes, with what is left of it."""
    for folder in _folders("memory"):
        for limit_name, usage_name, reclaimable in _MEMORY_FILES:
            with suppress(OSError, ValueError):
                if (limit := int((folder / limit_name).read_text())) < 1 << 62:  # version 1 writes that much for none
                    stat = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
                    yield limit, limit - int((folder / usage_name).read_text()) + int(stat.get(reclaimable, 0))
