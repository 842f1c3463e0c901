"""The forms in which each builtin operator is probed. An operator's first form is its plainest."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Data:
    """An operand of the type that is being probed, unless it names its own."""

    shape: tuple[int, ...]
    type: str = ""
    positive: bool = False
    constant: bool = False
    rescaled: bool = False  # if it is quantised, then not like the first operand


@dataclass(frozen=True)
class Weights:
    """A layer's weights: int8 for any signed quantised type."""

    shape: tuple[int, ...]
    axis: int | None = None  # along which the scales lie
    constant: bool = True
    hybrid: bool = False  # int8, although the layer is float
    shifted: bool = False  # int8 with a zero point
    wide: bool = False  # int16, if the layer is


@dataclass(frozen=True)
class Bias:
    units: int
    constant: bool = True
    narrow: bool = False  # int32, although the layer is int16


@dataclass(frozen=True)
class Fed:
    """Sizes, axes or indices that are an input of the model. Plain arrays are constants."""

    value: np.ndarray


@dataclass(frozen=True)
class Form:
    op: str
    label: str
    operands: tuple
    results: tuple[str, ...]  # their types; "" is the probed one, and "rescaled" has another scale
    options: dict = field(default_factory=dict)


FORMS: list[Form] = []
RANKS = {rank: (2, 3, 2, 2, 3, 2, 2)[7 - rank :] for rank in range(8)}
IMAGE = Data((2, 6, 5, 4))
ACTIVATIONS = ("RELU", "RELU6", "RELU_N1_TO_1", "TANH")


def i32(*values):
    return np.array(values, np.int32)


def i64(*values):
    return np.array(values, np.int64)


def form(ops, label, *operands, out="", **options):
    results = (out,) if isinstance(out, str) else out
    FORMS.extend(Form(op, label, operands, results, options) for op in ops.split())


def with_activations(ops, *operands, **options):
    for name in ACTIVATIONS:
        form(ops, name, *operands, fused_activation_function=name, **options)


def unary(ops, positive=False, **options):
    for rank in (3, 0, 1, 2, 4, 5, 7):
        form(ops, f"rank {rank}", Data(RANKS[rank], positive=positive), **options)
    if "out" not in options:
        form(ops, "rescaled", Data((2, 9), positive=positive), out="rescaled", **options)


def binary(ops, positive=False, **options):
    def pair(label, left, right, **traits):
        operands = Data(left, positive=ops == "POW"), Data(right, positive=positive, **traits)
        form(ops, label, *operands, **options)

    for rank in (3, 0, 5, 7):
        pair(f"rank {rank}", RANKS[rank], RANKS[rank])
    for rank in (2, 4, 5, 6, 7):
        pair(f"broadcast {rank}", RANKS[rank], _sparse(rank))
    pair("scalar", (3, 4), ())
    pair("row", (2, 3, 4), (4,), constant=True)
    pair("both ways", (3, 1), (1, 4))
    pair("first smaller", (4,), (3, 4))
    pair("two scales", (3, 4), (3, 4), rescaled=True)


def _sparse(rank):
    """A shape that broadcasts along every other axis."""
    return tuple(size if axis % 2 else 1 for axis, size in enumerate(RANKS[rank]))


