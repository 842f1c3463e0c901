"""Forms of operators that have a clear meaning, which nnkit runs and LiteRT refuses or misreads."""

from collections.abc import Callable, Iterator, Mapping

from nnkit.formats.circle.checks import LAYERS, layer_operands
from nnkit.graph.block_quantization import BlockQuantization
from nnkit.graph.dims import differ, shapes_differ
from nnkit.graph.dtypes import FLOAT16, INT8, INT16, INT32, UINT8, type_name
from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor, Unknown
from nnkit.support.text import listing, quote

Finding = tuple[str, str, str]  # what the operator does, what LiteRT makes of it, and the cure
Limit = Callable[[Node], Iterator[Finding]]

_REFUSED = "LiteRT refuses that"
_REDUCTIONS = "MEAN SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN"
_COMPARISONS = "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL"
_RESIZES = "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR"

_LIMITS: dict[str, list[Limit]] = {}


def beyond_litert(node: Node, types: Mapping[Tensor, Tensor]) -> Iterator[Finding]:
    """List what LiteRT refuses in a node that passed its checks. `types` are as inferred."""

    def inferred(x: Tensor) -> Tensor:
        found = types.get(x, x)
        return Tensor(x.name, found.dtype, found.shape, x.quant, found.constant, kind=found.kind)

    if limits := _LIMITS.get(node.kind):
        inputs, outputs = [x and inferred(x) for x in node.inputs], [*map(inferred, node.outputs)]
        typed = Node(node.op, inputs, outputs, node.attrs, domain=node.domain, origin=node)
        for limit in limits:
            try:
                yield from limit(typed)
            except Unknown:
                continue


def _limit(kinds: str) -> Callable[[Limit], Limit]:
    def register(limit: Limit) -> Limit:
        for kind in kinds.split():
            _LIMITS.setdefault(kind, []).append(limit)
        return limit

    return register


def _limit_ranks(kinds: str, positions: range, least: int, most: int) -> None:
    @_limit(kinds)
    def limit(node: Node) -> Iterator[Finding]:
        for x in node.inputs[positions.start : positions.stop]:
            if x and not least <= x.rank <= most:
                wanted = f"{least}" if least == most else f"{least} to {most}"
                yield f"has {quote(x.name)} at rank {x.rank}", _REFUSED, f"give it rank {wanted}"


_limit_ranks("BATCH_MATMUL", range(2), 2, 5)
_limit_ranks("SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND", range(1), 3, 4)
_limit_ranks("EMBEDDING_LOOKUP TRANSPOSE_CONV CONV_3D_TRANSPOSE", range(1), 1, 1)
_limit_ranks(f"{_RESIZES} REVERSE_V2", range(1, 2), 1, 1)
_limit_ranks("STRIDED_SLICE", range(1, 4), 1, 1)
_limit_ranks("DEPTHWISE_CONV_2D", range(2, 3), 1, 1)
_limit_ranks("FILL", range(1, 2), 0, 0)
_limit_ranks("RANGE", range(3), 0, 0)
_limit_ranks("NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5", range(2, 6), 0, 0)


def _int32_only(kinds: str, positions: range) -> None:
    @_limit(kinds)
    def limit(node: Node) -> Iterator[Finding]:
        for x in node.inputs[positions.start : positions.stop]:
            if x and x.type != INT32:
                yield f"has {quote(x.name)} as {type_name(x.dtype)}", _REFUSED, "make it int32"


_int32_only(f"{_REDUCTIONS} REDUCE_ANY REDUCE_ALL {_RESIZES} REVERSE_V2", range(1, 2))
_int32_only("EMBEDDING_LOOKUP TRANSPOSE_CONV", range(1))
_int32_only("STRIDED_SLICE", range(1, 4))


@_limit("ADD_N ATAN2 STABLEHLO_ADD STABLEHLO_MULTIPLY STABLEHLO_MAXIMUM STABLEHLO_MINIMUM")
@_limit("STABLEHLO_AND STABLEHLO_SHIFT_LEFT")
def _one_shape(node: Node) -> Iterator[Finding]:
    if any(shapes_differ(x.dims, node.operands[0].dims) for x in node.operands):
        yield "broadcasts its inputs", "LiteRT does not", "give them one shape with BROADCAST_TO"


@_limit("PRELU")
def _keeps_its_shape(node: Node) -> Iterator[Finding]:
    if shapes_differ(node.operands[0].dims, node.outputs[0].dims):
        yield "has an alpha that is larger than its input", _REFUSED, "broadcast the input first"


@_limit("BROADCAST_TO")
def _broadcasts_one_way(node: Node) -> Iterator[Finding]:
    if shapes_differ(node.outputs[0].dims, wanted := tuple(node.operands[1].ints())):
        yield f"gives more than the shape {listing(wanted)}", _REFUSED, "name the whole shape"


@_limit("SLICE")
def _slices_every_axis(node: Node) -> Iterator[Finding]:
    x, begin, _ = node.operands
    if begin.size != x.rank:
        yield f"names {begin.size} of {x.rank} axes", _REFUSED, "give a start and a size for each"


