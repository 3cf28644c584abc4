"""How many CPUs this process may keep busy."""

from __future__ import annotations

import functools
import math
import os

from ..._signals import unless_interrupt


def cpu_allowance() -> int:
    """The least of the calling thread's affinity and its control groups' quotas."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, int(min(cpus, _own_quota())))


@functools.cache
def _own_quota() -> float:
    return quota("/proc/self/cgroup", "/sys/fs/cgroup")


def quota(membership: str, root: str) -> float:
    """The tightest CPU quota of the groups that `membership` lists and of their ancestors, in CPUs."""
    least = math.inf
    for line in _read(membership).splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        # Version 2 lists no controllers. A container may see its own group as the root, under any path.
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        names = path.rstrip("/").split("/")
        for depth in range(1, len(names) + 1):
            folder = os.path.join(root, controllers, *names[:depth])
            words = " ".join(_read(os.path.join(folder, file)) for file in files).split()
            if len(words) == 2 and words[0].isdigit():  # No limit is "max" or -1.
                least = min(least, int(words[0]) / int(words[1]))
    return least


def _read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read())
    except unless_interrupt(OSError):
        return ""
