"""The number of CPU cores available to this process.

Thread pools default to the host's core count, which oversubscribes a container with a CPU quota.
"""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def get_cpu_budget(filesystem_root: Path = Path("/")) -> int:
    """Return the smaller of the CPU affinity count and the lowest cgroup quota, rounded up."""
    has_affinity = hasattr(os, "sched_getaffinity")
    core_count = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count()
    return min([core_count or 1, *map(math.ceil, _read_cgroup_quotas(filesystem_root))])


def _read_cgroup_quotas(filesystem_root: Path) -> Iterator[float]:
    """Yield the CPU quota, in cores, of this process's cgroup and of each ancestor cgroup."""
    try:
        memberships = (filesystem_root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for membership in memberships:
        _, controllers, cgroup_name = membership.split(":", 2)
        if not controllers:  # cgroup v2
            mount, file_names = "", ["cpu.max"]
        elif "cpu" in controllers.split(","):  # cgroup v1
            mount, file_names = "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        own_cgroup = Path(cgroup_name.lstrip("/"))
        for cgroup in (own_cgroup, *own_cgroup.parents):
            directory = filesystem_root / "sys/fs/cgroup" / mount / cgroup
            with suppress(OSError):
                content = " ".join((directory / name).read_text() for name in file_names)
                quota_us, period_us = content.split()
                if quota_us.isdigit():  # "max" and "-1" mean unlimited
                    yield int(quota_us) / int(period_us)
