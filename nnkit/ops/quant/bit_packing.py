"""Codes packed into words, and GGUF's blocks of quantised weights."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nnkit.graph.dims import Dim, Shape
from nnkit.graph.dtypes import (
    FLOAT16,
    FLOAT32,
    INT8,
    INT16,
    INT64,
    UINT8,
    Array,
    DType,
    is_float,
    type_name,
)
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import (
    agree,
    at_least,
    axis_of,
    has_rank,
    has_shape,
    is_single,
    one_of,
    replaced,
)
from nnkit.ops.core.registry import Trait, define
from nnkit.support.arithmetic import ceil_div
from nnkit.support.errors import NotSupported, RuleError
from nnkit.support.text import listing

# The elements and the bytes in one block.
GGUF_BLOCKS = {
    "gguf:q1_0": (128, 18),
    "gguf:q2_0": (64, 18),
    "gguf:q4_0": (32, 18),
    "gguf:q4_1": (32, 20),
    "gguf:q5_0": (32, 22),
    "gguf:q5_1": (32, 24),
    "gguf:q8_0": (32, 34),
    "gguf:q8_1": (32, 36),
    "gguf:q2_k": (256, 84),
    "gguf:q3_k": (256, 110),
    "gguf:q4_k": (256, 144),
    "gguf:q5_k": (256, 176),
    "gguf:q6_k": (256, 210),
    "gguf:q8_k": (256, 292),
    "gguf:iq4_nl": (32, 18),
    "gguf:iq4_xs": (256, 136),
    "gguf:tq1_0": (256, 54),
    "gguf:tq2_0": (256, 66),
    "gguf:mxfp4": (32, 17),
    "gguf:nvfp4": (64, 36),
}
_WITH_CODEBOOKS = [
    f"gguf:iq{name}" for name in ["1_s", "1_m", "2_xxs", "2_xs", "2_s", "3_xxs", "3_s"]
]


def group_bits(radix: int, group_size: int) -> int:
    """The bits that one group of codes takes."""
    at_least("group_size", [group_size], 1)
    if not 2 <= radix <= 256 or group_size > 63 or radix**group_size >= 2**63:
        detail = f"radix is {radix} and group_size {group_size}"
        hint = "the radix must be 2 to 256, and a group must fit in 63 bits"
        raise RuleError("attribute", "has groups that cannot be packed", detail, hint)
    return int(radix**group_size - 1).bit_length()


def _words(codes: Dim, radix: int, group_size: int, word: DType) -> Dim:
    one_of("storage type", type_name(word), ("uint8", "uint32"))
    bits = group_bits(radix, group_size) * ceil_div(codes, group_size)
    return ceil_div(bits, 8 * word.itemsize)


@define("PackCodes", "uint8 -> @output_type", "exact")
def pack_codes(
    x: Tensor, *, radix: int, group_size: int = 1, axis: int = -1, output_type: DType = UINT8
) -> Shape:
    """ONNX's Pack. A group of codes is a number in base `radix`. Low digits and bits come first."""
    axis = axis_of(axis, x.rank)
    return replaced(x.dims, axis, _words(x.dims[axis], radix, group_size, output_type))


def _cut(rows: Array, width: int) -> Array:
    """The last axis in pieces of `width`, the last of them filled up with zeros."""
    pieces = ceil_div(rows.shape[-1], width)
    padding = [(0, 0)] * (rows.ndim - 1) + [(0, pieces * width - rows.shape[-1])]
    return np.pad(rows, padding).reshape(*rows.shape[:-1], pieces, width)


def _joined(pieces: Array) -> Array:
    return pieces.reshape(*pieces.shape[:-2], pieces.shape[-2] * pieces.shape[-1])


def _bits(words: Array) -> Array:
    return np.unpackbits(np.ascontiguousarray(words).view(UINT8), axis=-1, bitorder="little")


@pack_codes.numpy_kernel
def _numpy_pack_codes(
    x: Tensor, *, radix: int, group_size: int, axis: int, output_type: DType
) -> Array:
    if (largest := x.data.max(initial=0)) >= radix:
        detail = f"found {largest}; the codes must be below {radix}"
        raise RuleError("operand-value", "has a code that is too large to pack", detail)
    groups = _cut(np.moveaxis(x.data, axis, -1), group_size) @ radix ** np.arange(group_size)
    stream = _joined(_bits(groups[..., None])[..., : group_bits(radix, group_size)])
    packed = np.packbits(_cut(stream, 8 * output_type.itemsize), axis=-1, bitorder="little")
    return np.moveaxis(np.ascontiguousarray(packed).view(output_type)[..., 0], -1, axis)


