"""Resize in every mode, as one table of taps for each axis that changes."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnkit.graph.dims import Dim, Shape, unknown, unknown_shape
from nnkit.graph.dtypes import FLOAT32, FLOAT64, INT32, Array, integer_range, is_float
from nnkit.graph.sizes.operations import bits_of
from nnkit.graph.sizes.symint import is_dynamic, operate
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import at_least, axes_of, axis_of, given, has_length, one_of, replaced
from nnkit.ops.core.registry import Trait, define
from nnkit.ops.core.tracer import Tracer
from nnkit.ops.math.elementwise import clamp
from nnkit.ops.nn.resize_taps import can_compute_taps, resized_axis
from nnkit.ops.tensor.slice_gather_pad import zero_like
from nnkit.support.errors import NotSupported, RuleError
from nnkit.support.host import require_memory
from nnkit.support.text import listing

TABLE_BYTES = 48  # for each entry, while a table of places or taps is being made

_ROUNDINGS: dict[str, Callable[[Array], Any]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_TRANSFORMS = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "align_corners",
    "align_corners_half_pixel",  # Circle's nearest mode allows both at once
    "asymmetric",
    "tf_crop_and_resize",
)
_ATTRS = {
    "mode": "nearest",
    "coordinate_transformation_mode": "half_pixel",
    "nearest_mode": "round_prefer_floor",
    "keep_aspect_ratio_policy": "stretch",
    "cubic_coeff_a": -0.75,
    "exclude_outside": 0,
    "extrapolation_value": 0.0,
    "antialias": 0,
    "axes": None,
}


@define("Resample", "F int32 F -> F", traits=Trait.ALONG_AXIS)
def resample(x: Tensor, indices: Tensor, weights: Tensor, *, axis: int) -> Shape:
    """Along `axis`, output i is the sum over k of weights[i, k] * x[indices[i, k]]."""
    return replaced(x.dims, axis_of(axis, x.rank), indices.dims[0])


@resample.numpy_kernel
def _numpy_resample(x: Tensor, indices: Tensor, weights: Tensor, *, axis: int) -> Any:
    shape = [-1] + [1] * (x.rank - axis % x.rank - 1)
    taps = zip(indices.data.T, weights.data.T, strict=True)
    return sum(np.take(x.data, index, axis) * weight.reshape(shape) for index, weight in taps)


@define("ResampleImage", "F int32 int32 F? F? -> F")
def resample_image(x: Tensor, down: Tensor, across: Tensor, *weights: Tensor, axis: int) -> Shape:
    """The same along `axis` and the next, for the compiled kernels alone. One tap has no weight."""
    return (*x.dims[:axis], down.dims[0], across.dims[0], *x.dims[axis + 2 :])


@dataclass(frozen=True)
class _Target:
    """An axis's new size. The scale is `gain / loss`, kept apart so that ties stay exact."""

    size: Dim
    gain: float = 1
    loss: float = 1


def _targets(
    x: Tensor, scales: Tensor | None, sizes: Tensor | None, attrs: dict[str, Any]
) -> dict[int, _Target]:
    axes = axes_of(attrs["axes"] or range(x.rank), x.rank)
    old: list[Any] = [x.dims[axis] for axis in axes]
    scales, sizes = given(scales), given(sizes)
    if scales is not None and sizes is None:
        if scales.constant is None:
            return {axis: _Target(unknown()) for axis in axes}
        factors = scales.data.ravel().tolist()
        has_length("scales", factors, len(axes), "operand-value")
        if not all(0 < factor < math.inf for factor in factors):
            detail = f"found {listing(factors)}; each must be positive"
            raise RuleError("operand-value", "has invalid scales", detail)
        targets = [_Target(_scaled(n, f), f) for n, f in zip(old, factors, strict=True)]
    elif sizes is not None and scales is None:
        new: list[Any] = sizes.values()
        has_length("sizes", new, len(axes), "operand-value")
        at_least("sizes", new, 0, "operand-value")
        targets = [_Target(n, n, size) for n, size in zip(new, old, strict=True)]
        if any(isinstance(t.gain, int) and t.gain and t.loss == 0 for t in targets):
            raise RuleError("shape", "cannot enlarge an empty axis")
        if attrs["keep_aspect_ratio_policy"] != "stretch":
            targets = _same_ratio(targets, attrs["keep_aspect_ratio_policy"])
    else:
        raise RuleError("operand-count", "needs either scales or sizes, and not both")
    return dict(zip(axes, targets, strict=True))


