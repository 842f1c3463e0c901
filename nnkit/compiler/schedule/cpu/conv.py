"""Which kernel a convolution gets. The layout pass has made it channels-last by now."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from nnkit.compiler.schedule.cpu import conv_winograd
from nnkit.compiler.schedule.cpu.accumulator import LONG_TERMS, Int8Input, is_int16_by_int8
from nnkit.compiler.schedule.cpu.conv_gemm import Image, conv_as_matmul
from nnkit.compiler.schedule.cpu.depthwise_pool import depthwise
from nnkit.compiler.schedule.cpu.matmul import has_plain_weights
from nnkit.compiler.schedule.fused_expr import FusedExpr
from nnkit.compiler.schedule.scheduler import Scheduler, all_float32, schedule_rule
from nnkit.graph.model import Node
from nnkit.graph.tensor import Constant, Tensor
from nnkit.kernels.buffer import View
from nnkit.ops.core.window import Span, spans, window_settings
from nnkit.ops.nn.conv import is_depthwise, transposed_crops
from nnkit.support.arithmetic import ceil_div

MAX_PHASES = 16  # of a transposed convolution, since each is a launch
MIN_FILTERS = 8  # with fewer, all phases do better side by side in one vector


def _fits(node: Node) -> bool:
    is_typed = all_float32(node) if node.op == "Conv" else has_plain_weights(node)
    return is_typed and node.operands[0].rank <= 5


def _fits_long(node: Node) -> bool:
    """The depthwise kernel keeps its sums in int32 from the first tap to the last."""
    x, weights = node.operands
    if not is_int16_by_int8(node) or x.rank > 5:
        return False
    return not is_depthwise(x, weights, node.attrs) or math.prod(weights.sizes[2:]) <= LONG_TERMS


def _with_bias(node: Node, expr: FusedExpr) -> FusedExpr:
    """The epilogue, with the addition of the node's bias in front."""
    if (bias := node.input(2)) is None:
        return expr
    sums = node.outputs[0].retyped()
    return FusedExpr([Node("Add", [sums, bias], node.outputs), *expr.nodes], sums)


@schedule_rule("LongConv", when=_fits_long, epilogue=True, any_types=True)
@schedule_rule("Conv", "ExactConv", "Int8Conv", when=_fits, epilogue=True, any_types=True)
def _conv(s: Scheduler, node: Node, expr: FusedExpr) -> View:
    assert node.attrs["channels_last"]
    data, weights = node.operands[:2]
    image = Image(s.view(data), spans(data.sizes[1:-1], weights.sizes[2:], node.attrs))
    if node.op == "Int8Conv":
        image = Image(image.x, image.window, s.view(node.operands[2]), Int8Input.of(node))
    elif node.op == "LongConv":
        image = replace(image, int8=Int8Input.of(node))
    else:
        expr = _with_bias(node, expr)
    if is_depthwise(data, weights, node.attrs):
        return depthwise(s, image.x, weights, image.window, expr, image.fill)
    filters, group_channels = weights.sizes[:2]
    y = s.output(expr.output, (expr.output.size // filters, filters))
    is_plain = node.op == "Conv" and group_channels == data.sizes[-1]
    if is_plain and (
        outputs := conv_winograd.best_patch_size(weights, image.window, data.sizes[0])
    ):
        conv_winograd.convolve(s, image.x, weights, y, image.window, expr, outputs)
    else:
        conv_as_matmul(s, image, weights, y, expr)
    return y


def _goes_by_phases(node: Node) -> bool:
    x, weights = node.operands[:2]
    is_long = node.op == "LongConvTranspose"
    return (
        (is_int16_by_int8(node) if is_long else all_float32(replace(node, inputs=node.inputs[:3])))
        and x.rank <= 5
        and x.size > 0
        and weights.constant is not None
        and all(shape.constant for shape in filter(None, node.inputs[3:]))
        and node.attrs["group"] == 1
        and weights.sizes[1] >= MIN_FILTERS
        and math.prod(node.attrs["strides"] or ()) <= MAX_PHASES
    )


@schedule_rule(
    "ConvTranspose", "LongConvTranspose", when=_goes_by_phases, epilogue=True, any_types=True
)
def _conv_transpose(s: Scheduler, node: Node, expr: FusedExpr) -> View:
    """Launch one ordinary convolution for each phase of the stride, with that phase's taps."""
    assert node.attrs["channels_last"]
    (data, weights), expr = node.operands[:2], _with_bias(node, expr)
    filters, spatial, kernel = weights.sizes[1], data.sizes[1:-1], weights.sizes[2:]
    y = s.output(expr.output, (expr.output.size // filters, filters))
    x = s.reshape(s.pixels(s.view(data))[0], data.sizes)
    crops: Any = transposed_crops(spatial, kernel, node.input(3), node.attrs)
    axes = zip(spatial, window_settings(kernel, node.attrs), crops, strict=True)
    phases = [_phases(size, *setting[:3], *crop) for size, setting, crop in axes]
    int8 = Int8Input.of(node) if node.op == "LongConvTranspose" else None
    for chosen in product(*phases):
        taps, window, places = zip(*chosen, strict=True)
        conv_as_matmul(s, Image(x, window, int8=int8), _some_taps(weights, taps), y, expr, places)
    return y


def _phases(
    size: int, kernel: int, stride: int, dilation: int, cropped: int, output: int
) -> list[tuple[list[int], Span, Span]]:
    """For each phase along an axis: its taps, its window on the input, and its outputs' places."""
    found, cropped = [], int(cropped)
    for phase in range(stride if output >= stride else output):
        taps = [k for k in range(kernel)[::-1] if (phase + cropped - k * dilation) % stride == 0]
        before = (taps[0] * dilation - phase - cropped) // stride if taps else 0
        count, apart = ceil_div(output - phase, stride), dilation // math.gcd(dilation, stride)
        window = Span(size, len(taps), 1, apart, before, 0, count)
        found.append((taps, window, Span(output, 1, stride, before=-phase, output=count)))
    return found


def _some_taps(weights: Tensor, taps: Sequence[list[int]]) -> Tensor:
    """These taps of a transposed convolution's filter, as an ordinary convolution's filter."""
    assert weights.constant is not None
    channels, filters = weights.sizes[:2]
    cells: Any = (..., *np.ix_(*(np.array(each, np.intp) for each in taps)))
    key = f"{weights.constant.key} at the taps {taps}"
    constant = Constant(lambda: weights.data.swapaxes(0, 1)[cells], key)
    return Tensor("", weights.dtype, (filters, channels, *map(len, taps)), constant=constant)
