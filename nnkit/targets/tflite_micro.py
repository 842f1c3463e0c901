"""TensorFlow Lite Micro with its reference kernels, all of them registered."""

from collections.abc import Iterator

import numpy as np

from nnkit.graph.dtypes import FLOAT32, INT32, type_name
from nnkit.graph.model import Model, Node
from nnkit.targets import builtins as rules
from nnkit.targets.builtins import (
    ALL,
    ANY_TYPE,
    ARITHMETIC,
    COMPARISONS,
    CRASHES,
    LAYERS,
    POOLS,
    REFUSES,
    RESIZES,
    WRONG,
    type_label,
    type_words,
)
from nnkit.targets.litert_limits import LIMITS
from nnkit.targets.micro import npu
from nnkit.targets.target import Finding, Target, Types

TARGET = Target(
    "tflite-micro",
    "TensorFlow Lite Micro",
    "0.dev20261023182759",
    ("tflite",),
    resizes=False,
    grows_in_loops=False,
)
MAX_JOINED = 10  # inputs of CONCATENATION

_BYTES = "float32 int8 q-int8"
_SHORTS = f"{_BYTES} int16 q-int16"
_CAST_TYPES = "float32 bool int8 int16 int32 uint32"
_SIGNALS = """Delay Energy FftAutoScale FilterBank FilterBankLog FilterBankSpectralSubtraction
    FilterBankSquareRoot Framer Irfft OverlapAdd PCAN Rfft Stacker Window"""

KERNELS = {
    "NEG SIN COS EXP FLOOR CEIL ROUND SQUARE LOG SQRT FLOOR_DIV FLOOR_MOD L2_POOL_2D": "float32",
    "ADD_N CUMSUM ELU HARD_SWISH LOG_SOFTMAX L2_NORMALIZATION PRELU SVDF": "float32 q-int8",
    "ABS RELU RELU6 LOGISTIC TANH RSQRT LEAKY_RELU SOFTMAX SUM MEAN": "float32 q-int8 q-int16",
    f"{LAYERS} BATCH_MATMUL UNIDIRECTIONAL_SEQUENCE_LSTM": "float32 q-int8 q-int16",
    "ADD SUB MUL SQUARED_DIFFERENCE": "float32 int32 q-int8 q-int16",
    "DIV": "float32 int32 q-int8",
    COMPARISONS: "float32 int32 int64 q-int8",
    "EQUAL NOT_EQUAL LOGICAL_NOT LOGICAL_AND LOGICAL_OR REDUCE_ALL": "bool",
    "ZEROS_LIKE": "float32 int8 int32 int64",
    "CAST": f"{_CAST_TYPES} q-int8 q-int16",
    "QUANTIZE": "float32 q-int8 q-uint8 q-int16 int32",
    "DEQUANTIZE": "q-int8 q-uint8 q-int16",
    "RESIZE_BILINEAR REDUCE_MAX REDUCE_MIN ARG_MAX ARG_MIN MIRROR_PAD GATHER GATHER_ND": _BYTES,
    "EMBEDDING_LOOKUP DEPTH_TO_SPACE SPACE_TO_DEPTH SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND": _BYTES,
    "FILL": f"{_BYTES} int32",
    "SELECT_V2 MAX_POOL_2D AVERAGE_POOL_2D RESIZE_NEAREST_NEIGHBOR TRANSPOSE EXPAND_DIMS": _SHORTS,
    "UNPACK SPLIT SPLIT_V PAD PADV2 DYNAMIC_UPDATE_SLICE": f"{_SHORTS} int32",
    "SLICE STRIDED_SLICE": f"{_SHORTS} int32 bool",
    "MAXIMUM MINIMUM PACK": f"{_SHORTS} int32 int64",
    "CONCATENATION": f"{_SHORTS} int32 int64 bool",
    "REVERSE_V2": f"{_SHORTS} int32 int64 bool uint8 q-uint8",
    "RESHAPE SQUEEZE SHAPE BROADCAST_TO BROADCAST_ARGS": ANY_TYPE,
    "IF WHILE CALL_ONCE VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE": ANY_TYPE,
    "custom.TFLite_Detection_PostProcess custom.CIRCULAR_BUFFER custom.TFLM_DECODE": ANY_TYPE,
    " ".join(f"custom.Signal{name}" for name in _SIGNALS.split()): ANY_TYPE,
}
_LSTM_EXTRAS = {  # by the positions of their operands
    "peepholes": range(9, 12),
    "a projection": range(16, 18),
    "layer normalisation": range(20, 24),
}
_QUANTIZES_TO = {
    "float32": "int8 int16",
    "q-int8": "int8 uint8 int16 int32",
    "q-uint8": "int8",
    "q-int16": "int8 int16 int32",
    "int32": "int8 int16",
}