@define("UnpackCodes", "int int64! -> uint8", "exact")
def unpack_codes(
    x: Tensor, count: Tensor, *, radix: int, group_size: int = 1, axis: int = -1
) -> Shape:
    """ONNX's Unpack."""
    axis = axis_of(axis, x.rank)
    is_single(count, "the count")
    (length,) = count.values()
    at_least("count", [length], 0, "operand-value")
    needed = _words(length, radix, group_size, x.type)
    agree(x.dims[axis], needed, f"a row has {{}} words, and {length} codes take {{}}")
    return replaced(x.dims, axis, length)


@unpack_codes.numpy_kernel
def _numpy_unpack_codes(
    x: Tensor, count: Tensor, *, radix: int, group_size: int, axis: int
) -> Array:
    rows, width = np.ascontiguousarray(np.moveaxis(x.data, axis, -1)), group_bits(radix, group_size)
    if group_size == 1 and radix == 2**width and 8 % width == 0:  # no code spans two bytes
        codes = rows.view(UINT8)[..., None] >> np.arange(0, 8, width, dtype=UINT8) & (radix - 1)
    else:
        groups = _cut(_bits(rows), width) @ (1 << np.arange(width, dtype=INT64))
        codes = groups[..., None] // radix ** np.arange(group_size) % radix
    return np.moveaxis(_joined(codes)[..., : count.ints()[0]], -1, axis)


