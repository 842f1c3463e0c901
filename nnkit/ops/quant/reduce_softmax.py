"""Quantised reductions, softmax and normalisation."""

import math
from functools import cache, lru_cache
from typing import Any

import numpy as np

from nnkit.graph.dtypes import INT16, INT32, INT64, UINT8, integer_range
from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.registry import OPERATORS, define
from nnkit.ops.core.tracer import Tracer
from nnkit.ops.math.elementwise import clamp
from nnkit.ops.math.reduce import reduced_axes
from nnkit.ops.quant.fixed_point import (
    LARGEST,
    Ints,
    exp_of_negative,
    fixed_point,
    inverse_root,
    logarithm,
    reciprocal,
)
from nnkit.ops.quant.lut import TableSpec, sampled
from nnkit.ops.quant.requantize import (
    long_factors,
    parameters,
    quantized,
    rescaled,
    scale_of,
    steps_of,
    stored_as,
    sum_type,
)
from nnkit.support.errors import NotSupported

EXPONENT_BITS, SUM_BITS = 5, 12  # the integer bits of a softmax's exponents, and of its sum


@quantized("ReduceSum", "ReduceMean")
def _sum(t: Tracer, node: Node, x: Tensor, axes: Tensor | None = None, **attrs: Any) -> Tensor:
    source, output = node.operands[0], node.outputs[0]
    count = math.prod(x.sizes[i] for i in reduced_axes(x.rank, axes, attrs["noop_with_empty_axes"]))
    multiplier, shift = fixed_point(scale_of(source) / scale_of(output))
    if node.op == "ReduceMean" and count:
        places = min(count.bit_length() - 1, 32, 31 + shift)
        multiplier, shift = (multiplier << places) // count, shift - places
    steps = steps_of(t, x, source).tensor
    if sum_type(x, count) == INT32:
        total = Ints(t.op("ReduceSum", steps, axes, **attrs), t)
        return stored_as(t, total.rescaled(multiplier, shift).tensor, output)
    # A sum that would overflow in LiteRT drops its last bits first.
    exact, spare = t.op("ReduceSum", t.cast(steps, INT64), axes, **attrs), count.bit_length() - 16
    fits = t.op("Equal", t.cast(t.cast(exact, INT32), INT64), exact)
    kept = t.op("Where", fits, exact, t.op("Div", exact, t.like(2**spare, exact)))
    shifts = Ints(fits, t).choose(shift, shift + spare)
    return stored_as(t, Ints(t.cast(kept, INT32), t).rescaled(multiplier, shifts).tensor, output)


@define("CenteredSum", "int int?! int32 -> int32", attrs=OPERATORS["ReduceSum"].attrs)
def centered_sum(x: Tensor, axes: Tensor | None, zero: Tensor, **attrs: Any) -> Any:
    """ReduceSum of `x - zero` in int32, which the passes make for the compiled CPU kernels."""
    return OPERATORS["ReduceSum"].rule(x, axes, **attrs)


@quantized("ReduceMax", "ReduceMin")
def _extreme(t: Tracer, node: Node, *operands: Tensor | None, **attrs: Any) -> Tensor:
    y = t.op(node.op, *operands, **attrs)
    return rescaled(t, y, node.inputs[0], node.outputs[0])


@quantized("ArgMax", "ArgMin", "TopK")
def _search(t: Tracer, node: Node, *operands: Tensor, **attrs: Any) -> list[Tensor]:
    """The stored integers are in the order of their real values."""
    scale_of(node.inputs[0])  # which must be one for all channels
    first, *others = t.emit(node.op, operands, attrs, len(node.outputs))
    if node.op == "TopK":
        first = rescaled(t, first, node.inputs[0], node.outputs[0])
    return [first, *others]


