"""Export Circle's non-maximum suppression, whose results are padded to a fixed length."""

import numpy as np

from nnkit.formats.onnx.exporter.exporter import OnnxExporter
from nnkit.formats.onnx.exporter.registry import rewrites
from nnkit.formats.onnx.exporter.shape_math import Numbers, concat, numbers
from nnkit.graph.dtypes import FLOAT32, INT32
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.tracer import Tracer
from nnkit.ops.math.elementwise import affine
from nnkit.ops.nn.nms import DetectionSettings


def _area(t: Tracer, low: Tensor, high: Tensor) -> Tensor:
    return t.op("ReduceProd", t.op("Relu", t.op("Sub", high, low)), t.ints([-1]), keepdims=0)


@rewrites("circle.NonMaxSuppression")
def _circle_non_max_suppression(
    e: OnnxExporter, boxes: Tensor, scores: Tensor, most: Tensor, *limits: Tensor | None
) -> list[Tensor]:
    """Pick one box a step. ONNX's operator keeps an overlap at the limit, and is never soft."""
    iou_limit, floor, *sigma = (e.reshape(x, ()) for x in limits if x is not None)
    corners = e.split(boxes, 1, 2)
    low, high = e.op("Min", *corners), e.op("Max", *corners)
    areas, zero, gone = _area(e, low, high), e.like(0, scores), e.like(-np.inf, scores)
    places = Numbers(e, e.op("Size", scores)).positions().tensor

    def step(t: Tracer, current: Tensor, _: Tensor) -> list[Tensor]:
        current = t.op("Where", t.op("Greater", current, floor), current, gone)
        best = t.op("ArgMax", current, keepdims=0)
        score, own_low, own_high, own = (
            t.op("Gather", x, best) for x in (current, low, high, areas)
        )
        shared = _area(t, t.op("Max", low, own_low), t.op("Min", high, own_high))
        overlaps = t.op("Div", shared, t.op("Sub", t.op("Add", own, areas), shared))
        overlaps = t.op("Where", t.op("Greater", shared, zero), overlaps, zero)
        for spread in sigma:
            rate = t.op("Where", t.op("Greater", spread, zero), t.op("Reciprocal", spread), zero)
            power = t.op("Mul", affine(t, rate, -0.5, 0), t.op("Mul", overlaps, overlaps))
            current = t.op("Mul", current, t.op("Exp", power))
        ends = t.op("Or", t.op("GreaterOrEqual", overlaps, iou_limit), t.op("Equal", places, best))
        return [t.op("Where", ends, gone, current), t.cast(best, INT32), score]

    steps = numbers(e, most).at_least(1).positions().tensor  # a Scan cannot be empty
    end = numbers(e, e.reshape(most, [1])).tensor
    chosen, kept = (e.op("Slice", y, e.ints([0]), end) for y in e.scan(step, [scores], [steps])[1:])
    found = e.op("Greater", kept, gone)
    count = e.op("ReduceSum", e.cast(found, INT32), keepdims=0)
    return [
        e.op("Where", found, chosen, e.like(0, chosen)),
        e.op("Where", found, kept, zero),
        count,
    ]


def _decode_boxes(
    e: OnnxExporter, codes: Tensor, anchors: Tensor, settings: DetectionSettings
) -> Tensor:
    scales = settings.y_scale, settings.x_scale, settings.h_scale, settings.w_scale
    shifts, growths = e.split(
        e.op("Div", e.slice(codes, 2, 0, 4), Tensor.of(scales, FLOAT32)), 2, 2
    )
    middles, sizes = e.split(anchors, 1, 2)
    centres = e.op("Add", e.op("Mul", shifts, sizes), middles)
    halves = e.op("Mul", e.op("Exp", growths), affine(e, sizes, 0.5, 0))
    return e.op("Concat", e.op("Sub", centres, halves), e.op("Add", centres, halves), axis=2)


def _suppress(
    e: OnnxExporter, boxes: Tensor, table: Tensor, most: int, settings: DetectionSettings
) -> list[Tensor]:
    """The class and the box of each survivor. Circle also keeps a score that equals the limit."""
    floor = np.nextafter(np.float32(settings.nms_score_threshold), np.float32(-np.inf))
    limits = e.ints([most]), Tensor.of([settings.nms_iou_threshold], FLOAT32), Tensor.of([floor])
    found = e.op("NonMaxSuppression", boxes, e.unsqueeze(e.transpose(table, [1, 0]), 0), *limits)
    return [e.op("Gather", found, e.ints(column), axis=1) for column in (1, 2)]


def _pad_to(e: OnnxExporter, x: Tensor, axis: int, length: int) -> Tensor:
    missing = Numbers(e, e.ints([length])) - Numbers(e, e.op("Shape", x, start=axis, end=axis + 1))
    return e.op("Pad", x, concat(Numbers(e, e.ints([0])), missing), None, e.ints([axis]))


@rewrites("circle.DetectionPostProcess")
def _detect_boxes(e: OnnxExporter, *operands: Tensor, settings: DetectionSettings) -> list[Tensor]:
    codes, scores, anchors = (e.cast(x, FLOAT32) for x in operands)
    boxes, most = _decode_boxes(e, codes, anchors, settings), settings.max_detections
    table = e.slice(e.op("Squeeze", scores, e.ints([0])), 1, -settings.num_classes, 2**31 - 1)
    if settings.use_regular_nms:
        each, stride = min(settings.detections_per_class, most), 1
        labels, which = _suppress(e, boxes, table, each, settings)
        values = e.op("GatherND", table, e.op("Stack", which, labels, axis=1))
        found = Numbers(e, e.op("Shape", which)).at_most(most).tensor
        values, best = e.emit("TopK", [values, found], {}, 2)
        labels, which = e.op("Gather", labels, best), e.op("Gather", which, best)
        values, labels = e.unsqueeze(values, 1), e.unsqueeze(labels, 1)
    else:
        stride = settings.max_classes_per_detection
        _, which = _suppress(e, boxes, e.op("ReduceMax", table, e.ints([1])), most, settings)
        found, shown = e.op("Shape", which), e.ints([min(stride, settings.num_classes)])
        values, labels = e.emit("TopK", [e.op("Gather", table, which), shown], {}, 2)
    picked = e.unsqueeze(e.op("Gather", e.op("Squeeze", boxes, e.ints([0])), which), 1)
    picked = e.op("Tile", picked, e.ints([1, min(stride, settings.num_classes), 1]))
    results = []
    for y, tail in ((picked, [4]), (e.cast(labels, FLOAT32), []), (values, [])):
        rows = _pad_to(e, _pad_to(e, y, 1, stride), 0, settings.rows // stride)
        results.append(e.reshape(rows, [1, settings.rows, *tail]))
    return [e.cast(y, operands[0].type) for y in (*results, found)]
