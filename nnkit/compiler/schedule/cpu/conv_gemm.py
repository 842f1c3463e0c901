"""Convolution as an implicit matmul, on channels-last data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from nnkit.compiler.schedule.cpu.accumulator import Int8Input, matmul_defines
from nnkit.compiler.schedule.cpu.matmul import MatMulWeights, Tiling, multiply, packed_type
from nnkit.compiler.schedule.elementwise import as_defines, fused_kernel
from nnkit.compiler.schedule.fused_expr import FusedExpr, c_type
from nnkit.compiler.schedule.scheduler import Scheduler
from nnkit.compiler.schedule.window import moving_axes, three_axes, window_table
from nnkit.graph.dtypes import Array
from nnkit.graph.sizes.symint import surely, typical
from nnkit.graph.tensor import Constant, Tensor
from nnkit.kernels.buffer import View
from nnkit.kernels.kernel import Kernel
from nnkit.ops.core.window import Span
from nnkit.support.arithmetic import ceil_div, round_up

SHORT_TAP = 16  # steps of the matmul's inner loop; fewer are not worth a tap's own set-up
MAX_PADDED = 4  # how many times larger an image may get when its padding is written out


@dataclass(frozen=True)
class Image:
    """A convolution's input."""

    x: View
    window: Sequence[Span]
    fill: View | None = None  # what the padding holds, if not zeros
    int8: Int8Input | None = None

    @property
    def is_padded(self) -> bool:
        return any(span.is_padded for span in self.window)


