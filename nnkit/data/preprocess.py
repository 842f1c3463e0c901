"""An image as the array that an input takes."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from nnkit.data.pixel_options import Pixels
from nnkit.graph.dims import Dim
from nnkit.graph.dtypes import FLOAT32, UINT8, Array, is_float, is_integer
from nnkit.graph.quantization import QuantParams
from nnkit.runtime.inputs import check_shape, misfit
from nnkit.support.errors import UsageError
from nnkit.support.hints import option
from nnkit.support.host import require_memory
from nnkit.support.log import note_no_effect, note_once
from nnkit.support.text import count, quote

if TYPE_CHECKING:
    from nnkit.data.image import Picture
    from nnkit.graph.tensor import Tensor

_COLOURS = {1: "grey", 3: "RGB", 4: "RGBA"}


def picture_array(x: Tensor, picture: Picture, pixels: Pixels | None) -> Array:
    """In the input's type, or in real values that are yet to be quantised."""
    pixels, layout = pixels or Pixels(), _layout(x)
    dims = dict(zip(layout, x.dims, strict=True))
    if isinstance(dims.get("N"), int) and dims["N"] != 1:
        hint = "stack the images in a .npy file"
        raise misfit(x, "input-shape", f"one image, for a batch of {dims['N']}", hint)
    channels = dims.get("C", 1)
    channels = channels if isinstance(channels, int) else 3
    height, width = _size(picture, dims["H"], dims["W"])
    require_memory(height * width * channels * 16, f"input {quote(x.name)}")
    values, colours = picture.pixels(height, width, channels), _COLOURS[channels]
    if pixels.bgr and channels > 1:
        values, colours = values[..., [2, 1, 0, 3][:channels]], colours.replace("RGB", "BGR")
    elif pixels.bgr:
        note_no_effect(f"input {quote(x.name)} takes a grey image", bgr=True)
    values, scale = _scaled(x, values, pixels)
    if isinstance(dims["H"], int) and isinstance(dims["W"], int):
        size = f"{width} wide and {height} high"
    elif isinstance(dims["H"], int) or isinstance(dims["W"], int):
        size = f"{height} high" if isinstance(dims["H"], int) else f"{width} wide"
    else:
        size = "at its own size"
    note_once(f"input {quote(x.name)}: an image was given as {colours}, {size}, {layout}; {scale}")
    values = values.transpose(2, 0, 1) if layout.endswith("CHW") else values
    sizes = {"N": 1, "C": channels, "H": height, "W": width}
    return np.ascontiguousarray(values).reshape([sizes[axis] for axis in layout])


def scaled_if_pixels(x: Tensor, array: Array, pixels: Pixels) -> Array:
    """A uint8 array for an input that `pixels.embedded` names is an image, and is scaled as one.

    An input that is uint8 itself takes the array as it is.
    """
    axis = dict(pixels.embedded).get(x.name)
    if axis is None or array.dtype != UINT8 or x.dtype == UINT8:
        return array
    check_shape(x, array.shape)
    return from_pixels(x, array, axis, pixels)


def from_pixels(x: Tensor, levels: Array, axis: int, pixels: Pixels) -> Array:
    """The input's stored values for RGB levels from 0 to 255, whose channels are on this axis."""
    values = np.moveaxis(levels, axis, -1).astype(FLOAT32)
    if pixels.bgr and values.shape[-1] >= 3:
        values = values[..., [2, 1, 0, 3][: values.shape[-1]]]
    values, _ = _scaled(x, values, pixels)
    if x.quant and is_float(values.dtype):
        values = QuantParams.of(x).stored(values)
    return np.ascontiguousarray(np.moveaxis(values, -1, axis))


def channel_axis_by_sizes(x: Tensor) -> int | None:
    """The axis that the input's shape shows to hold an image's channels, if it shows one."""
    layouts = _possible_layouts(x)
    return layouts[0].index("C") if len(layouts) == 1 and "C" in layouts[0] else None


