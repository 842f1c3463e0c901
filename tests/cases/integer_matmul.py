"""MatMulInteger and ConvInteger, with each form of zero point."""

import numpy as np
from helpers.case import Const, data
from helpers.models.onnx_nets import onnx_op


def integers(*shape, dtype="uint8"):
    return data(*shape, dtype=dtype)


def matmul(a, b, a_zero, b_zero, fed=None):
    """onnxruntime has no zero point for each row, so NumPy gives the answer."""
    expected = (a.astype("int32") - a_zero) @ (b.astype("int32") - b_zero)
    return onnx_op("MatMulInteger", a, b, *(fed or (a_zero, b_zero))).gives(expected)


a, b, rows, columns = (
    integers(5, 19),
    integers(19, 7, dtype="int8"),
    integers(5),
    integers(7, dtype="int8"),
)
image, filters = integers(2, 4, 6, 7), integers(6, 2, 3, 2)
by_filter = integers(6)
centred = filters.astype("float32") - by_filter.reshape(-1, 1, 1, 1)

CASES = {
    "MatMulInteger": onnx_op(
        "MatMulInteger", a, Const(integers(19, 7)), integers(), Const(integers())
    ),
    "MatMulInteger, no zero points": onnx_op("MatMulInteger", integers(2, 5, 19), integers(19, 3)),
    "MatMulInteger, by row and column": matmul(a, b, rows[:, None], columns, (rows, columns)),
    "MatMulInteger, by row of a batch": matmul(
        integers(2, 5, 9), integers(2, 9, 3), integers(2, 5, 1), integers(2, 1, 3)
    ),
    "MatMulInteger, vectors": matmul(integers(9), integers(9), integers(), integers()),
    "MatMulInteger, sums past 2^24": matmul(
        integers(3, 3000) | 0xF1, integers(3000, 5) | 0xF1, np.uint8(0), np.uint8(0)
    ),
    "MatMulInteger, weights kept as int8": onnx_op(
        "MatMulInteger", integers(3, 520), Const(integers(520, 515)), integers()
    ),
    "ConvInteger, depthwise sums past 2^24": onnx_op(
        "ConvInteger", integers(1, 3, 20, 21) | 0xF1, Const(integers(3, 1, 19, 19) | 0xF1), group=3
    ),
    "ConvInteger": onnx_op(
        "ConvInteger",
        image,
        Const(filters),
        integers(),
        Const(integers()),
        group=2,
        pads=[1, 0, 2, 1],
    ),
    "ConvInteger, sums past 2^24": onnx_op(
        "ConvInteger",
        integers(1, 301, 4, 4) | 0xF1,
        Const(integers(3, 301, 3, 3) | 0xF1),
        pads=[1] * 4,
    ),
    "ConvInteger, by filter": onnx_op(
        "ConvInteger", image, filters, None, by_filter, group=2
    ).gives(onnx_op("Conv", image.astype("float32"), centred, group=2).answer()[0].astype("int32")),
}

for dtype in ("int8", "uint8"):
    CASES[f"MaxPool {dtype}"] = onnx_op(
        "MaxPool", integers(2, 19, 6, 7, dtype=dtype), kernel_shape=[3, 2], pads=[1, 1, 1, 0]
    )
for dtype in ("int32", "uint32"):
    left, right = data(2, 7, 9, dtype=dtype), data(9, 19, dtype=dtype)
    CASES[f"MatMul {dtype}, which wraps"] = onnx_op("MatMul", left, right).gives(left @ right)
