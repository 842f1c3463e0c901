"""Quantised pooling and resizing, and the other operators that work on the stored integers alone.

As in LiteRT, the output takes the input's scale and zero point for granted.
"""

from itertools import product
from typing import Any

import numpy as np

from nnkit.graph.dims import Shape
from nnkit.graph.dtypes import FLOAT32, INT32, INT64, UINT8, Array
from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.registry import define
from nnkit.ops.core.tracer import Tracer
from nnkit.ops.nn.pool import POOL_ATTRS, pooled, window_counts
from nnkit.ops.nn.resize import TABLE_BYTES, resize
from nnkit.ops.quant.fixed_point import round_away
from nnkit.ops.quant.requantize import parameters, quantized, sum_type
from nnkit.support.arithmetic import ceil_div
from nnkit.support.errors import NotSupported
from nnkit.support.host import require_memory

UNIT = 1024  # integer interpolation's steps from one cell to the next

# SumPool of narrow integers in int32, which the passes make for the compiled CPU kernels.
define("WideSumPool", "int -> int32", attrs=POOL_ATTRS)(pooled)


def _has_one_type(node: Node, *sources: Tensor | None) -> None:
    output = node.outputs[0]
    for tensor in (*sources, output):
        parameters(tensor)
        if tensor is not None and (tensor.type != output.type or output.type.itemsize > 2):
            raise NotSupported(f"is not supported from quantised {tensor.type} to {output.type}")


@quantized("MaxPool", "Max", "Min")
def _on_stored_values(t: Tracer, node: Node, *operands: Tensor, **attrs: Any) -> Tensor:
    _has_one_type(node, *node.inputs)
    return t.op(node.op, *operands, **attrs)


@quantized("AveragePool")
def _average_pool(t: Tracer, node: Node, x: Tensor, **attrs: Any) -> Tensor:
    """Ties go away from the stored 0, and not from the zero point."""
    _has_one_type(node, node.inputs[0])
    if attrs.pop("count_include_pad"):
        raise NotSupported("is not supported on quantised tensors with count_include_pad")
    counts = np.maximum(window_counts(x, attrs, 0), 1)
    dtype = sum_type(x, int(counts.max(initial=0)))
    total = t.op("SumPool", t.cast(x, dtype), **attrs)
    half = t.op("Mul", t.op("Sign", total), Tensor.of(counts // 2, dtype))
    return t.cast(t.op("Div", t.op("Add", total, half), Tensor.of(counts, dtype)), x.type)


def _stride(old: int, new: int, transform: str) -> tuple[int, int]:
    """The distance between two outputs, in input cells, as a fraction."""
    require_memory(TABLE_BYTES * new, "the table of a resize")
    return (old - 1, new - 1) if "align_corners" in transform and new > 1 else (old, new)


def _places(old: int, new: int, transform: str) -> Any:
    """In float32, whose rounding decides the cell wherever an output falls on a border."""
    gain, loss = _stride(old, new, transform)
    offset = 0.5 if "half_pixel" in transform else 0
    return (np.arange(new, dtype=FLOAT32) + offset) * (np.float32(gain) / np.float32(loss))


def _nearest(old: int, new: int, transform: str) -> Any:
    rounding = round_away if "align_corners" in transform else np.floor
    return np.minimum(rounding(_places(old, new, transform)), old - 1)


def _float_taps(old: int, new: int, transform: str) -> list[tuple[Array, Array]]:
    places = _places(old, new, transform) - (0.5 if transform == "half_pixel" else 0)
    lower, upper = np.floor(places).clip(0, old - 1), np.ceil(places).clip(0, old - 1)
    return [(lower, 1 - (places - lower)), (upper, places - lower)]


def _integer_taps(old: int, new: int, transform: str) -> list[tuple[Array, Array]]:
    gain, loss = _stride(old, new, transform)
    stride = (UNIT * gain + loss // 2) // loss
    places = np.arange(new) * stride + (stride // 2 - UNIT // 2 if transform == "half_pixel" else 0)
    lower, upper = (places // UNIT).clip(0, old - 1), (ceil_div(places, UNIT)).clip(0, old - 1)
    return [(lower, UNIT - (places - UNIT * lower)), (upper, places - UNIT * lower)]


def bilinear_drifts(resize: Node) -> bool:
    """Whether the signed kernels, which step through the input in 1024ths, miss their places."""
    ends = int(resize.attrs["coordinate_transformation_mode"] == "align_corners")
    pairs = zip(resize.operands[0].dims, resize.outputs[0].dims, strict=True)
    return any(
        (old - ends) * 512 % (new - ends)
        for old, new in pairs
        if isinstance(old, int) and isinstance(new, int) and 1 < new != old
    )


def _take(t: Tracer, x: Tensor, axis: int, cells: Array) -> Tensor:
    return t.op("Gather", x, Tensor.of(cells, INT32), axis=axis)


@define("StoredBilinear", "I int! -> I")
def stored_bilinear(x: Tensor, shape: Tensor, *, transform: str) -> Shape:
    """RESIZE_BILINEAR of the stored integers of a channels-last image, to this shape."""
    return tuple(shape.values())


@stored_bilinear.decomposition
def _bilinear(t: Tracer, x: Tensor, shape: Tensor, *, transform: str) -> Tensor:
    """uint8 is interpolated in float32, and the signed types in integers."""
    in_floats = x.type == UINT8
    wide, taps = (FLOAT32, _float_taps) if in_floats else (INT64, _integer_taps)
    down, across = (taps(x.sizes[axis], shape.ints()[axis], transform) for axis in (1, 2))
    total = zero = Tensor.of(0, wide)
    for (columns, column_weights), (rows, row_weights) in product(across, down):
        term = t.cast(_take(t, _take(t, x, 2, columns), 1, rows), wide)
        for weights in (row_weights[:, None, None], column_weights[:, None]):
            term = t.op("Mul", term, Tensor.of(weights, wide))
        # Adding zero rounds the product, which a compiler could otherwise fuse with the sum.
        total = t.op("Add", total, t.op("Add", term, zero))
    if in_floats:
        return t.cast(t.op("Add", total, t.like(0.5, total)), x.type)
    half = t.op("Mul", t.op("Sign", total), t.like(UNIT**2 // 2, total))
    return t.cast(t.op("Div", t.op("Add", total, half), t.like(UNIT**2, total)), x.type)


@quantized("Resize")
def _resize(t: Tracer, node: Node, x: Tensor, *operands: Tensor | None, **attrs: Any) -> Tensor:
    _has_one_type(node, node.inputs[0])
    if not attrs["litert_rounding"] or x.rank != 4:
        raise NotSupported("is supported on quantised tensors only as Circle resizes images")
    shape: Any = resize.rule(x, *operands, **attrs)
    transform = attrs["coordinate_transformation_mode"]
    if 0 in shape:
        return t.fill(shape, 0, x.type)
    if attrs["mode"] == "linear":
        return t.op("StoredBilinear", x, t.ints(shape), transform=transform)
    for axis in (2, 1):
        x = _take(t, x, axis, _nearest(x.sizes[axis], shape[axis], transform))
    return x
