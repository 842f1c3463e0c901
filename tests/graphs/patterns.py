"""The patterns that the passes match. `g.usually` marks each detail that a near miss changes."""

import ml_dtypes
import numpy as np

from graphs import operators
from graphs.draft import DYNAMIC, INTEGERS, TYPES, require
from graphs.operators import any_operator, cast, commuted, require_elements, window

PATTERNS = []


def pattern(draw):
    PATTERNS.append(draw)
    return draw


def finite_input(g, shape, dtype="float32"):
    return g.input(shape, dtype, lambda sizes: g.numbers(sizes, dtype))


def image(g, dtype="float32"):
    spatial = [g.any_size() or 1 for _ in range(g.usually(2, 1))]
    return g.input([g.dice.one(1, g.any_size()), g.fixed_size() or 4, *spatial], dtype)


def layer(g):
    """A convolution or a matmul."""
    dtype = g.usually("float32", "float16", "float64")
    if g.dice.flip():
        return operators.convolution(g, image(g, dtype))
    shape = [*g.any_shape(1)[: g.dice.one(1, 1, 2)], g.fixed_size()]
    return operators.matmul(g, g.input(shape, dtype))


@pattern
def integer_chain(g):
    """Casts, clamps and constant addends, which ranges may prove idle."""
    x = g.input(g.any_shape(1)[:2], g.dice.one("int8", "uint8", "int16", "int32", "int32"))
    for _ in range(g.dice.int(2, 5)):
        op = g.dice.one("Cast", "Cast", "Cast", "Clip", "Add", "Sub", "Mul", "Max", "Min")
        if op == "Cast" or x.dtype.name not in INTEGERS:
            x = cast(g, x, g.dice.one(*TYPES, "int32", "int32", "int32", "int8", "uint8"))
        elif op == "Clip":
            x = operators.clip(g, x)
        else:
            x = g.op(op, x, g.like(g.dice.one(0, g.numbers([], x.dtype.name)), x))
    return x


@pattern
def layer_with_factors(g):
    """Factors and addends for each channel, which join the weights."""
    y = layer(g)
    for _ in range(g.dice.int(1, 2)):
        axis = g.usually(min(1, y.rank - 1) if y.rank != 3 else g.dice.one(1, 2), 0, y.rank - 1)
        require(y.rank)
        shape = [y.shape[axis], *[1] * (y.rank - axis - 1)]
        shape = g.usually(shape, [], [1] * (y.rank + 1), y.shape[1:])
        y = commuted(g, g.usually(g.dice.one("Mul", "Add"), "Sub"), y, g.weights(shape, y.dtype))
    return y


@pattern
def layer_with_epilogue(g):
    y = layer(g)
    simple = operators.arithmetic, operators.exact_function, operators.clip, operators.where
    for _ in range(g.dice.int(1, 3)):
        y = any_operator(g, y, [*simple, operators.reshape, operators.reshape, operators.concat])
    return y


@pattern
def padded_window(g):
    """Zeros around an image, which become a convolution's own padding."""
    x = g.input([g.dice.int(1, 2), g.dice.int(1, 5), g.any_size(), g.any_size()])
    value = g.usually(0, 1.5)
    if g.dice.int(0, 2):
        widths = [[0, g.usually(0, 1), *g.dice.ints(2, g.usually(0, -1), 2)] for _ in range(2)]
        mode = g.usually("constant", "edge")
        if mode == "edge" or np.min(widths) < 0:
            require_elements(x)
            require(min(x.least(2), x.least(3)) > 2)
        fill = g.dice.one(g.constant(value, "float32"), None)
        x = g.op("Pad", x, g.ints(np.ravel(widths)), fill, mode=mode, exact=True)
    else:
        axis = g.usually(g.dice.int(2, 3), 0, 1)
        shape = [*x.shape[:axis], g.dice.int(1, 2), *x.shape[axis + 1 :]]
        require(None not in shape)
        head, tail = (g.constant(np.full(shape, fill), "float32") for fill in (0, value))
        x = g.op("Concat", head, x, tail, axis=axis, exact=True)
    return g.usually(operators.convolution, operators.pool)(g, x)


