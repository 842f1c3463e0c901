"""Where models can run on this machine."""

from dataclasses import dataclass

import numpy as np

from nnkit.kernels.cpu.cc import find_compiler, no_compiler
from nnkit.kernels.opencl.device import takes_gpu_schedules
from nnkit.kernels.opencl.discovery import FoundDevice, choose_device, find_devices
from nnkit.kernels.opencl.probe import abilities
from nnkit.runtime.external.runtimes import RUNTIMES, Runtime
from nnkit.runtime.open_device import open_cpu
from nnkit.support.errors import Unsupported
from nnkit.support.host import processor_name, usable_cores, usable_memory
from nnkit.support.text import count


@dataclass(frozen=True)
class DeviceInfo:
    """A place where models can run, or a backend that is not available, and why."""

    backend: str
    index: int | None  # what `device` takes
    name: str
    kind: str
    available: bool
    default: bool  # whether the backend uses it when no device is chosen
    compute_units: int
    memory_bytes: int
    details: str


def devices() -> list[DeviceInfo]:
    """List where models can run on this machine, with an entry or more for each backend."""
    numpy = _host("ref", True, 1, f"NumPy {np.__version__}")
    return [_cpu(), *_opencl(), numpy, *map(_runtime, RUNTIMES.values())]


def _runtime(runtime: Runtime) -> DeviceInfo:
    if not runtime.is_installed:
        details = f"not installed: {runtime.install_hint}"
        return DeviceInfo(runtime.name, None, "none", "", False, False, 0, 0, details)
    details = f"{runtime.label}, for {runtime.formats_text} files"
    return _host(runtime.name, True, usable_cores() if runtime.has_threads else 1, details)


def _host(backend: str, available: bool, units: int, details: str) -> DeviceInfo:
    name, memory = processor_name(), usable_memory()
    return DeviceInfo(backend, None, name, "cpu", available, True, units, memory, details)


def _why_not(error: Unsupported) -> str:
    return f"{error.faults[0].message}: {error.faults[0].hint}"


def _cpu() -> DeviceInfo:
    try:
        target, compiler = open_cpu().target, find_compiler()
    except Unsupported as error:
        return _host("cpu", True, 1, f"NumPy, as {_why_not(error)}")
    assert compiler is not None
    builder = compiler.command[0]
    if not compiler.is_installed:
        builder = f"cached kernels or else NumPy, as {_why_not(no_compiler())}"
    details = f"{count(target.workers, 'thread')}, {32 * target.lanes}-bit vectors, {builder}"
    return _host("cpu", True, usable_cores(), details)


def _opencl() -> list[DeviceInfo]:
    try:
        default = choose_device(None)
    except Unsupported as error:
        return [DeviceInfo("cl", None, "none", "", False, False, 0, 0, _why_not(error))]
    return [_described(device, device.index == default.index) for device in find_devices()]


def _described(device: FoundDevice, default: bool) -> DeviceInfo:
    units = count(device.compute_units, "compute unit")
    try:
        vectors = f"{32 * abilities(device).lanes}-bit vectors"
        how = "GPU schedules" if takes_gpu_schedules(device) else vectors
        works, details = True, f"{units}, {how}, {device.platform}"
    except Unsupported as error:
        works, details = False, _why_not(error)
    sizes = device.compute_units, device.memory
    return DeviceInfo("cl", device.index, device.name, device.kind, works, default, *sizes, details)
