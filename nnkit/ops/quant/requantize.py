"""Quantised operators as exact integer arithmetic, rounded as LiteRT's reference kernels round.

Each decomposition gets the node, for its tensors' scales and zero points, and the stored integers.
This file has what the others in its folder share, and the operators that only change a scale.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnkit.graph.dims import Shape
from nnkit.graph.dtypes import FLOAT32, INT16, INT32, INT64, Array, DType, integer_range
from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.registry import QUANTIZED_DECOMPOSITIONS, Decomposition, Trait, define
from nnkit.ops.core.tracer import Tracer
from nnkit.ops.math.elementwise import clamp
from nnkit.ops.quant.fixed_point import Ints, fixed_point
from nnkit.support.errors import NotSupported


def quantized(*names: str) -> Callable[[Decomposition], Decomposition]:
    def register(decomposition: Decomposition) -> Decomposition:
        for name in names:
            QUANTIZED_DECOMPOSITIONS.add(name, decomposition)
        return decomposition

    return register


def parameters(tensor: Tensor | None) -> tuple[float, int]:
    """The one scale and zero point of a tensor that must have them."""
    if tensor is None or tensor.quant is None:
        raise NotSupported("mixes quantised tensors with plain ones")
    if tensor.quant.per_channel:
        raise NotSupported("is not supported with a scale for each channel")
    return tensor.quant.scale[0], tensor.quant.zero_point[0]


def scale_of(tensor: Tensor | None) -> float:
    return parameters(tensor)[0]


def rescale(t: Tracer, x: Tensor, factor: float) -> Tensor:
    return Ints(x, t).scaled(factor).tensor


def factors(values: Sequence[float], shape: Sequence[int]) -> list[Tensor]:
    """The multipliers and the shifts of several factors, as operands of this shape."""
    parts = np.array([fixed_point(value) for value in values], INT32).T
    return [Tensor.of(part.reshape(shape)) for part in parts]


def long_factors(values: Sequence[float], shape: Sequence[int]) -> list[Tensor]:
    """The same for RescaleLong, which has less room to shift."""
    if max(map(abs, values)) >= 2**13:
        raise NotSupported("has scales too far apart for integer arithmetic")
    return factors(values, shape)


def centred(t: Tracer, x: Tensor, zero_point: int) -> Tensor:
    wide = t.cast(x, INT32)
    return t.op("Sub", wide, t.like(zero_point, wide)) if zero_point else wide


def steps_of(t: Tracer, x: Tensor, source: Tensor | None) -> Ints:
    """The stored integers of the quantised tensor `source`, as steps from zero."""
    if x.type.itemsize > 2:  # the arithmetic that follows has no room for more
        raise NotSupported(f"is not supported on quantised {x.type.name}")
    return Ints(centred(t, x, parameters(source)[1]), t)


def sum_type(x: Tensor, count: int) -> DType:
    """The type in which `count` of these values are added up. Many of int16 need int64."""
    return INT64 if x.type == INT16 and count > 2**16 else INT32


def stored_as(t: Tracer, steps: Tensor, output: Tensor) -> Tensor:
    """Turn steps from zero into the output's integers, saturated."""
    shifted = t.op("Add", steps, t.like(parameters(output)[1], steps))
    return t.cast(clamp(t, shifted, *integer_range(output.type)), output.type)


def _steps(bound: float, output: Tensor) -> int:
    """The output's integer nearest to a real number."""
    (scale, zero_point), (low, high) = parameters(output), integer_range(output.type)
    with np.errstate(over="ignore"):
        ratio = min(max(float(np.float32(bound) / np.float32(scale)), -(2.0**40)), 2.0**40)
    return min(max(zero_point + int(math.copysign(math.floor(abs(ratio) + 0.5), ratio)), low), high)


def rescaled(t: Tracer, x: Tensor, source: Tensor | None, output: Tensor) -> Tensor:
    """The same real values in the output's scale."""
    (scale, zero_point), (new_scale, new_zero_point) = parameters(source), parameters(output)
    if (scale, zero_point, x.type) == (new_scale, new_zero_point, output.type):
        return x
    return stored_as(t, rescale(t, centred(t, x, zero_point), scale / new_scale), output)


@define("Requantize", "float -> float32", traits=Trait.ALIGNS_OPERANDS)
def requantize(x: Tensor) -> Shape:
    """The same real values, stored as the output declares: Circle's QUANTIZE and DEQUANTIZE."""
    return x.dims


@requantize.decomposition
def _widen(t: Tracer, x: Tensor) -> Tensor:
    return t.cast(x, FLOAT32)


def _along_axis(tensor: Tensor, rank: int) -> tuple[Array, Array]:
    assert tensor.quant is not None
    shape = [-1] + [1] * (rank - tensor.quant.axis - 1) if tensor.quant.per_channel else []
    scale = np.array(tensor.quant.scale, FLOAT32).reshape(shape)
    return scale, np.array(tensor.quant.zero_point, INT32).reshape(shape)


@quantized("Requantize")
def _requantize(t: Tracer, node: Node, x: Tensor) -> Tensor:
    source, output = node.operands[0], node.outputs[0]
    if source.quant and output.quant:
        return rescaled(t, x, source, output)
    scale, zero_point = map(Tensor.of, _along_axis(source if source.quant else output, x.rank))
    if source.quant:
        return t.op("Mul", t.cast(t.op("Sub", t.cast(x, INT32), zero_point), FLOAT32), scale)
    steps = t.op("RoundAway", t.op("Div", t.cast(x, FLOAT32), scale))
    steps = t.op("Add", steps, t.cast(zero_point, FLOAT32))
    return t.cast(clamp(t, steps, *integer_range(output.type)), output.type)


@quantized("Relu", "Clip")
def _clip(t: Tracer, node: Node, x: Tensor, *bounds: Tensor | None) -> Tensor:
    output = node.outputs[0]
    if any(bound is not None and bound.quant for bound in node.inputs[1:]) or any(
        bound is not None and bound.constant is None for bound in bounds
    ):
        raise NotSupported("is supported on quantised tensors only with constant float bounds")
    limits = [0.0 if node.op == "Relu" else -math.inf, math.inf]
    for position, bound in enumerate(bounds):
        limits[position] = limits[position] if bound is None else bound.data.item()
    y = rescaled(t, x, node.inputs[0], output)
    return clamp(t, y, *(_steps(limit, output) for limit in limits))


@quantized("Concat")
def _concat(t: Tracer, node: Node, *parts: Tensor, **attrs: Any) -> Tensor:
    output = node.outputs[0]

    def in_output_scale(x: Tensor, source: Tensor | None) -> Tensor:
        if parameters(source) == parameters(output):
            return x
        scale, zero_point = parameters(source)
        ratio = np.float32(scale) * (1 / np.float32(parameters(output)[0]))
        # Exact in int32 steps first, so that no backend can fuse a rounding away.
        real = t.op("Mul", t.cast(centred(t, x, zero_point), FLOAT32), Tensor.of(ratio))
        return stored_as(t, t.op("RoundAway", real), output)

    return t.op("Concat", *map(in_output_scale, parts, node.inputs), **attrs)
