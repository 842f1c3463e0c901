"""Pooling. Averages are a sum over the window divided by a table of counts."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from nnkit.graph.dims import Shape
from nnkit.graph.dtypes import INT64, Array, DType
from nnkit.graph.emitter import Emitter
from nnkit.graph.model import Node
from nnkit.graph.sizes.symint import is_dynamic
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import at_least, has_rank, one_of
from nnkit.ops.core.registry import REQUIRED, Trait, define
from nnkit.ops.core.tracer import Tracer
from nnkit.ops.core.traits import gives_indices
from nnkit.ops.core.window import (
    WINDOW_ATTRS,
    Span,
    as_channels_last,
    in_own_layout,
    output_sizes,
    spans,
    tap_views,
    window_settings,
)
from nnkit.ops.math.reduce import lowest
from nnkit.ops.tensor.shape import channels_of, image

POOL_ATTRS = {**WINDOW_ATTRS, "kernel_shape": REQUIRED, "ceil_mode": 0}


def pooled(x: Tensor, **attrs: Any) -> Shape:
    window_settings(attrs["kernel_shape"], attrs)
    has_rank(x, "the input", 3)
    batch, channels, spatial = channels_of(x, attrs["channels_last"])
    sizes = output_sizes(spatial, attrs["kernel_shape"], attrs)
    return image(batch, channels, sizes, attrs["channels_last"])


def pool_spans(x: Tensor, attrs: dict[str, Any]) -> list[Span]:
    spatial = x.sizes[1:-1] if attrs["channels_last"] else x.sizes[2:]
    return spans(spatial, attrs["kernel_shape"], attrs)


sum_pool = define("SumPool", "N -> N", attrs=POOL_ATTRS)(pooled)
average_pool = define(
    "AveragePool", "F -> F", attrs={**POOL_ATTRS, "count_include_pad": 0}, traits=Trait.KEEPS_SCALE
)(pooled)


@define("MaxPool", "N -> N int64?", attrs=POOL_ATTRS, traits=Trait.SELECTS)
def max_pool(x: Tensor, *, storage_order: int = 0, **attrs: Any) -> list[Shape]:
    one_of("storage_order", storage_order, (0, 1))
    return [pooled(x, **attrs)] * 2


def _numpy_pool(function: np.ufunc, x: Tensor, fill: Any, attrs: dict[str, Any]) -> Array:
    taps = tap_views(as_channels_last(x.data, attrs), pool_spans(x, attrs), fill)
    return in_own_layout(reduce(function, (seen for _, seen in taps)), attrs)


@sum_pool.numpy_kernel
def _numpy_sum_pool(x: Tensor, **attrs: Any) -> Array:
    return _numpy_pool(np.add, x, 0, attrs)


@max_pool.numpy_kernel
def _numpy_max_pool(x: Tensor, *, storage_order: int, **attrs: Any) -> list[Any]:
    y = _numpy_pool(np.maximum, x, lowest(x.type), attrs)

    def indices() -> Array:
        """The position of each window's first maximum, counted channels-first."""
        data, best = as_channels_last(x.data, attrs), as_channels_last(y, attrs)
        (batch, *spatial, channels), window = data.shape, pool_spans(x, attrs)
        cells = np.arange(math.prod(spatial)).reshape(spatial, order="F" if storage_order else "C")
        planes = np.arange(batch * channels).reshape(batch, *[1] * len(spatial), channels)
        places = tap_views(planes * cells.size + cells[..., None], window, -1)
        found = np.full(best.shape, -1, INT64)
        for (_, seen), (_, place) in zip(tap_views(data, window, 0), places, strict=True):
            found = np.where((found < 0) & ((seen == best) | (seen != seen)), place, found)
        return in_own_layout(found, attrs)

    return [y, indices]


@max_pool.compiled_form
def _with_indices(e: Emitter, node: Node) -> list[Tensor] | None:
    """The indices take another kernel, and so another operator."""
    return e.emit("MaxPoolWithIndices", node.inputs, node.attrs, 2) if gives_indices(node) else None


define("MaxPoolWithIndices", "N -> N int64", attrs=POOL_ATTRS)(max_pool.rule).numpy_kernel(
    _numpy_max_pool
)