@_limit("TRANSPOSE_CONV CONV_3D_TRANSPOSE")
def _undoes_a_convolution(node: Node) -> Iterator[Finding]:
    """The matching convolution of the output must have the input's size."""
    (_, weights, x), y, options = node.operands[:3], node.outputs[0], node.attrs
    axes, taps = ("hw", weights.sizes[1:3]) if x.rank == 4 else ("dhw", weights.sizes[:3])
    for axis, (name, size) in enumerate(zip(axes, taps, strict=True), 1):
        reach = (size - 1) * options.get(f"dilation_{name}_factor", 1)
        places = y.size_at(axis) - (reach if options["padding"] == "VALID" else 0)
        if differ(x.dims[axis], (places - 1) // options[f"stride_{name}"] + 1):
            summary = f"is to give {listing(y.dims)}, which does not follow from its input's size"
            yield summary, _REFUSED, "correct the output shape, or the strides and padding"
            return


@_limit("RFFT2D")
def _powers_of_two(node: Node) -> Iterator[Finding]:
    if any(length.bit_count() != 1 for length in node.operands[1].ints()):
        yield "has a length that is no power of two", _REFUSED, "pad the signal to one"


@_limit("REVERSE_V2")
def _adjacent_axes(node: Node) -> Iterator[Finding]:
    axes = {axis % node.operands[0].rank for axis in node.operands[1].ints()}
    if axes and max(axes) - min(axes) >= len(axes):
        yield "reverses axes that are not adjacent", _REFUSED, "reverse one axis at a time"


@_limit("L2_NORMALIZATION FULLY_CONNECTED")
def _takes_its_activation(node: Node) -> Iterator[Finding]:
    name = node.attrs.get("fused_activation_function", "NONE")
    is_float_layer = node.kind == "FULLY_CONNECTED" and not node.operands[1].quant
    if (is_float_layer and name == "TANH") or (node.kind == "L2_NORMALIZATION" and name != "NONE"):
        yield f"has a fused {name}", _REFUSED, f"add a {name} operator"


@_limit(f"ADD SUB MUL RELU RELU6 SOFTMAX LOG SQRT RSQRT BATCH_MATMUL {_REDUCTIONS} {LAYERS}")
def _symmetric_int16(node: Node) -> Iterator[Finding]:
    data = layer_operands(node)[:1] if node.kind in LAYERS.split() else node.operands
    shifted = [x for x in (*data, *node.outputs) if x.quant and any(x.quant.zero_point)]
    if data[0].dtype == INT16 and any(x.dtype == INT16 for x in shifted):
        yield "has int16 with a zero point", _REFUSED, "quantise it symmetrically"


@_limit(LAYERS)
def _symmetric_weights(node: Node) -> Iterator[Finding]:
    _, weights, bias = layer_operands(node)
    quant = weights.quant
    takes_one = node.kind == "FULLY_CONNECTED" and quant and not quant.per_channel
    if quant and any(quant.zero_point) and weights.dtype != UINT8 and not takes_one:
        detail = "LiteRT refuses that, or takes it for 0"
        yield "has signed weights with a zero point", detail, "quantise them symmetrically"
    if bias and bias.quant and any(bias.quant.zero_point):
        detail = "LiteRT refuses that or, like nnkit, takes it for 0"
        yield "has a bias with a zero point", detail, "quantise it symmetrically"


@_limit("REDUCE_MAX REDUCE_MIN SPACE_TO_BATCH_ND CONCATENATION")
def _keeps_its_scale(node: Node) -> Iterator[Finding]:
    y, joins = node.outputs[0], node.kind == "CONCATENATION"
    differs = any(x.quant != y.quant for x in (node.operands if joins else node.operands[:1]))
    if differs and y.type.itemsize <= 2 and (not joins or y.dtype == INT8):
        yield "changes the scale or the zero point", _REFUSED, "change them with QUANTIZE"


@_limit(f"ADD SUB MUL SQUARED_DIFFERENCE ABS RELU RELU6 PRELU MEAN SUM BATCH_MATMUL {_COMPARISONS}")
def _needs_a_scale(node: Node) -> Iterator[Finding]:
    x, also_int16 = node.operands[0], node.kind in ("RELU", "RELU6", "MEAN", "SUM", "BATCH_MATMUL")
    if x.quant is None and (x.type in (INT8, UINT8) or (also_int16 and x.type == INT16)):
        detail = "LiteRT takes the scale for 0, and fails or gives other numbers"
        yield f"has {type_name(x.dtype)} with no scale", detail, "cast it to int32"


@_limit("FULLY_CONNECTED EMBEDDING_LOOKUP DEQUANTIZE")
def _blocks_by_size(node: Node) -> Iterator[Finding]:
    weights = node.operands[0 if node.kind == "DEQUANTIZE" else 1]
    if not isinstance(quant := weights.quant, BlockQuantization) or not quant.by_size:
        return
    codes = {"FULLY_CONNECTED": ["int4"], "EMBEDDING_LOOKUP": ["int4", "int2"]}.get(node.kind, [])
    is_regular = weights.rank == 2 and weights.sizes[1] % quant.block_shape[1] == 0
    if weights.type.name not in codes or quant.scales.dtype != FLOAT16 or not is_regular:
        summary = f"has {weights.type_text} weights with {quant}, given by a block_size"
        yield summary, "LiteRT refuses or misreads that", "give the blocks by a block_shape"
