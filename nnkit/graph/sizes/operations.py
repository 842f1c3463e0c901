"""The operations that a plan's formulas are made of. Each takes two integers and gives one.

A float32 is held as its bits. `kernels/cpu/control.c` has `NATIVE_OPERATIONS` too, in this order.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

Operation = Callable[[int, int], int]


def _floor_divide(a: int, b: int) -> int:
    return a // b if b else 0


def float_of(bits: int) -> Any:
    return np.int32(bits).view(np.float32)


def bits_of(value: Any) -> int:
    return int(np.float32(value).view(np.int32))


def _on_floats(function: np.ufunc) -> Operation:
    """Apply a NumPy function in float32. One of a single operand ignores the second."""

    def apply(a: int, b: int) -> int:
        with np.errstate(all="ignore"):
            return bits_of(function(*(float_of(a), float_of(b))[: function.nin]))

    return apply


def _truncate(bits: int, _: int) -> int:
    """A float as an integer. What is not finite gives a number that no integer type holds."""
    value = float_of(bits)
    return int(value) if np.isfinite(value) else 2**64


NATIVE_OPERATIONS: dict[str, Operation] = {
    "add": operator.add,
    "multiply": operator.mul,
    "floor_divide": _floor_divide,
    "min": min,
    "max": max,
    "at_least": lambda a, b: 1 if a >= b else 0,
    "equal": lambda a, b: 1 if a == b else 0,
    "to_float": lambda a, _: bits_of(a),
    "next_power_of_two": lambda a, _: 1 << max(a - 1, 0).bit_length(),
}
OPERATIONS: dict[str, Operation] = {
    **NATIVE_OPERATIONS,
    "to_integer": _truncate,
    "float_add": _on_floats(np.add),
    "float_subtract": _on_floats(np.subtract),
    "float_multiply": _on_floats(np.multiply),
    "float_divide": _on_floats(np.divide),
    "float_floor": _on_floats(np.floor),
    "float_ceil": _on_floats(np.ceil),
    "float_sqrt": _on_floats(np.sqrt),
}