@quantized("ReduceProd")
def _product(t: Tracer, node: Node, x: Tensor, axes: Tensor | None = None, **attrs: Any) -> Tensor:
    """Each step takes an equal share of the change of scale, so that the product stays small."""
    source, output = node.operands[0], node.outputs[0]
    gone = reduced_axes(x.rank, axes, attrs["noop_with_empty_axes"])
    shape = t.op("ReduceProd", x, axes, **attrs).sizes
    count = math.prod(x.sizes[axis] for axis in gone)
    if not count:
        one = min(round(1 / scale_of(output)), 2**20)
        return stored_as(t, t.fill(shape, one, INT32), output)
    share = long_factors([scale_of(source) / scale_of(output) ** (1 / count)], ())
    order = [*gone, *(axis for axis in range(x.rank) if axis not in gone)]
    terms = t.reshape(t.transpose(steps_of(t, x, source).tensor, order), [count, *shape])

    def step(inner: Tracer, product: Tensor, factor: Tensor) -> list[Tensor]:
        exact = inner.op("Mul", inner.cast(product, INT64), inner.cast(factor, INT64))
        return [inner.op("RescaleLong", exact, *share)]

    product = t.reshape(t.slice(terms, 0, 0, 1), shape)
    if count > 1:
        (product,) = t.scan(step, [product], [t.slice(terms, 0, 1, count)])
    return stored_as(t, t.op("RescaleLong", t.cast(product, INT64), *share), output)


def _along(t: Tracer, op: str, x: Ints, axis: int) -> Ints:
    return Ints(t.op(op, x.tensor, t.ints([axis])), t)


def _look_up(t: Tracer, table: Tensor, index: Ints) -> Ints:
    return Ints(t.cast(t.op("Gather", table, index.tensor), INT32), t)


def _below_peak(t: Tracer, node: Node, x: Tensor, axis: int) -> Ints:
    values = steps_of(t, x, node.inputs[0])
    return _along(t, "ReduceMax", values, axis) - values


def _has_output(node: Node, scale: float, zero_point: int) -> None:
    """LiteRT's arithmetic is for one output scale, whatever the model declares."""
    found = parameters(node.outputs[0])
    if abs(found[0] / scale - 1) > 1e-3 or found[1] != zero_point:
        wanted = f"the scale 1/{1 / scale:g} and the zero point {zero_point}"
        raise NotSupported(f"is supported on quantised tensors only if its output has {wanted}")


def _exponent_factor(scale: float) -> tuple[int, int, int]:
    """From 8-bit steps to exponents: the multiplier, the shift, and the most steps that fit."""
    factor = min(scale * 2 ** (31 - EXPONENT_BITS), LARGEST)
    if not factor >= 1:
        raise NotSupported("is not supported on quantised tensors with so small a scale or beta")
    multiplier, shift = fixed_point(factor / 4)
    return multiplier, shift + 2, (2**EXPONENT_BITS - 1) << (31 - EXPONENT_BITS) >> (shift + 2)


@lru_cache(maxsize=64)
def _powers(scale: float) -> Tensor:
    """exp(-scale * steps) for 0 to 255 steps."""
    multiplier, shift, most = _exponent_factor(scale)
    steps = np.arange(256)
    exponents = Ints.of(-np.minimum(steps, most)).rescaled(multiplier, shift)
    return Tensor.of(exp_of_negative(exponents.value, EXPONENT_BITS).value * (steps <= most), INT32)


def _sum_of_powers(t: Tracer, powers: Ints, axis: int) -> Ints:
    """LiteRT's sum overflows from 4096 on. This one saturates."""
    total = t.op("ReduceSum", t.cast(powers.shifted(-SUM_BITS).tensor, INT64), t.ints([axis]))
    return Ints(t.cast(clamp(t, total, 1, LARGEST), INT32), t)