def window_counts(x: Tensor, attrs: dict[str, Any], include_pad: int) -> Array:
    """How many cells each window covers, shaped to broadcast against the output."""

    def counts(span: Span) -> Array:
        low, high = (-span.before, span.size + span.after) if include_pad else (0, span.size)
        starts = np.arange(span.output) * span.stride - span.before
        first = np.maximum(-((starts - low) // span.dilation), 0)
        found = np.maximum(np.minimum(-((starts - high) // span.dilation), span.kernel) - first, 0)
        return found[:1] if (found == found[:1]).all() else found  # type: ignore[no-any-return]

    table: Array = reduce(np.multiply.outer, map(counts, pool_spans(x, attrs)))
    return table[..., None] if attrs["channels_last"] else table


@average_pool.decomposition
def _average_pool(t: Tracer, x: Tensor, *, count_include_pad: int, **attrs: Any) -> Tensor:
    return t.op(
        "Div", t.op("SumPool", x, **attrs), cell_counts(t, x, attrs, count_include_pad, x.type)
    )


def cell_counts(
    t: Tracer, x: Tensor, attrs: dict[str, Any], include_pad: int, dtype: DType
) -> Tensor:
    """`window_counts`, but at least 1. With dynamic sizes it is a pool over ones."""
    window = pool_spans(x, attrs)
    if not any(is_dynamic(span.size) for span in window):
        return Tensor.of(np.maximum(window_counts(x, attrs, include_pad), 1), dtype)
    if not any(span.is_padded for span in window) or (include_pad and not attrs["ceil_mode"]):
        return Tensor.of(math.prod(span.kernel for span in window), dtype)
    if include_pad:
        return Tensor.of(np.maximum(window_counts(x, attrs, include_pad), 1), dtype)
    shape: Any = image(1, 1, tuple(span.size for span in window), attrs["channels_last"])
    counts = t.op("SumPool", t.fill(shape, 1, dtype), **attrs)
    return t.op("Max", counts, Tensor.of(1, dtype))


def _globally_pooled(x: Tensor) -> Shape:
    return (*has_rank(x, "the input", 2)[:2], *(1,) * (x.rank - 2))


def _over_space(reduction: str, t: Tracer, x: Tensor) -> Tensor:
    return t.op(reduction, x, t.ints(range(2, x.rank)), noop_with_empty_axes=1)


def _define_global(name: str, reduction: str) -> None:
    traits = Trait.CHANNELS_FIRST | Trait.DECOMPOSE_FOR_NHWC | Trait.DECOMPOSES_TO_ONE
    define(name, "F -> F", traits=traits)(_globally_pooled).decomposition(
        partial(_over_space, reduction)
    )


_define_global("GlobalAveragePool", "ReduceMean")
_define_global("GlobalMaxPool", "ReduceMax")


def _norm(t: Tracer, x: Tensor, p: int, total: Callable[[Tensor], Tensor]) -> Tensor:
    if p == 2:
        return t.op("Sqrt", total(t.op("Mul", x, x)))
    return t.op("Pow", total(t.op("Pow", t.op("Abs", x), t.like(p, x))), t.like(1 / p, x))


@define("LpPool", "F -> F", attrs=POOL_ATTRS)
def lp_pool(x: Tensor, *, p: int = 2, **attrs: Any) -> Shape:
    at_least("p", [p], 1)
    return pooled(x, **attrs)


@lp_pool.decomposition
def _lp_pool(t: Tracer, x: Tensor, *, p: int, **attrs: Any) -> Tensor:
    return _norm(t, x, p, partial(t.op, "SumPool", **attrs))


@define("GlobalLpPool", "F -> F", traits=Trait.CHANNELS_FIRST)
def global_lp_pool(x: Tensor, *, p: int = 2) -> Shape:
    at_least("p", [p], 1)
    return _globally_pooled(x)


@global_lp_pool.decomposition
def _global_lp_pool(t: Tracer, x: Tensor, *, p: int) -> Tensor:
    return _norm(t, x, p, partial(_over_space, "ReduceSum", t))
