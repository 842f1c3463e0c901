"""Quantised convolutions and matrix products, and their dynamic-range forms.

A dynamic-range layer has float data and integer weights. It quantises each row or image of its
input as it runs, so its numbers are not those of the same weights as floats.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnkit.graph.dims import Dim, best_known, product
from nnkit.graph.dtypes import FLOAT32, INT8, INT16, INT32, INT64, UINT8, DType, is_float
from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import first_operands
from nnkit.ops.core.registry import define
from nnkit.ops.core.tracer import Tracer
from nnkit.ops.math.elementwise import clamp
from nnkit.ops.math.matmul import fully_connected
from nnkit.ops.nn.conv import group_count
from nnkit.ops.quant.long_matmul_conv import MAX_K, transposed_by
from nnkit.ops.quant.requantize import (
    factors,
    long_factors,
    parameters,
    quantized,
    scale_of,
    steps_of,
    stored_as,
)
from nnkit.ops.quant.weight_only import dequantize_blocks
from nnkit.support.errors import NotSupported


@dataclass(frozen=True)
class Layer:
    """A node that multiplies its first operand by its second, with the channels last."""

    node: Node
    # Exactly: into int32 if the data is 8-bit steps held as float32, and else into int64.
    multiply: Callable[[Tensor, Tensor], Tensor]
    k_size: Dim  # the products in a sum
    channel_axis: int | None  # the axis of the weights that may have a scale for each index

    @property
    def weight_scales(self) -> tuple[float, ...]:
        quant = self.node.operands[1].quant
        if quant is None:
            raise NotSupported("mixes quantised tensors with plain ones")
        if quant.per_channel and quant.axis != self.channel_axis:
            raise NotSupported("is supported with several scales only along the output channels")
        return quant.scale

    def weights(self, t: Tracer, stored: Tensor) -> Tensor:
        """Integer steps from zero, in a type that is no wider than it must be."""
        quant = self.node.operands[1].quant
        assert self.weight_scales and quant is not None
        if stored.type.itemsize > 2:
            raise NotSupported(f"is not supported with {stored.type.name} weights")
        stored = stored if stored.type.kind in "iu" else t.cast(stored, INT8)
        if not any(quant.zero_point):
            return stored
        shape = [-1] + [1] * (stored.rank - quant.axis - 1) if quant.per_channel else []
        zero_points = Tensor.of(np.reshape(quant.zero_point, shape), INT32)
        return t.op("Sub", t.cast(stored, INT32), zero_points)


def _long_operand(t: Tracer, x: Tensor, source: Tensor | None) -> Tensor:
    """The steps from zero, in the stored type if there is no zero point."""
    is_stored = x.type.itemsize <= 2 and not parameters(source)[1]
    return x if is_stored else steps_of(t, x, source).tensor


def _sums(t: Tracer, layer: Layer, x: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
    """The accumulators: int32 for 8-bit operands, and int64 for 16-bit ones."""
    source, right = layer.node.inputs[0], layer.weights(t, weights)
    if x.type.itemsize == weights.type.itemsize == 1:
        sums = layer.multiply(t.cast(steps_of(t, x, source).tensor, FLOAT32), right)
    elif Tensor(shape=(layer.k_size,)).size > MAX_K // min(right.type.itemsize, 2):
        raise NotSupported(f"is not supported on int16 with sums of {layer.k_size:,} products")
    else:
        sums = layer.multiply(_long_operand(t, x, source), right)
    if bias is None:
        return sums
    if is_float(bias.type):
        raise NotSupported("mixes quantised tensors with plain ones")
    return t.op("Add", sums, t.cast(t.reshape(bias, [bias.size]), sums.type))


def _matmul(t: Tracer, a: Tensor, b: Tensor) -> Tensor:
    return t.op("ExactMatMul" if a.type == FLOAT32 else "LongMatMul", a, b)


def _factors(layer: Layer) -> list[float]:
    """From sums to the output's steps."""
    scale, new_scale = scale_of(layer.node.inputs[0]), scale_of(layer.node.outputs[0])
    return [scale * other / new_scale for other in layer.weight_scales]


def _in_fixed_point(t: Tracer, sums: Tensor, values: Sequence[float]) -> Tensor:
    if sums.type == INT64:
        return t.op("RescaleLong", sums, *long_factors(values, [-1]))
    return t.op("Rescale", sums, *factors(values, [-1]))


