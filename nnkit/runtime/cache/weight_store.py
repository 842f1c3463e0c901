"""Packed weights in the cache, which are mapped and not read.

A file holds the weights that one plan was the first to need. After them come an index, its length,
and a checksum of all that goes before. Checking takes longer than an inference, so a file that has
passed gets a seal: a digest of its inode, size and times, and of the machine's boot ID. It is
checked again as soon as any of those changes.
"""

from __future__ import annotations

import json
import mmap
import os
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from nnkit.runtime.cache.model_cache import ModelCache
from nnkit.support import disk_cache
from nnkit.support.files import whole_file
from nnkit.support.fingerprint import status_fingerprint
from nnkit.support.host import boot_id, system

if TYPE_CHECKING:
    from nnkit.graph.dtypes import Array

Location = tuple[str, int]  # of a weight: the name of its file, and its offset there

SUFFIX = ".weights"
WORD = 8  # the bytes of the index's length, and those of the checksum
SEALED_TIME = 10**18  # a file's time of change, in nanoseconds; any write at all sets another
ALWAYS_CHECKED = 1 << 18  # bytes
MAX_SEALS = 64  # for as many machines that share the cache
CHUNK = 1 << 21  # written at a time, so that the system can keep and map them as huge pages


class WeightStore:
    """The weight files of one model. Each is mapped once, and shared by a session's plans."""

    def __init__(self, model_cache: ModelCache) -> None:
        self._model_cache = model_cache
        self._mapped: dict[str, Array] = {}

    def names(self, prefix: str) -> list[str]:
        start = self._model_cache.path("").name
        found = self._model_cache.folder.glob(f"{start}{prefix}*{SUFFIX}")
        with suppress(OSError):
            return sorted(path.stem.removeprefix(start) for path in found)
        return []

    def mapped(self, name: str, written: int | None = None) -> Array | None:
        """A file's bytes, unless it is gone or damaged. `written` is the inode of a new one."""
        if name not in self._mapped:
            path = self._model_cache.path(name + SUFFIX)
            with suppress(OSError, ValueError), system.open_shared(path) as file:
                if not self._is_intact(name, file, written):
                    system.unlink(path)
                    return None
                data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
                self._mapped[name] = np.frombuffer(data, np.uint8)
        return self._mapped.get(name)

    def _is_intact(self, name: str, file: BinaryIO, written: int | None) -> bool:
        status = os.fstat(file.fileno())
        seals = (self._model_cache.read(f"{name}.seal") or b"").split()
        if _seal(status) in seals:
            return status.st_size > ALWAYS_CHECKED or _checksum_holds(file, status.st_size)
        if status.st_mtime_ns != SEALED_TIME:
            with suppress(OSError):
                same_file = file.fileno() if os.utime in os.supports_fd else file.name
                os.utime(same_file, ns=(SEALED_TIME, SEALED_TIME))
            status = os.fstat(file.fileno())
        if status.st_ino != written and not _checksum_holds(file, status.st_size):
            return False
        if status.st_mtime_ns == SEALED_TIME:
            self._model_cache.write(f"{name}.seal", b" ".join([_seal(status), *seals][:MAX_SEALS]))
        return True

    def index(self, name: str) -> dict[str, int]:
        """Where each of a file's weights starts, by its key."""
        if (data := self.mapped(name)) is None:
            return {}
        length = int.from_bytes(data[-2 * WORD : -WORD].tobytes(), "little")
        found: dict[str, int] = json.loads(data[-2 * WORD - length : -2 * WORD].tobytes())
        return found

    def write(self, name: str, index: dict[str, int], pieces: Iterable[Array], size: int) -> bool:
        """Whether the cache has taken the file, whose pieces have `size` bytes in all."""
        from nnkit.support.disk_cache_eviction import make_room

        text = json.dumps(index).encode()
        try:
            make_room(self._model_cache.folder, size + len(text) + 2 * WORD)
            inode = self._write(self._model_cache.path(name + SUFFIX), pieces, text)
        except OSError:
            return False
        return self.mapped(name, inode) is not None

    def _write(self, path: Path, pieces: Iterable[Array], index: bytes) -> int:
        checksum, pending = _first_checksum(path), bytearray()
        with whole_file(path) as file:
            for piece in pieces:
                checksum = zlib.crc32(piece.data, checksum)
                for start in range(0, piece.size, CHUNK):
                    pending += piece[start : start + CHUNK].data
                    if len(pending) >= CHUNK:
                        file.write(pending[:CHUNK])
                        del pending[:CHUNK]
            end = index + len(index).to_bytes(WORD, "little")
            file.write(pending + end + zlib.crc32(end, checksum).to_bytes(WORD, "little"))
            if not self._model_cache.is_current():
                raise OSError("the model has changed")
            if boot_id() is None:  # a restart would go unnoticed, so it must lose nothing
                file.flush()
                os.fsync(file.fileno())
            return os.fstat(file.fileno()).st_ino


def _seal(status: os.stat_result) -> bytes:
    return disk_cache.digest(repr(status_fingerprint(status)), boot_id() or "").encode()


def _first_checksum(path: Path) -> int:
    """The checksum starts from the name, so that one file cannot pass for another."""
    return zlib.crc32(path.name.encode())


def _checksum_holds(file: BinaryIO, size: int) -> bool:
    checksum, left = _first_checksum(Path(file.name)), size - WORD
    while left > 0 and (chunk := file.read(min(left, CHUNK))):
        checksum, left = zlib.crc32(chunk, checksum), left - len(chunk)
    return size > 2 * WORD and file.read() == checksum.to_bytes(WORD, "little")
