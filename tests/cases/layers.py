"""Forms of the network layers that random draws do not reach, and small networks for the passes."""

import struct

import numpy as np
from helpers.case import Const, const, data
from helpers.models.circle_nets import CircleNet, circle_op, table
from helpers.models.onnx_nets import OnnxNet, declared, onnx_op

x, image = data(2, 3, 20), data(2, 5, 6, 7)


def weights(*shape):
    return Const(data(*shape) * np.float32(0.3))


def statistics(*shape):
    return weights(*shape), weights(*shape), weights(*shape), Const(np.abs(data(*shape)) + 0.5)


def residual_block():
    """Padding, batch normalisation, a residual and a shared result, all around convolutions."""
    net = OnnxNet()
    source = net.input(image)
    padded = net.op("Pad", source, const([0, 0, 1, 2, 0, 0, 1, 0]))
    raw = net.op("Conv", padded, weights(5, 5, 3, 3), weights(5))
    total = net.op("Relu", net.op("Add", net.op("BatchNormalization", raw, *statistics(5)), source))
    shared = net.op("Conv", total, weights(5, 5, 1, 1))
    gate = net.op("Sigmoid", net.op("GlobalAveragePool", net.op("Mul", shared, weights(5, 1, 1))))
    joined = net.op("Concat", net.op("Mul", shared, gate), total, axis=1)
    return net.case(net.op("Softmax", joined, axis=1), shared, net.op("Flatten", total))


def decomposed_norm(centred):
    net = OnnxNet(13)
    d = net.input(x)
    d = net.op("Sub", d, net.op("ReduceMean", d, axes=[-1])) if centred else d
    variance = net.op("ReduceMean", net.op("Pow", d, const(2, "float32")), axes=[-1])
    root = net.op("Sqrt", net.op("Add", variance, const(1e-3, "float32")))
    return net.case(net.op("Mul", net.op("Div", d, root), weights(20)))


def attention():
    net = OnnxNet()
    source = net.input(x)

    def heads(order):
        projected = net.op("Add", net.op("MatMul", source, weights(20, 20)), weights(20))
        return net.op("Transpose", net.op("Reshape", projected, const([0, 0, 4, 5])), perm=order)

    scores = net.op(
        "Add", net.op("MatMul", heads([0, 2, 1, 3]), heads([0, 2, 3, 1])), data(2, 1, 1, 3)
    )
    mixed = net.op("MatMul", net.op("Softmax", scores), heads([0, 2, 1, 3]))
    return net.case(
        net.op("Reshape", net.op("Transpose", mixed, perm=[0, 2, 1, 3]), const([0, 0, -1]))
    )


def branches(flag):
    """The condition is computed from the data, and the branches differ in shape."""
    net = OnnxNet()
    source = net.op("Relu", x)
    yes, no, inner = OnnxNet(prefix="yes"), OnnxNet(prefix="no"), OnnxNet(prefix="inner")
    nested = inner.graph(declared(inner.op("Neg", source), "float32"))
    deep = no.op("If", const(True, bool), then_branch=nested, else_branch=nested)
    result = net.op(
        "If",
        net.op("Greater", net.op("ReduceSum", source, keepdims=0), np.array(flag, "float32")),
        then_branch=yes.graph(declared(yes.op("MatMul", source, weights(20, 2)), "float32")),
        else_branch=no.graph(declared(deep, "float32")),
    )
    return net.case(net.op("Tanh", result), source)


def sparse_weights():
    """A 4x4 matrix stored as three 2x2 blocks."""
    net = CircleNet()

    def level(**fields):
        return table("DimensionMetadata", **fields)

    segments, indices = (table("Int32Vector", values=v) for v in ([0, 2, 3], [0, 1, 1]))
    rows = level(format=1, arraySegmentsType=1, arraySegments=segments, arrayIndicesType=1)
    rows.arrayIndices = indices
    levels = [level(denseSize=2), rows, level(denseSize=2), level(denseSize=2)]
    layout = table(
        "SparsityParameters", traversalOrder=[0, 1, 2, 3], blockMap=[0, 1], dimMetadata=levels
    )
    stored = net.tensor(
        "float16", (4, 4), buffer=net.buffer(data(12, dtype="float16")), sparsity=layout
    )
    dense = net.op("DEQUANTIZE", net.op("DENSIFY", stored, out="float16"))
    return net.case(net.op("ADD", data(4, 4), dense, options="AddOptions"))


def mediapipe_convolution(padding, size):
    net = CircleNet()
    operands = data(1, 4, 5, 3), weights(2, 3, 3, 3), weights(2)
    options, output = struct.pack("<3i", padding, 2, 2), net.tensor("float32", (1, *size, 2))
    return net.case(net.op("Convolution2DTransposeBias", *operands, out=output, options=options))


half = image.astype("float16")
half_filter = data(4, 5, 3, 3, dtype="float16")

