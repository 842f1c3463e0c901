"""Fold shape arithmetic on dynamic sizes into expressions, so that it needs no kernel or guard."""

from collections.abc import Callable
from functools import partial, reduce
from itertools import count
from typing import Any

import numpy as np

from nnkit.graph.dtypes import BOOL, FLOAT32, INT32, INT64, DType, integer_range
from nnkit.graph.model import Node
from nnkit.graph.sizes.symint import (
    choose,
    integer_in_float,
    is_dynamic,
    larger,
    operate,
    smaller,
    surely,
)
from nnkit.graph.tensor import MAX_TRACKED_VALUES, Tensor
from nnkit.ops import OPERATORS
from nnkit.ops.interpreter import evaluate

FOLLOWED_TYPES = (INT32, INT64, BOOL, FLOAT32)


def _truncated(a: int, b: int) -> int:
    """Integer division as the operator has it: toward zero, and 0 for a division by 0."""
    quotient = operate("floor_divide", abs(a), abs(b))
    return choose((a < 0) == (b < 0), quotient, -quotient)


_ON_INTEGERS: dict[str, Callable[..., Any]] = {
    "Add": lambda a, b: a + b,
    "Sub": lambda a, b: a - b,
    "Mul": lambda a, b: a * b,
    "Div": _truncated,
    "Modulo": lambda a, b: choose(b == 0, 0, a - operate("floor_divide", a, b) * b),
    "Remainder": lambda a, b: choose(b == 0, 0, a - _truncated(a, b) * b),
    "Neg": lambda a: -a,
    "Abs": abs,
    "Min": smaller,
    "Max": larger,
    "Equal": lambda a, b: a == b,
    "Less": lambda a, b: a < b,
    "LessOrEqual": lambda a, b: a <= b,
    "Greater": lambda a, b: a > b,
    "GreaterOrEqual": lambda a, b: a >= b,
    "Not": lambda a: 1 - a,
    "And": smaller,
    "Or": larger,
    "Where": choose,
}
_ON_FLOATS = {
    "Add": "float_add",
    "Sub": "float_subtract",
    "Mul": "float_multiply",
    "Div": "float_divide",
    "Floor": "float_floor",
    "Ceil": "float_ceil",
    "Sqrt": "float_sqrt",
}
_EXACT_ON_INTEGERS = ("Add", "Sub", "Mul", "Floor", "Ceil")
_TOTALS = {"ReduceSum": "Add", "ReduceProd": "Mul", "ReduceMin": "Min", "ReduceMax": "Max"}


def depends_on_sizes(node: Node) -> bool:
    """Whether a node on constants gives other results, or other shapes, at other sizes."""
    dims = (dim for y in node.outputs for dim in y.shape or ())
    return not all(x.is_fixed for x in node.operands) or any(map(is_dynamic, dims))


def may_follow(node: Node) -> bool:
    """Whether `fold_sizes` knows the operator, or one that decomposes into those it knows."""
    operator = OPERATORS[node.op]
    return node.op in (*_TOTALS, "Cast") or operator.kind in ("moves", "elementwise")


def fold_sizes(node: Node) -> list[Tensor] | None:
    """The results of a node on constants as expressions, or None if they cannot be."""
    if not all(map(_is_small, (*node.operands, *node.outputs))):
        return None
    if OPERATORS[node.op].kind == "moves" and node.op not in _ON_INTEGERS:
        return _moved(node)
    y = node.outputs[0]
    numbers = _total(node) if node.op in _TOTALS else _elementwise(node)
    if numbers is None or not all(_fits(number, y.type) for number in numbers):
        return None
    return [Tensor.of_numbers(numbers, y.type, y.sizes)]


def _is_small(x: Tensor) -> bool:
    is_plain = x.kind == "tensor" and x.dtype is not None and x.dtype in FOLLOWED_TYPES
    if not is_plain or not x.is_static or any(map(is_dynamic, x.sizes)):
        return False
    return bool(x.size <= MAX_TRACKED_VALUES)


def _fits(number: int | None, dtype: DType) -> bool:
    """Whether the type holds the number. A kernel would wrap one that it does not."""
    if number is None or dtype in (BOOL, FLOAT32):
        return number is not None
    low, high = integer_range(dtype)
    return bool(low <= number <= high)


def _moved(node: Node) -> list[Tensor] | None:
    """Run an operator that only moves data on the positions of its operands' elements."""
    signature, numbers, operands = OPERATORS[node.op].signature, [0], list[Tensor | None]()
    for position, x in enumerate(node.inputs):
        if x is not None and signature.operand(position).word == "T":
            places = np.fromiter(count(len(numbers)), INT64, int(x.size))
            operands.append(Tensor.of(places.reshape(x.sizes)))
            numbers += x.numbers()
        elif x is None or x.is_fixed:
            operands.append(x)
        else:
            return None
    pairs = zip(evaluate(node, operands), node.outputs, strict=True)
    return [Tensor.of_numbers([numbers[n] for n in at.ints()], y.type, at.sizes) for at, y in pairs]


def _total(node: Node) -> list[Any] | None:
    x = node.operands[0]
    if x.type == FLOAT32 or not x.size or node.outputs[0].size != 1:
        return None
    return [reduce(_ON_INTEGERS[_TOTALS[node.op]], x.numbers())]


def _elementwise(node: Node) -> list[Any] | None:
    source, result = node.operands[-1].type, node.outputs[0].type
    function: Callable[..., Any] | None
    if node.op == "Cast":
        function = partial(_cast, source, result)
    elif source == FLOAT32 and node.op != "Where":
        function = partial(_on_floats, node.op) if node.op in _ON_FLOATS else None
    else:
        function = _ON_INTEGERS.get(node.op)
    if function is None:
        return None
    columns = [_broadcast(x, node.outputs[0]) for x in node.operands]
    return [function(*arguments) for arguments in zip(*columns, strict=True)]


def _broadcast(x: Tensor, like: Tensor) -> list[int]:
    numbers = x.numbers()
    places = np.broadcast_to(np.arange(len(numbers)).reshape(x.sizes), like.sizes)
    return [numbers[place] for place in places.flat]


def _cast(source: DType, result: DType, number: int) -> int | None:
    if source == result:
        return number
    if result == FLOAT32:
        return operate("to_float", number)
    if source == FLOAT32 and result == BOOL:
        return None
    if source == FLOAT32:
        exact = integer_in_float(number)
        return operate("to_integer", number) if exact is None else exact
    return number != 0 if result == BOOL else number


def _on_floats(op: str, *operands: int) -> int:
    """Floats that hold integers stay integers, which keeps their relations to other sizes known."""
    integers: list[Any] = [integer_in_float(bits) for bits in operands]
    if op in _EXACT_ON_INTEGERS and all(number is not None for number in integers):
        exact = _ON_INTEGERS[op](*integers) if op in _ON_INTEGERS else integers[0]
        if op != "Mul" or surely(exact > 0):  # a product may be -0, which no integer is
            return operate("to_float", exact)
    return operate(_ON_FLOATS[op], *operands)
