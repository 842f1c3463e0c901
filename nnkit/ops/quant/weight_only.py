"""Operators that take quantised weights and give floats. Most are com.microsoft's."""

from typing import Any

import numpy as np

from nnkit.graph.dims import Dim, Shape, product
from nnkit.graph.dtypes import FLOAT32, INT64, UINT8, Array, DType, is_float
from nnkit.graph.emitter import Emitter
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import (
    agree,
    at_least,
    axis_of,
    broadcasts_to,
    first_operands,
    given,
    has_rank,
    has_shape,
    one_of,
    replaced,
)
from nnkit.ops.core.registry import define
from nnkit.ops.core.tracer import Tracer
from nnkit.ops.math.elementwise import clamp
from nnkit.ops.quant.qdq import centred, check_product, product_scale
from nnkit.support.arithmetic import ceil_div
from nnkit.support.errors import RuleError
from nnkit.support.text import listing


@define("microsoft.MatMulIntegerToFloat", "I I2 F F I? I2? F? -> F")
def matmul_integer_to_float(*operands: Tensor | None) -> Shape:
    a, b, a_scale, b_scale, a_zero, b_zero, bias = first_operands(operands, 7)
    shape = check_product(a, b, [a_scale, b_scale], [a_zero, b_zero])
    broadcasts_to(bias, "the bias", shape)
    return shape


@matmul_integer_to_float.decomposition
def _matmul_integer_to_float(t: Tracer, *operands: Tensor | None) -> Tensor:
    a, b, a_scale, b_scale, a_zero, b_zero, bias = first_operands(operands, 7)
    sums = t.cast(t.op("MatMulInteger", a, b, a_zero, b_zero), FLOAT32)
    y = t.cast(t.op("RoundedMul", sums, product_scale(t, a, b, a_scale, b_scale)), a_scale.type)
    return t.op("Add", y, bias) if bias else y


def _byte_count(count: Dim, bits: int) -> Dim:
    return ceil_div(count * bits, 8)


