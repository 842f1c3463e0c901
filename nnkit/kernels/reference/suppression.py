"""Non-maximum suppression. Of equal scores, the earlier box is chosen first."""

from typing import Any

import numpy as np

from nnkit.graph.tensor import Tensor
from nnkit.graph.types import FLOAT64, INT32, INT64, Array
from nnkit.kernels.reference.registry import kernel
from nnkit.ops.checks import given
from nnkit.ops.suppression import DetectionSettings


def _overlaps(box: Array, others: Array) -> Array:
    """Intersection over union. A box is its low corner and then its high one."""

    def area(low: Array, high: Array) -> Array:
        return np.asarray((high[..., 0] - low[..., 0]) * (high[..., 1] - low[..., 1]))

    own, theirs = area(box[:2], box[2:]), area(others[:, :2], others[:, 2:])
    low = np.maximum(box[:2], others[:, :2])
    shared = area(low, np.maximum(np.minimum(box[2:], others[:, 2:]), low))
    return np.where((own > 0) & (theirs > 0), shared / (own + theirs - shared), 0)


@kernel("PaddedSuppression")
def padded_suppression(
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
            current = current * np.exp(-0.5 / sigma * overlaps * overlaps)
        survives = ~(overlaps >= iou_limit) & (current > floor)
        left, current, found = left[survives], current[survives], found + 1
    return [chosen, kept, np.array(found)]


def _descending(scores: Array) -> Array:
    return np.argsort(-scores, axis=-1, kind="stable")


def _greedy(boxes: Array, scores: Array, left: Array, most: int, limit: float) -> list[int]:
    """The best of the boxes `left`, but for those that overlap a better one by over `limit`."""
    left, chosen = left[_descending(scores[left])], list[int]()
    while len(chosen) < most and len(left):
        chosen.append(int(left[0]))
        left = left[1:][~(_overlaps(boxes[left[0]], boxes[left[1:]]) > limit)]
    return chosen


@kernel("NonMaxSuppression")
def non_max_suppression(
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


@kernel("DetectBoxes")
def detect_boxes(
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
