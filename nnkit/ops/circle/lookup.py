"""Circle's operators that find positions or look rows up.

Scales are positive, so the stored integers of a quantised tensor are in the order of its values.
"""

import numpy as np

from nnkit.graph.dims import Shape
from nnkit.graph.dtypes import BOOL, FLOAT32, INT8, INT32, INT64, UINT8, Array, DType
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import agree, at_least, axis_of, has_rank, is_single
from nnkit.ops.core.composite import axis_in, define_composite, positions, single, vector
from nnkit.ops.core.registry import define
from nnkit.ops.core.tracer import Tracer
from nnkit.ops.tensor.slice_gather_pad import zero_like


@define_composite("circle.ArgMinMax", "any int! -> @to", "exact")
def _arg_extreme(t: Tracer, x: Tensor, axis: Tensor, *, largest: bool, to: DType) -> Tensor:
    ordered = t.cast(x, UINT8) if x.type == BOOL else x
    op = "ArgMax" if largest else "ArgMin"
    return t.cast(t.op(op, ordered, axis=axis_in(axis, x.rank), keepdims=0), to)


@define_composite("circle.TopK", "N int! -> N @to", "exact")
def _largest(t: Tracer, x: Tensor, k: Tensor, *, to: DType) -> list[Tensor]:
    """The k greatest of each row, in descending order, and their positions."""
    has_rank(x, "the input", 1)
    values, indices = t.emit("TopK", [x, vector([single(k, "k")])], {}, 2)
    return [values, t.cast(indices, to)]


@define_composite("circle.EmbeddingLookup", "int int -> @to", "exact")
def _scaled_lookup(
    t: Tracer, table: Tensor, ids: Tensor, *, scale: Array, zero_point: Array, to: DType
) -> Tensor:
    """Rows of a quantised table as real numbers. The parameters are one, or one for each row."""

    def of_rows(parameter: Array) -> Tensor:
        if parameter.size == 1:
            return Tensor.of(parameter.reshape(()))
        picked = t.op("Gather", Tensor.of(parameter), ids, negative=0)
        return t.unsqueeze(picked, *range(ids.rank, rows.rank))

    rows = t.op("Gather", table, ids, negative=0)
    if zero_point.any():
        rows = t.op("Sub", t.cast(rows, INT32), of_rows(zero_point))
    elif table.type == UINT8:  # early converters labelled their symmetric int8 weights uint8
        rows = t.cast(rows, INT8)
    return t.cast(t.op("Mul", t.cast(rows, FLOAT32), of_rows(scale)), to)


@define_composite("circle.HashtableLookup", "I I T -> T uint8", "exact")
def _table_lookup(t: Tracer, wanted: Tensor, keys: Tensor, values: Tensor) -> list[Tensor]:
    """The row of each key that is wanted, or zeros, and whether the key was there."""
    has_rank(wanted, "the lookups", 1, 1)
    (length,), rows = has_rank(keys, "the keys", 1, 1), has_rank(values, "the values", 1)[0]
    at_least("table sizes", [agree(length, rows, "there are {} keys for {} rows")], 1, "shape")
    matches = t.op("Equal", t.unsqueeze(wanted, 1), keys)
    marks = t.op("Where", matches, positions(t, length), Tensor.of(-1, INT64))
    found = t.op("ReduceMax", marks, t.ints([1]), keepdims=0)
    hits = t.op("GreaterOrEqual", found, t.like(0, found))
    picked = t.op("Gather", values, found)
    chosen = t.op("Where", t.unsqueeze(hits, *range(1, values.rank)), picked, zero_like(values))
    return [chosen, t.cast(hits, UINT8)]


@define("circle.HashtableFind", "T T T2 T2 -> T2", "exact")
def map_lookup(wanted: Tensor, keys: Tensor, values: Tensor, default: Tensor) -> Shape:
    is_single(default, "the default value")
    return wanted.dims


@map_lookup.numpy_kernel
def _numpy_map_lookup(wanted: Tensor, keys: Tensor, values: Tensor, default: Tensor) -> Array:
    """Of equal keys, the first counts."""
    backwards = (x.data.ravel()[::-1].tolist() for x in (keys, values))
    table, missing = dict(zip(*backwards, strict=True)), default.data.flat[0]
    found = [table.get(key, missing) for key in wanted.data.ravel().tolist()]
    return np.array(found, values.type).reshape(wanted.sizes)


@define_composite("circle.Bucketize", "num -> int32")
def _bucketize(t: Tracer, x: Tensor, *, boundaries: tuple[float, ...]) -> Tensor:
    """How many boundaries are not above each value."""
    real = t.unsqueeze(x if x.type.kind == "f" else t.cast(x, FLOAT32), x.rank)
    passed = t.op("Not", t.op("Less", real, Tensor.of(boundaries, real.type)))
    return t.op("ReduceSum", t.cast(passed, INT32), t.ints([x.rank]), keepdims=0)


@define_composite("circle.OneHot", "int int! T T -> T", "moves")
def _indicator(
    t: Tracer, indices: Tensor, depth: Tensor, on: Tensor, off: Tensor, *, axis: int
) -> Tensor:
    """Circle's ONE_HOT, where an index outside [0, depth) marks nothing."""
    axis, classes = axis_of(axis, indices.rank + 1), single(depth, "the depth")
    at_least("depth", [classes], 0, "operand-value")
    is_single(on, "the on value")
    is_single(off, "the off value")
    wide = t.unsqueeze(t.cast(indices, INT64), axis)
    marked = t.op("Equal", wide, positions(t, classes, indices.rank - axis))
    return t.op("Where", marked, t.reshape(on, ()), t.reshape(off, ()))