def _elementwise():
    unary("ABS NEG SIGN SIN COS EXP FLOOR CEIL ROUND SQUARE ZEROS_LIKE LOGICAL_NOT")
    unary("RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1 ELU HARD_SWISH GELU LOGISTIC TANH")
    unary("LOG SQRT RSQRT", positive=True)
    unary("LEAKY_RELU", alpha=0.2)
    unary("SOFTMAX", beta=1.0)
    unary("LOG_SOFTMAX L2_NORMALIZATION")
    form("GELU", "tanh", Data((3, 4)), approximate=True)
    form("LEAKY_RELU", "steep", Data((3, 4)), alpha=1.5)
    for rank in (2, 3, 4):
        form("SOFTMAX", f"beta {rank}", Data(RANKS[rank]), beta=0.5)
    with_activations("L2_NORMALIZATION", Data((3, 4)))
    binary("ADD SUB MUL MAXIMUM MINIMUM SQUARED_DIFFERENCE PRELU ATAN2 ADD_N")
    binary("LOGICAL_AND LOGICAL_OR BITWISE_XOR")
    binary("DIV FLOOR_DIV FLOOR_MOD RIGHT_SHIFT", positive=True)
    binary("POW", positive=True)
    binary("EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL", out="bool")
    with_activations("ADD SUB MUL DIV", Data((3, 4)), Data((3, 4), positive=True))
    form("ADD SUB", "powers of two", Data((3, 4)), Data((3, 4)), pot_scale_int16=True)
    form(
        "ADD SUB", "no powers of two", Data((9,)), Data((9,)), out="rescaled", pot_scale_int16=True
    )
    form("ADD SUB MUL DIV", "rescaled", Data((9,)), Data((9,), positive=True), out="rescaled")
    for label, mask, left, right in (
        ("plain", (3, 4), (3, 4), (3, 4)),
        ("rank 0", (), (), ()),
        ("rank 6", RANKS[6], RANKS[6], RANKS[6]),
        ("vector", (3,), (3, 3), (3, 3)),
        ("one flag", (), (3, 4), (3, 4)),
        ("scalars", (3, 4), (), (1,)),
        *((f"broadcast {n}", _sparse(n), RANKS[n], RANKS[n][-1:]) for n in (4, 5, 6)),
    ):
        form("SELECT SELECT_V2", label, Data(mask, "bool"), Data(left), Data(right))
    for to in [
        "float32",
        "float16",
        "float64",
        "bool",
        "int8",
        "uint8",
        "int16",
        "int32",
        "int64",
        "uint32",
    ]:
        form("CAST", f"to {to}", Data((3, 4), positive=to[0] == "u"), out=to)
    for to in ("q-int8", "q-uint8", "q-int16"):
        form("QUANTIZE", f"to {to}", Data((5, 7), rescaled=True), out=to)
    form("DEQUANTIZE", "to float32", Data((5, 7)), out="float32")
    form("DEQUANTIZE", "constant", Data((5, 7), constant=True), out="float32")
    form("DEQUANTIZE", "by channel", Weights((5, 7), 0), out="float32")