@pattern
def between_transposes(g):
    """Operators that a pending transpose passes through."""
    if g.dice.flip():
        x = operators.convolution(g, image(g))
    else:
        x = operators.transpose(g, g.input(g.any_shape(2), g.any_type()))
    for _ in range(g.dice.int(1, 2)):
        x = any_operator(g, x)
    return any_operator(g, x, [operators.transpose, operators.convolution])


@pattern
def moves(g):
    """Views of views, and parts that are computed in their places."""
    x = g.input(g.any_shape(1), g.any_type())
    choices = operators.reshape, operators.transpose, operators.strided_slice, operators.concat
    for _ in range(g.dice.int(2, 5)):
        others = operators.repeat, operators.split, operators.arithmetic, operators.shape_arithmetic
        x = any_operator(g, x, [*choices, *choices, *others])
    return x


@pattern
def two_gathers(g):
    """Along neighbouring axes, as in a resize."""
    x = g.input([g.any_size(), *g.dice.ints(2, 1, 6), g.usually(g.dice.int(4, 20), 1)])
    for axis in g.usually(g.dice.one([1, 2], [2, 1], [-3, 2]), [1, 1], [1, 3], [0, 1], [1, 2, 1]):
        require(axis < x.rank and x.least(axis))
        shape, size = g.usually([g.dice.int(1, 7)], [], [2, 1]), x.least(axis)
        places = g.dice.rng.integers(g.usually(0, -size), size, shape)
        x = g.op("Gather", x, g.ints(places), axis=axis, exact=True)
    return x


@pattern
def hard_swish(g):
    x = finite_input(g, g.any_shape(), g.usually("float32", "float16"))
    source = g.usually(x, finite_input(g, [], x.dtype))
    if g.dice.int(0, 2) == 0:
        alpha, beta = g.usually(1 / 6, 0.2), g.usually(0.5, 0.4)
        return commuted(g, "Mul", x, g.op("HardSigmoid", source, alpha=alpha, beta=beta))
    shifted = commuted(g, g.usually("Add", "Sub"), source, g.like(g.usually(3, 2), x))
    low, high = (g.usually(g.constant(n, x.dtype), g.constant(1, x.dtype), None) for n in (0, 6))
    ramp, six = g.op("Clip", shifted, low, high), g.like(g.usually(6, 5), x)
    if g.dice.flip():
        return g.op("Div", commuted(g, "Mul", x, ramp), six)
    return commuted(g, "Mul", x, g.op("Div", ramp, six))


@pattern
def gelu(g):
    x = finite_input(g, g.any_shape())
    source = g.usually(x, finite_input(g, []))
    scaled = g.op(g.usually("Div", "Mul"), source, g.like(g.usually(2**0.5, 1.5), x))
    gate = commuted(g, "Add", g.op(g.usually("Erf", "Tanh"), scaled), g.like(g.usually(1, 2), x))
    factors = [x, gate, g.like(g.usually(0.5, 0.25), x)]
    first, second, third = (factors[n] for n in g.dice.rng.permutation(3))
    return g.op("Mul", g.op("Mul", first, second), third)


@pattern
def broadcast_sizes(g):
    """A result's dynamic size may be that of either operand, whatever their names."""
    require(g.call_count > 1)
    x = g.input([g.dice.one(*DYNAMIC) for _ in range(g.dice.int(1, 3))])
    other = g.partner(x)
    y = commuted(g, "Add", x, other)
    if g.dice.flip():
        return g.op("Sub", *(g.op("Shape", g.dice.one(x, other, y)) for _ in range(2)))
    return any_operator(g, any_operator(g, y, [operators.shape_arithmetic, operators.reshape]))


