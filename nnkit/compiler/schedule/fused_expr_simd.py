"""Element-wise nodes on vectors of mixed types: floats, and integers widened to int32 lanes.

See `source/include/integers.h`, and `int64_lanes.h` for the few operators that take int64. Whatever
is not here is computed one element at a time.
"""

import numpy as np

from nnkit.graph.dtypes import BOOL, FLOAT32, INT8, INT16, INT32, INT64, UINT8, DType, integer_range
from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor
from nnkit.ops.math.elementwise import PRIMITIVES

LANE_TYPES = frozenset({FLOAT32, INT32, INT16, np.dtype("uint16"), INT8, UINT8, BOOL})

_COMPARISONS = ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN")
_WRAPPING = {  # their results may leave a narrow type's range
    "Add": "{0} + {1}",
    "Sub": "{0} - {1}",
    "Mul": "{0} * {1}",
    "Neg": "-{0}",
    "Abs": "max_i32({0}, -{0})",
}
_INTEGERS = {
    "Max": "max_i32({0}, {1})",
    "Min": "min_i32({0}, {1})",
    "Relu": "max_i32({0}, splat_integer(0))",
    "Sign": "min_i32(max_i32({0}, splat_integer(-1)), splat_integer(1))",
    "Not": "{0} ^ 1",
    "And": "{0} & {1}",
    "Or": "{0} | {1}",
    "Xor": "{0} ^ {1}",
    "Where": "pick_integers({0} != 0, {1}, {2})",
    "ShiftDown": "{0} >> {1}",
    "Rescale": "rescale_lanes({0}, {1}, {2})",
    "ShiftRounded": "shift_rounded_lanes({0}, {1})",
    "LeadingZeros": "leading_zeros_lanes({0})",
    "RescaleSmall": "rescale_small({0}, {1}, {2}, {3})",
    "HighProduct": "high_products({0}, {1}, 32)",
    "DoubledHighProduct": "high_products({0}, {1}, 31)",
    "ShiftAndHalve": "((({0} + ({0} >> 31)) >> {1}) + 1) >> 1",
}
_INT64 = {
    "Add": "{0} + {1}",
    "Sub": "{0} - {1}",
    "Mul": "{0} * {1}",
    "RescaleLong": "rescale_long_lanes({0}, {1}, {2})",
    "RescaleDouble": "rescale_double_lanes({0}, {1}, {2})",
}


def look_up_expression(node: Node) -> str:
    """A LookUp, on scalars or on vectors. See `source/include/look_up.h`."""
    function = "look_up_16" if node.operands[0].type == INT16 else "look_up"
    return f"{function}({{table}}, {{0}})"


def vector_expression(node: Node, stored: bool = False) -> str | None:
    """A fusable node as a C expression on vectors, or None if it has no such form.

    A narrow integer that is `stored` and not read again need not be wrapped to its range.
    """
    types = [tensor.type for tensor in (*node.operands, *node.outputs)]
    if not (LANE_TYPES | {INT64}).issuperset(types):
        return None
    if INT64 in types:
        return _int64_cast(*types) if node.op == "Cast" else _INT64.get(node.op)
    result = INT32 if stored and types[-1].kind in "iu" else types[-1]
    if node.op == "Cast":
        return _cast(types[0], result)
    if node.op == "LookUp":
        return _wrapped(look_up_expression(node), result)
    if node.op in _COMPARISONS:
        return f"({PRIMITIVES[node.op].real}) & 1"
    if result == FLOAT32:
        return _float_expression(node) if node.op == "Where" or set(types) == {FLOAT32} else None
    if node.op == "Div":
        return _quotient(node.operands[1])
    return _wrapped(_WRAPPING[node.op], result) if node.op in _WRAPPING else _INTEGERS.get(node.op)


def _quotient(divisor: Tensor) -> str | None:
    """An integer division has a vector form if its divisors are positive constants."""
    if not divisor.is_fixed or not (divisor.data > 0).all():
        return None
    return "quotient_lanes({0}, {1})"


def _float_expression(node: Node) -> str | None:
    if node.op in ("Max", "Min"):
        for position, bound in enumerate(node.operands):
            if bound.is_fixed and bound.size == 1 and not np.isnan(bound.data).any():
                function = "at_least" if node.op == "Max" else "at_most"
                return f"{function}({{{1 - position}}}, {{{position}}})"
    own = {"Where": "pick({0} != 0, {1}, {2})", "RoundAway": "rounded_away({0})"}
    return own.get(node.op) or PRIMITIVES[node.op].real


def _wrapped(value: str, dtype: DType) -> str:
    """The expression, wrapped from int32 lanes to the range of a narrower type."""
    spare = 32 - 8 * dtype.itemsize
    if not spare:
        return value
    if dtype.kind == "i":
        return f"({value}) << {spare} >> {spare}"
    return f"({value}) & {integer_range(dtype)[1]}"


def _int64_cast(source: DType, to: DType) -> str | None:
    if source == to:
        return "{0}"
    if to == INT64:
        return None if source == FLOAT32 else "TO_INT64({0})"
    if to == BOOL:
        return None
    return "TO_FLOATS({0})" if to == FLOAT32 else _wrapped("TO_INTEGERS({0})", to)


def _cast(source: DType, to: DType) -> str:
    if source == to or (source == BOOL and to != FLOAT32):
        return "{0}"
    if to == BOOL:
        return "({0} != 0.0f) & 1" if source == FLOAT32 else "({0} != 0) & 1"
    if to == FLOAT32:
        return "TO_FLOATS({0})"
    if source == FLOAT32:
        return _wrapped("TO_INTEGERS({0})", to)
    (low, high), (least, most) = integer_range(source), integer_range(to)
    return "{0}" if least <= low and high <= most else _wrapped("{0}", to)
