"""What the rules about Circle's and TFLite's builtin operators share: names, and kinds of limit."""

from collections.abc import Iterator, Mapping

from nnkit.graph.block_quantization import BlockQuantization
from nnkit.graph.dims import shapes_differ
from nnkit.graph.dtypes import FLOAT32, INT16, INT32, type_name
from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor
from nnkit.support.text import quote, series
from nnkit.targets.target import Finding, Outcome, Target

REFUSES, CRASHES, WRONG = Outcome.REFUSES, Outcome.CRASHES, Outcome.WRONG

ARITHMETIC = "ADD SUB MUL DIV"
COMPARISONS = "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL"
CONVOLUTIONS = "CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV"
LAYERS = f"{CONVOLUTIONS} FULLY_CONNECTED"
POOLS = "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D"
REDUCTIONS = "MEAN SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN"
ALL_REDUCTIONS = f"{REDUCTIONS} REDUCE_ANY REDUCE_ALL"
RESIZES = "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR"

ANY_TYPE = "*"
ALL = range(1 << 16)  # positions of operands
MAX_INT16_TERMS = 1 << 16  # in a sum that int32 always holds

_DATA_POSITION = {
    **dict.fromkeys(("SELECT", "SELECT_V2", "SPLIT", "FILL", "EMBEDDING_LOOKUP", "SCATTER_ND"), 1),
    **dict.fromkeys(("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE", "ONE_HOT", "SPARSE_TO_DENSE"), 2),
}
_FIXED_OUTPUT = {  # the scale and zero point that the int8 kernel's output must have
    "LOGISTIC": (1 / 256, -128),
    "SOFTMAX": (1 / 256, -128),
    "TANH": (1 / 128, 0),
    "L2_NORMALIZATION": (1 / 128, 0),
    "LOG_SOFTMAX": (1 / 16, 127),
}

Kernels = dict[str, set[str]]  # for each operator, its types as `type_label` names them


def data_of(node: Node) -> Tensor:
    """The operand whose type chooses the kernel."""
    return node.operands[_DATA_POSITION.get(node.op, 0)]


def bias_of(layer: Node) -> Tensor | None:
    return layer.input(3 if layer.op == "TRANSPOSE_CONV" else 2)


def activation_of(node: Node) -> str:
    return str(node.attrs.get("fused_activation_function", "NONE"))


def type_label(x: Tensor) -> str:
    """The element type as the tables name it, with `q-` before a quantised one."""
    name = type_name(x.type)
    return f"q-{name}" if x.quant and x.type.itemsize <= 2 and x.type.kind != "f" else name


def type_words(label: str) -> str:
    return label.replace("q-", "quantised ")


def broadcasts(node: Node) -> bool:
    return any(shapes_differ(x.dims, node.operands[0].dims) for x in node.operands)


def has_fixed_output(node: Node) -> bool:
    """Whether the result has the one scale and zero point that its kernel gives, if it has one."""
    y = node.outputs[0]
    if node.op not in _FIXED_OUTPUT or y.quant is None:
        return True
    scale, zero_point = _FIXED_OUTPUT[node.op]
    wanted = {"int8": (scale, zero_point), "uint8": (scale, zero_point + 128)}
    return (*y.quant.scale, *y.quant.zero_point) == wanted.get(y.type.name, (2**-15, 0))


def may_overflow_int32(node: Node) -> bool:
    """Whether it adds up more int16 values than the int32 of LiteRT's kernels surely holds."""
    x, y = data_of(node), node.outputs[0]
    if x.dtype != INT16:
        return False
    if node.op == "AVERAGE_POOL_2D":
        return bool(node.attrs["filter_height"] * node.attrs["filter_width"] > MAX_INT16_TERMS)
    is_sized = node.op in ("MEAN", "SUM") and x.is_static and y.is_static
    return is_sized and x.size > MAX_INT16_TERMS * y.size


