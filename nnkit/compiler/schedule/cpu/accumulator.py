"""The element types of a matmul or a sliding window. See `source/include/accumulator.h`."""

from dataclasses import dataclass

from nnkit.compiler.schedule.fused_expr import FusedExpr, c_type
from nnkit.graph.dtypes import FLOAT32, INT8, INT16, INT64, DType
from nnkit.graph.model import Node
from nnkit.graph.sizes.symint import surely
from nnkit.kernels.buffer import View
from nnkit.ops.quant.integer_matmul_conv import EXACT_TERMS

LONG_TERMS = 512  # products of int16 and int8 whose sum an int32 still determines


@dataclass(frozen=True)
class Int8Input:
    """How an int8 matmul reads its input. See `source/include/int8_dot.h`."""

    flip: bool  # whether each input's top bit is flipped, between int8 and uint8
    signed: bool  # once flipped
    k_per_step: int  # inputs that a step of the inner loop takes: as many as fill 32 bits
    byte_planes: bool = False  # whether the weights are not packed, and are taken a byte at a time

    @classmethod
    def of(cls, node: Node) -> "Int8Input":
        flip = bool(node.attrs.get("flip"))
        dtype = node.operands[0].type
        byte_planes = node.op == "LongMatMul" and not is_int16_by_int8(node)
        return cls(flip, (dtype.kind == "i") != flip, 4 // dtype.itemsize, byte_planes)


def is_int16_by_int8(node: Node) -> bool:
    """Whether a product with int64 sums has int16 data, and int8 weights that can be packed."""
    x, weights = node.operands[:2]
    is_packable = weights.type == INT8 and weights.is_fixed and weights.size > 0
    return x.type == INT16 and is_packable


def fits_int32_lanes(dtype: DType) -> bool:
    """Whether sums and products in int32 lanes wrap to the right values of this type."""
    return dtype.kind in "iu" and dtype.itemsize <= 4


def accumulator_defines(
    x: DType, weights: DType, y: DType, sums: DType | None = None
) -> dict[str, object]:
    """The definitions for these types. `sums` is the type before the epilogue, if not `y`."""
    long_sums = {"LONG_RESULT": True} if sums == INT64 else {}
    return {
        "INPUT": c_type(x),
        "WEIGHT": c_type(weights),
        "RESULT": c_type(y),
        "INTEGER_ACC": x != FLOAT32,
        "INTEGER_RESULT": (y if sums is None else sums) != FLOAT32,
        "EXACT_TERMS": LONG_TERMS if long_sums else EXACT_TERMS,
        **long_sums,
    }


def matmul_defines(
    x: DType, weights: View, expr: FusedExpr, int8: Int8Input | None
) -> dict[str, object]:
    assert expr.value is not None
    defines = accumulator_defines(x, weights.dtype, expr.output.type, expr.value.type)
    if int8:
        defines |= {"INT8_DOT": True, "FLIP": int8.flip, "SIGNED_INPUT": int8.signed}
        defines["K_PER_STEP"] = int8.k_per_step
    if int8 and expr.value.type == INT64:
        defines["BYTE_PLANES"] = int8.byte_planes
        defines["LONG_CARRIES"] = int8.byte_planes or not surely(weights.shape[-2] <= LONG_TERMS)
    return defines
