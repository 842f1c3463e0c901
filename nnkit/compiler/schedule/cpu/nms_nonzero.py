"""The kernels that select by the data: non-maximum suppression in all its forms, and NonZero."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnkit.compiler.schedule.elementwise import as_defines
from nnkit.compiler.schedule.fused_expr import c_type, is_encoded
from nnkit.compiler.schedule.scheduler import Scheduler, all_float32, schedule_rule
from nnkit.graph.dtypes import FLOAT32, INT64, is_integer
from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor
from nnkit.kernels.buffer import View
from nnkit.kernels.kernel import Kernel
from nnkit.ops.core.checks import first_operands, given
from nnkit.ops.nn.nms import DetectionSettings, iou_error, room_for, sigma_error
from nnkit.support.errors import RuleError

NON_ZERO_BLOCK = 8192  # elements for each task
BOX_FIELDS = 5  # floats in a box of `source/include/suppression.h`

_SIGNED_FLOATS = ("float16", "bfloat16", "float32", "float64")

# The steps that a GPU does in its own way: like `_join`, and like `_suppress`.
Join = Callable[[Scheduler, View, View, int, View], View]
Suppress = Callable[..., View]


def _dense(s: Scheduler, x: Tensor) -> View:
    return s.dense(s.view(x))


def allocate_outputs(node: Node) -> list[View]:
    return [View.allocate(y.type, y.sizes) for y in node.outputs]


def _join(s: Scheduler, entries: View, counts: View, room: int, total: View) -> View:
    """Join lists that start `room` entries apart, and write their whole length to `total`."""
    arguments = {"entries": entries, "counts": counts, "lists": counts.size, "room": room}
    s.launch(Kernel("join_lists", as_defines(LANES=1)), 1, {**arguments, "total": total})
    return entries


def _has_plain_zero(node: Node) -> bool:
    """Whether an element is zero just when all its bits are, but for a float's sign."""
    dtype = node.operands[0].type
    return dtype.kind in "biu" or dtype.name in _SIGNED_FLOATS


@schedule_rule("NonZeroPositions", when=_has_plain_zero)
def non_zero(
    s: Scheduler, node: Node, join: Join = _join, block: int = NON_ZERO_BLOCK
) -> list[View]:
    x, (positions, total) = _dense(s, node.operands[0]), allocate_outputs(node)
    bits, tasks = 8 * x.dtype.itemsize, x.size // block + 1
    mask = 2 ** (bits - 1 if x.dtype.name in _SIGNED_FLOATS else bits) - 1
    kernel = Kernel("non_zero", as_defines(LANES=1, ELEMENT=f"u{bits}", MASK=f"{mask:#x}UL"))
    counts = View.allocate(INT64, [tasks])
    views = {"x": x, "positions": positions, "counts": counts}
    s.launch(kernel, tasks, {**views, "size": x.size, "room": block})
    return [join(s, positions, counts, block, total), total]


def _has_c_types(node: Node) -> bool:
    """Whether its floats are float32, and its integers have a type in C."""
    types = [x.type for x in node.operands]
    return all(dtype == FLOAT32 or (is_integer(dtype) and not is_encoded(dtype)) for dtype in types)


def bad_iou(bits: int, _: int) -> RuleError:
    return iou_error(np.uint32(bits).view(FLOAT32))


def suppression_arguments(
    s: Scheduler, boxes: View, scores: View, limits: Sequence[Tensor], chosen: View
) -> dict[str, Any]:
    """What `suppress.cl` takes for [batch, class, box] scores, on a CPU and on a GPU.

    `chosen` is [line, room]. `limits` are the most boxes, and the IoU and score thresholds.
    """
    (_, classes, count), (lines, room) = scores.shape, chosen.shape
    by_line = s.reshape(scores, (lines, count))
    return {
        **dict(zip(("most", "iou_threshold", "score_threshold"), map(s.view, limits), strict=True)),
        "boxes": boxes,
        "scores": by_line,
        "keys": View.allocate(INT64, [lines, count]),
        "chosen": chosen,
        "lines": lines,
        "classes": classes,
        "count": count,
        "line_stride": by_line.strides[0],
        "box_stride": by_line.strides[1],
        "room": room,
    }


def _suppress(
    s: Scheduler, boxes: View, scores: View, limits: Sequence[Tensor], chosen: View, **defines: str
) -> View:
    """Launch `source/cpu/suppress.cl`, and return how many boxes each line has kept."""
    lines, room = chosen.shape
    counts = View.allocate(INT64, [lines])
    arguments = suppression_arguments(s, boxes, scores, limits, chosen)
    arguments["kept"] = View.allocate(FLOAT32, [lines, BOX_FIELDS, room + s.target.lanes])
    types = {"LIMIT": c_type(limits[0].type), "POSITION": "i64"}
    kernel = Kernel("suppress", as_defines(LANES=s.target.lanes, **types, **defines))
    s.launch(kernel, lines + 1, {**arguments, "counts": counts, "fault": s.add_check(bad_iou)})
    return counts