@pattern
def decomposed_norm(g):
    """A layer or RMS normalisation, in the forms that exporters give it."""
    if g.dice.flip():  # equal sizes let a mean over the wrong axis broadcast
        x = finite_input(g, [g.any_size()] * g.dice.int(2, 3))
    else:
        x = finite_input(g, g.any_shape(1))
    require(x.least(-1))
    own_axes = list(range(g.usually(x.rank - 1, 0), x.rank))

    def mean(value):
        axes = g.ints(g.usually(own_axes, *[own_axes] * 2, [0], [-1]))
        keepdims = g.usually(1, 1, 0)
        require_elements(value)
        if g.dice.int(0, 3) or None in x.shape:
            return g.op("ReduceMean", value, axes, keepdims=keepdims)
        count = np.prod([x.shape[axis] for axis in own_axes]) + g.usually(0, 1)
        return g.op("Div", g.op("ReduceSum", value, axes, keepdims=keepdims), g.like(count, x))

    def square(value):
        if g.dice.flip():
            return g.op("Pow", value, g.like(g.usually(2, 4), x))
        return g.op("Mul", value, value)

    centre = mean(x)
    deviation = g.dice.one(x, *[g.op("Sub", *g.usually((x, centre), (centre, x)))] * 2)
    if deviation is not x and not g.dice.int(0, 3):
        variance = g.op("Relu", g.op("Sub", mean(square(x)), square(centre)))
    else:
        variance = mean(square(g.usually(deviation, x)))
    shifted = commuted(g, "Add", variance, g.like(0.25, x))
    root, scale = g.op("Sqrt", shifted), g.partner(x)
    require(scale.is_finite)
    form = g.dice.one("divide", "reciprocal", "power", "keras")
    if form == "divide":
        return commuted(g, "Mul", g.op("Div", deviation, g.usually(root, shifted)), scale)
    if form == "power":
        inverse = g.op("Pow", shifted, g.like(g.usually(-0.5, 0.5), x))
        return commuted(g, "Mul", commuted(g, "Mul", deviation, scale), inverse)
    if form == "reciprocal":
        return commuted(g, "Mul", deviation, g.op("Div", g.like(g.usually(1, 2), x), root))
    gain = commuted(g, "Mul", g.op("Reciprocal", root), scale)
    taken = commuted(g, "Mul", centre, g.usually(gain, root))
    offset = g.op("Sub", *g.usually((g.partner(x), taken), (taken, g.partner(x))))
    return commuted(g, "Add", commuted(g, "Mul", x, gain), offset)


@pattern
def attention(g):
    heads = [g.dice.one(1, 2, 3, g.any_size()) for _ in range(g.dice.int(0, 2))]
    queries, keys, depth = g.any_size(), g.any_size(), g.fixed_size()

    def side(*matrix):
        return finite_input(g, [*g.usually(heads, g.dice.broadcastable(heads)), *matrix])

    def scaled(x):
        factor = g.like(g.usually(0.25, -0.5, 0), x)
        return commuted(g, "Mul", x, factor) if g.dice.flip() else x

    q, k = side(queries, depth), side(keys, depth)
    k = g.op("Transpose", k, perm=[*range(k.rank - 2), k.rank - 1, k.rank - 2], exact=True)
    require(depth or q.shape[:-2] == k.shape[:-2])  # onnxruntime fails to broadcast empty sides
    scores = scaled(g.op("MatMul", g.usually(q, scaled(q)), k))
    mask_shape = g.dice.broadcastable([*heads, queries, keys])
    mask, guard = g.dice.one("none", "add", "where"), g.dice.one("none", "none", "nan", "blind")
    if mask == "add":
        scores = commuted(g, g.usually("Add", "Sub", "Max"), scores, finite_input(g, mask_shape))
    elif mask == "where":
        hidden = g.constant(-np.inf if guard != "none" else -1e9, "float32")
        branches = g.usually((scores, hidden), (hidden, scores))
        scores = g.op("Where", g.input(mask_shape, "bool"), *branches, exact=True)
    weights = g.op("Softmax", scores, axis=g.usually(-1, -2, 0))
    if guard != "none":
        unusable = g.op("IsNaN", weights) if guard == "nan" else blind_rows(g, scores)
        fill = g.constant(g.usually(0, 0.5), "float32")
        weights = g.op("Where", unusable, fill, weights, exact=True)
    require(weights.is_finite)
    values = side(keys, g.fixed_size())
    require(weights.least(-1) or weights.shape[:-2] == values.shape[:-2])
    y = g.op("MatMul", weights, values)
    return operators.transpose(g, y) if g.dice.flip() else y


