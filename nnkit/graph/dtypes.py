"""Element types and quantisation. Types are NumPy's, with ml_dtypes for the narrow ones."""

from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[tuple[Any, ...], np.dtype[Any]]
DType: TypeAlias = np.dtype[Any]

BOOL: DType = np.dtype(np.bool_)
INT8: DType = np.dtype(np.int8)
UINT8: DType = np.dtype(np.uint8)
INT16: DType = np.dtype(np.int16)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
FLOAT16: DType = np.dtype(np.float16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
STRING: DType = np.dtype(object)

MAX_SCANNED_AS_BYTES = 1024  # below this, scanning bytes is quicker than a NumPy reduction

_PACKED_BITS = {
    "int2": 2,
    "uint2": 2,
    "int4": 4,
    "uint4": 4,
    "float4_e2m1fn": 4,
    "float6_e2m3fn": 6,
    "float6_e3m2fn": 6,
}


class Minifloat(NamedTuple):
    """The layout of a signed float of a byte or less. Codes are given without their sign."""

    mantissa: int  # bits
    bias: int
    sign: int  # the mask of that bit
    largest: int
    infinity: int  # what a number past the largest becomes, unless a cast saturates
    nan: int


MINIFLOATS = {
    "float8_e4m3fn": Minifloat(3, 7, 0x80, 0x7E, 0x7F, 0x7F),
    "float8_e4m3fnuz": Minifloat(3, 8, 0x80, 0x7F, 0x80, 0x80),
    "float8_e5m2": Minifloat(2, 15, 0x80, 0x7B, 0x7C, 0x7E),
    "float8_e5m2fnuz": Minifloat(2, 16, 0x80, 0x7F, 0x80, 0x80),
    "float6_e2m3fn": Minifloat(3, 1, 0x20, 0x1F, 0x1F, 0),
    "float6_e3m2fn": Minifloat(2, 3, 0x20, 0x1F, 0x1F, 0),
    "float4_e2m1fn": Minifloat(1, 1, 0x08, 0x07, 0x07, 0),
}
POWER_OF_TWO = "float8_e8m0fnu"  # an exponent alone, with no sign and no zero


def dtype_named(name: str) -> DType:
    """Raises TypeError for a name that is no type."""
    if name == "string":
        return STRING
    try:
        return np.dtype(name)
    except TypeError:
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, name, name))


@cache  # NumPy works a type's name out anew each time
def type_name(dtype: DType | None) -> str:
    return "?" if dtype is None else "string" if dtype.kind in "OSU" else dtype.name


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or (dtype.kind == "V" and "float" in dtype.name)


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu" or (dtype.kind == "V" and "int" in dtype.name)


def is_narrow_float(dtype: DType) -> bool:
    return dtype.itemsize < 4 and is_float(dtype)


def stored_bits(dtype: DType) -> int:
    """Bits per element in a file. In memory an element takes at least a byte."""
    if dtype.itemsize > 1:
        return 8 * dtype.itemsize
    return _PACKED_BITS.get(type_name(dtype), 8)


def stored_bytes(dtype: DType, count: int) -> int:
    return (count * stored_bits(dtype) + 7) // 8


def integer_range(dtype: DType) -> tuple[int, int]:
    bits = stored_bits(dtype)
    if type_name(dtype).startswith("u"):
        return 0, 2**bits - 1
    return -(2 ** (bits - 1)), 2 ** (bits - 1) - 1


def unpack_bytes(data: memoryview | Array, dtype: DType, count: int) -> Array:
    """`count` little-endian elements. A view of `data`, unless several share a byte."""
    bits = stored_bits(dtype)
    if bits >= 8:
        values = np.frombuffer(data, dtype, count)
        return values.view(np.uint8) != 0 if dtype == BOOL else values
    if bits == 4:
        pairs = np.frombuffer(data, np.uint8, (count + 1) // 2)
        return np.stack([pairs & 15, pairs >> 4], axis=1).ravel()[:count].view(dtype)
    stream = np.unpackbits(np.frombuffer(data, np.uint8), count=count * bits, bitorder="little")
    return np.packbits(stream.reshape(count, bits), axis=1, bitorder="little")[:, 0].view(dtype)


@dataclass(frozen=True)
class Quantization:
    """real = scale * (stored - zero_point). With several scales, one per index along `axis`."""

    scale: tuple[float, ...]
    zero_point: tuple[int, ...]
    axis: int = 0

    @property
    def per_channel(self) -> bool:
        return len(self.scale) > 1

    def __str__(self) -> str:
        if self.per_channel:
            return f"{len(self.scale)} scales on axis {self.axis}"
        return f"scale {self.scale[0]:.6g}, zero point {','.join(map(str, self.zero_point))}"

    def as_json(self) -> dict[str, Any]:
        fields = {"scale": self.scale, "zero_point": self.zero_point, "axis": self.axis}
        return {**fields, "text": str(self)}


UNIT_SCALE = Quantization((1.0,), (0,))  # for plain integers that round as quantised ones do


def normalize_bools(array: Array) -> Array:
    """The array, or a copy of a bool array that stores True as a byte other than 1.

    NumPy takes any byte but 0 for True, and Pillow writes 255. The kernels compute with the byte.
    """
    if array.dtype != BOOL:
        return array
    if array.size <= MAX_SCANNED_AS_BYTES:
        is_normal = not array.tobytes().strip(b"\0\1")
    else:
        is_normal = array.view(UINT8).max() <= 1
    return array if is_normal else array.view(UINT8).astype(BOOL)
