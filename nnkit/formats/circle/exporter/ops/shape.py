"""Export the operators that reshape, transpose, join, split or repeat tensors."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from nnkit.formats.circle.exporter.exporter import CircleExporter
from nnkit.formats.circle.exporter.registry import rule
from nnkit.formats.circle.exporter.writer import INT32_MAX
from nnkit.formats.circle.exporter.xnnpack import MAX_DELEGATED_AXES, MAX_JOINED, suits_xnnpack
from nnkit.graph.dims import product
from nnkit.graph.dtypes import INT16, INT32, INT64, UINT8
from nnkit.graph.tensor import Tensor, Unknown
from nnkit.ops import OPERATORS
from nnkit.ops.core.checks import given, replaced
from nnkit.ops.core.composite import number_table, reshaped
from nnkit.ops.tensor.shape import permutation, split_sizes, to_channels_first, to_channels_last

MAX_AXES = 5  # for LiteRT's kernels that slice, pad and transpose
MAX_TRANSPOSED_AXES = 6  # from version 6 of LiteRT's kernel on


@rule("Identity")
def _identity(w: CircleExporter, y: Tensor, x: Tensor) -> Tensor:
    return x


@rule("Shape")
def _shape(w: CircleExporter, y: Tensor, x: Tensor, *, start: int, end: int | None) -> Tensor:
    sizes = w.slice(w.sizes_of(x), 0, start, INT32_MAX if end is None else end)
    return w.cast(sizes, INT64)


@rule("Size")
def _size(w: CircleExporter, y: Tensor, x: Tensor) -> Tensor:
    return w.op("ReduceProd", w.cast(w.sizes_of(x), INT64), keepdims=0)


def _write_view(w: CircleExporter, x: Tensor, y: Tensor) -> Tensor:
    """Reshape `x` to the shape of `y`. A RESHAPE just before is skipped."""
    if x.shape == y.shape and x.quant == y.quant:
        return x
    last = next((node for node in w.nodes[-4:] if x in node.outputs), None)
    return w.copy(last.operands[0] if last and last.op == "RESHAPE" else x, y)


@rule("Reshape")
def _reshape(w: CircleExporter, y: Tensor, x: Tensor, shape: Tensor, *, allowzero: int) -> Tensor:
    dynamic_sizes = [dim for dim in y.dims if not isinstance(dim, int)]
    if not dynamic_sizes or (len(dynamic_sizes) == 1 and 0 not in y.dims):
        return _write_view(w, x, y)
    values = shape.values()
    if shape not in w.live:
        dims = [x.dims[i] if n == 0 and not allowzero else n for i, n in enumerate(values)]
        return w.write("RESHAPE", [x, w.vector(dims)], y)
    sizes = w.int32(w.reshape(shape, [len(values)]))
    if not allowzero and any(n == 0 or getattr(n, "anonymous", False) for n in values[: x.rank]):
        own = w.vector([*x.dims, *[0] * len(values)][: len(values)])
        sizes = w.op("Where", w.op("Equal", sizes, w.like(0, sizes)), own, sizes)
    return w.write("RESHAPE", [x, sizes], y)


@rule("Flatten", "Squeeze", "Unsqueeze")
def _view(w: CircleExporter, y: Tensor, x: Tensor, *axes: Tensor | None, **attrs: Any) -> Tensor:
    if y.is_static:
        return _write_view(w, x, y)
    if any(operand and operand.constant is None for operand in axes):
        raise Unknown
    (found,) = OPERATORS[w.node.op].infer([x.stored(), *axes], attrs, 1)
    return _write_view(w, x, replace(y, shape=found.dims))


@rule("Transpose")
def _transpose(w: CircleExporter, y: Tensor, x: Tensor, perm: Tensor | None = None) -> Tensor:
    if perm is not None and perm.constant is None and perm.size:
        return w.write("TRANSPOSE", [x, w.int32(perm)], y)
    order = permutation(x.rank, perm)
    y = replace(y, shape=tuple(x.dims[axis] for axis in order))
    long = [axis for axis in order if x.dims[axis] != 1]
    if long == sorted(long) and sum(not isinstance(dim, int) for dim in x.dims) < 2:
        return _write_view(w, x, y)
    if x.rank <= MAX_AXES:
        return w.write("TRANSPOSE", [x, w.vector(order)], y)
    runs: list[list[int]] = []  # of axes that stay together
    for axis in long:
        if runs and sorted(long).index(axis) == sorted(long).index(runs[-1][-1]) + 1:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    sizes = [product(x.dims[axis] for axis in run) for run in sorted(runs)]
    order = [sorted(runs).index(run) for run in runs]
    if len(runs) <= MAX_AXES:
        return _write_view(w, w.transpose(reshaped(w, x, sizes), order), y)
    if len(runs) <= MAX_TRANSPOSED_AXES and w.job.tflite:
        x = reshaped(w, x, sizes)
        like = replace(y, shape=tuple(sizes[axis] for axis in order))
        return _write_view(w, w.write("TRANSPOSE", [x, w.vector(order)], like), y)
    now = list(range(len(runs)))
    for done, axis in enumerate(order):  # bring one axis after another to its place
        at, dims = now.index(axis), [sizes[a] for a in now]
        parts = dims[:done], dims[done:at], dims[at : at + 1], dims[at + 1 :]
        x = w.transpose(reshaped(w, x, [*map(product, parts)]), [0, 2, 1, 3])
        now.insert(done, now.pop(at))
    return _write_view(w, x, y)


@rule("Expand")
def _expand(w: CircleExporter, y: Tensor, x: Tensor, shape: Tensor) -> Tensor:
    """Export as BROADCAST_TO, which needs the result's sizes where Expand may have a 1."""
    if y.is_static:
        if x.is_static and x.size == y.size:
            return _write_view(w, x, y)
        if x.is_static and x.constant is None:
            padded = (1,) * (y.rank - x.rank) + x.sizes
            counts = [new // old for new, old in zip(y.sizes, padded, strict=True)]
            if _can_repeat_by_joining(w, x, counts):
                return _repeat_by_joining(w, w.reshape(x, padded), counts)
        sizes = w.vector(y.dims)
    elif all(dim == 1 for dim in x.dims) and shape.size >= x.rank:
        sizes = w.int32(shape)
    else:
        both = [w.sizes_of(x), w.int32(shape)]
        sizes = w.write("BROADCAST_ARGS", both, Tensor("", INT32, (y.rank,)))
    return w.write("BROADCAST_TO", [x, sizes], y)


@rule("Tile")
def _tile(w: CircleExporter, y: Tensor, x: Tensor, repeats: Tensor) -> Tensor:
    if repeats.constant is not None and _can_repeat_by_joining(w, x, repeats.ints()):
        return _repeat_by_joining(w, x, repeats.ints())
    return w.write("TILE", [x, w.int32(repeats)], y) if x.rank else x


def _can_repeat_by_joining(w: CircleExporter, x: Tensor, counts: Sequence[int]) -> bool:
    is_better = suits_xnnpack(w, x) or (x.quant is not None and x.dtype == INT16)  # TILE lacks it
    return is_better and all(0 < count <= MAX_JOINED for count in counts)


def _repeat_by_joining(w: CircleExporter, x: Tensor, counts: Sequence[int]) -> Tensor:
    """Repeat with CONCATENATION, since XNNPACK lacks TILE and BROADCAST_TO."""
    for axis, count in reversed([*enumerate(counts)]):
        x = w.op("Concat", *[x] * count, axis=axis)
    return x


@rule("Concat")
def _concat(w: CircleExporter, y: Tensor, *parts: Tensor, axis: int) -> Tensor:
    """Export as CONCATENATION. Only its uint8 kernel rescales, so other parts are requantised."""
    kept = [x for x in parts if x.dims[axis] != 0] or parts[:1]
    if y.quant and (y.dtype != UINT8 or len(kept) == 1):
        kept = [w.requantize(x, y) if x.quant else replace(x, quant=y.quant) for x in kept]
    if len(kept) == 1:
        return kept[0]
    axis %= y.rank
    if y.rank <= MAX_DELEGATED_AXES:
        return w.write("CONCATENATION", kept, y, axis=axis)
    flat = [reshape_around_axis(w, x, axis) for x in kept]
    length = sum(x.dims[axis] for x in kept)
    joined = w.write(
        "CONCATENATION", flat, replace(y, shape=replaced(flat[0].dims, 1, length)), axis=1
    )
    return reshaped(w, joined, replaced(kept[0].dims, axis, length))


@rule("Split")
def _split(
    w: CircleExporter,
    y: Tensor,
    x: Tensor,
    sizes: Tensor | None = None,
    *,
    axis: int,
    num_outputs: int,
    even: int,
) -> list[Tensor] | None:
    axis %= x.rank
    if num_outputs == 1:
        return [x]
    fixed = x.is_static and (sizes is None or sizes.constant is not None)
    if fixed and (x.type.kind in "bO" or not w.job.tflite):  # onert's SPLIT_V gives zeros
        return None
    if isinstance(x.dims[axis], int) and (sizes is None or sizes.constant is not None):
        # XNNPACK takes SPLIT and SLICE, and not SPLIT_V.
        lengths = Tensor(shape=tuple(split_sizes(x.dims[axis], sizes, num_outputs, even))).sizes
        has_kernel = w.job.tflite and x.type.kind not in "bO" and x.rank <= MAX_DELEGATED_AXES
        if has_kernel and len(set(lengths)) == 1:
            operands = [Tensor.of(axis, INT32), x]
            return w.write_all("SPLIT", operands, w.node.outputs, num_splits=num_outputs)
        edges = itertools.pairwise(itertools.accumulate(lengths, initial=0))
        return [w.slice(x, axis, start, end) for start, end in edges]
    if given(sizes) is None and not isinstance(x.dims[axis], int):
        length = w.vector([x.dims[axis] + num_outputs - 1])
        each = w.op("Div", length, w.like(num_outputs, length))
        sizes = w.op("Concat", *[each] * (num_outputs - 1), w.vector([-1]), axis=0)
    elif sizes is None or sizes.constant is not None:
        sizes = w.vector(split_sizes(x.dims[axis], sizes, num_outputs, even))
    operands = [x, w.int32(sizes), Tensor.of(axis, INT32)]
    return w.write_all("SPLIT_V", operands, w.node.outputs, num_splits=num_outputs)


def reshape_around_axis(w: CircleExporter, x: Tensor, axis: int) -> Tensor:
    """Reshape to three axes: all before `axis`, `axis` itself, and all after it."""
    return reshaped(w, x, [product(x.dims[:axis]), x.dims[axis], product(x.dims[axis + 1 :])])


@rule("Range")
def _range(w: CircleExporter, y: Tensor, *operands: Tensor, **_: Any) -> Tensor:
    return w.write("RANGE", [w.reshape(x, []) for x in operands], y)


def in_channels_last(w: CircleExporter, x: Tensor, *others: Tensor | None, **attrs: Any) -> Tensor:
    """Export the current node in the channels-last layout, between two transposes."""
    moved = w.transpose(x, to_channels_last(x.rank))
    y = w.op(w.node.op, moved, *others, **{**attrs, "channels_last": 1})
    return w.transpose(y, to_channels_first(x.rank))


@rule("DepthToSpace", "SpaceToDepth")
def _depth_space(w: CircleExporter, y: Tensor, x: Tensor, **attrs: Any) -> Tensor | None:
    """Export as the builtin, which orders channels as DCR does. CRD takes a Gather too."""
    if x.quant and x.dtype == INT16 and x.is_static:  # the builtin lacks it, and TRANSPOSE has it
        return None
    if not attrs["channels_last"]:
        return in_channels_last(w, x, **attrs)
    block, to_space = attrs["blocksize"], w.node.op == "DepthToSpace"

    def reorder_channels(deep: Tensor, rows: int, columns: int) -> Tensor:
        if attrs["mode"] == "DCR":
            return deep
        if deep.is_static and suits_xnnpack(w, deep):
            matrices = w.reshape(deep, [math.prod(deep.sizes[:3]), rows, columns])
            return w.reshape(w.transpose(matrices, [0, 2, 1]), deep.sizes)
        order = number_table(Tensor(shape=deep.dims[3:]).size).reshape(rows, columns).T
        return w.op("Gather", deep, Tensor.of(order.ravel()), axis=3)

    if to_space:
        return w.write("DEPTH_TO_SPACE", [reorder_channels(x, -1, block**2)], y, block_size=block)
    return reorder_channels(w.write("SPACE_TO_DEPTH", [x], y, block_size=block), block**2, -1)


def with_axis_last(w: CircleExporter, x: Tensor, axis: int) -> tuple[Tensor, list[int]]:
    """The tensor with this axis and its last swapped, and the order that does and undoes that."""
    order = list(range(x.rank))
    order[axis], order[-1] = order[-1], order[axis]
    return w.transpose(x, order), order


@rule("Stack")
def _stack(w: CircleExporter, y: Tensor, *parts: Tensor, axis: int) -> Tensor | None:
    if y.quant or y.type.name not in ("float32", "int32", "int64") or y.rank > 4:
        return None
    if suits_xnnpack(w, y) and y.is_static and len(parts) <= MAX_JOINED:  # it lacks PACK
        return None
    return w.write("PACK", parts, y, axis=axis % y.rank, values_count=len(parts))
