"""Convolution as a matrix product, on channels-last data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from nnkit.compiler.schedule.cpu.accumulator import Int8Input, matmul_defines
from nnkit.compiler.schedule.cpu.matmul import MatMulWeights, Tiling, multiply, packed_type
from nnkit.compiler.schedule.elementwise import fused_kernel, named
from nnkit.compiler.schedule.fused_expr import FusedExpr, c_type
from nnkit.compiler.schedule.scheduler import Scheduler
from nnkit.compiler.schedule.window import moving_axes, three_axes, window_table
from nnkit.graph.dtypes import Array
from nnkit.graph.tensor import Constant, Tensor
from nnkit.kernels.buffer import View
from nnkit.kernels.codegen import Kernel
from nnkit.ops.core.window import Span
from nnkit.support.arithmetic import ceil_div

SHORT_TAP = 16  # steps of the product's inner loop; fewer are not worth a tap's own set-up
MAX_PADDED = 4  # how many times larger an image may get when its padding is written out


@dataclass(frozen=True)
class Image:
    """A convolution's input."""

    x: View
    window: Sequence[Span]
    fill: View | None = None  # what the padding holds, if not zeros
    in_bytes: Int8Input | None = None

    @property
    def is_padded(self) -> bool:
        return any(span.before > 0 or span.overhang for span in self.window)


