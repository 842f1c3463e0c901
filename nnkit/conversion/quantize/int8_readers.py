"""Operators that only order or measure values, and so can read a quantised tensor's integers.

Their results are indices, sizes or booleans, which no quantisation follows. Each form here gives
exactly what the operator would on the dequantised values, or raises StaysFloat.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nnkit.conversion.quantize.int8_builder import Int8Builder, StaysFloat
from nnkit.graph.dtypes import FLOAT32, Array, Quantization, integer_range
from nnkit.graph.model import Node
from nnkit.graph.quantization import QuantParams
from nnkit.graph.tensor import Tensor

# LiteRT compares real values in whole 256ths, and aborts on a scale of 1 or more.
_COMPARABLE_SCALES, _COMPARED_SCALE = (2.0**-8, 1.0), 2.0**-4
_MIRRORED = {
    "Less": "Greater",
    "LessOrEqual": "GreaterOrEqual",
    "Greater": "Less",
    "GreaterOrEqual": "LessOrEqual",
    "Equal": "Equal",
    "NotEqual": "NotEqual",
}


def _measure(b: Int8Builder, node: Node) -> None:
    b.add(replace(node, inputs=[b.quantized(node.inputs[0])]))


def _bytes(b: Int8Builder, real: Tensor) -> Tensor:
    """The 8-bit activation behind a float tensor. These kernels have no int16 form."""
    x = b.activation(real)
    if x.constant or x.type.itemsize > 1:
        raise StaysFloat
    return x


def _search(b: Int8Builder, node: Node) -> None:
    b.add(replace(node, inputs=[_bytes(b, node.operands[0])]))


def _top_k(b: Int8Builder, node: Node) -> None:
    if not node.attrs["largest"]:
        raise StaysFloat
    x, (real, *indices) = b.activation(node.inputs[0]), node.outputs
    values = QuantParams.of(x).tensor(real.shape)
    b.add(replace(node, inputs=[x, *node.inputs[1:]], outputs=[values, *indices]))
    b.emit("Requantize", [values], real)


def _compare(b: Int8Builder, node: Node) -> None:
    """Compare two tensors that share their parameters, or one with a constant."""
    op, (left, right) = node.op, node.operands
    if b.is_constant(left):
        op, left, right = _MIRRORED[op], right, left
    x = _bytes(b, left)
    params = QuantParams.of(x)
    if b.is_constant(right):
        other = replace(Tensor.of(_threshold(op, b.real(right), params)), quant=x.quant)
    elif QuantParams.of(other := _bytes(b, right)) != params:
        raise StaysFloat
    b.add(replace(node, op=op, inputs=[_comparable(b, x), _comparable(b, other)]))


def _threshold(op: str, bound: Array, params: QuantParams) -> Array:
    """The stored values that split the type's values just where the real `bound` does."""
    low, high = integer_range(params.dtype)
    levels, bound = params.real(np.arange(low, high + 1)).astype(FLOAT32), bound.astype(FLOAT32)
    at_or_below = np.searchsorted(levels, bound, "right") - 1
    at_or_above = np.searchsorted(levels, bound, "left")
    found = at_or_below if op in ("Greater", "LessOrEqual") else at_or_above
    is_between = op in ("Equal", "NotEqual") and (at_or_below != at_or_above).any()
    if is_between or np.isnan(bound).any() or ((found < 0) | (found >= len(levels))).any():
        raise StaysFloat
    return np.asarray(found + low).astype(params.dtype)


def _comparable(b: Int8Builder, x: Tensor) -> Tensor:
    """The same stored integers, under a scale at which the kernel tells them all apart."""
    params = QuantParams.of(x)
    (scale,), (finest, coarsest) = params.quant.scale, _COMPARABLE_SCALES
    if finest <= scale < coarsest:
        return x
    quant = Quantization((_COMPARED_SCALE,), params.quant.zero_point)
    if x.constant:
        return replace(x, quant=quant)
    return b.scaled(x, _COMPARED_SCALE / scale, replace(params, quant=quant))


READERS: dict[str, Callable[[Int8Builder, Node], None]] = {
    **dict.fromkeys(("Shape", "Size"), _measure),
    **dict.fromkeys(("ArgMax", "ArgMin"), _search),
    **dict.fromkeys(_MIRRORED, _compare),
    "TopK": _top_k,
}