def _in_float64(t: Tracer, sums: Tensor, values: Sequence[float]) -> Tensor:
    fractions, exponents = np.frexp(np.copysign(np.clip(np.abs(values), 2.0**-70, 2.0**31), values))
    parts = Tensor.of(fractions * 2**53, INT64), Tensor.of(exponents, INT32)
    return t.op("RescaleDouble", t.cast(sums, INT64), *parts)


def _quantized_now(t: Tracer, x: Tensor, axes: list[int], asymmetric: bool) -> list[Tensor]:
    """x as 8-bit steps from zero, and the size of a step, which is the same along `axes`."""

    def op(name: str, *operands: Tensor | float) -> Tensor:
        return t.op(name, *(v if isinstance(v, Tensor) else t.like(v, x) for v in operands))

    def extent(values: Tensor) -> Tensor:
        return op("Relu", op("ReduceMax", values, t.ints(axes)))

    def unless_zero(values: Tensor) -> Tensor:
        return op("Where", op("Equal", values, 0), 1, values)

    def through(dtype: DType, values: Tensor) -> Tensor:
        """The values fit the type. Saying so lets a kernel multiply them as 8-bit integers."""
        return t.cast(t.cast(values, dtype), FLOAT32)

    if not asymmetric:
        reach = unless_zero(extent(op("Abs", x)))
        steps = op("RoundAway", op("Mul", x, op("Div", 127, reach)))
        return [through(INT8, clamp(t, steps, -127, 127)), op("Div", reach, 127)]
    below = extent(op("Neg", x))
    scale = unless_zero(op("Div", op("Add", extent(x), below), 255))
    zero = op("Add", op("RoundAway", op("Sub", op("Div", below, scale), 128)), 128)
    stored = op("Add", op("RoundAway", op("Mul", x, op("Reciprocal", scale))), zero)
    return [op("Sub", through(UINT8, clamp(t, stored, 0, 255)), through(UINT8, zero)), scale]


def _dynamic(
    t: Tracer, layer: Layer, operands: Sequence[Tensor | None], axes: list[int], asymmetric: bool
) -> Tensor:
    (x, weights, bias), node = operands, layer.node
    assert x is not None and weights is not None
    scales, quant = Tensor.of(layer.weight_scales, FLOAT32), node.operands[1].quant
    if any(tensor.quant for tensor in (*node.operands[2:], *node.outputs)):
        raise NotSupported("mixes quantised tensors with plain ones")
    if weights.type.itemsize > 1 or (quant and any(quant.zero_point)):
        raise NotSupported("is supported on floats only with 8-bit weights that have no zero point")
    steps, scale = _quantized_now(t, t.cast(x, FLOAT32), axes, asymmetric)
    sums = t.cast(layer.multiply(steps, t.cast(weights, INT8)), FLOAT32)  # old files say uint8
    y = t.op("Mul", t.op("Mul", sums, scale), scales)
    if bias is not None:
        y = t.op("Add", y, t.cast(t.reshape(bias, [bias.size]), FLOAT32))
    return t.cast(y, x.type)


def _convolve(
    t: Tracer, layer: Layer, x: Tensor, weights: Tensor, bias: Tensor | None, asymmetric: bool
) -> Tensor:
    if not layer.node.attrs["channels_last"]:
        raise NotSupported("is supported on quantised tensors only with the channels last")
    if is_float(x.type):
        return _dynamic(t, layer, (x, weights, bias), list(range(1, x.rank)), asymmetric)
    sums = _sums(t, layer, x, weights, bias)
    if bias is not None and bias.type == INT32 and not layer.node.attrs.get("depthwise"):
        sums = t.cast(sums, INT32)
    steps = _in_fixed_point(t, sums, _factors(layer))
    return stored_as(t, steps, layer.node.outputs[0])


@quantized("Conv")
def _conv(
    t: Tracer,
    node: Node,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    depthwise: bool,
    **attrs: Any,
) -> Tensor:
    def multiply(a: Tensor, b: Tensor) -> Tensor:
        return t.op("ExactConv" if a.type == FLOAT32 else "LongConv", a, b, **attrs)

    layer = Layer(node, multiply, math.prod(weights.sizes[1:]), 0)
    grouped = depthwise or group_count(x, weights, attrs) > 1
    return _convolve(t, layer, x, weights, bias, grouped or len(set(layer.weight_scales)) > 1)


