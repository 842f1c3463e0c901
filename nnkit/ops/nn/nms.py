"""Non-maximum suppression: ONNX's, and Circle's, which pads its results to a fixed length."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nnkit.graph.dims import Shape, product, unknown
from nnkit.graph.dtypes import FLOAT64, INT32, INT64, Array
from nnkit.graph.emitter import Emitter
from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import (
    agree,
    at_least,
    given,
    has_rank,
    has_shape,
    is_single,
    one_of,
)
from nnkit.ops.core.composite import exceeds, single
from nnkit.ops.core.padded import pad_positions, unravel_positions
from nnkit.ops.core.registry import define
from nnkit.support.errors import RuleError

MAX_SPARE_ROOM = 1024  # positions for each class, which may exceed a dynamic number of boxes


def sigma_error() -> RuleError:
    return RuleError("operand-value", "has a negative sigma")


def iou_error(threshold: Any) -> RuleError:
    detail = f"it is {threshold}; it must be from 0 to 1"
    return RuleError("operand-value", "has an invalid IoU threshold", detail)


@define("circle.NonMaxSuppression", "F F int! F F F? -> int32 F int32")
def padded_suppression(
    boxes: Tensor,
    scores: Tensor,
    most: Tensor,
    iou_threshold: Tensor,
    score_threshold: Tensor,
    sigma: Tensor | None = None,
) -> list[Shape]:
    """The chosen boxes' positions, their scores and their number. With `sigma`, it is Soft-NMS."""
    has_shape(boxes, "the list of boxes", (has_rank(scores, "the scores", 1, 1)[0], 4))
    for limit in (iou_threshold, score_threshold, sigma):
        is_single(limit, "each limit")
    if sigma is not None and sigma.constant is not None and sigma.data.item() < 0:
        raise sigma_error()
    count = single(most, "the output size")
    at_least("output sizes", [count], 0, "operand-value")
    return [(count,), (count,), ()]


def _overlaps(box: Array, others: Array) -> Array:
    """Intersection over union. A box is its low corner and then its high one."""

    def area(low: Array, high: Array) -> Array:
        return np.asarray((high[..., 0] - low[..., 0]) * (high[..., 1] - low[..., 1]))

    own, theirs = area(box[:2], box[2:]), area(others[:, :2], others[:, 2:])
    low = np.maximum(box[:2], others[:, :2])
    shared = area(low, np.maximum(np.minimum(box[2:], others[:, 2:]), low))
    return np.where((own > 0) & (theirs > 0), shared / (own + theirs - shared), 0)


@define("NonMaxSuppression", "F F int? float? float? -> int64")
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    most: Tensor | None = None,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: int = 0,
) -> Shape:
    """Each row of the result is a batch, a class and a box."""
    one_of("center_point_box", center_point_box, (0, 1))
    if boxes.shape is not None and scores.shape is not None:
        batch, count, corners = has_rank(boxes, "the boxes", 3, 3)
        agree(corners, 4, "a box has {} numbers; it must have {}")
        agree(batch, has_rank(scores, "the scores", 3, 3)[0], "the batch sizes are {} and {}")
        agree(count, scores.dims[2], "there are {} boxes and {} scores for each class")
    for limit in (most, iou_threshold, score_threshold):
        if limit is not None and limit.is_static:
            is_single(given(limit), "each limit")
    if iou_threshold is not None and iou_threshold.constant is not None:
        for value in iou_threshold.data.flat:
            if not 0 <= value <= 1:
                raise iou_error(value)
    return unknown(), 3


@non_max_suppression.compiled_form
def _padded_non_max_suppression(e: Emitter, node: Node) -> Tensor:
    positions, count = e.emit("SuppressedPositions", node.inputs, node.attrs, 2)
    return unravel_positions(e, positions, count, node.operands[1])


def room_for(boxes: Any, most: Tensor | None) -> Any:
    """How many of the boxes one class may keep at most, as far as that is known before a call."""
    if most is None:
        return 0
    if most.constant is None:
        return boxes
    limit = max(most.ints()[0], 0)
    if type(boxes) is int:
        return min(limit, boxes)
    return limit if limit <= MAX_SPARE_ROOM else boxes


