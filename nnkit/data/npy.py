"""NumPy's files, `.npy` and `.npz`. Nothing is unpickled, and no header is taken at its word."""

import io
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.lib import format as npy

from nnkit.graph.dtypes import (
    FLOAT32,
    INT8,
    UINT8,
    Array,
    DType,
    is_float,
    is_integer,
    normalize_bools,
)
from nnkit.support.errors import UsageError
from nnkit.support.host import require_memory
from nnkit.support.log import note_once
from nnkit.support.text import count, quote

if TYPE_CHECKING:
    from pathlib import Path
    from zipfile import ZipFile, ZipInfo

# An array, raw bytes, an image, or nested Python lists, which take the type of their tensor.
Value: TypeAlias = Any

PLAIN_ARRAY = "save a plain numeric array: np.save(path, np.asarray(x, dtype=np.float32))"
MAX_HEADER_BYTES = 10_240  # just above what NumPy reads


def unreadable(name: str, reason: str, hint: str = "") -> UsageError:
    return UsageError.of("array-file", f"{quote(name)} {reason}", hint)


def read_header(stream: IO[bytes], name: str) -> tuple[tuple[int, ...], DType, bool]:
    """The array's shape and type, and whether it is in Fortran's order."""
    start = stream.read(npy.MAGIC_LEN).removeprefix(npy.MAGIC_PREFIX)
    length = stream.read({b"\1\0": 2, b"\2\0": 4, b"\3\0": 4}.get(start, 0))
    text = stream.read(min(int.from_bytes(length, "little"), MAX_HEADER_BYTES))
    parse = npy.read_array_header_1_0 if len(length) == 2 else npy.read_array_header_2_0
    try:
        with warnings.catch_warnings(action="ignore"):  # of files from Python 2
            shape, fortran, dtype = parse(io.BytesIO(length + text))
        if min(shape, default=0) < 0 or not dtype.itemsize:
            raise ValueError
    except Exception:  # NumPy passes on whatever Python's tokeniser and parser raise
        raise unreadable(name, "does not start with a whole .npy header") from None
    if dtype.hasobject:
        raise unreadable(name, "holds pickled objects, which nnkit never loads", PLAIN_ARRAY)
    if dtype.kind in "mM" or dtype.names is not None or dtype.subdtype:
        raise unreadable(name, "holds dates or records, not numbers", PLAIN_ARRAY)
    return shape, dtype, fortran


def require_bytes(name: str, found: int, size: int) -> None:
    if found < size:
        claimed = f"{size:,}" if size < 1 << 64 else "over 2^64"
        reason = f"is cut short: it holds {found:,} of {claimed} bytes"
        raise unreadable(name, reason, "save or copy it again")


def array_from(
    data: bytes | memoryview, shape: tuple[int, ...], dtype: DType, fortran: bool, name: str
) -> Array:
    try:
        if not data and math.prod(filter(None, shape)) >> 31:  # even listing it would never end
            raise ValueError
        array = np.ndarray(shape, dtype, data, order="F" if fortran else "C")
    except (ValueError, TypeError, OverflowError):
        raise unreadable(name, "has a .npy header that describes no array") from None
    if dtype.kind == "U" and np.frombuffer(data, dtype.byteorder + "u4").max(initial=0) > 0x10FFFF:
        raise unreadable(name, "holds text that is not Unicode")
    return normalize_bools(array)


def read_npy(stream: IO[bytes], name: str, available: int | None = None) -> Array:
    """One `.npy` record. It reads no further than the record's end, so a pipe can carry many."""
    shape, dtype, fortran = read_header(stream, name)
    size = math.prod(shape) * dtype.itemsize
    if available is not None:
        require_bytes(name, available - stream.tell(), size)
    require_memory(size, f"reading {quote(name)}")
    require_bytes(name, len(data := stream.read(size)), size)
    return array_from(data, shape, dtype, fortran, name)


def view_npy(data: memoryview, name: str) -> Array:
    """A whole `.npy` file's array, without a copy."""
    shape, dtype, fortran = read_header(head := io.BytesIO(data[: 2 * MAX_HEADER_BYTES]), name)
    body, size = data[head.tell() :], math.prod(shape) * dtype.itemsize
    require_bytes(name, len(body), size)
    if bytes(body[size : size + npy.MAGIC_LEN]).startswith(npy.MAGIC_PREFIX):
        hint = "pass it on standard input (- < FILE) for one inference for each record"
        raise unreadable(name, "holds several .npy records", hint)
    if len(body) > size:
        reason = f"has {count(len(body) - size, 'byte')} more than its header describes"
        raise unreadable(name, reason, "save or copy it again")
    return array_from(body, shape, dtype, fortran, name)


def read_npz(data: memoryview, name: str) -> dict[str, Array]:
    from nnkit.formats.unzip import check_members

    arrays: dict[str, Array] = {}
    with open_npz(io.BytesIO(data), name) as archive:
        members = npz_members(archive, name)
        check_members(members.values(), len(data), name)
        for key, member in members.items():
            where = f"{name}:{member.filename}"
            with archive.open(member) as stream:
                arrays[key] = read_npy(stream, where, member.file_size)
                if stream.read(1):  # reading to the end is also what checks the CRC
                    raise unreadable(where, "is longer than its header describes")
    return arrays


@contextmanager
def open_npz(file: "IO[bytes] | Path", name: str) -> Iterator["ZipFile"]:
    """The archive. Any damage that shows within the block becomes a `UsageError`."""
    from zipfile import ZipFile

    from nnkit.formats.unzip import ZIP_ERRORS

    try:
        with ZipFile(file) as archive:
            yield archive
    except ZIP_ERRORS as error:
        reason = f"is a damaged .npz archive: {str(error) or 'it ends early'}"
        raise unreadable(name, reason, "save it again with np.savez") from None


def npz_members(archive: "ZipFile", name: str) -> dict[str, "ZipInfo"]:
    """Each array's member of the archive, by the array's name."""
    members = {}
    for member in archive.infolist():
        # On Windows, `filename` has slashes in the place of a name's backslashes.
        key = member.orig_filename.partition("\0")[0].removesuffix(".npy")
        if key.startswith("__MACOSX/"):
            continue
        if member.filename.endswith(".pkl"):
            reason = "is a PyTorch file, which is pickled, and nnkit never unpickles"
            raise unreadable(name, reason, "save it with np.save(path, x.numpy())")
        if key in members:
            raise unreadable(name, f"holds {quote(key)} twice")
        members[key] = member
    return members


def storable(name: str, array: Array) -> Array:
    """The array in a type that `.npy` can name. Its values do not change."""
    dtype = array.dtype
    if dtype.kind == "O":
        return array.astype(str)
    if dtype.isbuiltin == 1 or not (is_float(dtype) or is_integer(dtype)):
        return array
    wide = FLOAT32 if is_float(dtype) else UINT8 if dtype.name[0] == "u" else INT8
    note_once(f"output {quote(name)} is written as {wide.name}, because .npy has no {dtype.name}")
    return array.astype(wide)


def write_npy(stream: IO[bytes], array: Array) -> None:
    """Unlike numpy's writer, this needs no seekable file, and reports a full disk as what it is."""
    array = np.asarray(array, order="C")
    npy.write_array_header_1_0(stream, npy.header_data_from_array_1_0(array))
    stream.write(array.reshape(-1).view(UINT8).data if array.nbytes else b"")


def as_key(name: str) -> str:
    """A tensor's name in a `.npz` file, where a NUL would end it."""
    return name.replace("\0", "\\0")
