"""What this process may use of the machine."""

import math
import os
import platform
from contextlib import suppress
from functools import cache
from pathlib import Path

from nnkit.support.errors import Unsupported
from nnkit.support.text import byte_size


def _first_words(*paths: str) -> list[str]:
    try:
        return [word for path in paths for word in Path(path).read_text().split()]
    except OSError:
        return []


def usable_cores() -> int:
    """The cores allowed by CPU affinity and by a container's quota."""
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    quota = _first_words("/sys/fs/cgroup/cpu.max") or _first_words(
        "/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "/sys/fs/cgroup/cpu/cpu.cfs_period_us"
    )
    if len(quota) == 2 and quota[0].isdigit():
        cores = min(cores, math.ceil(int(quota[0]) / int(quota[1])))
    return max(cores, 1)


@cache
def usable_memory() -> int:
    """Bytes of memory: the machine's, or a container's limit if that is less."""
    limits = [1 << 62]
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    limits += [int(word) for word in _first_words("/sys/fs/cgroup/memory.max") if word.isdigit()]
    return min(limits)


def require_memory(size: int, purpose: str) -> None:
    """Refuse at once what would otherwise end in swapping or a kill."""
    if size > usable_memory():
        have = byte_size(usable_memory())
        need = byte_size(min(size, 1 << 200))
        raise Unsupported.of("memory", f"{purpose} needs {need}, and this machine has {have}")


@cache
def processor_name() -> str:
    with suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        for line in lines:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