def blind_rows(g, scores):
    """Whether each row's scores are all minus infinity, as PyTorch tests it."""
    require_elements(scores)
    seen = g.op("Not", g.op("Equal", scores, g.constant(-np.inf, "float32")))
    return g.op("Not", g.op("ReduceMax", seen, g.ints([g.usually(-1, -2)])))


@pattern
def sibling_matmuls(g):
    """Matmuls of one input with several weights, as for queries, keys and values."""
    x = g.input([*g.any_shape(1)[:2], g.fixed_size()])
    results, width = [], g.fixed_size()
    for _ in range(g.dice.int(2, 3)):
        source = g.usually(x, any_operator(g, x, [operators.reshape]))
        y = g.op("MatMul", source, g.weights([source.shape[-1], width]))
        if g.dice.flip():
            y = commuted(g, "Add", y, g.weights(g.usually([width], [1], [1, 1, width])))
        y = operators.transpose(g, y)
        results.append(g.op("Flatten", y, axis=0, exact=True))
    return g.op("Concat", *results, axis=1, exact=True)


def dequantized(g, codes, axis=None, scale=None, zero=None):
    """With scales that are powers of two, so that float arithmetic on the result is exact."""
    shape = [] if axis is None else [codes.shape[axis]]
    scale = 2.0 ** -g.dice.rng.integers(5, 8, shape) if scale is None else scale
    zero = g.dice.rng.integers(0, 100, shape) * g.dice.flip() if zero is None else zero
    parameters = g.constant(scale, "float32"), g.constant(zero, codes.dtype)
    return g.op("DequantizeLinear", codes, *parameters, axis=axis or 0, exact=True)


def requantized(g, x, scale, zero, dtype):
    require(x.is_finite)
    g.step = max(g.step, scale)
    parameters = g.constant(scale, "float32"), g.constant(zero, dtype)
    codes = g.op("QuantizeLinear", x, *parameters)
    return g.op("DequantizeLinear", codes, *parameters, exact=True)


@pattern
def qdq_layer(g):
    """A layer between DequantizeLinear and QuantizeLinear, which is computed in integers."""
    dtype, filters = g.dice.one("int8", "uint8"), g.fixed_size() or 1
    op = g.dice.one("Conv", "MatMul", "Gemm")
    codes = image(g, dtype) if op == "Conv" else g.input([g.any_size(), g.dice.int(1, 20)], dtype)
    x, attrs = dequantized(g, codes, g.usually(None, 1), g.usually(None, 2.0**-6)), {}
    if not g.dice.int(0, 3):
        x = any_operator(g, x, [operators.strided_slice, operators.pad, operators.concat])
    require(x.shape[1] and x.always(lambda a: a * 128 % 1 == 0))
    if op == "Conv":
        kernel, attrs = window(g, x)
        shape, axis = [filters, x.shape[1], *kernel], 0
    else:
        attrs = {"transB": g.dice.flip(), "alpha": g.usually(1.0, 0.5)} if op == "Gemm" else {}
        shape, axis = (
            ([filters, x.shape[1]], 0) if attrs.get("transB") else ([x.shape[1], filters], 1)
        )
    stored = g.weights(shape, g.usually("int8", "uint8"))
    operands = [x, dequantized(g, stored, g.usually(g.dice.one(None, axis), 1 - axis))]
    if op != "MatMul" and g.dice.flip():
        whole = g.constant(g.dice.ints(filters, -3000, 3000), "int32")
        operands.append(dequantized(g, whole, None, 2.0 ** -g.dice.int(11, 13), 0))
    y = g.op(op, *operands, **attrs)
    if g.dice.flip():
        bounds = (g.constant(g.dice.one(n, n / 10), "float32") for n in (-40, 40))
        y = g.op("Relu", y) if g.dice.flip() else g.op("Clip", y, *bounds)
    zero = g.dice.one(np.iinfo(dtype).min, g.dice.int(0, 100))
    return requantized(g, y, 2.0 ** -g.dice.int(1, 4), zero, dtype)


