"""Operators that a decomposition defines alone: tracing it gives their shapes and checks."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from nnkit.graph.dims import Dim, Symbolic, symbol
from nnkit.graph.dtypes import INT64, Array, DType
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import axis_of, is_single
from nnkit.ops.core.registry import Decomposition, Kind, Trait, define, keywords_of
from nnkit.ops.core.tracer import Tracer
from nnkit.ops.tensor.shape import holding
from nnkit.support.host import require_memory


def define_composite(
    name: str, signature: str, kind: Kind = "computes", *, traits: Trait = Trait.NONE
) -> Callable[[Decomposition], Decomposition]:
    """Define an operator by `decomposition(tracer, *operands, **attrs)`, which also checks them.

    As the shape rule it meets symbolic sizes, and the nodes that it emits have no values.
    """

    def register(decomposition: Decomposition) -> Decomposition:
        def rule(*operands: Tensor | None, **attrs: Any) -> list[Tensor]:
            found = decomposition(Tracer(), *operands, **attrs)
            results = [found] if isinstance(found, Tensor) else found
            return [Tensor("", result.dtype, result.shape) for result in results]

        operator = define(name, signature, kind, keywords_of(decomposition), traits=traits)(rule)
        return operator.decomposition(decomposition)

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


def positions_along(t: Tracer, shape: Sequence[Dim], axis: int) -> Tensor:
    """The same along one axis of `shape`, ready to broadcast."""
    return positions(t, shape[axis], len(shape) - 1 - axis % len(shape))


def spread(t: Tracer, values: Tensor, axes: Sequence[int], others: Tensor) -> Tensor:
    """The vector `others`, with `values` at the positions `axes`."""
    if [*axes] == [*range(others.size)]:
        return values
    sources = [others.size + axes.index(i) if i in axes else i for i in range(others.size)]
    return t.op("Gather", t.op("Concat", others, values, axis=0), t.ints(sources))


def computed(t: Tracer, dim: Symbolic, size: Callable[[Dim], Tensor]) -> Tensor:
    """Emit a symbolic size's value. `size` gives that of a symbol or a number."""
    terms = []
    for names, factor in dim.terms.items():
        parts: list[Dim] = [symbol(name) for name in names]
        if factor != 1 or not names:
            parts.append(factor)
        terms.append(reduce(partial(t.op, "Mul"), map(size, parts)))
    return reduce(partial(t.op, "Add"), terms)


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
    return isinstance(a, int) and isinstance(b, int) and bool(a > b)


def number_table(count: int) -> Array:
    """The numbers from 0 up to a size that the model gives, if they fit in memory."""
    require_memory(8 * count, f"a table of {count:,} numbers")
    return np.arange(count)
