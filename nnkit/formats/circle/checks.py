"""What Circle asks of an operator's tensors, beyond what its core form does.

The core rules see a quantised tensor as the real numbers that it stands for. These see how it is
stored.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence

from nnkit.graph.dtypes import is_float, type_name
from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import at_least, has_rank
from nnkit.support.errors import RuleError
from nnkit.support.text import quote, series

Check = Callable[[Node, Mapping[Tensor, Tensor]], None]

BIAS_SCALE_TOLERANCE = 0.02  # of the output's scale, which is LiteRT's bound
BIAS_SCALE_SLACK = 0.01  # of the right scale; a bias that is further off is odd

_CHECKS: dict[str, list[Check]] = {}


def check_node(node: Node, types: Mapping[Tensor, Tensor]) -> None:
    for check in _CHECKS.get(node.kind, ()):
        check(node, types)


def _rule(kinds: str) -> Callable[[Check], Check]:
    def register(check: Check) -> Check:
        for kind in kinds.split():
            _CHECKS.setdefault(kind, []).append(check)
        return check

    return register


def _require_one_type(tensors: Sequence[Tensor]) -> None:
    for other in tensors[1:]:
        if other.dtype is not None and type_name(other.dtype) != type_name(tensors[0].dtype):
            first, second = (
                f"{quote(x.name)} is {type_name(x.dtype)}" for x in (tensors[0], other)
            )
            detail = f"{first} and {second}; they must be of one type"
            raise RuleError("type", "mixes types", detail, "convert one with CAST or QUANTIZE")


@_rule("ADD SUB DIV POW MAXIMUM MINIMUM SQUARED_DIFFERENCE FLOOR_DIV FLOOR_MOD PRELU ADD_N")
@_rule("CONCATENATION PACK")
def _all_of_one_type(node: Node, types: Mapping[Tensor, Tensor]) -> None:
    _require_one_type([*node.operands, *node.outputs])


@_rule("MUL")
def _mul_types(node: Node, types: Mapping[Tensor, Tensor]) -> None:
    """MUL's tensors have one type, but a quantised one of int16 may narrow to 8 bits."""
    narrows = type_name(node.operands[0].dtype) == "int16" and node.outputs[0].quant
    _require_one_type([*node.operands, *(() if narrows else node.outputs)])


@_rule("EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL")
def _operands_of_one_type(node: Node, types: Mapping[Tensor, Tensor]) -> None:
    _require_one_type(node.operands)


@_rule("RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1 LEAKY_RELU ELU GELU HARD_SWISH LOGISTIC TANH ABS EXP")
@_rule("LOG SQRT RSQRT LOG_SOFTMAX L2_NORMALIZATION AVERAGE_POOL_2D MAX_POOL_2D MEAN SUM")
@_rule("REDUCE_MAX REDUCE_MIN REDUCE_PROD RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR")
@_rule("CONV_2D DEPTHWISE_CONV_2D")
def _keeps_its_type(node: Node, types: Mapping[Tensor, Tensor]) -> None:
    _require_one_type([node.operands[0], *node.outputs])


@_rule("REDUCE_ANY REDUCE_ALL")
def _takes_booleans(node: Node, types: Mapping[Tensor, Tensor]) -> None:
    if (found := type_name(node.operands[0].dtype)) != "bool":
        raise RuleError("type", "has an input of the wrong type", f"it is {found}; it must be bool")


@_rule("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR")
def _takes_an_image(node: Node, types: Mapping[Tensor, Tensor]) -> None:
    if (x := types.get(node.operands[0], node.operands[0])).shape is not None:
        has_rank(x, "the input", 4, 4)


@_rule("PAD PADV2 MIRROR_PAD")
def _pads_outward(node: Node, types: Mapping[Tensor, Tensor]) -> None:
    if node.operands[1].constant is not None:
        at_least("paddings", node.operands[1].ints(), 0, "operand-value")