def kernel_table(*tables: Mapping[str, str]) -> Kernels:
    """Join tables whose rows each give some operators some types."""
    kernels: Kernels = {}
    for rows in tables:
        for names, types in rows.items():
            for name in names.split():
                kernels.setdefault(name, set()).update(types.split())
    return kernels


def _at(node: Node, positions: range) -> list[Tensor]:
    return [x for x in node.inputs[positions.start : positions.stop] if x]


def missing_operator(node: Node) -> Finding:
    hint = "register a kernel of your own" if node.domain else "replace it with other operators"
    return Finding("is not among the runtime's operators", REFUSES, hint, node)


# Each of the following adds one kind of rule to a target.


def require_kernels(target: Target, kernels: Kernels) -> None:
    """The target has the listed operators alone, each for the listed types."""
    target.kernels.update(kernels)

    @target.rule()
    def has_kernel(node: Node) -> Iterator[Finding]:
        if (types := kernels.get(node.kind)) is None:
            yield missing_operator(node)
        elif ANY_TYPE not in types and (label := type_label(data_of(node))) not in types:
            lacks_scale = f"q-{label}" in types
            hint = f"give it {series(map(type_words, sorted(types)), 'or', most=20)}"
            summary = f"has {type_words(label)} data" + (" with no scale" if lacks_scale else "")
            yield Finding(summary, REFUSES, hint)


def limit_rank(
    target: Target, kinds: str, least: int, most: int, positions: range, outcome: Outcome = REFUSES
) -> None:
    @target.rule(kinds)
    def has_rank(node: Node) -> Iterator[Finding]:
        for x in _at(node, positions):
            if not least <= x.rank <= most:
                wanted = f"{least}" if least == most else f"{least} to {most}"
                summary = f"has {quote(x.name)} at rank {x.rank}"
                yield Finding(summary, outcome, f"give it rank {wanted}")


def limit_result_rank(target: Target, kinds: str, most: int, outcome: Outcome = REFUSES) -> None:
    """The operators' operands and results have at most this rank."""

    @target.rule(kinds)
    def has_rank(node: Node) -> Iterator[Finding]:
        tensors = (*node.operands, *node.outputs)
        if (rank := max((len(x.shape or ()) for x in tensors), default=0)) > most:
            yield Finding(f"works at rank {rank}", outcome, f"reshape to {most} axes or fewer")


def require_int32(target: Target, kinds: str, positions: range, outcome: Outcome = REFUSES) -> None:
    @target.rule(kinds)
    def is_int32(node: Node) -> Iterator[Finding]:
        for x in _at(node, positions):
            if x.type != INT32:
                summary = f"has {quote(x.name)} as {type_name(x.dtype)}"
                yield Finding(summary, outcome, "make it int32")


def require_constant(
    target: Target, kinds: str, positions: range, outcome: Outcome = REFUSES
) -> None:
    @target.rule(kinds)
    def is_constant(node: Node) -> Iterator[Finding]:
        if any(x.constant is None for x in _at(node, positions)):
            summary = "has sizes, axes or other settings that are known only at run time"
            yield Finding(summary, outcome, "make them constants")


def forbid_activations(target: Target, kinds: str, names: str, outcome: Outcome) -> None:
    @target.rule(kinds)
    def takes_activation(node: Node) -> Iterator[Finding]:
        if (name := activation_of(node)) in names.split():
            yield Finding(f"has a fused {name}", outcome, f"add a {name} operator")


def require_one_scale(target: Target, kinds: str, positions: range, outcome: Outcome) -> None:
    """These operands are quantised as the result is."""

    @target.rule(kinds)
    def keeps_scale(node: Node) -> Iterator[Finding]:
        y = node.outputs[0]
        if y.type.itemsize <= 2 and any(x.quant != y.quant for x in _at(node, positions)):
            summary = "changes the scale or the zero point"
            yield Finding(summary, outcome, "change them with QUANTIZE")


