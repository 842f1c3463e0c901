"""Sums and resizes that read quantised data as it is stored."""

import math

from nnkit.compiler.schedule.elementwise import as_defines, fused_kernel
from nnkit.compiler.schedule.fused_expr import FusedExpr, c_type
from nnkit.compiler.schedule.scheduler import Scheduler, schedule_rule
from nnkit.graph.dtypes import INT8, INT16, UINT8
from nnkit.graph.model import Node
from nnkit.kernels.buffer import View
from nnkit.kernels.kernel import Kernel
from nnkit.ops.math.reduce import reduced_axes
from nnkit.support.arithmetic import ceil_div


@schedule_rule("CenteredSum", when=lambda node: True, epilogue=True, any_types=True)
def _centered_sum(s: Scheduler, node: Node, expr: FusedExpr) -> View:
    """Move the summed axes together, to the place of the last of them, and sum them as one."""
    x, zero = s.view(node.operands[0]), s.view(node.operands[-1])
    rank = len(x.shape)
    gone = reduced_axes(rank, node.input(1), node.attrs["noop_with_empty_axes"])
    after = range(gone[-1] + 1 if gone else 0, rank)
    before = [axis for axis in range(rank) if axis not in gone and axis not in after]
    rows, length, columns = (math.prod(x.shape[i] for i in part) for part in (before, gone, after))
    x = s.dense(x.transposed([*before, *gone, *after]))
    y = View.allocate(expr.output.type, expr.output.sizes)
    lanes = s.target.lanes_for(columns) if after else s.target.lanes
    kernel, arguments = fused_kernel(
        "centered_sum",
        expr,
        s.epilogue(expr, (rows, columns)),
        [s.reshape(y, (rows, columns))],
        LANES=lanes,
        ELEMENT=c_type(x.dtype),
        RESULT=c_type(y.dtype),
        ALONG_ROWS=not after,
    )
    cells = rows * ceil_div(columns, lanes)
    block = s.target.block(cells, 30 + length)
    sizes = {"rows": rows, "length": length, "columns": columns, "block_cells": block}
    s.launch(kernel, ceil_div(cells, block), {**arguments, **sizes, "x": x, "zero": zero, "y": y})
    return y


@schedule_rule("StoredBilinear", when=lambda node: node.operands[0].type in (INT8, UINT8, INT16))
def _stored_bilinear(s: Scheduler, node: Node) -> View:
    x, transform = s.dense(s.view(node.operands[0])), node.attrs["transform"]
    y = View.allocate(x.dtype, node.outputs[0].sizes)
    images, new_height, new_width, channels = y.shape
    lines = images * new_height
    block = s.target.block(lines, new_width * (10 + channels))
    arguments = {
        "x": x,
        "y": y,
        "height": x.shape[1],
        "width": x.shape[2],
        "new_height": new_height,
        "new_width": new_width,
        "channels": channels,
        "align_corners": int("align_corners" in transform),
        "half_pixel": int(transform == "half_pixel"),
        "lines": lines,
        "block_lines": block,
    }
    defines = as_defines(
        LANES=s.target.lanes_for(channels), ELEMENT=c_type(x.dtype), IN_FLOATS=x.dtype == UINT8
    )
    s.launch(Kernel("stored_bilinear", defines), ceil_div(lines, block), arguments)
    return y
