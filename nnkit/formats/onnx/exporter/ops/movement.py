"""Operators that rearrange, pick or pad elements, where the core ones allow more than ONNX's."""

from typing import Any

from nnkit.formats.onnx.exporter.exporter import OnnxExporter
from nnkit.formats.onnx.exporter.registry import NeedsLaterOpset, rewrites
from nnkit.formats.onnx.exporter.shape_math import Numbers, joined, numbers, size_of
from nnkit.graph.dims import Symbolic
from nnkit.graph.dtypes import INT64
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import axes_of, axis_of, given
from nnkit.ops.core.composite import reshaped, spread, vector
from nnkit.ops.tensor.shape import permutation, split_sizes
from nnkit.ops.tensor.slice_gather_pad import gather_axes, pad_widths

rewrites("Identity")(lambda e, x: x)


def _is_known(x: Tensor) -> bool:
    return x.constant is not None or x.symbols is not None


@rewrites("Reshape")
def _reshape(e: OnnxExporter, x: Tensor, shape: Tensor, *, allowzero: int) -> Tensor | list[Tensor]:
    if _is_known(shape):
        dims = shape.values()
        is_sure = shape.constant is not None or shape not in e.sizes.defined  # symbols get misused
        if is_sure and x.shape is not None and dims in ([*x.shape], [-1] * x.rank):
            return x
        dynamic_sizes = [dim for dim in dims if isinstance(dim, Symbolic) or dim <= 0]
        if len(dynamic_sizes) == 1 and dynamic_sizes != [0]:
            shape = vector([-1 if isinstance(dim, Symbolic) else dim for dim in dims])
        elif is_sure and sum(dim == -1 or not e.sizes.tells(dim) for dim in dims) == 1:
            shape = vector([dim if e.sizes.tells(dim) else -1 for dim in dims])
    if shape.constant is not None and 0 not in shape.ints():
        allowzero = 0
    elif allowzero and e.opset < 14:  # it matters only to an empty tensor
        if shape.constant is not None:
            return e.fill(shape.ints(), 0, x.type)
        if 0 in (e.node.outputs[0].shape or ()):
            raise NeedsLaterOpset(14)
        allowzero = 0
    return e.keep(x, shape if shape.shape != () else e.unsqueeze(shape, 0), allowzero=allowzero)


@rewrites("Shape")
def _shape(e: OnnxExporter, x: Tensor, *, start: int, end: int | None) -> Tensor | None:
    if e.opset >= 15 or (start, end) == (0, None):
        return None
    return e.slice(e.op("Shape", x), 0, start, 2**31 - 1 if end is None else end)


@rewrites("Squeeze", "Unsqueeze")
def _squeeze(e: OnnxExporter, x: Tensor, axes: Tensor | None = None) -> Tensor | list[Tensor]:
    if (axes := given(axes)) is None:
        return e.keep(x) if e.node.op == "Squeeze" else x
    if e.node.op == "Squeeze" and axes.constant is not None and x.shape is not None:
        axes = e.ints(sorted({axis % x.rank for axis in axes.ints()}))
    return e.keep(x, e.reshape(axes, [-1]))


@rewrites("Transpose")
def _transpose(e: OnnxExporter, x: Tensor, perm: Tensor | None = None) -> Tensor | list[Tensor]:
    """An order that is known only at run time takes a Gather from the flattened input."""
    if (perm := given(perm)) is None:
        return e.keep(x)
    if perm.constant is not None:
        order = permutation(perm.size, perm)
        return x if order == sorted(order) else e.keep(x, e.ints(order))
    shape, steps = size_of(e, x, 0, x.rank), [Numbers(e, e.ints([1]))]
    for axis in reversed(range(1, x.rank)):
        steps.insert(0, steps[0] * shape[axis])
    sizes, strides = (Numbers(e, e.op("Gather", v, perm)) for v in (shape.tensor, joined(*steps)))
    index = Numbers(e, e.ints(0))
    for axis in range(x.rank):
        offsets = sizes[axis].positions() * strides[axis]
        index += Numbers(e, e.unsqueeze(offsets.tensor, *range(1, x.rank - axis)))
    return e.op("Gather", e.reshape(x, [-1]), index.tensor)


@rewrites("Split")
def _split(
    e: OnnxExporter,
    x: Tensor,
    sizes: Tensor | None = None,
    *,
    axis: int,
    num_outputs: int,
    even: int,
) -> list[Tensor]:
    sizes = given(sizes)
    if x.shape is not None and (sizes is None or sizes.constant is not None):
        lengths = split_sizes(x.dims[axis], sizes, num_outputs, even)
        if all(isinstance(length, int) for length in lengths):
            return e.keep(x, vector(lengths), axis=axis)
    if sizes is None:
        if e.opset < 18 and not even:
            raise NeedsLaterOpset(18)
        return e.keep(x, axis=axis, num_outputs=num_outputs if e.opset >= 18 else None)
    may_be_open = e.target.source.format != "onnx" if sizes.constant is None else -1 in sizes.ints()
    if may_be_open:
        stated, axis = numbers(e, sizes), axis_of(axis, x.rank)
        rest = size_of(e, x, axis, axis + 1) - stated.apply("ReduceSum") - 1
        sizes = (stated < 0).choose(rest, stated).tensor
    return e.keep(x, sizes, axis=axis)


