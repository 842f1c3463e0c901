"""macOS, which answers through sysctl."""

import ctypes
import sys

from nnkit.support.host.posix import Posix

MAX_VALUE_BYTES = 1024


class MacOS(Posix):
    rusage_unit = 1

    def cores(self) -> int:
        """Apple's own processors have efficiency cores too, which are level 1."""
        return _number("hw.perflevel0.physicalcpu") or _number("hw.physicalcpu") or super().cores()

    def processor_name(self) -> str:
        return _text("machdep.cpu.brand_string") or super().processor_name()

    def processor_identity(self) -> str:
        """The host's name would not do, as it changes with the network."""
        features = ("machdep.cpu.features", "machdep.cpu.leaf7_features")  # of x86, or of Rosetta
        return repr([self.processor_name(), _number("hw.cpufamily"), *map(_text, features)])

    def installed_memory(self) -> int:
        return _number("hw.memsize") or super().installed_memory()

    def boot_id(self) -> str | None:
        return _text("kern.bootsessionuuid") or None


def _sysctl(name: str) -> bytes:
    """A value, which is empty if this machine has none of that name."""
    value, size = ctypes.create_string_buffer(MAX_VALUE_BYTES), ctypes.c_size_t(MAX_VALUE_BYTES)
    query = ctypes.CDLL(None).sysctlbyname
    failed = query(name.encode(), value, ctypes.byref(size), None, ctypes.c_size_t(0))
    return b"" if failed else value.raw[: size.value]


def _number(name: str) -> int:
    return int.from_bytes(_sysctl(name), sys.byteorder)


def _text(name: str) -> str:
    return _sysctl(name).rstrip(b"\0").decode(errors="replace")
