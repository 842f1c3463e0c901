"""What this process may use of the machine."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from nnkit.support.arithmetic import ceil_div
from nnkit.support.errors import Unsupported
from nnkit.support.text import byte_size

ROOT = Path("/")  # where /proc and /sys are


def _text(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""


def _control_groups(controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and of its ancestors, whose limits all apply."""
    own = {}  # by controller; version 2 has one group for all, under ""
    for line in _text(ROOT / "proc/self/cgroup").splitlines():
        names, _, group = line.partition(":")[2].partition(":")
        own.update(dict.fromkeys(names.split(","), group))
    if (group := own.get(controller, own.get("", ""))) == "":
        return
    kind = "cgroup " if controller in own else "cgroup2 "
    for line in _text(ROOT / "proc/self/mountinfo").splitlines():
        mount, _, system = line.partition(" - ")
        if not system.startswith(kind):
            continue
        if controller in own and controller not in system.split()[-1].split(","):
            continue
        # A container mounts only its own part of the tree.
        top, folder = (field.replace("\\040", " ") for field in mount.split()[3:5])
        below = Path(group).relative_to(top).parts if Path(group).is_relative_to(top) else ()
        for depth in range(1 if ".." in below else len(below) + 1):
            yield ROOT.joinpath(folder.lstrip("/"), *below[:depth])


def _numbers(folder: Path, *names: str) -> list[int]:
    """The limits in these files. "No limit" is written as `max` or -1, and is left out."""
    return [int(word) for name in names for word in _text(folder / name).split() if word.isdigit()]


def _physical_cores() -> int:
    """Hyper-threads share their core's vector units, which one thread of a kernel keeps busy."""
    if not hasattr(os, "sched_getaffinity"):
        return os.cpu_count() or 1
    siblings = "sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    return len({_text(ROOT / siblings.format(cpu)) or cpu for cpu in os.sched_getaffinity(0)})


def usable_cores() -> int:
    """The physical cores allowed by CPU affinity and by a container's quota."""
    cores = _physical_cores()
    for group in _control_groups("cpu"):
        match _numbers(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period] if period:
                cores = min(cores, ceil_div(quota, period))
    return max(cores, 1)


@cache
def _installed_memory() -> int:
    limits = [1 << 62]
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for group in _control_groups("memory"):
        limits += _numbers(group, "memory.max", "memory.limit_in_bytes")
    return min(limits)


def usable_memory() -> int:
    """Bytes of memory: the least of the machine's, a container's limit and `ulimit -v` or `-d`."""
    if sys.platform == "win32":
        return _installed_memory()
    import resource

    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return min([_installed_memory(), *(limit for limit in limits if limit > 0)])


def require_memory(size: int, purpose: str) -> None:
    """Refuse at once what would otherwise end in swapping or a kill."""
    if size > 1 << 20 and size > usable_memory():  # Python itself needs more than a megabyte
        have = byte_size(usable_memory())
        need = byte_size(min(size, 1 << 200))
        raise Unsupported.of("memory", f"{purpose} needs {need}, and this machine has {have}")


def require_more_memory(size: int, purpose: str) -> None:
    """For one of many allocations that are alive together, and may each fit alone."""
    require_memory(size, purpose)
    if size > 1 << 26 and (pages := _numbers(ROOT / "proc/self", "statm")):
        held = (pages[1] - pages[2]) * os.sysconf("SC_PAGE_SIZE")  # mapped files can be dropped
        require_memory(size + held, f"{purpose}, with the {byte_size(held)} in use,")


@cache
def processor_name() -> str:
    with suppress(OSError), (ROOT / "proc/cpuinfo").open() as lines:
        for line in lines:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    import platform

    return platform.processor() or platform.machine()


def reset_peak_memory() -> None:
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")


def peak_memory() -> int | None:
    """The most bytes that were resident. Linux's rusage would count the parent process's too."""
    with suppress(OSError):
        for line in Path("/proc/self/status").read_text().splitlines():
            if line.startswith("VmHWM:"):
                return int(line.split()[1]) * 1024
    if sys.platform == "win32":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
