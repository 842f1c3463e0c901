"""Recognise what exporters spell out in primitives."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor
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


def match_standardize(node: Node, made_by: Producers) -> tuple[Tensor, dict[str, Any]] | None:
    """The input and attributes, if the node is d / sqrt(mean(d * d) + epsilon) by Div or by Mul."""
    for deviation, other in (node.operands, node.operands[::-1])[: 1 + (node.op == "Mul")]:
        with suppress(_NoMatch):
            root = other if node.op == "Div" else _operands(other, "Reciprocal", made_by)[0]
            return _standardized(deviation, root, made_by)
    return None