def conv_as_matmul(
    s: Scheduler,
    image: Image,
    weights: Tensor,
    y: View,
    expr: FusedExpr,
    phase: Sequence[Span] = (),
) -> None:
    """Launch a convolution into `y`.

    A `phase` of a transposed convolution says where in `y` each of its pixels goes.
    """
    channels = image.x.shape[-1]
    weights = _wider_groups(weights, channels, s.target.lanes)
    filters, group_channels, *kernel = weights.sizes
    groups = channels // group_channels if group_channels else 1
    rows = image.x.shape[0] * math.prod(span.output for span in image.window)
    tiling = Tiling.choose(
        s.target,
        rows,
        filters // groups,
        weights.size // filters,
        image.int8.k_per_step if image.int8 else 1,
    )
    by_group = (y.size // filters, groups, filters // groups)
    operands = [view.moved(1, 0) for view in s.epilogue(expr, by_group)]
    result = s.reshape(y, by_group).moved(1, 0)
    if all(span.is_pointwise for span in image.window) and not phase:
        a = s.lines(image.x, (rows, groups, group_channels)).moved(1, 0)
        b = _filter(s, image, weights, tiling, groups, group_channels)
        return multiply(s, a, b, result, tiling, expr, operands, image.int8)

    if not phase:
        window = moving_axes(image.window)
        shape = (image.x.shape[0], *(span.size for span in window), channels)
        image = replace(image, x=s.reshape(image.x, shape), window=window)
    side_by_side = groups == 1 and image.window[-1].dilation == 1 and 0 not in kernel
    if side_by_side and group_channels < SHORT_TAP * tiling.k_per_step:
        image = _padded(s, image)
    (x, pixel_stride), (*outer, last), run = s.pixels(image.x), image.window, group_channels
    if side_by_side and surely(pixel_stride == group_channels) and not last.is_padded:
        last, run = (
            replace(last, kernel=1),
            group_channels * last.kernel,
        )  # a line of taps is one run
    b = _filter(s, image, weights, tiling, groups, run)
    run = round_up(run, tiling.k_per_step)
    defines = {
        **tiling.defines,
        **matmul_defines(x.dtype, b.view, expr, image.int8),
        "PADDED": image.is_padded,
        "SCATTERED": bool(phase),
    }
    found, arguments = fused_kernel("convolution", expr, operands, [result, b.view], **defines)
    tasks, sizes = tiling.split(
        groups, group_channels * math.prod(kernel), group_channels * last.stride, len(expr.nodes)
    )
    fill = s.zeros(run)
    if image.fill and image.is_padded:
        fill = s.dense(image.fill.broadcast([run]))
    geometry = {
        "window": window_table([*outer, last]),
        "phase": window_table(phase),
        "pixel_stride": pixel_stride,
        "group_stride": group_channels,
        "k_size": run,
    }
    views = {"x": x, "fill": fill, "y": result, **b.arguments}
    return s.launch(found, tasks, {**arguments, **sizes, **views, **geometry})


def _wider_groups(weights: Tensor, channels: int, lanes: int) -> Tensor:
    """Merge neighbouring groups that together fit one vector, with zeros between their channels."""
    filters, group_channels, *kernel = weights.sizes
    groups = channels // group_channels if group_channels else 1
    each = filters // groups
    joined = next((n for n in range(lanes // each, 1, -1) if groups % n == 0), 1)
    if joined == 1 or weights.constant is None:
        return weights

    def spread() -> Array:
        parts = weights.data.reshape(groups // joined, joined, each, group_channels, *kernel)
        merged = np.zeros((*parts.shape[:3], joined, group_channels, *kernel), weights.type)
        for n in range(joined):
            merged[:, n, :, n] = parts[:, n]
        return merged.reshape(shape)

    shape = (filters, joined * group_channels, *kernel)
    key = f"{weights.constant.key} with {groups} groups in {joined}s"
    return Tensor("", weights.dtype, shape, constant=Constant(spread, key))


def _filter(
    s: Scheduler, image: Image, weights: Tensor, tiling: Tiling, groups: int, run: int
) -> MatMulWeights:
    """The weights as [group, tap and channel, filter]. The kernel reads `run` rows at a time."""
    filters, group_channels, *kernel = weights.sizes
    grouped = (groups, filters // groups, group_channels, *kernel)
    order = (0, *range(3, 3 + len(kernel)), 2, 1)
    shape = (groups, group_channels * math.prod(kernel), filters // groups)
    if not weights.constant:
        ordered = s.reshape(s.view(weights), grouped).transposed(order)
        return MatMulWeights.plain(s, s.reshape(ordered, shape), tiling)

    def data() -> Array:
        return weights.data.reshape(grouped).transpose(order)

    key = f"{weights.constant.key} as a filter"
    if image.int8:
        return MatMulWeights.packed_int8(s, key, shape, data, tiling, run)
    return MatMulWeights.packed(s, key, shape, data, tiling, packed_type(image.x.dtype, weights))


def _padded(s: Scheduler, image: Image) -> Image:
    """Copy the image with its padding written out, where that is needed and does not cost much."""
    x, window = image.x, three_axes(image.window)
    padded = [replace(w, size=w.before + w.size + w.overhang, before=0, after=0) for w in window]
    shape = (x.shape[0], *(span.size for span in padded), x.shape[-1])
    is_needed = image.is_padded or not x.is_dense
    is_cheap = typical(math.prod(shape)) <= MAX_PADDED * typical(x.size)
    if not (is_needed and is_cheap and all(w.before >= 0 for w in window)):
        return image
    y = View.allocate(x.dtype, shape)
    strides = (x.strides[0], *[0] * (5 - len(x.shape)), *x.strides[1:])
    int8 = image.int8
    defines = {
        "LANES": 1,
        "ELEMENT": c_type(x.dtype),
        "FLIP": bool(int8 and int8.flip),
        "DENSE_LINES": replace(x, shape=x.shape[-2:], strides=x.strides[-2:]).is_dense,
    }
    lines = math.prod(shape[:3])
    block = s.target.block(lines, math.prod(shape[3:]) * (1 if defines["DENSE_LINES"] else 8))
    borders = [
        Span(w.size, 1, before=w.before, output=full.size)
        for w, full in zip(window, padded, strict=True)
    ]
    arguments = {
        "x": x,
        "fill": image.fill or s.zeros(1),
        "y": y,
        "window": window_table(borders),
        "strides": list(strides),
        "channels": shape[-1],
        "lines": lines,
        "block_lines": block,
    }
    s.launch(Kernel("pad", as_defines(**defines)), ceil_div(lines, block), arguments)
    return Image(y, padded, None, int8 and replace(int8, flip=False))
