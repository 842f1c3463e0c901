"""ArgMax, TopK and CumSum: the kernels that go along one axis in order."""

import math
from typing import Any

from nnkit.compiler.schedule.elementwise import as_defines
from nnkit.compiler.schedule.fused_expr import c_type
from nnkit.compiler.schedule.scheduler import Scheduler, schedule_rule
from nnkit.graph.dtypes import FLOAT32, INT64
from nnkit.graph.model import Node
from nnkit.kernels.buffer import View
from nnkit.kernels.kernel import Kernel
from nnkit.support.arithmetic import ceil_div

RUNNING_TOTALS = {
    "CumSum": ("SUM", "0"),
    "CumProd": ("PRODUCT", "1"),
    "LogCumSumExp": ("log_add_exp", "-INFINITY"),
}


def has_c_arithmetic(node: Node) -> bool:
    dtype = node.operands[0].type
    return dtype == FLOAT32 or dtype.kind in "iu"


def as_lines(s: Scheduler, x: View, axis: int) -> View:
    """The view as [row][length][column], where the length is that of the axis."""
    axis %= len(x.shape)
    return s.reshape(x, (math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])))


def running_axis(node: Node) -> int:
    return int(node.attrs["axis"] if "axis" in node.attrs else node.operands[1].ints()[0])


def _along(
    s: Scheduler, node: Node, axis: int, name: str, arguments: dict[str, Any], **defines: object
) -> View:
    """Launch the kernel `name` on each line along an axis. See `source/include/lines.h`."""
    y = View.allocate(node.outputs[0].type, node.outputs[0].sizes)
    x = as_lines(s, s.view(node.operands[0]), axis)
    rows, length, columns = x.shape
    lines = rows * columns
    block = s.target.block(lines, 20 + 4 * length)
    sizes = {"lines": lines, "length": length, "columns": columns, "block_lines": block}
    kernel = Kernel(name, as_defines(LANES=1, ELEMENT=c_type(x.dtype), **defines))
    s.launch(
        kernel,
        ceil_div(lines, block),
        {**arguments, **sizes, "x": x, "y": y, "strides": [*x.strides]},
    )
    return y


@schedule_rule("ArgMax", "ArgMin", when=has_c_arithmetic)
def _extremum(s: Scheduler, node: Node) -> View:
    arguments = {"last": node.attrs["select_last_index"]}
    return _along(s, node, node.attrs["axis"], "extremum", arguments, LARGEST=node.op == "ArgMax")


@schedule_rule("TopK", when=has_c_arithmetic)
def _top_k(s: Scheduler, node: Node) -> list[View]:
    positions, axis = View.allocate(INT64, node.outputs[0].sizes), node.attrs["axis"]
    arguments = {"positions": positions, "count": positions.shape[axis]}
    values = _along(s, node, axis, "top", arguments, LARGEST=bool(node.attrs["largest"]))
    return [values, positions][: len(node.outputs)]


@schedule_rule(*RUNNING_TOTALS, when=has_c_arithmetic)
def _cumulate(s: Scheduler, node: Node) -> View:
    arguments = {name: node.attrs.get(name, 0) for name in ("exclusive", "reverse")}
    combine, start = RUNNING_TOTALS[node.op]
    return _along(s, node, running_axis(node), "cumulate", arguments, COMBINE=combine, START=start)
