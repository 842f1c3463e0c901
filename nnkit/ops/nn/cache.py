"""Writes to a key-value cache. They share one operator, which a plan can run in place."""

from nnkit.graph.dims import Shape
from nnkit.graph.dtypes import INT64
from nnkit.graph.sizes.symint import larger, smaller
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import axis_of, has_rank, has_shape, one_of, replaced
from nnkit.ops.core.composite import positions, single
from nnkit.ops.core.registry import Trait, define
from nnkit.ops.core.tracer import Tracer
from nnkit.support.errors import RuleError


def checked_range(t: Tracer, values: Tensor, count: int) -> Tensor:
    """The values, by way of a Gather that refuses any outside [0, count) when the model runs."""
    return t.op("Gather", positions(t, count), values, negative=0)


@define("UpdateCache", "T T int64 int64?! -> T", "moves", traits=Trait.TAKES_STRIDES)
def update_cache(
    x: Tensor, update: Tensor, starts: Tensor, length: Tensor | None = None, *, axis: int, mode: str
) -> Shape:
    """x with the update written along `axis`. There is one start, or one for each batch entry.

    The mode says what becomes of a start at which the update does not fit: "checked" makes it an
    error, "clamped" moves it, and "circular" wraps the update around. "truncating" is checked too.
    It zeros all that follows the update, and lets the result grow to `length`.
    """
    if length is None:
        return x.dims
    wanted = single(length, "the length")
    return replaced(x.dims, axis, larger(Tensor(shape=(wanted,)).size, x.size_at(axis)))


@update_cache.decomposition
def _update_cache(
    t: Tracer,
    x: Tensor,
    update: Tensor,
    starts: Tensor,
    length: Tensor | None = None,
    *,
    axis: int,
    mode: str,
) -> Tensor:
    """Each place of the result gathers from the cache, the update and a zero, joined end to end."""
    kept, count, parts = x.sizes[axis], update.sizes[axis], [x, update]
    room = kept if length is None else larger(length.numbers()[0], kept)
    is_batched = starts.size > 1
    starts = t.reshape(starts, [starts.size, 1] if is_batched else [1])
    if mode == "clamped":
        starts = t.op("Clip", starts, t.ints(0), t.ints(room - count))
    elif mode != "circular":
        starts = checked_range(t, starts, smaller(kept, room - count) + 1)
    places = positions(t, room)
    offsets = t.op("Sub", places, starts)
    if mode == "truncating":
        parts.append(t.fill(replaced(update.sizes, axis, 1), 0, x.type))  # type: ignore[arg-type]
        later = t.op("Add", t.op("Min", offsets, t.ints(count)), t.ints(kept))
        sources = t.op("Where", t.op("Less", offsets, t.ints(0)), places, later)
    else:
        offsets = t.op("Mod", offsets, t.ints(room))
        written = t.op("Less", offsets, t.ints(count))
        sources = t.op("Where", written, t.op("Add", offsets, t.ints(room)), places)
    joined = t.op("Concat", *parts, axis=axis)
    return t.op("Gather", joined, sources, axis=axis, batch_dims=int(is_batched))


@define("TensorScatter", "T T int? -> T", "moves")
def tensor_scatter(
    cache: Tensor,
    update: Tensor,
    starts: Tensor | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Shape:
    """The cache with the update written along `axis`, from each batch entry's own start."""
    one_of("mode", mode, ("linear", "circular"))
    if (axis := axis_of(axis, cache.rank)) == 0:
        raise RuleError("axis", "writes along the batch axis")
    room, length = cache.dims[axis], has_rank(update, "the update", cache.rank, cache.rank)[axis]
    has_shape(update, "the update", replaced(cache.dims, axis, length))
    has_shape(starts, "the vector of write indices", cache.dims[:1])
    if isinstance(room, int) and isinstance(length, int) and length > room:
        detail = f"the update is {length} long, and the cache {room}"
        raise RuleError("shape", "has an update that does not fit its cache", detail)
    return cache.dims


@tensor_scatter.decomposition
def _tensor_scatter(
    t: Tracer, cache: Tensor, update: Tensor, starts: Tensor | None = None, *, axis: int, mode: str
) -> Tensor:
    axis %= cache.rank
    if not update.sizes[axis]:
        return cache
    starts = t.ints([0]) if starts is None else t.cast(starts, INT64)
    mode = "checked" if mode == "linear" else mode
    return t.op("UpdateCache", cache, update, starts, axis=axis, mode=mode)
