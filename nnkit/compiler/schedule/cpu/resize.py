"""Resize, as tables of taps along one axis or two."""

import math

from nnkit.compiler.schedule.cpu.reduce_softmax import by_rows
from nnkit.compiler.schedule.elementwise import fused_kernel
from nnkit.compiler.schedule.fused_expr import FusedExpr
from nnkit.compiler.schedule.scheduler import Scheduler, schedule_rule
from nnkit.graph.dtypes import FLOAT32
from nnkit.graph.model import Node
from nnkit.kernels.buffer import View
from nnkit.support.arithmetic import ceil_div


def _gives_float32(node: Node) -> bool:
    return node.outputs[0].type == FLOAT32


@schedule_rule("Resample", when=_gives_float32, epilogue=True)
def _resample(s: Scheduler, node: Node, expr: FusedExpr) -> View:
    x, indices, weights = (s.dense(s.view(operand)) for operand in node.operands)
    axis, (outputs, taps) = node.attrs["axis"] % len(x.shape), indices.shape
    tasks, sizes = by_rows(s, expr.output.size, math.prod(x.shape[axis + 1 :]), work=2 * taps)
    shape = sizes["rows"], sizes["columns"]
    y = s.output(expr.output, shape)
    operands, own = s.epilogue(expr, shape), [s.reshape(y, shape)]
    kernel, arguments = fused_kernel("resample", expr, operands, own, LANES=s.target.lanes)
    views = {"x": x, "indices": indices, "weights": weights, "y": y}
    table = {"size": x.shape[axis], "outputs": outputs, "taps": taps}
    s.launch(kernel, tasks, {**arguments, **sizes, **views, **table})
    return y


@schedule_rule("ResampleImage", when=_gives_float32, epilogue=True)
def _resample_image(s: Scheduler, node: Node, expr: FusedExpr) -> View:
    x, down, across, *weights = (s.dense(s.view(operand)) for operand in node.operands)
    axis, new_width, taps = node.attrs["axis"], across.shape[0], math.prod(across.shape[1:])
    columns = math.prod(x.shape[axis + 2 :])
    shape = expr.output.size // columns, columns
    y, lines = s.output(expr.output, shape), shape[0] // new_width
    operands, own = s.epilogue(expr, shape), [s.reshape(y, shape)]
    defines = {"LANES": s.target.lanes_for(columns), "TAPS": taps}
    kernel, arguments = fused_kernel("resample_image", expr, operands, own, **defines)
    block = s.target.block(lines, new_width * columns * (1 + taps))
    arguments |= {"x": x, "down": down, "across": across, "y": y}
    arguments["down_weights"], arguments["across_weights"] = weights or [s.zeros(1)] * 2
    arguments["height"], arguments["width"] = x.shape[axis : axis + 2]
    sizes = {"new_height": down.shape[0], "new_width": new_width, "columns": columns}
    s.launch(
        kernel, ceil_div(lines, block), {**arguments, **sizes, "lines": lines, "block_lines": block}
    )
    return y
