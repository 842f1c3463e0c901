"""Builtin operators that reduce, accumulate or sort, in terms of others."""

import itertools
import math
from dataclasses import replace

import numpy as np

from nnkit.formats.circle.exporter.exporter import CircleExporter
from nnkit.formats.circle.exporter.fallbacks.movement import take
from nnkit.formats.circle.exporter.ops.shape import reshape_around_axis
from nnkit.formats.circle.exporter.registry import fallback
from nnkit.graph.dims import product
from nnkit.graph.dtypes import FLOAT32, INT32, integer_range
from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import replaced
from nnkit.ops.core.composite import number_table, reshaped
from nnkit.targets.builtins import ALL_REDUCTIONS
from nnkit.targets.micro.npu import averages_channels

MAX_PAIRS = 1 << 24  # elements of a table that compares every one with every other

_JOINS = {
    "SUM": "Add",
    "REDUCE_PROD": "Mul",
    "REDUCE_MAX": "Max",
    "REDUCE_MIN": "Min",
    "REDUCE_ANY": "Or",
    "REDUCE_ALL": "And",
}


def _axes(node: Node) -> list[int]:
    x, axes = node.operands
    return sorted({axis % x.rank for axis in axes.ints()})


def _as_result(w: CircleExporter, found: Tensor, node: Node) -> Tensor:
    """Drop the reduced axes, which `found` still has, unless the node keeps them."""
    if node.attrs["keep_dims"]:
        return found
    axes = _axes(node)
    return reshaped(w, found, [n for axis, n in enumerate(found.dims) if axis not in axes])


@fallback("REDUCE_ANY REDUCE_MIN")
def _as_its_opposite(w: CircleExporter, node: Node) -> Tensor | None:
    (x, axes), y = node.operands, node.outputs[0]
    if x.quant or x.type.name not in ("bool", "float32", "int32"):
        return None

    def opposite(z: Tensor) -> Tensor:
        if z.type == INT32:
            return w.op("Sub", w.like(-1, z), z)
        return w.op("Neg" if z.type == FLOAT32 else "Not", z)

    name = "REDUCE_ALL" if node.op == "REDUCE_ANY" else "REDUCE_MAX"
    return opposite(w.write(name, [opposite(x), axes], y, **node.attrs))


@fallback(ALL_REDUCTIONS)
def _at_a_low_rank(w: CircleExporter, node: Node) -> Tensor | None:
    """Reduce each run of neighbouring axes as the middle one of three."""
    x, y, axes = node.operands[0], node.outputs[0], _axes(node)
    if x.rank < 4 or not w.has_kernel_for(node.op, x):
        return None
    if x.quant and axes and axes[-1] - axes[0] >= len(axes):  # it would be rounded twice
        return None
    for _, pairs in itertools.groupby(enumerate(axes), lambda pair: pair[1] - pair[0]):
        run, dims = [axis for _, axis in pairs], x.dims
        outer, inner = dims[: run[0]], dims[run[-1] + 1 :]
        rows = reshaped(w, x, [product(outer), product(dims[a] for a in run), product(inner)])
        like = replace(y, shape=replaced(rows.dims, 1, 1))
        found = w.write(node.op, [rows, w.vector([1])], like, keep_dims=True)
        x = reshaped(w, found, [*outer, *[1] * len(run), *inner])
    return _as_result(w, x, node)


@fallback(" ".join(_JOINS))
def _by_halving(w: CircleExporter, node: Node) -> Tensor | None:
    """Join each axis's halves element by element, until one element is left."""
    x = node.operands[0]
    if x.quant or 0 in x.dims:
        return None
    for axis in _axes(node):
        while (size := x.size_at(axis)) > 1:
            half = size // 2
            halves = w.slice(x, axis, 0, half), w.slice(x, axis, half, 2 * half)
            joined = w.op(_JOINS[node.op], *halves)
            x = w.op("Concat", joined, w.slice(x, axis, 2 * half, size), axis=axis)
    return _as_result(w, x, node)


