"""The element types of a matmul or a sliding window. See `source/include/accumulator.h`."""

from dataclasses import dataclass

from nnkit.compiler.schedule.fused_expr import FusedExpr, c_type
from nnkit.graph.dtypes import FLOAT32, DType
from nnkit.graph.model import Node
from nnkit.ops.quant.integer_matmul_conv import EXACT_TERMS


@dataclass(frozen=True)
class Int8Input:
    """How an int8 matmul reads its input. See `source/include/int8_dot.h`."""

    flip: bool  # whether each input's top bit is flipped, between int8 and uint8
    signed: bool  # once flipped
    k_per_step: int  # inputs that a step of the inner loop takes: as many as fill 32 bits

    @classmethod
    def of(cls, node: Node) -> "Int8Input":
        flip = bool(node.attrs["flip"])
        dtype = node.operands[0].type
        return cls(flip, (dtype.kind == "i") != flip, 4 // dtype.itemsize)


def fits_int32_lanes(dtype: DType) -> bool:
    """Whether sums and products in int32 lanes wrap to the right values of this type."""
    return dtype.kind in "iu" and dtype.itemsize <= 4


def accumulator_defines(
    x: DType, weights: DType, y: DType, sums: DType | None = None
) -> dict[str, object]:
    """The definitions for these types. `sums` is the type before the epilogue, if not `y`."""
    return {
        "INPUT": c_type(x),
        "WEIGHT": c_type(weights),
        "RESULT": c_type(y),
        "INTEGER_ACC": x != FLOAT32,
        "INTEGER_RESULT": (y if sums is None else sums) != FLOAT32,
        "EXACT_TERMS": EXACT_TERMS,
    }


def matmul_defines(
    x: DType, weights: DType, expr: FusedExpr, int8: Int8Input | None
) -> dict[str, object]:
    assert expr.value is not None
    defines = accumulator_defines(x, weights, expr.output.type, expr.value.type)
    if int8:
        defines |= {"INT8_DOT": True, "FLIP": int8.flip, "SIGNED_INPUT": int8.signed}
        defines["K_PER_STEP"] = int8.k_per_step
    return defines
