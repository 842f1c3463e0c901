"""What detectors end in: suppression, RoiAlign and NonZero. And MaxPool's indices."""

from functools import partial

import numpy as np
from flatbuffers import flexbuffers
from helpers.case import Const
from helpers.models.circle_nets import circle_op
from helpers.models.onnx_nets import onnx_op

from draws.onnx_layers import window


def stored_or_fed(d, value, dtype="float32"):
    return d.one(Const, np.asarray)(np.array(value, dtype))


def distinct_scores(d, *shape):
    """The runtimes order equal scores in ways of their own."""
    size = int(np.prod(shape))
    return (d.rng.permutation(size).reshape(shape) / size).astype("float32")


def draw_non_max_suppression(d):
    batch, classes, count, centred = d.int(1, 2), d.int(1, 4), d.one(d.channels(), 400), d.flip()
    boxes = d.data(batch, count, 4)
    limits = [
        stored_or_fed(d, [d.one(0, 3, 200, 2**63 - 1)], "int64"),
        stored_or_fed(d, [d.rng.uniform(0, 0.8)]),
        stored_or_fed(d, [d.rng.uniform(0, 0.5)]),
    ]
    operands = np.abs(boxes) if centred else boxes, distinct_scores(d, batch, classes, count)
    return onnx_op("NonMaxSuppression", *operands, *limits[: d.int(1, 3)], center_point_box=centred)


def draw_padded_suppression(d):
    count, sigmas = d.one(d.channels(), 300), d.one([], [0], [0.1], [0.5])
    limits = [
        stored_or_fed(d, x) for x in (d.rng.uniform(0.1, 0.9), d.rng.uniform(0, 0.5), *sigmas)
    ]
    operands = d.data(count, 4), distinct_scores(d, count), Const(np.int32(d.one(1, 9, 150)))
    out = ["int32", "float32", "int32"] if sigmas else ["int32", "int32"]
    return circle_op(f"NON_MAX_SUPPRESSION_V{4 + len(sigmas)}", *operands, *limits, out=out)


def detection_post_process(codes, scores, anchors, **settings):
    scales = {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0}
    options = bytes(flexbuffers.Dumps(scales | settings))
    name = "TFLite_Detection_PostProcess"
    return circle_op(name, codes, scores, Const(anchors), out=["float32"] * 4, options=options)


def draw_detection_post_process(d):
    """LiteRT leaves spare rows unwritten, so the detections fill all of them."""
    count, classes, regular = d.one(2 + d.channels(), 200), d.one(1, 3, 21), bool(d.flip())
    case = partial(
        detection_post_process,
        d.data(1, count, d.one(4, 6)),
        distinct_scores(d, 1, count, classes + d.flip()),
        d.rng.uniform(0.1, 0.9, (count, 4)).astype("float32"),
        num_classes=classes,
        max_classes_per_detection=1 if regular else min(d.int(1, 4), classes),
        detections_per_class=d.one(2, 100),
        use_regular_nms=regular,
        nms_score_threshold=d.rng.uniform(0, 0.3),
        nms_iou_threshold=d.rng.uniform(0.1, 0.9),
    )
    found = case(max_detections=d.one(1, 7, 40)).run("ref")[3]
    return case(max_detections=int(found[0]))


def draw_roi_align(d):
    x, count = d.data(d.int(1, 3), d.channels(), *d.ints(2, 1, 12)), d.int(1, 6)
    starts = d.rng.uniform(-3, 10, (count, 2))
    regions = np.hstack([starts, starts + d.rng.uniform(0.1, 9, (count, 2))]).astype("float32")
    return onnx_op(
        "RoiAlign",
        x,
        regions,
        d.rng.integers(0, len(x), count),
        coordinate_transformation_mode=d.one("half_pixel", "output_half_pixel"),
        mode=d.one("avg", "max"),
        output_height=d.int(1, 4),
        output_width=d.int(1, 4),
        sampling_ratio=d.int(0, 3),
        spatial_scale=d.one(1.0, 0.7, 0.25),
    )


def draw_non_zero(d):
    shape = d.one(d.ints(d.int(1, 4), 1, 7), [3, 7001])
    x = d.data(*shape, dtype=d.one("bool", "float32", "uint8", "int32", "int64"))
    return onnx_op("NonZero", x * (d.rng.random(shape) < d.one(0, 0.01, 0.5, 1)))


def draw_max_pool_indices(d):
    kernel, sizes, attrs = window(d, d.one(1, 2, 2, 3), dilate=False)
    x = d.rng.integers(1, 6, (d.int(1, 2), d.channels(), *sizes))
    x = x.astype(d.one("float32", "int8", "uint8"))
    return onnx_op("MaxPool", x, kernel_shape=kernel, storage_order=d.flip(), outputs=2, **attrs)
