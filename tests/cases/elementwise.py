"""Element-wise operators and casts, at their edge values too."""

import numpy as np
from helpers.case import Const, const, data
from helpers.models.onnx_nets import OnnxNet, onnx_op
from onnx import TensorProto

EDGES = np.float32([np.nan, np.inf, -np.inf, 0, -0.0, 1e-30, -1e-30, 0.5, -1.5, 2.5, 30, -30])
x, y = np.concatenate([data(41), np.float32([0, 0.5, -1.5, 2.5])]), data(45)
whole, other = np.int32([7, -7, 7, -7, 0, 2**31 - 1]), np.int32([2, 2, -2, -2, 5, 2])


def side_by_side(ops, *operands, opset=21):
    """Several operators on the same operands, in one model."""
    net = OnnxNet(opset)
    names = [net.operand(operand) for operand in operands]
    return net.case(*(net.op(op, *names) for op in ops.split()))


def casts(value, *targets):
    net = OnnxNet()
    name = net.input(value)
    return net.case(*(net.op("Cast", name, to=getattr(TensorProto, to)) for to in targets))


every_half = np.arange(2**16).astype(np.uint16).view(np.float16)
finite = np.sort(every_half[np.isfinite(every_half)]).astype(np.float32)
halfway = np.concatenate([(finite[1:] + finite[:-1]) / 2, np.float32([65519.9, 65520, 1e9])])
with np.errstate(all="ignore"):
    rounded = halfway.astype(np.float16)
    sigmoid = 1 / (1 + np.exp(-EDGES))

exactly = OnnxNet()
got = exactly.op("Cast", exactly.op("Cast", halfway, to=TensorProto.FLOAT16), to=TensorProto.FLOAT)
round_trip = exactly.case(exactly.op("Equal", got, rounded.astype(np.float32)))
exactly = OnnxNet()
got = exactly.op("Cast", every_half, to=TensorProto.FLOAT)
widening = exactly.case(exactly.op("Equal", got, every_half.astype(np.float32)))

CASES = {
    "arithmetic": side_by_side("Add Sub Mul Div Max Min PRelu Sum", x, y),
    "integer arithmetic": side_by_side("Sub Mul Div Max Min", whole, other),
    "comparisons": side_by_side("Equal Less LessOrEqual Greater GreaterOrEqual", x, x[::-1].copy()),
    "logic": side_by_side("And Or Xor", data(9, dtype=bool), data(2, 1, dtype=bool)),
    "simple functions": side_by_side("Neg Abs Sign Relu Floor Ceil Round", x),
    "smooth functions": side_by_side("Exp Sigmoid Tanh Erf Sin Cos Softplus Softsign", x),
    "positive functions": side_by_side("Sqrt Log Reciprocal", np.abs(y)),
    "activations": side_by_side("LeakyRelu HardSigmoid HardSwish Elu ThresholdedRelu Gelu", x),
    "Gelu by tanh": onnx_op("Gelu", x, approximate="tanh"),
    "Max of three": onnx_op("Max", data(2, 1, 3), data(4, 1), data(3)),
    "Max of one": onnx_op("Max", x),
    "Pow": onnx_op("Pow", np.abs(y), x),
    "Pow squared": onnx_op("Pow", x, const(2, "float32")),
    "Pow cubed, adding axes": onnx_op("Pow", x, const([[3]], "float32")),
    "Pow by integers": onnx_op("Pow", y[:6], np.int64([0, 1, 2, 3, -1, -2])),
    "Pow of integers": onnx_op("Pow", other, np.int32([0, 1, 2, 3, 4, 30])),
    "Clip": onnx_op("Clip", x, const(-1, "float32"), np.array(0.5, "float32")),
    "Clip above only": onnx_op("Clip", whole, None, const(3, "int32")),
    "Clip with crossed bounds": onnx_op("Clip", x, const(2, "float32"), const(1, "float32")),
    "Clip by attributes": onnx_op("Clip", x, min=-1.0, max=0.25, opset=9),
    "Where": onnx_op("Where", data(3, 1, dtype=bool), data(5), data(2, 1, 1)),
    "Dropout": onnx_op("Dropout", x, const(0.5, "float32"), np.array(False), outputs=2),
    "float64": onnx_op("Add", x.astype("float64"), y.astype("float64")).in_numpy(),
    "float64 Max and Min": side_by_side("Max Min", *np.float64([x, y])).in_numpy(),
    "scalars": onnx_op("Mul", data(), Const(data())),
    "empty": onnx_op("Add", data(0, 3), data(3)),
    "casts from float": casts(x * 20, "INT32", "INT64", "INT8", "BOOL", "FLOAT16"),
    "casts from int": casts(whole, "FLOAT", "UINT8", "INT64", "BOOL"),
    "casts from bool": casts(data(9, dtype=bool), "FLOAT", "INT32"),
    "every float16 widens exactly": widening.gives(~np.isnan(every_half)),
    "halfway values round to even": round_trip.gives(np.ones(len(halfway), bool)),
    "division by zero gives zero": onnx_op(
        "Div", np.int32([5, -5, 0, -(2**31)]), np.int32([0, 0, 0, -1])
    ).gives(np.int32([0, 0, 0, -(2**31)])),
    "NaN and infinities": side_by_side("Relu Tanh Sigmoid Abs", EDGES).gives(
        np.maximum(EDGES, 0), np.tanh(EDGES), sigmoid, np.abs(EDGES)
    ),
    "Exp overflows": onnx_op("Exp", np.float32([88.7, 88.8, 1e9, np.inf, np.nan])).gives(
        np.float32([np.exp(np.float32(88.7)), np.inf, np.inf, np.inf, np.nan])
    ),
    "Erf saturates": onnx_op("Erf", np.float32([np.nan, np.inf, -np.inf, 1e30])).gives(
        np.float32([np.nan, 1, -1, 1])
    ),
    "Max and Min keep NaN": side_by_side("Max Min", EDGES, EDGES[::-1].copy()).gives(
        np.maximum(EDGES, EDGES[::-1]), np.minimum(EDGES, EDGES[::-1])
    ),
}
