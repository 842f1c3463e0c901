"""int64 tensors with Python's arithmetic, for sizes and indices that are computed in the graph."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from nnkit.graph.dtypes import INT64
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.composite import vector
from nnkit.ops.core.tracer import Tracer

Operand: TypeAlias = "Numbers | int | Sequence[int]"


@dataclass(frozen=True)
class Numbers:
    tracer: Tracer
    tensor: Tensor

    def apply(self, op: str, *others: Operand) -> Numbers:
        t = self.tracer
        operands = (x.tensor if isinstance(x, Numbers) else t.ints(x) for x in others)
        return Numbers(t, t.op(op, self.tensor, *operands))

    def __add__(self, other: Operand) -> Numbers:
        return self.apply("Add", other)

    def __sub__(self, other: Operand) -> Numbers:
        return self.apply("Sub", other)

    def __mul__(self, other: Operand) -> Numbers:
        return self.apply("Mul", other)

    def __mod__(self, other: Operand) -> Numbers:
        return self.apply("Mod", other)

    def __floordiv__(self, other: Operand) -> Numbers:
        """Divide numbers that are not negative. It truncates."""
        return self.apply("Div", other)

    def __lt__(self, other: Operand) -> Numbers:
        return self.apply("Less", other)

    def __getitem__(self, index: int) -> Numbers:
        """One entry, which keeps its axis."""
        return Numbers(self.tracer, self.tracer.slice(self.tensor, 0, index, index + 1))

    def choose(self, if_true: Operand, if_false: Operand) -> Numbers:
        return self.apply("Where", if_true, if_false)

    def at_least(self, other: Operand) -> Numbers:
        return self.apply("Max", other)

    def at_most(self, other: Operand) -> Numbers:
        return self.apply("Min", other)

    def positions(self) -> Numbers:
        """0, 1, 2... up to this one number."""
        t = self.tracer
        return Numbers(t, t.op("Range", t.ints(0), self.tensor, t.ints(1)))


def numbers(t: Tracer, x: Tensor) -> Numbers:
    return Numbers(t, t.cast(x, INT64))


def size_of(t: Tracer, x: Tensor, start: int, end: int) -> Numbers:
    """The sizes of some axes, as a vector."""
    if Tensor(shape=x.dims[start:end]).is_static:
        return Numbers(t, vector(x.dims[start:end]))
    return Numbers(t, t.op("Shape", x, start=start, end=end))


def concat(*parts: Numbers) -> Tensor:
    return parts[0].tracer.op("Concat", *(part.tensor for part in parts), axis=0)
