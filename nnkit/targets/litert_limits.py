"""Forms of operators that have a clear meaning, which nnkit runs and LiteRT refuses or misreads.

Plain `validate` warns of these in any TFLite file. The full targets build on them.
"""

from collections.abc import Iterator

from nnkit.graph.block_quantization import BlockQuantization
from nnkit.graph.dims import differ, shapes_differ
from nnkit.graph.dtypes import FLOAT16, INT8, INT16, UINT8, type_name
from nnkit.graph.model import Node
from nnkit.support.text import listing
from nnkit.targets.builtins import (
    ALL_REDUCTIONS,
    COMPARISONS,
    LAYERS,
    MAX_INT16_TERMS,
    REDUCTIONS,
    REFUSES,
    RESIZES,
    WRONG,
    activation_of,
    bias_of,
    broadcasts,
    data_of,
    limit_rank,
    may_overflow_int32,
    require_int32,
)
from nnkit.targets.target import Finding, Target

LIMITS = Target("litert", "LiteRT", "2.4.1", ("tflite",))

limit_rank(LIMITS, "BATCH_MATMUL", 2, 5, range(2))
limit_rank(LIMITS, "SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND", 3, 4, range(1))
limit_rank(LIMITS, "EMBEDDING_LOOKUP TRANSPOSE_CONV CONV_3D_TRANSPOSE", 1, 1, range(1))
limit_rank(LIMITS, f"{RESIZES} REVERSE_V2", 1, 1, range(1, 2))
limit_rank(LIMITS, "STRIDED_SLICE", 1, 1, range(1, 4))
limit_rank(LIMITS, "DEPTHWISE_CONV_2D", 1, 1, range(2, 3))
limit_rank(LIMITS, "FILL", 0, 0, range(1, 2))
limit_rank(LIMITS, "RANGE", 0, 0, range(3))
limit_rank(LIMITS, "NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5", 0, 0, range(2, 6))


require_int32(LIMITS, f"{ALL_REDUCTIONS} {RESIZES} REVERSE_V2", range(1, 2))
require_int32(LIMITS, "EMBEDDING_LOOKUP TRANSPOSE_CONV", range(1))
require_int32(LIMITS, "STRIDED_SLICE", range(1, 4))


@LIMITS.rule("ADD_N ATAN2 STABLEHLO_ADD STABLEHLO_MULTIPLY STABLEHLO_MAXIMUM STABLEHLO_MINIMUM")
@LIMITS.rule("STABLEHLO_AND STABLEHLO_SHIFT_LEFT")
def _one_shape(node: Node) -> Iterator[Finding]:
    if broadcasts(node):
        yield Finding("broadcasts its inputs", WRONG, "give them one shape with BROADCAST_TO")


@LIMITS.rule("PRELU")
def _keeps_its_shape(node: Node) -> Iterator[Finding]:
    if shapes_differ(node.operands[0].dims, node.outputs[0].dims):
        yield Finding(
            "has an alpha that is larger than its input", REFUSES, "broadcast the input first"
        )


@LIMITS.rule("BROADCAST_TO")
def _broadcasts_one_way(node: Node) -> Iterator[Finding]:
    if shapes_differ(node.outputs[0].dims, wanted := tuple(node.operands[1].ints())):
        yield Finding(
            f"gives more than the shape {listing(wanted)}", REFUSES, "name the whole shape"
        )


@LIMITS.rule("SLICE")
def _slices_every_axis(node: Node) -> Iterator[Finding]:
    x, begin, _ = node.operands
    if begin.size != x.rank:
        yield Finding(
            f"names {begin.size} of {x.rank} axes", REFUSES, "give a start and a size for each"
        )


