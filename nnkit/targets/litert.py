"""LiteRT as its Python package runs a model: XNNPACK first, and the plain kernels for the rest."""

from collections.abc import Iterator
from dataclasses import replace

from nnkit.graph.dtypes import FLOAT32, UINT8
from nnkit.graph.model import Model, Node
from nnkit.targets import builtins as rules
from nnkit.targets.builtins import (
    ALL,
    ANY_TYPE,
    ARITHMETIC,
    COMPARISONS,
    CONVOLUTIONS,
    LAYERS,
    POOLS,
    REFUSES,
    WRONG,
)
from nnkit.targets.litert_kernels import PLAIN_KERNELS
from nnkit.targets.litert_limits import LIMITS
from nnkit.targets.target import Finding, Types

TARGET = replace(LIMITS, node_rules={}, file_rules=[], kernels={}, doubts={})
TFLITE_VERSION = 3

_INTEGERS = "int8 uint8 int16 int32 int64"
_QUANTIZED = "q-int8 q-uint8 q-int16"

# What this version runs beyond `PLAIN_KERNELS`, much of it only through XNNPACK.
_MORE_KERNELS = {
    f"{ARITHMETIC} {COMPARISONS} MAXIMUM MINIMUM SQUARED_DIFFERENCE ATAN2": "float16",
    "ABS NEG SIN COS EXP FLOOR CEIL ROUND SQUARE LOG SQRT RSQRT SOFTMAX QUANTIZE": "float16",
    "RELU RELU6 RELU_N1_TO_1 ELU HARD_SWISH GELU LOGISTIC TANH LEAKY_RELU": "float16",
    "CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED BATCH_MATMUL": "float16",
    "AVERAGE_POOL_2D SUM MEAN REDUCE_MAX REDUCE_MIN DEPTH_TO_SPACE": "float16",
    "ABS ADD MUL NEG FLOOR_DIV FLOOR_MOD EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL": "int16",
    "NEG FLOOR_DIV FLOOR_MOD": "int8",
    "MUL CONCATENATION": "uint32",
    "ATAN2": "float64",
    "LOG SQRT DIV": "q-int8 q-int16",
    f"GELU {COMPARISONS}": "q-int16",
    "MEAN": "int32 int64",
    "QUANTIZE": "int32",
    "SQUARE CONV_3D_TRANSPOSE RFFT2D DENSIFY FAKE_QUANT MULTINOMIAL": "float32",
    "DENSIFY": "float16 int8 q-int8",
    "RELU_0_TO_1": "float32 q-int8 q-uint8",
    "ADD_N SEGMENT_SUM": "float32 int32",
    "ZEROS_LIKE": "float32 int32 int64",
    "LOGICAL_NOT LOGICAL_AND LOGICAL_OR REDUCE_ANY REDUCE_ALL": "bool",
    "MAX_POOL_2D AVERAGE_POOL_2D RESIZE_BILINEAR": "int8 uint8 int16",
    "REDUCE_MAX REDUCE_MIN REDUCE_PROD": "int8 uint8 int16",
    "RESIZE_NEAREST_NEIGHBOR": "bool float16 int8 uint8 int16 int32 uint32",
    "PAD PADV2 CONCATENATION REVERSE_V2 GATHER GATHER_ND": "bool float16",
    "GATHER": "bfloat16 int4 q-int4",
    "DEQUANTIZE": "q-int2 q-uint4",
    "PACK": f"float32 uint32 {_INTEGERS} {_QUANTIZED}",
    "UNPACK": f"float32 float16 bool int8 uint8 int16 int32 {_QUANTIZED}",
    "SPLIT": f"float32 float16 {_INTEGERS} {_QUANTIZED}",
    "WHERE ONE_HOT": "float32 bool int8 uint8 int32 int64 q-int8 q-uint8",
    "WHERE": "uint32",
    "SCATTER_ND": "float32 bool int8 uint8 int32 int64",
    "MATRIX_DIAG MATRIX_SET_DIAG": f"float32 uint32 q-int16 {_INTEGERS}",
    "REVERSE_SEQUENCE": "float32 uint8 int16 int32 int64 q-uint8 q-int16",
    "SELECT SELECT_V2 TRANSPOSE SLICE STRIDED_SLICE MIRROR_PAD TILE BROADCAST_TO FILL": ANY_TYPE,
    "RESHAPE SQUEEZE EXPAND_DIMS SHAPE RANK BITCAST BROADCAST_ARGS EMBEDDING_LOOKUP": ANY_TYPE,
    "DYNAMIC_UPDATE_SLICE SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND SPARSE_TO_DENSE DILATE": ANY_TYPE,
    "IF WHILE CALL_ONCE VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE UNIQUE BUCKETIZE": ANY_TYPE,
    "HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE HASHTABLE_LOOKUP": ANY_TYPE,
    "LSH_PROJECTION SKIP_GRAM EMBEDDING_LOOKUP_SPARSE REAL IMAG COMPLEX_ABS": ANY_TYPE,
    "RANDOM_UNIFORM RANDOM_STANDARD_NORMAL NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5": ANY_TYPE,
    "STABLEHLO_ADD STABLEHLO_MULTIPLY STABLEHLO_MAXIMUM STABLEHLO_MINIMUM STABLEHLO_AND": ANY_TYPE,
    "STABLEHLO_SHIFT_LEFT STABLEHLO_PAD STABLEHLO_REDUCE_WINDOW STABLEHLO_GATHER": ANY_TYPE,
    "STABLEHLO_SCATTER STABLEHLO_COMPOSITE STABLEHLO_CASE STABLEHLO_RNG_BIT_GENERATOR": ANY_TYPE,
    "REDUCE_WINDOW custom.TFLite_Detection_PostProcess custom.NumericVerify": ANY_TYPE,
    "custom.Mfcc custom.AudioSpectrogram custom.Convolution2DTransposeBias": ANY_TYPE,
    "RNN UNIDIRECTIONAL_SEQUENCE_RNN BIDIRECTIONAL_SEQUENCE_RNN": "float32",
    "BIDIRECTIONAL_SEQUENCE_LSTM": "float32",
    "LSTM": "float32 q-int8 q-uint8",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "float32 q-int8 q-int16",
    "SVDF": "float32 q-int8",
}

