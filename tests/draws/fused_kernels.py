"""Small networks that reach the kernels' special paths: int8, joins, phases and mixed types."""

import numpy as np
from helpers.case import Const, const
from helpers.models.circle_nets import RELU, RELU6, SAME, VALID, CircleNet, Q
from helpers.models.onnx_nets import OnnxNet, onnx_op
from onnx import helper

from draws.onnx_layers import window

INTEGERS = ("int8", "uint8", "int16", "int32")


def draw_int8_matmuls(d):
    """Stored weights. ref is the oracle where onnxruntime's own kernels may saturate."""
    dtype, stored = d.one(("uint8", "uint8"), ("int8", "int8"), ("uint8", "int8"))
    zero = d.one(None, d.data(dtype=dtype), Const(d.data(dtype=dtype)))
    if d.flip():
        rows, depth, columns = d.int(1, 30), d.one(d.channels(), 300), d.one(d.channels(), 130)
        x, w = d.data(rows, depth, dtype=dtype), Const(d.data(depth, columns, dtype=stored))
        other = d.one(None, *(Const(d.data(*each, dtype=stored)) for each in ([], [columns])))
        case = onnx_op("MatMulInteger", x, w, zero, other)
    else:
        kernel, sizes, attrs = window(d, d.one(1, 2, 2, 3))
        groups, depth = d.one((1, d.channels()), (1, 70), (2, d.channels()), (d.channels(), 1))
        filters = groups * (d.channels() if groups < 3 else d.int(1, 2))
        x = d.data(d.int(1, 2), groups * depth, *sizes, dtype=dtype)
        w = Const(d.data(filters, depth, *kernel, dtype=stored))
        other = d.one(None, Const(d.data(dtype=stored)))
        case = onnx_op("ConvInteger", x, w, zero, other, group=groups, **attrs)
    return case if dtype == stored == "uint8" else case.gives(*case.run("ref"))


def draw_quantized_block(d):
    """A convolution, a depthwise one and a residual sum, whose arithmetic fuses."""
    net, channels, dtype = CircleNet(), d.channels(), d.one("int8", "int8", "uint8")
    low, per_channel = np.iinfo(dtype).min, dtype == "int8"

    def layer(op, x, scale, shape, axis, **options):
        scales = 0.004 * d.rng.uniform(0.2, 1, channels if per_channel else 1)
        zero = 0 if per_channel else d.int(100, 150)
        w = Q(
            Const(np.maximum(d.data(*shape, dtype=dtype), -127 * per_channel)), scales, zero, axis
        )
        bias = Q(Const(d.rng.integers(-3000, 3000, channels, "int32")), scales * scale)
        activation, new_scale = d.one(0, RELU, RELU6), d.rng.uniform(0.02, 0.2)
        out = Q(dtype, new_scale, low + d.one(0, 0, d.int(0, 200)))
        options |= {"strideW": 1, "strideH": 1, "dilationWFactor": 1, "dilationHFactor": 1}
        options |= {
            "padding": SAME if shape[1] > 1 else VALID,
            "fusedActivationFunction": activation,
        }
        return net.op(op, x, w, bias, out=out, **options), new_scale

    shape, taps = (1, *d.ints(2, 2, 12), channels), d.one(1, 3)
    x = net.operand(Q(d.data(*shape, dtype=dtype), 0.05, low + d.int(0, 255)))
    y, scale = layer(
        "CONV_2D", x, 0.05, (channels, taps, taps, channels), 0, options="Conv2DOptions"
    )
    options = {"options": "DepthwiseConv2DOptions", "depthMultiplier": 1}
    y, _ = layer("DEPTHWISE_CONV_2D", y, scale, (1, *[d.one(3, 5)] * 2, channels), 3, **options)
    out = Q(dtype, d.rng.uniform(0.03, 0.3), low + d.one(0, 90))
    activation = {"options": "AddOptions", "fusedActivationFunction": d.one(0, RELU)}
    return net.case(net.op("ADD", x, y, out=out, **activation))


