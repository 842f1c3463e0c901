"""Export a Resize whose sizes or scales are known only at run time, by computing its taps then.

Where an output cell lies in the input is a fraction of int64 numbers, so every tie is exact.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnkit.formats.circle.exporter.writer import CircleWriter
from nnkit.graph.dims import Dim
from nnkit.graph.dtypes import FLOAT32, INT32, INT64, integer_range, is_float
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.composite import reshaped
from nnkit.ops.math.elementwise import affine, clamp

SCALE_UNIT = 2**30  # a float32 scale from 1/128 up is a whole number of these parts


@dataclass(frozen=True)
class _Axis:
    """Its two sizes, and its scale as `gain / loss`. All are int64 scalars."""

    old: Tensor
    new: Tensor
    gain: Tensor
    loss: Tensor


def resize_by_taps(
    w: CircleWriter,
    x: Tensor,
    y: Tensor,
    scales: Tensor | None,
    sizes: Tensor | None,
    axes: Sequence[int],
    attrs: dict[str, Any],
) -> Tensor:
    """Resize one axis after another. Raises Unknown if it antialiases by an unknown scale."""
    found = x if attrs["mode"] == "nearest" else w.cast(x, FLOAT32)
    for position, axis in reversed([*enumerate(axes)]):
        old = _scalar(w, w.vector([x.dims[axis]]))
        if scales is not None:
            scale = w.reshape(w.slice(scales, 0, position, position + 1), [])
            if scale.constant is not None and scale.data == 1 and not _shifts(attrs):
                continue
            target = _scaled(w, old, w.cast(scale, FLOAT32))
        else:
            assert sizes is not None
            is_batch = axis == 0 and len(axes) == x.rank > 2 and attrs["mode"] != "nearest"
            is_kept = x.dims[axis] in (y.dims[axis], sizes.values()[position])
            is_kept |= is_batch and not isinstance(y.dims[0], int)  # nobody interpolates samples
            if is_kept and not _shifts(attrs):
                continue
            new = _scalar(w, w.slice(sizes, 0, position, position + 1))
            target = _Axis(old, new, new, old)
        found = _resize_axis(w, found, axis, target, y.dims[axis], attrs)
    if found.type != x.type and not is_float(x.type):
        found = clamp(w, w.op("Round", found), *integer_range(x.type))
    return w.cast(found, x.type)


def _shifts(attrs: dict[str, Any]) -> bool:
    """Whether samples lie between the cells even where the size stays."""
    is_floor = attrs["mode"] == "nearest" and attrs["nearest_mode"] in ("floor", "by_direction")
    mode = attrs["coordinate_transformation_mode"]
    return mode == "align_corners_half_pixel" or (mode == "tf_half_pixel_for_nn" and not is_floor)


def _scalar(w: CircleWriter, x: Tensor) -> Tensor:
    return w.cast(w.reshape(x, []), INT64)


def _scaled(w: CircleWriter, old: Tensor, scale: Tensor) -> _Axis:
    new = w.cast(w.op("Mul", w.cast(old, FLOAT32), scale), INT64)
    if scale.constant is not None:
        return _Axis(old, new, *map(w.ints, scale.data.item().as_integer_ratio()))
    return _Axis(old, new, w.cast(affine(w, scale, SCALE_UNIT, 0), INT64), w.ints(SCALE_UNIT))


def _places(w: CircleWriter, axis: _Axis, mode: str) -> tuple[Tensor, Tensor]:
    """Where each output cell lies in the input, as numerators and their denominator."""
    cells = w.cast(w.op("Range", *map(w.int32, (w.ints(0), axis.new, w.ints(1)))), INT64)
    gain, loss, several = axis.gain, axis.loss, w.op("Greater", axis.new, w.ints(1))
    if mode.startswith("align_corners"):
        gain = w.op("Where", several, affine(w, axis.new, 1, -1), gain)
        loss = w.op("Where", several, affine(w, axis.old, 1, -1), loss)
    if mode in ("asymmetric", "align_corners"):
        return w.op("Mul", cells, loss), gain
    centres = w.op("Mul", affine(w, cells, 2, 1), loss)
    if mode not in ("tf_half_pixel_for_nn", "align_corners_half_pixel"):
        centres = w.op("Sub", centres, gain)
    if mode == "half_pixel_symmetric":
        spare = w.op("Sub", w.op("Mul", axis.old, gain), w.op("Mul", axis.new, loss))
        centres = w.op("Add", centres, spare)
    if mode == "pytorch_half_pixel":
        centres = w.op("Mul", centres, w.cast(several, INT64))
    return centres, affine(w, gain, 2, 0)


def _resize_axis(
    w: CircleWriter, x: Tensor, axis: int, target: _Axis, new: Dim, attrs: dict[str, Any]
) -> Tensor:
    numerators, divisor = _places(w, target, attrs["coordinate_transformation_mode"])
    rest = w.op("Mod", numerators, divisor)
    # There is no kernel that divides int64. A quotient that is whole survives float32.
    whole, real_divisor = w.cast(w.op("Sub", numerators, rest), FLOAT32), w.cast(divisor, FLOAT32)
    below = w.op("Round", w.op("Div", whole, real_divisor))
    last = affine(w, w.cast(target.old, FLOAT32), 1, -1)

    def taken(cells: Tensor) -> Tensor:
        within = w.cast(w.op("Min", w.op("Relu", cells), last), INT32)
        within = reshaped(w, within, [new]) if isinstance(new, int) else within
        return w.op("Gather", x, within, axis=axis, negative=0)

    if attrs["mode"] == "nearest":
        up = _rounds_up(w, rest, divisor, target, attrs["nearest_mode"])
        return taken(w.op("Add", below, w.cast(up, FLOAT32)))
    past, stretch = w.op("Div", w.cast(rest, FLOAT32), real_divisor), 1.0
    if attrs["antialias"]:  # the number of taps follows from the scale, which must be a constant
        stretch = min(target.gain.data.item() / target.loss.data.item(), 1)
    reach = math.ceil((1 if attrs["mode"] == "linear" else 2) / stretch)
    offsets = Tensor.of(np.arange(1 - reach, reach + 1)[:, None], FLOAT32)
    cells = w.op("Add", below, offsets)
    weights = _weights(w, affine(w, w.op("Abs", w.op("Sub", offsets, past)), stretch, 0), attrs)
    if attrs["exclude_outside"]:
        inside = w.op("Equal", cells, w.op("Min", w.op("Relu", cells), last))
        weights = w.op("Mul", weights, w.cast(inside, FLOAT32))
    total = w.op("ReduceSum", weights, w.ints([0]))
    weights = w.op("Div", weights, w.op("Max", total, w.like(1e-30, total)))
    terms, shape = [], [-1] + [1] * (x.rank - axis - 1)
    for tap in range(2 * reach):
        seen = taken(w.reshape(w.slice(cells, 0, tap, tap + 1), [-1]))
        terms.append(w.op("Mul", seen, w.reshape(w.slice(weights, 0, tap, tap + 1), shape)))
    return w.op("Sum", *terms)


def _rounds_up(w: CircleWriter, rest: Tensor, divisor: Tensor, axis: _Axis, mode: str) -> Tensor:
    """Whether the nearest cell is the one above. A place lies `rest / divisor` past the other."""
    if mode.startswith("round"):
        op = "Greater" if mode == "round_prefer_floor" else "GreaterOrEqual"
        return w.op(op, affine(w, rest, 2, 0), divisor)
    if mode == "floor":
        return Tensor.of(False)
    is_between = w.op("Greater", rest, w.ints(0))
    if mode == "ceil":
        return is_between
    return w.op("And", is_between, w.op("Less", axis.gain, axis.loss))


def _weights(w: CircleWriter, distance: Tensor, attrs: dict[str, Any]) -> Tensor:
    """The linear or the cubic kernel. The cubic one is in factors, each zero past its range."""
    near = w.op("Relu", affine(w, distance, -1, 1))
    if attrs["mode"] == "linear":
        return near
    a = attrs["cubic_coeff_a"]
    bulge = affine(w, w.op("Mul", distance, affine(w, distance, -(a + 2), 1)), 1, 1)
    far = w.op("Relu", affine(w, distance, -1, 2))
    tail = w.op("Mul", w.op("Relu", affine(w, distance, 1, -1)), w.op("Mul", far, far))
    return w.op("Add", w.op("Mul", near, bulge), affine(w, tail, a, 0))
