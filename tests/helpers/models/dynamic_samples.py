"""Small networks that are valid at many sizes, for `helpers.resizing`.

Axes that may change have lengths that no weight's axis has.
"""

import numpy as np

from helpers.case import Const, const, data
from helpers.models.onnx_nets import OnnxNet, onnx_op, onnx_text
from helpers.models.transformers import AttentionVariant


def pyramid():
    """Strided convolutions, a pool, an upsampling and a join, as a detector's neck has."""
    net, square = OnnxNet(), {"pads": [1] * 4}
    x = net.op("Conv", data(2, 3, 12, 20), Const(data(8, 3, 3, 3)), strides=[2, 2], **square)
    x = net.op("Conv", net.op("Relu", x), Const(data(8, 1, 3, 3)), group=8, **square)
    small = net.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1)
    large = net.op("Resize", small, None, const([1, 1, 2, 2], "f"), mode="nearest")
    joined = net.op("Concat", net.op("Mul", x, net.op("GlobalAveragePool", x)), large, axis=1)
    return net.case(net.op("Conv", joined, Const(data(5, 16, 1, 1))))


def encoder():
    """Positions sliced to the length, heads split by shape arithmetic, and a masked mean."""
    net = OnnxNet()
    ids = net.input(np.arange(21).reshape(3, 7) % 10)
    shape = net.op("Shape", ids)
    length = net.op("Slice", shape, const([1]), const([2]))
    places = net.op("Slice", Const(data(40, 16)), const([0]), length)
    x = net.op("Add", net.op("Gather", Const(data(10, 16)), ids), places)
    x = net.op("LayerNormalization", x, Const(data(16)))
    split = net.op("Concat", shape, const([2, 8]), axis=0)

    def heads(*order):
        projected = net.op("MatMul", x, Const(data(16, 16) / 8))
        return net.op("Transpose", net.op("Reshape", projected, split), perm=order)

    scores = net.op("Softmax", net.op("MatMul", heads(0, 2, 1, 3), heads(0, 2, 3, 1)))
    y = net.op("Transpose", net.op("MatMul", scores, heads(0, 2, 1, 3)), perm=[0, 2, 1, 3])
    return net.case(net.op("ReduceMean", net.op("Reshape", y, const([0, 0, -1])), const([1])))


SELECTION = """g (float[9, 4] x) => (y)
<float zero = {0}, int64[1] first = {0}, int64[1] one = {1}> {
    sums = ReduceSum <keepdims = 0> (x, one)
    is_kept = Greater(sums, zero)
    places = NonZero(is_kept)
    rows = Squeeze(places, first)
    kept = Gather(x, rows)
    y = Softmax(kept)
}"""

WINDOWS = """g (float[9, 4] x) => (total, rows) <int64 zero = {0}, int64[1] first = {0}, int64[1] three = {3}> {
    shape = Shape(x)
    count = Gather(shape, zero)
    start = ReduceMax(x, first)
    total, rows = Loop(count, "", start) <body = b (int64 i, bool go, sum) => (go, next, row) {
        from = Unsqueeze(i, first)
        to = Add(from, three)
        window = Slice(x, from, to)
        row = ReduceSum(window, first)
        next = Add(sum, row)
    }>
}"""  # noqa: E501


def samples():
    x, weights = data(3, 7, 19), Const(data(19, 37))
    recurrent = [Const(data(2, 20, size) / 4) for size in (4, 5)]
    return {
        "pyramid": pyramid(),
        "encoder": encoder(),
        "selection": onnx_text(SELECTION, data(9, 4)),
        "windows": onnx_text(WINDOWS, data(9, 4)),
        "broadcast": onnx_op("Add", x, data(7, 1)),
        "slice": onnx_op("Slice", x, const([-2, 1]), const([-9, 9]), const([1, 2]), const([-2, 3])),
        "pad": onnx_op("Pad", x, const([0, 2, -1, 0, 1, 3]), mode="edge"),
        "matmul": onnx_op("MatMul", x, weights),
        "matmul, int8": onnx_op(
            "MatMulInteger", data(7, 19, dtype="uint8"), Const(data(19, 37, dtype="int8"))
        ),
        "attention": AttentionVariant(1, 2, 1, queries=5, keys=11, mask="where").case(data),
        "STFT": onnx_op("STFT", data(2, 23, 1), const(3), Const(data(8))),
        "GridSample": onnx_op("GridSample", data(1, 3, 5, 6), data(1, 4, 7, 2) / 2),
        "LSTM": onnx_op(
            "LSTM", data(7, 3, 4), *recurrent, hidden_size=5, direction="bidirectional", outputs=3
        ),
    }
