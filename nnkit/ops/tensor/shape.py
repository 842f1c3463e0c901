"""Operators that rearrange a tensor, or make one from a shape."""

import math
from itertools import accumulate
from typing import Any

import numpy as np

from nnkit.graph.dims import Dim, Shape, differ, exact_quotient, product, unknown, unknown_shape
from nnkit.graph.dtypes import FLOAT32, INT32, INT64, Array, is_float
from nnkit.graph.sizes.symint import integer_in_float, larger
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import (
    agree,
    at_least,
    axes_of,
    axis_of,
    broadcast,
    given,
    has_length,
    has_rank,
    has_shape,
    is_single,
    replaced,
)
from nnkit.ops.core.registry import Trait, define
from nnkit.ops.core.tracer import Tracer
from nnkit.support.arithmetic import ceil_div
from nnkit.support.errors import RuleError
from nnkit.support.text import listing


def holding(dims: Shape, shape: tuple[int, ...]) -> Tensor:
    """An int64 tensor whose values are these dimensions: a constant if all are known."""
    numbers = [dim for dim in dims if isinstance(dim, int) and -(2**63) < dim < 2**63]
    if len(numbers) == len(dims):
        return Tensor.of_numbers(numbers, INT64, shape)
    return Tensor("", INT64, shape, symbols=np.array(dims, object).reshape(shape))


def sizes_in(tensor: Tensor) -> Shape:
    """The shape that an operand's values give."""
    has_rank(tensor, "the shape", 1, 1)
    dims = tuple(tensor.values())
    at_least("sizes", dims, 0, "operand-value")
    return dims


@define("Identity", "T -> T", "moves", traits=Trait.RESHAPE | Trait.SELECTS | Trait.KEEPS_AXES)
def identity(x: Tensor) -> Shape:
    return x.dims


@define("Shape", "any -> int64", "exact")
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor | Shape:
    if x.shape is None:
        return unknown_shape(1)
    dims = x.shape[start:end]
    return holding(dims, (len(dims),))


@define("Size", "any -> int64", "exact")
def size_of(x: Tensor) -> Tensor | Shape:
    return () if x.shape is None else holding((product(x.shape),), ())


