"""Work on an OpenCL device in a process of its own."""

import json
import sys
import warnings
from collections.abc import Callable
from pathlib import Path

from nnkit.kernels.opencl.discovery import FoundDevice, find_devices, opencl


def command_line(function: Callable[[int], None], device: FoundDevice) -> list[str]:
    """The command that starts a Python to call this function of nnkit's with the device's index."""
    start = f"import sys; sys.path.append(sys.argv[1]); import {function.__module__} as module"
    start += f"; module.{function.__name__}(int(sys.argv[2]))"
    return [sys.executable, "-P", "-c", start, str(Path(__file__).parents[3]), str(device.index)]


def compile_ahead(index: int) -> None:
    """Compile the units on standard input, which leaves them in the driver's own cache."""
    cl, (units, options) = opencl(), json.load(sys.stdin)
    context = cl.Context([find_devices()[index].handle])
    warnings.simplefilter("ignore")
    for unit in units:
        cl.Program(context, unit).compile(options)
