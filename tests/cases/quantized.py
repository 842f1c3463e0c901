"""Quantised operators at their edges, and the arithmetic that random draws seldom reach."""

import numpy as np
from helpers.case import Const, const, data
from helpers.models.circle_nets import VALID, Q, circle_op

every = np.arange(256).astype("int8")
wide = data(40, 3, dtype="int16")
PROBABILITY = Q("int8", 1 / 256, -128)


def dense(x, weights, out):
    return circle_op("FULLY_CONNECTED", x, weights, out=out, options="FullyConnectedOptions")


def softmax(x):
    return circle_op("SOFTMAX", x, out=PROBABILITY, options="SoftmaxOptions", beta=1.0)


CASES = {
    # The factors are 1/6 and 5/6, so the rounding of a float64 product decides the ties.
    "FULLY_CONNECTED with ties": dense(
        Q(every[:, None], 0.5), Q(Const(np.int8([[1], [3], [1], [-1]])), [1, 1, 5, 7]), Q("int8", 3)
    ),
    "FULLY_CONNECTED, int16": dense(
        Q(wide, 0.5), Q(Const(data(5, 3, dtype="int8")), 2**-6), Q("int16", 3)
    ),
    "FULLY_CONNECTED, int16 weights": dense(
        Q(wide, 2e-4), Q(Const(data(9, 3, dtype="int16")), 1e-5), Q("int16", 3e-4)
    ),
    "BATCH_MATMUL to int32": circle_op(
        "BATCH_MATMUL",
        Q(every.reshape(8, 32), 0.5),
        Q(every.reshape(32, 8), 0.5),
        out=Q("int32", 0.25),
    ),
    "NEG": circle_op("NEG", Q(every, 0.1), out=Q("int8", 0.1)),
    "QUANTIZE from int32": circle_op(
        "QUANTIZE", Q(wide * np.int32(9), 1e-4), out=Q("int8", 0.2, 3)
    ),
    "FULLY_CONNECTED with no rows": dense(
        Q(every[:0, None], 0.5), Q(Const(every[:3, None]), 0.5), Q("int8", 3)
    ).gives(np.zeros((0, 3), "int8")),
    "dynamic range, with a row of zeros": dense(
        np.float32([[0, 0], [1, -3]]), Q(Const(np.int8([[100, 7]])), 0.01), "float32"
    ),
    "BATCH_MATMUL, int16": circle_op(
        "BATCH_MATMUL", Q(wide, 1e-3), Q(wide.T, 1e-3), out=Q("int16", 0.05)
    ),
    "DIV by zero, and of small values": circle_op(
        "DIV",
        Q(np.int8([5, 0, 1, -90]), 0.03),
        Q(np.int8([0, 99, 99, 9]), 0.03),
        out=Q("int8", 0.1),
    ).gives(np.int8([0, 0, 0, -100])),
    "LESS with large scales": circle_op(
        "LESS", Q(every[:, None], 3e6), Q(every[None], 1e6, 4), out="bool"
    ).gives(3 * every[:, None].astype(int) < every[None].astype(int) - 4),
    "SOFTMAX of a long even row": softmax(Q(np.zeros((1, 5000), "int8"), 0.1)).gives(
        np.full((1, 5000), -128, "int8")
    ),
    "SOFTMAX of nothing": softmax(Q(every[:0, None], 0.1)).gives(every[:0, None]),
    "LOG_SOFTMAX": circle_op(
        "LOG_SOFTMAX", Q(data(30, 7, dtype="int8"), 0.07), out=Q("int8", 1 / 16, 127)
    ),
    "LOGISTIC of a scalar": circle_op("LOGISTIC", Q(np.int8(-9), 0.1), out=PROBABILITY),
    "RESIZE_BILINEAR, whose floats must not fuse": circle_op(
        "RESIZE_BILINEAR",
        Q(data(1, 9, 9, 40, dtype="uint8"), 0.1),
        const([30, 30], "int32"),
        out=Q("uint8", 0.1),
        options="ResizeBilinearOptions",
    ),
    "AVERAGE_POOL_2D with sums past 2^24": circle_op(
        "AVERAGE_POOL_2D",
        Q(data(1, 30, 30, 3, dtype="int16") & 0x7FFF | 0x7001, 0.1),
        out=Q("int16", 0.1),
        options="Pool2DOptions",
        padding=VALID,
        **dict.fromkeys(("strideH", "strideW", "filterHeight", "filterWidth"), 30),
    ),
}