def draw_mixed_expression(d):
    """Casts that wrap, clamps that overlap and constants that merge."""
    net, shape, dtype = OnnxNet(), [d.int(1, 3), d.channels()], d.one(*INTEGERS)
    y = net.input(d.data(*shape, dtype=dtype))
    for _ in range(d.int(3, 9)):
        step = d.one("Cast", "Cast", "Add", "Sub", "Mul", "Max", "Min", "Max", "Min", "Where")
        small = const(np.clip(d.int(-130, 130), np.iinfo(dtype).min, np.iinfo(dtype).max), dtype)
        other = d.one(small, small, d.weights(*d.broadcastable(shape), dtype=dtype))
        if step == "Cast":
            dtype = d.one("int32", *INTEGERS)
            y = net.op("Cast", y, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
        elif step == "Where" and dtype in ("uint8", "int32"):
            y = net.op("Where", net.op("Less", y, other), net.op("Add", y, y), other)
        elif step != "Where" and dtype != "int16":  # onnxruntime lacks some kernels for int16
            y = net.op(step, y, other)
    return net.case(net.op("Identity", y))


def draw_long_depthwise(d):
    channels, kernel = d.channels() + 1, d.one([d.int(5, 31)], [d.int(5, 13), 1], d.ints(2, 3, 9))
    attrs = {"strides": d.ints(len(kernel), 1, 4), "pads": [d.int(0, k - 1) for k in kernel * 2]}
    x = d.data(1, channels, *(k + d.int(0, 40 if k > 1 else 0) for k in kernel))
    return onnx_op("Conv", x, Const(d.data(channels, 1, *kernel)), group=channels, **attrs)


def draw_wide_conv_transpose(d):
    """Enough filters for a launch at each phase. Some phases have no tap."""
    rank, depth, filters = d.one(1, 2, 2, 3), d.channels(), d.int(8, 40)
    kernel, sizes, attrs = window(d, rank)
    net, w = OnnxNet(), Const(d.data(depth, filters, *kernel))
    y = net.op("ConvTranspose", d.data(d.int(1, 2), depth, *sizes), w, d.weights(filters), **attrs)
    return net.case(net.op("Relu", y))


def draw_joined_branches(d):
    """Parts of a Concat are computed in place, and some are read from there."""
    net, channels, sizes = OnnxNet(), d.channels(), d.ints(2, 1, 4)
    x = net.input(d.data(d.int(1, 2), channels, 2 * sizes[0], 2 * sizes[1]))
    same, axis = {"pads": [1] * 4}, d.one(1, 1, 1, 0, 2)

    def branch(source):
        kind = d.one("conv", "conv", "depthwise", "pool", "resize", "sum", "same")
        if kind == "conv":
            taps = d.one(1, 3)
            w = Const(d.data(channels, channels, taps, taps) / channels)
            return net.op("Relu", net.op("Conv", source, w, pads=[taps // 2] * 4))
        if kind == "depthwise":
            return net.op("Conv", source, Const(d.data(channels, 1, 3, 3)), group=channels, **same)
        if kind == "pool":
            return net.op("MaxPool", source, kernel_shape=[3, 3], **same)
        if kind == "resize":
            small = net.op("AveragePool", source, kernel_shape=[2, 2], strides=[2, 2])
            mode = d.one("nearest", "linear")
            large = net.op("Resize", small, None, const([1, 1, 2, 2], "f"), mode=mode)
            return net.op("Add", large, source) if d.flip() else large
        return net.op("Add", source, x) if kind == "sum" else source

    parts = [branch(x)]
    for _ in range(d.int(1, 3)):
        parts.append(branch(d.one(x, *parts)))
    y = net.op("Concat", *parts, axis=axis)
    y = net.op("Concat", branch(parts[0]), y, axis=axis) if d.flip() else y
    return net.case(y, *d.one([], [net.op("Neg", parts[0])], parts[1:2]))


def draw_narrow_groups(d):
    kernel, sizes, attrs = window(d, d.one(1, 2))
    groups, depth, each = d.one(2, 4, 6, 7, 8, 32), d.int(2, 9), d.int(1, 8)
    x, w = d.data(1, groups * depth, *sizes), Const(d.data(groups * each, depth, *kernel))
    return onnx_op("Conv", x, w, group=groups, **attrs)


def draw_gather_in_runs(d):
    shape = d.ints(3, 2, 9)
    axis, runs = d.int(0, 2), []
    for _ in range(d.int(1, 5)):
        runs += range(shape[axis])[d.int(0, shape[axis] - 1) :: d.one(1, 1, 2, -1, -3)]
    return onnx_op("Gather", d.data(*shape), const(runs), axis=axis)