@pattern
def qdq_move(g):
    """Data that is only moved between the two keeps its integers, if the parameters agree."""
    dtype, scale, zero = g.dice.one("int8", "uint8"), 2.0 ** -g.dice.int(2, 6), g.dice.int(0, 100)
    x = dequantized(g, g.input(g.any_shape(1), dtype), None, scale, zero)
    choices = operators.reshape, operators.transpose, operators.strided_slice, operators.gather
    for _ in range(g.dice.int(1, 2)):
        x = any_operator(g, x, [*choices, operators.concat, operators.pad, operators.clip])
    return requantized(g, x, g.usually(scale, 2 * scale), g.usually(zero, 3), dtype)


@pattern
def integer_matmul(g):
    """Matmuls of int8, whose zero points move into the epilogue."""
    dtype, filters = g.dice.one("uint8", "int8"), g.fixed_size()

    def zero(of, shape=()):
        return g.dice.one(None, *[g.weights(shape, of)] * 3)

    if g.dice.flip():
        x = g.input([*g.any_shape(1)[:2], g.fixed_size() or 1], dtype)
        weights = g.weights([x.shape[-1], filters], dtype)
        each = g.dice.one([], [filters])
        return g.op("MatMulInteger", x, weights, zero(dtype), zero(dtype, each))
    x = image(g, dtype)
    (kernel, attrs), groups = window(g, x), g.dice.one(1, 1, x.shape[1])
    weights = g.weights([groups * g.dice.int(1, 3), x.shape[1] // groups, *kernel], dtype)
    return g.op("ConvInteger", x, weights, zero(dtype), zero(dtype), group=groups, **attrs)


@pattern
def packed_weights(g):
    """Dequantised weights that are large enough to stay packed."""
    dtype = g.dice.one(ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.int4, np.int8)
    shape = g.dice.ints(2, 513, 530) if dtype is np.int8 else g.dice.ints(2, 65, 80)
    axis, block = g.dice.flip(), g.dice.one(0, 0, 16, 32, 3)
    each = [(n + block - 1) // block if block and i == axis else n for i, n in enumerate(shape)]
    each = each if block else g.dice.one([], [shape[axis]])

    def codes(sizes):
        return g.constant(g.dice.rng.integers(0, 16, sizes).astype("int8").astype(dtype))

    scales = g.constant(g.dice.rng.uniform(0.01, 0.05, each), "float32")
    operands = codes(shape), scales, g.dice.one(None, codes(each))
    weights = g.op("DequantizeLinear", *operands, axis=axis, block_size=block)
    if not g.dice.int(0, 3):
        weights = g.op("Transpose", weights, exact=True)
    if g.dice.flip():
        places = operators.indices(g, g.dice.ints(g.dice.int(0, 2), 1, 3), min(shape))
        return g.op("Gather", weights, places, axis=g.usually(0, 1), exact=True)
    return g.op("MatMul", finite_input(g, [*g.any_shape()[:2], weights.shape[0]]), weights)
