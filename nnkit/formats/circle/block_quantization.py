"""Read BlockwiseQuantization, which keeps a tensor's scales and zero points in other tensors."""

import math
from collections.abc import Sequence
from typing import Any

from nnkit.formats.circle.schema import bindings
from nnkit.formats.circle.unknown_fields import slot_offset, vector_length
from nnkit.graph.block_quantization import BLOCK_QUANTIZED, BlockQuantization, block_counts
from nnkit.graph.dtypes import INT32, is_float, is_integer, unpack_bytes
from nnkit.graph.tensor import Tensor
from nnkit.support.errors import RuleError
from nnkit.support.text import count, listing, quote

BLOCK_SHAPE_SLOT = 3  # only TFLite has it


def read_blocks(tensor: Tensor, details: Any, tensors: Sequence[Tensor]) -> None:
    """Give block-quantised weights their parameters. Raises RuleError.

    The tensor stays of an opaque kind unless it and its parameters are plain constants.
    """
    if details is None:
        raise RuleError("quantization", "is quantised in blocks, and does not say in which")
    stored = bindings.BlockwiseQuantization.BlockwiseQuantization()
    stored.Init(details.Bytes, details.Pos)
    block_shape = _block_shape(details)
    scales, zero_points = _parameter(stored.Scales(), tensors), None
    if stored.ZeroPoints() >= 0:
        zero_points = _parameter(stored.ZeroPoints(), tensors)
    if not block_shape and stored.ZeroPoints() == 0:  # the default, left by writers that have none
        fits = zero_points and zero_points.constant and zero_points.shape == scales.shape
        zero_points = zero_points if fits and zero_points is not scales else None
    if not (_is_readable(tensor, scales, zero_points) and tensor.rank):
        tensor.kind = BLOCK_QUANTIZED
        return
    sizes = block_shape or (*[1] * (tensor.rank - 1), stored.BlockSize())
    if len(sizes) != tensor.rank or min(sizes) < 1:
        detail = f"a block needs a positive size along each of its {tensor.rank} axes"
        raise RuleError("quantization", f"has blocks of {listing(sizes)}", detail)
    counts = block_counts(tensor.sizes, sizes)
    for parameter in filter(None, (scales, zero_points)):
        _check_count(parameter, counts, broadcasts=bool(block_shape))
    tensor.quant = BlockQuantization(
        block_shape=sizes, scales=scales, zero_points=zero_points, by_size=not block_shape
    )


def _block_shape(details: Any) -> tuple[int, ...]:
    if not (length := vector_length(details, BLOCK_SHAPE_SLOT)):
        return ()
    start = details.Vector(details.Offset(slot_offset(BLOCK_SHAPE_SLOT)))
    return tuple(unpack_bytes(details.Bytes[start:], INT32, min(length, 100)).tolist())


def _parameter(index: int, tensors: Sequence[Tensor]) -> Tensor:
    if not 0 <= index < len(tensors):
        summary = f"has its scales or zero points in tensor {index}, of {len(tensors)}"
        raise RuleError("index", summary)
    return tensors[index]


def _is_readable(codes: Tensor, scales: Tensor, zero_points: Tensor | None) -> bool:
    parts = [codes, scales, *filter(None, [zero_points])]
    if not all(x.kind == "tensor" and x.constant and not x.damaged for x in parts):
        return False
    if zero_points and not (is_float(zero_points.type) or is_integer(zero_points.type)):
        return False
    return is_integer(codes.type) and codes.type.itemsize <= 2 and is_float(scales.type)


def _check_count(parameter: Tensor, counts: tuple[int, ...], broadcasts: bool) -> None:
    """Check that each block has a parameter. With a block_shape, an axis of size 1 serves all."""
    if broadcasts:
        pairs = zip(parameter.sizes, counts, strict=False)
        fits = parameter.rank == len(counts) and all(size in (1, wanted) for size, wanted in pairs)
    else:
        fits = parameter.size == math.prod(counts)
    if not fits:
        summary = f"has {count(math.prod(counts), 'block')}, which its parameters do not match"
        detail = f"{quote(parameter.name)} is {parameter.type_text}; it must be {listing(counts)}"
        raise RuleError("quantization", summary, detail)
