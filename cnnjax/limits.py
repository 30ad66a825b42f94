"""How much memory this process may really use."""

import contextlib
import functools
from pathlib import Path

import psutil

CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


@functools.cache
def memory_bytes() -> int:
    """The least of the machine's memory, a container's or a job's limit, and `ulimit -v`."""
    limits = [psutil.virtual_memory().total]
    for file in _cgroup_limits():
        with contextlib.suppress(OSError, ValueError):  # it may be absent, or say "max"
            limits.append(int(file.read_text()))
    if hasattr(psutil, "RLIMIT_AS"):
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_AS)[0])
    return min(limit for limit in limits if limit > 0)


def _cgroup_limits() -> list[Path]:
    """In both versions' layouts, for this process's group and each above it."""
    lines = OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else []
    own = [Path(line.rpartition(":")[2].lstrip("/")) for line in lines]
    groups = {group for path in own for group in (path, *path.parents)}
    return [CGROUPS / group / "memory.max" for group in groups] + [
        CGROUPS / "memory" / group / "memory.limit_in_bytes" for group in groups
    ]
