"""Operators that pick or place elements by index. Builtin ones take no negative indices."""

from dataclasses import replace
from typing import Any

import numpy as np

from nnkit.formats.circle.exporter.exporter import CircleExporter
from nnkit.formats.circle.exporter.registry import rule
from nnkit.graph.dims import Shape, product, unknown
from nnkit.graph.dtypes import BOOL, INT32, INT64
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import replaced
from nnkit.ops.core.composite import positions, reshaped
from nnkit.ops.tensor.slice_gather_pad import gather_axes, zero_like
from nnkit.support.errors import NotSupported


def _from_the_start(w: CircleExporter, indices: Tensor, sizes: Shape, negative: int) -> Tensor:
    """As int32. With several sizes, the last axis has an index for each."""
    indices = w.int32(indices)
    if not negative or (indices.constant is not None and not (indices.data < 0).any()):
        return indices
    limits = w.reshape(w.vector(sizes), [len(sizes)] if len(sizes) > 1 else [])
    behind = w.cast(w.op("Less", indices, w.like(0, indices)), INT32)
    return w.op("Add", indices, w.op("Mul", behind, limits))


@rule("Gather")
def _gather(
    w: CircleExporter,
    y: Tensor,
    x: Tensor,
    indices: Tensor,
    *,
    axis: int,
    batch_dims: int,
    negative: int,
) -> Tensor:
    axis, batch = gather_axes(x, indices, axis, batch_dims)
    indices = _from_the_start(w, indices, x.dims[axis : axis + 1], negative)
    if w.job.tflite or (not batch and max(x.rank, y.rank) <= 4):
        return w.write("GATHER", [x, indices], y, axis=axis, batch_dims=batch)
    # onert ignores batch axes, and takes four axes at most.
    dims, picked = x.dims, indices.dims[batch:]
    if batch:
        lines = product(dims[:axis])
        starts = w.op("Mul", w.int32(positions(w, lines)), w.vector([dims[axis]]))
        groups = product(dims[:batch])
        starts = reshaped(w, starts, [groups, product(dims[batch:axis]), 1])
        indices = w.op("Add", starts, reshaped(w, indices, [groups, 1, product(picked)]))
    outer, inner = 1 if batch else product(dims[:axis]), product(dims[axis + 1 :])
    rows = reshaped(w, x, [outer, product(dims[: axis + 1]) if batch else dims[axis], inner])
    found = w.op("Gather", rows, w.reshape(indices, [-1]), axis=1, negative=0)
    return reshaped(w, found, [*dims[:axis], *picked, *dims[axis + 1 :]])


def _addresses(
    w: CircleExporter, x: Tensor, indices: Tensor, batch_dims: int, negative: int
) -> Tensor:
    """Rows of indices that start with the position on the batch axes."""
    depth = Tensor(shape=indices.dims[-1:]).size
    indices = _from_the_start(w, indices, x.dims[batch_dims:][:depth], negative)
    shape = w.vector([*indices.dims[:-1], 1]) if batch_dims else None
    leading = [
        w.op("Expand", w.int32(positions(w, indices.dims[axis], indices.rank - axis - 1)), shape)
        for axis in range(batch_dims)
    ]
    return w.op("Concat", *leading, indices, axis=-1)


@rule("GatherND")
def _gather_nd(w: CircleExporter, y: Tensor, x: Tensor, indices: Tensor, **attrs: int) -> Tensor:
    return w.write("GATHER_ND", [x, _addresses(w, x, indices, **attrs)], y)


