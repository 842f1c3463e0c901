"""Fused expressions and copies on strided views, with reads and writes coalesced."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnkit.compiler.schedule.elementwise import fused_kernel
from nnkit.compiler.schedule.fused_expr import FusedExpr, c_type
from nnkit.compiler.schedule.scheduler import Scheduler
from nnkit.graph.model import Node
from nnkit.graph.sizes.symint import surely, typical
from nnkit.graph.tensor import Tensor
from nnkit.kernels.buffer import Axis, View, merged_axes
from nnkit.support.arithmetic import ceil_div

SQUARE = 32  # the side of a transposed tile
SQUARE_ITEMS = 256
MIN_SIDE = 8  # along a shorter axis, the cache does as well as a tile
MAX_ELEMENTS = 4  # for one work-item
WARP = 64  # no GPU runs more work-items than this in step


def elementwise(s: Scheduler, expr: FusedExpr, operands: Sequence[View], y: View) -> None:
    views = [*operands, y]
    axes = merged_axes(y.shape, [view.strides for view in views])
    if transposed := _transposed(axes):
        stage, down = transposed
        order = [*axes[:down], *axes[down + 1 : -1], axes[down], axes[-1]]
        _in_squares(s, expr, _along(order, views), stage)
        return
    *operands, y = _along([(1, (0,) * len(views))] * (2 - len(axes)) + axes, views)
    kernel, arguments = fused_kernel(
        "gpu/elementwise",
        expr,
        operands,
        [y],
        LANES=1,
        RESULT=c_type(y.dtype),
        AXES=min(max(len(axes), 1), 3),
    )
    each = min(max(typical(y.size) // (s.target.workers * MAX_ELEMENTS), 1), MAX_ELEMENTS)
    tasks = ceil_div(y.size, each * WARP) * WARP
    sizes = {"size": y.size, "rows": y.shape[-2], "columns": y.shape[-1], "apart": tasks}
    s.launch(kernel, tasks, {**arguments, **sizes, "y": y})


def _along(axes: Sequence[Axis], views: Sequence[View]) -> list[View]:
    shape = tuple(size for size, _ in axes)
    by_view = zip(*(strides for _, strides in axes), strict=True)
    return [
        replace(v, shape=shape, strides=strides) for v, strides in zip(views, by_view, strict=True)
    ]


def _transposed(axes: Sequence[Axis]) -> tuple[int, int] | None:
    """An operand that is contiguous along another axis than the result's last, and that axis."""
    if not axes or typical(axes[-1][0]) < MIN_SIDE:
        return None
    for operand, step in enumerate(axes[-1][1][:-1]):
        for axis, (size, strides) in enumerate(axes[:-1]):
            is_contiguous = surely(strides[operand] == 1)
            if abs(typical(step)) > 1 and is_contiguous and typical(size) >= MIN_SIDE:
                return operand, axis
    return None


def _in_squares(s: Scheduler, expr: FusedExpr, views: Sequence[View], stage: int) -> None:
    *operands, y = views
    element = str(c_type(operands[stage].dtype))
    defines = {"RESULT": c_type(y.dtype), "ELEMENT": element, "STAGE": stage, "SQUARE": SQUARE}
    kernel, arguments = fused_kernel("gpu/transpose", expr, operands, [y], LANES=1, **defines)
    access = (*kernel.operands[:stage], (element, "STAGED"), *kernel.operands[stage + 1 :])
    *outer, rows, columns = y.shape
    tasks = math.prod(outer) * ceil_div(rows, SQUARE) * ceil_div(columns, SQUARE)
    arguments |= {"y": y, "rows": rows, "columns": columns}
    s.launch(kernel._replace(operands=access), tasks, arguments, SQUARE_ITEMS)


def copy(s: Scheduler, source: View, y: View) -> None:
    """As unsigned integers, which no device flushes to zero."""
    bits = Tensor("", np.dtype(f"u{y.dtype.itemsize}"), y.shape)
    source, y = (replace(view, dtype=bits.type) for view in (source, y))
    elementwise(s, FusedExpr([Node("Cast", [bits], [bits.retyped()])]), [source], y)
