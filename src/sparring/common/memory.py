"""Whether this process may keep more in memory than it needs."""

import math
from functools import cache
from pathlib import Path

import psutil

_ROOT = Path("/")
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}
"""By controller, for versions 2 and 1 of Linux's control groups."""


def has_memory_to_spare() -> bool:
    """True while half of the machine's memory is free, and half of the container's or job's."""
    machine, used = psutil.virtual_memory(), psutil.Process().memory_info().rss
    return bool(machine.available > machine.total / 2 and used < _limit() / 2)


@cache
def _limit() -> float:
    """The lowest limit of this process's control group and of those above it."""
    listing, limits = _ROOT / "proc/self/cgroup", [math.inf]
    for line in listing.read_text().splitlines() if listing.exists() else []:
        _, controller, path = line.split(":", 2)
        if name := _LIMIT_FILES.get(controller):
            own = Path(path.lstrip("/"))
            files = (_ROOT / "sys/fs/cgroup" / controller / g / name for g in (own, *own.parents))
            limits += [float(f.read_text().replace("max", "inf")) for f in files if f.exists()]
    return min(limits)
