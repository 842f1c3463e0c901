"""Operators that spread the cells of sliding windows back over an image."""

import math
from typing import Any

import numpy as np

from nnkit.graph.dims import Shape, product, unknown_shape
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import agree, at_least, has_length, has_rank, has_shape
from nnkit.ops.core.registry import Trait, define
from nnkit.ops.core.tracer import Tracer
from nnkit.ops.core.window import WINDOW_ATTRS, output_sizes, spans, tap_positions, window_settings
from nnkit.ops.nn.conv import divides
from nnkit.ops.tensor.shape import sizes_in
from nnkit.ops.tensor.slice_gather_pad import check_indices


@define(
    "MaxUnpool",
    "N int int?! -> N",
    attrs={"pads": None, "strides": None},
    traits=Trait.CHANNELS_FIRST,
)
def max_unpool(
    x: Tensor,
    indices: Tensor,
    shape: Tensor | None = None,
    *,
    kernel_shape: tuple[int, ...],
    **attrs: Any,
) -> Shape:
    """The indices count through the whole output."""
    settings = window_settings(kernel_shape, WINDOW_ATTRS | attrs)
    has_length("kernel sizes", kernel_shape, len(has_rank(x, "the input", 2)) - 2)
    has_shape(indices, "the tensor of indices", x.dims)
    if shape is None:
        result = x.dims[:2] + tuple(
            (size - 1) * stride + taps - before - after
            for size, (taps, stride, _, before, after) in zip(x.dims[2:], settings, strict=True)
        )
        at_least("output sizes", result, 0, "shape")
    else:
        result = sizes_in(shape) if shape.is_static else unknown_shape(x.rank)
        has_length("output sizes", result, x.rank, "operand-value")
    if indices.constant is not None and isinstance(size := product(result), int):
        check_indices(indices.data, size, negative=0)
    return result


@max_unpool.decomposition
def _max_unpool(t: Tracer, x: Tensor, indices: Tensor, *others: Tensor, **attrs: Any) -> Tensor:
    shape: Any = max_unpool.rule(x, indices, *others, **attrs)
    blank = t.fill([math.prod(shape)], 0, x.type)
    return t.reshape(t.op("ScatterND", blank, t.unsqueeze(indices, -1), x, negative=0), shape)


@define("Col2Im", "T int! int! -> T", attrs={"pads": None, "strides": None, "dilations": None})
def col2im(x: Tensor, image: Tensor, block: Tensor, **attrs: Any) -> Shape:
    """`x` is [batch, channel and tap, window]. Cells that several windows cover get their sum."""
    batch, rows, windows = has_rank(x, "the input", 3, 3)
    spatial, taps = sizes_in(image), product(sizes_in(block))
    has_length("block sizes", sizes_in(block), len(spatial), "operand-value")
    if block.constant is not None:
        expected = product(output_sizes(spatial, block.ints(), WINDOW_ATTRS | attrs))
        agree(windows, expected, "the input has {} blocks and the image has room for {}")
        divides(taps, rows, "input")
    return batch, rows // taps, *spatial


@col2im.decomposition
def _col2im(t: Tracer, x: Tensor, image: Tensor, block: Tensor, **attrs: Any) -> Tensor:
    """What falls in the padding goes to one spare cell past the end."""
    shape = col2im.infer([x, image, block], attrs, 1)[0].sizes
    planes, cells = math.prod(shape[:2]), math.prod(shape[2:])
    places = tap_positions(spans(shape[2:], block.ints(), WINDOW_ATTRS | attrs))
    target, inside = np.zeros(1, int), np.ones(1, bool)
    for at, size in zip(places, shape[2:], strict=True):
        target, inside = target * size + at, inside & (at >= 0) & (at < size)
    indices = Tensor.of(np.where(inside, target, cells).reshape(-1, 1))
    updates = t.transpose(t.reshape(x, [planes, indices.size]), [1, 0])
    y = t.op("ScatterND", t.fill([cells + 1, planes], 0, x.type), indices, updates, reduction="add")
    return t.reshape(t.transpose(t.slice(y, 0, 0, cells), [1, 0]), shape)
