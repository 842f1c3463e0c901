"""Single operators on a tensor of any type, with random attributes and further operands.

A draw is refused where ONNX leaves the result open, as for a NaN in Max, or where rounding could
decide it, as for Floor of a sum.
"""

from contextlib import suppress

import numpy as np
from onnx import helper

from graphs.draft import TYPES, Refused, require

OPERATORS = []


def operator(draw):
    OPERATORS.append(draw)
    return draw


def any_operator(g, x, choices=OPERATORS):
    """Add one operator that takes x. It gives x itself if none that it tries does."""
    for _ in range(20):
        with suppress(Refused):
            return g.dice.one(*choices)(g, x)
    return x


def require_exact(*values):
    """For an operator that jumps or magnifies errors."""
    require(all(not x.tolerance and x.is_finite for x in values))


def require_moderate(*values):
    """For an operator that onnxruntime may compute in another type."""
    require(all(x.largest < 1000 for x in values))


def require_elements(x):
    require(all(array.size for array in x.arrays))


def commuted(g, op, a, b):
    return g.op(op, *g.dice.one((a, b), (b, a)))


def cast(g, x, dtype):
    to = np.dtype(dtype)
    if x.dtype.kind == "f" and to.kind != "f":
        require_exact(x)
        if to.kind != "b":
            low, high = np.float64(np.iinfo(to).min), np.float64(np.iinfo(to).max)
            require(x.always(lambda a: (a >= low) & (a < high / 2)))
    if to.kind == "f" and x.dtype.itemsize == 8 and to.itemsize == 2:
        require(x.dtype.kind != "f" and x.largest < 2**24)  # else it may be rounded twice
    return g.op("Cast", x, to=helper.np_dtype_to_tensor_dtype(to), exact=True)


@operator
def any_cast(g, x):
    return cast(g, x, g.dice.one(*TYPES))


@operator
def smooth_function(g, x):
    require(x.is_finite and x.largest < 50)
    op, attrs = g.dice.one(
        *((op, {}) for op in ("Sigmoid", "Tanh", "Erf", "Sin", "Cos", "Atan", "Asinh")),
        *((op, {}) for op in ("Softplus", "Softsign", "HardSwish", "Mish", "Selu", "Exp", "Cosh")),
        *((op, {"alpha": 0.75}) for op in ("LeakyRelu", "Elu", "Celu", "HardSigmoid")),
        ("Gelu", {"approximate": g.dice.one("none", "tanh")}),
    )
    return g.op(op, x, **attrs)


@operator
def steep_function(g, x):
    require_exact(x)
    op = g.dice.one("Sqrt", "Log", "Reciprocal")
    return g.op(op, g.op("Abs", x, exact=True) if g.dice.flip() else x)


@operator
def step_function(g, x):
    require_exact(x)
    op = g.dice.one("Floor", "Ceil", "Round", "Sign", "ThresholdedRelu", "Not", "BitwiseNot")
    return g.op(op, x, exact=True)


@operator
def exact_function(g, x):
    op = g.dice.one("Neg", "Abs", "Relu", "Identity", "IsNaN", "IsInf", "Dropout")
    require(op != "Relu" or x.is_finite)
    return g.op(op, x, exact=True)


@operator
def arithmetic(g, x):
    return commuted(g, g.dice.one("Add", "Sub", "Mul"), x, g.partner(x))


@operator
def division(g, x):
    divisor, op = g.partner(x), g.dice.one("Div", "Mod")
    require_exact(divisor)
    require(divisor.always(lambda a: (a != 0) & (a.astype("float64") != -1)))
    if op == "Div":
        require(not x.tolerance or divisor.always(lambda a: abs(a) > 0.1))
        return g.op(op, x, divisor)
    require_exact(x)
    fmod = x.dtype.kind == "f" or g.dice.flip()
    require(not fmod or max(x.largest, divisor.largest) < 2**53)
    return g.op(op, x, divisor, fmod=int(fmod))


