"""MatMulInteger and ConvInteger, with each form of zero point."""

import numpy as np
from helpers.case import Const, data
from helpers.models.onnx_nets import onnx_op


def byte(*shape, dtype="uint8"):
    return data(*shape, dtype=dtype)


def product(a, b, a_zero, b_zero, fed=None):
    """onnxruntime has no zero point for each row, so NumPy gives the answer."""
    expected = (a.astype("int32") - a_zero) @ (b.astype("int32") - b_zero)
    return onnx_op("MatMulInteger", a, b, *(fed or (a_zero, b_zero))).gives(expected)


a, b, rows, columns = byte(5, 19), byte(19, 7, dtype="int8"), byte(5), byte(7, dtype="int8")
image, filters = byte(2, 4, 6, 7), byte(6, 2, 3, 2)
by_filter = byte(6)
centred = filters.astype("float32") - by_filter.reshape(-1, 1, 1, 1)

CASES = {
    "MatMulInteger": onnx_op("MatMulInteger", a, Const(byte(19, 7)), byte(), Const(byte())),
    "MatMulInteger, no zero points": onnx_op("MatMulInteger", byte(2, 5, 19), byte(19, 3)),
    "MatMulInteger, by row and column": product(a, b, rows[:, None], columns, (rows, columns)),
    "MatMulInteger, by row of a batch": product(
        byte(2, 5, 9), byte(2, 9, 3), byte(2, 5, 1), byte(2, 1, 3)
    ),
    "MatMulInteger, vectors": product(byte(9), byte(9), byte(), byte()),
    "MatMulInteger, sums past 2^24": product(
        byte(3, 3000) | 0xF1, byte(3000, 5) | 0xF1, np.uint8(0), np.uint8(0)
    ),
    "MatMulInteger, weights kept as bytes": onnx_op(
        "MatMulInteger", byte(3, 520), Const(byte(520, 515)), byte()
    ),
    "ConvInteger, depthwise sums past 2^24": onnx_op(
        "ConvInteger", byte(1, 3, 20, 21) | 0xF1, Const(byte(3, 1, 19, 19) | 0xF1), group=3
    ),
    "ConvInteger": onnx_op(
        "ConvInteger", image, Const(filters), byte(), Const(byte()), group=2, pads=[1, 0, 2, 1]
    ),
    "ConvInteger, sums past 2^24": onnx_op(
        "ConvInteger", byte(1, 301, 4, 4) | 0xF1, Const(byte(3, 301, 3, 3) | 0xF1), pads=[1] * 4
    ),
    "ConvInteger, by filter": onnx_op(
        "ConvInteger", image, filters, None, by_filter, group=2
    ).gives(onnx_op("Conv", image.astype("float32"), centred, group=2).answer()[0].astype("int32")),
}

for dtype in ("int8", "uint8"):
    CASES[f"MaxPool {dtype}"] = onnx_op(
        "MaxPool", byte(2, 19, 6, 7, dtype=dtype), kernel_shape=[3, 2], pads=[1, 1, 1, 0]
    )
for dtype in ("int32", "uint32"):
    left, right = data(2, 7, 9, dtype=dtype), data(9, 19, dtype=dtype)
    CASES[f"MatMul {dtype}, which wraps"] = onnx_op("MatMul", left, right).gives(left @ right)
