"""Operators that a decomposition defines alone: tracing it gives their shapes and checks."""

from collections.abc import Callable, Sequence
from typing import Any

from nnkit.graph.dims import Dim, differ
from nnkit.graph.tensor import Tensor
from nnkit.graph.types import INT64, DType
from nnkit.ops.checks import axis_of, is_single
from nnkit.ops.operator import REQUIRED, Kind, Spelling, define
from nnkit.ops.shaping import holding
from nnkit.ops.trace import Tracer


def spelled(name: str, signature: str, kind: Kind = "computes") -> Callable[[Spelling], Spelling]:
    """Define an operator by `spelling(tracer, *operands, **attrs)`, which also checks them.

    As the shape rule it meets symbolic sizes, and the nodes that it emits have no values.
    """

    def register(spelling: Spelling) -> Spelling:
        def rule(*operands: Tensor | None, **attrs: Any) -> list[Tensor]:
            found = spelling(Tracer(), *operands, **attrs)
            results = [found] if isinstance(found, Tensor) else found
            return [Tensor("", result.dtype, result.shape) for result in results]

        code = spelling.__code__
        keywords = code.co_varnames[code.co_argcount :][: code.co_kwonlyargcount]
        attrs = {**dict.fromkeys(keywords, REQUIRED), **(spelling.__kwdefaults__ or {})}
        return define(name, signature, kind, attrs)(rule).decomposition(spelling)

    return register


def vector(dims: Sequence[Dim]) -> Tensor:
    """Sizes, known or not, as an operand."""
    return holding(tuple(dims), (len(dims),))


def reshaped(t: Tracer, x: Tensor, dims: Sequence[Dim]) -> Tensor:
    return t.op("Reshape", x, vector(dims), allowzero=1)


def filled(t: Tracer, dims: Sequence[Dim], value: float, dtype: DType) -> Tensor:
    return t.op("Expand", Tensor.of(value, dtype), vector(dims))


def positions(t: Tracer, count: Dim, trailing: int = 0) -> Tensor:
    """0, 1, 2... as int64, on an axis that has `trailing` axes of size 1 after it."""
    steps = t.op("Range", Tensor.of(0, INT64), holding((count,), ()), Tensor.of(1, INT64))
    return reshaped(t, steps, (count, *[1] * trailing))


def single(tensor: Tensor, role: str) -> Dim:
    """The one value of an integer operand."""
    is_single(tensor, role)
    return tensor.values()[0]


def axis_in(axis: Tensor, rank: int) -> int:
    """The axis that an operand names."""
    is_single(axis, "the axis")
    return axis_of(axis.ints()[0], rank)


def exceeds(a: Dim, b: Dim) -> bool:
    """Whether one size is provably the greater."""
    return differ(a, b) and isinstance(excess := a - b, int) and excess > 0