@operator
def power(g, x):
    require(x.is_finite and x.largest < 20)
    exponent = g.dice.one(2, 2, 3, 1, 0, 4)
    return g.op("Pow", x, g.constant([exponent][: g.dice.flip()] or exponent, g.any_type()))


@operator
def several_operands(g, x):
    operands = [x, *(g.partner(x) for _ in range(g.dice.one(0, 1, 1, 2)))]
    op = g.dice.one("Max", "Min", "Sum", "Mean")
    require(all(each.is_finite for each in operands))
    return g.op(op, *operands, exact=op in ("Max", "Min"))


@operator
def comparison(g, x):
    other = g.partner(x)
    require(not x.tolerance and not other.tolerance)
    return g.op(g.dice.one("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"), x, other)


@operator
def logic(g, x):
    op = g.dice.one("And", "Or", "Xor")
    return g.op(op if x.dtype == bool else f"Bitwise{op}", x, g.partner(x))


@operator
def where(g, x):
    branches = [x, g.partner(x)][:: g.dice.one(1, -1)]
    return g.op("Where", g.partner(x, "bool"), *branches, exact=True)


@operator
def clip(g, x):
    require(x.is_finite)
    bounds = np.sort(g.numbers([2], str(x.dtype)))[:: g.usually(1, -1)]
    low, high = (g.usually(g.constant(bound), None) for bound in bounds)
    return g.op("Clip", x, low, high, exact=True)


@operator
def parametric_relu(g, x):
    slope = g.partner(x)
    require(x.is_finite and slope.is_finite)
    return g.op("PRelu", x, slope)


@operator
def reduction(g, x):
    name = g.dice.one("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSumExp")
    require(x.is_finite or name in ("Sum", "Mean"))
    require(x.dtype.kind == "f" or name in ("Sum", "Max", "Min", "L1", "SumSquare"))
    if name not in ("Sum", "L1", "SumSquare"):
        require_elements(x)
    if name == "Prod":
        require(not x.tolerance and max(array.size for array in x.arrays) < 20)
    require_moderate(x)
    axes = g.dice.one(None, *[g.ints(g.some_axes(x))] * 4)
    is_negative = axes and (axes.arrays[0] < 0).any()
    require(not is_negative or all(a.size for a in x.arrays))  # onnxruntime then keeps the axis
    attrs = {"keepdims": g.dice.flip(), "noop_with_empty_axes": g.usually(0, 1)}
    return g.op(f"Reduce{name}", x, axes, exact=name in ("Max", "Min"), **attrs)


@operator
def search(g, x):
    require_exact(x)
    require_elements(x)
    axis, op = g.any_axis(x), g.dice.one("ArgMax", "ArgMin", "TopK", "Hardmax")
    if op == "Hardmax":
        return g.op(op, x, axis=axis, exact=True)
    if op == "TopK":
        k, largest = g.ints([g.dice.int(1, x.least(axis))]), g.dice.flip()
        return g.dice.one(*g.multi_op(op, x, k, count=2, axis=axis, largest=largest, exact=True))
    return g.op(op, x, axis=axis, keepdims=g.dice.flip(), select_last_index=g.dice.flip())


@operator
def running_sum(g, x):
    attrs = {"exclusive": g.dice.flip(), "reverse": g.dice.flip()}
    return g.op("CumSum", x, g.ints(g.any_axis(x)), **attrs)


@operator
def softmax(g, x):
    require(x.is_finite and x.largest < 30)
    return g.op(g.dice.one("Softmax", "LogSoftmax"), x, axis=g.any_axis(x))


