"""Circle's float layers, at random sizes and with random options."""

from helpers.case import Const, const
from helpers.models.circle_nets import RELU, RELU6, RELU_N1_TO_1, SAME, VALID, circle_op


def activation(d):
    return {"fusedActivationFunction": d.one(0, RELU, RELU6, RELU_N1_TO_1)}


def window(d):
    return {"padding": d.one(SAME, VALID), "strideH": d.int(1, 3), "strideW": d.int(1, 3)}


def image(d, channels):
    return d.data(d.int(1, 2), *d.ints(2, 7, 14), channels)


def draw_conv_2d(d):
    groups, depth, kernel = d.one(1, 1, 2), d.channels(), d.ints(2, 1, 4)
    options = {"dilationHFactor": d.int(1, 2), "dilationWFactor": d.int(1, 2), **window(d)}
    if d.flip():
        name, table, filters = "CONV_2D", "Conv2DOptions", groups * d.channels()
        x, w = image(d, groups * depth), d.data(filters, *kernel, depth)
    else:
        name, table, filters = "DEPTHWISE_CONV_2D", "DepthwiseConv2DOptions", groups * depth
        x, w, options["depthMultiplier"] = image(d, depth), d.data(1, *kernel, filters), groups
    return circle_op(
        name, x, Const(w / 8), d.weights(filters), options=table, **options, **activation(d)
    )


def draw_transpose_conv(d):
    options, kernel, filters = window(d), d.ints(2, 1, 4), d.int(1, 9)
    batch, depth, sizes = d.int(1, 2), d.channels(), d.ints(2, 4, 12)
    strides = options["strideH"], options["strideW"]
    reach = [1, 1] if options["padding"] == SAME else kernel
    small = [(n - k) // s + 1 for n, k, s in zip(sizes, reach, strides, strict=True)]
    return circle_op(
        "TRANSPOSE_CONV",
        const([batch, *sizes, filters], "int32"),
        d.weights(filters, *kernel, depth),
        d.data(batch, *small, depth),
        d.weights(filters),
        options="TransposeConvOptions",
        **options,
    )


def draw_pool_2d(d):
    options = {
        "filterHeight": d.int(1, 5),
        "filterWidth": d.int(1, 5),
        **window(d),
        **activation(d),
    }
    name = d.one("MAX_POOL_2D", "AVERAGE_POOL_2D")
    return circle_op(name, image(d, d.channels()), options="Pool2DOptions", **options)


def draw_fully_connected(d):
    depth, units = d.channels(), d.channels()
    operands = (
        d.data(*d.ints(d.int(1, 3), 1, 4), depth) / 4,
        d.weights(units, depth),
        d.one(None, d.weights(units)),
    )
    options = {"keepNumDims": d.flip(), **activation(d)}
    return circle_op("FULLY_CONNECTED", *operands, options="FullyConnectedOptions", **options)


def draw_batch_matmul(d):
    rows, depth, columns, batch = (
        d.channels(),
        d.channels(),
        d.channels(),
        d.ints(d.int(0, 2), 1, 3),
    )
    left, right = d.flip(), d.flip()
    a = d.data(*d.broadcastable(batch), *[rows, depth][:: 1 - 2 * left])
    b = d.weights(*d.broadcastable(batch), *[depth, columns][:: 1 - 2 * right])
    return circle_op(
        "BATCH_MATMUL", a, b, options="BatchMatMulOptions", adjointLhs=left, adjointRhs=right
    )


def draw_circle_resize(d):
    corners, centres = d.one((0, 0), (0, 1), (1, 0))
    name, table = d.one(
        ("RESIZE_BILINEAR", "ResizeBilinearOptions"),
        ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighborOptions"),
    )
    operands = image(d, d.channels()), const(d.ints(2, 1, 20), "int32")
    return circle_op(name, *operands, options=table, alignCorners=corners, halfPixelCenters=centres)


def draw_circle_arithmetic(d):
    shape, name = [*d.ints(d.int(0, 3), 1, 4), d.channels()], d.one("Add", "Sub", "Mul", "Div")
    operands = d.data(*d.broadcastable(shape)), d.weights(*d.broadcastable(shape))
    return circle_op(name.upper(), *operands, options=f"{name}Options", **activation(d))


def draw_circle_reduce(d):
    shape = d.ints(d.int(1, 4), 1, 9)
    axes = const(d.ints(d.int(0, 3), -len(shape), len(shape) - 1), "int32")
    name = d.one("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN")
    return circle_op(name, d.data(*shape) + 1, axes, options="ReducerOptions", keepDims=d.flip())