def conv_as_matmul(
    s: Scheduler,
    image: Image,
    weights: Tensor,
    y: View,
    expr: FusedExpr,
    phase: Sequence[Span] = (),
) -> None:
    """With a `phase`, the pixels go to the places in `y` that it taps."""
    channels = image.x.shape[-1]
    weights = _wider_groups(weights, channels, s.target.lanes)
    filters, depth, *kernel = weights.sizes
    groups = channels // depth if depth else 1
    rows = image.x.shape[0] * math.prod(span.output for span in image.window)
    tiling = Tiling.choose(
        s.target, rows, filters // groups, image.in_bytes.terms if image.in_bytes else 1
    )
    by_group = (y.size // filters, groups, filters // groups)
    operands = [view.moved(1, 0) for view in s.epilogue(expr, by_group)]
    result = s.reshape(y, by_group).moved(1, 0)
    is_pointwise = all(
        (span.output, span.kernel, span.stride, span.before) == (span.size, 1, 1, 0)
        for span in image.window
    )
    if is_pointwise and not phase:
        a = s.lines(image.x, (rows, groups, depth)).moved(1, 0)
        b = _filter(s, image, weights, tiling, groups, depth)
        return multiply(s, a, b, result, tiling, expr, operands, image.in_bytes)

    if not phase:
        window = moving_axes(image.window)
        shape = (image.x.shape[0], *(span.size for span in window), channels)
        image = replace(image, x=s.reshape(image.x, shape), window=window)
    side_by_side = groups == 1 and image.window[-1].dilation == 1 and 0 not in kernel
    if side_by_side and depth < SHORT_TAP * tiling.terms:
        image = _padded(s, image)
    (x, pixel_step), (*outer, last), run = s.pixels(image.x), image.window, depth
    if side_by_side and pixel_step == depth and not (last.before > 0 or last.overhang):
        last, run = replace(last, kernel=1), depth * last.kernel  # a line of taps is one run
    b = _filter(s, image, weights, tiling, groups, run)
    run += -run % tiling.terms
    defines = {
        **tiling.defines,
        **matmul_defines(x.dtype, b.view.dtype, expr, image.in_bytes),
        "PADDED": image.is_padded,
        "SCATTERED": bool(phase),
    }
    found, arguments = fused_kernel("convolution", expr, operands, [result, b.view], **defines)
    tasks, sizes = tiling.split(
        groups, depth * math.prod(kernel), depth * last.stride, len(expr.nodes)
    )
    fill = s.zeros(run)
    if image.fill and image.is_padded:
        fill = s.dense(image.fill.broadcast([run]))
    geometry = {
        "window": window_table([*outer, last]),
        "phase": window_table(phase),
        "pixel_step": pixel_step,
        "group_step": depth,
        "depth": run,
    }
    views = {"x": x, "fill": fill, "y": result, **b.arguments}
    return s.launch(found, tasks, {**arguments, **sizes, **views, **geometry})


def _wider_groups(weights: Tensor, channels: int, lanes: int) -> Tensor:
    """Neighbouring groups that fit one vector become one, with zeros between their channels."""
    filters, depth, *kernel = weights.sizes
    groups = channels // depth if depth else 1
    each = filters // groups
    joined = next((n for n in range(lanes // each, 1, -1) if groups % n == 0), 1)
    if joined == 1 or weights.constant is None:
        return weights

    def spread() -> Array:
        parts = weights.data.reshape(groups // joined, joined, each, depth, *kernel)
        whole = np.zeros((*parts.shape[:3], joined, depth, *kernel), weights.type)
        for n in range(joined):
            whole[:, n, :, n] = parts[:, n]
        return whole.reshape(shape)

    shape = (filters, joined * depth, *kernel)
    key = f"{weights.constant.key} with {groups} groups in {joined}s"
    return Tensor("", weights.dtype, shape, constant=Constant(spread, key))


def _filter(
    s: Scheduler, image: Image, weights: Tensor, tiling: Tiling, groups: int, run: int
) -> MatMulWeights:
    """As [group, tap and channel, filter]. The kernel reads `run` of those rows at a time."""
    filters, depth, *kernel = weights.sizes
    grouped = (groups, filters // groups, depth, *kernel)
    order = (0, *range(3, 3 + len(kernel)), 2, 1)
    shape = (groups, depth * math.prod(kernel), filters // groups)
    if not weights.constant:
        ordered = s.reshape(s.view(weights), grouped).transposed(order)
        return MatMulWeights.plain(s, s.reshape(ordered, shape), tiling)

    def data() -> Array:
        return weights.data.reshape(grouped).transpose(order)

    key = f"{weights.constant.key} as a filter"
    if image.in_bytes:
        return MatMulWeights.of_bytes(s, key, shape, data, tiling, run)
    return MatMulWeights.packed(s, key, shape, data, tiling, packed_type(image.x.dtype, weights))


def _padded(s: Scheduler, image: Image) -> Image:
    """A dense copy with the padding written out, where that is needed and does not cost much."""
    x, window = image.x, three_axes(image.window)
    whole = [replace(w, size=w.before + w.size + w.overhang, before=0, after=0) for w in window]
    shape = (x.shape[0], *(span.size for span in whole), x.shape[-1])
    is_needed = image.is_padded or not x.is_dense
    if not is_needed or math.prod(shape) > MAX_PADDED * x.size or min(w.before for w in window) < 0:
        return image
    y = View.allocate(x.dtype, shape)
    strides = (x.strides[0], *[0] * (5 - len(x.shape)), *x.strides[1:])
    in_bytes = image.in_bytes
    defines = {
        "LANES": 1,
        "ELEMENT": c_type(x.dtype),
        "FLIP": bool(in_bytes and in_bytes.flip),
        "DENSE_LINES": replace(x, shape=x.shape[-2:], strides=x.strides[-2:]).is_dense,
    }
    lines = math.prod(shape[:3])
    block = s.target.block(lines, math.prod(shape[3:]) * (1 if defines["DENSE_LINES"] else 8))
    borders = [
        Span(w.size, 1, before=w.before, output=full.size)
        for w, full in zip(window, whole, strict=True)
    ]
    arguments = {
        "x": x,
        "fill": image.fill or s.zeros(1),
        "y": y,
        "window": window_table(borders),
        "steps": list(strides),
        "channels": shape[-1],
        "lines": lines,
        "block_lines": block,
    }
    s.launch(Kernel("pad", named(**defines)), ceil_div(lines, block), arguments)
    return Image(y, whole, None, in_bytes and replace(in_bytes, flip=False))
