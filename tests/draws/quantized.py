"""Circle's quantised and dynamic-range operators, with random scales and zero points."""

from dataclasses import replace

import numpy as np
from helpers.case import Const, const
from helpers.models.circle_nets import SAME, CircleNet, Q, circle_op

from draws.circle_layers import activation, window

BYTES, SIGNED = ("int8", "uint8"), ("int8", "int16")
TYPES = (*BYTES, "int16")


def spanning(d, value, reach):
    """An operand or output whose integers cover about `reach` either side of zero.

    Some scales are powers of two or short decimals, since those make ties.
    """
    dtype = value if isinstance(value, str) else value.dtype.name
    scale = reach * 2 ** d.rng.uniform(-1, 1) / (2**15 if dtype == "int16" else 128)
    scale = d.one(scale, scale, 2.0 ** round(np.log2(scale)), float(f"{scale:.0e}"))
    zero_point = 0 if dtype == "int16" else d.int(-100, 100) + 128 * (dtype == "uint8")
    return Q(value, float(np.float32(scale)), zero_point)


def operand(d, dtype, *shape, reach=4):
    return spanning(d, d.data(*shape, dtype=dtype), reach)


def every(dtype):
    return np.arange(256 ** np.dtype(dtype).itemsize).astype(dtype)


def alike(x):
    return replace(x, value=x.value.dtype.name)


def pairs(d, dtype):
    """Two operands that broadcast to every pair of 8-bit values."""
    a, b = (d.data(256, dtype=dtype) if dtype == "int16" else every(dtype) for _ in "ab")
    return spanning(d, a[:, None], d.one(1, 4)), spanning(d, b[None], d.one(1, 4))


def dividing(a, b, out):
    """LiteRT refuses a divisor of zero, and shifts by too many bits for a quotient near zero."""
    real = [x.scale * np.abs(x.value.astype(int) - x.zero_point) for x in (a, b)]
    rows, columns = np.nonzero((real[1] > 0) & (real[0] > 2 * out.scale * real[1]))
    return replace(a, value=a.value[rows, 0]), replace(b, value=b.value[0, columns])


def arithmetic(d):
    name, dtype = d.one("Add", "Sub", "Mul", "Div"), d.one(*TYPES)
    (a, b), options, out = pairs(d, dtype), activation(d), spanning(d, dtype, 6)
    if name == "Div":
        a, b = dividing(a, b, out)
    elif name != "Mul":
        options["potScaleInt16"] = False
    return circle_op(name.upper(), a, b, out=out, options=f"{name}Options", **options)


def sum_of_powers_of_two(d):
    name, scale = d.one("Add", "Sub"), 2.0 ** -d.int(8, 15)
    scales = [scale, scale / 2 ** d.int(0, 3)][:: d.one(1, -1)]
    operands = (Q(d.data(99, dtype="int16"), each) for each in scales)
    options = {"options": f"{name}Options", "potScaleInt16": d.flip(), **activation(d)}
    return circle_op(name.upper(), *operands, out=Q("int16", scale), **options)


def other_pairs(d):
    name = d.one("SQUARED_DIFFERENCE", "PRELU", "MAXIMUM", "MINIMUM")
    dtype = d.one(*{"SQUARED_DIFFERENCE": ["int8"], "PRELU": BYTES}.get(name, TYPES))
    a, b = pairs(d, dtype)
    if name.startswith("M"):
        return circle_op(name, a, replace(a, value=b.value), out=alike(a))
    return circle_op(name, replace(a, value=a.value.repeat(256, 1)), b, out=spanning(d, dtype, 8))


