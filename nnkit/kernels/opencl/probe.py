"""Find out whether a device can be trusted, and with which kernels. The verdict is cached.

A broken driver returns wrong data, hangs, or aborts the process. PoCL does the last when it finds
no linker. So a device first answers the questions of `known_answers`, in a subprocess.
"""

import json
import os
import sys
from pathlib import Path
from typing import NamedTuple

from nnkit.kernels.opencl import known_answers
from nnkit.kernels.opencl.discovery import FoundDevice, find_devices, opencl
from nnkit.kernels.opencl.worker import command_line, replies, reply
from nnkit.support import disk_cache
from nnkit.support.errors import Unsupported, UsageError
from nnkit.support.hints import option
from nnkit.support.subprocesses import ending, last_lines, run_child
from nnkit.support.text import quote, series

TRIAL_SECONDS = 120
VERSION = 2  # of a stored verdict


class Verdict(NamedTuple):
    """How a device is to be used. The fields from `lanes` on matter for the CPU schedules."""

    usable: bool
    failures: list[str]  # if it is usable all the same, the next two fields avoid these
    gpu_schedules: bool
    doubles: bool = True  # whether kernels may use them, where the device has them
    lanes: int = 4  # floats in a vector
    registers: int = 32
    in_place: bool = False  # whether it is PoCL's CPU, and works on a buffer where the host has it

    @property
    def failed_topics(self) -> str:
        """What the device got wrong, in a few words: "rounding and long loops"."""
        return series(dict.fromkeys(failure.partition(":")[0] for failure in self.failures))


_known: dict[Path, Verdict] = {}  # by their files, which a cache may be unable to hold


def verdict(device: FoundDevice, afresh: bool = False) -> Verdict:
    """What the trial finds of a device. Raises Unsupported if it crashes or builds nothing.

    That is not remembered, since its cause is often a missing file, which the user then installs.
    """
    schedules = _schedules(device)
    texts = [known_answers.source(gpu) for gpu in schedules]
    key = disk_cache.digest(f"verdict {VERSION}", device.identity, sys.prefix, *texts)
    path = disk_cache.folder() / key / "verdict"
    if not afresh and path not in _known and (stored := disk_cache.read_checked(path)):
        disk_cache.mark_used(path.parent)
        _known[path] = Verdict(*json.loads(stored))
    if afresh or path not in _known:
        _known[path] = _in_subprocess(device, schedules)
        disk_cache.write_checked(path, json.dumps(_known[path]).encode())
    return _known[path]


def _schedules(device: FoundDevice) -> list[bool]:
    """The schedules that the device could take, the better one first. True is the GPU's."""
    forced = os.environ.get("NNKIT_CL_SCHEDULES", "")
    if forced not in ("", "gpu", "cpu"):
        message = f"NNKIT_CL_SCHEDULES is {quote(forced)}"
        raise UsageError.of("usage", message, "set it to gpu or cpu, or leave it unset")
    if forced:
        return [forced == "gpu"]
    return [False, True] if device.kind == "cpu" else [True]


def _in_subprocess(device: FoundDevice, schedules: list[bool]) -> Verdict:
    from subprocess import TimeoutExpired

    try:
        done = run_child(command_line(trial, device), json.dumps(schedules), timeout=TRIAL_SECONDS)
    except TimeoutExpired:
        return Verdict(
            False, [f"answering in time: it was silent for {TRIAL_SECONDS} s"], schedules[0]
        )
    if done.returncode == 0 and (found := replies(done.stdout)):
        return Verdict(*found[0])
    details = last_lines(done.stderr)[-2:] or [
        f"it {ending(done.returncode)}, with no sound answer"
    ]
    message = f"the OpenCL device {quote(device.name)} cannot run a simple kernel"
    raise Unsupported.of("broken-device", message, repair_hint(device), details)


def repair_hint(device: FoundDevice) -> str:
    """What to do about a device that has failed."""
    if "Portable" in device.platform and device.kind == "cpu":
        if device.handle.version.endswith("generic"):
            return "this PoCL is older than the processor: install a newer one, or the pocl extra"
        return "PoCL needs a linker and the C development files: install binutils and libc6-dev"
    if len(find_devices()) > 1 and option("device"):
        return f"choose another with {option('device')}, or update its driver"
    return "update its driver"


def trial(index: int) -> None:
    """The subprocess's main function. It reads the schedules, and replies with the verdict."""
    found = try_device(find_devices()[index], json.load(sys.stdin))
    if not found.usable and found.failed_topics == known_answers.COMPILING:
        sys.exit(found.failures[0])
    reply(found)


def try_device(device: FoundDevice, schedules: list[bool]) -> Verdict:
    """Try each schedule, with doubles and without, until one gives only right answers."""
    context = opencl().Context([device.handle])
    is_pocl_cpu = device.kind == "cpu" and "Portable" in device.platform
    ways = [True, False] if "cl_khr_fp64" in device.handle.extensions else [True]
    verdicts: list[Verdict] = []
    for gpu in schedules:
        for doubles in ways:
            failures, lanes, registers, same_addresses = known_answers.ask(context, gpu, doubles)
            in_place = same_addresses and is_pocl_cpu and not gpu
            found = Verdict(not failures, failures, gpu, doubles, lanes, registers, in_place)
            verdicts.append(found)
            if found.usable:
                return found._replace(failures=verdicts[0].failures)
    return verdicts[0]
