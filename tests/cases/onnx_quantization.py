"""Quantisation, packing and attention. What onnxruntime lacks is held to onnx.reference."""

import ml_dtypes
import numpy as np
import onnx
from helpers.case import Const, const, data
from helpers.models.onnx_nets import OnnxNet, onnx_op
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator

from nnkit.ops.quant.bit_packing import GGUF_BLOCKS


def by_reference(case):
    evaluator = ReferenceEvaluator(onnx.load_from_string(case.model))
    with np.errstate(all="ignore"):
        return case.gives(
            *evaluator.run(None, dict(zip(evaluator.input_names, case.inputs, strict=True)))
        )


def newest(op, *operands, **attrs):
    return by_reference(onnx_op(op, *operands, opset=29, **attrs))


def round_trip(x, scale, **attrs):
    net = OnnxNet(29)
    stored = net.op("QuantizeLinear", x, scale, **attrs)
    y = net.op("DequantizeLinear", stored, scale, output_dtype=TensorProto.FLOAT)
    return by_reference(net.case(y))


def sum_of_ties():
    """Half of the sums lie on a tie, where a fused multiply-add would round the other way."""
    net, every, scale = OnnxNet(), np.arange(256, dtype="uint8"), const(0.037, "float32")
    sides = [net.op("DequantizeLinear", x, scale) for x in (every[:, None], every[None])]
    return net.case(net.op("QuantizeLinear", net.op("Add", *sides), const(0.074, "float32")))


x, tenth = data(4, 9), const(0.1, "float32")
float8 = [data(*shape).astype(ml_dtypes.float8_e4m3fn) for shape in ((2, 5), (5, 3))]
no_offset = const(0, ml_dtypes.float8_e4m3fn)
product = np.rint(np.float32(float8[0]) @ np.float32(float8[1]) * 4).astype("int8")
half, quarter = const(0.5, "float32"), const(0.0625, "float32")
left, right, steps = data(3, 5, dtype="int8"), data(5, dtype="int8"), np.float32([1, 2, 4]) / 1024
by_row = np.clip(np.rint((left - np.int32([[1], [2], [3]])) @ right * steps), -128, 127)
q, k, v = data(2, 4, 3, 5), data(2, 2, 6, 5), data(2, 2, 6, 3)

CASES = {
    "a sum of dequantised values": sum_of_ties(),
    "QuantizeLinear past the range": onnx_op(
        "QuantizeLinear", np.float32([np.inf, -np.inf, 1e30, -1e30, 0.25]), tenth, const(3, "int8")
    ),
    "QuantizeLinear divides in float16": newest(
        "QuantizeLinear", np.abs(data(500, dtype="float16")), const(0.013, "float16")
    ),
    "QuantizeLinear with a precision": newest(
        "QuantizeLinear", np.abs(data(500)), const(0.013, "float32"), precision=TensorProto.BFLOAT16
    ),
    "QuantizeLinear of nothing": onnx_op("QuantizeLinear", data(0, 3), const([1, 2, 3], "float32")),
    "through float8": round_trip(x * 40, tenth, output_dtype=TensorProto.FLOAT8E4M3FN),
    "through float4": round_trip(x, half, output_dtype=TensorProto.FLOAT4E2M1),
    "through int2": round_trip(x, half, output_dtype=TensorProto.INT2),
    "DequantizeLinear of int32": onnx_op("DequantizeLinear", data(7, dtype="int32"), tenth),
    "DynamicQuantizeLinear of zeros": onnx_op("DynamicQuantizeLinear", 0 * x, outputs=3),
    "QLinearMatMul of float8": onnx_op(
        "QLinearMatMul",
        *(float8[0], half, no_offset, float8[1], half, no_offset, quarter, const(0, "int8")),
    ).gives(product),
    "QLinearMatMul by row, with a vector": onnx_op(
        "QLinearMatMul",
        *(left, Const(steps), const([1, 2, 3], "int8"), right, half, const(0, "int8")),
        *(half, const(0, "int8")),
    ).gives(by_row.astype("int8")),
    "Attention in a window": newest("Attention", q, k, v, left_window_size=1, right_window_size=2),
    "Attention with rows that see nothing": newest(
        "Attention",
        *(q, k, v, data(3, 4), None, None, np.int64([4, 1])),
        is_causal=1,
        qk_matmul_output_mode=3,
    ),
}

for name, radix, attrs in (
    ("3 bits", 8, {"bits": 3}),
    ("4 bits", 16, {"bits": 4, "axis": 0}),
    ("groups", 3, {"radix": 3, "group_size": 5}),
    ("long groups", 200, {"radix": 200, "group_size": 8, "axis": 0}),
):
    codes = data(11, 11, dtype="uint8") % radix
    for word in ("UINT8", "UINT32"):
        packing = newest("Pack", codes, output_type=getattr(TensorProto, word), **attrs)
        unpacking = onnx_op("Unpack", *packing.expected, const(11), opset=29, **attrs)
        CASES[f"Pack {name} into {word}"] = packing.in_numpy()
        CASES[f"Unpack {name} from {word}"] = unpacking.gives(codes).in_numpy()

for name, (elements, size) in GGUF_BLOCKS.items():
    blocks = data(4 * size, dtype="uint8")
    # As bits, since the scales of random blocks are far apart.
    net = OnnxNet(29)
    y = net.op("DequantizePacked", blocks, format=name, shape=[2, 2 * elements])
    y = net.op("Where", net.op("IsNaN", y), const(0, "float32"), net.op("Add", y, const(0, "f")))
    exact = by_reference(net.case(net.op("BitCast", y, to=TensorProto.UINT32)))
    CASES[f"DequantizePacked {name}"] = exact.in_numpy()
