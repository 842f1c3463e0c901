"""Work on an OpenCL device in a process of its own."""

import json
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from nnkit.kernels.opencl.discovery import FoundDevice, find_devices, opencl

_MARK = "nnkit replies: "  # since a driver may print whatever it likes around a reply


def command_line(function: Callable[..., None], *devices: FoundDevice) -> list[str]:
    """The command that starts a Python to call this function of nnkit's with devices' indices."""
    start = f"import sys; sys.path.append(sys.argv[1]); import {function.__module__} as module"
    start += f"; module.{function.__name__}(*map(int, sys.argv[2:]))"
    indices = [str(device.index) for device in devices]
    return [sys.executable, "-P", "-c", start, str(Path(__file__).parents[3]), *indices]


def reply(value: object) -> None:
    """In the subprocess, send a value that JSON can hold. It survives a later crash."""
    sys.stdout.write(f"{_MARK}{json.dumps(value)}\n")
    sys.stdout.flush()


def replies(output: str) -> list[Any]:
    """The values that a subprocess has sent, from its standard output."""
    return [json.loads(line.partition(_MARK)[2]) for line in output.split("\n") if _MARK in line]


def compile_ahead(index: int) -> None:
    """Compile the units on standard input, which leaves them in the driver's own cache."""
    cl, (units, options) = opencl(), json.load(sys.stdin)
    context = cl.Context([find_devices()[index].handle])
    warnings.simplefilter("ignore")
    for unit in units:
        cl.Program(context, unit).compile(options)
