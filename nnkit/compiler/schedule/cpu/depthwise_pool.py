"""Depthwise convolution and pooling, which share one sliding-window kernel."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nnkit.compiler.schedule.cpu.accumulator import accumulator_defines, fits_int32_lanes
from nnkit.compiler.schedule.cpu.reduce_softmax import reduce_middle
from nnkit.compiler.schedule.elementwise import fused_kernel
from nnkit.compiler.schedule.fused_expr import FusedExpr
from nnkit.compiler.schedule.scheduler import Scheduler, all_float32, schedule_rule
from nnkit.compiler.schedule.window import moving_axes, window_table
from nnkit.graph.dims import same_shape
from nnkit.graph.dtypes import FLOAT32, INT16, INT32, integer_range
from nnkit.graph.model import Node
from nnkit.graph.sizes.symint import larger, smaller, typical
from nnkit.graph.tensor import Tensor
from nnkit.kernels.buffer import View
from nnkit.ops.core.window import Span
from nnkit.ops.nn.pool import pool_spans
from nnkit.ops.quant.integer_matmul_conv import EXACT_TERMS
from nnkit.support.arithmetic import ceil_div

RUNS = (8, 7, 6, 4, 1)  # the pixels that share a line of weights
MAX_STRIDE = 3  # at which neighbouring pixels still share inputs


@dataclass(frozen=True)
class _Taps:
    """How a window's taps make its result. See `source/cpu/sliding.cl`."""

    combine: str
    start: str = "0"
    weights: View | None = None
    fill: View | None = None


def depthwise(
    s: Scheduler,
    x: View,
    weights: Tensor,
    window: Sequence[Span],
    expr: FusedExpr,
    fill: View | None = None,
) -> View:
    """Launch a depthwise convolution. With several filters a channel, the channels are repeated."""
    filters, channels = weights.sizes[0], x.shape[-1]
    each = s.reshape(x, (*x.shape, 1)).broadcast((*x.shape, filters // channels))
    x = s.reshape(each, (*x.shape[:-1], filters))
    shape = (weights.size // filters, filters)
    dtype, combine = FLOAT32, "(sum) + (x) * (weight)"
    if x.dtype == INT16:
        dtype, combine = INT32, "multiply_add_16(sum, x, weight)"
    if weights.constant:
        key = f"{weights.constant.key} by tap as {dtype}"
        taps = s.derived(
            key, dtype, shape, lambda to: np.copyto(to, weights.data.reshape(filters, -1).T)
        )
    else:
        taps = s.dense(s.reshape(s.view(weights), shape[::-1]).moved(0, 1))
    return _slide(s, x, window, expr, _Taps(combine, "0", taps, fill))


def _can_pool(node: Node) -> bool:
    """Whether a pool has a kernel. The layout pass makes such nodes channels-last."""
    x = node.operands[0]
    is_integer = fits_int32_lanes(x.type) and x.type != "uint32"
    return (all_float32(node) or is_integer) and len(node.outputs) == 1 and x.rank <= 5


@schedule_rule("MaxPool", "SumPool", "WideSumPool", when=_can_pool, epilogue=True, any_types=True)
def _pool(s: Scheduler, node: Node, expr: FusedExpr) -> View:
    assert node.attrs["channels_last"]
    (x,), is_max = node.operands, node.op == "MaxPool"
    window = pool_spans(x, node.attrs)
    is_global = all(
        same_shape((w.kernel, w.dilation, w.before, w.output), (w.size, 1, 0, 1)) for w in window
    )
    if is_global and expr.is_float32 and x.type == FLOAT32:
        shape = (x.sizes[0], math.prod(x.sizes[1:-1]), x.sizes[-1])
        op = "ReduceMax" if is_max else "ReduceSum"
        return reduce_middle(s, op, s.reshape(s.view(x), shape), expr)
    lowest = "-INFINITY" if x.type == FLOAT32 else f"{integer_range(x.type)[0]}"
    taps = _Taps("ACC_MAX(x, sum)", lowest) if is_max else _Taps("(sum) + (x)")
    return _slide(s, s.view(x), window, expr, taps)


def _slide(s: Scheduler, x: View, window: Sequence[Span], expr: FusedExpr, taps: _Taps) -> View:
    assert expr.value is not None
    window, channels = moving_axes(window), x.shape[-1]
    last, count = window[-1], math.prod(span.kernel for span in window)
    shape = (expr.output.size // channels, channels)
    y, (x, pixel_stride) = s.output(expr.output, shape), s.pixels(x)
    run = min(RUNS, key=lambda run: ceil_div(typical(last.output), run) * (run + 1.5))
    is_known = last.dilation == 1 and last.stride <= MAX_STRIDE
    is_known &= last.kernel + run + 2 <= min(s.target.registers, 20)
    # 8-bit values go through the float units, where their products are exact and cost least.
    in_floats = x.dtype == FLOAT32 or taps.fill is not None
    is_exact = expr.value.type == FLOAT32 or count <= EXACT_TERMS
    defines = {
        **accumulator_defines(x.dtype, (taps.weights or x).dtype, y.dtype, expr.value.type),
        "INTEGER_ACC": not (in_floats and is_exact),
        "COMBINE(sum, x, weight)": f"({taps.combine})",
        "START": taps.start,
        "LANES": s.target.lanes_for(channels),
        "WEIGHTED": taps.weights is not None,
        "FILLED": taps.fill is not None,
        "RUN": run,
        "TAPS": last.kernel if is_known else 0,
        "STRIDE": last.stride if is_known else 0,
        "VOLUME": len(window) == 3,
    }
    operands, own = s.epilogue(expr, shape), [s.reshape(y, shape)]
    kernel, arguments = fused_kernel("sliding", expr, operands, own, **defines)
    runs = shape[0] // last.output * ceil_div(last.output, run)
    block = s.target.block(runs, run * larger(channels, 8) * (count + len(expr.nodes)) // 3)
    unused = s.zeros(1)
    views = {"x": x, "weights": taps.weights or unused, "fill": taps.fill or unused, "y": y}
    sizes = {
        "window": window_table(window),
        "channels": channels,
        "pixel_stride": pixel_stride,
        "reach": smaller((run - 1) * last.stride + last.extent - 1, last.size),
        "runs": runs,
        "block_runs": block,
    }
    s.launch(kernel, ceil_div(runs, block), {**arguments, **views, **sizes})
    return y
