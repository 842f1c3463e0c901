"""Where models can run on this machine."""

from dataclasses import dataclass, replace
from operator import attrgetter

import numpy as np

from nnkit.analysis.kernel_test.result import DeviceTest
from nnkit.analysis.kernel_test.runner import check_cpu, check_opencl
from nnkit.kernels.cpu.cc import find_compiler, no_compiler
from nnkit.kernels.opencl.choice import matching_devices
from nnkit.kernels.opencl.discovery import FoundDevice
from nnkit.kernels.opencl.probe import Verdict, verdict
from nnkit.runtime.external.runtimes import RUNTIMES, Runtime
from nnkit.runtime.open_device import open_cpu
from nnkit.support.errors import Unsupported
from nnkit.support.hints import worded_for_caller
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
    test: DeviceTest | None = None


@worded_for_caller
def devices(*, test: bool = False, device: int | str | None = None) -> list[DeviceInfo]:
    """List where models can run on this machine, with an entry or more for each backend.

    `test` runs every kernel beside `ref`, on `cpu` and on each OpenCL device, and gives their
    entries a `test`. `device` keeps only the OpenCL devices that it matches.
    """
    if device is not None:
        return _opencl(device, test)
    try:
        opencl = _opencl(None, test)
    except Unsupported as error:
        opencl = [DeviceInfo("cl", None, "none", "", False, False, 0, 0, _why_not(error))]
    numpy = _host("ref", True, 1, f"NumPy {np.__version__}")
    cpu = replace(_cpu(), test=check_cpu() if test else None)
    return [cpu, *opencl, numpy, *map(_runtime, RUNTIMES.values())]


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


def _opencl(wanted: int | str | None, test: bool) -> list[DeviceInfo]:
    chosen = sorted(matching_devices(wanted), key=attrgetter("index"))
    # The tests come first, since each renews its device's verdict.
    tests = {each.index: check_opencl(each) for each in chosen if test}
    ranked = {each.index: _described(each) for each in matching_devices(None)}
    default = next((index for index, info in ranked.items() if info.available), None)
    return [
        replace(ranked[each.index], default=each.index == default, test=tests.get(each.index))
        for each in chosen
    ]


def _described(device: FoundDevice) -> DeviceInfo:
    try:
        found = verdict(device)
        works, details = found.usable, _details(device, found)
    except Unsupported as error:
        works, details = False, _why_not(error)
    sizes = device.compute_units, device.memory
    return DeviceInfo("cl", device.index, device.name, device.kind, works, False, *sizes, details)


def _details(device: FoundDevice, found: Verdict) -> str:
    if not found.usable:
        return f"{device.platform}; refused, as it fails the test of {found.failed_topics}"
    how = "GPU schedules" if found.gpu_schedules else f"{32 * found.lanes}-bit vectors"
    details = f"{count(device.compute_units, 'compute unit')}, {how}, {device.platform}"
    if found.failures:
        details += f"; nnkit works round its faults in {found.failed_topics}"
    return details
