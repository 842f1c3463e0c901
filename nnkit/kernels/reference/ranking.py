"""Searching and sorting."""

import math
from functools import partial
from typing import Any

import numpy as np

from nnkit.graph.tensor import Tensor
from nnkit.graph.types import FLOAT32, Array, is_narrow_float
from nnkit.kernels.reference.registry import KERNELS, kernel
from nnkit.ops.indexing import check_indices


def _extremum(find: Any, x: Tensor, *, axis: int, keepdims: int, select_last_index: int) -> Any:
    if not x.size:
        return x.data.sum(axis, keepdims=bool(keepdims))
    if not select_last_index:
        return find(x.data, axis, keepdims=bool(keepdims))
    return x.sizes[axis] - 1 - find(np.flip(x.data, axis), axis, keepdims=bool(keepdims))


KERNELS["ArgMax"] = partial(_extremum, np.argmax)
KERNELS["ArgMin"] = partial(_extremum, np.argmin)


@kernel("TopK")
def top_k(x: Tensor, k: Tensor, *, axis: int, largest: int, **_: Any) -> list[Array]:
    if largest:  # sorting backwards keeps equal values in order, and cannot overflow as -x can
        backwards = np.argsort(np.flip(x.data, axis), axis, kind="stable")
        order = x.sizes[axis] - 1 - np.flip(backwards, axis)
    else:
        order = np.argsort(x.data, axis, kind="stable")
    order = np.take(order, np.arange(k.ints()[0]), axis)
    return [np.take_along_axis(x.data, order, axis), order]


@kernel("NonZero")
def non_zero(x: Tensor) -> Array:
    return np.ascontiguousarray(np.argwhere(x.data.astype(bool)).T)


@kernel("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None) -> Array:
    kept = np.flatnonzero(condition.data)
    check_indices(kept, x.size if axis is None else x.sizes[axis], negative=0)
    return np.take(x.data, kept, axis)


@kernel("Unique")
def unique(x: Tensor, *, axis: int | None, sorted: int) -> list[Array]:
    """Values are compared by their ranks, so strings work along an axis too. All NaNs are one."""
    data, axis = (x.data.ravel(), 0) if axis is None else (x.data, axis)
    comparable = data.astype(FLOAT32) if is_narrow_float(x.type) else data
    ranks: Array = np.unique(comparable.ravel(), return_inverse=True)[1].reshape(data.shape)
    if data.ndim > 1:
        ranks = np.moveaxis(ranks, axis, 0)
        ranks = ranks.reshape(len(ranks), math.prod(ranks.shape[1:]))
    _, first, which, counts = np.unique(ranks, True, True, True, axis=0)
    order = np.arange(len(first)) if sorted else np.argsort(first)
    which = np.argsort(order)[which.ravel()]
    return [np.take(data, first[order], axis), first[order], which, counts[order]]
