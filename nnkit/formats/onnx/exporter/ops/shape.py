"""Export the operators that reshape, transpose or split tensors."""

from typing import Any

from nnkit.formats.onnx.exporter.exporter import OnnxExporter
from nnkit.formats.onnx.exporter.registry import NeedsLaterOpset, rewrites
from nnkit.formats.onnx.exporter.shape_math import Numbers, concat, numbers, size_of
from nnkit.graph.dims import Symbolic
from nnkit.graph.dtypes import is_float
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import axis_of, given
from nnkit.ops.core.composite import vector
from nnkit.ops.tensor.shape import permutation, split_sizes, to_channels_first, to_channels_last

rewrites("Identity")(lambda e, x: x)


@rewrites("Range")
def _range(e: OnnxExporter, *operands: Tensor, **attrs: Any) -> list[Tensor]:
    return e.keep(*(e.reshape(x, ()) for x in operands), **attrs)


def in_channels_first(
    e: OnnxExporter, x: Tensor, *others: Tensor | None, **attrs: Any
) -> list[Tensor]:
    """Export the current node in the channels-first layout, between two transposes."""
    planes = e.transpose(x, to_channels_first(x.rank))
    results = e.emit(
        e.node.op, [planes, *others], attrs | {"channels_last": 0}, len(e.node.outputs)
    )
    return [e.transpose(y, to_channels_last(x.rank)) for y in results]


@rewrites("DepthToSpace", "SpaceToDepth")
def _depth_space(e: OnnxExporter, x: Tensor, **attrs: Any) -> list[Tensor] | None:
    """Decompose it for integers, of which onnxruntime moves only 8-bit ones."""
    if attrs["channels_last"]:
        return in_channels_first(e, x, **attrs)
    return None if is_float(x.type) else e.decompose_current()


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
        elif is_sure and sum(dim == -1 or not e.sizes.can_compute(dim) for dim in dims) == 1:
            shape = vector([dim if e.sizes.can_compute(dim) else -1 for dim in dims])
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
    sizes, strides = (Numbers(e, e.op("Gather", v, perm)) for v in (shape.tensor, concat(*steps)))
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
    may_have_rest = (
        e.target.source.format != "onnx" if sizes.constant is None else -1 in sizes.ints()
    )
    if may_have_rest:
        stated, axis = numbers(e, sizes), axis_of(axis, x.rank)
        rest = size_of(e, x, axis, axis + 1) - stated.apply("ReduceSum") - 1
        sizes = (stated < 0).choose(rest, stated).tensor
    return e.keep(x, sizes, axis=axis)
