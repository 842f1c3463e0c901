"""Convolution and pooling on channels-last data."""

import math
from collections.abc import Sequence
from dataclasses import replace

from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor
from nnkit.graph.types import FLOAT32, integer_range
from nnkit.kernels.schedule import winograd
from nnkit.kernels.schedule.formula import Formula
from nnkit.kernels.schedule.geometry import window_table
from nnkit.kernels.schedule.products import (
    Tiling,
    Weights,
    has_plain_weights,
    multiply,
    packed_type,
)
from nnkit.kernels.schedule.scheduler import Scheduler, all_float32, method
from nnkit.kernels.schedule.strided import formula_kernel
from nnkit.kernels.schedule.terms import fits_int32_lanes, term_defines
from nnkit.kernels.views import View
from nnkit.ops.convolution import group_count
from nnkit.ops.pooling import pool_spans
from nnkit.ops.window import Span, spans

RUN = 4  # as in source/sliding.cl
FEW_CHANNELS = 8  # below this, a tap is too short a run for the product's inner loop


def _fits(node: Node) -> bool:
    """The layout pass makes these nodes channels-last before they are scheduled."""
    x = node.operands[0]
    if node.op == "ExactConv":
        return has_plain_weights(node) and x.rank <= 5
    pools_integers = node.op != "Conv" and fits_int32_lanes(x.type) and x.type != "uint32"
    return (all_float32(node) or pools_integers) and len(node.outputs) == 1 and x.rank <= 5


@method("Conv", "ExactConv", when=_fits, epilogue=True)
def _conv(s: Scheduler, node: Node, formula: Formula) -> View:
    assert node.attrs["channels_last"]
    data, weights, *bias = node.operands
    if bias:
        product = node.outputs[0].retyped()
        formula = Formula([Node("Add", [product, *bias], node.outputs), *formula.nodes], product)
    x, y = s.view(data), View.allocate(formula.output.type, formula.output.sizes)
    window = spans(data.sizes[1:-1], weights.sizes[2:], node.attrs)
    groups = group_count(data, weights, node.attrs)
    if groups > 1 and weights.sizes[1] == 1:
        _depthwise(s, x, weights, y, window, formula)
    elif (
        groups == 1
        and y.dtype == FLOAT32
        and (outputs := winograd.worthwhile(weights, window, x.shape[0]))
    ):
        winograd.convolve(s, s.dense(x), weights, y, window, formula, outputs)
    else:
        _as_product(s, x, weights, y, window, groups, formula)
    return y


def _as_product(
    s: Scheduler,
    x: View,
    weights: Tensor,
    y: View,
    window: list[Span],
    groups: int,
    formula: Formula,
) -> None:
    (filters, depth, *kernel), channels = weights.sizes, x.shape[-1]
    rows, columns, taps = y.size // filters, filters // groups, math.prod(kernel)
    tiling, shape = Tiling.choose(s.target, rows, columns), (groups, taps * depth, columns)
    grouped, order = (groups, columns, depth, *kernel), (0, *range(3, 3 + len(kernel)), 2, 1)
    if weights.constant:
        key, dtype = f"{weights.constant.key} as a filter", packed_type(x.dtype, weights)
        b = Weights.packed(
            s, key, shape, lambda: weights.data.reshape(grouped).transpose(order), tiling, dtype
        )
    else:
        ordered = s.reshape(s.view(weights), grouped).transposed(order)
        b = Weights.plain(s, s.reshape(ordered, shape), tiling)
    by_group = (rows, groups, columns)
    operands = [view.moved(1, 0) for view in s.epilogue(formula, by_group)]
    result = s.reshape(y, by_group).moved(1, 0)
    if all(span.output == span.size and span.kernel == span.stride == 1 for span in window):
        a = s.lines(x, (rows, groups, depth)).moved(1, 0)
        return multiply(s, a, b, result, tiling, formula, operands)
    last = window[-1]
    side_by_side = groups == 1 and last.dilation == 1
    if side_by_side and depth < FEW_CHANNELS:
        x, window = _padded(s, x, window)
        last = window[-1]
    if side_by_side and not (last.before or last.overhang):  # a row of taps is one run of memory
        window, depth = [*window[:-1], replace(last, kernel=1)], depth * last.kernel
    padded = any(span.before or span.overhang for span in window)
    defines = {**tiling.defines, **term_defines(x.dtype, b.view.dtype, y.dtype)}
    kernel_of, arguments = formula_kernel(
        "convolution", formula, operands, [result, b.view], PADDED=padded, **defines
    )
    tasks, sizes = tiling.split(groups, shape[1], weights.sizes[1] * last.stride)
    views = {"x": s.dense(x), "zeros": s.zeros(depth), "y": result, **b.arguments}
    geometry = {"window": window_table(window), "channels": channels, "depth": depth}
    return s.launch(kernel_of, tasks, {**arguments, **sizes, **views, **geometry})


