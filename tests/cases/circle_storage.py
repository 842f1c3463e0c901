"""Circle's compact weights: sparse, 4-bit and float16."""

import numpy as np
from circle_schema.v0_10 import circle
from helpers.case import RNG, Const, data
from helpers.models.circle_nets import CircleNet, Q, table


def compressed(values):
    """The sparsity levels of a matrix in CSR form, and what it stores."""
    rows, columns = np.nonzero(values.reshape(*values.shape[:2], -1).any(-1))
    kind = circle.SparseIndexVector.SparseIndexVector.Int32Vector
    ends = np.searchsorted(rows, np.arange(len(values) + 1))
    sparse = table("DimensionMetadata", format=1, arraySegmentsType=kind, arrayIndicesType=kind)
    sparse.arraySegments = table("Int32Vector", values=ends.tolist())
    sparse.arrayIndices = table("Int32Vector", values=columns.tolist())
    dense = [table("DimensionMetadata", denseSize=size) for size in values.shape]
    return [dense[0], sparse, *dense[2:]], values[rows, columns]


def sparse_layer(block, densify):
    blocks = data(6, 3, *block) * (RNG.random((6, 3, *[1] * len(block))) < 0.5)
    levels, stored = compressed(blocks)
    layout = {"traversalOrder": list(range(blocks.ndim)), "blockMap": [1] * len(block)}
    net, shape = CircleNet(), (6, blocks.size // 6)
    sparsity = table("SparsityParameters", dimMetadata=levels, **layout)
    weights = net.tensor("float32", shape, buffer=net.buffer(stored), sparsity=sparsity)
    if densify:
        weights = net.op("DENSIFY", weights, out=net.tensor("float32", shape))
    x, bias = data(2, shape[1]), data(6)
    y = net.op("FULLY_CONNECTED", x, weights, Const(bias), options="FullyConnectedOptions")
    return net.case(y).gives(x @ blocks.reshape(shape).T + bias)


def four_bit(name, x, shape, out, **options):
    net, nibbles = CircleNet(), RNG.integers(-7, 8, shape).astype("uint8").ravel() & 15
    stored = net.buffer(nibbles[::2] | nibbles[1::2] << 4)
    scales = RNG.uniform(0.01, 0.02, shape[0]).astype("f")
    weights = net.tensor(Q("int4", scales), shape, buffer=stored)
    bias = Q(Const(np.arange(shape[0], dtype="int32")), scales * 0.05)
    operands = x, weights, bias if isinstance(x, Q) else Const(scales)
    return net.case(net.op(name, *operands, out=out, **options))


def half_weights():
    net = CircleNet()
    weights = net.op("DEQUANTIZE", Const(data(4, 6, dtype="float16")))
    return net.case(net.op("FULLY_CONNECTED", data(2, 6), weights, None, **dense))


dense, steps = {"options": "FullyConnectedOptions"}, Q("int8", 0.04, 3)
window = {"options": "Conv2DOptions", "strideH": 1, "strideW": 1}

CASES = {
    "sparse weights": sparse_layer((), densify=False),
    "sparse weights in blocks": sparse_layer((4,), densify=False),
    "DENSIFY": sparse_layer((2,), densify=True),
    "float16 weights": half_weights(),
    "4-bit FULLY_CONNECTED": four_bit(
        "FULLY_CONNECTED", Q(data(3, 10, dtype="int8"), 0.05, -4), (5, 10), steps, **dense
    ),
    "4-bit FULLY_CONNECTED on floats": four_bit(
        "FULLY_CONNECTED", data(3, 10), (5, 10), "float32", **dense
    ),
    "4-bit CONV_2D": four_bit(
        "CONV_2D", Q(data(1, 4, 5, 3, dtype="int8"), 0.05, 9), (4, 3, 3, 3), steps, **window
    ),
}
