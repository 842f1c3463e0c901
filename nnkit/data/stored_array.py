"""Arrays of many samples, which are read from `.npy` and `.npz` files a few rows at a time."""

import math
import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO

from numpy.lib.format import MAGIC_PREFIX

from nnkit.data.npy import (
    Value,
    array_from,
    npz_members,
    open_npz,
    read_header,
    read_npy,
    require_bytes,
    unreadable,
)
from nnkit.data.read import read_values
from nnkit.formats.unzip import check_method
from nnkit.graph.dtypes import Array
from nnkit.support.host import require_memory
from nnkit.support.log import note_once
from nnkit.support.text import quote

CHUNK_BYTES = 1 << 20


class StoredArray:
    """An array that stays in its file. Iterating gives its rows, and `whole` all of it."""

    def __init__(
        self, open_record: Callable[[], AbstractContextManager[IO[bytes]]], size: int, name: str
    ) -> None:
        self._open, self._name = open_record, name
        with open_record() as stream:
            self.shape, self.dtype, self._is_fortran = read_header(stream, name)
            self._start = stream.tell()
        self.ndim, needed = len(self.shape), math.prod(self.shape) * self.dtype.itemsize
        require_bytes(name, size - self._start, needed)
        if size - self._start > needed:
            raise unreadable(name, "is longer than its header describes", "save or copy it again")

    def whole(self) -> Array:
        with self._open() as stream:
            return read_npy(stream, self._name)

    def __iter__(self) -> Iterator[Array]:
        rows, *row_shape = self.shape
        row_bytes = math.prod(row_shape) * self.dtype.itemsize
        if self._is_fortran:
            if rows * row_bytes > CHUNK_BYTES:
                note_once(f"{quote(self._name)} is in Fortran order, so it is read whole")
            yield from self.whole()
            return
        require_memory(row_bytes, f"reading {quote(self._name)}")
        step = max(CHUNK_BYTES // max(row_bytes, 1), 1)
        with self._open() as stream:
            stream.read(self._start)
            for first in range(0, rows, step):
                count = min(step, rows - first)
                data = stream.read(count * row_bytes)
                require_bytes(self._name, len(data), count * row_bytes)
                yield from array_from(data, (count, *row_shape), self.dtype, False, self._name)


def whole(value: Value) -> Value:
    """The value in memory."""
    return value.whole() if isinstance(value, StoredArray) else value


def open_arrays(path: Path) -> Value:
    """As `read_values`, except that each array of a NumPy file is a `StoredArray`."""
    if not is_numpy_file(path):
        return read_values(path)
    if _head(path) == MAGIC_PREFIX:
        return StoredArray(lambda: path.open("rb"), path.stat().st_size, str(path))
    with open_npz(path, str(path)) as archive:
        members = npz_members(archive, str(path))
    if others := [key for key, x in members.items() if not x.filename.endswith(".npy")]:
        reason = f"holds {quote(others[0])}, which is no array"
        raise unreadable(str(path), reason, "if it is a zipped folder, unpack it first")
    return {
        key: StoredArray(partial(_open_member, path, x), x.file_size, f"{path}:{x.filename}")
        for key, x in members.items()
    }


def is_numpy_file(path: Path) -> bool:
    """Whether it is a `.npy` or `.npz` file that can be read more than once, unlike a pipe."""
    return _head(path).startswith((MAGIC_PREFIX, b"PK\3\4"))


def _head(path: Path) -> bytes:
    with suppress(OSError, ValueError):  # reading it whole will say what is wrong
        if path.is_file():
            with path.open("rb") as file:
                return file.read(len(MAGIC_PREFIX))
    return b""


@contextmanager
def _open_member(path: Path, member: zipfile.ZipInfo) -> Iterator[IO[bytes]]:
    with open_npz(path, str(path)) as archive:
        check_method(member)
        with archive.open(member) as stream:
            yield stream
