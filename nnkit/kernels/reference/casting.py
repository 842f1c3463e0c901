"""Casts between element types."""

from typing import Any

from nnkit.graph.tensor import Tensor
from nnkit.graph.types import INT64, Array, DType, is_float
from nnkit.kernels.reference.registry import kernel


@kernel("Cast")
def cast(x: Tensor, *, to: DType, **_: Any) -> Array:
    """A float becomes a narrow integer by way of int64, so that it wraps as on other backends."""
    narrowing = is_float(x.type) and to.kind in "iu" and to.itemsize < 8
    return (x.data.astype(INT64) if narrowing else x.data).astype(to)