@LIMITS.rule("TRANSPOSE_CONV CONV_3D_TRANSPOSE")
def _undoes_a_convolution(node: Node) -> Iterator[Finding]:
    """The matching convolution of the output must have the input's size."""
    (_, weights, x), y, options = node.operands[:3], node.outputs[0], node.attrs
    axes, taps = ("hw", weights.sizes[1:3]) if x.rank == 4 else ("dhw", weights.sizes[:3])
    for axis, (name, size) in enumerate(zip(axes, taps, strict=True), 1):
        reach = (size - 1) * options.get(f"dilation_{name}_factor", 1)
        places = y.size_at(axis) - (reach if options["padding"] == "VALID" else 0)
        if differ(x.dims[axis], (places - 1) // options[f"stride_{name}"] + 1):
            summary = f"is to give {listing(y.dims)}, which does not follow from its input's size"
            yield Finding(summary, REFUSES, "correct the output shape, or the strides and padding")
            return


@LIMITS.rule("RFFT2D")
def _powers_of_two(node: Node) -> Iterator[Finding]:
    if any(length.bit_count() != 1 for length in node.operands[1].ints()):
        yield Finding("has a length that is no power of two", REFUSES, "pad the signal to one")


@LIMITS.rule("REVERSE_V2")
def _adjacent_axes(node: Node) -> Iterator[Finding]:
    axes = {axis % node.operands[0].rank for axis in node.operands[1].ints()}
    if axes and max(axes) - min(axes) >= len(axes):
        yield Finding("reverses axes that are not adjacent", REFUSES, "reverse one axis at a time")


@LIMITS.rule("L2_NORMALIZATION FULLY_CONNECTED")
def _takes_its_activation(node: Node) -> Iterator[Finding]:
    name = activation_of(node)
    is_float_layer = node.kind == "FULLY_CONNECTED" and not node.operands[1].quant
    if (is_float_layer and name == "TANH") or (node.kind == "L2_NORMALIZATION" and name != "NONE"):
        yield Finding(f"has a fused {name}", REFUSES, f"add a {name} operator")


@LIMITS.rule(f"ADD SUB MUL RELU RELU6 SOFTMAX LOG SQRT RSQRT BATCH_MATMUL {REDUCTIONS} {LAYERS}")
def _symmetric_int16(node: Node) -> Iterator[Finding]:
    data = [data_of(node)] if node.kind in LAYERS.split() else node.operands
    shifted = [x for x in (*data, *node.outputs) if x.quant and any(x.quant.zero_point)]
    if data[0].dtype == INT16 and any(x.dtype == INT16 for x in shifted):
        yield Finding("has int16 with a zero point", REFUSES, "quantise it symmetrically")


@LIMITS.rule("MEAN SUM AVERAGE_POOL_2D")
def _sums_few_int16(node: Node) -> Iterator[Finding]:
    if may_overflow_int32(node):
        summary = f"adds up over {MAX_INT16_TERMS:,} int16 values, whose sum may overflow"
        yield Finding(summary, WRONG, "sum in two steps, or in float32")


@LIMITS.rule(LAYERS)
def _symmetric_weights(node: Node) -> Iterator[Finding]:
    weights, bias = node.operands[1], bias_of(node)
    quant = weights.quant
    takes_one = node.kind == "FULLY_CONNECTED" and quant and not quant.per_channel
    if quant and any(quant.zero_point) and weights.dtype != UINT8 and not takes_one:
        yield Finding("has signed weights with a zero point", WRONG, "quantise them symmetrically")
    if bias and bias.quant and any(bias.quant.zero_point):
        yield Finding("has a bias with a zero point", WRONG, "quantise it symmetrically")


@LIMITS.rule("REDUCE_MAX REDUCE_MIN SPACE_TO_BATCH_ND CONCATENATION")
def _keeps_its_scale(node: Node) -> Iterator[Finding]:
    y, joins = node.outputs[0], node.kind == "CONCATENATION"
    differs = any(x.quant != y.quant for x in (node.operands if joins else node.operands[:1]))
    if differs and y.type.itemsize <= 2 and (not joins or y.dtype == INT8):
        yield Finding("changes the scale or the zero point", REFUSES, "change them with QUANTIZE")
    elif differs and y.dtype == INT16:  # it copies the integers as they are
        yield Finding("joins int16 tensors of several scales", WRONG, "change them with QUANTIZE")


@LIMITS.rule(
    f"ADD SUB MUL SQUARED_DIFFERENCE ABS RELU RELU6 PRELU MEAN SUM BATCH_MATMUL {COMPARISONS}"
)
def _needs_a_scale(node: Node) -> Iterator[Finding]:
    x, also_int16 = node.operands[0], node.kind in ("RELU", "RELU6", "MEAN", "SUM", "BATCH_MATMUL")
    if x.quant is None and (x.type in (INT8, UINT8) or (also_int16 and x.type == INT16)):
        yield Finding(f"has {type_name(x.dtype)} with no scale", WRONG, "cast it to int32")


@LIMITS.rule("FULLY_CONNECTED EMBEDDING_LOOKUP DEQUANTIZE")
def _blocks_by_size(node: Node) -> Iterator[Finding]:
    weights = node.operands[0 if node.kind == "DEQUANTIZE" else 1]
    if not isinstance(quant := weights.quant, BlockQuantization) or not quant.by_size:
        return
    codes = {"FULLY_CONNECTED": ["int4"], "EMBEDDING_LOOKUP": ["int4", "int2"]}.get(node.kind, [])
    is_regular = weights.rank == 2 and weights.sizes[1] % quant.block_shape[1] == 0
    if weights.type.name not in codes or quant.scales.dtype != FLOAT16 or not is_regular:
        summary = f"has {weights.type_text} weights with {quant}, given by a block_size"
        yield Finding(summary, WRONG, "give the blocks by a block_shape")