def comparison(d):
    name = d.one("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
    a, b = pairs(d, d.one(*TYPES))
    gain = d.one(1, 1, 1 / 64, 8)
    a, b = (replace(x, scale=x.scale * gain) for x in (a, d.one(b, replace(a, value=b.value))))
    return circle_op(name, a, b, out="bool")


def function(d):
    name, types = d.one(
        *dict.fromkeys(["LOGISTIC", "TANH", "LEAKY_RELU", "RELU", "RELU6"], TYPES).items(),
        *dict.fromkeys(["ABS", "EXP", "LOG", "SQRT", "RSQRT"], SIGNED).items(),
        *dict.fromkeys(["HARD_SWISH", "GELU"], BYTES).items(),
        ("ELU", ["int8"]),
    )
    dtype = d.one(*types)
    x, out = spanning(d, every(dtype), d.one(1, 4, 8)), spanning(d, dtype, d.one(2, 8))
    if name.endswith("SQRT"):
        x = replace(x, value=x.value[x.value >= x.zero_point])
    if name in ("LOGISTIC", "TANH") and dtype == "int16":
        out = Q(dtype, 2**-15)
    elif name == "LOGISTIC":
        out = Q(dtype, 1 / 256, np.iinfo(dtype).min)
    options = {
        "LEAKY_RELU": {"options": "LeakyReluOptions", "alpha": d.rng.uniform(-0.5, 1.5)},
        "GELU": {"options": "GeluOptions", "approximate": d.flip()},
    }
    return circle_op(name, x, out=out, **options.get(name, {}))


def quantize_again(d):
    source, target = d.one(*TYPES), d.one(*TYPES)
    target = "int8" if {source, target} == {"uint8", "int16"} else target
    return circle_op("QUANTIZE", spanning(d, every(source), 4), out=spanning(d, target, 4))


def softmax(d):
    dtype = d.one(*TYPES)
    x = operand(d, dtype, d.int(1, 3), 40, d.one(1, 2, d.channels()), reach=d.one(1, 4, 30))
    if dtype != "int16" and d.flip():
        return circle_op("LOG_SOFTMAX", x, out=Q(dtype, 1 / 16, np.iinfo(dtype).max))
    wide = d.one(dtype, dtype, "int16")
    out = Q(wide, 256.0 ** -np.dtype(wide).itemsize, np.iinfo(wide).min)
    out = Q(dtype, 2**-15) if dtype == "int16" else out
    return circle_op("SOFTMAX", x, out=out, options="SoftmaxOptions", beta=d.one(1.0, 0.3, 2.0))


def reduction(d):
    name = d.one("MEAN", "MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD")
    dtype, shape = d.one(*(SIGNED if name == "REDUCE_PROD" else TYPES)), d.ints(d.int(1, 4), 1, 9)
    axes = d.ints(1 if name == "REDUCE_PROD" else d.int(1, 3), -len(shape), len(shape) - 1)
    x = operand(d, dtype, *shape, reach=1.5)
    out = alike(x) if "_M" in name else d.one(alike(x), spanning(d, dtype, 2))
    options = {"options": "ReducerOptions", "keepDims": d.flip()}
    return circle_op(name, x, const(axes, "int32"), out=out, **options)


def l2_normalization(d):
    dtype = d.one(*BYTES)
    x = operand(d, dtype, 50, d.one(1, 2, d.channels(), 900))
    x.value[0] = x.zero_point
    out = Q(dtype, 1 / 128, 128 * (dtype == "uint8"))
    return circle_op("L2_NORMALIZATION", x, out=out, options="L2NormOptions")


def picture(d, dtype, channels):
    return operand(d, dtype, d.int(1, 2), *d.ints(2, 7, 14), channels)


def pool(d):
    x, name = picture(d, d.one(*TYPES), d.channels()), d.one("MAX_POOL_2D", "AVERAGE_POOL_2D")
    options = {"filterHeight": d.int(1, 5), "filterWidth": d.int(1, 5), **window(d)}
    return circle_op(name, x, out=alike(x), options="Pool2DOptions", **options, **activation(d))


def resize(d):
    x, size = picture(d, d.one(*TYPES), d.channels()), const(d.ints(2, 1, 40), "int32")
    name, table, both = d.one(
        ("RESIZE_BILINEAR", "ResizeBilinearOptions", []),
        ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighborOptions", [(1, 1)]),
    )
    corners, centres = d.one((0, 0), (0, 1), (1, 0), *both)
    options = {"options": table, "alignCorners": corners, "halfPixelCenters": centres}
    return circle_op(name, x, size, out=alike(x), **options)


def filters(d, dtype, shape, axis, per_channel):
    """Weights for data of this type. Only uint8 ones have a zero point."""
    if dtype == "uint8":
        w = operand(d, dtype, *shape, reach=1)
        return replace(w, value=Const(w.value))
    scales = np.float32([operand(d, "int8", reach=1).scale for _ in range(shape[axis])])
    values = np.maximum(d.data(*shape, dtype="int8"), -127)
    return Q(Const(values), scales if per_channel else scales[0], 0, axis)


def layer(d, x, w, units, depth):
    """The bias and the output of a layer that sums `depth` products."""
    if not isinstance(x, Q):
        return Const(d.data(units)), "float32"
    dtype = x.value.dtype.name
    values = d.data(units, dtype="int16").astype("int32") * (64 if dtype == "int16" else 1) // 4
    values = values.astype(d.one("int64", "int32")) if dtype == "int16" else values
    return Q(Const(values), np.float32(x.scale) * w.scale), spanning(d, dtype, 6 * depth**0.5)


def data_of(d, dtype, *shape):
    """Floats make a layer dynamic-range."""
    return d.data(*shape) + d.one(0, 2) if dtype == "float32" else operand(d, dtype, *shape)


def convolution(d, dtype):
    depthwise, depth, kernel = d.flip(), d.channels(), d.ints(2, 1, 4)
    options = {"dilationHFactor": d.int(1, 2), "dilationWFactor": d.int(1, 2), **window(d)}
    x = data_of(d, dtype, d.int(1, 2), *d.ints(2, 7, 14), depth)
    if depthwise:
        name, table, options["depthMultiplier"] = "DEPTHWISE_CONV_2D", "Depthwise", d.int(1, 2)
        units, depth = depth * options["depthMultiplier"], 1
        w = filters(d, dtype, (1, *kernel, units), 3, dtype == "float32" or d.flip())
    else:
        name, table, units = "CONV_2D", "", d.channels()
        w = filters(d, dtype, (units, *kernel, depth), 0, d.flip())
    bias, out = layer(d, x, w, units, depth * np.prod(kernel))
    if depthwise and dtype == "int16":
        bias = replace(bias, value=Const(bias.value.value.astype("int64")))
    options |= {"options": f"{table}Conv2DOptions", **activation(d)}
    return circle_op(name, x, w, bias, out=out, **options)


def transposed_convolution(d, dtype):
    options, kernel, units = window(d), d.ints(2, 1, 4), d.int(1, 9)
    batch, depth, sizes = d.int(1, 2), d.channels(), d.ints(2, 4, 12)
    strides = options["strideH"], options["strideW"]
    reach = [1, 1] if options["padding"] == SAME else kernel
    small = [(n - k) // s + 1 for n, k, s in zip(sizes, reach, strides, strict=True)]
    x = data_of(d, dtype, batch, *small, depth)
    w = filters(d, dtype, (units, *kernel, depth), 0, dtype == "float32" or d.flip())
    bias, out = layer(d, x, w, units, depth * 2)
    operands = const([batch, *sizes, units], "int32"), w, x, *[bias][: d.int(0, 2)]
    return circle_op(
        "TRANSPOSE_CONV", *operands, out=out, options="TransposeConvOptions", **options
    )


def fully_connected(d, dtype):
    depth, units = d.one(d.channels(), d.int(250, 600)), d.channels()
    x = data_of(d, dtype, *d.ints(d.int(1, 2), 1, 12), depth)
    w = filters(d, dtype, (units, depth), 0, d.flip())
    bias, out = layer(d, x, w, units, depth)
    options = {"keepNumDims": d.flip(), "asymmetricQuantizeInputs": d.flip(), **activation(d)}
    operands = x, w, d.one(None, bias, bias)
    return circle_op(
        "FULLY_CONNECTED", *operands, out=out, options="FullyConnectedOptions", **options
    )


def batch_matmul(d, dtype):
    """With floats and two batch axes, LiteRT takes another row's scale."""
    dtype = "int8" if dtype == "uint8" else dtype
    batch = d.ints(d.int(0, 1 if dtype == "float32" else 2), 1, 3)
    (rows, depth, columns), left, right = (d.channels() for _ in range(3)), d.flip(), d.flip()
    a = data_of(d, dtype, *d.broadcastable(batch), *[rows, depth][:: 1 - 2 * left])
    shape = *d.broadcastable(batch), *[depth, columns][:: 1 - 2 * right]
    b = filters(d, dtype, shape, 0, False) if dtype == "float32" else operand(d, dtype, *shape)
    out = dtype if dtype == "float32" else spanning(d, dtype, 20 * depth**0.5)
    options = {"adjointLhs": left, "adjointRhs": right, "asymmetricQuantizeInputs": d.flip()}
    return circle_op("BATCH_MATMUL", a, b, out=out, options="BatchMatMulOptions", **options)


def any_convolution(d):
    return d.one(convolution, convolution, transposed_convolution)(d, d.one(*TYPES))


def any_matmul(d):
    return d.one(fully_connected, batch_matmul)(d, d.one(*TYPES))


def dynamic_range(d):
    layers = convolution, transposed_convolution, fully_connected, batch_matmul
    return d.one(*layers)(d, "float32")


def four_bit_weights(d):
    dtype, depth, units = d.one("int8", "int16", "float32"), 2 * d.int(1, 20), d.channels()
    x, dense = data_of(d, dtype, 2, 5, 3, depth), d.flip()
    shape = (units, depth) if dense else (units, 2, 2, depth)
    w = filters(d, dtype, shape, 0, d.flip())
    w = replace(w, scale=w.scale * 16)
    bias, out = layer(d, x, w, units, depth)
    net = CircleNet()
    packed = net.buffer(d.data(int(np.prod(shape)) // 2, dtype="uint8"))
    operands = x, net.tensor(replace(w, value="int4"), shape, buffer=packed), bias
    if dense:
        return net.case(
            net.op("FULLY_CONNECTED", *operands, out=out, options="FullyConnectedOptions")
        )
    return net.case(net.op("CONV_2D", *operands, out=out, options="Conv2DOptions", **window(d)))


# Each draw costs the compiled backends new kernels, so they get these few at a time.
# test_quantized.py gives every one its own draws on `ref`.
MAKERS = {
    "pairs": (arithmetic, sum_of_powers_of_two, other_pairs, comparison),
    "singles": (function, quantize_again, pool, resize),
    "rows": (softmax, reduction, l2_normalization),
    "layers": (any_convolution, any_matmul, dynamic_range, four_bit_weights),
}


def draw_quantized_pairs(d):
    return d.one(*MAKERS["pairs"])(d)


def draw_quantized_singles(d):
    return d.one(*MAKERS["singles"])(d)


def draw_quantized_rows(d):
    return d.one(*MAKERS["rows"])(d)


def draw_quantized_layers(d):
    return d.one(*MAKERS["layers"])(d)
