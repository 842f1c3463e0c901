"""Circle's non-maximum suppression, whose results are padded with zeros to a fixed length."""

from dataclasses import dataclass

from nnkit.graph.dims import Shape, unknown
from nnkit.graph.tensor import Tensor
from nnkit.ops.checks import at_least, has_rank, has_shape, is_single
from nnkit.ops.operator import define
from nnkit.ops.spelled import exceeds, single
from nnkit.support.errors import RuleError


@define("PaddedSuppression", "F F int! F F F? -> int32 F int32")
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
        raise RuleError("operand-value", "has a negative sigma")
    count = single(most, "the output size")
    at_least("output sizes", [count], 0, "operand-value")
    return [(count,), (count,), ()]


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


@define("DetectBoxes", "F F F -> F F F F")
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
