"""The element types of a product or a sliding window. See `source/include/terms.h`."""

from dataclasses import dataclass

from nnkit.compiler.schedule.fused_expr import FusedExpr, c_type
from nnkit.graph.dtypes import FLOAT32, DType
from nnkit.graph.model import Node
from nnkit.ops.quant.integer_matmul_conv import EXACT_TERMS


@dataclass(frozen=True)
class Int8Input:
    """How a product of bytes reads its input. See `source/include/bytes.h`."""

    flip: bool
    signed: bool  # once flipped
    terms: int  # at each step: as many as fill 32 bits

    @classmethod
    def of(cls, node: Node) -> "Int8Input":
        flip = bool(node.attrs["flip"])
        dtype = node.operands[0].type
        return cls(flip, (dtype.kind == "i") != flip, 4 // dtype.itemsize)


def fits_int32_lanes(dtype: DType) -> bool:
    """Whether sums and products in int32 lanes wrap to the right values of this type."""
    return dtype.kind in "iu" and dtype.itemsize <= 4


def term_defines(
    x: DType, weights: DType, y: DType, sums: DType | None = None
) -> dict[str, object]:
    """`sums` is the type before the epilogue, if that changes it."""
    return {
        "INPUT": c_type(x),
        "WEIGHT": c_type(weights),
        "RESULT": c_type(y),
        "INTEGER_TERMS": x != FLOAT32,
        "INTEGER_RESULT": (y if sums is None else sums) != FLOAT32,
        "EXACT_TERMS": EXACT_TERMS,
    }


def matmul_defines(
    x: DType, weights: DType, expr: FusedExpr, in_bytes: Int8Input | None
) -> dict[str, object]:
    assert expr.value is not None
    defines = term_defines(x, weights, expr.output.type, expr.value.type)
    if in_bytes:
        defines |= {"BYTES": True, "FLIP": in_bytes.flip, "SIGNED_INPUT": in_bytes.signed}
        defines["TERMS_PER_STEP"] = in_bytes.terms
    return defines
