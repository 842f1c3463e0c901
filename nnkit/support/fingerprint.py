"""Tell whether files have changed, without reading all of them."""

import os
import sys
import time
import zlib
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path

from nnkit.support.disk_cache import digest
from nnkit.support.host import system

SAMPLES, SAMPLE_BYTES = 64, 4096
WHOLE_BYTES = 1 << 20  # up to which all of a file is in its checksum
FINE_TICK, COARSE_TICK = 25_000_000, 2_100_000_000  # of a file system's clock, in nanoseconds

# The folders that no plan depends on. Any other counts, and so does a new one.
_IDLE_FOLDERS = (
    "analysis",
    "commands",
    "conversion",
    "exporter",
    "excerpt",
    "targets",
    "__pycache__",
)
_LIBRARIES = ("numpy", "onnx", "ml_dtypes", "circle_schema")

# A file's inode, size, the times at which its contents and its inode changed, and perhaps a
# checksum. No program can set the second time back. The device's number varies between mounts.
Fingerprint = tuple[int, ...]


def status_fingerprint(status: os.stat_result) -> Fingerprint:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def fingerprint(path: Path) -> Fingerprint | None:
    """None unless it is a plain file. The checksum is for file systems whose times are fixed."""
    try:
        if not path.is_file():
            return None
        with system.open_shared(path) as file:
            status = os.fstat(file.fileno())
            stamp = *status_fingerprint(status)[:-1], system.change_time(file.fileno())
            if status.st_size <= WHOLE_BYTES:
                return *stamp, zlib.crc32(file.read())
            checksum = 0
            for number in range(SAMPLES):
                file.seek((status.st_size - SAMPLE_BYTES) * number // (SAMPLES - 1))
                checksum = zlib.crc32(file.read(SAMPLE_BYTES), checksum)
            return *stamp, checksum
    except (OSError, ValueError):
        return None


def is_settled(found: Fingerprint, moment: int) -> bool:
    """Whether any write after `moment`, on the clock of `time.time_ns`, changes this stamp."""
    changed = found[3]
    return changed + (FINE_TICK if changed % 10_000_000 else COARSE_TICK) < moment


def is_rewritten(old: Fingerprint, new: Fingerprint | None) -> bool:
    """Whether the same file has been written into, rather than replaced, renamed or removed."""
    return new is not None and old[0] == new[0] and (old[1:3], old[4]) != (new[1:3], new[4])


@cache
def code_fingerprint() -> str:
    """Of nnkit's own files, and of the libraries whose versions may change a plan."""
    found: list[object] = [_sum_of_files(str(Path(__file__).parents[1]))]
    for name in _LIBRARIES:
        if (spec := PathFinder.find_spec(name)) and spec.origin:
            try:
                found.append((spec.origin, status_fingerprint(Path(spec.origin).stat())))
            except OSError:
                continue
    return digest(sys.version, repr(found))


def _sum_of_files(root: str) -> int:
    """A number that changes with any file's size or times. Integers hash alike in every process."""
    total, folders = 0, [root]
    try:
        while folders:
            with os.scandir(folders.pop()) as entries:
                for entry in entries:
                    if not entry.is_dir():
                        status = entry.stat()
                        total += hash((status.st_size, status.st_mtime_ns, status.st_ctime_ns))
                    elif entry.name not in _IDLE_FOLDERS:
                        folders.append(entry.path)
    except OSError:  # code that cannot be listed is never taken for the same
        return time.time_ns()
    return total
