"""From a value as someone saved it to the array that an input takes.

This goes beyond what `Session.run` accepts: a missing batch axis, real values for a quantised
input, images and sound. Each such change has a note. No note names a sample, as there may be many.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from nnkit.data.npy import Value
from nnkit.data.read import from_lists, unwrapped
from nnkit.graph.dims import Shape, shapes_differ
from nnkit.graph.dtypes import FLOAT32, FLOAT64, STRING, Array, integer_range, is_float, is_integer
from nnkit.graph.tensor import Tensor
from nnkit.runtime.inputs import check_shape, converted, fit, misfit
from nnkit.support.errors import UsageError
from nnkit.support.hints import option
from nnkit.support.log import note_no_effect, note_once
from nnkit.support.text import listing, quote

if TYPE_CHECKING:
    from nnkit.data.pixel_options import Pixels

MANY_CLIPPED = 0.01  # a share of the values


def is_picture(value: Value) -> bool:
    return hasattr(value, "pixels")  # without importing its class


def is_sound(value: Value) -> bool:
    return hasattr(value, "sample_rate")


def is_media(value: Value) -> bool:
    """Whether it is an image or sound, which has no shape until an input gives it one."""
    return is_picture(value) or is_sound(value)


def note_unused(pixels: Pixels | None, values: Iterable[Value]) -> None:
    if not (pixels and pixels.embedded) and not any(map(is_picture, values)):
        reason = "only image files are scaled, and arrays and the model stay as they are"
        note_no_effect(reason, pixels=pixels)


def adapted(
    x: Tensor, value: Value, chosen: Shape | None, padding: bool, pixels: Pixels | None
) -> Value:
    """`chosen` is the input's shape, with any sizes that the user has fixed."""
    value = unwrapped(value, x)
    if value is None or x.holds_maps:  # the session checks maps
        return value
    if x.is_sequence:
        if not isinstance(value, list):
            hint = "give a SequenceProto .pb, a JSON list, or a .npz with NAME[0], NAME[1]..."
            raise misfit(x, "input-type", "a single array", hint)
        return [adapted(Tensor(x.name, x.dtype), item, None, padding, pixels) for item in value]
    sized = Tensor(x.name, x.dtype, chosen, x.quant)
    if isinstance(value, memoryview):
        return fit(x, value, sized.sizes if sized.is_static else None, padding)
    if is_picture(value):
        from nnkit.data.preprocess import picture_array

        array = picture_array(sized, value, pixels)
    elif is_sound(value):
        from nnkit.data.audio import sound_array

        array = sound_array(sized, value)
    else:
        array = _with_batch_axis(
            sized, value if isinstance(value, np.ndarray) else _listed(x, value)
        )
        if pixels and pixels.embedded:
            from nnkit.data.preprocess import scaled_if_pixels

            array = scaled_if_pixels(x, array, pixels)
    check_shape(x, array.shape)
    if chosen is not None and shapes_differ(chosen, array.shape):
        message = f"input {quote(x.name)} was given {listing(array.shape)}"
        raise UsageError.of(
            "input-shape", f"{message}, and {option('shapes')} says {listing(chosen)}"
        )
    if x.quant and is_integer(x.type) and is_float(array.dtype):
        return _quantised(x, array)
    if x.dtype is not None and array.dtype.type is np.void:
        array = _as_narrow(x, array)
    return fit(x, array, None, padding)


def _listed(x: Tensor, value: Value) -> Array:
    """JSON's numbers have no type, so taking the input's needs no note."""
    try:
        array = from_lists(value, x.dtype)
    except ValueError as error:
        raise misfit(x, "input-type", str(error)) from None
    if x.dtype is None or array.dtype == STRING or (x.quant and is_float(array.dtype)):
        return array
    if x.quant:
        note_once(
            f"input {quote(x.name)}: whole numbers were taken as stored {x.type.name} values; "
            "write 1.0 for a real value"
        )
    return converted(x, array, announce=False)


def _with_batch_axis(x: Tensor, array: Array) -> Array:
    if x.shape is None or shapes_differ(x.shape, (1, *array.shape)):
        return array
    names = [str(dim).lower() for dim in x.shape]
    if "batch" not in names[0] and any(name.startswith("batch") for name in names[1:]):
        hint = f"add the axis that is missing, so that it has {listing(x.shape)}"
        raise misfit(
            x, "input-shape", listing(array.shape), hint, "its batch axis is not the first"
        )
    note_once(f"input {quote(x.name)}: a batch axis of 1 was added")
    return array[None]


def _as_narrow(x: Tensor, array: Array) -> Array:
    """np.save keeps only the size of types such as bfloat16."""
    if x.type.isbuiltin == 1 or x.type.itemsize != array.itemsize:
        hint = "save it in a type of NumPy's own, such as float32"
        raise misfit(x, "input-type", f"{array.itemsize}-byte values of no stated type", hint)
    note_once(f"input {quote(x.name)}: values of no stated type were taken as {x.type.name}")
    return array.view(x.type)


def _quantised(x: Tensor, real: Array) -> Array:
    """As the QUANTIZE operator does it: in float32, with halves away from zero, and saturating."""
    from nnkit.graph.quantization import QuantParams

    assert x.quant is not None
    if np.isnan(real).any():
        hint = "replace it first, as with np.nan_to_num(x)"
        raise misfit(x, "input-type", "NaN, which no quantised value stands for", hint)
    params, (low, high) = QuantParams.of(x), integer_range(x.type)
    scale = params.step(real.ndim).astype(FLOAT32)
    with np.errstate(all="ignore"):
        steps = np.asarray(real.astype(FLOAT32) / scale, FLOAT64)
    steps = np.trunc(steps + np.copysign(0.5, steps)) + np.resize(x.quant.zero_point, scale.shape)
    subject = f"input {quote(x.name)}"
    note_once(f"{subject}: float data was quantised to {x.type.name}, with {x.quant}")
    # The top of a range such as -1 to 1 is often one step too high, which is no mistake.
    if np.count_nonzero((steps < low - 1) | (steps > high + 1)) > MANY_CLIPPED * steps.size:
        least, most = (params.real(np.full(scale.shape, end)) for end in (low, high))
        note_once(
            f"{subject}: over {MANY_CLIPPED:.0%} of the values were clipped to its range, "
            f"{least.min():.4g} to {most.max():.4g}; check their scale, or save them as "
            f"{x.type.name} if they are quantised already"
        )
    return np.asarray(np.nan_to_num(steps).clip(low, high)).astype(x.type)