def _scaled(size: Dim, factor: float) -> Dim:
    if is_dynamic(size):
        return _scaled_when_called(size, factor)  # type: ignore[arg-type]
    if isinstance(size, int):
        # In float32, 10 * 0.7 is 7, as its author meant. In float64 it falls just short.
        return (
            size
            if factor == 1
            else int(float(np.float32(size * factor)) if factor < 2**64 else 2**64)
        )
    return size * int(factor) if factor == int(factor) else unknown()


def _scaled_when_called(size: int, factor: float) -> int:
    """The same as a formula. Sizes up to 2^24 are exact in float32, and so are some products."""
    numerator, denominator = factor.as_integer_ratio()
    if not size <= 2**24 or factor != np.float32(factor):
        return int(float(np.float32(size * factor)))
    if numerator < 2**8 and size * numerator <= 2**24:
        return size * numerator // denominator
    product = operate("float_multiply", operate("to_float", size), bits_of(factor))
    return operate("to_integer", product)


def _same_ratio(targets: list[_Target], policy: str) -> list[_Target]:
    if not all(isinstance(t.gain, int) and isinstance(t.loss, int) and t.loss for t in targets):
        return [_Target(unknown()) for _ in targets]
    by = (min if policy == "not_larger" else max)(targets, key=lambda t: t.gain / t.loss)
    return [_Target(int(t.loss * by.gain / by.loss + 0.5), by.gain, by.loss) for t in targets]


@define(
    "Resize",
    "T float?! float?! int?! -> T",
    attrs=_ATTRS,
    traits=Trait.KEEPS_SCALE | Trait.KEEPS_AXES,
    quantized_attrs={"litert_rounding": False},
)
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    **attrs: Any,
) -> Shape:
    for name, choices in (
        ("mode", ("nearest", "linear", "cubic")),
        ("coordinate_transformation_mode", _TRANSFORMS),
        ("nearest_mode", (*_ROUNDINGS, "by_direction")),
        ("keep_aspect_ratio_policy", ("stretch", "not_larger", "not_smaller")),
    ):
        one_of(name, attrs[name], choices)
    plain = attrs["coordinate_transformation_mode"] != "tf_crop_and_resize"
    if x.dtype is not None and x.dtype.kind in "bcO" and not (plain and attrs["mode"] == "nearest"):
        raise NotSupported(f"is supported on {x.type_text} only in nearest mode, without cropping")
    if any(operand is not None and not operand.is_static for operand in (scales, sizes)):
        return unknown_shape(x.rank)
    targets = _targets(x, scales, sizes, attrs)
    if attrs["coordinate_transformation_mode"] == "tf_crop_and_resize" and roi and roi.is_static:
        has_length("roi values", range(roi.size), 2 * len(targets), "operand-value")
    return tuple(targets[axis].size if axis in targets else n for axis, n in enumerate(x.dims))


def _coordinates(old: int, new: int, target: _Target, mode: str, crop: tuple[float, float]) -> Any:
    """Where each output cell lies in the input."""
    cells = np.arange(new, dtype=FLOAT64)
    centres = (cells + 0.5) * target.loss / target.gain
    if mode == "asymmetric":
        return cells * target.loss / target.gain
    if mode == "tf_half_pixel_for_nn":
        return centres
    if mode == "half_pixel_symmetric":
        return (cells + (1 - new) / 2) * target.loss / target.gain + (old - 1) / 2
    if mode == "align_corners":
        return cells * (old - 1) / max(new - 1, 1)
    if mode == "align_corners_half_pixel":
        return (cells + 0.5) * (old - 1) / (new - 1) if new > 1 else centres
    if mode == "tf_crop_and_resize":
        offsets = cells * (old - 1) / (new - 1) if new > 1 else cells + (old - 1) / 2
        return crop[0] * (old - 1) + (crop[1] - crop[0]) * offsets
    return cells if mode == "pytorch_half_pixel" and new == 1 else centres - 0.5


