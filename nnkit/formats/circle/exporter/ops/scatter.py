"""Export ScatterND, GatherElements and Trilu."""

from typing import Any

import numpy as np

from nnkit.formats.circle.exporter.exporter import CircleExporter
from nnkit.formats.circle.exporter.ops.slice_gather_pad import full_indices, non_negative_indices
from nnkit.formats.circle.exporter.registry import rule
from nnkit.graph.dims import product
from nnkit.graph.dtypes import INT32
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.composite import positions, reshaped
from nnkit.ops.tensor.slice_gather_pad import zero_like
from nnkit.support.errors import NotSupported


@rule("ScatterND")
def _scatter_nd(
    w: CircleExporter, y: Tensor, x: Tensor, indices: Tensor, updates: Tensor, **attrs: Any
) -> Tensor:
    """Number the rows, so that the unsorted segment operators can place them."""
    if attrs["reduction"] not in ("none", "add", "mul", "max", "min"):
        raise NotSupported(f"has no {w.job.format} form with the reduction {attrs['reduction']}")
    rows = full_indices(w, x, indices, attrs["batch_dims"], attrs["negative"])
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
    """For dynamic dimensions, export as a GATHER_ND of every element's full index."""
    if x.is_static and indices.is_static:
        return None
    return w.write("GATHER_ND", [x, _element_indices(w, x, indices, axis)], y)


@rule("ScatterElements")
def _scatter_elements(
    w: CircleExporter, y: Tensor, x: Tensor, indices: Tensor, updates: Tensor, **attrs: Any
) -> Tensor | None:
    """For dynamic dimensions, export as a ScatterND to every element's full index."""
    if x.is_static and indices.is_static:
        return None
    places = _element_indices(w, x, indices, attrs["axis"])
    return w.op("ScatterND", x, places, updates, reduction=attrs["reduction"], negative=0)


def _element_indices(w: CircleExporter, x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """Complete indices along one axis with their own positions on the others, on a new last one."""
    sizes, rank = w.sizes_of(indices), x.rank
    parts = [
        w.op("Expand", w.int32(positions(w, dim, rank - a - 1)), sizes)
        for a, dim in enumerate(indices.dims)
    ]
    parts[axis] = non_negative_indices(w, indices, (x.dims[axis],), 1)
    return w.op("Concat", *(w.unsqueeze(part, rank) for part in parts), axis=rank)