@quantized("circle.Softmax", "Softmax")
def _softmax(t: Tracer, node: Node, x: Tensor, *, beta: float = 1.0, axis: int = -1) -> Tensor:
    source, output = node.operands[0], node.outputs[0]
    if x.type == INT16:
        return _softmax16(t, node, x, beta, axis)
    bits = 8 * output.type.itemsize
    _has_output(node, 2.0**-bits, integer_range(output.type)[0])
    powers = _look_up(t, _powers(beta * scale_of(source)), _below_peak(t, node, x, axis))
    inverse, halvings = reciprocal(_sum_of_powers(t, powers, axis), SUM_BITS)
    return stored_as(t, powers.rescaled(inverse, (bits - 31) - halvings).tensor, output)


@cache
def _tables16() -> list[Tensor]:
    """exp(x) for x in [-10, 0] and 1 / (1 + x) for x in [0, 1], both in 32768ths."""
    unit, (low, high) = np.float64(1 / 65535), integer_range(INT16)
    return [
        Tensor.of(sampled(TableSpec(INT16, 10 * unit, high, 2 * unit, 0), np.exp), INT16),
        Tensor.of(sampled(TableSpec(INT16, unit, low, 2 * unit, 0), lambda x: 1 / (1 + x)), INT16),
    ]


def _look_up16(t: Tracer, table: Tensor, index: Ints) -> Ints:
    """The entries at the index, saturated to int16."""
    return _look_up(t, table, Ints(t.cast(index.clamped(*integer_range(INT16)).tensor, INT16), t))


def _softmax16(t: Tracer, node: Node, x: Tensor, beta: float, axis: int) -> Tensor:
    _has_output(node, 2**-15, 0)
    exponentials, inverses = _tables16()
    factor = scale_of(node.inputs[0]) * beta / (10 / 65535)
    exponents = (0 - _below_peak(t, node, x, axis)).scaled(factor) + integer_range(INT16)[1]
    powers = _look_up16(t, exponentials, exponents)
    total = _along(t, "ReduceSum", powers, axis)
    room = total.headroom()
    above_one = total.shifted(room).shifted(-14) - 3 * 2**15
    inverse = _look_up16(t, inverses, above_one)
    return stored_as(t, (powers * inverse).shifted(room - 30).tensor, node.outputs[0])


@quantized("LogSoftmax")
def _log_softmax(t: Tracer, node: Node, x: Tensor, *, axis: int) -> Tensor:
    output, scale = node.outputs[0], scale_of(node.inputs[0])
    if x.type.itemsize > 1 or output.type != x.type:
        raise NotSupported(f"is not supported from quantised {x.type.name} to {output.type.name}")
    _has_output(node, 1 / 16, integer_range(output.type)[1])
    multiplier, shift, most = _exponent_factor(scale)
    below = _below_peak(t, node, x, axis)
    log_sum = logarithm(_sum_of_powers(t, _look_up(t, _powers(scale), below), axis), SUM_BITS)
    underflow = (log_sum + (-LARGEST - 1)).scaled(2 ** (31 - shift) / multiplier)
    steps = ((0 - below).rescaled(multiplier, shift) - log_sum).shifted(EXPONENT_BITS - 27)
    fits = 0 - below > underflow.apply("Max", -most - 1)
    return stored_as(t, fits.choose(steps, -255).tensor, output)


@quantized("circle.L2Normalization")
def _l2_normalize(t: Tracer, node: Node, x: Tensor) -> Tensor:
    output, steps = node.outputs[0], steps_of(t, x, node.inputs[0])
    if x.type.itemsize > 1 or x.sizes[-1] > LARGEST // 255**2:
        raise NotSupported("is supported on quantised tensors only in short rows of 8-bit values")
    _has_output(node, 1 / 128, integer_range(output.type)[0] + 128)
    multiplier, shift = inverse_root(_along(t, "ReduceSum", steps * steps, -1))
    early = 7 if x.type == UINT8 else 0  # the two types double at different steps
    return stored_as(t, (steps * 2**early).rescaled(multiplier, shift + 7 - early).tensor, output)