@define("SuppressedPositions", "F F int? float? float? -> int64 int64")
def suppressed_positions(
    boxes: Tensor, scores: Tensor, *limits: Tensor | None, center_point_box: int
) -> list[Shape]:
    """NonMaxSuppression's rows as positions among the scores, then padding; and their number."""
    non_max_suppression.rule(boxes, scores, *limits, center_point_box=center_point_box)
    room = room_for(scores.dims[2], given(limits[0]) if limits else None)
    return [(product(scores.dims[:2]) * room,), (1,)]


@padded_suppression.numpy_kernel
def _numpy_padded_suppression(
    boxes: Tensor, scores: Tensor, most: Tensor, *limits: Tensor | None
) -> list[Array]:
    iou_limit, floor, sigma = [*(x.data.flat[0] for x in limits if x), 0][:3]
    corners = np.sort(boxes.data.reshape(-1, 2, 2), axis=1).reshape(-1, 4)
    chosen, kept = (np.zeros(most.ints()[0], dtype) for dtype in (INT32, scores.type))
    left = np.flatnonzero(scores.data > floor)
    current, found = scores.data[left], 0
    while found < len(chosen) and len(left):
        best = int(current.argmax())
        chosen[found], kept[found] = left[best], current[best]
        left, current = np.delete(left, best), np.delete(current, best)
        overlaps = _overlaps(corners[chosen[found]], corners[left])
        if sigma > 0:
            powers = -0.5 / sigma * overlaps * overlaps
            # By way of float64, since NumPy's float32 exp rounds differently on each processor.
            current = current * np.exp(powers.astype(FLOAT64)).astype(current.dtype)
        survives = ~(overlaps >= iou_limit) & (current > floor)
        left, current, found = left[survives], current[survives], found + 1
    return [chosen, kept, np.array(found)]


@dataclass(frozen=True)
class DetectionSettings:
    """The options of TFLite_Detection_PostProcess, by their names in the file."""

    max_detections: int
    max_classes_per_detection: int
    num_classes: int
    nms_score_threshold: float
    nms_iou_threshold: float
    y_scale: float
    x_scale: float
    h_scale: float
    w_scale: float
    use_regular_nms: bool = False
    detections_per_class: int = 100

    @property
    def rows(self) -> int:
        return self.max_detections * self.max_classes_per_detection

    def check(self) -> None:
        at_least("max_detections", [self.max_detections], 0)
        at_least("max_classes_per_detection", [self.max_classes_per_detection], 1)
        at_least("num_classes", [self.num_classes], 1)
        if self.use_regular_nms:
            at_least("detections_per_class", [self.detections_per_class], 1)
        if not 0 < self.nms_iou_threshold <= 1:
            detail = f"it is {self.nms_iou_threshold:g}; it must be above 0 and at most 1"
            raise RuleError("attribute", "has an invalid nms_iou_threshold", detail)


@define("circle.DetectionPostProcess", "F F F -> F F F F")
def detect_boxes(
    codes: Tensor, scores: Tensor, anchors: Tensor, *, settings: DetectionSettings
) -> list[Shape]:
    """An SSD's last step. The results: boxes, classes, scores, and how many were found."""
    settings.check()
    count = anchors.shape[0] if anchors.shape else unknown()
    has_shape(anchors, "the list of anchors", (count, 4))
    has_shape(codes, "the list of box codes", (1, count, unknown()))
    has_shape(scores, "the table of scores", (1, count, unknown()))
    if codes.shape is not None:
        at_least("box code sizes", codes.shape[2:], 4, "shape")
    if scores.shape is not None:
        columns, classes = scores.shape[2], settings.num_classes
        if exceeds(classes, columns) or exceeds(columns, classes + 1):
            detail = f"there are {columns} for each box, and {classes} classes besides a background"
            raise RuleError("shape", "has scores that do not fit its classes", detail)
    rows = 1, settings.rows
    return [(*rows, 4), rows, rows, (1,)]


def _descending(scores: Array) -> Array:
    return np.argsort(-scores, axis=-1, kind="stable")


