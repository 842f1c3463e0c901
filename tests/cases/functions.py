"""Trigonometry, remainders, bits and the rarer activations."""

import numpy as np
from helpers.case import data
from helpers.models.onnx_nets import onnx_op

from cases.elementwise import EDGES, side_by_side

x, y = data(45), data(45)
whole, other = np.int32([7, -7, 7, -7, 0, 6]), np.int32([2, 2, -2, -2, 5, -3])
narrow, amounts = np.int8([-100, 100, -100, 100, -3]), np.int8([8, 8, -1, 1, 1])

CASES = {
    "trigonometry": side_by_side("Tan Asin Acos Atan Sinh Cosh Asinh Atanh", np.tanh(x)),
    "Acosh": onnx_op("Acosh", np.abs(x) + 1),
    "activations": side_by_side("Selu Celu Mish Shrink", x),
    "Swish": onnx_op("Swish", x, alpha=2.0, opset=24).gives(x / (1 + np.exp(-2 * x))),
    "Shrink of integers": onnx_op("Shrink", whole, lambd=6.5, bias=1.5).in_numpy(),
    "Mean": onnx_op("Mean", x, y, data(2, 1)),
    "IsInf": onnx_op("IsInf", EDGES),
    "IsInf below only": onnx_op("IsInf", EDGES, detect_positive=0, opset=10),
    "Mod of integers": onnx_op("Mod", whole, other),
    "Mod of integers by truncation": onnx_op("Mod", whole, other, fmod=1),
    "Mod of floats": onnx_op("Mod", x, y, opset=28).gives(x - np.floor(x / y) * y),
    "Mod of floats by truncation": onnx_op("Mod", x, y, fmod=1),
    "Mod never traps": onnx_op("Mod", np.int32([5, -(2**31)]), np.int32([0, -1])).gives(
        np.int32([0, 0])
    ),
    "bits": side_by_side("BitwiseAnd BitwiseOr BitwiseXor", whole, other),
    "BitwiseNot": onnx_op("BitwiseNot", data(5, dtype="uint8")),
    "BitShift left": onnx_op("BitShift", narrow, amounts, direction="LEFT", opset=28).gives(
        np.int8([0, 0, 0, -56, -6])
    ),
    "BitShift right": onnx_op("BitShift", narrow, amounts, direction="RIGHT", opset=28).gives(
        np.int8([-1, 0, -1, 50, -2])
    ),
    "negative powers of integers": onnx_op(
        "Pow", np.int64([1, -1, -1, 2, 0, 3]), np.int32([-2, -3, -2, -1, -1, 39])
    ).gives(np.int64([1, -1, 1, 0, 0, 3**39])),
}
