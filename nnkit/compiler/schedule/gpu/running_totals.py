"""CumSum and its like, as a parallel scan. See `source/gpu/cumulate.cl`."""

from nnkit.compiler.schedule.cpu.argmax_topk_cumsum import RUNNING_TOTALS, as_lines, running_axis
from nnkit.compiler.schedule.elementwise import as_defines
from nnkit.compiler.schedule.fused_expr import FusedExpr, c_type
from nnkit.compiler.schedule.gpu.scheduler import gpu_rule
from nnkit.compiler.schedule.gpu.workgroup import serial_spans
from nnkit.compiler.schedule.scheduler import Scheduler
from nnkit.graph.dtypes import FLOAT32
from nnkit.graph.model import Node
from nnkit.graph.sizes.symint import is_dynamic, larger
from nnkit.kernels.buffer import View
from nnkit.kernels.kernel import Kernel
from nnkit.support.arithmetic import ceil_div

PIECE = 64  # elements of a line for one work-item
MIN_DYNAMIC_LENGTH = PIECE**3  # a dynamic length gets the levels for this, so that few plans do


@gpu_rule(*RUNNING_TOTALS)
def _cumulate(s: Scheduler, node: Node, expr: FusedExpr) -> View:
    result, exclusive = s.output(expr.output), bool(node.attrs.get("exclusive"))
    x, y = (as_lines(s, view, running_axis(node)) for view in (s.view(node.operands[0]), result))
    length = x.shape[1]
    if node.attrs.get("reverse"):
        x, y = (view.sliced(1, length - 1, length, -1) for view in (x, y))
    if node.op == "CumProd" and x.dtype == FLOAT32:
        # A piece's own product may overflow where the running one does not, so this goes in order.
        before = None
        for first, end in serial_spans(length):
            source, target = (view.sliced(1, first, end - first) for view in (x, y))
            before = _launch(s, node.op, source, 1, before, target, exclusive)
    else:
        scan(s, node.op, x, y, exclusive)
    return result


def scan(s: Scheduler, op: str, x: View, y: View, exclusive: bool = False, level: int = 1) -> None:
    """Write into y the running totals of x, along the middle of three axes.

    A long line is cut into pieces. Their totals are scanned first, which gives each one its start.
    """
    length, before = x.shape[1], None
    covered = (
        larger(length, MIN_DYNAMIC_LENGTH // PIECE ** (level - 1)) if is_dynamic(length) else length
    )
    pieces = ceil_div(length, PIECE) if covered > PIECE else 1
    if covered > PIECE:
        totals = _launch(s, op, x, pieces)
        before = View.allocate(x.dtype, totals.shape)
        scan(s, op, totals, before, exclusive=True, level=level + 1)
    _launch(s, op, x, pieces, before, y, exclusive)


def _launch(
    s: Scheduler,
    op: str,
    x: View,
    pieces: int,
    before: View | None = None,
    y: View | None = None,
    exclusive: bool = False,
) -> View:
    """Go along each piece from its entry in `before`, and return the totals at their ends."""
    (rows, length, columns), (combine, start) = x.shape, RUNNING_TOTALS[op]
    totals = View.allocate(x.dtype, (rows, pieces, columns))
    arguments = {
        "x": x,
        "before": before or x,
        "y": y or totals,
        "totals": totals,
        "strides": list(x.strides),
        "y_strides": list((y or totals).strides),
        "length": length,
        "columns": columns,
        "piece": ceil_div(length, larger(pieces, 1)),
        "pieces": pieces,
        "continues": int(before is not None),
        "writes": int(y is not None),
        "exclusive": int(exclusive),
    }
    defines = as_defines(LANES=1, ELEMENT=c_type(x.dtype), COMBINE=combine, START=start)
    s.launch(Kernel("gpu/cumulate", defines), totals.size, arguments)
    return totals