def _layers():
    unit = {"stride_h": 1, "stride_w": 1, "padding": "SAME"}
    halved = {"stride_h": 2, "stride_w": 2}
    spread = {"dilation_h_factor": 2, "dilation_w_factor": 2}
    shape = i32(2, 6, 5, 4)
    for op, taps, axis, own in (
        ("CONV_2D", (4, 3, 3, 4), 0, unit),
        ("DEPTHWISE_CONV_2D", (1, 3, 3, 4), 3, {**unit, "depth_multiplier": 1}),
        ("TRANSPOSE_CONV", (4, 3, 3, 4), 0, unit),
        ("FULLY_CONNECTED", (4, 20), 0, {}),
    ):
        plain, bias = Weights(taps), Bias(4)
        for label, weights, others in (
            ("plain", plain, [bias]),
            ("no bias", plain, []),
            ("bias left out", plain, [None]),
            ("by channel", Weights(taps, axis), [bias]),
            ("by channel, no bias", Weights(taps, axis), []),
            ("fed weights", Weights(taps, constant=False), [bias]),
            ("fed weights, no bias", Weights(taps, constant=False), []),
            ("fed bias", plain, [Bias(4, constant=False)]),
            ("narrow bias", plain, [Bias(4, narrow=True)]),
            ("wide weights", Weights(taps, wide=True), [bias]),
            ("hybrid", Weights(taps, hybrid=True), [bias]),
            ("hybrid by channel", Weights(taps, axis, hybrid=True), [bias]),
            ("shifted", Weights(taps, shifted=True), [bias]),
        ):
            first = [shape, weights, IMAGE] if op == "TRANSPOSE_CONV" else [IMAGE, weights]
            form(op, label, *first, *others, out="rescaled", **own)
        first = [shape, plain, IMAGE] if op == "TRANSPOSE_CONV" else [IMAGE, plain, bias]
        with_activations(op, *first, out="rescaled", **own)
        if op.endswith("2D"):
            form(op, "strided", *first, out="rescaled", **own | halved)
            mixed = IMAGE, Weights(taps, axis, hybrid=True), bias
            form(op, "hybrid, strided", *mixed, **own | halved)
            form(op, "hybrid, valid", *mixed, **own | {"padding": "VALID"})
            form(op, "hybrid, dilated", *mixed, **own | spread)
            form(op, "oblong", *first, out="rescaled", **own | {"stride_h": 2})
            form(op, "valid", *first, out="rescaled", **own | {"padding": "VALID"})
            form(op, "dilated", *first, out="rescaled", **own | spread)
            form(op, "dilated rows", *first, out="rescaled", **own | {"dilation_h_factor": 2})
            form(op, "dilated, strided", *first, out="rescaled", **own | spread | halved)
    form("CONV_2D", "grouped", IMAGE, Weights((4, 3, 3, 2)), Bias(4), out="rescaled", **unit)
    for label, taps in ("pointwise", (8, 1, 1, 4)), ("even", (8, 2, 2, 4)):
        form("CONV_2D", label, IMAGE, Weights(taps), Bias(8), out="rescaled", **unit)
        form("CONV_2D", f"hybrid, {label}", IMAGE, Weights(taps, 0, hybrid=True), Bias(8), **unit)
    twice = IMAGE, Weights((1, 3, 3, 8)), Bias(8)
    form("DEPTHWISE_CONV_2D", "multiplier", *twice, out="rescaled", depth_multiplier=2, **unit)
    form("DEPTHWISE_CONV_2D", "multiplier unset", *twice, out="rescaled", **unit)
    for label, size, padding in ("strided", (12, 10), "SAME"), ("valid", (13, 11), "VALID"):
        operands = i32(2, *size, 3), Weights((3, 3, 3, 4)), IMAGE
        form("TRANSPOSE_CONV", label, *operands, out="rescaled", padding=padding, **halved)
    form("TRANSPOSE_CONV", "fed", Fed(shape), Weights((4, 3, 3, 4)), IMAGE, out="rescaled", **unit)
    for rank in (1, 2, 3, 5):
        dense = Data((*RANKS[rank - 1], 8)), Weights((4, 8)), Bias(4)
        form("FULLY_CONNECTED", f"rank {rank}", *dense, out="rescaled")
        form("FULLY_CONNECTED", f"keeps {rank}", *dense, out="rescaled", keep_num_dims=True)
    volume = Data((1, 3, 4, 4, 2)), Weights((2, 2, 2, 2, 3))
    form("CONV_3D", "plain", *volume, stride_d=1, **unit)
    pools, window = (
        "MAX_POOL_2D AVERAGE_POOL_2D L2_POOL_2D",
        {"filter_height": 3, "filter_width": 2},
    )
    form(pools, "plain", IMAGE, **unit, **window)
    form(pools, "valid", IMAGE, padding="VALID", **halved, **window)
    form(pools, "rescaled", IMAGE, out="rescaled", **unit, **window)
    with_activations(pools, IMAGE, **unit, **window)
    form("LOCAL_RESPONSE_NORMALIZATION", "plain", IMAGE, radius=1, bias=1.0, alpha=0.5, beta=0.7)
    for label, left, right, options in (
        ("plain", (2, 3, 4), Data((2, 4, 5)), {}),
        ("rank 2", (3, 4), Data((4, 5)), {}),
        ("rank 4", (2, 2, 3, 4), Data((2, 2, 4, 5)), {}),
        ("rank 5", (2, 2, 2, 3, 4), Data((2, 2, 2, 4, 5)), {}),
        ("rank 6", (2, 2, 2, 2, 3, 4), Data((2, 2, 2, 2, 4, 5)), {}),
        ("broadcast", (2, 1, 3, 4), Data((3, 4, 5)), {}),
        ("matrix", (2, 3, 4), Data((4, 5)), {}),
        ("constant", (2, 3, 4), Data((2, 4, 5), constant=True), {}),
        ("weights", (2, 3, 4), Weights((2, 4, 5)), {}),
        ("hybrid", (2, 3, 4), Weights((2, 4, 5), hybrid=True), {}),
        ("adjoint left", (2, 4, 3), Data((2, 4, 5)), {"adjoint_lhs": True}),
        ("adjoint right", (2, 3, 4), Data((2, 5, 4)), {"adjoint_rhs": True}),
    ):
        form("BATCH_MATMUL", label, Data(left), right, out="rescaled", **options)
    form("BATCH_MATMUL", "constant left", Data((2, 3, 4), constant=True), Data((2, 4, 5)))
    resizes = "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR"
    form(resizes, "plain", IMAGE, i32(12, 10))
    form(resizes, "uneven", IMAGE, i32(4, 7))
    form(resizes, "corners", IMAGE, i32(9, 7), align_corners=True)
    form(resizes, "half pixel", IMAGE, i32(12, 7), half_pixel_centers=True)
    form(resizes, "both", IMAGE, i32(9, 7), align_corners=True, half_pixel_centers=True)
    form(resizes, "fed", IMAGE, Fed(i32(12, 10)))


