"""Linux, whose /proc and /sys tell of containers' limits and of the kinds of cores."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from nnkit.support.arithmetic import ceil_div
from nnkit.support.host.posix import Posix

assert sys.platform == "linux"

ROOT = Path("/")  # where /proc and /sys are
_VARYING = ("cpu mhz", "bogomips", "clock")  # in /proc/cpuinfo


class Linux(Posix):
    def cores(self) -> int:
        """The cores that CPU affinity and a container's quota allow."""
        cores = _fast_physical_cores()
        for group in _control_groups("cpu"):
            match _numbers(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
                case [quota, period] if period:
                    cores = min(cores, ceil_div(quota, period))
        return cores

    def processor_name(self) -> str:
        """Arm's processors give two numbers in place of a name."""
        cpu = _first_cpu()
        if "CPU part" in cpu and "model name" not in cpu:
            part = f"implementer {cpu.get('CPU implementer')}, part {cpu['CPU part']}"
            return f"{super().processor_name()} ({part})"
        return cpu.get("model name") or super().processor_name()

    def processor_identity(self) -> str:
        cpu = {key: text for key, text in _first_cpu().items() if key.lower() not in _VARYING}
        return repr(cpu) if "flags" in cpu or "Features" in cpu else super().processor_identity()

    def installed_memory(self) -> int:
        """The machine's, or a container's limit."""
        limits = [super().installed_memory()]
        for group in _control_groups("memory"):
            limits += _numbers(group, "memory.max", "memory.limit_in_bytes")
        return min(limits)

    def held_memory(self) -> int:
        pages = _numbers(ROOT / "proc/self", "statm")
        return (pages[1] - pages[2]) * os.sysconf("SC_PAGE_SIZE") if pages else 0

    def peak_memory(self) -> int:
        """rusage would count the parent process's too."""
        for line in _text(ROOT / "proc/self/status").splitlines():
            if line.startswith("VmHWM:"):
                return int(line.split()[1]) * 1024
        return super().peak_memory()

    def reset_peak_memory(self) -> None:
        with suppress(OSError):
            (ROOT / "proc/self/clear_refs").write_text("5")

    def boot_id(self) -> str | None:
        return _text(ROOT / "proc/sys/kernel/random/boot_id") or None

    def cache_folder(self) -> Path:
        """As platformdirs has it, which is slow to import."""
        home = os.environ.get("XDG_CACHE_HOME", "").strip() or os.path.expanduser("~/.cache")  # noqa: PTH111
        return Path(home, "nnkit").absolute()

    def end_with_parent(self, lifeline: int) -> None:
        """A signal does it even while a library hangs and holds the GIL."""
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
            fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
        super().end_with_parent(lifeline)


def _fast_physical_cores() -> int:
    """Count the cores, but for Arm's little ones, on which every step would wait for its last task.

    Hyper-threads share their core's vector units, which one thread of a kernel keeps busy.
    """
    cpus = [ROOT / f"sys/devices/system/cpu/cpu{number}" for number in os.sched_getaffinity(0)]
    capacities = {cpu: sum(_numbers(cpu, "cpu_capacity")) for cpu in cpus}
    least = max(capacities.values()) / 2
    fast = [cpu for cpu in cpus if capacities[cpu] >= least]
    return len({_text(cpu / "topology/thread_siblings_list") or cpu for cpu in fast})


def _first_cpu() -> dict[str, str]:
    """Its fields in /proc/cpuinfo. To read on would be slow on a large machine."""
    with suppress(OSError), (ROOT / "proc/cpuinfo").open(errors="replace") as lines:
        fields = (line.partition(":") for line in takewhile(str.strip, lines))
        return {key.strip(): text.strip() for key, _, text in fields}
    return {}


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
