"""Add, Gather, Pack, Select and Transpose in each type that devices use, against NumPy."""

import numpy as np
from helpers.case import Const, const, data
from helpers.models.circle_nets import RELU6, Q, circle_op
from helpers.models.onnx_nets import onnx_op

CASES = {}

for dtype in ("float32", "float16", "int32", "uint8", "int8"):
    a, b, column = (data(*shape, dtype=dtype) for shape in ((3, 5, 19), (3, 5, 19), (5, 1)))
    mask, rows, picks = (
        data(3, 5, 19, dtype=bool),
        np.array([True, False, True]),
        np.array([[4, 0]]),
    )
    in_circle = {"out": dtype, "identifier": b"CIR0"}
    packing = {"options": "PackOptions", "valuesCount": 2, **in_circle}
    typed = {
        "Add": onnx_op("Add", a, b).gives(a + b),
        "Add, broadcast": onnx_op("Add", a, Const(column)).gives(a + column),
        "Gather": onnx_op("Gather", a, picks - 5, axis=1).gives(a[:, picks]),
        "Gather, last axis": onnx_op("Gather", a, picks, axis=-1).gives(a[..., picks]),
        "PACK, first axis": circle_op("PACK", a, b, axis=0, **packing).gives(np.stack([a, b])),
        "PACK, last axis": circle_op("PACK", a, b, axis=-1, **packing).gives(np.stack([a, b], -1)),
        "SELECT": circle_op("SELECT", mask, a, b, **in_circle).gives(np.where(mask, a, b)),
        "SELECT rows": circle_op("SELECT", rows, a, b, **in_circle).gives([a[0], b[1], a[2]]),
        "SELECT all": circle_op("SELECT", np.array(False), a, b, **in_circle).gives(b),
        "Transpose": onnx_op("Transpose", a, perm=[2, 0, 1]).gives(a.transpose(2, 0, 1)),
        "TRANSPOSE, omitted": circle_op("TRANSPOSE", a, None, **in_circle).gives(a.T),
        "TRANSPOSE, empty": circle_op("TRANSPOSE", a, const([], "int32"), **in_circle).gives(a.T),
        "TRANSPOSE, fed": circle_op("TRANSPOSE", a, np.int32([1, 0, 2]), **in_circle).gives(
            a.swapaxes(0, 1)
        ),
    }
    CASES |= {f"{name} {dtype}": case for name, case in typed.items()}

# Every pair of stored values, bit for bit with LiteRT.
for dtype, zero in (("uint8", 128), ("int8", 0)):
    every = np.arange(256).astype(dtype)
    left, right = Q(every[:, None], 0.043, zero - 9), Q(every[None], 0.0171, zero + 30)
    result = Q(dtype, 0.051, zero - 20)
    CASES[f"quantised ADD {dtype}"] = circle_op(
        "ADD", left, right, out=result, options="AddOptions"
    )
    CASES[f"quantised SUB with RELU6 {dtype}"] = circle_op(
        "SUB", left, right, out=result, options="SubOptions", fusedActivationFunction=RELU6
    )
    CASES[f"quantised RELU {dtype}"] = circle_op("RELU", left, out=result)
    CASES[f"DEQUANTIZE {dtype}"] = circle_op("DEQUANTIZE", left)
    CASES[f"QUANTIZE {dtype}"] = circle_op("QUANTIZE", data(300) * 4, out=result)
    CASES[f"QUANTIZE again {dtype}"] = circle_op("QUANTIZE", left, out=result)
    CASES[f"quantised PAD {dtype}"] = circle_op(
        "PAD", left, const([[1, 0], [2, 1]], "int32"), out=Q(dtype, left.scale, left.zero_point)
    )

image, kernel = Q(data(1, 3, 3, 2, dtype="int8"), 0.5, 3), Const(data(4, 1, 1, 2, dtype="int8"))
CASES["a bias with no scale"] = circle_op(
    "CONV_2D",
    image,
    Q(kernel, 0.01),
    const([90, -7, 0, 4000], "int32"),
    out=Q("int8", 0.9),
    options="Conv2DOptions",
    strideH=1,
    strideW=1,
)
wide = Q(data(40, dtype="int16"), 2**-15)
CASES["MUL from int16 to int8"] = circle_op(
    "MUL", wide, wide, out=Q("int8", 2**-7), options="MulOptions"
)
CASES["a fused clamp below an unsigned type"] = circle_op(
    "ADD",
    np.uint32([0, 5]),
    np.uint32([0, 1]),
    out="uint32",
    options="AddOptions",
    fusedActivationFunction=2,
).gives(np.uint32([0, 1]))
