"""Export Resize: as a builtin where that samples the same places, else from tables of taps."""

from dataclasses import replace
from typing import Any

from nnkit.formats.circle.exporter.exporter import CircleExporter
from nnkit.formats.circle.exporter.registry import rule
from nnkit.formats.circle.exporter.resize_taps import resize_by_taps
from nnkit.graph.dims import Dim
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import axes_of, given

# align_corners and half_pixel_centers, by the way of placing samples and of rounding them.
_LINEAR = {
    "asymmetric": (False, False),
    "align_corners": (True, False),
    "half_pixel": (False, True),
    "half_pixel_symmetric": (False, True),
    "pytorch_half_pixel": (False, True),
}
_NEAREST = {
    ("asymmetric", "floor"): (False, False),
    ("align_corners", "round_prefer_ceil"): (True, False),
    ("align_corners_half_pixel", "round_prefer_ceil"): (True, True),
    ("tf_half_pixel_for_nn", "floor"): (False, True),
    ("half_pixel", "round_prefer_ceil"): (False, True),
}
_REPEATING = (  # with an integer factor, these too repeat each cell
    ("asymmetric", "by_direction"),
    ("half_pixel", "round_prefer_floor"),
    ("pytorch_half_pixel", "round_prefer_floor"),
)


def _new_sizes(
    w: CircleExporter,
    x: Tensor,
    y: Tensor,
    scales: Tensor | None,
    sizes: Tensor | None,
    axes: list[int],
) -> dict[int, Dim | Tensor] | None:
    """The new size of each axis that changes. None if a scale is not the ratio of the sizes."""
    found: dict[int, Dim | Tensor] = {}
    for position, axis in enumerate(axes):
        old, new = x.dims[axis], y.dims[axis]
        if scales is not None:
            factor = scales.data.item(position)
            if isinstance(old, int) and isinstance(new, int) and new == old * factor:
                found[axis] = new
            elif factor == int(factor):
                found[axis] = old * int(factor)
            else:
                return None
        elif isinstance(new, int):
            found[axis] = new
        elif sizes is not None and (axis or len(axes) < x.rank):  # a batch is never resized
            found[axis] = w.int32(w.slice(sizes, 0, position, position + 1))
    return {axis: size for axis, size in found.items() if size != x.dims[axis]}


def _options(
    w: CircleExporter, x: Tensor, new: dict[int, Any], attrs: dict[str, Any]
) -> tuple[bool, bool] | None:
    """The builtin's align_corners and half_pixel_centers, or None if no setting matches."""
    transform = attrs["coordinate_transformation_mode"]
    if attrs["mode"] == "linear":
        lone = transform == "pytorch_half_pixel" and 1 in new.values()
        return None if attrs["antialias"] or lone else _LINEAR.get(transform)
    if attrs["mode"] != "nearest":
        return None
    way = transform, attrs["nearest_mode"]
    is_multiple = all(
        not isinstance(size, Tensor) and size == size // x.dims[axis] * x.dims[axis]
        for axis, size in new.items()
    )
    if is_multiple and way in _REPEATING:
        return False, True
    # The kernel places samples in float32, and so may round a tie the other way. Gather does not.
    exact = is_multiple and not transform.startswith("align")
    fixed = all(isinstance(n, int) for axis, size in new.items() for n in (size, x.dims[axis]))
    can_gather = not x.quant and (fixed or w.job.tflite)  # onert cannot compute the taps
    return _NEAREST.get(way) if exact or not can_gather else None


@rule("Resize")
def _resize(
    w: CircleExporter,
    y: Tensor,
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    **attrs: Any,
) -> Tensor | None:
    if attrs["keep_aspect_ratio_policy"] != "stretch":
        return None
    plain_integers = not x.quant and x.type.kind != "f"
    is_fixed = x.is_static and y.is_static
    by_gather = attrs["mode"] == "nearest" and w.lacks("RESIZE_NEAREST_NEIGHBOR", x)
    if is_fixed and (plain_integers or by_gather):
        return None
    axes = list(axes_of(attrs["axes"] or range(x.rank), x.rank))
    scales, sizes = given(scales), given(sizes)
    has_constant_scales = scales is None or scales.constant is not None
    new = _new_sizes(w, x, y, scales, sizes, axes) if has_constant_scales else None
    options = (
        new
        and x.rank in (3, 4)
        and len(new) <= 2
        and 0 not in new.values()
        and _options(w, x, new, attrs)
    )
    if not new or not options:
        crops = attrs["coordinate_transformation_mode"] == "tf_crop_and_resize"
        if x.quant or crops or (is_fixed and (scales or sizes or x).constant is not None):
            return None
        return resize_by_taps(w, x, y, scales, sizes, axes, attrs)
    if x.rank == 3:
        x, y = w.unsqueeze(x, 3), replace(y, shape=(*y.dims, 1))
    spatial = sorted([*new, *(axis for axis in (1, 2) if axis not in new)][:2])
    first, last = (axis for axis in range(4) if axis not in spatial)
    order = [first, *spatial, last]
    wanted = [new.get(axis, x.dims[axis]) for axis in spatial]
    size = w.op("Concat", *(n if isinstance(n, Tensor) else w.vector([n]) for n in wanted), axis=0)
    found = w.write(
        "RESIZE_BILINEAR" if attrs["mode"] == "linear" else "RESIZE_NEAREST_NEIGHBOR",
        [w.transpose(x, order), size],
        replace(y, shape=tuple(y.dims[axis] for axis in order)),
        align_corners=options[0],
        half_pixel_centers=options[1],
    )
    found = w.transpose(found, [order.index(axis) for axis in range(4)])
    return w.op("Squeeze", found, w.ints([3])) if w.node.outputs[0].rank == 3 else found


@rule("Resample")
def _resample(
    w: CircleExporter, y: Tensor, x: Tensor, indices: Tensor, weights: Tensor, *, axis: int
) -> Tensor:
    axis %= x.rank
    taps = w.op("Gather", x, indices, axis=axis, negative=0)
    weighted = w.op("Mul", taps, w.unsqueeze(weights, *range(2, x.rank - axis + 1)))
    return w.op("ReduceSum", weighted, w.ints([axis + 1]), keepdims=0)
