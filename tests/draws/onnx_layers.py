"""ONNX's layers, at random sizes and with random attributes."""

import numpy as np
from helpers.case import Const, const
from helpers.models.onnx_nets import OnnxNet, onnx_op


def window(d, rank, dilate=True):
    """A kernel, an input size that holds it, and the attributes."""
    kernel, strides = d.ints(rank, 1, 4 if rank < 3 else 2), d.ints(rank, 1, 3)
    auto_pad = d.one("NOTSET", "NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    dilations = d.ints(rank, 1, 2 if dilate and "SAME" not in auto_pad else 1)
    attrs = {"strides": strides, "dilations": dilations, "auto_pad": auto_pad}
    if auto_pad == "NOTSET":
        attrs["pads"] = [d.int(0, taps - 1) for taps in kernel * 2]
    if "SAME" in auto_pad:  # onnxruntime pads by a negative amount when a stride skips cells
        attrs["strides"] = [min(pair) for pair in zip(strides, kernel, strict=True)]
    room = 12 if rank < 3 else 3
    sizes = [(k - 1) * gap + 1 + d.int(0, room) for k, gap in zip(kernel, dilations, strict=True)]
    return kernel, sizes, attrs


def draw_conv(d):
    kernel, sizes, attrs = window(d, d.one(1, 2, 2, 3))
    groups = d.one(1, 1, 2, 3)
    depth, filters = d.channels(), groups * d.channels()
    x, w = d.data(d.int(1, 3), depth * groups, *sizes), d.weights(filters, depth, *kernel)
    return onnx_op("Conv", x, w, d.one(None, d.weights(filters)), group=groups, **attrs)


def draw_depthwise(d):
    kernel, sizes, attrs = window(d, d.one(1, 2, 2, 3))
    channels, multiplier = d.channels() + 1, d.one(1, 1, 2, 3)
    x, w = d.data(d.int(1, 2), channels, *sizes), d.weights(channels * multiplier, 1, *kernel)
    return onnx_op("Conv", x, w, d.weights(channels * multiplier), group=channels, **attrs)


def draw_wide_3x3_conv(d):
    """Sizes at which Winograd's method is chosen."""
    depth, filters = d.ints(2, 32, 140)
    x, w = d.data(d.int(1, 2), depth, *d.ints(2, 5, 24)), Const(d.data(filters, depth, 3, 3))
    return onnx_op("Conv", x, w, d.weights(filters), pads=d.ints(4, 0, 2))


def draw_conv_transpose(d):
    rank, groups = d.one(1, 2, 2, 3), d.one(1, 1, 2)
    kernel, sizes, attrs = window(d, rank)
    depth, filters = groups * d.channels(), d.int(1, 9)
    if attrs["auto_pad"] == "NOTSET":
        attrs["output_padding"] = [d.int(0, stride - 1) for stride in attrs["strides"]]
    x, w = d.data(d.int(1, 2), depth, *sizes), d.weights(depth, filters, *kernel)
    bias = d.one(None, d.weights(filters * groups))
    return onnx_op("ConvTranspose", x, w, bias, group=groups, **attrs)


def draw_conv_transpose_of_nan(d):
    """It must reach only the outputs that it feeds, whether or not the stride divides the taps."""
    rank, groups = d.int(1, 2), d.one(1, 1, 2)
    x = d.data(1, groups * d.int(1, 3), *d.ints(rank, 1, 5))
    x.flat[d.int(0, x.size - 1)] = np.nan
    w = d.weights(x.shape[1], d.one(1, 3, 9) if groups == 1 else 9, *d.ints(rank, 1, 5))
    attrs = {"strides": d.ints(rank, 1, 4), "dilations": d.ints(rank, 1, 3)}
    return onnx_op("ConvTranspose", x, w, group=groups, **attrs)


def draw_pool(d):
    op = d.one("MaxPool", "AveragePool")
    kernel, sizes, attrs = window(d, d.one(1, 2, 2, 3))
    if attrs["auto_pad"] == "NOTSET":
        attrs["ceil_mode"] = d.flip()
    if op == "AveragePool":
        attrs["count_include_pad"] = d.flip()
    return onnx_op(op, d.data(d.int(1, 2), d.channels(), *sizes), kernel_shape=kernel, **attrs)


def draw_matmul(d):
    rows, depth, columns = d.one(1, d.int(1, 40)), d.channels(), d.one(d.channels(), d.int(60, 200))
    batch = d.ints(d.int(0, 3), 1, 3)
    left = d.one([depth], *[[*d.broadcastable(batch), rows, depth]] * 4)
    right = d.one([depth], *[[*d.broadcastable(batch), depth, columns]] * 4)
    return onnx_op("MatMul", d.data(*left), d.one(d.data, d.weights)(*right))


def draw_gemm(d):
    rows, depth, columns, ta, tb = d.channels(), d.channels(), d.channels(), d.flip(), d.flip()
    a, b = d.data(*[rows, depth][:: 1 - 2 * ta]), d.weights(*[depth, columns][:: 1 - 2 * tb])
    c = d.one(None, d.weights(*d.broadcastable([rows, columns])))
    factors = {"alpha": d.one(1.0, 0.3), "beta": d.one(1.0, 0.0, -2.0)}
    return onnx_op("Gemm", a, b, c, transA=ta, transB=tb, **factors)


def draw_reduce(d):
    shape = [d.one(d.int(1, 4), d.channels()) for _ in range(d.int(1, 3))]
    axes = [axis - d.flip() * len(shape) for axis in range(len(shape)) if d.flip()]
    op = d.one("Sum", "Mean", "Max", "Min", "L1", "L2", "SumSquare", "Prod")
    x = 1 + d.data(*shape) / (100 if op == "Prod" else 1)
    return onnx_op(f"Reduce{op}", np.asarray(x), const(axes), keepdims=d.flip())


def draw_normalization(d):
    shape = [d.one(d.int(2, 4), d.channels() + 2) for _ in range(d.int(1, 3))]
    axis, op = (
        d.int(-len(shape), len(shape) - 1),
        d.one("Softmax", "LogSoftmax", "LayerNormalization"),
    )
    others = [d.weights(*shape[axis:]) for _ in range(d.int(1, 2) * op.startswith("Layer"))]
    return onnx_op(op, d.data(*shape), *others, axis=axis)


def draw_resize(d):
    shape, mode = [d.int(1, 2), d.channels(), *d.ints(2, 2, 9)], d.one("nearest", "linear", "cubic")
    transform = d.one("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel")
    attrs = {"mode": mode, "coordinate_transformation_mode": transform}
    if mode == "nearest":  # scales that float32 holds exactly, so that a tie is a tie to both sides
        attrs["nearest_mode"] = d.one("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
        attrs["coordinate_transformation_mode"] = d.one("half_pixel", "asymmetric")
        scales = [1, 1, *(d.one(0.5, 0.75, 1, 1.5, 2, 3) for _ in range(2))]
        scales = [s if int(n * s) != n else 1 for s, n in zip(scales, shape, strict=True)]
        return onnx_op("Resize", d.data(*shape), None, const(scales, "f"), **attrs)
    if mode == "cubic":
        attrs |= {"cubic_coeff_a": d.one(-0.5, -0.75), "exclude_outside": d.flip()}
    if transform == "half_pixel" and d.flip():
        attrs |= {"antialias": 1, "exclude_outside": 1}
    sizes = const([*shape[:2], *d.ints(2, 1, 14)])
    return onnx_op("Resize", d.data(*shape), None, None, sizes, **attrs)


def draw_recurrent(d):
    op, gates, states = d.one(("RNN", 1, 1), ("GRU", 3, 1), ("LSTM", 4, 2))
    steps, batch, depth, width = d.int(1, 5), d.int(1, 3), d.int(1, 9), d.int(1, 20)
    direction = d.one("forward", "reverse", "bidirectional")
    count, attrs = (
        1 + (direction == "bidirectional"),
        {"direction": direction, "hidden_size": width},
    )

    def small(*shape):
        return Const(d.data(*shape) / 4)

    operands = [
        d.data(steps, batch, depth),
        small(count, gates * width, depth),
        small(count, gates * width, width),
        d.one(None, small(count, 2 * gates * width)),
        d.one(None, np.int32(d.ints(batch, 1, steps))),
        *(d.one(None, d.data(count, batch, width)) for _ in range(states)),
    ]
    if op == "LSTM":
        operands.append(d.one(None, small(count, 3 * width)))
        attrs["input_forget"] = d.flip()
        if d.flip():
            attrs["activations"] = ["HardSigmoid", "Softsign", "LeakyRelu"] * count
            attrs |= {"activation_alpha": [0.3, 0.1] * count, "activation_beta": [0.4] * count}
    if op == "GRU":
        attrs["linear_before_reset"] = d.flip()
    if d.flip():
        attrs["clip"] = 0.8
    return onnx_op(op, *operands, outputs=1 + states, **attrs)


def draw_slice(d):
    shape = d.ints(d.int(1, 4), 1, 7)
    axes = [int(axis) for axis in d.rng.permutation(len(shape))[: d.int(1, len(shape))]]
    starts, ends = d.ints(len(axes), -9, 9), d.ints(len(axes), -9, 9)
    steps = [d.one(1, 1, 2, 3, -1, -2) for _ in axes]
    x = d.data(*shape, dtype=d.one("float32", "int64", "uint8"))
    return onnx_op("Slice", x, *map(const, (starts, ends, axes, steps)))


def draw_pad(d):
    shape, mode = d.ints(d.int(1, 4), 4, 7), d.one("constant", "reflect", "edge", "wrap")
    pads = d.ints(2 * len(shape), -1 if mode == "constant" else 0, 3)
    return onnx_op("Pad", d.data(*shape), const(pads), d.one(None, d.weights()), mode=mode)


def draw_network(d):
    """A random graph, for the layout and fusion passes and the memory plan."""
    net = OnnxNet()
    shape = (d.int(1, 2), d.int(2, 20), *d.ints(2, 2, 6))
    made = [(net.input(d.data(*shape)), shape)]
    for _ in range(d.int(3, 9)):
        x, shape = d.one(made[-1], made[-1], d.one(*made))
        twin = d.one(*(name for name, other in made if other == shape))
        axis, kind = d.int(0, 3), d.int(0, 9)
        if kind < 2:
            filters = d.one(shape[1], d.int(1, 20))
            w = Const(d.data(filters, shape[1], 3, 3) / np.float32(3 * shape[1] ** 0.5))
            y, shape = net.op("Conv", x, w, pads=[1] * 4), (shape[0], filters, *shape[2:])
        elif kind == 2:
            order = d.rng.permutation(4).tolist()
            y, shape = net.op("Transpose", x, perm=order), tuple(shape[i] for i in order)
        elif kind < 5:
            other = d.one(twin, d.weights(*d.broadcastable(shape)), Const(d.data(shape[1], 1, 1)))
            y = net.op(d.one("Add", "Mul", "Sub", "Max"), *d.one((x, other), (other, x)))
        elif kind == 5:
            y = net.op(d.one("Relu", "Tanh", "HardSwish"), x)
        elif kind == 6:
            y = net.op("Concat", x, twin, axis=axis)
            shape = tuple(size * (1 + (i == axis)) for i, size in enumerate(shape))
        elif kind == 7:
            y = net.op(
                "Unsqueeze", net.op("ReduceMax", x, const([axis]), keepdims=0), const([axis])
            )
            shape = tuple(1 if i == axis else size for i, size in enumerate(shape))
        elif kind == 8:
            y = net.op("Slice", x, const([-1]), const([-99]), const([axis]), const([-1]))
        else:
            y = d.one(
                lambda x: net.op("Softmax", x, axis=d.int(-4, 3)),
                lambda x: net.op("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4),
            )(x)
        made.append((y, shape))
    return net.case(*dict.fromkeys([made[-1][0], d.one(*made[1:])[0]]))