def _reductions():
    ops = "SUM MEAN REDUCE_MAX REDUCE_MIN REDUCE_PROD REDUCE_ANY REDUCE_ALL"
    form(ops, "plain", Data((2, 3, 4)), i32(1))
    for label, shape, axes, keep in (
        ("last", (2, 3, 4), i32(-1), True),
        ("all", (2, 2), i32(0, 1), False),
        ("vector", (4,), i32(0), False),
        ("none", (2, 3), i32(), False),
        ("twice", (2, 3, 2), i32(1, 1), False),
        ("scalar axis", (2, 3), np.int32(1), False),
        ("image", (2, 2, 2, 3), i32(1, 2), False),
        ("image, kept", (2, 2, 2, 3), i32(1, 2), True),
        ("channels", (2, 2, 2, 3), i32(3), True),
        ("planes", (2, 3, 2, 2), i32(2, 3), True),
        ("apart", (2, 3, 2, 2), i32(0, 2), False),
        ("rank 5", RANKS[5], i32(1, 3), False),
        ("rank 6", RANKS[6], i32(2), False),
        ("rank 7", RANKS[7], i32(2), False),
        ("five axes", (2, 1, 2, 1, 2), i32(0, 1, 2, 3, 4), False),
        ("fed", (2, 3, 4), Fed(i32(1)), False),
        ("int64", (2, 3, 4), i64(1), False),
    ):
        form(ops, label, Data(shape), axes, keep_dims=keep)
    form(ops, "rescaled", Data((2, 2, 2, 3)), i32(1, 2), out="rescaled")
    for label, shape, axis, to in (
        ("plain", (2, 3, 4), i32(1), "int32"),
        ("to int64", (2, 3, 4), i32(1), "int64"),
        ("last", (3, 40), np.int32(-1), "int32"),
        ("vector", (4,), i32(0), "int32"),
        ("rank 6", RANKS[6], i32(1), "int32"),
        ("int64", (2, 3), i64(1), "int32"),
        ("fed", (2, 3), Fed(i32(1)), "int32"),
    ):
        form("ARG_MAX ARG_MIN", label, Data(shape), axis, out=to, output_type=to.upper())
    form("CUMSUM", "plain", Data((2, 3, 4)), np.int32(1))
    form("CUMSUM", "back", Data((2, 3, 4)), Fed(np.int32(-1)), exclusive=True, reverse=True)
    for label, shape, k in (
        ("plain", (3, 5), np.int32(2)),
        ("rank 1", (5,), np.int32(2)),
        ("rank 3", (2, 3, 5), np.int32(2)),
        ("fed", (3, 5), Fed(np.int32(2))),
    ):
        form("TOPK_V2", label, Data(shape), k, out=("", "int32"))
    segments = " ".join(f"UNSORTED_SEGMENT_{name}" for name in ("SUM", "PROD", "MAX", "MIN"))
    form(segments, "plain", Data((4, 3)), Fed(i32(1, 0, 1, 2)), np.int32(3))
    form("SEGMENT_SUM", "plain", Data((4, 3)), i32(0, 0, 1, 2))
    form("WHERE", "plain", Data((3, 4)), out="int64")


