"""The taps of a Resize along a dynamic axis, computed when the model runs.

Where an output cell lies in the input is a fraction of integers, so every tie is exact.
"""

from typing import Any

from nnkit.graph.dtypes import INT32
from nnkit.graph.sizes.symint import choose, larger, surely
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.composite import positions
from nnkit.ops.core.tracer import Tracer

_TRANSFORMS = (
    "asymmetric",
    "half_pixel",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "align_corners",
)
MAX_TERM = 2**26  # of the scale's fraction, so that no product overflows


def can_compute_taps(scale: tuple[int, int], attrs: dict[str, Any]) -> bool:
    is_plain = attrs["mode"] != "cubic" and not attrs["antialias"]
    is_plain = is_plain and all(term <= MAX_TERM for term in scale)
    return is_plain and attrs["coordinate_transformation_mode"] in _TRANSFORMS


def _place(old: int, new: int, gain: int, loss: int, mode: str) -> tuple[int, int, int]:
    """Output cell i lies at (slope * i + offset) / divisor."""
    if mode == "asymmetric":
        return loss, 0, gain
    if mode == "align_corners":
        return old - 1, 0, larger(new - 1, 1)
    offset = loss if mode == "tf_half_pixel_for_nn" else loss - gain
    return (
        2 * loss,
        choose(new == 1, 0, offset) if mode == "pytorch_half_pixel" else offset,
        2 * gain,
    )


def resized_axis(
    t: Tracer, x: Tensor, axis: int, new: int, scale: tuple[int, int], attrs: dict[str, Any]
) -> Tensor:
    old, (gain, loss) = x.sizes[axis], scale
    slope, offset, divisor = _place(old, new, gain, loss, attrs["coordinate_transformation_mode"])
    if new == old and (surely(old == 1) or (slope == divisor and offset == 0)):
        return x

    def cells(indices: Tensor) -> Tensor:
        return t.cast(t.op("Clip", indices, t.ints(0), t.ints(old - 1)), INT32)

    def numerators(factor: int, addend: int) -> Tensor:
        scaled = t.op("Mul", positions(t, new), t.ints(factor * slope))
        return t.op("Add", scaled, t.ints(factor * offset + addend))

    # Div rounds toward zero. A place before the first cell is above -1, and takes that cell anyway.
    if attrs["mode"] == "nearest":
        addend = {
            "floor": 0,
            "ceil": 2 * divisor - 1,
            "round_prefer_ceil": divisor,
            "round_prefer_floor": divisor - 1,
            "by_direction": choose(gain < loss, 2 * divisor - 1, 0),
        }[attrs["nearest_mode"]]
        nearest = t.op("Div", numerators(2, addend), t.ints(2 * divisor))
        return t.op("Gather", x, cells(nearest), axis=axis)

    places = t.unsqueeze(t.op("Max", numerators(1, 0), t.ints(0)), 1)
    below = t.op("Div", places, t.ints(divisor))
    rest = t.op("Sub", places, t.op("Mul", below, t.ints(divisor)))
    shares = t.op("Abs", t.op("Sub", t.ints([divisor, 0]), rest))
    weights = t.op("Div", t.cast(shares, x.type), t.cast(t.ints(divisor), x.type))
    return t.op("Resample", x, cells(t.op("Add", below, t.ints([0, 1]))), weights, axis=axis)
