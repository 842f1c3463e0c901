"""Export Resize and Resample."""

from functools import partial, reduce
from typing import Any

from nnkit.formats.onnx.exporter.exporter import OnnxExporter
from nnkit.formats.onnx.exporter.registry import NeedsLaterOpset, rewrites
from nnkit.formats.onnx.exporter.shape_math import Numbers, numbers, size_of
from nnkit.graph.dims import exact_quotient
from nnkit.graph.dtypes import FLOAT32, INT64, integer_range, is_float
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import axes_of, axis_of, first_operands, given
from nnkit.ops.core.composite import spread
from nnkit.ops.math.elementwise import clamp

_TRANSFORM = "coordinate_transformation_mode"


@rewrites("Resize")
def _resize(e: OnnxExporter, x: Tensor, *operands: Tensor | None, **attrs: Any) -> Any:
    roi, scales, sizes = (
        v if v is None or not v.is_static else given(v) for v in first_operands(operands, 3)
    )
    is_foreign, nearest = e.target.source.format != "onnx", attrs["mode"] == "nearest"
    if not nearest and is_foreign and not is_float(x.type):
        real = e.op("Round", e.op("Resize", e.cast(x, FLOAT32), *operands, **attrs))
        return e.cast(clamp(e, real, *integer_range(x.type)), x.type)
    factors = _integer_scales(x, sizes, attrs) if sizes and is_foreign else None
    if nearest and sizes and is_foreign and (found := _nearest(e, x, sizes, factors, attrs)):
        return found
    if factors:
        scales, sizes = Tensor.of(factors, FLOAT32), None
    if attrs[_TRANSFORM] == "tf_half_pixel_for_nn" and nearest and attrs["nearest_mode"] == "floor":
        attrs |= {_TRANSFORM: "half_pixel", "nearest_mode": "round_prefer_ceil"}
    if attrs["nearest_mode"] == "by_direction" and scales is not None:
        is_known = nearest and scales.constant is not None
        known = scales.data.flat if is_known else ()
        rounds = {"ceil" if factor < 1 else "floor" for factor in known if factor != 1}
        if len(rounds) > 1 or (nearest and not is_known):
            return e.decompose_current()
        attrs["nearest_mode"] = rounds.pop() if rounds else "floor"
    if attrs[_TRANSFORM] in ("tf_half_pixel_for_nn", "align_corners_half_pixel"):
        return e.decompose_current()
    if attrs["axes"] and roi is None and attrs["keep_aspect_ratio_policy"] == "stretch":
        axes, attrs["axes"] = [*axes_of(attrs["axes"], x.rank)], None
        scales = scales and spread(e, scales, axes, Tensor.of([1] * x.rank, scales.type))
        sizes = sizes and spread(e, e.cast(sizes, INT64), axes, size_of(e, x, 0, x.rank).tensor)
    try:
        return e.keep(x, roi, scales, sizes, **attrs)
    except NeedsLaterOpset:
        if not e.target.fixed:
            raise
        return e.decompose_current()


def _integer_scales(x: Tensor, sizes: Tensor, attrs: dict[str, Any]) -> list[int] | None:
    """The sizes as integer scales, if they are such. Scales say nothing of a dynamic batch."""
    if x.shape is None or not sizes.is_static or attrs["keep_aspect_ratio_policy"] != "stretch":
        return None
    pairs = zip(sizes.values(), attrs["axes"] or range(x.rank), strict=True)
    found = [exact_quotient(new, x.dims[axis]) for new, axis in pairs]
    integers = [factor for factor in found if isinstance(factor, int) and factor > 0]
    return integers if integers == found else None


def _nearest(
    e: OnnxExporter, x: Tensor, sizes: Tensor, factors: list[int] | None, attrs: dict[str, Any]
) -> Tensor | None:
    """Gather for Circle's four modes in integers: in floats, a border may fall to either side."""
    mode = attrs[_TRANSFORM]
    corners = mode.startswith("align_corners")
    centres = int(mode in ("tf_half_pixel_for_nn", "align_corners_half_pixel"))
    if not (corners or centres or mode == "asymmetric"):
        return None
    if attrs["nearest_mode"] != ("round_prefer_ceil" if corners else "floor"):
        return None
    if (factors and not corners) or mode == "align_corners":
        return None
    for position, axis in enumerate(axes_of(attrs["axes"] or range(x.rank), x.rank)):
        if sizes.values()[position] == x.dims[axis] and not corners:
            continue
        old, new = size_of(e, x, axis, axis + 1), numbers(e, sizes)[position]
        ends = (new < 2).choose(0, 1) if corners else Numbers(e, e.ints(0))
        span, steps = old - ends, new - ends
        index = ((new.positions() * 2 + centres) * span + steps * int(corners)) // (steps * 2)
        x = e.op("Gather", x, index.at_most(old - 1).tensor, axis=axis)
    return x


@rewrites("Resample")
def _resample(e: OnnxExporter, x: Tensor, indices: Tensor, weights: Tensor, *, axis: int) -> Tensor:
    axis, terms = axis_of(axis, x.rank), []
    for places, shares in zip(indices.data.T, weights.data.T, strict=True):
        taps = e.op("Gather", x, Tensor.of(places), axis=axis)
        terms.append(e.op("Mul", taps, Tensor.of(shares.reshape(-1, *[1] * (x.rank - axis - 1)))))
    return reduce(partial(e.op, "Add"), terms)
