"""Image files, through Pillow."""

from __future__ import annotations

import io
import warnings
from typing import TYPE_CHECKING

import numpy as np

from nnkit.formats.arrays import unreadable
from nnkit.graph.types import FLOAT32, Array
from nnkit.support.errors import Error, Unsupported
from nnkit.support.machine import require_memory
from nnkit.support.notes import note_once
from nnkit.support.text import quote

if TYPE_CHECKING:
    from PIL.Image import Image

MOST_PIXELS = 1 << 27
# Pillow knows more, and runs other programs for some.
_FORMATS = ("PNG", "JPEG", "BMP", "WEBP", "GIF", "TIFF", "PPM", "AVIF")


class Picture:
    """A decoded image, the right way up: RGBA, RGB, or grey in floats from 0 to 255."""

    def __init__(self, image: Image) -> None:
        self.image = image
        self.width, self.height = image.size

    def pixels(self, height: int, width: int, channels: int) -> Array:
        """float32[height, width, channels] from 0 to 255, for 1, 3 or 4 channels."""
        from PIL import Image

        image = self.image
        if image.mode == "RGBA" and channels != 4:
            note_once("the transparent parts of an image were made white")
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
        if image.mode != "F":
            image = image.convert({1: "L", 3: "RGB", 4: "RGBA"}[channels])
        image = image.resize((width, height), Image.Resampling.BILINEAR)
        values = np.asarray(image, FLOAT32).reshape(height, width, -1)
        if values.shape[2] < channels:
            values = np.dstack([values] * 3 + [np.full_like(values, 255)] * (channels == 4))
        return values


def read_image(data: memoryview, name: str) -> Picture:
    try:
        from PIL import Image, ImageOps, UnidentifiedImageError
    except ImportError:
        message = f"{quote(name)} is an image, and reading images needs Pillow"
        hint = "install nnkit's `images` extra, or: pip install pillow"
        raise Unsupported.of("missing-package", message, hint) from None
    try:
        with warnings.catch_warnings(action="ignore"):
            image = _opened(data)
            if image.width * image.height > MOST_PIXELS:
                raise Image.DecompressionBombError
            require_memory(12 * image.width * image.height, f"reading {quote(name)}")
            if getattr(image, "is_animated", False) and image.format != "MPO":
                note_once("only the first frame of an image was taken")
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
            return Picture(_plain(image, name))
    except (Error, MemoryError):
        raise
    except Image.DecompressionBombError:
        message = f"{quote(name)} is past the limit of {MOST_PIXELS:,} pixels for an image"
        raise Unsupported.of("limit", message, "make it smaller first") from None
    except Exception as error:  # Pillow's decoders share no base class for their errors
        cause = "" if isinstance(error, UnidentifiedImageError) else f": {error}"
        reason = f"is a damaged image, or one that Pillow cannot read{cause}"
        raise unreadable(name, reason, "save it again, as PNG or JPEG") from None


def _opened(data: memoryview) -> Image:
    from PIL import Image

    Image.preinit()
    if not bytes(data[:2]).startswith((b"\x89P", b"\xff\xd8")):
        Image.init()  # every other decoder, which is slow
    return Image.open(io.BytesIO(data), formats=[kind for kind in _FORMATS if kind in Image.OPEN])


def _plain(image: Image, name: str) -> Image:
    from PIL import Image

    if image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these at 255
        if image.mode == "F" or (image.mode == "I" and image.format == "TIFF"):
            reason = "has signed, 32-bit or float pixels, whose range is not known"
            raise unreadable(name, reason, "scale them as you intend, and save a .npy file")
        return Image.fromarray(np.asarray(image).astype(FLOAT32) / np.float32(257))
    if image.has_transparency_data:
        image = image.convert("RGBA")
        if np.asarray(image.getchannel("A")).min() < 255:
            return image
    return image.convert("RGB")
