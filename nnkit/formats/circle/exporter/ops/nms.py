"""Export non-maximum suppression, and the custom operator that ends an SSD."""

import math
from dataclasses import asdict

from flatbuffers import flexbuffers

from nnkit.formats.circle.exporter.exporter import CircleExporter
from nnkit.formats.circle.exporter.loops import write_while
from nnkit.formats.circle.exporter.registry import rule
from nnkit.graph.dims import unknown
from nnkit.graph.dtypes import FLOAT32, INT32, INT64
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import first_operands, given
from nnkit.ops.math.elementwise import affine
from nnkit.ops.nn.nms import DetectionSettings


@rule("circle.DetectionPostProcess")
def _detect_boxes(
    w: CircleExporter, y: Tensor, *operands: Tensor, settings: DetectionSettings
) -> list[Tensor]:
    options = bytes(flexbuffers.Dumps(asdict(settings)))
    name = "custom.TFLite_Detection_PostProcess"
    return w.write_all(name, operands, w.node.outputs, custom_options=options)


@rule("circle.NonMaxSuppression")
def _circle_non_max_suppression(w: CircleExporter, y: Tensor, *operands: Tensor) -> list[Tensor]:
    """Export as V5, which alone gives the scores. With a sigma of 0 it is V4."""
    boxes, scores, most, *limits = *operands, w.like(0, operands[0])
    scalars = [w.reshape(x, []) for x in (w.int32(most), *limits[:3])]
    return w.write_all("NON_MAX_SUPPRESSION_V5", [boxes, scores, *scalars], w.node.outputs)


@rule("NonMaxSuppression")
def _non_max_suppression(
    w: CircleExporter,
    y: Tensor,
    boxes: Tensor,
    scores: Tensor,
    *limits: Tensor | None,
    center_point_box: int,
) -> Tensor:
    """Loop over images and classes, since the builtin operator takes one of each."""
    defaults = w.ints(0), Tensor.of(0, FLOAT32), Tensor.of(-math.inf, FLOAT32)
    pairs = zip(first_operands(limits, 3), defaults, strict=True)
    most, overlap, least = (w.reshape(given(x) or default, []) for x, default in pairs)
    images, classes, count = (w.reshape(w.vector([dim]), []) for dim in scores.dims)
    most = w.int32(w.op("Clip", most, w.ints(0), w.cast(count, INT64)))
    # The kernel drops a box whose overlap equals the threshold, and ONNX keeps it.
    overlap = w.op("Min", affine(w, overlap, 1 + 2**-23, 1e-30), w.like(1, overlap))
    if center_point_box:
        centres, sides = w.split(boxes, 2, 2)
        half = affine(w, sides, 0.5, 0)
        boxes = w.op("Concat", w.op("Sub", centres, half), w.op("Add", centres, half), axis=2)

    def step(t: CircleExporter, index: Tensor, rows: Tensor) -> list[Tensor]:
        image, label = t.op("FloorDiv", index, classes), t.op("FloorMod", index, classes)
        own = t.op("Gather", t.op("Gather", scores, image, negative=0), label, negative=0)
        operands = [t.op("Gather", boxes, image, negative=0), own, most, overlap, least]
        padded, _, found = t.emit("circle.NonMaxSuppression", operands, {}, 3)
        chosen = t.op("Slice", padded, t.ints([0]), t.reshape(found, [1]))
        leading = [t.op("Expand", x, t.sizes_of(chosen)) for x in (image, label)]
        return [
            t.op("Concat", rows, t.reshape(t.op("Stack", *leading, chosen, axis=1), [-1]), axis=0)
        ]

    total, like = w.op("Mul", images, classes), Tensor("", INT32, (unknown(),))
    (rows,) = write_while(
        w, [Tensor.of([], INT32)], [like], lambda t, i, _: t.op("Less", i, total), step, 0
    )
    return w.cast(w.reshape(rows, [-1, 3]), INT64)