def _possible_layouts(x: Tensor) -> list[str]:
    """What the input's axes may stand for. The channels are the axis of 1, 3 or 4."""
    dims = x.shape or ()
    is_fixed = [isinstance(dim, int) for dim in dims]
    if x.kind != "tensor" or 0 in dims:
        found = []
    elif len(dims) == 2:
        found = ["HW"] if all(is_fixed) and 1 not in dims else []
    elif len(dims) in (3, 4):
        first, last = ("NCHW", "NHWC") if len(dims) == 4 else ("CHW", "HWC")
        ends = {first: dims[-3], last: dims[-1]}
        found = [layout for layout, dim in ends.items() if dim in _COLOURS]
        found = found or [layout for layout, dim in ends.items() if _is_named_channels(dim)]
        if not found and len(dims) == 4:
            found = [layout for layout, dim in ends.items() if not isinstance(dim, int)]
            found = found if len(found) == 2 or is_fixed[2] else []
        elif not found and is_fixed == [False, True, True]:
            found = ["NHW"]
        elif found == ["CHW"] and dims[0] == 1 and is_fixed[1] != is_fixed[2]:
            found = []  # a sequence of vectors
    else:
        found = []
    return found


def _layout(x: Tensor) -> str:
    found = _possible_layouts(x)
    if len(found) == 1:
        return found[0]
    if x.shape is None or (found and not all(isinstance(dim, int) for dim in x.shape[-3:])):
        hint = f"fix the channels' axis with {option('shapes')}, such as 1,3,?,? or 1,?,?,3"
    else:
        hint = "make the array yourself, and save it as a .npy file"
    detail = "the channels could be first or last" if found else "no axis can be the channels"
    raise misfit(x, "input-shape", "an image", hint, detail)


def _is_named_channels(dim: Dim) -> bool:
    name = "" if isinstance(dim, int) else (dim.name or "").lower()
    return name == "c" or "chan" in name


def _size(picture: Picture, height: Dim, width: Dim) -> tuple[int, int]:
    """The size to resize to. One dynamic axis keeps the proportions, and two keep the size."""
    if isinstance(height, int):
        in_proportion = max(round(picture.width * height / picture.height), 1)
        return height, width if isinstance(width, int) else in_proportion
    if isinstance(width, int):
        return max(round(picture.height * width / picture.width), 1), width
    return picture.height, picture.width


def _scaled(x: Tensor, values: Array, pixels: Pixels) -> tuple[Array, str]:
    """The values for pixels from 0 to 255, and words for what was done."""
    dtype = FLOAT32 if x.dtype is None else x.dtype
    if x.quant and pixels.white is None and dtype.name in ("uint8", "int8"):
        # Such an input's 256 steps were made to span the range that images take.
        low, shift = (-128, ", minus 128") if dtype.name == "int8" else (0, "")
        words = f"pixels 0 to 255{shift}, at {x.quant}"
        return (np.rint(values) + low).astype(dtype), words
    if x.quant or is_float(dtype):
        for keyword, numbers in (("mean", pixels.mean), ("std", pixels.std)):
            if len(numbers) not in (1, values.shape[-1]):
                given = f"{len(numbers)} numbers in {option(keyword) or keyword}"
                hint = f"give one, or one for each of its {count(values.shape[-1], 'channel')}"
                raise misfit(x, "usage", given, hint)
        values = values if pixels.white == 255 else values / np.float32(255)
        with np.errstate(all="ignore"):
            real = (values - np.array(pixels.mean, FLOAT32)) / np.array(pixels.std, FLOAT32)
            real = real if x.quant else real.astype(dtype)
        if not np.isfinite(real).all():
            message = f"the values from {option('pixels')} are past {dtype.name}'s range"
            raise UsageError.of("usage", message)
        see = f" (see {option('mean')} and {option('std')})" if option("mean") else ""
        return real, f"{pixels}{see if pixels.white is None else ''}"
    if not is_integer(dtype) or dtype.name in ("int8", "int4", "uint4", "int2", "uint2"):
        hint = "make the array yourself, and save it as a .npy file"
        raise misfit(x, "input-type", "an image", hint, "it cannot hold pixels from 0 to 255")
    if pixels._replace(bgr=False, embedded=()) not in (Pixels(), Pixels(white=255)):
        hint = f"leave out {option('pixels')}: it takes pixels from 0 to 255"
        raise misfit(x, "input-type", "an image to be scaled", hint)
    return np.rint(values).astype(dtype), "pixels 0 to 255"
