"""int16 layers whose sums pass int32."""

import numpy as np

from helpers.case import Const, const, data
from helpers.models.circle_nets import SAME, Q, circle_op

WINDOW = {"strideH": 1, "strideW": 1, "dilationHFactor": 1, "dilationWFactor": 1, "padding": SAME}


def extreme(*shape, dtype="int16", axis=0):
    """Along `axis`: the least value, the largest, and then random ones."""
    values, limits = data(*shape, dtype=dtype), np.iinfo(dtype)
    lines = np.moveaxis(values, axis, 0)
    lines[0], lines[1] = limits.min, limits.max
    return values


def _layer(name, x, shape, terms, axis=0, first=None, **options):
    """A layer with a scale for each channel, in which the largest sum is about 20,000 steps."""
    scales = np.linspace(1, 0.5, shape[axis], dtype="float32") / 128
    weights = Q(Const(extreme(*shape, dtype="int8", axis=axis)), scales, 0, axis)
    bias = Q(Const(data(shape[axis], dtype="int32").astype("int64") // 64), scales / 2**15)
    x = Q(x, 2**-15)
    operands = (first, weights, x) if first else (x, weights)
    return circle_op(name, *operands, bias, out=Q("int16", terms / 20_000), **options)


def extreme_layers():
    """Each sum has an odd number of products, and all but the depthwise one has over 512."""
    left, right = Q(extreme(2, 7, 515, axis=1), 2**-15), Q(extreme(2, 515, 19, axis=2), 2**-15)
    return {
        "dense": _layer(
            "FULLY_CONNECTED", extreme(7, 1027), (19, 1027), 1027, options="FullyConnectedOptions"
        ),
        "convolution": _layer(
            "CONV_2D", extreme(3, 3, 4, 67), (5, 3, 3, 67), 603, options="Conv2DOptions", **WINDOW
        ),
        "depthwise": _layer(
            "DEPTHWISE_CONV_2D",
            *(extreme(3, 3, 9, 19), (1, 3, 3, 19), 9),
            axis=3,
            options="DepthwiseConv2DOptions",
            depthMultiplier=1,
            **WINDOW,
        ),
        "transposed": _layer(
            "TRANSPOSE_CONV",
            *(extreme(3, 2, 2, 513), (9, 2, 2, 513), 513),
            first=const([3, 4, 4, 9], "int32"),
            options="TransposeConvOptions",
            strideH=2,
            strideW=2,
        ),
        "attention": circle_op(
            "BATCH_MATMUL", left, right, out=Q("int16", 515 / 20_000), options="BatchMatMulOptions"
        ),
    }
