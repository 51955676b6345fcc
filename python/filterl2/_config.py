"""Facts about this installation and this machine."""

__lazy_modules__ = ["importlib.metadata"]  # a quarter of the package's import time

import math
import os
from functools import cache
from importlib.metadata import version
from pathlib import Path

from . import _dispatch


def get_version() -> str:
    return version("filterl2")


def show_config() -> None:
    """Print the version, the instruction set in use, the Eigen version and the thread count."""
    print(f"filterl2 {get_version()}")
    available = ", ".join(_dispatch.get_available_instruction_sets())
    print(f"instruction set: {_dispatch.core.instruction_set} (available: {available})")
    print(f"Eigen: {_dispatch.core.eigen_version}")
    print(f"threads: {get_default_thread_count()}")


def get_default_thread_count() -> int:
    """The least of the process's CPU count, the container's quota and ``OMP_NUM_THREADS``."""
    requested = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    limits = (
        os.process_cpu_count(),
        read_cpu_quota(),
        int(requested) if requested.isdecimal() else None,
    )
    return min((limit for limit in limits if limit), default=1)


@cache
def read_cpu_quota(root: Path = Path("/")) -> int | None:
    """The tightest CPU quota of this process's control group and its ancestors, rounded up."""
    quotas = []
    for line in _read_text(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:  # cgroup v2
            mount, names = "sys/fs/cgroup", ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, names = "sys/fs/cgroup/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        group = Path(path.lstrip("/"))
        for level in (group, *group.parents):
            match " ".join(_read_text(root / mount / level / name) for name in names).split():
                case [quota, period] if quota.isdecimal():
                    quotas.append(math.ceil(int(quota) / int(period)))
    return min(quotas, default=None)


def _read_text(path: Path) -> str:
    return os.fsdecode(path.read_bytes()) if os.access(path, os.R_OK) else ""
