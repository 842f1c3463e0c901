"""The element types of a product or a sliding window. See `source/terms.h`."""

from nnkit.graph.types import FLOAT32, DType
from nnkit.kernels.schedule.formula import c_type
from nnkit.ops.integer_products import EXACT_TERMS


def fits_int32_lanes(dtype: DType) -> bool:
    """Whether sums and products in int32 lanes wrap to the right values of this type."""
    return dtype.kind in "iu" and dtype.itemsize <= 4


def term_defines(x: DType, weights: DType, y: DType, uncarried: int = 0) -> dict[str, object]:
    """`uncarried` is the number of terms in a sum, for a kernel that cannot split a long one."""
    whole = y != FLOAT32
    return {
        "INPUT": c_type(x),
        "WEIGHT": c_type(weights),
        "RESULT": c_type(y),
        "INTEGER_TERMS": x != FLOAT32 or (whole and uncarried > EXACT_TERMS),
        "INTEGER_RESULT": whole,
        "EXACT_TERMS": EXACT_TERMS,
    }