@define("DequantizePacked", "uint8 -> @output_dtype", "exact", traits=Trait.DEQUANTIZES)
def dequantize_packed(
    x: Tensor, *, format: str, shape: tuple[int, ...], output_dtype: DType = FLOAT32
) -> Shape:
    if format in _WITH_CODEBOOKS:
        raise NotSupported(f"is not supported with the format {format}")
    one_of("format", format, GGUF_BLOCKS)
    if not is_float(output_dtype) or output_dtype.itemsize < 2:
        raise RuleError("attribute", f"dequantises to {type_name(output_dtype)}")
    elements, size = GGUF_BLOCKS[format]
    at_least("sizes", shape, 0)
    if has_rank(Tensor(shape=shape), "the output", 1) and shape[-1] % elements:
        detail = f"the shape is {listing(shape)}, and a block of {format} has {elements} elements"
        raise RuleError("attribute", "has rows that are not whole blocks", detail)
    has_shape(x, "the data", (math.prod(shape) // elements * size,))
    return shape


# Each function below takes blocks as the rows of a matrix of bytes, and gives their values as rows.

_NONLINEAR = np.array(
    [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113], INT16
)


_TWICE_FLOAT4 = np.outer([1, -1], [0, 1, 2, 3, 4, 6, 8, 12]).ravel().astype(INT16)


def _number(blocks: Array, start: int, dtype: DType = FLOAT16) -> Array:
    return blocks[:, start : start + dtype.itemsize].copy().view(dtype).astype(FLOAT32)


def _fields(data: Array, bits: int, run: int) -> Array:
    """Of each `run` bytes in turn: every byte's lowest field, then the next, and so on."""
    shifts = np.arange(0, 8, bits, dtype=UINT8)[:, None]
    fields = data.reshape(len(data), -1, 1, run) >> shifts & (2**bits - 1)
    return np.asarray(fields.reshape(len(data), -1), INT16)


def _scaled(codes: Array, scales: Array, offsets: Array | None = None) -> Array:
    """The codes in as many equal parts as a block has scales."""
    values = codes.reshape(*scales.shape, -1) * scales[..., None]
    return _joined(values if offsets is None else values + offsets[..., None])


def _five_bits(data: Array) -> Any:
    return _fields(data[:, :4], 1, 1) << 4 | _fields(data[:, 4:], 4, 16)


def _q2_k(b: Array) -> Array:
    scales, offsets = _number(b, 80) * (b[:, :16] & 15), _number(b, 82) * (b[:, :16] >> 4)
    return _scaled(_fields(b[:, 16:80], 2, 32), scales, -offsets)


def _q3_k(b: Array) -> Array:
    scales = (_fields(b[:, 104:108], 2, 4) << 4 | _fields(b[:, 96:104], 4, 8)) - 32
    codes = (_fields(b[:, :32], 1, 32) << 2 | _fields(b[:, 32:96], 2, 32)) - 4
    return _scaled(codes, _number(b, 108) * scales)


def _with_six_bit_scales(b: Array, codes: Array) -> Array:
    """The last four scales and offsets keep their top two bits in the first four's spare ones."""
    scales, offsets, rest = b[:, 4:8], b[:, 8:12], b[:, 12:16]
    scales = np.hstack([scales & 63, scales >> 6 << 4 | rest & 15])
    offsets = np.hstack([offsets & 63, offsets >> 6 << 4 | rest >> 4])
    return _scaled(codes, _number(b, 0) * scales, -_number(b, 2) * offsets)


def _q6_k(b: Array) -> Array:
    codes = (_fields(b[:, 128:192], 2, 32) << 4 | _fields(b[:, :128], 4, 64)) - 32
    return _scaled(codes, _number(b, 208) * b[:, 192:208].view(INT8))


def _iq4_xs(b: Array) -> Array:
    scales = (_fields(b[:, 2:4], 2, 1) << 4 | _fields(b[:, 4:8], 4, 1)) - 32
    return _scaled(_NONLINEAR[_fields(b[:, 8:], 4, 16)], _number(b, 0) * scales)


def _tq1_0(b: Array) -> Array:
    """A byte is a fraction in base 3, which gives up its digits from the top."""
    runs = ((b[:, :32], 5), (b[:, 32:48], 5), (b[:, 48:52], 4))
    shifted = np.hstack([run * 3**digit for run, digits in runs for digit in range(digits)])
    return _scaled((shifted.astype(INT16) * 3 >> 8) - 1, _number(b, 52))


def _mxfp4(b: Array) -> Array:
    halved = np.ldexp(np.float32(1), b[:, :1].astype(INT16) - 128)
    return _scaled(_TWICE_FLOAT4[_fields(b[:, 1:], 4, 16)], halved)


def _nvfp4(b: Array) -> Array:
    """The scales are float8_e4m3 without a sign, and its NaN counts as 0."""
    exponent, fraction = (b[:, :4] >> 3 & 15).astype(INT16), b[:, :4] & 7
    halved = np.ldexp((fraction + 8 * (exponent > 0)).astype(FLOAT32), np.maximum(exponent, 1) - 11)
    return _scaled(_TWICE_FLOAT4[_fields(b[:, 4:], 4, 8)], halved * (b[:, :4] != 127))


_DECODERS: dict[str, Callable[[Array], Array]] = {
    "q1_0": lambda b: _scaled(2 * _fields(b[:, 2:], 1, 1) - 1, _number(b, 0)),
    "q2_0": lambda b: _scaled(_fields(b[:, 2:], 2, 1) - 1, _number(b, 0)),
    "q4_0": lambda b: _scaled(_fields(b[:, 2:], 4, 16) - 8, _number(b, 0)),
    "q4_1": lambda b: _scaled(_fields(b[:, 4:], 4, 16), _number(b, 0), _number(b, 2)),
    "q5_0": lambda b: _scaled(_five_bits(b[:, 2:]) - 16, _number(b, 0)),
    "q5_1": lambda b: _scaled(_five_bits(b[:, 4:]), _number(b, 0), _number(b, 2)),
    "q8_0": lambda b: _scaled(b[:, 2:].view(INT8), _number(b, 0)),
    "q8_1": lambda b: _scaled(b[:, 4:].view(INT8), _number(b, 0)),
    "q2_k": _q2_k,
    "q3_k": _q3_k,
    "q4_k": lambda b: _with_six_bit_scales(b, _fields(b[:, 16:], 4, 32)),
    "q5_k": lambda b: _with_six_bit_scales(
        b, _fields(b[:, 16:48], 1, 32) << 4 | _fields(b[:, 48:], 4, 32)
    ),
    "q6_k": _q6_k,
    "q8_k": lambda b: _scaled(b[:, 4:260].view(INT8), _number(b, 0, FLOAT32)),
    "iq4_nl": lambda b: _scaled(_NONLINEAR[_fields(b[:, 2:], 4, 16)], _number(b, 0)),
    "iq4_xs": _iq4_xs,
    "tq1_0": _tq1_0,
    "tq2_0": lambda b: _scaled(_fields(b[:, :64], 2, 32) - 1, _number(b, 64)),
    "mxfp4": _mxfp4,
    "nvfp4": _nvfp4,
}


@dequantize_packed.numpy_kernel
def _numpy_dequantize_packed(x: Tensor, *, format: str, shape: tuple[int, ...], **_: Any) -> Array:
    if not x.size:
        return np.zeros(shape, FLOAT32)
    blocks = np.ascontiguousarray(x.data).reshape(-1, GGUF_BLOCKS[format][1])
    return _DECODERS[format.removeprefix("gguf:")](blocks).reshape(shape)
