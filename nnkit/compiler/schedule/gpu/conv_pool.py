"""Convolution and pooling on channels-last data."""

import math
from collections.abc import Sequence

import numpy as np

from nnkit.compiler.schedule.elementwise import fused_kernel
from nnkit.compiler.schedule.fused_expr import FusedExpr
from nnkit.compiler.schedule.gpu.matmul import (
    GpuWeights,
    accumulator_defines,
    multiply,
    window_arguments,
)
from nnkit.compiler.schedule.gpu.scheduler import gpu_rule
from nnkit.compiler.schedule.gpu.workgroup import ITEMS, Teams
from nnkit.compiler.schedule.scheduler import Scheduler
from nnkit.graph.dtypes import FLOAT32, integer_range
from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor
from nnkit.kernels.buffer import View
from nnkit.ops.core.window import Span, spans
from nnkit.ops.nn.conv import group_count
from nnkit.ops.nn.pool import pool_spans

SHORT_WINDOW = 16  # taps along the last axis that one work-item takes alone


@gpu_rule("Conv", "ExactConv")
def _conv(s: Scheduler, node: Node, expr: FusedExpr) -> View:
    assert node.attrs["channels_last"]
    data, weights, *bias = node.operands
    if bias:
        sums = node.outputs[0].retyped()
        expr = FusedExpr([Node("Add", [sums, *bias], node.outputs), *expr.nodes], sums)
    filters, group_channels, *kernel = weights.sizes
    window = spans(data.sizes[1:-1], kernel, node.attrs)
    groups, by_tap = group_count(data, weights, node.attrs), _by_tap(s, weights)
    if groups > 1 and group_channels == 1:
        return _slide(s, node, by_tap, window, expr)
    y = s.output(expr.output)
    by_group = (y.size // filters, groups, filters // groups)
    a = s.lines(s.view(data), (math.prod(data.sizes[:-1]), groups, group_channels))
    b = s.reshape(by_tap, (math.prod(kernel) * group_channels, *by_group[1:]))
    a, b, result, *operands = (
        view.moved(1, 0) for view in (a, b, s.reshape(y, by_group), *s.epilogue(expr, by_group))
    )
    if all(span.is_pointwise for span in window):
        window = []
    multiply(s, node, a, GpuWeights(b), result, expr, operands, window)
    return y


def _by_tap(s: Scheduler, weights: Tensor) -> View:
    """Reorder [filter, channel, taps...] weights as a dense [taps..., channel, filter]."""
    order = (*range(2, weights.rank), 1, 0)
    if weights.constant is None:
        return s.dense(s.view(weights).transposed(order))
    return s.derived(
        f"{weights.constant.key} by tap",
        weights.type,
        [weights.sizes[axis] for axis in order],
        lambda to: np.copyto(to, weights.data.transpose(order)),
    )


@gpu_rule("MaxPool", "SumPool")
def _pool(s: Scheduler, node: Node, expr: FusedExpr) -> View:
    assert node.attrs["channels_last"]
    return _slide(s, node, None, pool_spans(node.operands[0], node.attrs), expr)


def _slide(
    s: Scheduler, node: Node, weights: View | None, window: Sequence[Span], expr: FusedExpr
) -> View:
    x, y = s.dense(s.view(node.operands[0])), s.output(expr.output)
    channels, taps = y.shape[-1], window[-1].kernel
    teams = Teams.choose(s.target, y.size, taps if taps > SHORT_WINDOW else 1, adjacent=False)
    defines = accumulator_defines(node, x.dtype, (weights or x).dtype, y.dtype) | teams.defines
    defines |= {"WEIGHTED": weights is not None, "COMBINE": "added", "START": 0}
    if node.op == "MaxPool":
        lowest = "-INFINITY" if x.dtype == FLOAT32 else integer_range(x.dtype)[0]
        defines |= {"COMBINE": "MAXIMUM", "START": lowest}
    shape = (y.size // channels, channels)
    operands, own = s.epilogue(expr, shape), [s.reshape(y, shape)]
    kernel, arguments = fused_kernel("gpu/sliding", expr, operands, own, **defines)
    arguments |= {"x": x, "weights": weights or x, "y": y, "window": window_arguments(window)}
    sizes = {"cells": y.size, "channels": channels, "repeats": channels // x.shape[-1]}
    s.launch(kernel, teams.tasks(y.size), {**arguments, **sizes}, ITEMS)
    return y
