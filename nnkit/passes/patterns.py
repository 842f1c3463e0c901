"""Recognise what exporters spell out in primitives."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor, Unknown
from nnkit.ops.reduction import reduced_axes

Producers = Mapping[Tensor, Node]


class _NoMatch(Exception):
    pass


def _operands(tensor: Tensor, op: str, made_by: Producers) -> list[Tensor]:
    node = made_by.get(tensor)
    if node is None or node.op != op:
        raise _NoMatch
    return node.operands


def _scalar(tensor: Tensor, most_rank: int) -> float:
    if tensor.constant is None or tensor.size != 1 or tensor.rank > most_rank:
        raise _NoMatch
    return float(tensor.data.item())


def _trailing_mean(mean: Tensor, made_by: Producers) -> tuple[Tensor, int]:
    """What `mean` is the mean of, and from which axis on."""
    total, count = _operands(mean, "Div", made_by)
    x, *axes = _operands(total, "ReduceSum", made_by)
    attrs = made_by[total].attrs
    gone = reduced_axes(x.rank, axes[0] if axes else None, attrs["noop_with_empty_axes"])
    first = x.rank - len(gone)
    trailing = gone and gone[0] == first and attrs["keepdims"]
    if not trailing or _scalar(count, x.rank) != math.prod(x.sizes[first:]):
        raise _NoMatch
    return x, first


def _standardized(
    deviation: Tensor, root: Tensor, made_by: Producers
) -> tuple[Tensor, dict[str, Any]]:
    (shifted,) = _operands(root, "Sqrt", made_by)
    terms = _operands(shifted, "Add", made_by)
    variance, epsilon = sorted(terms, key=lambda term: term.constant is not None)
    squares, axis = _trailing_mean(variance, made_by)
    if _operands(squares, "Mul", made_by) != [deviation, deviation]:
        raise _NoMatch
    attrs = {"axis": axis, "epsilon": _scalar(epsilon, deviation.rank)}
    with suppress(_NoMatch):
        x, mean = _operands(deviation, "Sub", made_by)
        if _trailing_mean(mean, made_by) == (x, axis):
            return x, {**attrs, "center": 1}
    return deviation, {**attrs, "center": 0}


def _beside(tensor: Tensor, op: str, value: float, made_by: Producers) -> Tensor:
    """The other operand, if `tensor` is an `op` of something and this number."""
    operands = _operands(tensor, op, made_by)
    for x, other in (operands, operands[::-1])[: 1 + (op != "Div")]:
        with suppress(_NoMatch):
            if math.isclose(_scalar(other, x.rank), value, rel_tol=1e-6):
                return x
    raise _NoMatch


def _sixfold(tensor: Tensor, made_by: Producers) -> Tensor:
    with suppress(_NoMatch):
        return _beside(tensor, "Div", 6, made_by)
    return _beside(tensor, "Mul", 1 / 6, made_by)


def _ramp(tensor: Tensor, made_by: Producers) -> Tensor:
    """The x of clip(x + 3, 0, 6)."""
    shifted, *bounds = _operands(tensor, "Clip", made_by)
    if [_scalar(bound, shifted.rank) for bound in bounds] != [0, 6]:
        raise _NoMatch
    return _beside(shifted, "Add", 3, made_by)


def _gate(tensor: Tensor, made_by: Producers) -> Tensor:
    """The x of clip(x + 3, 0, 6) / 6."""
    with suppress(_NoMatch):
        return _ramp(_sixfold(tensor, made_by), made_by)
    (x,), attrs = _operands(tensor, "HardSigmoid", made_by), made_by[tensor].attrs
    if not math.isclose(attrs["alpha"], 1 / 6, rel_tol=1e-6) or attrs["beta"] != 0.5:
        raise _NoMatch
    return x


def _times_own(
    tensor: Tensor, argument: Callable[[Tensor, Producers], Tensor], made_by: Producers
) -> Tensor:
    """The x of x * f(x), where `argument` recognises f."""
    operands = _operands(tensor, "Mul", made_by)
    for x, other in (operands, operands[::-1]):
        with suppress(_NoMatch):
            if argument(other, made_by) is x:
                return x
    raise _NoMatch


def match_hard_swish(y: Tensor, made_by: Producers) -> Tensor | None:
    """The input, if `y` is x * clip(x + 3, 0, 6) / 6 in either order."""
    with suppress(_NoMatch, Unknown):
        return _times_own(y, _gate, made_by)
    with suppress(_NoMatch, Unknown):
        return _times_own(_sixfold(y, made_by), _ramp, made_by)
    return None


def match_standardize(node: Node, made_by: Producers) -> tuple[Tensor, dict[str, Any]] | None:
    """The input and attributes, if the node is d / sqrt(mean(d * d) + epsilon) by Div or by Mul."""
    for deviation, other in (node.operands, node.operands[::-1])[: 1 + (node.op == "Mul")]:
        with suppress(_NoMatch):
            root = other if node.op == "Div" else _operands(other, "Reciprocal", made_by)[0]
            return _standardized(deviation, root, made_by)
    return None
