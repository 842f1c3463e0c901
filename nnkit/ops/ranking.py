"""Operators that search or sort. Where the data decides a size, the rule leaves it unknown."""

from nnkit.graph.dims import Shape, product, unknown
from nnkit.graph.tensor import Tensor
from nnkit.ops.checks import agree, at_least, axis_of, given, has_rank, is_single, one_of, replaced
from nnkit.ops.normalization import along_axis
from nnkit.ops.operator import define
from nnkit.ops.spelled import positions_along
from nnkit.ops.trace import Tracer
from nnkit.support.errors import RuleError


def extremum(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Shape:
    """A NaN counts as both the greatest and the least."""
    axis = axis_of(axis, x.rank)
    if x.dims[axis] == 0 and x.dims.count(0) == 1:
        raise RuleError("shape", "searches an empty axis", f"axis {axis} has size 0")
    return replaced(x.dims, axis, *[1] * bool(keepdims))


define("ArgMax", "T -> int64")(extremum)
define("ArgMin", "T -> int64")(extremum)


@define("Hardmax", "F -> F")(along_axis).decomposition
def _hardmax(t: Tracer, x: Tensor, *, axis: int) -> Tensor:
    if not x.size:
        return x
    return t.cast(
        t.op("Equal", t.op("ArgMax", x, axis=axis), positions_along(t, x.sizes, axis)), x.type
    )


@define("TopK", "N int! -> N int64?")
def top_k(
    x: Tensor, k: Tensor, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> list[Shape]:
    """The results are always sorted, equal values by position. A NaN is the greatest value."""
    is_single(k, "k")
    axis, (count,) = axis_of(axis, x.rank), k.values() if k.is_static else (unknown(),)
    at_least("k", [count], 0, "operand-value")
    if isinstance(size := x.dims[axis], int) and isinstance(count, int) and count > size:
        detail = f"k is {count} and axis {axis} has size {size}"
        raise RuleError("operand-value", "asks for more values than there are", detail)
    return [replaced(x.dims, axis, count)] * 2


@define("NonZero", "any -> int64", "exact")
def non_zero(x: Tensor) -> Shape:
    return unknown() if x.shape is None else x.rank, unknown()


@define("Compress", "T bool -> T", "exact")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Shape:
    has_rank(condition, "the condition", 1, 1)
    if axis is None:
        return (unknown(),)
    return replaced(x.dims, axis_of(axis, x.rank), unknown())


@define("Unique", "T -> T int64? int64? int64?", "exact")
def unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> list[Shape]:
    """The distinct values, where each first occurs, which one each element is, and their counts."""
    one_of("sorted", sorted, (0, 1))
    shape = (product(x.dims),) if axis is None else x.dims
    axis, found = axis_of(axis or 0, len(shape)), unknown()
    return [replaced(shape, axis, found), (found,), (shape[axis],), (found,)]


@define("NonMaxSuppression", "F F int? float? float? -> int64")
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    most: Tensor | None = None,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: int = 0,
) -> Shape:
    """Each row of the result is a batch, a class and a box."""
    one_of("center_point_box", center_point_box, (0, 1))
    if boxes.shape is not None and scores.shape is not None:
        batch, count, corners = has_rank(boxes, "the boxes", 3, 3)
        agree(corners, 4, "a box has {} numbers; it must have {}")
        agree(batch, has_rank(scores, "the scores", 3, 3)[0], "the batch sizes are {} and {}")
        agree(count, scores.dims[2], "there are {} boxes and {} scores for each class")
    for limit in (most, iou_threshold, score_threshold):
        if limit is not None and limit.is_static:
            is_single(given(limit), "each limit")
    if iou_threshold is not None and iou_threshold.constant is not None:
        for value in iou_threshold.data.flat:
            if not 0 <= value <= 1:
                detail = f"it is {value}; it must be from 0 to 1"
                raise RuleError("operand-value", "has an invalid IoU threshold", detail)
    return unknown(), 3