@quantized("ConvTranspose")
def _conv_transpose(
    t: Tracer,
    node: Node,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    shape: Tensor | None = None,
    **attrs: Any,
) -> Tensor:
    def multiply(a: Tensor, b: Tensor) -> Any:
        if a.type == FLOAT32:
            return transposed_by(t, "ExactConv", a, b, None, shape, **attrs)
        return t.op("LongConvTranspose", a, b, None, shape, **attrs)

    k_size = weights.sizes[0] * math.prod(weights.sizes[2:])
    layer = Layer(node, multiply, k_size, 1 if attrs["group"] == 1 else None)
    return _convolve(t, layer, x, weights, bias, asymmetric=True)


@quantized("circle.FullyConnected")
def _fully_connected(
    t: Tracer,
    node: Node,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    keep_dims: int,
    asymmetric: bool,
) -> Tensor:
    k_size = weights.sizes[1]
    layer = Layer(node, lambda a, b: _matmul(t, a, t.transpose(b, [1, 0])), k_size, 0)
    rows = x if keep_dims else t.reshape(x, [-1, k_size])
    if is_float(x.type):
        return _dynamic(t, layer, (rows, weights, bias), [-1], asymmetric)
    sums = _sums(t, layer, rows, weights, bias)
    rescale = _in_fixed_point if weights.type == INT16 else _in_float64
    return stored_as(t, rescale(t, sums, _factors(layer)), node.outputs[0])


@define("circle.BlockFullyConnected", "F int float num? float? -> F", "exact")
def block_fully_connected(
    x: Tensor,
    codes: Tensor,
    *others: Tensor | None,
    block_size: int,
    keep_dims: int,
    asymmetric: bool,
    by_size: bool,
) -> Any:
    """A dynamic-range FullyConnected with a scale and a zero point for each block of a row.

    The operands: x, the weights' codes, their scales, their zero points, and a bias. `by_size`
    says that the file gives a block_size, with which LiteRT always quantises x asymmetrically.
    """
    return fully_connected.rule(x, codes, first_operands(others, 3)[2], keep_dims=keep_dims)


@block_fully_connected.decomposition
def _block_fully_connected(
    t: Tracer, x: Tensor, *others: Tensor | None, block_size: int, keep_dims: int, **attrs: bool
) -> Tensor:
    codes, scales, zeros, bias = first_operands(others, 4)
    rows = x if keep_dims else t.reshape(x, [-1, codes.sizes[1]])
    asymmetric = attrs["asymmetric"] or attrs["by_size"]
    steps, scale = _quantized_now(t, t.cast(rows, FLOAT32), [-1], asymmetric)
    weights = dequantize_blocks(t, codes, scales, zeros, block_size)
    y = t.op("Mul", t.op("MatMul", steps, t.transpose(weights, [1, 0])), scale)
    if bias is not None:
        y = t.op("Add", y, t.cast(t.reshape(bias, [bias.size]), FLOAT32))
    return t.cast(y, x.type)


@block_fully_connected.cost
def _block_macs(y: Tensor, x: Tensor, codes: Tensor, *others: Tensor | None, **_: Any) -> Dim:
    return product(y.dims) * codes.dims[1]


@quantized("circle.BatchMatMul")
def _batch_matmul(
    t: Tracer, node: Node, a: Tensor, b: Tensor, *, transA: int, transB: int, asymmetric: bool
) -> Tensor:
    def swapped(x: Tensor, swap: int) -> Tensor:
        return t.transpose(x, [*range(x.rank - 2), x.rank - 1, x.rank - 2]) if swap else x

    def multiply(left: Tensor, right: Tensor) -> Tensor:
        return _matmul(t, left, swapped(right, transB))

    a, output = swapped(a, transA), node.outputs[0]
    k_size = best_known(a.dims[-1], b.dims[-1 if transB else -2])
    layer = Layer(node, multiply, k_size, b.rank - (2 if transB else 1))
    if is_float(a.type):
        return _dynamic(t, layer, (a, b, None), [-1], asymmetric)
    sums = _sums(t, layer, a, b, None)
    if output.type == INT32:  # LiteRT gives the bare sums, and leaves any zero points in them
        if sums.type != INT32 or any(x.quant and any(x.quant.zero_point) for x in node.operands):
            raise NotSupported("gives int32 only from 8-bit tensors that have no zero point")
        return sums
    return stored_as(t, _in_fixed_point(t, sums, _factors(layer)), output)