rules.require_kernels(TARGET, rules.kernel_table(KERNELS))
TARGET.include(LIMITS)
rules.limit_result_rank(TARGET, "L2_NORMALIZATION", 4)
rules.limit_rank(TARGET, "STRIDED_SLICE", 0, 4, range(1))
rules.limit_result_rank(TARGET, "PRELU", 4, CRASHES)
rules.limit_result_rank(TARGET, "TRANSPOSE PAD PADV2 BROADCAST_TO", 5)
rules.limit_result_rank(TARGET, "SLICE", 5, CRASHES)
rules.limit_result_rank(TARGET, "CONCATENATION REVERSE_V2 DYNAMIC_UPDATE_SLICE SQUEEZE", 6)
rules.require_int32(TARGET, "ARG_MAX ARG_MIN PAD PADV2 GATHER GATHER_ND EXPAND_DIMS", range(1, 2))
rules.require_constant(TARGET, f"{RESIZES} TRANSPOSE PAD PADV2 BROADCAST_TO", range(1, 2))
rules.require_constant(TARGET, "EXPAND_DIMS STRIDED_SLICE", range(1, 4))
rules.require_constant(TARGET, "SPLIT FILL", range(1))
rules.require_constant(TARGET, "SPLIT_V", range(2, 3))
rules.forbid_activations(TARGET, f"{ARITHMETIC} {LAYERS} {POOLS}", "TANH SIGN_BIT", WRONG)
rules.forbid_activations(TARGET, "CONCATENATION", "RELU RELU6 RELU_N1_TO_1 TANH", REFUSES)
rules.require_one_scale(TARGET, "MAX_POOL_2D AVERAGE_POOL_2D", ALL, REFUSES)
rules.require_one_scale(TARGET, "RELU6", ALL, WRONG)
rules.require_fixed_output(TARGET, "LOGISTIC", REFUSES)
rules.require_fixed_output(TARGET, "TANH", WRONG)
rules.require_int64_bias(TARGET, "DEPTHWISE_CONV_2D TRANSPOSE_CONV", WRONG)
rules.forbid_int16_weights(TARGET, "CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED", REFUSES)
rules.forbid_int16_weights(TARGET, "TRANSPOSE_CONV", WRONG)
TARGET.rule()(rules.has_no_blocks)
TARGET.rule(COMPARISONS)(rules.compares_small_steps)
TARGET.rule("DEQUANTIZE")(rules.gives_float32)
TARGET.rule("DEQUANTIZE")(rules.one_scale_on_input)
TARGET.rule("DEPTHWISE_CONV_2D")(rules.states_multiplier)
TARGET.rule("STRIDED_SLICE")(rules.plain_strided_slice)
TARGET.rule("TRANSPOSE")(rules.counts_axes_forward)


@TARGET.rule()
def _has_fixed_sizes(node: Node) -> Iterator[Finding]:
    """Memory is planned from the shapes in the file, and no kernel resizes its result."""
    if any(y.shape is not None and not y.is_static for y in node.outputs):
        hint = "fix the sizes, and make the operands that decide them constants"
        yield Finding("has a result with no fixed size", WRONG, hint)
    elif any(0 in (y.shape or ()) for y in node.outputs):
        yield Finding("has an empty result", REFUSES, "remove it")


@TARGET.doubt("ADD")
def _may_clamp_infinity(node: Node) -> bool:
    """Even without an activation, a sum is clamped to the finite numbers."""
    return node.outputs[0].dtype == FLOAT32


@TARGET.doubt("EQUAL")
def _looks_for_infinity(node: Node) -> bool:
    """REDUCE_MAX and REDUCE_MIN start from the last finite number, so they never give this."""
    floats = (x.data for x in node.operands if x.constant is not None and x.dtype == FLOAT32)
    return any(np.isinf(values).any() for values in floats)


for _kind, _test in npu.LEFT_TO_THE_CPU.items():
    TARGET.doubt(_kind)(_test)