def _taps(places: Array, old: int, scale: float, attrs: dict[str, Any]) -> tuple[Array, Array]:
    """Indices and weights, both [outputs, taps]."""
    stretch = min(scale, 1) if attrs["antialias"] else 1
    reach = math.ceil((1 if attrs["mode"] == "linear" else 2) / stretch)
    require_memory(TABLE_BYTES * len(places) * 2 * reach, "the table of a Resize")
    indices = np.floor(places)[:, None] + np.arange(1 - reach, reach + 1)
    d, a = np.abs(indices - places[:, None]) * stretch, attrs["cubic_coeff_a"]
    if attrs["mode"] == "linear":
        weights = np.maximum(1 - d, 0)
    else:
        near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
        weights = np.where(d <= 1, near, np.where(d < 2, far, 0))
    if attrs["exclude_outside"]:
        weights = weights * ((indices >= 0) & (indices < old))
    total = weights.sum(axis=1, keepdims=True)
    return indices.clip(0, old - 1).astype(INT32), weights / np.where(total == 0, 1, total)


def _ratio(target: _Target) -> tuple[int, int]:
    """The scale as a fraction of integers."""
    if isinstance(target.gain, float):
        return target.gain.as_integer_ratio()
    return target.gain, target.loss


@resize.decomposition
def _resize(
    t: Tracer,
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    **attrs: Any,
) -> Tensor:
    mode, targets = attrs["coordinate_transformation_mode"], _targets(x, scales, sizes, attrs)
    shape: Any = resize.rule(x, roi, scales, sizes, **attrs)
    if 0 in shape:
        return t.op("Expand", zero_like(x), t.ints(shape))
    cropping = mode == "tf_crop_and_resize" and roi is not None
    corners = np.nan_to_num(roi.data.astype(FLOAT64)).reshape(2, -1).T if cropping and roi else None
    nearest = attrs["mode"] == "nearest"
    y = x if nearest or is_float(x.type) else t.cast(x, FLOAT32 if x.type.itemsize < 4 else FLOAT64)
    inside = np.ones([1] * x.rank, bool)
    # The later axes go first, while the tensor has the fewest rows.
    for position, axis in sorted(enumerate(targets), key=lambda pair: -pair[1]):
        old, new, target = x.sizes[axis], shape[axis], targets[axis]
        crop = (0.0, 1.0) if corners is None else tuple(corners[position])
        if old > 2**31 - 1:  # the tables hold int32
            raise NotSupported(f"resizes an axis of over {2**31 - 1:,} cells, the limit")
        if any(map(is_dynamic, (old, new))) and can_compute_taps(_ratio(target), attrs):
            y = resized_axis(t, y, axis, new, _ratio(target), attrs)
            continue
        old, new = int(old), int(new)
        require_memory(TABLE_BYTES * new, "the table of a Resize")
        places = _coordinates(old, new, target, mode, crop)
        if new == old and np.array_equal(places, np.arange(old)):
            continue
        if cropping:
            within = (places >= 0) & (places <= old - 1)
            inside = inside & within.reshape([-1] + [1] * (x.rank - axis - 1))
        if nearest:
            # Opset 10 rounds down where it enlarges, and up where it shrinks.
            by_direction = np.ceil if target.gain < target.loss else np.floor
            chosen = _ROUNDINGS.get(attrs["nearest_mode"], by_direction)(places).clip(0, old - 1)
            y = t.op("Gather", y, Tensor.of(chosen, INT32), axis=axis)
        else:
            indices, weights = _taps(places, old, target.gain / target.loss, attrs)
            y = t.op("Resample", y, Tensor.of(indices), Tensor.of(weights, y.type), axis=axis)
    if not inside.all():
        y = t.op("Where", Tensor.of(inside), y, t.like(attrs["extrapolation_value"], y))
    if y.type != x.type:
        y = t.cast(clamp(t, t.op("Round", y), *integer_range(x.type)), x.type)
    return y