@schedule_rule("SuppressedPositions", when=_has_c_types)
def non_max_suppression(
    s: Scheduler, node: Node, suppress: Suppress = _suppress, join: Join = _join
) -> list[View]:
    boxes, scores = node.operands[:2]
    most, iou_threshold, least = map(given, first_operands(node.inputs, 5)[2:])
    positions, total = allocate_outputs(node)
    lines, room = math.prod(scores.sizes[:2]), room_for(scores.sizes[2], most)
    zero = Tensor.of(0, FLOAT32)
    counts = suppress(
        s,
        _dense(s, boxes),
        s.view(scores),
        [most or Tensor.of(0, INT64), iou_threshold or zero, least or zero],
        s.reshape(positions, (lines, room)),
        FORM="CENTER_AND_SIZE" if node.attrs["center_point_box"] else "ANY_CORNERS",
        PASSES="ABOVE" if least else "ANY_SCORE",
    )
    return [join(s, positions, counts, room, total), total]


@schedule_rule("circle.NonMaxSuppression", when=_has_c_types)
def _padded_suppression(s: Scheduler, node: Node) -> list[View]:
    boxes, scores, _, iou_threshold, score_threshold = node.operands[:5]
    (chosen, chosen_scores, total), count = allocate_outputs(node), scores.size
    arguments = {
        "boxes": _dense(s, boxes),
        "scores": _dense(s, scores),
        "iou_threshold": s.view(iou_threshold),
        "score_threshold": s.view(score_threshold),
        "sigma": s.view(node.input(5) or Tensor.of(0, FLOAT32)),
        "keys": View.allocate(INT64, [count]),
        "list": View.allocate(FLOAT32, [BOX_FIELDS, count + s.target.lanes]),
        "scratch": View.allocate(INT64, [count]),
        "chosen": chosen,
        "chosen_scores": chosen_scores,
        "total": total,
        "fault": s.add_check(lambda *_: sigma_error()),
        "count": count,
        "most": chosen.size,
    }
    defines = as_defines(LANES=s.target.lanes, POSITION="i32")
    s.launch(Kernel("suppress_padded", defines), 1, arguments)
    return [chosen, chosen_scores, total]


def _decode_boxes(s: Scheduler, node: Node, table: View, least: Tensor) -> tuple[View, View]:
    """The boxes' corners, and each one's best score in the [box, class] table."""
    (codes, _, anchors), settings = node.operands, node.attrs["settings"]
    count, classes = table.shape
    boxes, best = View.allocate(FLOAT32, [count, 4]), View.allocate(FLOAT32, [count, 1])
    scales = settings.y_scale, settings.x_scale, settings.h_scale, settings.w_scale
    block = s.target.block(count, 30 + classes)
    arguments = {
        "codes": _dense(s, codes),
        "scores": table,
        "anchors": _dense(s, anchors),
        "scales": s.view(Tensor.of(scales, FLOAT32)),
        "least": s.view(least),
        "boxes": boxes,
        "best": best,
        "count": count,
        "code_size": codes.sizes[2],
        "classes": classes,
        "box_stride": table.strides[0],
        "block_boxes": block,
    }
    kernel = Kernel("decode_boxes", as_defines(LANES=s.target.lanes_for(classes)))
    s.launch(kernel, count // block + 1, arguments)
    return boxes, best


@schedule_rule("circle.DetectionPostProcess", when=all_float32)
def detection_post_process(s: Scheduler, node: Node, suppress: Suppress = _suppress) -> list[View]:
    settings: DetectionSettings = node.attrs["settings"]
    scores, classes = _dense(s, node.operands[1]).at(0), settings.num_classes
    count, columns = scores.shape
    table = View(
        scores.buffer, FLOAT32, (count, classes), scores.strides, scores.offset + columns - classes
    )
    least = Tensor.of(settings.nms_score_threshold, FLOAT32)
    boxes, best = _decode_boxes(s, node, table, least)

    ranked, most = best, settings.max_detections
    if settings.use_regular_nms:
        ranked, most = table, min(settings.detections_per_class, most)
    limits = [Tensor.of(most, INT64), Tensor.of(settings.nms_iou_threshold, FLOAT32), least]
    lines, room = ranked.shape[1], room_for(count, limits[0])
    chosen = View.allocate(INT64, [lines, room])
    by_line = ranked.moved(0, 1).broadcast((1, lines, count))
    counts = suppress(s, boxes, by_line, limits, chosen, FORM="LOW_THEN_HIGH", PASSES="AT_LEAST")

    results = allocate_outputs(node)
    arguments = {
        **dict(zip(("y_boxes", "y_labels", "y_scores", "y_count"), results, strict=True)),
        "boxes": boxes,
        "scores": table,
        "chosen": chosen,
        "counts": counts,
        "taken": View.allocate(INT64, [lines]),
        "count": count,
        "classes": classes,
        "box_stride": columns,
        "room": room,
        "most": settings.max_detections,
        "rows_each": settings.max_classes_per_detection,
        "rows": settings.rows,
    }
    defines = as_defines(LANES=1, POSITION="i64", REGULAR=settings.use_regular_nms)
    s.launch(Kernel("list_detections", defines), 1, arguments)
    return results
