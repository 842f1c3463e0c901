"""What TensorFlow Lite Micro's reference kernels take from the arena, with 64-bit pointers."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from flatbuffers import flexbuffers

from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor

DETECTION = "custom.TFLite_Detection_PostProcess"


class Kernel(NamedTuple):
    options: int  # the bytes of its parsed options
    state: int  # the bytes that it allocates when it is initialised
    # The tensors that it opens while it is prepared, each time at a cost: "i0" is the first input,
    # "o0" the first output, and "i*" every input.
    opens: str


KERNELS = {
    kind: Kernel(options, state, opens)
    for kinds, options, state, opens in (
        ("FLOOR LOGICAL_AND LOGICAL_OR MAXIMUM MINIMUM NEG", 0, 0, ""),
        ("CEIL COS EXP LOG LOGICAL_NOT ROUND SIN SQRT SQUARE", 0, 0, "i0 o0"),
        ("BATCH_TO_SPACE_ND LOG_SOFTMAX", 0, 0, "i0 o0"),
        ("ADD_N BROADCAST_ARGS BROADCAST_TO DYNAMIC_UPDATE_SLICE EXPAND_DIMS", 0, 0, "i* o0"),
        ("FILL FLOOR_DIV FLOOR_MOD GATHER_ND REVERSE_V2 TRANSPOSE ZEROS_LIKE", 0, 0, "i* o0"),
        ("EMBEDDING_LOOKUP SLICE", 0, 0, "i* o0"),
        ("ABS RELU RSQRT", 0, 28, "i0 o0"),
        ("ADD", 8, 60, "i* o0"),
        ("ARG_MAX ARG_MIN SHAPE", 4, 0, ""),
        ("ASSIGN_VARIABLE", 0, 4, "i1"),
        ("AVERAGE_POOL_2D MAX_POOL_2D", 40, 32, "i0 o0"),
        ("BATCH_MATMUL", 3, 32, "i* o0"),
        ("CALL_ONCE", 4, 8, ""),
        ("CAST", 8, 0, "i0 o0"),
        ("CONCATENATION", 8, 80, "i0 i* o0"),
        ("CONV_2D DEPTHWISE_CONV_2D", 28, 80, "i0 i1 o0 i* o0"),
        ("CUMSUM", 2, 0, "i* o0"),
        ("DEPTH_TO_SPACE SPACE_TO_DEPTH", 4, 0, "i0 o0"),
        ("DEQUANTIZE QUANTIZE", 0, 32, "i0 o0"),
        ("DIV", 4, 28, "i* o0"),
        ("ELU", 0, 256, "i0 o0"),
        ("EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL NOT_EQUAL", 0, 32, "i*"),
        ("FULLY_CONNECTED", 32, 72, "i* o0"),
        ("GATHER", 8, 0, "i* o0"),
        ("HARD_SWISH", 0, 20, "i0 o0"),
        ("IF", 8, 8, "i0"),
        ("L2_NORMALIZATION", 4, 4, "i0 o0"),
        ("L2_POOL_2D", 40, 0, "i0 o0"),
        ("LEAKY_RELU", 4, 24, "i0 o0"),
        ("LOGISTIC", 0, 16, "i0 o0"),
        ("MEAN REDUCE_ALL REDUCE_MAX REDUCE_MIN SUM", 1, 44, "i* o0 i*"),
        ("MIRROR_PAD", 4, 20, "i* o0"),
        ("MUL", 4, 36, "i* o0"),
        ("PACK UNPACK", 8, 0, ""),
        ("PAD PADV2", 0, 56, "i* o0"),
        ("PRELU", 0, 28, "i* o0"),
        ("READ_VARIABLE", 0, 0, "i0"),
        ("RELU6", 0, 8, "i0"),
        ("RESHAPE SQUEEZE", 36, 0, "i0 o0"),
        ("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", 2, 0, "i* o0"),
        ("SELECT_V2", 0, 1, "i* o0"),
        ("SOFTMAX", 4, 80, "i0 o0"),
        ("SPACE_TO_BATCH_ND", 0, 4, "i0 o0"),
        ("SPLIT", 4, 0, "i0"),
        ("SPLIT_V", 4, 0, "i2"),
        ("SQUARED_DIFFERENCE", 0, 112, "i* o0"),
        ("STRIDED_SLICE", 24, 84, "i* o0"),
        ("SUB", 8, 52, "i* o0"),
        ("SVDF", 12, 36, "i* o0"),
        ("TANH", 0, 16, "i0 i0 o0"),
        ("TRANSPOSE_CONV", 20, 88, "i1 i2 o0"),
        ("UNIDIRECTIONAL_SEQUENCE_LSTM", 16, 688, "i* o0"),
        ("VAR_HANDLE", 16, 4, ""),
        ("WHILE", 8, 8, ""),
        ("custom.CIRCULAR_BUFFER", 0, 8, "i0 o0"),
        (DETECTION, 0, 112, "i*"),
    )
    for kind in kinds.split()
}
_OPTIONS_WITH_POINTERS = ("FULLY_CONNECTED", "VAR_HANDLE")


def options_alignment(kind: str) -> int:
    if kind in _OPTIONS_WITH_POINTERS:
        return 8
    return 4 if KERNELS[kind].options >= 4 else 1


class Needs(NamedTuple):
    """What preparing one operator allocates."""

    persistent: Sequence[int] = ()  # the sizes of buffers that last
    scratch: Sequence[int] = ()  # of those that the planner shares with activations
    opens: str = ""  # besides those of its `Kernel`


_NEEDS: dict[str, Callable[[Node], Needs]] = {}


def needs_of(node: Node) -> Needs:
    return _NEEDS[node.kind](node) if node.kind in _NEEDS else Needs()


def opened_tensors(node: Node, opens: str) -> list[Tensor]:
    found: list[Tensor | None] = []
    for word in opens.split():
        side, position = word[0], word[1:]
        tensors = node.inputs if side == "i" else node.outputs
        found += tensors if position == "*" else tensors[int(position) :][:1]
    return [*filter(None, found)]


def tensor_bytes(x: Tensor) -> int:
    """What a tensor takes in the arena, where even 4-bit numbers have a byte each."""
    return x.size * (4 if x.dtype is None else x.dtype.itemsize)  # a resource is an int32


def int_array_bytes(length: int) -> int:
    """The size of a TfLiteIntArray."""
    return 4 + 4 * length


def _needs(kinds: str) -> Callable[[Callable[[Node], Needs]], Callable[[Node], Needs]]:
    def register(rule: Callable[[Node], Needs]) -> Callable[[Node], Needs]:
        _NEEDS.update(dict.fromkeys(kinds.split(), rule))
        return rule

    return register


def _is(x: Tensor | None, *types: str) -> bool:
    return x is not None and x.dtype is not None and x.dtype.name in types


def _is_quantized(x: Tensor) -> bool:
    return _is(x, "int8", "int16")


def _multipliers(channels: int) -> list[int]:
    """An int32 multiplier and a shift for each channel."""
    return [4 * channels] * 2


def _unpacked(weights: Tensor) -> list[int]:
    return [weights.size] if _is(weights, "int4") else []


@_needs("CONV_2D DEPTHWISE_CONV_2D")
def _convolution(node: Node) -> Needs:
    weights = node.operands[1]
    channels = weights.sizes[0 if node.kind == "CONV_2D" else -1]
    return Needs(_multipliers(channels), _unpacked(weights))


@_needs("FULLY_CONNECTED")
def _fully_connected(node: Node) -> Needs:
    weights = node.operands[1]
    channels = len(weights.quant.scale) if weights.quant else 1
    return Needs(_multipliers(channels) if channels > 1 else [], _unpacked(weights))


@_needs("TRANSPOSE_CONV")
def _transpose_conv(node: Node) -> Needs:
    _, weights, x, *bias = node.operands
    multipliers = _multipliers(weights.sizes[0])
    if not _is_quantized(x):
        return Needs(multipliers)
    sums = node.outputs[0].size * (4 if _is(x, "int8") else 8)
    widened = [8 * b.size for b in bias if _is(b, "int16")]
    return Needs(multipliers, [sums, *widened], "i1 i2 i3 o0")


@_needs("BATCH_MATMUL")
def _batch_matmul(node: Node) -> Needs:
    """Its kernel wants the right operand transposed, and keeps each transposed copy for good."""
    left, right = node.operands
    copied = [left] if node.attrs.get("adjoint_lhs") else []
    copied += [] if node.attrs.get("adjoint_rhs") else [right]
    sizes = [28] if _is_quantized(left) else []
    for x in copied:
        sizes += [24, int_array_bytes(x.rank), tensor_bytes(x)]
    return Needs([*sizes, int_array_bytes(node.outputs[0].rank)])


@_needs("DEPTH_TO_SPACE GATHER GATHER_ND L2_POOL_2D SPACE_TO_DEPTH")
def _writable_shape(node: Node) -> Needs:
    return Needs([int_array_bytes(node.outputs[0].rank)])


@_needs("EMBEDDING_LOOKUP")
def _embedding_lookup(node: Node) -> Needs:
    return Needs([int_array_bytes(node.outputs[0].rank), 16])


@_needs("ADD_N")
def _add_n(node: Node) -> Needs:
    return Needs([40] if _is_quantized(node.outputs[0]) else [], [8 * len(node.inputs)])


@_needs("SOFTMAX")
def _softmax(node: Node) -> Needs:
    """In int16 it has two tables of 513 entries."""
    return Needs([2 * 513] * 2 if _is(node.inputs[0], "int16") else [])


@_needs("MEAN REDUCE_ALL REDUCE_MAX REDUCE_MIN SUM")
def _reduction(node: Node) -> Needs:
    x, axes = node.operands
    sums = [4 * node.outputs[0].size] if node.kind in ("MEAN", "SUM") and _is_quantized(x) else []
    return Needs([], [*sums, 4 * x.rank, 4 * axes.size], "o0" if _is(x, "int8") else "")


@_needs("MIRROR_PAD")
def _mirror_pad(node: Node) -> Needs:
    return Needs([], [4 * node.outputs[0].rank, 4 * node.operands[0].rank])


@_needs("SVDF")
def _svdf(node: Node) -> Needs:
    x, features = node.operands[:2]
    sums = [4 * node.outputs[0].size] if _is_quantized(x) else []
    return Needs([], [4 * x.sizes[0] * features.sizes[0], *sums])


@_needs("UNIDIRECTIONAL_SEQUENCE_LSTM")
def _lstm(node: Node) -> Needs:
    cell = node.input(19)
    return Needs([], [tensor_bytes(cell)] * 4 if cell else [])


@_needs(DETECTION)
def _detection(node: Node) -> Needs:
    options = flexbuffers.Loads(node.attrs["custom_options"])
    most, classes = int(options["max_detections"]), int(options["num_classes"])
    boxes, scores = node.operands[0].sizes[1], node.operands[1].size
    words_per_box = [1, 1, most, most, 1, most, max(classes, most), min(boxes, most)]
    return Needs([], [boxes, 16 * boxes, 4 * scores, *(4 * boxes * n for n in words_per_box)])