def unpacked(t: Tracer, x: Tensor, bits: int, count: int) -> Tensor:
    """The first `count` fields along the last axis of some bytes, low bits first."""
    if bits < 8:
        shifts = Tensor.of(np.arange(0, 8, bits), UINT8)
        fields = t.op("BitShift", t.unsqueeze(x, -1), shifts, direction="RIGHT")
        fields = t.op("BitwiseAnd", fields, t.like(2**bits - 1, x))
        x = t.reshape(fields, [*x.sizes[:-1], x.sizes[-1] * 8 // bits])
    return t.slice(x, -1, 0, count)


def pack_fields(codes: Array, bits: int) -> Array:
    """The reverse of `unpacked`, for the low bits of a matrix of bytes."""
    per_byte = 8 // bits
    packed = np.zeros((len(codes), ceil_div(codes.shape[1], per_byte)), UINT8)
    for field in range(per_byte):
        part = codes[:, field::per_byte]
        packed[:, : part.shape[1]] |= (part & (2**bits - 1)) << (field * bits)
    return packed


def _holds(x: Tensor | None, role: str, count: int) -> None:
    """Exporters write these operands flat as well as in rows."""
    if x is not None and x.shape is not None:
        agree(product(x.shape), count, f"{role} has {{}} elements, and the attributes imply {{}}")


@define("microsoft.MatMulNBits", "F uint8 F num? int? F? -> F")
def matmul_n_bits(
    *operands: Tensor | None, K: int, N: int, block_size: int, bits: int = 4
) -> Shape:
    """x times N rows of K packed weights, with a scale and a zero point for each block of a row.

    The operands: x, weights, scales, zero points, the block of each of the K columns, and a bias.
    Empty weights stand for zeros.
    """
    x, weights, scales, zeros, groups, bias = first_operands(operands, 6)
    one_of("bits", bits, (2, 4, 8))
    at_least("K and N", [K, N], 1)
    if block_size < 16 or block_size.bit_count() != 1:
        detail = f"block_size is {block_size}; it must be a power of two, and 16 or more"
        raise RuleError("attribute", "has an invalid block_size", detail)
    agree(has_rank(x, "the input", 1)[-1], K, "the input has {} columns, and K is {}")
    has_shape(bias, "the bias", (N,))
    blocks = ceil_div(K, block_size)
    if weights.is_static and weights.size:
        _holds(weights, "the tensor of weights", N * blocks * block_size * bits // 8)
        _holds(scales, "the tensor of scales", N * blocks)
        if zeros is not None and zeros.dtype is not None:
            if not is_float(zeros.dtype) and zeros.dtype != UINT8:
                raise RuleError("type", "has zero points that are neither uint8 nor floats")
            each = blocks if is_float(zeros.dtype) else ceil_div(blocks * bits, 8)
            _holds(zeros, "the tensor of zero points", N * each)
        if groups is not None and groups.is_static and groups.size != blocks * block_size:
            _holds(groups, "g_idx", K)
    return (*x.dims[:-1], N)


@define("PackedMatMul", "F int F F? -> F")
def packed_matmul(
    x: Tensor, codes: Tensor, scales: Tensor, zeros: Tensor | None = None, *, block_size: int
) -> Shape:
    """x times a row of codes for each unit, with a scale and a zero point for each block of it."""
    return (*x.dims[:-1], codes.dims[0])


@packed_matmul.decomposition
def _packed_matmul(t: Tracer, x: Tensor, codes: Tensor, *params: Any, block_size: int) -> Tensor:
    blocks = Tensor.of(np.arange(codes.sizes[1]) // block_size)
    scales, zeros = (
        each and t.op("Gather", each, blocks, axis=1) for each in first_operands(params, 2)
    )
    return t.op("MatMul", x, t.transpose(t.op("Mul", centred(t, codes, zeros), scales), [1, 0]))


@packed_matmul.cost
@matmul_n_bits.cost
@matmul_integer_to_float.cost
def _matmul_macs(y: Tensor, x: Tensor, *others: Tensor | None, **_: Any) -> Dim:
    return product(y.dims) * x.dims[-1]


def _real_weights(
    t: Tracer, *operands: Tensor | None, K: int, N: int, block_size: int, bits: int
) -> Tensor:
    weights, scales, zeros, groups = first_operands(operands, 4)
    codes = unpacked(t, t.reshape(weights, [N, -1]), bits, K)
    scales = t.reshape(scales, [N, -1])
    if zeros is None:
        zeros = t.fill(scales.sizes, 2 ** (bits - 1), UINT8)
    else:
        zeros = t.reshape(zeros, [N, -1])
        zeros = zeros if is_float(zeros.type) else unpacked(t, zeros, bits, scales.sizes[1])
    if groups is None and zeros.type == UINT8:
        return t.op("DequantizeLinear", codes, scales, zeros, block_size=block_size)
    groups = t.reshape(groups, [-1]) if groups else Tensor.of(np.arange(K) // block_size)
    scales, zeros = (
        t.op("Gather", each, t.slice(groups, 0, 0, K), axis=1, negative=0)
        for each in (scales, zeros)
    )
    return t.op("Mul", t.cast(centred(t, codes, zeros), scales.type), scales)


@matmul_n_bits.decomposition
def _matmul_n_bits(t: Tracer, x: Tensor, *operands: Tensor | None, **attrs: Any) -> Tensor:
    *parts, bias = first_operands(operands, 5)
    if bias is not None:
        return t.op("Add", t.op("microsoft.MatMulNBits", x, *parts, **attrs), bias)
    if given(parts[0]) is None:
        return t.fill([*x.sizes[:-1], attrs["N"]], 0, x.type)
    return t.op("MatMul", x, t.transpose(_real_weights(t, *parts, **attrs), [1, 0]))


def dequantize_blocks(
    e: Emitter, codes: Tensor, scales: Tensor, zeros: Tensor | None, block_size: int
) -> Tensor:
    """Codes as float32, with blocks along the last axis. The zero points may be of any type."""
    if zeros is not None and (zeros.dtype is None or zeros.dtype != codes.type):
        codes, zeros = e.cast(codes, FLOAT32), e.cast(zeros, FLOAT32)
    scales = e.cast(scales, FLOAT32)
    return e.op("DequantizeLinear", codes, scales, zeros, axis=-1, block_size=block_size)


@define("circle.BlockEmbeddingLookup", "int int float num? -> @to", "exact")
def block_lookup(
    ids: Tensor,
    table: Tensor,
    *parameters: Tensor | None,
    block_size: int,
    to: DType,
    by_size: bool,
) -> Shape:
    """Rows of a block-quantised table as real numbers. Only the picked ones are dequantised."""
    return (*ids.dims, *has_rank(table, "the table", 2)[1:])


@block_lookup.decomposition
def _block_lookup(
    t: Tracer, ids: Tensor, *parts: Tensor | None, block_size: int, to: DType, **_: bool
) -> Tensor:
    codes, scales, zeros = (
        x and t.op("Gather", x, ids, negative=0) for x in first_operands(parts, 3)
    )
    return t.cast(dequantize_blocks(t, codes, scales, zeros, block_size), to)


def _code_bits(data: Tensor, bits: int) -> int:
    """Only uint8 data has several codes to an element."""
    return bits if data.type == UINT8 else 8


@define("microsoft.GatherBlockQuantized", "N int F N? -> F", "exact")
def gather_block_quantized(
    data: Tensor,
    indices: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    block_size: int = 128,
    bits: int = 4,
) -> Shape:
    """Gather, then dequantise. An index out of range gives zeros; a block_size of 0, one block."""
    picked, blocked = axis_of(gather_axis, data.rank), axis_of(quantize_axis, data.rank)
    one_of("bits", bits := _code_bits(data, bits), (2, 4, 8))
    at_least("block_size", [block_size], 0 if is_float(data.type) else 1)
    if bits < 8 and picked == data.rank - 1:
        raise RuleError("axis", "gathers along the axis on which its codes are packed")
    shape = (*data.dims[:-1], data.dims[-1] * (8 // bits))
    blocks = replaced(shape, blocked, ceil_div(shape[blocked], block_size) if block_size else 1)
    has_rank(scales, "the tensor of scales", data.rank, data.rank)
    if is_float(data.type):
        broadcasts_to(scales, "the tensor of scales", blocks)
    else:
        has_shape(scales, "the tensor of scales", blocks)
    has_shape(zeros, "the tensor of zero points", (*blocks[:-1], _byte_count(blocks[-1], bits)))
    if shape[picked] == 0 and indices.size:
        raise RuleError("shape", f"gathers from {listing(shape)}, which is empty")
    return replaced(shape, picked, *indices.dims)


@gather_block_quantized.decomposition
def _gather_block_quantized(
    t: Tracer,
    data: Tensor,
    indices: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    **attrs: Any,
) -> Tensor:
    picked, blocked = attrs["gather_axis"] % data.rank, attrs["quantize_axis"] % data.rank
    bits, rows = _code_bits(data, attrs["bits"]), data.sizes[picked]
    shape = [*data.sizes[:-1], data.sizes[-1] * 8 // bits]
    block_size = attrs["block_size"] or max(shape[blocked], 1)
    blocks = [*shape[:blocked], ceil_div(shape[blocked], block_size), *shape[blocked + 1 :]]

    wanted = t.reshape(t.cast(indices, INT64), [indices.size])
    within = clamp(t, wanted, -rows, rows - 1)
    at = t.op("Mod", within, t.ints(rows))
    of_block = t.op("Div", at, t.ints(block_size)) if picked == blocked else at
    codes = t.op("Gather", data, at, axis=picked)
    scales = t.op("Gather", t.op("Expand", scales, t.ints(blocks)), of_block, axis=picked)
    zeros = zeros and t.op("Gather", zeros, of_block, axis=picked)
    if data.type == UINT8:
        codes = unpacked(t, codes, bits, codes.sizes[-1] * 8 // bits)
        middle = t.fill(scales.sizes, 2 ** (bits - 1), UINT8)
        zeros = unpacked(t, zeros, bits, scales.sizes[-1]) if zeros else middle
    grain = {"axis": blocked, "block_size": 1 if picked == blocked else block_size}
    y = t.op("DequantizeLinear", codes, scales, zeros, **grain)
    valid = t.unsqueeze(t.op("Equal", wanted, within), *range(1, data.rank - picked))
    y = t.op("Where", valid, y, t.like(0, y))
    return t.reshape(y, [*shape[:picked], *indices.sizes, *shape[picked + 1 :]])