def require_int64_bias(target: Target, kinds: str, outcome: Outcome) -> None:
    """With int16 data, these layers take no narrower bias."""

    @target.rule(kinds)
    def has_int64_bias(node: Node) -> Iterator[Finding]:
        if data_of(node).dtype == INT16 and (bias := bias_of(node)) and bias.dtype == INT32:
            yield Finding("has int16 data and an int32 bias", outcome, "make the bias int64")


def forbid_int16_weights(target: Target, kinds: str, outcome: Outcome) -> None:
    @target.rule(kinds)
    def has_narrow_weights(node: Node) -> Iterator[Finding]:
        if node.operands[1].dtype == INT16:
            yield Finding("has int16 weights", outcome, "quantise them to int8")


def require_fixed_output(target: Target, kinds: str, outcome: Outcome) -> None:
    @target.rule(kinds)
    def has_scale(node: Node) -> Iterator[Finding]:
        if not has_fixed_output(node):
            scale, zero_point = _FIXED_OUTPUT[node.op]
            hint = (
                f"for int8 it must have the scale 1/{1 / scale:g} and the zero point {zero_point}"
            )
            yield Finding("has a result with a scale of its own", outcome, hint)


# Rules that several targets have.


def one_scale_on_input(node: Node) -> Iterator[Finding]:
    """For a DEQUANTIZE that takes the first channel's scale for all."""
    x = node.operands[0]
    if x.quant and x.quant.per_channel:
        yield Finding("has a scale for each channel", WRONG, "store the values as floats")


def compares_small_steps(node: Node) -> Iterator[Finding]:
    """For a quantised comparison that takes each scale for a multiplier below 1."""
    if any(x.quant and x.type.itemsize == 1 and x.quant.scale[0] >= 1 for x in node.operands):
        yield Finding("has a scale of 1 or more", CRASHES, "compare in float32")


def has_no_blocks(node: Node) -> Iterator[Finding]:
    if any(isinstance(x.quant, BlockQuantization) for x in node.operands):
        yield Finding("has weights with a scale for each block", WRONG, "store them as float32")


def gives_float32(node: Node) -> Iterator[Finding]:
    if node.outputs[0].type != FLOAT32:
        yield Finding(f"gives {type_name(node.outputs[0].type)}", REFUSES, "make it float32")


def has_bias(node: Node) -> Iterator[Finding]:
    if bias_of(node) is None:
        yield Finding("has no bias", REFUSES, "give it a bias of zeros")


def states_multiplier(node: Node) -> Iterator[Finding]:
    """For a DEPTHWISE_CONV_2D that believes its option, and not its operands' shapes."""
    x, weights = node.operands[:2]
    if node.attrs.get("depth_multiplier", 0) * x.size_at(3) != weights.size_at(3):
        summary = "has a depth_multiplier that does not match its filter"
        yield Finding(summary, WRONG, "set it to the output's channels over the input's")


def plain_strided_slice(node: Node) -> Iterator[Finding]:
    """For a STRIDED_SLICE that knows only the masks for bounds and for dropping axes."""
    for name in ("new_axis_mask", "ellipsis_mask", "offset"):
        if node.attrs.get(name):
            yield Finding(f"has the option {name}", WRONG, "slice without it, and then reshape")
    x, begin = node.operands[:2]
    if begin.size != x.rank:
        yield Finding(f"names {begin.size} of {x.rank} axes", WRONG, "give bounds for each")


def counts_axes_forward(node: Node) -> Iterator[Finding]:
    """For a TRANSPOSE that needs a whole permutation, without negative axes."""
    order = node.input(1)
    if order is None or (not order.size and node.operands[0].rank):
        yield Finding("has no permutation", REFUSES, "list the axes")
    elif any(axis < 0 for axis in order.ints()):
        yield Finding("has a negative axis", REFUSES, "count the axes from the first")