@rewrites("circle.Select")
def _select(e: OnnxExporter, condition: Tensor, if_true: Tensor, if_false: Tensor) -> Tensor:
    aligned = e.unsqueeze(condition, *range(condition.rank, if_true.rank))
    y = e.op("Where", aligned, if_true, if_false)
    return y if y.rank == if_true.rank == if_false.rank else reshaped(e, y, if_true.dims)


@rewrites("Gather")
def _gather(
    e: OnnxExporter, x: Tensor, indices: Tensor, *, axis: int, batch_dims: int, **_: int
) -> Any:
    """Batch axes take a GatherND, with the gathered axis moved up to them."""
    if batch_dims:
        axis, batch_dims = gather_axes(x, indices, axis, batch_dims)
    if not batch_dims:
        return e.keep(x, indices, axis=axis)
    moved = e.op("MoveAxis", x, source=axis, destination=batch_dims)
    y = e.op("GatherND", moved, e.unsqueeze(indices, indices.rank), batch_dims=batch_dims)
    picked, between = (
        range(batch_dims, indices.rank),
        range(indices.rank, indices.rank + axis - batch_dims),
    )
    return e.transpose(y, [*range(batch_dims), *between, *picked, *range(between.stop, y.rank)])


@rewrites("ScatterND")
def _scatter_nd(e: OnnxExporter, x: Tensor, indices: Tensor, updates: Tensor, **attrs: Any) -> Any:
    """Batch axes become the first parts of each index."""
    if not (batch := attrs["batch_dims"]):
        return None
    shape, parts = vector([*indices.dims[:-1], 1]), []
    for axis in range(batch):
        steps = size_of(e, x, axis, axis + 1).positions().tensor
        parts.append(e.op("Expand", e.unsqueeze(steps, *range(1, indices.rank - axis)), shape))
    whole = e.op("Concat", *parts, e.cast(indices, INT64), axis=-1)
    return e.op("ScatterND", x, whole, updates, **attrs | {"batch_dims": 0})


@rewrites("ReverseSequence")
def _reverse_sequence(
    e: OnnxExporter, x: Tensor, lengths: Tensor, *, time_axis: int, batch_axis: int
) -> Any:
    if {time_axis, batch_axis} == {0, 1}:
        return None
    first = [axis_of(time_axis, x.rank), axis_of(batch_axis, x.rank)]
    order = [*first, *(axis for axis in range(x.rank) if axis not in first)]
    y = e.op("ReverseSequence", e.transpose(x, order), lengths, time_axis=0, batch_axis=1)
    return e.transpose(y, [order.index(axis) for axis in range(x.rank)])


@rewrites("OneHot")
def _one_hot(e: OnnxExporter, *operands: Tensor, axis: int, negative: int) -> list[Tensor] | None:
    return None if negative else e.decomposed()


@rewrites("Pad")
def _pad(
    e: OnnxExporter,
    x: Tensor,
    pads: Tensor,
    value: Tensor | None = None,
    axes: Tensor | None = None,
    *,
    mode: str,
) -> Tensor | list[Tensor]:
    value = value if value is None or not value.is_static else given(value)
    if pads.shape is not None and pads.rank == 2:
        pads = e.reshape(e.transpose(pads, [1, 0]), [-1])
    if axes is not None and axes.constant is not None and x.shape is not None:
        which = [*axes_of(axes.ints(), x.rank)]
        places, zeros = [*which, *(axis + x.rank for axis in which)], e.ints([0] * 2 * x.rank)
        pads, axes = spread(e, e.cast(pads, INT64), places, zeros), None
    if pads.constant is not None and not pads.data.any():
        return x
    if mode == "symmetric" or (mode == "wrap" and e.opset < 19 and axes is None):
        return _pad_by_index(e, x, pads, mode)
    return e.keep(x, pads, value and e.reshape(value, ()), axes, mode=mode)


def _pad_by_index(e: OnnxExporter, x: Tensor, pads: Tensor, mode: str) -> Tensor:
    """What is cropped is not repeated."""
    amounts, shape = numbers(e, pads), size_of(e, x, 0, x.rank)
    for axis, widths in enumerate(pad_widths(x.rank, pads)):
        if widths != (0, 0):
            before, after = amounts[axis], amounts[axis + x.rank]
            kept = shape[axis] + before.at_most(0) + after.at_most(0)
            index = (shape[axis] + before + after).positions() - before.at_least(0)
            index %= kept * 2 if mode == "symmetric" else kept
            index = index.at_most(kept * 2 - 1 - index) - before.at_most(0)
            x = e.op("Gather", x, index.tensor, axis=axis)
    return x


@rewrites("circle.BroadcastArgs")
def _broadcast_shapes(e: OnnxExporter, *shapes: Tensor) -> Tensor:
    rank = max(shape.size for shape in shapes)
    a, b = (joined(Numbers(e, e.ints([1] * (rank - x.size))), numbers(e, x)) for x in shapes)
    return e.cast(e.op("Where", e.op("Equal", a, e.ints(1)), b, a), shapes[0].type)
