"""Checks that many shape rules share. Each raises RuleError on a provable fault only."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from nnkit.graph.dims import Dim, Shape, Symbolic, best_known, differ, product, same_shape, unknown
from nnkit.graph.sizes.symint import hinted, is_dynamic, surely
from nnkit.graph.tensor import Tensor
from nnkit.support.errors import RuleError
from nnkit.support.text import listing, quote, series


def axis_of(axis: int, rank: int) -> int:
    """The axis counted from the front."""
    if not -rank <= axis < rank:
        span = f"[{-rank}, {rank - 1}]" if rank else "the axes of a scalar, which has none"
        raise RuleError("axis", "names an axis that does not exist", f"{axis} is outside {span}")
    return axis % rank


def axes_of(axes: Iterable[int], rank: int) -> list[int]:
    found = [axis_of(axis, rank) for axis in axes]
    if len(set(found)) < len(found):
        raise RuleError("axis", "names an axis twice", f"the axes are {listing(found)}")
    return found


def one_of(name: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        detail = f"{name} is {quote(value)}; it must be {series(map(str, choices), 'or')}"
        raise RuleError("attribute", f"has an invalid {name}", detail)


def at_least(name: str, values: Iterable[Dim], least: int, code: str = "attribute") -> None:
    values = list(values)
    if any(isinstance(value, int) and value < least for value in values):
        shown = values[0] if len(values) == 1 else listing(values)
        raise RuleError(code, f"has invalid {name}", f"found {shown}; the least allowed is {least}")


def has_length(name: str, values: Collection[object], length: int, code: str = "attribute") -> None:
    if len(values) != length:
        detail = f"found {listing(values)}, where {length} are needed"
        raise RuleError(code, f"has the wrong number of {name}", detail)


def has_rank(tensor: Tensor, role: str, least: int, most: int | None = None) -> Shape:
    """The tensor's shape. `most` of None means no upper bound."""
    if tensor.rank < least or (most is not None and tensor.rank > most):
        wanted = "or more" if most is None else f"to {most}" if most > least else ""
        detail = f"{role} has rank {tensor.rank}; it must have rank {least} {wanted}"
        raise RuleError("rank", "has an input of the wrong rank", detail.rstrip())
    return tensor.dims


def has_shape(tensor: Tensor | None, role: str, shape: Shape) -> None:
    if tensor is None or tensor.shape is None:
        return
    if len(tensor.shape) != len(shape) or any(map(differ, tensor.shape, shape)):
        detail = f"{role} is {listing(tensor.shape)}; it must be {listing(shape)}"
        raise RuleError("shape", "has an input of the wrong shape", detail)


def is_single(tensor: Tensor | None, role: str) -> None:
    if tensor is not None and tensor.shape is not None and differ(product(tensor.shape), 1):
        detail = f"{role} is {listing(tensor.shape)}; it must hold one value"
        raise RuleError("shape", "has an input of the wrong shape", detail)


def agree(a: Dim, b: Dim, detail: str) -> Dim:
    """The size that both must be. `detail` has two `{}` for them."""
    if differ(a, b):
        raise RuleError("shape", "has inputs whose shapes do not fit", detail.format(a, b))
    return best_known(a, b)


def whole_blocks(size: Dim, block: Dim, what: str) -> Dim:
    """How many blocks there are in `size`."""
    if isinstance(size, int) and isinstance(block, int) and size % block:
        detail = f"{what} is {size}, which is no multiple of {block}"
        raise RuleError("shape", "has an input that does not divide into blocks", detail)
    return size // block


def broadcast(first: Shape, *others: Shape) -> Shape:
    """NumPy's broadcasting."""
    result = first
    for shape in others:
        if shape is result or same_shape(shape, result):
            continue
        rank = max(len(result), len(shape))
        left, right = (1,) * (rank - len(result)) + result, (1,) * (rank - len(shape)) + shape
        for axis, (a, b) in enumerate(zip(left, right, strict=True)):
            if not _is_one(a, b) and not _is_one(b, a) and differ(a, b):
                detail = (
                    f"axis {axis} is {a} on the left and {b} on the right; "
                    "they must be equal, or one must be 1"
                )
                raise RuleError("broadcast", "cannot broadcast its inputs", detail)
        pairs = zip(left, right, strict=True)
        result = tuple(_broadcast_size(a, b) for a, b in pairs)
    return result


def _is_one(size: Any, other: Any) -> bool:
    """Whether the size is 1. One that may be is not asked while it equals the other."""
    if not is_dynamic(size):
        return bool(size == 1)
    is_stretched = hinted(size) == 1 and hinted(other) != 1
    return surely(size == 1) or (is_stretched and bool(size == 1))


def _broadcast_size(a: Dim, b: Dim) -> Dim:
    """The size of an axis along which `a` and `b` broadcast.

    Either of two dynamic sizes may turn out as 1, so the result is a new one. A size that the model
    names is kept, as it is only shown: a conversion works with no names.
    """
    if _is_one(a, b):
        return b
    if _is_one(b, a):
        return a
    if a == b:
        return best_known(b, a)
    size = best_known(a, b)
    return unknown() if isinstance(size, Symbolic) and size.anonymous else size


def broadcasts_to(tensor: Tensor | None, role: str, shape: Shape) -> None:
    """Broadcasting in one direction: the tensor may not enlarge `shape`."""
    if tensor is None or tensor.shape is None:
        return
    pairs = zip(tensor.shape[::-1], shape[::-1], strict=False)
    if len(tensor.shape) > len(shape) or any(not _is_one(a, b) and differ(a, b) for a, b in pairs):
        detail = f"{role} is {listing(tensor.shape)}, which does not broadcast to {listing(shape)}"
        raise RuleError("broadcast", "cannot broadcast its inputs", detail)


def replaced(shape: Shape, axis: int, *dims: Dim) -> Shape:
    """The shape with `dims` in the place of one axis."""
    return (*shape[:axis], *dims, *shape[axis + 1 :])


def given(tensor: Tensor | None) -> Tensor | None:
    """An optional operand, which files also leave out by passing an empty tensor."""
    return None if tensor is None or tensor.size == 0 else tensor


def first_operands(optional: Sequence[Tensor | None], count: int) -> list[Any]:
    """The first `count` operands, with None for those that are left out at the end."""
    return [*optional, *[None] * count][:count]