def _movers():
    for rank in (3, 1, 2, 4, 5, 6, 7):
        x, label, zeros, ones = Data(RANKS[rank]), f"rank {rank}", [0] * rank, [1] * rank
        widths = np.array([(1, 0), (0, 1), (1, 1)] * 3, np.int32)[:rank]
        form("RESHAPE", label, x, i32(-1, 2))
        form("TRANSPOSE", label, x, i32(*range(rank))[::-1].copy())
        form("CONCATENATION", label, x, x, axis=rank // 2)
        form("PACK", label, x, x, axis=1, values_count=2)
        form("UNPACK", label, x, axis=rank - 1, num=2, out=("", ""))
        form("SPLIT", label, np.int32(rank - 1), x, num_splits=2, out=("", ""))
        form("SPLIT_V", label, x, i32(1, 1), np.int32(rank - 1), num_splits=2, out=("", ""))
        form("SLICE", label, x, i32(*zeros[1:], 1), i32(*[-1] * rank))
        form("STRIDED_SLICE", label, x, i32(*zeros), i32(*[9] * rank), i32(*ones[1:], 2))
        form("PAD", label, x, widths)
        form("PADV2", label, x, widths, Data((1,), constant=True))
        form("MIRROR_PAD", label, x, widths, mode="REFLECT")
        form("TILE", label, x, i32(2, *ones[1:]))
        form("BROADCAST_TO", label, Data(_sparse(rank)), i32(*RANKS[rank]))
        form("REVERSE_V2", label, x, i32(rank // 2))
        form("GATHER", label, x, Fed(i32(1, 0, 1)), axis=rank // 2)
        form("GATHER_ND", label, x, Fed(i32([1], [0])))
        form("EXPAND_DIMS", label, x, i32(1))
        form("SQUEEZE", label, Data((1, *RANKS[rank - 1])), squeeze_dims=(0,))
        form("SHAPE", label, x, out="int32", out_type="INT32")
        form("FILL", label, i32(*RANKS[rank]), Data(()))
        form("DYNAMIC_UPDATE_SLICE", label, x, Data(tuple(ones)), Fed(i32(*ones)))
    x, widths = Data((3, 4)), i32((1, 2), (0, 1))
    for label, kind in ("fed", Fed), ("int64", np.int64):
        form("RESHAPE", label, x, kind(i32(2, 6)))
        form("TRANSPOSE", label, x, kind(i32(1, 0)))
        form("SPLIT_V", label, x, kind(i32(1, 3)), np.int32(1), num_splits=2, out=("", ""))
        form("SLICE", label, x, kind(i32(1, 1)), kind(i32(2, 2)))
        form("STRIDED_SLICE", label, x, kind(i32(1, 1)), kind(i32(3, 3)), kind(i32(1, 1)))
        form("PAD", label, x, kind(widths))
        form("PADV2", label, x, kind(widths), Data((1,), constant=True))
        form("MIRROR_PAD", label, x, kind(widths), mode="SYMMETRIC")
        form("TILE", label, x, kind(i32(2, 2)))
        form("BROADCAST_TO", label, x, kind(i32(2, 3, 4)))
        form("REVERSE_V2", label, x, kind(i32(1)))
        form("EXPAND_DIMS", label, x, kind(i32(-1)))
        form("FILL", label, kind(i32(2, 3)), Data(()))
        form("GATHER", f"{label} table", Data((3, 4), constant=label == "fed"), kind(i32(2, 0)))
    form("RESHAPE", "to a scalar", Data((1,)), i32())
    form("RESHAPE", "of a scalar", Data(()), i32(1, 1))
    form("RESHAPE", "of a constant", Data((3, 4), constant=True), i32(2, 6))
    form("RESHAPE", "by option", x, new_shape=(2, 6))
    form("SQUEEZE", "all", Data((1, 3, 1)))
    form("SHAPE", "to int64", x, out="int64", out_type="INT64")
    form("RANK", "plain", x, out="int32")
    form("TRANSPOSE", "from the back", x, i32(-1, 0))
    form("CONCATENATION", "from the back", x, x, axis=-1)
    form("CONCATENATION", "two scales", x, Data((3, 4), rescaled=True), axis=0)
    form("CONCATENATION", "many", *[x] * 11, axis=0)
    with_activations("CONCATENATION", x, x, axis=0)
    form("PACK", "scalars", Data(()), Data(()), axis=0, values_count=2)
    form("PACK", "from the back", x, x, axis=-1, values_count=2)
    form("SPLIT", "fed", Fed(np.int32(1)), x, num_splits=2, out=("", ""))
    form("SPLIT_V", "rest", x, i32(1, -1), np.int32(-1), num_splits=2, out=("", ""))
    bounds = i32(1, 1), i32(2, 3), i32(1, 1)
    form("STRIDED_SLICE", "back", x, i32(2, -1), i32(0, -(2**31) + 1), i32(-1, -2))
    form("STRIDED_SLICE", "far", x, i32(0, 1), i32(2**31 - 1, 2**31 - 1), i32(2, 1))
    form("STRIDED_SLICE", "short", x, i32(1), i32(3), i32(1))
    for mask in ("begin", "end", "shrink_axis", "new_axis", "ellipsis"):
        form("STRIDED_SLICE", mask, x, *bounds, **{f"{mask}_mask": 1})
    form("STRIDED_SLICE", "offset", x, i32(1, 1), i32(1, 2), i32(1, 1), offset=True)
    form("PADV2", "fed value", x, widths, Data((1,)))
    form("BROADCAST_TO", "scalar", Data(()), i32(2, 3))
    form("REVERSE_V2", "two axes", Data((2, 3, 4)), i32(1, 2))
    form("REVERSE_V2", "apart", Data((2, 3, 4)), i32(0, 2))
    form("REVERSE_V2", "from the back", x, i32(-1))
    form("GATHER", "scalar", x, np.int32(1), axis=-1)
    form("GATHER", "matrix", Data(RANKS[4]), i32((1, 0), (0, 1)), axis=1)
    form("GATHER", "batches", x, i32((1, 0), (3, 1), (2, 2)), axis=1, batch_dims=1)
    form("GATHER_ND", "elements", x, i32((1, 0), (2, 3)))
    form("GATHER_ND", "int64", x, i64((1, 0), (2, 3)))
    form("GATHER_ND", "deep", Data(RANKS[6]), i32([1] * 6))
    form("EMBEDDING_LOOKUP", "plain", Fed(i32(2, 0)), Data((3, 4), constant=True))
    form("SCATTER_ND", "plain", Fed(i32([2], [0])), Data((2, 4)), i32(3, 4))
    form("ONE_HOT", "plain", Fed(i32(2, 0)), np.int32(3), Data(()), Data(()), axis=-1)
    form("ONE_HOT", "int64", Fed(i64(2, 0)), np.int32(3), Data(()), Data(()), axis=0)
    form("BROADCAST_ARGS", "plain", Fed(i32(2, 1)), Fed(i32(3)), out="int32")
    form("MATRIX_DIAG", "plain", x)
    form("MATRIX_SET_DIAG", "plain", x, Data((3,)))
    form("REVERSE_SEQUENCE", "plain", x, Fed(i32(2, 4, 1)), seq_dim=1)
    form("DEPTH_TO_SPACE SPACE_TO_DEPTH", "plain", Data((2, 4, 2, 8)), block_size=2)
    for label, kind in ("plain", np.int32), ("fed", Fed):
        blocks, margins = kind(i32(2, 2)), kind(i32((1, 1), (0, 0)))
        form("SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND", label, Data((4, 4, 2, 3)), blocks, margins)
    form("SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND", "rank 3", Data((4, 4, 3)), i32(2), i32((0, 0)))


_elementwise()
_layers()
_reductions()
_movers()