@operator
def normalization(g, x):
    require_exact(x)
    require_elements(x)
    require_moderate(x)
    axis, dtype = g.any_axis(x), str(x.dtype)
    op = g.dice.one("Layer", "Instance", "Batch", "Lp")
    if op == "Lp":
        require(x.always(lambda a: a != 0))
        return g.op("LpNormalization", x, axis=axis, p=g.dice.int(1, 2))
    shape = x.shape[axis:] if op == "Layer" else x.shape[1:2]
    operands = [g.weights(shape, dtype) for _ in range(3 if op == "Batch" else 2)]
    if op == "Batch":
        operands.append(g.constant(np.abs(g.numbers(shape, dtype))))
    attrs = {"axis": axis} if op == "Layer" else {}
    return g.op(f"{op}Normalization", x, *operands, epsilon=0.25, **attrs)


@operator
def transpose(g, x):
    require(x.rank)
    return g.op("Transpose", x, perm=g.dice.rng.permutation(x.rank).tolist(), exact=True)


@operator
def reshape(g, x):
    kind = g.dice.one("Flatten", "Unsqueeze", "Squeeze", "Reshape", "Reshape")
    if kind == "Flatten":
        return g.op(kind, x, axis=g.dice.int(-x.rank, x.rank), exact=True)
    if kind == "Unsqueeze":
        require(x.rank < 5)
        return g.op(kind, x, g.ints([g.dice.int(-x.rank - 1, x.rank)]), exact=True)
    if kind == "Squeeze":
        return g.op(kind, x, g.ints([g.any_axis(x)]), exact=True)
    kept = g.dice.int(0, x.rank)
    factors = [size for size in x.shape[kept:] if size]
    factors = [n for size in factors for n in ([2, size // 2] if size % 2 == 0 else [size])]
    target = [*g.dice.rng.permutation(factors)[: g.dice.int(0, 2)], -1]
    return g.op(kind, x, g.ints([0] * kept + [*g.dice.rng.permutation(target)]), exact=True)


@operator
def strided_slice(g, x):
    axes = g.some_axes(x)
    starts = [g.dice.one(0, -1, g.dice.int(-7, 7)) for _ in axes]
    ends = [g.dice.one(2**62, -(2**62), g.dice.int(-7, 7)) for _ in axes]
    steps = [g.dice.one(1, 1, 2, -1, -2) for _ in axes]
    y = g.op("Slice", x, *map(g.ints, (starts, ends, axes, steps)), exact=True)
    require(g.has_empty_axes or y.arrays[0].size)
    return y


@operator
def pad(g, x):
    mode, axes = g.dice.one("constant", "constant", "reflect", "edge", "wrap"), g.some_axes(x)
    if mode != "constant":
        require_elements(x)
    most = [2 if mode in ("constant", "edge") else min(x.least(axis) - 1, 2) for axis in axes]
    least = [-(mode == "constant" and x.least(axis) > 2) for axis in axes]
    widths = [g.dice.int(*bounds) for _ in "ab" for bounds in zip(least, most, strict=True)]
    value = g.dice.one(None, g.weights([], str(x.dtype))) if mode == "constant" else None
    return g.op("Pad", x, g.ints(widths), value, g.ints(axes), mode=mode, exact=True)


@operator
def concat(g, x):
    parts = [g.dice.one(x, g.partner(x)) for _ in range(g.dice.int(0, 2))]
    require(all(part.shapes == x.shapes for part in parts))
    return g.op("Concat", x, *parts, axis=g.any_axis(x), exact=True)


@operator
def split(g, x):
    axis = g.any_axis(x)
    if (size := x.shape[axis]) is None:
        require(x.least(axis) > 1)
        return g.dice.one(*g.multi_op("Split", x, count=2, axis=axis, num_outputs=2, exact=True))
    first = g.dice.int(0, size)
    sizes = g.ints([first, size - first])
    return g.dice.one(*g.multi_op("Split", x, sizes, count=2, axis=axis, exact=True))


@operator
def repeat(g, x):
    require(x.rank < 5)
    if g.dice.flip():
        return g.op("Tile", x, g.ints(g.dice.ints(x.rank, 1, 2)), exact=True)
    target = [g.dice.int(1, 3) if size == 1 else 1 for size in [1, *x.shape]]
    require_elements(x)
    return g.op("Expand", x, g.ints(target[g.dice.int(0, x.rank) :]), exact=True)


def indices(g, shape, size):
    """Indices into an axis, negative ones too. They are stored or fed."""
    require(size)
    dtype = g.dice.one("int64", "int32")
    if g.dice.flip():
        return g.constant(g.dice.rng.integers(-size, size, shape), dtype)
    return g.input(shape, dtype, lambda sizes: g.dice.rng.integers(-size, size, sizes))


@operator
def gather(g, x):
    axis = g.any_axis(x)
    if g.dice.int(0, 2):
        shape = g.dice.ints(g.dice.one(0, 1, 1, 2 if x.rank < 5 else 1), 1, 4)
        return g.op("Gather", x, indices(g, shape, x.least(axis)), axis=axis, exact=True)
    shape = [x.least(each) for each in range(x.rank)]
    return g.op("GatherElements", x, indices(g, shape, x.least(axis)), axis=axis, exact=True)


@operator
def scatter(g, x):
    require(x.rank and x.least(0))
    rows = g.dice.rng.permutation(x.least(0))[: g.dice.int(1, 3)]
    updates = g.weights([len(rows), *x.shape[1:]], str(x.dtype))
    return g.op("ScatterND", x, g.ints(rows[:, None]), updates, exact=True)


@operator
def gather_slices(g, x):
    require(x.rank)
    sizes = [x.least(axis) for axis in range(g.dice.int(1, x.rank))]
    require(all(sizes))
    places = np.stack([g.dice.rng.integers(-size, size, 3) for size in sizes], -1)
    return g.op("GatherND", x, g.ints(places), exact=True)


@operator
def one_hot(g, x):
    require(x.dtype.kind == "i" and x.rank < 4)
    values = g.constant(g.numbers([2], dtype := g.dice.one("float32", "int64")), dtype)
    return g.op("OneHot", x, g.ints(5), values, axis=g.dice.int(-x.rank - 1, x.rank), exact=True)


@operator
def shift(g, x):
    places = g.constant(g.dice.int(0, 7), x.dtype)
    return g.op("BitShift", x, places, direction=g.dice.one("LEFT", "RIGHT"))


@operator
def triangle(g, x):
    return g.op("Trilu", x, g.ints(g.dice.int(-2, 2)), upper=g.dice.flip(), exact=True)


@operator
def blocks(g, x):
    if g.dice.flip():
        return g.op("SpaceToDepth", x, blocksize=2, exact=True)
    return g.op("DepthToSpace", x, blocksize=2, mode=g.dice.one("DCR", "CRD"), exact=True)


@operator
def sizes_from_data(g, x):
    require_exact(x)
    require(x.rank)
    if g.dice.flip():
        return g.op("NonZero", x)
    axis = g.any_axis(x)
    return g.op("Compress", x, g.weights([x.least(axis)], "bool"), axis=axis, exact=True)


@operator
def shape_arithmetic(g, x):
    require(x.rank)
    shape, use = g.op("Shape", x), g.dice.one("Reshape", "Range", "ConstantOfShape", "Div")
    size = g.op("Gather", shape, g.ints(g.any_axis(x)))
    if use == "Range":
        return g.op(use, g.ints(g.dice.int(0, 2)), size, g.ints(g.dice.int(1, 2)))
    if use == "Div":
        less = g.op("Sub", size, g.op("Gather", shape, g.ints(g.any_axis(x))))
        return g.op(use, g.op("Sub", less, g.ints(g.dice.int(0, 3))), g.ints(g.dice.one(2, -2)))
    if use == "ConstantOfShape":
        return g.op(use, shape, exact=True)
    order = g.ints(g.dice.rng.permutation(x.rank))
    return g.op(use, x, g.op("Gather", shape, order), allowzero=1, exact=True)


@operator
def matmul(g, x):
    require(x.rank)
    require_moderate(x)
    dtype, width = str(x.dtype), g.fixed_size()
    if x.rank == 2 and g.dice.flip():
        flips = {"transA": g.usually(0, 1), "transB": g.dice.flip()}
        shape = [x.shape[1 - flips["transA"]], width][:: -1 if flips["transB"] else 1]
        require(shape[flips["transB"]] != 0)  # onnxruntime then leaves out the bias
        bias = g.dice.one(None, g.weights(g.dice.one([width], [1, width], [1]), dtype))
        factors = {"alpha": g.usually(1.0, 0.5), "beta": g.usually(1.0, -2.0)}
        return g.op("Gemm", x, g.weights(shape, dtype), bias, **flips, **factors)
    weights = g.weights(g.usually([x.shape[-1], width], [x.shape[-1]]), dtype)
    require_moderate(weights)
    if not all(array.size for array in x.arrays):  # onnxruntime may leave the result unwritten
        require(weights.rank == 2)
    return g.op("MatMul", x, weights)


def window(g, x):
    """A kernel's sizes, and attributes with which it fits x."""
    require(3 <= x.rank <= 5 and all(x.least(axis) for axis in range(1, x.rank)))
    rank = x.rank - 2
    kernel, dilations = g.dice.ints(rank, 1, 3), [g.usually(1, 2)] * rank
    pads = [g.dice.int(0, taps - 1) for taps in kernel * 2]
    for axis, taps in enumerate(kernel):
        room = x.least(2 + axis) + pads[axis] + pads[rank + axis]
        require(room > (taps - 1) * dilations[axis])
    return kernel, {"strides": g.dice.ints(rank, 1, 2), "pads": pads, "dilations": dilations}


@operator
def convolution(g, x):
    require_moderate(x)
    (kernel, attrs), channels, dtype = window(g, x), x.shape[1], str(x.dtype)
    require(channels)
    groups = g.dice.one(1, 1, 1, channels, 2 if channels % 2 == 0 else 1)
    filters = groups * g.dice.one(1, 2, 3, 9)
    require(x.is_finite or groups == 1 or groups == channels == filters)  # see docs/backends.md
    bias = g.dice.one(None, g.weights([filters], dtype))
    if g.dice.int(0, 2):
        weights = g.weights([filters, channels // groups, *kernel], dtype)
        return g.op("Conv", x, weights, bias, group=groups, **attrs)
    weights = g.weights([channels, filters // groups, *kernel], dtype)
    return g.op("ConvTranspose", x, weights, bias, group=groups, **attrs)


@operator
def pool(g, x):
    op = g.dice.one("MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool")
    require(x.is_finite or "Average" in op)
    kernel, attrs = window(g, x)
    if op.startswith("Global"):
        return g.op(op, x, exact="Max" in op)
    attrs |= {"dilations": [1] * len(kernel), "ceil_mode": g.usually(0, 1)}
    attrs |= {"count_include_pad": g.dice.flip()} if op == "AveragePool" else {}
    return g.op(op, x, kernel_shape=kernel, exact=op == "MaxPool", **attrs)


@operator
def resize(g, x):
    require_elements(x)
    mode = g.dice.one("nearest", "linear")
    require(x.rank == 4 and (mode == "nearest" or (x.dtype == "float32" and x.is_finite)))
    factors = [g.dice.one(1, 2, 2, 4) for _ in range(2)]
    scales = g.constant(g.usually([1, 1, *factors], [1, *factors, 1]), "float32")
    transform = g.dice.one("half_pixel", "asymmetric")
    attrs = {"coordinate_transformation_mode": transform, "nearest_mode": "floor"}
    return g.op("Resize", x, None, scales, mode=mode, exact=mode == "nearest", **attrs)
