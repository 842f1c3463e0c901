"""Decompose operators whose dimensions are dynamic.

The decompositions listed here only pass most sizes on, or multiply them, so symbols will do. One
that needs a number after all raises TypeError, which ends the attempt. Symbols that
are not the same compare as unequal, so list none that would be wrong if they were equal.
"""

from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from typing import Any

from nnkit.graph.dims import Symbolic
from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor, Unknown
from nnkit.ops.core.decompose import decompose
from nnkit.ops.core.tracer import Tracer
from nnkit.ops.tensor.shape import holding
from nnkit.passes.specializer import static_operands

_TAKE_SYMBOLS = {
    *("RNN", "GRU", "LSTM", "Einsum", "RotaryEmbedding", "microsoft.MultiHeadAttention"),
    *("GroupNormalization", "InstanceNormalization", "microsoft.SkipLayerNormalization", "LRN"),
    *("QuantizeLinear", "DequantizeLinear", "microsoft.MatMulNBits", "ReduceLogSumExp"),
    *("Resize", "GridSample", "ConvTranspose", "AveragePool", "Pad", "circle.Select"),
    *("DFT", "STFT", "Hardmax", "EyeLike", "ReverseSequence", "DeformConv"),
}


class _DynamicTensor(Tensor):
    """A tensor that gives its sizes even if they are symbolic."""

    original: Tensor

    @property
    def sizes(self) -> Any:
        return self.dims


def with_dynamic_sizes(x: Tensor) -> Tensor:
    """A view of `x` whose `sizes` may be symbols. `original` undoes it."""
    if x.is_static:
        return x
    view = _DynamicTensor(*(getattr(x, field.name) for field in fields(x)))
    view.original = x
    return view


def original(x: Tensor) -> Tensor:
    return x.original if isinstance(x, _DynamicTensor) else x


class DynamicTracer(Tracer):
    """Passes nodes on to a writer, and shows their results with dynamic sizes."""

    def __init__(self, writer: Tracer) -> None:
        super().__init__(writer.origin)
        self.writer = writer

    def emit(
        self, op: str, inputs: Sequence[Tensor | None], attrs: dict[str, Any], count: int = 1
    ) -> list[Tensor]:
        found = self.writer.emit(op, [x and original(x) for x in inputs], attrs, count)
        return [*map(with_dynamic_sizes, found)]

    def ints(self, values: Any) -> Tensor:
        if isinstance(values, Sequence):
            return holding(tuple(values), (len(values),))
        return holding((values,), ())

    def like(self, value: Any, other: Tensor) -> Tensor:
        if isinstance(value, Symbolic):
            return self.cast(self.ints(value), other.type)
        return super().like(value, other)

    def scan(
        self,
        step: Callable[..., Sequence[Tensor]],
        states: Sequence[Tensor],
        sequences: Sequence[Tensor],
    ) -> list[Tensor]:
        def dynamic_step(inner: Tracer, *values: Tensor) -> list[Tensor]:
            return [*map(original, step(DynamicTracer(inner), *map(with_dynamic_sizes, values)))]

        operands = [*map(original, states)], [*map(original, sequences)]
        return [*map(with_dynamic_sizes, self.writer.scan(dynamic_step, *operands))]


def decompose_dynamic(writer: Tracer, node: Node) -> list[Tensor]:
    """Write the node's decomposition. Raises Unknown if that needs an unknown size or value."""
    try:
        if node.op not in _TAKE_SYMBOLS:
            return decompose(writer, node)
        wide = replace(node, inputs=[x and with_dynamic_sizes(x) for x in node.inputs])
        return [*map(original, decompose(DynamicTracer(writer), wide))]
    except TypeError:
        settings = static_operands(node)
        if all(x.is_static for x in node.operands) and all(x.constant for x in settings):
            raise
        raise Unknown from None