def _padded(s: Scheduler, x: View, window: list[Span]) -> tuple[View, list[Span]]:
    """A copy of the input with its padding written out."""
    if not any(span.before or span.overhang for span in window):
        return x, window
    whole = [replace(w, size=w.before + w.size + w.overhang, before=0, after=0) for w in window]
    inner = result = View.allocate(FLOAT32, (x.shape[0], *(w.size for w in whole), x.shape[-1]))
    for axis, span in enumerate(window, 1):
        end = span.before + span.size
        for border in (range(span.before), range(end, end + span.overhang)):
            s.copy(s.zeros(1), inner.sliced(axis, border))
        inner = inner.sliced(axis, range(span.before, end))
    s.copy(x, inner)
    return result, whole


def _depthwise(
    s: Scheduler, x: View, weights: Tensor, y: View, window: list[Span], formula: Formula
) -> None:
    """With several filters to a channel, the channels are repeated first."""
    filters, channels = weights.sizes[0], x.shape[-1]
    each = s.reshape(x, (*x.shape, 1)).broadcast((*x.shape, filters // channels))
    x = s.reshape(each, (*x.shape[:-1], filters))
    if weights.constant:
        by_tap = Tensor.of(weights.data.reshape(filters, -1).T, FLOAT32)
        taps = s.constant(by_tap)
    else:
        taps = s.dense(s.reshape(s.view(weights), (filters, weights.size // filters)).moved(0, 1))
    _slide(s, x, taps, y, window, formula, "(sum) + (x) * (weight)", "0")


@method("MaxPool", "SumPool", when=_fits, epilogue=True)
def _pool(s: Scheduler, node: Node, formula: Formula) -> View:
    assert node.attrs["channels_last"]
    (x,), y = node.operands, View.allocate(formula.output.type, formula.output.sizes)
    lowest = "-INFINITY" if x.type == FLOAT32 else f"{integer_range(x.type)[0]}"
    how = ("GREATER_TERM(x, sum)", lowest) if node.op == "MaxPool" else ("(sum) + (x)", "0")
    _slide(s, s.view(x), None, y, pool_spans(x, node.attrs), formula, *how)
    return y


def _slide(
    s: Scheduler,
    x: View,
    weights: View | None,
    y: View,
    window: Sequence[Span],
    formula: Formula,
    combine: str,
    start: str,
) -> None:
    channels, width = y.shape[-1], window[-1].output
    shape = (y.size // channels, channels)
    taps = math.prod(span.kernel for span in window)
    defines = {
        "COMBINE(sum, x, weight)": f"({combine})",
        "START": start,
        **term_defines(x.dtype, (weights or x).dtype, y.dtype, taps),
    }
    kernel, arguments = formula_kernel(
        "sliding",
        formula,
        s.epilogue(formula, shape),
        [s.reshape(y, shape)],
        LANES=s.target.lanes,
        WEIGHTED=weights is not None,
        **defines,
    )
    runs = shape[0] // width * -(-width // RUN)
    block = s.target.block(runs, RUN * channels * taps)
    views = {"x": s.dense(x), "weights": weights or s.zeros(1), "y": y}
    sizes = {
        "window": window_table(window),
        "channels": channels,
        "runs": runs,
        "block_runs": block,
    }
    s.launch(kernel, -(-runs // block), {**arguments, **views, **sizes})
