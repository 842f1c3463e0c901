"""Append core nodes to a list. Importers, decompositions and passes all write through this."""

from collections.abc import Sequence
from typing import Any

from nnkit.graph.dtypes import INT64, DType
from nnkit.graph.model import Node
from nnkit.graph.sizes.symint import is_dynamic
from nnkit.graph.tensor import Tensor


class Emitter:
    def __init__(self, origin: Node | None = None) -> None:
        self.nodes: list[Node] = []
        self.origin = origin  # the file's operator that the new nodes stand for

    def emit(
        self, op: str, inputs: Sequence[Tensor | None], attrs: dict[str, Any], count: int = 1
    ) -> list[Tensor]:
        """Add a node with `count` new outputs, and return them."""
        outputs = [Tensor() for _ in range(count)]
        self.nodes.append(Node(op, list(inputs), outputs, attrs, origin=self.origin))
        return outputs

    def op(self, op: str, *inputs: Tensor | None, **attrs: Any) -> Tensor:
        return self.emit(op, inputs, attrs)[0]

    def ints(self, values: Sequence[int] | int) -> Tensor:
        return Tensor.of(values, INT64)

    def like(self, value: float, other: Tensor) -> Tensor:
        """A scalar constant of another tensor's type. It may be a plan's dynamic size."""
        if is_dynamic(value):
            return self.cast(self.ints(value), other.type)  # type: ignore[arg-type]
        return Tensor.of(value, other.type)

    def cast(self, x: Tensor, to: DType) -> Tensor:
        return x if x.dtype is not None and x.dtype == to else self.op("Cast", x, to=to)

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        return self.op("Reshape", x, self.ints(shape), allowzero=1)

    def transpose(self, x: Tensor, permutation: Sequence[int]) -> Tensor:
        if list(permutation) == sorted(permutation):
            return x
        return self.op("Transpose", x, self.ints(permutation))

    def unsqueeze(self, x: Tensor, *axes: int) -> Tensor:
        return self.op("Unsqueeze", x, self.ints(axes)) if axes else x

    def slice(self, x: Tensor, axis: int, start: int, end: int) -> Tensor:
        return self.op("Slice", x, self.ints([start]), self.ints([end]), self.ints([axis]))

    def flip(self, x: Tensor, *axes: int) -> Tensor:
        back, end = self.ints([-1] * len(axes)), self.ints([-(2**63)] * len(axes))
        return self.op("Slice", x, back, end, self.ints(axes), back)

    def split(self, x: Tensor, axis: int, parts: int) -> list[Tensor]:
        return self.emit("Split", [x], {"axis": axis, "num_outputs": parts}, parts)

    def fill(self, shape: Sequence[int], value: float, dtype: DType) -> Tensor:
        return self.op("Expand", Tensor.of(value, dtype), self.ints(shape))