@_rule("MIRROR_PAD")
def _mirrors_within_its_input(node: Node, types: Mapping[Tensor, Tensor]) -> None:
    x, paddings = (types.get(operand, operand) for operand in node.operands)
    if x.shape is None or paddings.constant is None:
        return
    mode, widths = node.attrs.get("mode", "REFLECT"), paddings.ints()
    unmirrored = 1 if mode == "REFLECT" else 0  # the element on the edge
    widest = map(max, widths[::2], widths[1::2])
    for axis, (size, width) in enumerate(zip(x.shape, widest, strict=False)):
        if isinstance(size, int) and width > (limit := max(size - unmirrored, 0)):
            detail = f"axis {axis} has {size} elements, so {mode} can add {limit}, and not {width}"
            hint = "pad by less, or in several steps"
            raise RuleError("operand-value", "mirrors more than its input has", detail, hint)


@_rule("PACK")
def _one_quantization(node: Node, types: Mapping[Tensor, Tensor]) -> None:
    """PACK's tensors share a scale, but for wide integers, which are sizes and indices."""
    first, *others = *node.operands, *node.outputs
    if first.dtype is not None and first.dtype.itemsize > 2:
        return
    if other := next((x for x in others if x.quant != first.quant), None):
        detail = series(f"{quote(x.name)} has {x.quant or 'no scale'}" for x in (first, other))
        hint = "bring them to one scale and zero point with QUANTIZE"
        raise RuleError(
            "quantization", "joins tensors that are quantised differently", detail, hint
        )


def layer_operands(node: Node) -> tuple[Tensor, Tensor, Tensor | None]:
    """A convolution's or FULLY_CONNECTED's input, weights and bias."""
    x, weights, bias = node.input(0), node.input(1), node.input(2)
    if node.kind == "TRANSPOSE_CONV":
        x, bias = bias, node.input(3)
    assert x is not None and weights is not None
    return x, weights, bias


LAYERS = "CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV FULLY_CONNECTED"


def bias_scales(node: Node) -> Iterator[tuple[float, float]]:
    """For each channel of a quantised layer: its bias's scale, and what that has to be."""
    x, weights, bias = layer_operands(node)
    if x.quant and weights.quant and weights.quant.scale and bias and bias.quant:
        found, each = bias.quant.scale, weights.quant.scale
        for channel in range(max(len(found), len(each))):
            yield found[channel % len(found)], x.quant.scale[0] * each[channel % len(each)]


def _checks_its_bias(node: Node, x: Tensor, weights: Tensor) -> bool:
    """Whether LiteRT's kernel looks at the bias's scale. Those that scale by channel do not."""
    if node.kind == "FULLY_CONNECTED":
        return not (weights.quant and weights.quant.per_channel)
    return type_name(x.dtype) == "uint8"


@_rule(LAYERS)
def _quantized_layer(node: Node, types: Mapping[Tensor, Tensor]) -> None:
    (x, weights, bias), y = layer_operands(node), node.outputs[0]
    axis = 3 if node.kind == "DEPTHWISE_CONV_2D" else 0
    if weights.quant and weights.quant.per_channel and weights.quant.axis != axis:
        detail = f"its scales lie along axis {weights.quant.axis}; they must lie along axis {axis}"
        raise RuleError("quantization", "has weights that are not quantised by output", detail)
    if not (x.quant and y.quant):
        return
    if x.quant.per_channel or y.quant.per_channel:
        raise RuleError("quantization", "has a scale for each channel on its input or output")
    if weights.dtype is not None and is_float(weights.dtype):
        raise RuleError("type", "has float weights for a quantised input")
    if bias is not None and type_name(bias.dtype) not in ("int32", "int64"):
        detail = f"it is {type_name(bias.dtype)}; for a quantised input it must be int32 or int64"
        raise RuleError("type", "has a bias of the wrong type", detail)
    if not _checks_its_bias(node, x, weights):
        return
    for found, wanted in bias_scales(node):
        if abs(found - wanted) > BIAS_SCALE_TOLERANCE * y.quant.scale[0]:
            detail = f"it is {found:.6g}, and the input's scale times the weights' is {wanted:.6g}"
            raise RuleError(
                "quantization",
                "has a bias with the wrong scale",
                detail,
                "quantise the model again",
            )