@fallback("EQUAL")
def _all_infinite(w: CircleExporter, node: Node) -> Tensor | None:
    """Ask whether all elements are -inf, and not whether their maximum is; likewise for inf."""
    extreme, limit = sorted(node.operands, key=lambda x: x.constant is not None)
    if limit.constant is None or limit.size != 1 or limit.rank > extreme.rank:
        return None
    source = w.makers.get(extreme)
    while source and source.op == "RESHAPE":
        source = w.makers.get(source.operands[0])
    wanted = {-math.inf: "REDUCE_MAX", math.inf: "REDUCE_MIN"}.get(limit.data.item())
    if source is None or source.op != wanted:
        return None
    x, axes = source.operands
    each = w.op("Equal", x, w.reshape(limit, []))
    like = Tensor("", each.dtype, source.outputs[0].shape)
    return w.copy(w.write("REDUCE_ALL", [each, axes], like, **source.attrs), node.outputs[0])


@fallback("CUMSUM")
def _by_doubling(w: CircleExporter, node: Node) -> Tensor:
    """Add the sums so far to themselves, shifted by 1, 2, 4..."""
    x, axis = node.operands[0], node.operands[1].ints()[0] % node.operands[0].rank
    rows, size = reshape_around_axis(w, x, axis), x.size_at(axis)

    def shifted(z: Tensor, by: int) -> Tensor:
        widths = (-by, by) if node.attrs.get("reverse") else (by, -by)
        return w.op("Pad", z, w.ints([0, widths[0], 0, 0, widths[1], 0]))

    rows = shifted(rows, 1) if node.attrs.get("exclusive") else rows
    for power in range((size - 1).bit_length()):
        rows = w.op("Add", rows, shifted(rows, 1 << power))
    return reshaped(w, rows, x.dims)


@fallback("MEAN")
def _mean_of_one_column(w: CircleExporter, node: Node) -> Tensor | None:
    """Line an image's cells up in one column, since only then do NPUs average the channels."""
    if not averages_channels(node):
        return None
    (x, axes), y = node.operands, node.outputs[0]
    column = w.reshape(x, [1, -1, 1, x.sizes[3]])
    like = replace(y, shape=(*column.dims[:3], 1))
    return w.copy(w.write("MEAN", [column, axes], like, keep_dims=True), y)


@fallback("TOPK_V2")
def _by_ranking(w: CircleExporter, node: Node) -> list[Tensor] | None:
    """Count the elements that come before each, and pick those with the first k places."""
    x, y = node.operands[0], node.outputs[0]
    size, k = x.size_at(-1), y.size_at(-1)
    if x.quant or x.size * size > MAX_PAIRS:
        return None
    own, other = w.reshape(x, [-1, size, 1]), w.reshape(x, [-1, 1, size])
    numbers = number_table(size)
    wins_tie = w.op("And", w.op("Equal", other, own), Tensor.of(numbers < numbers[:, None]))
    is_ahead = w.cast(w.op("Or", w.op("Greater", other, own), wins_tie), FLOAT32)
    places = w.reshape(w.op("ReduceSum", is_ahead, w.ints([2])), [-1, 1, size])
    chosen = w.cast(w.op("Equal", places, Tensor.of(number_table(k)[:, None], FLOAT32)), FLOAT32)
    like = Tensor("", INT32, chosen.dims[:2])
    indices = w.write("ARG_MAX", [chosen, Tensor.of(2, INT32)], like, output_type="INT32")
    starts = Tensor.of(np.arange(0, x.size, size)[:, None], INT32)
    values = take(w, w.reshape(x, [-1]), 0, w.reshape(w.op("Add", indices, starts), [-1]))
    return [w.reshape(values, y.sizes), w.reshape(indices, y.sizes)]


@fallback("UNSORTED_SEGMENT_SUM UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN")
def _by_masking(w: CircleExporter, node: Node) -> Tensor | None:
    """Reduce all rows for each segment, with a neutral value in place of the others' rows."""
    (x, ids, _), y, kind = node.operands, node.outputs[0], node.op.rpartition("_")[2]
    count = y.size_at(0)
    if x.size * count > MAX_PAIRS:
        return None
    low, high = (-math.inf, math.inf) if x.type == FLOAT32 else integer_range(x.type)
    neutral = w.like({"SUM": 0, "PROD": 1, "MAX": low, "MIN": high}[kind], x)
    segments = Tensor.of(number_table(count).reshape(-1, 1, 1), ids.type)
    belongs = w.op("Equal", w.reshape(ids, [1, -1, 1]), segments)
    rows = w.op("Where", belongs, w.reshape(x, [1, ids.size, -1]), neutral)
    return w.reshape(w.op(f"Reduce{kind.title()}", rows, w.ints([1])), y.sizes)