@TARGET.rule("SVDF")
def _has_bias(node: Node) -> Iterator[Finding]:
    if node.input(3) is None:
        yield Finding("has no bias", CRASHES, "give it a bias of zeros")


@TARGET.rule("UNIDIRECTIONAL_SEQUENCE_LSTM")
def _is_plain_lstm(node: Node) -> Iterator[Finding]:
    hint = "write the layer with simpler operators"
    if node.input(1) is None:
        yield Finding("has coupled input and forget gates", REFUSES, hint)
    for name, positions in _LSTM_EXTRAS.items():
        if any(node.input(position) for position in positions):
            yield Finding(f"has {name}", REFUSES, hint)
    if len(node.inputs) != 24:
        yield Finding(f"lists {len(node.inputs)} operands", REFUSES, "list all 24")


@TARGET.rule("CAST")
def _casts_to(node: Node) -> Iterator[Finding]:
    if (to := type_name(node.outputs[0].type)) not in _CAST_TYPES.split():
        yield Finding(f"gives {to}", REFUSES, "use float32 or int32")


@TARGET.rule("QUANTIZE")
def _quantizes_to(node: Node) -> Iterator[Finding]:
    x, y = type_label(node.operands[0]), node.outputs[0]
    if x in _QUANTIZES_TO and y.type.name not in _QUANTIZES_TO[x].split():
        yield Finding(f"converts {type_words(x)} to {y.type.name}", REFUSES, "go by way of int8")
    if y.quant and y.quant.per_channel:
        yield Finding("has a scale for each channel", WRONG, "use one scale")


@TARGET.rule("ARG_MAX ARG_MIN SHAPE")
def _gives_int32(node: Node) -> Iterator[Finding]:
    if node.outputs[0].type != INT32:
        yield Finding(f"gives {type_name(node.outputs[0].type)}", REFUSES, "make it int32")


@TARGET.rule(f"{LAYERS} BATCH_MATMUL SVDF UNIDIRECTIONAL_SEQUENCE_LSTM")
def _is_not_hybrid(node: Node) -> Iterator[Finding]:
    if rules.data_of(node).type == FLOAT32 and any(x.type.itemsize < 4 for x in node.operands):
        hint = "quantise the whole model, or store the weights as float32"
        yield Finding("has float data and narrower weights", REFUSES, hint)


@TARGET.rule("BATCH_MATMUL")
def _multiplies_one_type(node: Node) -> Iterator[Finding]:
    left, right = node.operands
    if left.quant and left.type != right.type:
        yield Finding("has operands of two types", REFUSES, "quantise both to one type")


@TARGET.rule("ADD")
def _clamps_integers(node: Node) -> Iterator[Finding]:
    if node.operands[0].type == INT32 and (name := rules.activation_of(node)) != "NONE":
        yield Finding(f"has int32 data and a fused {name}", WRONG, "use MAXIMUM and MINIMUM")


@TARGET.rule("DEPTHWISE_CONV_2D")
def _lists_its_bias(node: Node) -> Iterator[Finding]:
    if len(node.inputs) == 3 and node.inputs[2] is None:
        yield Finding("has a bias that is left out", CRASHES, "give it a bias of zeros")


@TARGET.rule("CONCATENATION")
def _joins_few(node: Node) -> Iterator[Finding]:
    if len(node.inputs) > MAX_JOINED:
        hint = f"join {MAX_JOINED} at most, in several steps"
        yield Finding(f"has {len(node.inputs)} inputs", REFUSES, hint)


@TARGET.rule("GATHER_ND")
def _has_short_indices(node: Node) -> Iterator[Finding]:
    if (depth := node.operands[1].size_at(-1)) > 5:
        yield Finding(f"indexes {depth} axes", REFUSES, "reshape to five axes or fewer")


@TARGET.rule("SPACE_TO_BATCH_ND")
def _pads_with_zero(node: Node) -> Iterator[Finding]:
    x, _, paddings = node.operands
    if x.quant and any(x.quant.zero_point) and (paddings.constant is None or paddings.data.any()):
        yield Finding("pads data that has a zero point", WRONG, "pad with PAD first")


@TARGET.file_rule
def _has_plain_tensors(model: Model, types: Types) -> Iterator[Finding]:
    for x in dict.fromkeys(x for graph in model.graphs for x in graph.tensors):
        if type_name(x.dtype) == "string":
            yield Finding("holds strings", REFUSES, "leave text to the application", x)