def _greedy(boxes: Array, scores: Array, left: Array, most: int, limit: float) -> list[int]:
    """The best of the boxes `left`, but for those that overlap a better one by over `limit`."""
    left, chosen = left[_descending(scores[left])], list[int]()
    while len(chosen) < most and len(left):
        chosen.append(int(left[0]))
        left = left[1:][~(_overlaps(boxes[left[0]], boxes[left[1:]]) > limit)]
    return chosen


@non_max_suppression.numpy_kernel
def _numpy_non_max_suppression(
    boxes: Tensor, scores: Tensor, *limits: Tensor | None, center_point_box: int
) -> Array:
    values: list[Any] = [x and x.data.item() for x in map(given, (*limits, None, None, None))]
    most, overlap, least = values[:3]
    a, b = boxes.data[..., :2], boxes.data[..., 2:]
    low, high = (a - b / 2, a + b / 2) if center_point_box else (np.minimum(a, b), np.maximum(a, b))
    corners, rows = np.concatenate([low, high], axis=-1), []
    for batch, label in np.ndindex(scores.sizes[:2]):
        own = scores.data[batch, label]
        left = np.arange(len(own)) if least is None else np.flatnonzero(own > least)
        taken = _greedy(corners[batch], own, left, most or 0, overlap or 0)
        rows += [(batch, label, box) for box in taken]
    return np.array(rows, INT64).reshape(-1, 3)


@suppressed_positions.numpy_kernel
def _numpy_suppressed_positions(
    boxes: Tensor, scores: Tensor, *limits: Tensor | None, **attrs: Any
) -> list[Array]:
    rows = _numpy_non_max_suppression(boxes, scores, *limits, **attrs)
    padded: Any = suppressed_positions.rule(boxes, scores, *limits, **attrs)
    return pad_positions(np.ravel_multi_index(tuple(rows.T), scores.sizes), padded[0][0])


def _suppress(boxes: Array, scores: Array, most: int, settings: DetectionSettings) -> list[int]:
    left = np.flatnonzero(scores >= np.float32(settings.nms_score_threshold))
    return _greedy(boxes, scores, left, most, float(np.float32(settings.nms_iou_threshold)))


def _decoded(codes: Array, anchors: Array, settings: DetectionSettings) -> Array:
    """Codes and anchors are a centre and a size, y before x."""
    scales = settings.y_scale, settings.x_scale, settings.h_scale, settings.w_scale
    steps, dtype = codes[:, :4].astype(FLOAT64) / np.array(scales, np.float32), codes.dtype
    centres = (steps[:, :2] * anchors[:, 2:] + anchors[:, :2]).astype(dtype)
    halves = (0.5 * np.exp(steps[:, 2:]) * anchors[:, 2:]).astype(dtype)
    return np.concatenate([centres - halves, centres + halves], axis=1)


@detect_boxes.numpy_kernel
def _numpy_detect_boxes(
    codes: Tensor, scores: Tensor, anchors: Tensor, *, settings: DetectionSettings
) -> list[Array]:
    """The regular form suppresses within each class, and the fast one by each box's best score."""
    boxes = _decoded(codes.data[0], anchors.data, settings)
    table, most = scores.data[0][:, -settings.num_classes :], settings.max_detections
    if settings.use_regular_nms:
        each = min(settings.detections_per_class, most)
        pairs = [
            (box, label)
            for label, column in enumerate(table.T)
            for box in _suppress(boxes, column, each, settings)
        ]
        which, labels = np.array(pairs, np.intp).reshape(-1, 2).T
        best = _descending(table[which, labels])[:most]
        which, labels, rows = which[best], labels[best], np.arange(found := len(best))
    else:
        chosen = np.array(_suppress(boxes, table.max(axis=1), most, settings), np.intp)
        stride, found = settings.max_classes_per_detection, len(chosen)
        which, labels = chosen[:, None], _descending(table[chosen])[:, :stride]
        rows = np.add.outer(np.arange(found) * stride, np.arange(labels.shape[1]))
    results = [np.zeros((1, settings.rows, *tail), codes.type) for tail in ((4,), (), ())]
    for result, values in zip(results, (boxes[which], labels, table[which, labels]), strict=True):
        result[0, rows] = values
    return [*results, np.array([found])]
