"""Samples that between them take every path of the GPU schedules, at awkward sizes."""

import numpy as np

from nnkit.analysis.kernel_test.sample import (
    Net,
    Sample,
    Stored,
    floats,
    integers,
    restart_random,
    single,
    stored,
    then_added,
)
from nnkit.analysis.kernel_test.shared_samples import PADS, attention, packed_matmul, shared_samples
from nnkit.graph.dtypes import Array, dtype_named

LONG = 32_771  # a line that is cut into parts


def gpu_samples() -> dict[str, Sample]:
    restart_random()
    x, picks = floats(3, 7, 19), np.array([[[6, 1]], [[0, -1]], [[2, 2]]])
    return {
        **shared_samples(),
        **_reductions(),
        **_matmuls(),
        **_windows(),
        "attention": attention(queries=19, keys=67, size=17, hides_rows=True),
        "attention, one query": attention(queries=1, keys=131),
        "scatter, the last wins": single(
            "ScatterElements",
            floats(3, 5),
            integers(3, 23, dtype="int64") % 5,
            floats(3, 23),
            axis=1,
        ),
        "many elements": single("Neg", floats(LONG)),
        "concat": single("Concat", integers(3, 2, 5), integers(3, 4, 5), axis=1),
        "transpose": _with_transposed("Sub", floats(35), floats(2, 35, 9)),
        "transpose, int64": single("Transpose", integers(9, 2, 33, dtype="int64"), perm=[2, 1, 0]),
        "gather, batches": single("GatherND", x, picks, batch_dims=1),
    }


def _reductions() -> dict[str, Sample]:
    x, ties, masked = floats(3, 7, 19), integers(3, 300) // 64, floats(1, LONG)
    masked[:, : LONG // 2] = -np.inf
    return {
        "reduce, apart": single("ReduceMean", floats(2, 37, 5), stored([1])),
        "reduce, in parts": single(
            "ReduceSum", integers(1031, 2, 4, dtype="int32") >> 16, stored([0, 1])
        ),
        "reduce, nothing": single("ReduceMin", integers(3, 0, dtype="int8"), stored([1])),
        "extremum": single("ArgMax", ties, axis=1, select_last_index=1),
        "extremum, apart": single("ArgMin", np.where(x > 2, np.nan, x), axis=1),
        "extremum, in parts": single("ArgMin", integers(LONG) // 4),
        "top, ties": single("TopK", ties.T, stored([21]), outputs=2, axis=0, largest=0),
        "cumulate, in pieces": single("CumSum", floats(2, 131, 3), stored(1), exclusive=1),
        "softmax, apart": single("LogSoftmax", 9 * x, axis=1),
        "softmax, in parts": single("Softmax", masked),
        "standardize": single("LayerNormalization", floats(3, 131), floats(131), floats(131)),
        "standardize, in parts": single("LayerNormalization", floats(1, LONG) + 3, floats(LONG)),
    }


def _matmuls() -> dict[str, Sample]:
    return {
        "matmul, transposed": _with_transposed("MatMul", floats(5, 19), floats(2, 17, 19)),
        "matmul, 4 bits": packed_matmul(7, 40, 19, bits=4, zero_points=True),
        "matmul, odd blocks": _odd_blocks(rows=5),
        "matvec": then_added("MatMul", floats(2, 67), Stored(floats(67, 37)), shape=[37]),
        "matvec, one column": single("MatMul", floats(2, 5, 67), floats(67)),
        "matvec, 4 bits": packed_matmul(1, 88, 5, bits=4, zero_points=True),
        "matvec, 2 bits and one unit": packed_matmul(3, 32, 1, bits=2, zero_points=False),
        "matvec, odd blocks": _odd_blocks(rows=1),
    }


def _windows() -> dict[str, Sample]:
    strided = {"strides": [2, 1, 2], "dilations": [1, 2, 1], "pads": [1, 0, 1, 0, 2, 1]}
    return {
        "convolution, 1-D": single("Conv", floats(1, 6, 21), floats(10, 3, 4), floats(10), group=2),
        "convolution, 3-D": single("Conv", floats(1, 2, 4, 3, 5), floats(3, 2, 2, 2, 3), **strided),
        "convolution, pointwise": single("Conv", floats(1, 6, 3, 5), floats(9, 2, 1, 1), group=3),
        "depthwise": single(
            "Conv", floats(2, 5, 6, 7), Stored(floats(10, 1, 3, 3)), floats(10), group=5, pads=PADS
        ),
        "pool, wide": single("AveragePool", floats(1, 3, 41), kernel_shape=[37], pads=[2, 0]),
    }


def _with_transposed(op: str, left: Array, right: Array) -> Sample:
    """The operator, with the last two of its right side's three axes swapped."""
    net = Net()
    return net.sample(net.op(op, left, net.op("Transpose", right, perm=[0, 2, 1])))


def _odd_blocks(rows: int) -> Sample:
    """A matmul by signed 4-bit codes, in blocks that fill no whole words."""
    net, int4 = Net(), dtype_named("int4")
    codes, zeros = (Stored((integers(n, 5, dtype="int8") >> 4).astype(int4)) for n in (23, 4))
    weights = net.op("DequantizeLinear", codes, Stored(floats(4, 5)), zeros, axis=0, block_size=7)
    return net.sample(net.op("MatMul", floats(rows, 23), weights))
