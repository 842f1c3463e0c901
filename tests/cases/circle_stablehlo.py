"""The StableHLO operators in TFLite files."""

import numpy as np
from helpers.case import const, data
from helpers.models.circle_nets import CircleNet, circle_op


def with_body(name, combine, *operands, field, dtype="float32", **options):
    """An operator whose subgraph is the operator `combine`, or gives its second input."""
    net = CircleNet()
    body = net.function(
        lambda old, new: [net.op(combine, old, new, out=dtype) if combine else new],
        *[(dtype, [])] * 2,
    )
    return net.case(net.op(name, *operands, out=dtype, **{field: body}, **options))


def scatter(combine, indices, updates, window, inserted, mapped, vector_axis):
    return with_body(
        "STABLEHLO_SCATTER",
        *(combine, x, np.int64(indices), updates),
        field="updateComputationSubgraphIndex",
        options="StablehloScatterOptions",
        updateWindowDims=window,
        insertedWindowDims=inserted,
        scatterDimsToOperandDims=mapped,
        indexVectorDim=vector_axis,
    )


def gather(indices, sizes, offsets, collapsed, mapped, vector_axis, shape):
    net = CircleNet()
    y = net.op(
        "STABLEHLO_GATHER",
        *(x, np.int64(indices)),
        out=net.tensor("float32", shape),
        options="StablehloGatherOptions",
        sliceSizes=sizes,
        offsetDims=offsets,
        collapsedSliceDims=collapsed,
        startIndexMap=mapped,
        indexVectorDim=vector_axis,
    )
    return net.case(y)


def reduce_window(combine, start, **options):
    table = {"field": "bodySubgraphIndex", "options": "StablehloReduceWindowOptions"}
    return with_body("STABLEHLO_REDUCE_WINDOW", combine, x, const(start, "f"), **table, **options)


x, whole = data(3, 4, 5), data(7, dtype="int32")
pairs = [[[0, 0], [1, 0], [2, 1]], [[0, 1], [1, 1], [9, 2]]]

CASES = {
    **{
        name: circle_op(f"STABLEHLO_{name}", x, data(3, 4, 5))
        for name in ("ADD", "MULTIPLY", "MAXIMUM", "MINIMUM")
    },
    "AND": circle_op("STABLEHLO_AND", whole, whole[::-1].copy(), out="int32"),
    "AND of booleans": circle_op("STABLEHLO_AND", x > 0, x < 1, out="bool"),
    "SHIFT_LEFT": circle_op("STABLEHLO_SHIFT_LEFT", whole, np.int32(range(7)), out="int32"),
    "PAD": circle_op(
        "STABLEHLO_PAD",
        *(x, const(7, "f")),
        options="StablehloPadOptions",
        edgePaddingLow=[1, -2, 0],
        edgePaddingHigh=[0, 2, -1],
        interiorPadding=[0, 2, 1],
    ),
    "GATHER clamps": gather(pairs, [1, 2, 2], [2, 3], [0], [1, 0], 2, [2, 3, 2, 2]),
    "GATHER along the middle": gather([[3], [0]], [3, 1, 5], [0, 2], [1], [1], 1, [3, 2, 5]),
    "GATHER by scalars": gather([2, 0], [1, 4, 5], [1, 2], [0], [0], 1, [2, 4, 5]).gives(
        x[[2, 0]]
    ),  # LiteRT crashes
    "SCATTER adds": scatter("STABLEHLO_ADD", pairs, data(2, 3, 2, 2), [2, 3], [0], [1, 0], 2),
    "SCATTER replaces": scatter(None, [[3], [0]], data(3, 2, 5), [0, 2], [1], [1], 1),
    "REDUCE_WINDOW as a pool": reduce_window(
        "STABLEHLO_MAXIMUM", -np.inf, windowDimensions=[1, 2, 3], windowStrides=[2, 1, 2]
    ),
    "REDUCE_WINDOW, padded and dilated": reduce_window(
        "STABLEHLO_ADD",
        0.5,
        windowDimensions=[2, 3, 1],
        windowDilations=[2, 1, 1],
        baseDilations=[1, 2, 1],
        padding=[1, 0, 2, -1, 0, 1],
    ),
}
