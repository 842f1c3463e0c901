"""Recognise what exporters spell out in primitives."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress

from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor, Unknown

Producers = Mapping[Tensor, Node]


class NoMatch(Exception):
    pass


def operands_of(tensor: Tensor, op: str, made_by: Producers) -> list[Tensor]:
    node = made_by.get(tensor)
    if node is None or node.op != op:
        raise NoMatch
    return node.operands


def scalar(tensor: Tensor, most_rank: int) -> float:
    if tensor.constant is None or tensor.size != 1 or tensor.rank > most_rank:
        raise NoMatch
    return float(tensor.data.item())


def beside(tensor: Tensor, op: str, value: float, made_by: Producers) -> Tensor:
    """The other operand, if `tensor` is an `op` of something and this number."""
    operands = operands_of(tensor, op, made_by)
    for x, other in (operands, operands[::-1])[: 1 + (op != "Div")]:
        with suppress(NoMatch):
            if math.isclose(scalar(other, x.rank), value, rel_tol=1e-6):
                return x
    raise NoMatch


def _sixfold(tensor: Tensor, made_by: Producers) -> Tensor:
    with suppress(NoMatch):
        return beside(tensor, "Div", 6, made_by)
    return beside(tensor, "Mul", 1 / 6, made_by)


def _ramp(tensor: Tensor, made_by: Producers) -> Tensor:
    """The x of clip(x + 3, 0, 6)."""
    shifted, *bounds = operands_of(tensor, "Clip", made_by)
    if [scalar(bound, shifted.rank) for bound in bounds] != [0, 6]:
        raise NoMatch
    return beside(shifted, "Add", 3, made_by)


def _gate(tensor: Tensor, made_by: Producers) -> Tensor:
    """The x of clip(x + 3, 0, 6) / 6."""
    with suppress(NoMatch):
        return _ramp(_sixfold(tensor, made_by), made_by)
    (x,), attrs = operands_of(tensor, "HardSigmoid", made_by), made_by[tensor].attrs
    if not math.isclose(attrs["alpha"], 1 / 6, rel_tol=1e-6) or attrs["beta"] != 0.5:
        raise NoMatch
    return x


def _times_own(
    tensor: Tensor, argument: Callable[[Tensor, Producers], Tensor], made_by: Producers
) -> Tensor:
    """The x of x * f(x), where `argument` recognises f."""
    operands = operands_of(tensor, "Mul", made_by)
    for x, other in (operands, operands[::-1]):
        with suppress(NoMatch):
            if argument(other, made_by) is x:
                return x
    raise NoMatch


def match_hard_swish(y: Tensor, made_by: Producers) -> Tensor | None:
    """The input, if `y` is x * clip(x + 3, 0, 6) / 6 in either order."""
    with suppress(NoMatch, Unknown):
        return _times_own(y, _gate, made_by)
    with suppress(NoMatch, Unknown):
        return _times_own(_sixfold(y, made_by), _ramp, made_by)
    return None
