"""Try a device once in a subprocess, and remember that it works.

A broken driver aborts the process or returns wrong data. PoCL does so when it finds no linker. The
trial also asks the driver's own compiler which vector instructions it will use.
"""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np

from nnkit.kernels.opencl.discovery import Found, find_devices, opencl
from nnkit.support import cache
from nnkit.support.errors import Unsupported
from nnkit.support.machine import processor_name
from nnkit.support.text import quote

TRIAL_SECONDS = 120
_SOURCE = """
__kernel void trial(__global float *x) {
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


def vector_shape(device: Found) -> tuple[int, int]:
    """The vector lanes and registers. Raises Unsupported if the device is broken."""
    key = cache.digest(
        _SOURCE, device.platform, device.name, device.version, processor_name(), sys.prefix
    )
    if entry := cache.find(key):
        verdict = entry.read_bytes()
    else:
        verdict = _in_subprocess(device)
        cache.store(key, verdict)
    lanes, registers = json.loads(verdict)
    return lanes, registers


def _in_subprocess(device: Found) -> bytes:
    start = f"import sys; sys.path.append(sys.argv[1]); import {__name__} as probe"
    start += "; probe.trial(int(sys.argv[2]))"
    line = [sys.executable, "-P", "-c", start, str(Path(__file__).parents[3]), str(device.index)]
    try:
        done = subprocess.run(
            line, input=b"", capture_output=True, timeout=TRIAL_SECONDS, check=False
        )
        if done.returncode == 0:
            return done.stdout.splitlines()[-1]
        details = done.stderr.decode(errors="replace").splitlines()[-2:]
    except subprocess.TimeoutExpired:
        details = [f"it did not answer in {TRIAL_SECONDS} s"]
    hint = "choose another with --device, or repair its driver"
    if "Portable" in device.platform:
        hint = "PoCL needs a linker and the C development files: install binutils and libc6-dev"
    message = f"the OpenCL device {quote(device.name)} cannot run a simple kernel"
    raise Unsupported.of("broken-device", message, hint, details)


def trial(index: int) -> None:
    cl = opencl()
    context = cl.Context([find_devices()[index].handle])
    queue, values = cl.CommandQueue(context), np.array([3, 0, 0], np.float32)
    buffer = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=values)
    cl.Program(context, _SOURCE).build().trial(queue, (1,), (1,), buffer)
    cl.enqueue_copy(queue, values, buffer)
    if abs(values[0] - 8) > 1e-3:
        sys.exit("it returned wrong data")
    print(json.dumps([int(values[1]), int(values[2])]))
