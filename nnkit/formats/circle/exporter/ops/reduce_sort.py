"""Export reductions, CumSum, and the operators that search: ArgMax, TopK, NonZero and Compress."""

from dataclasses import replace

from nnkit.formats.circle.exporter.exporter import CircleExporter
from nnkit.formats.circle.exporter.ops.shape import with_axis_last
from nnkit.formats.circle.exporter.registry import rule
from nnkit.formats.circle.exporter.xnnpack import MAX_DELEGATED_AXES
from nnkit.graph.dims import product, unknown
from nnkit.graph.dtypes import BOOL, INT32, INT64, is_float
from nnkit.graph.tensor import Tensor, Unknown
from nnkit.ops.core.checks import replaced
from nnkit.ops.core.composite import reshaped, vector
from nnkit.ops.math.reduce import reduced_axes

_REDUCERS = {
    "ReduceSum": "SUM",
    "ReduceMean": "MEAN",
    "ReduceProd": "REDUCE_PROD",
    "ReduceMax": "REDUCE_MAX",
    "ReduceMin": "REDUCE_MIN",
}


@rule(*_REDUCERS)
def _reduce(
    w: CircleExporter,
    y: Tensor,
    x: Tensor,
    axes: Tensor | None = None,
    *,
    keepdims: int,
    noop_with_empty_axes: int,
) -> Tensor | None:
    name = _REDUCERS[w.node.op]
    if name == "MEAN" and not (x.quant or is_float(x.type)):
        return None
    if name == "REDUCE_MIN" and w.lacks(name, x):
        attrs = {"keepdims": keepdims, "noop_with_empty_axes": noop_with_empty_axes}
        return w.op("Neg", w.op("ReduceMax", w.op("Neg", x), axes, **attrs))
    if x.dtype == BOOL:
        name = "REDUCE_ANY" if name == "REDUCE_MAX" else "REDUCE_ALL"
    if axes is None or axes.constant is not None or not axes.size:
        axes = w.ints(reduced_axes(x.rank, axes, noop_with_empty_axes))
        if not axes.size:
            return w.requantize(x, y)
        if x.rank > MAX_DELEGATED_AXES:
            return _reduce_as_matrix(w, x, axes.ints(), keepdims)
    elif 0 in x.dims:  # the kernels give the largest finite number where infinity is due
        raise Unknown
    return w.write(name, [x, w.int32(axes)], y, keep_dims=bool(keepdims))


def _reduce_as_matrix(w: CircleExporter, x: Tensor, axes: list[int], keepdims: int) -> Tensor:
    """Merge the axes that stay into rows, and those that are reduced into columns."""
    kept = [axis for axis in range(x.rank) if axis not in axes]
    sizes = [product(x.dims[axis] for axis in group) for group in (kept, axes)]
    matrix = reshaped(w, w.transpose(x, [*kept, *sorted(axes)]), sizes)
    found = w.op(w.node.op, matrix, w.ints([1]), keepdims=0)
    with_ones = [1 if axis in axes else dim for axis, dim in enumerate(x.dims)]
    return reshaped(w, found, with_ones if keepdims else [x.dims[axis] for axis in kept])


@rule("CumSum")
def _cumsum(w: CircleExporter, y: Tensor, x: Tensor, axis: Tensor, **attrs: int) -> Tensor:
    options = {name: bool(value) for name, value in attrs.items()}
    return w.write("CUMSUM", [x, w.int32(w.reshape(axis, []))], y, **options)


@rule("ArgMax", "ArgMin")
def _arg_min_max(
    w: CircleExporter, y: Tensor, x: Tensor, *, axis: int, keepdims: int, select_last_index: int
) -> Tensor:
    axis %= x.rank
    name = "ARG_MAX" if w.node.op == "ArgMax" else "ARG_MIN"
    like = replace(y, shape=x.dims[:axis] + x.dims[axis + 1 :])
    operands = [w.flip(x, axis) if select_last_index else x, Tensor.of(axis, INT32)]
    found = w.write(name, operands, like, output_type="INT64")
    if select_last_index:
        found = w.op("Sub", w.reshape(vector([x.dims[axis] - 1]), []), found)
    return w.unsqueeze(found, axis) if keepdims else found


@rule("TopK")
def _top_k(
    w: CircleExporter, y: Tensor, x: Tensor, k: Tensor, *, axis: int, largest: int, sorted: int
) -> list[Tensor] | None:
    def reverse_order(z: Tensor) -> Tensor:
        return z if largest else w.op("Neg" if z.type.kind == "f" else "BitwiseNot", z)

    if x.quant and not largest:
        return None
    x, order = with_axis_last(w, reverse_order(x), axis)
    shape = replaced(x.dims, x.rank - 1, unknown() if k.constant is None else k.ints()[0])
    likes = [replace(x, shape=shape, symbols=None), Tensor("", INT32, shape)]
    values, indices = w.write_all("TOPK_V2", [x, w.int32(w.reshape(k, []))], likes)
    return [reverse_order(w.transpose(values, order)), w.cast(w.transpose(indices, order), INT64)]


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
