"""Array files: `.npy`, `.npz`, ONNX's TensorProto, JSON and raw bytes. Nothing is unpickled."""

import io
import json
import math
import tokenize
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np
from numpy.lib import format as npy

from nnkit.graph.tensor import Tensor
from nnkit.graph.types import FLOAT32, INT8, STRING, UINT8, Array, DType, is_float, is_integer
from nnkit.support.errors import UsageError
from nnkit.support.files import read_file
from nnkit.support.machine import require_memory
from nnkit.support.notes import note_once
from nnkit.support.text import quote

# An array, raw bytes, or nested Python lists, which take the type that the model asks for.
Value: TypeAlias = Any

_RAW_SUFFIXES = (".bin", ".raw")
_NPY_ERRORS = (
    ValueError,
    TypeError,
    SyntaxError,
    OverflowError,
    RecursionError,
    tokenize.TokenError,
)


def _unreadable(name: str, reason: str, hint: str = "") -> UsageError:
    return UsageError.of("array-file", f"{quote(name)} {reason}", hint)


class Items(list[Value]):
    """The contents of an ONNX SequenceProto or OptionalProto, which are encoded alike."""


def unwrapped(value: Value, tensor: Tensor) -> Value:
    """For an optional, the value that it holds or None."""
    if not (isinstance(value, Items) and tensor.is_optional):
        return value
    if len(value) == 1 and isinstance(value[0], Items) == tensor.is_sequence:
        return value[0]
    return value or None


def from_lists(value: Value, like: DType | None) -> Array:
    """JSON's lists as an array. Raises ValueError, with words for what they are instead."""
    cells = np.array(value, object)
    kinds = set(map(type, cells.reshape(-1)))
    if list in kinds:
        raise ValueError("lists of unequal lengths, or too deep")
    if kinds == {str} and like == STRING:
        return cells
    if str in kinds:
        words = {x for x in cells.reshape(-1) if isinstance(x, str)}
        if like == STRING or not words <= {"nan", "inf", "-inf"}:  # as --json spells those
            raise ValueError(f"values that include the text {quote(min(words)[:40])}")
    if not kinds <= {bool, int, float, str}:
        raise ValueError("null among its values" if type(None) in kinds else "no array")
    if not kinds:
        return cells.astype(FLOAT32 if like is None else like)
    exact: list[Any] = [bool] if kinds == {bool} else [np.int64, np.uint64]
    for dtype in (*exact * (kinds <= {bool, int}), np.float64):
        with suppress(OverflowError):
            return cells.astype(dtype)
    raise ValueError("a number that no type can hold")


def read_values(path: Path) -> Value | dict[str, Value]:
    """One value, or several by name. The content decides, but raw bytes have only their suffix."""
    data, name = read_file(path), str(path)
    head = bytes(data[:64])
    if head.startswith(npy.MAGIC_PREFIX):
        return read_npy(io.BytesIO(data), name)
    if path.suffix.lower() in _RAW_SUFFIXES:
        return data
    if head.startswith(b"PK"):
        return _read_npz(data, name)
    if head.startswith((b"\x08", b"\x10")) and (array := _read_tensor_proto(data)) is not None:
        return array
    try:
        return json.loads(bytes(data))
    except (ValueError, RecursionError) as error:
        if path.suffix.lower() == ".json":
            raise _unreadable(name, f"is not valid JSON: {error}") from None
        reason = "is not an array file" if head else "is empty"
        hint = "give a .npy, .npz, .json or TensorProto .pb file, or raw bytes named .bin"
        raise _unreadable(name, reason, hint) from None


def read_npy(stream: IO[bytes], name: str) -> Array:
    """One `.npy` record. It reads no further than the record's end, so a pipe can carry many."""
    try:
        first = npy.read_magic(stream) == (1, 0)
        header = npy.read_array_header_1_0 if first else npy.read_array_header_2_0
        shape, fortran, dtype = header(stream)
        if min(shape, default=0) < 0:
            raise ValueError
    except _NPY_ERRORS:
        raise _unreadable(name, "does not start with a whole .npy header") from None
    if dtype.hasobject:
        hint = "save a plain numeric array: np.save(path, np.asarray(x, dtype=np.float32))"
        raise _unreadable(name, "holds pickled objects, which nnkit never loads", hint)
    size = math.prod(shape) * dtype.itemsize
    require_memory(size, f"reading {quote(name)}")
    if len(data := stream.read(size)) < size:
        raise _unreadable(name, f"is cut short: it holds {len(data):,} of {size:,} bytes")
    try:
        return np.ndarray(shape, dtype, data, order="F" if fortran else "C")
    except _NPY_ERRORS:
        raise _unreadable(name, "has a .npy header that describes no array") from None


def _read_npz(data: memoryview, name: str) -> dict[str, Array]:
    import zipfile
    import zlib

    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            return {
                member.removesuffix(".npy"): read_npy(archive.open(member), f"{name}:{member}")
                for member in archive.namelist()
            }
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
        raise _unreadable(name, f"is a damaged .npz archive: {error}") from None


def _read_tensor_proto(data: memoryview) -> Array | None:
    import onnx
    from google.protobuf.message import DecodeError

    from nnkit.formats.onnx.tensors import ConstantReader

    try:
        tensor = ConstantReader(None, []).read(onnx.TensorProto.FromString(bytes(data)), "")
    except DecodeError:
        return None
    return None if tensor.damaged else tensor.data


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


def write_npz(stream: IO[bytes], arrays: Mapping[str, Array]) -> None:
    import zipfile

    with zipfile.ZipFile(stream, "w") as archive:
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                write_npy(member, array)
