"""Try a device once in a subprocess, and remember that it works.

A broken driver aborts the process or returns wrong data. PoCL does so when it finds no linker. The
trial also asks the driver's own compiler which vector instructions it will use, and whether
kernels see the host's memory at its own addresses.
"""

import re
import sys
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from nnkit.kernels.opencl.discovery import FoundDevice, find_devices, opencl
from nnkit.kernels.opencl.worker import command_line
from nnkit.support import disk_cache
from nnkit.support.errors import Unsupported
from nnkit.support.hints import option
from nnkit.support.subprocesses import run_child
from nnkit.support.text import quote

TRIAL_SECONDS = 120
_MARK = "nnkit trial: "  # starts the verdict, since a driver may print whatever it likes around it
_VERDICT = r"\[(4|8|16), (16|32), ([01])\]"  # lanes, registers, and whether addresses are shared
_SOURCE = """
__kernel void trial(__global float *x, ulong address) {
    x[3] = (ulong)x == address;
    x[0] = exp2(x[0]);
#if defined(__AVX512F__)
    x[1] = 16, x[2] = 32;
#elif defined(__AVX__)
    x[1] = 8, x[2] = 16;
#elif defined(__x86_64__)
    x[1] = 4, x[2] = 16;
#else
    x[1] = 4, x[2] = 32;
#endif
}
"""


class Abilities(NamedTuple):
    lanes: int  # floats in a vector
    registers: int
    in_place: bool  # whether it is PoCL's CPU, and works on a buffer where the host holds it


def abilities(device: FoundDevice) -> Abilities:
    """What the trial finds of a device. Raises Unsupported if the device is broken."""
    key = disk_cache.digest(_SOURCE, device.identity, sys.prefix)
    if (verdict := _cached_verdict(key)) is None:
        verdict = _in_subprocess(device)
        disk_cache.store(key, verdict.encode())
    lanes, registers, same_address = map(int, re.findall(r"\d+", verdict))
    is_pocl_cpu = device.kind == "cpu" and "Portable" in device.platform
    return Abilities(lanes, registers, bool(same_address) and is_pocl_cpu)


def _cached_verdict(key: str) -> str | None:
    """What an earlier trial found. An entry that holds no verdict is removed."""
    with suppress(OSError):
        if entry := disk_cache.find(key):
            if re.fullmatch(_VERDICT, verdict := entry.read_text(errors="replace")):
                return verdict
            entry.unlink()
    return None


def _in_subprocess(device: FoundDevice) -> str:
    from subprocess import TimeoutExpired

    try:
        done = run_child(command_line(trial, device), timeout=TRIAL_SECONDS)
        if done.returncode == 0 and (found := re.search(f"{_MARK}({_VERDICT})", done.stdout)):
            return found[1]
        details = done.stderr.splitlines()[-2:] or ["it gave no sound answer"]
    except TimeoutExpired:
        details = [f"it did not answer in {TRIAL_SECONDS} s"]
    hint = "repair its driver"
    if len(find_devices()) > 1:
        hint = f"choose another with {option('device')}, or {hint}"
    if "Portable" in device.platform:
        hint = "PoCL needs a linker and the C development files: install binutils and libc6-dev"
        if device.handle.version.endswith("generic"):
            hint = "this PoCL is older than the processor: install a newer one, or the pocl extra"
    message = f"the OpenCL device {quote(device.name)} cannot run a simple kernel"
    raise Unsupported.of("broken-device", message, hint, details)


def trial(index: int) -> None:
    """Run the trial kernel and print the verdict. This is the subprocess's main function."""
    cl = opencl()
    context = cl.Context([find_devices()[index].handle])
    queue, values = cl.CommandQueue(context), np.array([3, 0, 0, 0], np.float32)
    buffer = cl.Buffer(context, cl.mem_flags.USE_HOST_PTR, hostbuf=values)
    cl.Program(context, _SOURCE).build().trial(
        queue, (1,), (1,), buffer, np.uint64(values.ctypes.data)
    )
    results = np.empty_like(values)
    cl.enqueue_copy(queue, results, buffer)
    if abs(results[0] - 8) > 1e-3:
        sys.exit("it returned wrong data")
    sys.stdout.write(f"{_MARK}{[int(value) for value in results[1:]]}\n")