rules.require_kernels(TARGET, rules.kernel_table(PLAIN_KERNELS, _MORE_KERNELS))
TARGET.include(LIMITS)
# XNNPACK takes on these operators at any rank, and then fails.
rules.limit_result_rank(TARGET, "SOFTMAX SUM MEAN REDUCE_MAX REDUCE_MIN CONCATENATION SPLIT", 6)
rules.limit_result_rank(TARGET, "PAD PADV2", 5)
rules.require_int32(TARGET, "RESHAPE", range(1, 2))
rules.forbid_activations(TARGET, f"{ARITHMETIC} {CONVOLUTIONS} {POOLS}", "TANH SIGN_BIT", WRONG)
rules.forbid_activations(TARGET, "FULLY_CONNECTED", "TANH SIGN_BIT", REFUSES)
rules.forbid_activations(TARGET, "CONCATENATION", "RELU RELU6 RELU_N1_TO_1 TANH", WRONG)
rules.require_one_scale(TARGET, "MAX_POOL_2D", ALL, REFUSES)
rules.require_int64_bias(TARGET, "DEPTHWISE_CONV_2D", REFUSES)
rules.forbid_int16_weights(TARGET, "CONV_2D DEPTHWISE_CONV_2D", WRONG)
rules.forbid_int16_weights(TARGET, "TRANSPOSE_CONV", REFUSES)
TARGET.rule("CONV_2D DEPTHWISE_CONV_2D")(rules.has_bias)
TARGET.rule(COMPARISONS)(rules.compares_small_steps)


@TARGET.file_rule
def _has_version(model: Model, types: Types) -> Iterator[Finding]:
    if model.format == "tflite" and model.version != TFLITE_VERSION:
        hint = f"export it again, with version {TFLITE_VERSION}"
        yield Finding(f"has version {model.version}", REFUSES, hint)


@TARGET.file_rule
def _keeps_unpacked_weights_inside(model: Model, types: Types) -> Iterator[Finding]:
    """XNNPACK unpacks weights once, and then has no place for them as an output."""
    for node in model.graph.nodes:
        if node.op in ("DENSIFY", "DEQUANTIZE") and node.outputs[0] in model.outputs:
            x = node.operands[0]
            if x.constant is not None and x.type.name in ("float32", "float16", "int8"):
                summary = "unpacks a constant that is an output of the model"
                yield Finding(summary, REFUSES, "store the constant unpacked", node)


@TARGET.rule("DEQUANTIZE")
def _dequantizes_channels(node: Node) -> Iterator[Finding]:
    if (quant := node.operands[0].quant) and quant.per_channel:
        yield from rules.gives_float32(node)


@TARGET.rule(LAYERS)
def _takes_its_weights(node: Node) -> Iterator[Finding]:
    x, weights = rules.data_of(node), node.operands[1]
    if weights.quant is None:
        return
    if x.dtype == UINT8 and weights.quant.per_channel:
        yield Finding("has uint8 data, and weights scaled by channel", REFUSES, "use int8")
    is_hybrid = x.dtype == FLOAT32 and node.op == "DEPTHWISE_CONV_2D"
    if is_hybrid and len(weights.quant.scale) < weights.size_at(3):
        summary = "has float data, and quantised weights with one scale"
        yield Finding(summary, WRONG, "give the weights a scale for each channel")


@TARGET.rule("QUANTIZE")
def _takes_its_result(node: Node) -> Iterator[Finding]:
    if (rules.type_label(node.operands[0]), node.outputs[0].dtype) == ("q-int16", UINT8):
        yield Finding("converts int16 to uint8", REFUSES, "convert to int8 first")