CASES = {
    "residual block": residual_block(),
    "decomposed layer norm": decomposed_norm(True),
    "decomposed RMS norm": decomposed_norm(False),
    "attention": attention(),
    "If, taken": branches(0),
    "If, not taken": branches(1e9),
    "sparse weights": sparse_weights(),
    "MediaPipe convolution, SAME": mediapipe_convolution(1, (8, 10)),
    "MediaPipe convolution, VALID": mediapipe_convolution(2, (9, 11)),
    "Conv in float16": onnx_op("Conv", half, Const(half_filter)),
    "Conv by F(4,3)": onnx_op(
        "Conv", data(2, 67, 15, 18), weights(70, 67, 3, 3), pads=[1, 0, 2, 1]
    ),
    "Conv by F(2,3)": onnx_op("Conv", data(1, 200, 7, 7), weights(190, 200, 3, 3), pads=[1] * 4),
    "Conv of no images": onnx_op("Conv", data(0, 5, 6, 7), weights(2, 5, 3, 3)),
    "MatMul of no depth": onnx_op("MatMul", data(3, 0), data(0, 4)).gives(np.zeros((3, 4), "f")),
    "MatMul of integers": onnx_op("MatMul", np.int32([[1, 2]]), np.int32([[3], [4]])).in_numpy(),
    "Softmax before 13": onnx_op("Softmax", image, opset=11),
    "LogSoftmax before 13": onnx_op("LogSoftmax", image, axis=2, opset=11),
    "Softmax of a masked row": onnx_op("Softmax", np.float32([[-np.inf, 1e4, 1e4 - 1, -3e38]])),
    "LayerNormalization's statistics": onnx_op(
        "LayerNormalization", x, data(3, 20), data(20), axis=1, outputs=3
    ),
    "BatchNormalization of rows": onnx_op("BatchNormalization", data(4, 3), *statistics(3)),
    "BatchNormalization by position": onnx_op(
        "BatchNormalization", x, *statistics(3, 20), spatial=0, opset=7
    ),
    "BatchNormalization in training": onnx_op(
        "BatchNormalization", x, *statistics(3), training_mode=1, outputs=3
    ),
    "MaxPool's indices": onnx_op(
        "MaxPool", image, kernel_shape=[2, 3], pads=[1, 0, 0, 1], outputs=2
    ),
    "MaxPool's indices by column": onnx_op(
        "MaxPool", image, kernel_shape=[2, 2], storage_order=1, outputs=2
    ),
    "GlobalMaxPool": onnx_op("GlobalMaxPool", x),
    "ReduceMean by attribute": onnx_op("ReduceMean", image, axes=[0, -1], keepdims=0, opset=13),
    "ReduceSum of no axes": onnx_op("ReduceSum", x, const([]), noop_with_empty_axes=1),
    "ReduceMax of nothing": onnx_op("ReduceMax", data(2, 0), const([1])),
    "ReduceMin of integers": onnx_op("ReduceMin", data(4, 9, dtype="int32"), const([0])),
    "ReduceMean of integers": onnx_op("ReduceMean", np.int32([[1, 2], [-4, -1]]), const([1])),
    "ReduceSum of many": onnx_op("ReduceSum", np.full(3_000_000, 0.1, "f")).gives(
        np.float32([3e5])
    ),
    "Upsample 7": onnx_op("Upsample", image, scales=[1.0, 1.0, 2.0, 1.5], opset=7),
    "Upsample 9": onnx_op("Upsample", image, const([1, 1, 2, 3], "f"), mode="linear", opset=9),
    "Resize 10, shrinking": onnx_op("Resize", image, const([1, 1, 0.6, 0.6], "f"), opset=10),
    "Resize 11 by sizes": onnx_op(
        "Resize", image, const([], "f"), const([], "f"), const([2, 5, 9, 4]), opset=11
    ),
    "Resize keeping the ratio": onnx_op(
        "Resize",
        image,
        None,
        None,
        const([9, 9]),
        axes=[2, 3],
        keep_aspect_ratio_policy="not_larger",
    ),
    "Resize with a crop": onnx_op(
        "Resize",
        image,
        const([0, 0, 0.3, -0.2, 1, 1, 1.4, 0.8], "f"),
        None,
        const([2, 5, 4, 5]),
        mode="linear",
        coordinate_transformation_mode="tf_crop_and_resize",
        extrapolation_value=9.0,
    ),
    "SOFTMAX with beta": circle_op("SOFTMAX", x, options="SoftmaxOptions", beta=0.3),
    "LOG_SOFTMAX": circle_op("LOG_SOFTMAX", x),
    "PRELU": circle_op("PRELU", image, weights(1, 1, 7)),
    "GELU": circle_op("GELU", x, options="GeluOptions", approximate=True),
    "RELU6": circle_op("RELU6", x * 5),
    "RSQRT": circle_op("RSQRT", np.abs(x)),
    "HARD_SWISH": circle_op("HARD_SWISH", x * 3),
    "CAST": circle_op("CAST", x * 9, out="int32"),
    "REDUCE_ANY": circle_op(
        "REDUCE_ANY", x > 2, const([2], "int32"), out="bool", options="ReducerOptions"
    ),
}
