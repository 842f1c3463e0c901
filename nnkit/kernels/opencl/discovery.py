"""List the OpenCL devices."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from nnkit.kernels.opencl.pocl_wheel import name_unknown_processor
from nnkit.support.errors import Unsupported
from nnkit.support.hints import advise_value
from nnkit.support.host import processor_name

INSTALL_HINT = (
    "install your GPU's OpenCL driver, or for OpenCL on the CPU: pip install 'pyopencl[pocl]' "
    "(Linux x86-64), or the package pocl-opencl-icd (Debian, Ubuntu)"
)


@dataclass(frozen=True)
class FoundDevice:
    """A device as its driver describes it. `handle` is pyopencl's object."""

    index: int
    name: str
    kind: str  # "gpu", "cpu" or "accelerator"
    platform: str
    version: str
    compute_units: int
    memory: int
    handle: Any

    @property
    def identity(self) -> str:
        """What the driver's compiled code depends on."""
        return f"{self.platform}, {self.name}, {self.version}, {processor_name()}"


def device_error(code: str, message: str, details: Sequence[str] = ()) -> Unsupported:
    """The error for a device that cannot do its work, with the advice to use the CPU."""
    return Unsupported.of(code, message, advise_value("backend", "cpu", "try {}"), details)


def opencl() -> Any:
    """Import pyopencl, or raise Unsupported."""
    # PoCL would compile each kernel twice: for the binary that is cached, and for its work-group.
    os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
    try:
        import pyopencl
    except ImportError as error:  # also when the system's OpenCL loader is missing
        raise Unsupported.of(
            "no-device", f"OpenCL is not available: {error}", INSTALL_HINT
        ) from None
    return pyopencl


def find_devices() -> list[FoundDevice]:
    cl, handles = opencl(), []
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        platforms = []
    for platform in platforms:
        try:
            handles += [d for d in platform.get_devices() if d.available and d.compiler_available]
        except cl.Error:
            continue
    for device in handles:
        name_unknown_processor(device)
    kinds = ((cl.device_type.CPU, "cpu"), (cl.device_type.GPU, "gpu"))
    return [
        FoundDevice(
            index,
            device.name.strip(),
            next((kind for bit, kind in kinds if device.type & bit), "accelerator"),
            device.platform.name.strip(),
            f"{device.version.strip()}, driver {device.driver_version.strip()}",
            device.max_compute_units,
            device.global_mem_size,
            device,
        )
        for index, device in enumerate(handles)
    ]
