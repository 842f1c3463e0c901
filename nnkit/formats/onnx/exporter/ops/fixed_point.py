"""Export the integer arithmetic of ops/quant/fixed_point.py, which quantised layers use."""

import numpy as np

from nnkit.formats.onnx.exporter.exporter import OnnxExporter
from nnkit.formats.onnx.exporter.registry import rewrites
from nnkit.formats.onnx.exporter.shape_math import Numbers, numbers
from nnkit.graph.dtypes import FLOAT64, INT32
from nnkit.graph.tensor import Tensor
from nnkit.ops.math.elementwise import clamp


def _power_of_two(e: OnnxExporter, exponent: Numbers) -> Numbers:
    table = e.ints([2**n for n in range(63)])
    return Numbers(e, e.op("Gather", table, exponent.at_least(0).at_most(62).tensor))


def _floor_shift(e: OnnxExporter, x: Numbers, places: Numbers | int) -> Numbers:
    divisor = _power_of_two(e, places) if isinstance(places, Numbers) else 2**places
    return (x - x % divisor) // divisor


def _rounding_shift(e: OnnxExporter, x: Numbers, times: Numbers) -> Tensor:
    divisor = _power_of_two(e, times)
    return e.cast(((x + (x < 0).choose(-1, 1) * (divisor // 2)) // divisor).tensor, INT32)


@rewrites("Rescale")
def _rescale(e: OnnxExporter, *operands: Tensor) -> Tensor:
    x, multiplier, shift = (numbers(e, operand) for operand in operands)
    doubled = numbers(e, e.cast((x * _power_of_two(e, shift)).tensor, INT32))
    return _rounding_shift(e, _floor_shift(e, doubled * multiplier + 2**30, 31), shift * -1)


@rewrites("RescaleLong")
def _rescale_long(e: OnnxExporter, *operands: Tensor) -> Tensor:
    x, multiplier, shift = (numbers(e, operand) for operand in operands)
    short = _floor_shift(e, multiplier + 2**15, 16).at_most(2**15 - 1)
    twice = _floor_shift(e, x * short, shift * -1 + 14)
    return e.cast(_floor_shift(e, twice + 1, 1).tensor, INT32)


@rewrites("RescaleDouble")
def _rescale_double(e: OnnxExporter, x: Tensor, mantissa: Tensor, exponent: Tensor) -> Tensor:
    factor = Tensor.of(np.ldexp(mantissa.data.astype(FLOAT64), exponent.data - 53))
    steps = e.op("RoundAway", e.op("Mul", e.cast(x, FLOAT64), factor))
    return e.cast(clamp(e, steps, -(2**30), 2**30), INT32)


@rewrites("ShiftRounded")
def _shift_rounded(e: OnnxExporter, x: Tensor, places: Tensor) -> Tensor:
    shift = numbers(e, places)
    doubled = e.cast((numbers(e, x) * _power_of_two(e, shift)).tensor, FLOAT64)
    return _rounding_shift(e, numbers(e, clamp(e, doubled, -(2**31), 2**31 - 1)), shift * -1)


@rewrites("ShiftDown")
def _shift_down(e: OnnxExporter, x: Tensor, places: Tensor) -> Tensor:
    return e.cast(_floor_shift(e, numbers(e, x), numbers(e, places)).tensor, INT32)


@rewrites("LeadingZeros")
def _leading_zeros(e: OnnxExporter, x: Tensor) -> Tensor:
    below = numbers(e, e.unsqueeze(x, -1)) % 2**32 < [2**n for n in range(32)]
    return e.op("ReduceSum", e.cast(below.tensor, INT32), e.ints([-1]), keepdims=0)