@rule("ScatterND")
def _scatter_nd(
    w: CircleExporter, y: Tensor, x: Tensor, indices: Tensor, updates: Tensor, **attrs: Any
) -> Tensor:
    """Rows are numbered, so that the unsorted segment operators can place them."""
    if attrs["reduction"] not in ("none", "add", "mul", "max", "min"):
        raise NotSupported(f"has no {w.job.format} form with the reduction {attrs['reduction']}")
    rows = _addresses(w, x, indices, attrs["batch_dims"], attrs["negative"])
    depth = Tensor(shape=rows.dims[-1:]).size
    count, width = product(x.dims[:depth]), product(x.dims[depth:])
    steps = w.vector([product(x.dims[axis + 1 : depth]) for axis in range(depth)])
    ids = w.op(
        "ReduceSum", w.op("Mul", w.reshape(rows, [-1, depth]), steps), w.ints([1]), keepdims=0
    )
    old, new = reshaped(w, x, [count, width]), reshaped(w, updates, [ids.dims[0], width])
    own, both = w.int32(positions(w, count)), w.op("Concat", old, new, axis=0)
    ids, total = w.op("Concat", own, ids, axis=0), w.reshape(w.vector([count]), [])
    if attrs["reduction"] != "none":
        name = {"add": "SUM", "mul": "PROD"}.get(attrs["reduction"], attrs["reduction"].upper())
        return reshaped(w, w.write(f"UNSORTED_SEGMENT_{name}", [both, ids, total], old), x.dims)
    if ids.constant is not None:
        latest = np.zeros(own.size, INT32)
        latest[ids.data] = np.arange(ids.size)
        chosen = Tensor.of(latest)
    else:
        numbers = w.int32(positions(w, ids.dims[0]))
        chosen = w.write("UNSORTED_SEGMENT_MAX", [numbers, ids, total], own)
    return reshaped(w, w.op("Gather", both, chosen, negative=0), x.dims)


def with_axis_last(w: CircleExporter, x: Tensor, axis: int) -> tuple[Tensor, list[int]]:
    """The tensor with this axis and its last swapped, and the order that does and undoes that."""
    order = list(range(x.rank))
    order[axis], order[-1] = order[-1], order[axis]
    return w.transpose(x, order), order


@rule("TopK")
def _top_k(
    w: CircleExporter, y: Tensor, x: Tensor, k: Tensor, *, axis: int, largest: int, sorted: int
) -> list[Tensor] | None:
    def mirrored(z: Tensor) -> Tensor:
        return z if largest else w.op("Neg" if z.type.kind == "f" else "BitwiseNot", z)

    if x.quant and not largest:
        return None
    x, order = with_axis_last(w, mirrored(x), axis)
    shape = replaced(x.dims, x.rank - 1, unknown() if k.constant is None else k.ints()[0])
    likes = [replace(x, shape=shape, symbols=None), Tensor("", INT32, shape)]
    values, indices = w.write_all("TOPK_V2", [x, w.int32(w.reshape(k, []))], likes)
    return [mirrored(w.transpose(values, order)), w.cast(w.transpose(indices, order), INT64)]


@rule("Trilu")
def _trilu(
    w: CircleExporter, y: Tensor, x: Tensor, k: Tensor | None = None, *, upper: int
) -> Tensor:
    rows, columns = w.int32(positions(w, x.dims[-2], 1)), w.int32(positions(w, x.dims[-1]))
    edge = w.int32(w.ints(0) if k is None else w.reshape(k, []))
    kept = w.op("GreaterOrEqual" if upper else "LessOrEqual", w.op("Sub", columns, rows), edge)
    return w.op("Where", kept, x, zero_like(x))


@rule("GatherElements")
def _gather_elements(
    w: CircleExporter, y: Tensor, x: Tensor, indices: Tensor, *, axis: int
) -> Tensor | None:
    """For open sizes, as GATHER_ND of every element's full address."""
    if x.is_static and indices.is_static:
        return None
    sizes, rank = w.sizes_of(indices), x.rank
    parts = [
        w.op("Expand", w.int32(positions(w, dim, rank - a - 1)), sizes)
        for a, dim in enumerate(indices.dims)
    ]
    parts[axis] = _from_the_start(w, indices, (x.dims[axis],), 1)
    return w.write("GATHER_ND", [x, w.op("Stack", *parts, axis=rank)], y)


@rule("NonZero")
def _non_zero(w: CircleExporter, y: Tensor, x: Tensor) -> Tensor | None:
    if x.quant or not x.rank:
        return None
    rows = w.write("WHERE", [w.cast(x, BOOL)], Tensor("", INT64, (unknown(), x.rank)))
    return w.transpose(rows, [1, 0])


@rule("Compress")
def _compress(
    w: CircleExporter, y: Tensor, x: Tensor, condition: Tensor, *, axis: int | None
) -> Tensor:
    chosen = w.reshape(w.op("NonZero", condition), [-1])
    x = w.reshape(x, [-1]) if axis is None else x
    return w.op("Gather", x, chosen, axis=axis or 0, negative=0)