@define("Reshape", "T int! -> T", "moves", traits=Trait.RESHAPE | Trait.SELECTS)
def reshape(x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Shape:
    has_rank(shape, "the new shape", 0, 1)
    wanted = shape.values()
    at_least("sizes", wanted, -1, "operand-value")
    if wanted.count(-1) > 1:
        raise RuleError("operand-value", "leaves two sizes open", f"it asks for {listing(wanted)}")
    if not allowzero:
        old = unknown_shape(len(wanted)) if x.shape is None else x.shape
        if 0 in wanted[len(old) :]:
            detail = f"it asks for {listing(wanted)}, where 0 copies a size from the input"
            raise RuleError("operand-value", "copies a size that its input lacks", detail)
        wanted = [old[axis] if dim == 0 else dim for axis, dim in enumerate(wanted)]
    have = unknown() if x.shape is None else product(x.shape)
    rest = product(dim for dim in wanted if dim != -1)
    if -1 not in wanted:
        fits = not differ(have, rest)
    else:
        fits = not (isinstance(have, int) and isinstance(rest, int) and (not rest or have % rest))
    if not fits:
        detail = f"the input has {have} elements, which do not fill {listing(wanted)}"
        raise RuleError("reshape", "changes the number of elements", detail)
    return tuple(exact_quotient(have, rest) if dim == -1 else dim for dim in wanted)


@define("Flatten", "T -> T", "moves", traits=Trait.RESHAPE | Trait.SELECTS)
def flatten(x: Tensor, *, axis: int = 1) -> Shape:
    if x.shape is None:
        return unknown_shape(2)
    axis = axis if axis == x.rank else axis_of(axis, x.rank)
    return product(x.shape[:axis]), product(x.shape[axis:])


@define("Squeeze", "T int?! -> T", "moves", traits=Trait.RESHAPE | Trait.SELECTS)
def squeeze(x: Tensor, axes: Tensor | None = None) -> Shape:
    if (axes := given(axes)) is None:
        return tuple(size for size in x.sizes if size != 1)
    dropped = {axis_of(axis, x.rank) for axis in axes.ints()}
    for axis in dropped:
        if differ(x.dims[axis], 1):
            detail = f"axis {axis} has size {x.dims[axis]}"
            raise RuleError("shape", "removes an axis whose size is not 1", detail)
    return tuple(dim for axis, dim in enumerate(x.dims) if axis not in dropped)


@define("Unsqueeze", "T int! -> T", "moves", traits=Trait.RESHAPE | Trait.SELECTS)
def unsqueeze(x: Tensor, axes: Tensor) -> Shape:
    rank = x.rank + axes.size
    if axes.constant is None:
        return unknown_shape(min(rank, 64))
    added, old = axes_of(axes.ints(), rank), iter(x.dims)
    return tuple(1 if axis in added else next(old) for axis in range(rank))


# The operators with Trait.RESHAPE, for the tables that register a rule by name.
RESHAPES = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze")


def permutation(rank: int, perm: Tensor | None) -> list[int]:
    """An omitted or empty permutation reverses the axes."""
    if (perm := given(perm)) is None:
        return list(range(rank))[::-1]
    order = [axis + rank if axis < 0 else axis for axis in perm.ints()]
    if sorted(order) != list(range(rank)):
        detail = f"{listing(perm.ints())} must name each of the input's {rank} axes once"
        raise RuleError("permutation", "has an invalid permutation", detail)
    return order


@define(
    "Transpose",
    "T int?! -> T",
    "moves",
    traits=Trait.SELECTS | Trait.TAKES_STRIDES | Trait.GIVES_STRIDES,
)
def transpose(x: Tensor, perm: Tensor | None = None) -> Shape:
    if perm is not None and perm.constant is None and perm.shape != (0,):
        if perm.is_static and perm.size not in (0, x.rank):
            detail = f"it has {perm.size} entries, and the input {x.rank} axes"
            raise RuleError("permutation", "has an invalid permutation", detail)
        return unknown_shape(x.rank)
    return tuple(x.dims[axis] for axis in permutation(x.rank, perm))


@transpose.numpy_kernel
def _numpy_transpose(x: Tensor, perm: Tensor | None = None) -> Array:
    return x.data.transpose(permutation(x.rank, perm))


def _moving(rank: int, source: int, destination: int) -> list[int]:
    order = list(range(rank))
    order.insert(axis_of(destination, rank), order.pop(axis_of(source, rank)))
    return order


def moved(t: Tracer, x: Tensor, source: int, destination: int) -> Tensor:
    return t.transpose(x, _moving(x.rank, source, destination))


@define("MoveAxis", "T -> T", "moves")
def move_axis(x: Tensor, *, source: int, destination: int) -> Shape:
    """A transposition for when the rank is not known, as that of a scanned tensor need not be."""
    return tuple(x.dims[axis] for axis in _moving(x.rank, source, destination))


move_axis.decomposition(moved)


@define("Expand", "T int! -> T", "moves", traits=Trait.SELECTS | Trait.GIVES_STRIDES)
def expand(x: Tensor, shape: Tensor) -> Shape:
    return broadcast(x.dims, sizes_in(shape))


@expand.numpy_kernel
def _numpy_expand(x: Tensor, shape: Tensor) -> Array:
    return np.broadcast_to(x.data, np.broadcast_shapes(x.sizes, tuple(shape.ints())))


@define("Tile", "T int! -> T", "moves", traits=Trait.SELECTS | Trait.KEEPS_AXES)
def tile(x: Tensor, repeats: Tensor) -> Shape:
    has_length("repeats", counts := sizes_in(repeats), x.rank, "operand-value")
    return tuple(dim * count for dim, count in zip(x.dims, counts, strict=True))


@tile.decomposition
def _tile(t: Tracer, x: Tensor, repeats: Tensor) -> Tensor:
    pairs: list[Any] = list(zip(repeats.values(), x.sizes, strict=True))
    spread = t.unsqueeze(x, *range(0, 2 * x.rank, 2))
    copies = t.op("Expand", spread, t.ints([n for pair in pairs for n in pair]))
    return t.reshape(copies, [count * size for count, size in pairs])


@define(
    "Concat", "T* -> T", "moves", traits=Trait.JOINS | Trait.ALIGNS_OPERANDS | Trait.TAKES_STRIDES
)
def concat(*parts: Tensor, axis: int) -> Shape | None:
    known = [part.shape for part in parts if part.shape is not None]
    if not known:
        return None
    axis, shape = axis_of(axis, len(known[0])), list(known[0])
    for other in known[1:]:
        agree(len(shape), len(other), "one input has rank {} and another rank {}")
        for i, dim in enumerate(other):
            detail = (
                f"axis {i} is {{}} in one input and {{}} in another; only axis {axis} may differ"
            )
            shape[i] = shape[i] + dim if i == axis else agree(shape[i], dim, detail)
    return tuple(shape) if len(known) == len(parts) else replaced(tuple(shape), axis, unknown())


@concat.numpy_kernel
def _numpy_concat(*parts: Tensor, axis: int) -> Array:
    return np.concatenate([part.data for part in parts], axis)


@define("Stack", "T* -> T", "moves")
def stack(*parts: Tensor, axis: int = 0) -> Shape:
    """Circle's PACK: join tensors of one shape along a new axis."""
    shape = next((part for part in parts if part.shape is not None), parts[0]).dims
    for position, part in enumerate(parts):
        has_shape(part, f"input {position}", shape)
    axis = axis_of(axis, len(shape) + 1)
    return (*shape[:axis], len(parts), *shape[axis:])


@stack.decomposition
def _stack(t: Tracer, *parts: Tensor, axis: int) -> Tensor:
    return t.op("Concat", *(t.unsqueeze(part, axis) for part in parts), axis=axis)


def split_sizes(length: Dim, sizes: Tensor | None, parts: int, even: int) -> list[Dim]:
    if (sizes := given(sizes)) is not None:
        found = sizes.values()
        has_length("sizes", found, parts, "operand-value")
        if found.count(-1) == 1:  # Circle's SPLIT_V: whatever is left
            found[found.index(-1)] = length - sum(found) - 1
        at_least("sizes", found, 0, "operand-value")
        agree(sum(found), length, "the parts add up to {} and the axis has size {}")
        return found
    each = (length + parts - 1) // parts
    last = length - each * (parts - 1)
    if isinstance(last, int) and (last < 0 or (even and last != each)):
        detail = f"an axis of size {length} does not divide into {parts} parts"
        raise RuleError("shape", "cannot split its input evenly", detail)
    return [*[each] * (parts - 1), last]


@define(
    "Split", "T int?! -> T*", "moves", traits=Trait.SELECTS | Trait.KEEPS_AXES | Trait.ALONG_AXIS
)
def split(
    x: Tensor, sizes: Tensor | None = None, *, axis: int = 0, num_outputs: int, even: int = 0
) -> list[Shape]:
    """With `even` and no sizes, the last part may not be shorter than the others."""
    axis = axis_of(axis, x.rank)
    at_least("num_outputs", [num_outputs], 1)
    return [replaced(x.dims, axis, n) for n in split_sizes(x.dims[axis], sizes, num_outputs, even)]


@split.decomposition
def _split(t: Tracer, x: Tensor, sizes: Tensor | None = None, **attrs: Any) -> list[Tensor]:
    axis = attrs["axis"]
    lengths: Any = split_sizes(x.sizes[axis], sizes, attrs["num_outputs"], attrs["even"])
    ends = accumulate(lengths)
    return [t.slice(x, axis, end - length, end) for end, length in zip(ends, lengths, strict=True)]


@define("ConstantOfShape", "int! -> any", "exact")
def constant_of_shape(shape: Tensor, *, value: Array | None = None) -> Tensor:
    if value is not None and value.size != 1:
        raise RuleError("attribute", "has a value of several elements", "it must hold one")
    dtype = FLOAT32 if value is None else value.dtype
    return Tensor("", dtype, sizes_in(shape) if shape.is_static else None)


@constant_of_shape.decomposition
def _constant_of_shape(t: Tracer, shape: Tensor, *, value: Array | None) -> Tensor:
    filler = Tensor.of(0, FLOAT32) if value is None else Tensor.of(value.reshape(()))
    return t.op("Expand", filler, shape)


@define("Range", "N! N! N! -> N")
def range_of(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Shape:
    for operand in (start, limit, delta):
        is_single(operand, "each input")
    if start.constant is None or delta.constant is None:
        return unknown_shape(1)
    if not all(x.is_fixed for x in (start, limit, delta)) and (
        (bounds := integer_bounds(start, limit, delta)) is not None and bounds[2]
    ):
        return (larger(ceil_div(bounds[1] - bounds[0], bounds[2]), 0),)
    first, step = start.data.item(), delta.data.item()
    if limit.constant is None:
        from_zero = limit.symbols is not None and (first, step) == (0, 1)
        return (limit.values()[0],) if from_zero else unknown_shape(1)
    span = limit.data.item() - first
    if step == 0 or not math.isfinite(span / step):
        raise RuleError("operand-value", "never ends", f"it covers {span} in steps of {step}")
    return (max(math.ceil(span / step) if is_float(start.type) else ceil_div(span, step), 0),)


def integer_bounds(*operands: Tensor) -> list[int] | None:
    """A Range's start, limit and step, if all are known and are integers, whatever their type."""
    if any(x.constant is None or x.type not in (INT32, INT64, FLOAT32) for x in operands):
        return None
    numbers = [x.numbers()[0] for x in operands]
    found = [*map(integer_in_float, numbers)] if operands[0].type == FLOAT32 else numbers
    return None if any(number is None for number in found) else found  # type: ignore[return-value]


@range_of.numpy_kernel
def _numpy_range(start: Tensor, limit: Tensor, delta: Tensor, **_: Any) -> Any:
    shape: Any = range_of.rule(start, limit, delta)
    return start.data.reshape(()) + np.arange(shape[0]).astype(start.type) * delta.data.reshape(())


def channels_of(x: Tensor, channels_last: int) -> tuple[Dim, Dim, Shape]:
    """An image's batch size, channel count and spatial sizes."""
    batch, *rest = has_rank(x, "the input", 2)
    return (batch, rest[-1], tuple(rest[:-1])) if channels_last else (batch, rest[0], (*rest[1:],))


def image(batch: Dim, channels: Dim, spatial: Shape, channels_last: int) -> Shape:
    return (batch, *spatial, channels) if channels_last else (batch, channels, *spatial)


def to_channels_last(rank: int) -> list[int]:
    return [0, *range(2, rank), 1]


def to_channels_first(rank: int) -> list[int]:
    return [0, rank - 1, *range(1, rank - 1)]
