"""Tiny models that between them run every kernel body, on sizes that leave a partial vector."""

from functools import partial

import numpy as np
from draws import Dice
from draws.detection import detection_post_process
from draws.fused_kernels import draw_quantized_block

from helpers.case import Const, const, data
from helpers.models.circle_nets import Q, circle_op
from helpers.models.classical import features, ml_op, tree_regressor
from helpers.models.int16_samples import two_products
from helpers.models.onnx_nets import OnnxNet, onnx_op
from helpers.models.transformers import AttentionVariant


def then_added(op, *operands, shape, **attrs):
    """The operator with an epilogue that has an operand."""
    net = OnnxNet()
    return net.case(net.op("Relu", net.op("Add", net.op(op, *operands, **attrs), data(*shape))))


def integers(*shape, dtype="uint8"):
    return data(*shape, dtype=dtype)


def classical():
    """The kernels of classical models, which a GPU borrows too."""
    return {
        "trees": tree_regressor(features(5), n_targets=2),
        "distances": ml_op("CDist", data(3, 5), data(19, 5), domain="com.microsoft"),
    }


def selections():
    """The kernels that a GPU borrows from the CPU for detectors."""
    boxes, scores, limits = data(2, 37, 4), data(2, 3, 37), (const(0.3, "f"), const(-1, "f"))
    settings = {"num_classes": 3, "max_detections": 5, "max_classes_per_detection": 2}
    settings |= {"nms_score_threshold": 0.1, "nms_iou_threshold": 0.4}
    detections = partial(
        detection_post_process, boxes[:1], data(1, 37, 4), abs(boxes[1]), **settings
    )
    padded = partial(
        circle_op,
        "NON_MAX_SUPPRESSION_V5",
        boxes[0],
        data(37),
        const(19, "int32"),
        *limits,
        out=["int32", "float32", "int32"],
    )
    regions = np.float32([[0, 0, 6, 5], [-4, 2.5, 3, 9]])
    return {
        "suppression": onnx_op("NonMaxSuppression", boxes, scores, const([19]), *limits),
        "suppression, padded": padded(const(0, "f")),
        "suppression, soft": padded(const(0.5, "f")),
        "detections": detections(),
        "detections, regular": detections(use_regular_nms=True),
        "non-zero": onnx_op("NonZero", integers(3, 2741) // 250),
        "regions": onnx_op("RoiAlign", data(2, 5, 5, 6), regions, np.int64([1, 0]), output_width=2),
        "pool, indices": onnx_op(
            "MaxPool", data(2, 3, 4, 5), kernel_shape=[3, 2], pads=[1] * 4, outputs=2
        ),
    }


def quantized_function(name, x):
    return circle_op(name, Q(x, 0.05, 3), out=Q(x.dtype.name, 0.03, 20))


def quantized_mean(*axes):
    x = Q(integers(2, 37, 19, dtype="int8"), 0.05, 3)
    return circle_op(
        "MEAN", x, const(axes, "int32"), out=Q("int8", 0.02, -5), options="ReducerOptions"
    )


def quantized_resize(dtype):
    x, options = (
        Q(integers(2, 3, 4, 19, dtype=dtype), 0.1),
        {"options": "ResizeBilinearOptions", "halfPixelCenters": True},
    )
    return circle_op("RESIZE_BILINEAR", x, const([5, 7], "int32"), out=Q(dtype, 0.1), **options)


def from_sizes():
    """The kernels that write what a plan computes from its sizes, and a cache's update."""
    net = OnnxNet()
    shape = net.op("Shape", net.input(data(19, 3), shape=["rows", 3]))
    count = net.op("Gather", shape, const(0))
    starts = np.int64([5, 1])
    return {
        "sizes": net.case(shape, net.op("Range", const(2), count, const(3))),
        "cache": onnx_op(
            "TensorScatter", data(2, 3, 7, 5), data(2, 3, 4, 5), starts, mode="circular", opset=24
        ),
    }


def samples():
    x, image, square = data(3, 7, 19), data(1, 5, 6, 7), {"pads": [1] * 4}
    places = np.array([[2, 0], [-1, 6], [2, 0]])
    return {
        **selections(),
        **classical(),
        **from_sizes(),
        "table": quantized_function("HARD_SWISH", np.arange(259).astype("int8")),
        "mean, bytes": quantized_mean(1),
        "mean of rows, bytes": quantized_mean(1, 2),
        "resample, int8": quantized_resize("int8"),
        "resample, uint8": quantized_resize("uint8"),
        "broadcast": onnx_op("Add", x, data(7, 1)),
        "transpose": onnx_op("Transpose", integers(3, 7, 5), perm=[2, 0, 1]),
        "half": onnx_op("Mul", data(3, 19, dtype="float16"), data(19, dtype="float16")),
        "gather": onnx_op("Gather", x, np.array([6, -7, 3]), axis=1),
        "scatter": onnx_op("ScatterND", x, places, data(3, 19), reduction="add"),
        "reduce rows": onnx_op("ReduceMax", x, const([2])),
        "reduce columns": onnx_op("ReduceSum", x, const([1])),
        "reduce integers": onnx_op("ReduceMin", integers(5, 19, dtype="int8"), const([1])),
        "extremum": onnx_op("ArgMax", x, axis=1),
        "top": onnx_op("TopK", x, const([3]), outputs=2),
        "cumulate": onnx_op("CumSum", x, const(1), reverse=1),
        "softmax": onnx_op("Softmax", x),
        "standardize": onnx_op("LayerNormalization", x, data(19), data(19)),
        "resample": onnx_op("Resize", image, None, None, const([1, 5, 7, 9]), mode="linear"),
        "resample one axis": onnx_op(
            "Resize", image, None, None, const([1, 5, 6, 9]), mode="cubic"
        ),
        "resample, channels last": circle_op(
            "RESIZE_BILINEAR", data(1, 3, 4, 19), const([5, 7], "int32")
        ),
        "matmul": then_added("MatMul", x, data(3, 19, 5), shape=[5]),
        "matmul, packed": onnx_op("MatMul", data(9, 5), Const(data(5, 67))),
        "matmul, 4 bits": onnx_op(
            "MatMulNBits",
            *(data(7, 24), Const(integers(19, 2, 8)), Const(data(19, 2)), Const(integers(19, 1))),
            K=24,
            N=19,
            block_size=16,
            domain="com.microsoft",
        ),
        "matmul, 4 bits, one row": onnx_op(
            "MatMulNBits",
            *(data(1, 27), Const(integers(19, 2, 8)), Const(data(19, 2)), Const(integers(19, 1))),
            K=27,
            N=19,
            block_size=16,
            domain="com.microsoft",
        ),
        "attention": AttentionVariant(1, 2, 1, keys=147, mask="where", guarded=True).case(data),
        "attention, one query": AttentionVariant(1, 2, 1, queries=1, keys=259).case(data),
        "convolution": then_added(
            "Conv", image, Const(data(7, 5, 3, 2)), shape=[7, 1, 1], **square
        ),
        "convolution, groups": onnx_op(
            "Conv", data(1, 6, 4, 5), data(6, 3, 2, 2), group=2, **square
        ),
        "winograd 2": onnx_op("Conv", data(1, 65, 7, 8), Const(data(65, 65, 3, 3)), **square),
        "winograd 4": onnx_op("Conv", data(1, 33, 15, 13), Const(data(33, 33, 3, 3)), **square),
        "depthwise": onnx_op("Conv", image, Const(data(5, 1, 3, 3)), group=5, **square),
        "pool": onnx_op("MaxPool", image, kernel_shape=[3, 2], strides=[2, 1], **square),
        "pool, int8": onnx_op("MaxPool", integers(1, 5, 6, 7), kernel_shape=[3, 2], **square),
        "matmul, int8": onnx_op(
            "MatMulInteger", integers(3, 261), integers(261, 5, dtype="int8"), integers()
        ),
        "matmul, int32": onnx_op(
            "MatMul", integers(7, 5, dtype="int32"), integers(5, 19, dtype="int32")
        ),
        "convolution, int8": onnx_op(
            "ConvInteger", integers(1, 31, 3, 3), Const(integers(5, 31, 3, 3)), integers(), **square
        ),
        "depthwise, int8": onnx_op(
            "ConvInteger", integers(1, 5, 4, 7), integers(5, 1, 3, 3), group=5
        ),
        "dot products": onnx_op(
            "MatMulInteger",
            integers(11, 37, dtype="int8"),
            Const(integers(37, 67, dtype="int8")),
            integers(dtype="int8"),
        ),
        "dot products, stem": onnx_op(
            "ConvInteger", integers(1, 3, 5, 11), Const(integers(7, 3, 3, 3)), integers(), **square
        ),
        "dot products, deep": onnx_op(
            "ConvInteger",
            integers(1, 65, 2, 3, dtype="int8"),
            Const(integers(17, 65, 2, 2, dtype="int8")),
            **square,
        ),
        "depthwise, stored int8": onnx_op(
            "ConvInteger",
            integers(1, 19, 4, 13),
            Const(integers(19, 1, 3, 3)),
            integers(),
            group=19,
            **square,
        ),
        "transposed": onnx_op("ConvTranspose", image, Const(data(5, 9, 3, 2)), strides=[2, 2]),
        "residual, int8": draw_quantized_block(Dice(2)),
        "requantised": circle_op(
            "FULLY_CONNECTED",
            Q(integers(3, 9, dtype="int8"), 0.05, 3),
            Q(Const(integers(7, 9, dtype="int8")), 0.01),
            out=Q("int8", 0.3, -5),
        ),
        "products, int16": two_products(),
        "fixed point": circle_op(
            "SOFTMAX",
            Q(integers(3, 19), 0.05, 100),
            out=Q("uint8", 1 / 256),
            options="SoftmaxOptions",
            beta=1.0,
        ),
    }
