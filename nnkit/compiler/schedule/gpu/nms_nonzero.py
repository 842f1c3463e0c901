"""Non-maximum suppression and NonZero: the CPU's rules, with their serial steps replaced."""

from collections.abc import Sequence
from typing import Any

from nnkit.compiler.schedule.cpu import nms_nonzero as cpu
from nnkit.compiler.schedule.elementwise import as_defines
from nnkit.compiler.schedule.fused_expr import FusedExpr, c_type
from nnkit.compiler.schedule.gpu.running_totals import scan
from nnkit.compiler.schedule.gpu.scheduler import gpu_rule
from nnkit.compiler.schedule.gpu.workgroup import ITEMS, Teams, serial_spans
from nnkit.compiler.schedule.scheduler import Scheduler
from nnkit.graph.dtypes import FLOAT32, INT64
from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor
from nnkit.kernels.buffer import View
from nnkit.kernels.kernel import Kernel
from nnkit.ops.nn.nms import sigma_error
from nnkit.support.arithmetic import ceil_div

NON_ZERO_BLOCK = 64  # elements for each work-item


def _join(s: Scheduler, entries: View, counts: View, room: int, total: View) -> View:
    ends, joined = View.allocate(INT64, counts.shape), View.allocate(INT64, entries.shape)
    line = (1, counts.size, 1)
    scan(s, "CumSum", s.reshape(counts, line), s.reshape(ends, line))
    views = {"entries": entries, "counts": counts, "ends": ends, "joined": joined, "total": total}
    sizes = {"lists": counts.size, "room": room, "size": entries.size}
    s.launch(Kernel("gpu/join_lists", as_defines(LANES=1)), entries.size + 1, {**views, **sizes})
    return joined


def _launch_steps(s: Scheduler, arguments: dict[str, Any], **defines: object) -> None:
    """Launch `source/gpu/suppress.cl` as often as its steps need."""
    types = {
        "LIMIT": c_type(arguments["most"].dtype),
        "POSITION": c_type(arguments["chosen"].dtype),
    }
    kernel = Kernel("gpu/suppress", as_defines(**Teams(ITEMS, True).defines, **types, **defines))
    for first, end in serial_spans(arguments["room"], ceil_div(arguments["count"], ITEMS)):
        s.launch(kernel, arguments["lines"] + 1, {**arguments, "first": first, "end": end}, ITEMS)


def _suppress(
    s: Scheduler, boxes: View, scores: View, limits: Sequence[Tensor], chosen: View, **defines: str
) -> View:
    counts = View.allocate(INT64, chosen.shape[:1])
    arguments = cpu.suppression_arguments(s, boxes, scores, limits, chosen)
    arguments |= {"counts": counts, "fault": s.add_check(cpu.bad_iou)}
    unread = dict.fromkeys(("sigma", "chosen_scores"), boxes)
    _launch_steps(s, arguments | unread, PADDED=False, **defines)
    return counts


@gpu_rule("NonZeroPositions")
def _non_zero(s: Scheduler, node: Node, _: FusedExpr) -> list[View]:
    return cpu.non_zero(s, node, _join, NON_ZERO_BLOCK)


@gpu_rule("SuppressedPositions")
def _non_max_suppression(s: Scheduler, node: Node, _: FusedExpr) -> list[View]:
    return cpu.non_max_suppression(s, node, _suppress, _join)


@gpu_rule("circle.DetectionPostProcess")
def _detection_post_process(s: Scheduler, node: Node, _: FusedExpr) -> list[View]:
    return cpu.detection_post_process(s, node, _suppress)


@gpu_rule("circle.NonMaxSuppression")
def _padded_suppression(s: Scheduler, node: Node, _: FusedExpr) -> list[View]:
    boxes, scores = (s.dense(s.view(x)) for x in node.operands[:2])
    chosen, chosen_scores, total = cpu.allocate_outputs(node)
    line, room = s.reshape(scores, (1, 1, scores.size)), s.reshape(chosen, (1, chosen.size))
    arguments = cpu.suppression_arguments(s, boxes, line, node.operands[2:5], room)
    arguments |= {
        "sigma": s.view(node.input(5) or Tensor.of(0, FLOAT32)),
        "chosen_scores": chosen_scores,
        "counts": total,
        "fault": s.add_check(lambda *_: sigma_error()),
    }
    _launch_steps(s, arguments, PADDED=True, FORM="ANY_CORNERS", PASSES="ABOVE")
    return [chosen, chosen_scores, total]
