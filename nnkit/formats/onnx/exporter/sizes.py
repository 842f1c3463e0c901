"""Compute in the graph the sizes that a decomposition names by their symbols."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable
from itertools import groupby

from nnkit.graph.dims import Dim, Symbolic, symbol
from nnkit.graph.dtypes import INT64
from nnkit.graph.tensor import Tensor, Unknown
from nnkit.ops.core.composite import computed
from nnkit.ops.core.tracer import Tracer


class Sizes:
    def __init__(self, tracer: Tracer, outer: Sizes | None) -> None:
        self.tracer = tracer
        self.defined: ChainMap[Tensor, None] = outer.defined.new_child() if outer else ChainMap()
        # Where a size can be read: a tensor, an index, and whether in its values or in its shape.
        self.places: ChainMap[Dim, tuple[Tensor, int, bool]] = (
            outer.places.new_child() if outer else ChainMap()
        )

    def define(self, tensors: Iterable[Tensor]) -> None:
        """Note that these tensors exist in the graph, so that sizes can be read from them."""
        for x in tensors:
            self.defined[x] = None
            for dim, place in _places(x):
                self.places.setdefault(dim, place)

    def prefer(self, operands: list[Tensor]) -> None:
        """Read sizes from a node's operands first, since files reuse symbols for unequal ones."""
        for x in reversed(operands):
            if x in self.defined:
                self.places.update(_places(x))

    def can_compute(self, dim: Dim) -> bool:
        """Whether the size can be computed from the tensors so far."""
        if not isinstance(dim, Symbolic) or dim in self.places:
            return True
        return all(symbol(name) in self.places for names in dim.terms for name in names)

    def materialize(self, x: Tensor) -> Tensor:
        """Emit what computes `x` if it is only a list of sizes. Any other tensor is returned."""
        if x.constant is not None or x in self.defined or x.symbols is None:
            return x
        if not all(map(self.can_compute, x.values())):
            raise Unknown
        t = self.tracer
        parts: list[Tensor] = []
        for known, run in groupby(x.values(), lambda dim: isinstance(dim, int)):
            dims = list(run)
            parts += [Tensor.of(dims, INT64)] if known else map(self._size, dims)
        joined = t.op("Concat", *parts, axis=0) if len(parts) > 1 else parts[0]
        return t.cast(joined if x.rank == 1 else t.reshape(joined, x.sizes), x.type)

    def _size(self, dim: Dim) -> Tensor:
        """Emit a size as a vector of one element."""
        t = self.tracer
        if not isinstance(dim, Symbolic):
            return t.ints([dim])
        if dim in self.places:
            x, index, in_values = self.places[dim]
            every = t.cast(t.reshape(x, [-1]), INT64) if in_values else t.op("Shape", x)
            return t.slice(every, 0, index, index + 1)
        return computed(t, dim, self._size)


def _places(x: Tensor) -> list[tuple[Dim, tuple[Tensor, int, bool]]]:
    values = () if x.symbols is None else x.symbols.flat
    shape = () if x.is_container else x.shape or ()
    return [
        (dim, (x, index, in_values))
        for in_values, dims in ((True, values), (False, shape))
        for index, dim in enumerate(dims)
        if isinstance(dim, Symbolic)
    ]
