"""Let PoCL's wheel work on processors that are newer than its compiler, such as AMD's Zen 5.

The wheel has LLVM 14, which calls such a processor "generic" and then refuses to compile for that
name. This PoCL has no setting for the name, so it is replaced in the driver's record of the device.
That record is private, so only this one build is touched.
"""

import ctypes
from pathlib import Path
from typing import Any

_LIBRARY = "/libpocl-21062cec.so"  # the file's name holds a hash of its contents
_PLATFORM = "PoCL 3.0-rc2  Linux, Release, RELOC, LLVM 14.0.6"
_NAME_OFFSET = 640  # of the field `llvm_cpu` in that build's `struct _cl_device_id`
_UNKNOWN = "generic"

# Processors that LLVM 14 knows, the most able first, each with the features that it must find.
_KNOWN = {
    "skylake-avx512": {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"},
    "haswell": {"avx2", "fma", "bmi2"},
    "x86-64": set(),
}


def name_unknown_processor(device: Any) -> None:
    """If this is the wheel's device and has no name for its processor, give it the nearest."""
    if not (device.version.endswith(_UNKNOWN) and _PLATFORM in device.platform.version):
        return
    if _LIBRARY not in Path("/proc/self/maps").read_text(errors="replace"):
        return
    field = device.int_ptr + _NAME_OFFSET
    if ctypes.c_char_p.from_address(field).value == _UNKNOWN.encode():
        name = nearest_processor(set(Path("/proc/cpuinfo").read_text(errors="replace").split()))
        duplicate = ctypes.CDLL(None).strdup  # the driver owns the text
        duplicate.restype = ctypes.c_void_p
        ctypes.c_void_p.from_address(field).value = duplicate(name.encode())


def nearest_processor(features: set[str]) -> str:
    """LLVM's name for the most able processor whose code runs with these features."""
    return next(name for name, needed in _KNOWN.items() if needed <= features)
