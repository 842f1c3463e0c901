"""Small models that between them take every path of the GPU schedules, at awkward sizes."""

import numpy as np
from ml_dtypes import int4

from helpers.case import Const, const, data
from helpers.models.kernel_samples import (
    classical,
    from_sizes,
    integers,
    quantized_function,
    selections,
    then_added,
)
from helpers.models.onnx_nets import OnnxNet, onnx_op
from helpers.models.transformers import AttentionVariant
from nnkit.support.arithmetic import ceil_div


def transposed_then(op, x, order, *operands):
    net = OnnxNet()
    return net.case(net.op(op, *operands, net.op("Transpose", x, perm=order)))


def packed(rows, depth, units, bits, zero_points):
    blocks = ceil_div(depth, 16)
    weights = [integers(units, blocks, 2 * bits), data(units, blocks)]
    if zero_points:
        weights.append(integers(units, ceil_div(blocks * bits, 8)))
    attrs = {"K": depth, "N": units, "bits": bits, "block_size": 16, "domain": "com.microsoft"}
    return onnx_op("MatMulNBits", data(rows, depth), *map(Const, weights), **attrs)


def dequantized(rows):
    """Signed codes in blocks that fill no whole words."""
    net = OnnxNet()
    codes, zeros = ((integers(length, 5, dtype="int8") >> 4).astype(int4) for length in (23, 4))
    scales = data(4, 5)
    weights = net.op("DequantizeLinear", *map(Const, (codes, scales, zeros)), axis=0, block_size=7)
    return net.case(net.op("MatMul", data(rows, 23), weights))


def masked(*shape):
    """Rows that begin with a long run of -inf."""
    x = data(*shape)
    x[..., : shape[-1] // 2] = -np.inf
    return x


def samples():
    x, image, square = data(3, 7, 19), data(2, 5, 6, 7), {"pads": [1] * 4}
    ties, long = integers(3, 300) // 64, 32_771
    strided = {"strides": [2, 1, 2], "dilations": [1, 2, 1], "pads": [1, 0, 1, 0, 2, 1]}
    return {
        **selections(),
        **classical(),
        **from_sizes(),
        "table": quantized_function("HARD_SWISH", integers(3, 87)),
        "broadcast": onnx_op("Add", x, data(7, 1)),
        "many elements": onnx_op("Neg", data(long)),
        "concat": onnx_op("Concat", integers(3, 2, 5), integers(3, 4, 5), axis=1),
        "transpose": transposed_then("Sub", data(2, 35, 9), [0, 2, 1], data(35)),
        "transpose, int64": onnx_op("Transpose", integers(9, 2, 33, dtype="int64"), perm=[2, 1, 0]),
        "half": onnx_op("Mul", data(3, 19, dtype="float16"), data(19, dtype="float16")),
        "gather": onnx_op("Gather", x, np.array([6, -7, 3]), axis=1),
        "gather, batches": onnx_op(
            "GatherND", x, np.array([[[6, 1]], [[0, -1]], [[2, 2]]]), batch_dims=1
        ),
        "scatter": onnx_op(
            "ScatterND", x, np.array([[2, 0], [2, 0]]), data(2, 19), reduction="add"
        ),
        "scatter, the last wins": onnx_op(
            "ScatterElements", data(3, 5), integers(3, 23, dtype="int64") % 5, data(3, 23), axis=1
        ),
        "top": onnx_op("TopK", x, const([3]), outputs=2),
        "top, ties": onnx_op("TopK", ties.T, const([21]), outputs=2, axis=0, largest=0),
        "cumulate": onnx_op("CumSum", x, const(1), reverse=1),
        "cumulate, in pieces": onnx_op("CumSum", data(2, 131, 3), const(1), exclusive=1),
        "attention": AttentionVariant(1, 2, 1, 19, 67, 17, mask="where", guarded=True).case(data),
        "attention, one query": AttentionVariant(1, 2, 1, 1, 1, past=130).case(data),
        "resample": onnx_op("Resize", image, None, None, const([2, 5, 7, 9]), mode="linear"),
        "reduce": onnx_op("ReduceMax", x, const([2])),
        "reduce, apart": onnx_op("ReduceMean", data(2, 37, 5), const([1])),
        "reduce, in parts": onnx_op(
            "ReduceSum", integers(1031, 2, 4, dtype="int32") >> 16, const([0, 1])
        ),
        "reduce, nothing": onnx_op("ReduceMin", integers(3, 0, dtype="int8"), const([1])),
        "extremum": onnx_op("ArgMax", ties, axis=1, select_last_index=1),
        "extremum, apart": onnx_op("ArgMin", np.where(x > 2, np.nan, x), axis=1),
        "extremum, in parts": onnx_op("ArgMin", integers(long) // 4),
        "softmax": onnx_op("Softmax", x),
        "softmax, apart": onnx_op("LogSoftmax", 9 * x, axis=1),
        "softmax, in parts": onnx_op("Softmax", masked(1, long)),
        "standardize": onnx_op("LayerNormalization", data(3, 131), data(131), data(131)),
        "standardize, in parts": onnx_op("LayerNormalization", data(1, long) + 3, data(long)),
        "matmul": then_added("MatMul", x, data(3, 19, 5), shape=[5]),
        "matmul, transposed": transposed_then("MatMul", data(2, 17, 19), [0, 2, 1], data(5, 19)),
        "matmul, int8": onnx_op(
            "MatMulInteger", integers(3, 261), integers(261, 5, dtype="int8"), integers()
        ),
        "matmul, int32": onnx_op(
            "MatMul", integers(7, 5, dtype="int32"), integers(5, 19, dtype="int32")
        ),
        "matmul, 4 bits": packed(7, 40, 19, 4, zero_points=True),
        "matmul, odd blocks": dequantized(rows=5),
        "matvec, odd blocks": dequantized(rows=1),
        "matvec": then_added("MatMul", data(2, 67), Const(data(67, 37)), shape=[37]),
        "matvec, one column": onnx_op("MatMul", data(2, 5, 67), data(67)),
        "matvec, 4 bits": packed(1, 88, 5, 4, zero_points=True),
        "matvec, 2 bits and one unit": packed(3, 32, 1, 2, zero_points=False),
        "convolution": then_added(
            "Conv", image, Const(data(7, 5, 3, 2)), shape=[7, 1, 1], **square
        ),
        "convolution, 1-D": onnx_op("Conv", data(1, 6, 21), data(10, 3, 4), data(10), group=2),
        "convolution, 3-D": onnx_op("Conv", data(1, 2, 4, 3, 5), data(3, 2, 2, 2, 3), **strided),
        "convolution, pointwise": onnx_op("Conv", data(1, 6, 3, 5), data(9, 2, 1, 1), group=3),
        "convolution, int8": onnx_op(
            "ConvInteger", integers(1, 31, 3, 3), Const(integers(5, 31, 3, 3)), integers(), **square
        ),
        "depthwise": onnx_op("Conv", image, Const(data(10, 1, 3, 3)), data(10), group=5, **square),
        "depthwise, int8": onnx_op(
            "ConvInteger", integers(1, 5, 4, 7), integers(5, 1, 3, 3), group=5
        ),
        "pool, wide": onnx_op("AveragePool", data(1, 3, 41), kernel_shape=[37], pads=[2, 0]),
        "pool, int8": onnx_op("MaxPool", integers(1, 5, 6, 7), kernel_shape=[3, 2], **square),
    }
