"""Codes packed into words, and GGUF's blocks of quantised weights."""

import math

from nnkit.graph.dims import Dim, Shape
from nnkit.graph.tensor import Tensor
from nnkit.graph.types import FLOAT32, UINT8, DType, is_float, type_name
from nnkit.ops.checks import (
    agree,
    at_least,
    axis_of,
    has_rank,
    has_shape,
    is_single,
    one_of,
    replaced,
)
from nnkit.ops.operator import define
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
    bits = group_bits(radix, group_size) * -(-codes // group_size)
    return -(-bits // (8 * word.itemsize))


@define("PackCodes", "uint8 -> @output_type", "exact")
def pack_codes(
    x: Tensor, *, radix: int, group_size: int = 1, axis: int = -1, output_type: DType = UINT8
) -> Shape:
    """ONNX's Pack. A group of codes is a number in base `radix`. Low digits and bits come first."""
    axis = axis_of(axis, x.rank)
    return replaced(x.dims, axis, _words(x.dims[axis], radix, group_size, output_type))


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


@define("DequantizePacked", "uint8 -> @output_dtype", "exact")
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
