"""Image files, through Pillow."""

from __future__ import annotations

import io
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit.data.npy import unreadable
from nnkit.graph.dtypes import FLOAT32, Array
from nnkit.support.errors import Error, Unsupported
from nnkit.support.host import require_memory
from nnkit.support.log import note_once
from nnkit.support.text import quote

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_PIXELS = 1 << 27
# Pillow knows more, and runs other programs for some.
_FORMATS = ("PNG", "JPEG", "BMP", "WEBP", "GIF", "TIFF", "PPM", "AVIF")
# The tags of TIFF and EXIF that say what the stored pixels mean, and some of their values.
_BITS, _PHOTOMETRIC, _ORIENTATION, _PLANAR, _SAMPLE_FORMAT = 258, 262, 274, 284, 339
_WHITE_IS_ZERO, _UNSIGNED, _IN_PLANES = 0, 1, 2
# For each orientation but the upright one, what Pillow calls the move that undoes it.
_TURNS = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}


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
            opaque = np.full_like(values, 255)
            values = np.dstack([values, values, values, opaque][:channels])
        return values


def read_image(data: memoryview, name: str) -> Picture:
    try:
        from PIL import Image, UnidentifiedImageError
    except ImportError:
        message = f"{quote(name)} is an image, and reading images needs Pillow"
        hint = "install nnkit's `images` extra, or: pip install pillow"
        raise Unsupported.of("missing-package", message, hint) from None
    try:
        with warnings.catch_warnings(action="ignore"):
            image = _opened(data)
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            require_memory(12 * image.width * image.height, f"reading {quote(name)}")
            if getattr(image, "is_animated", False) and image.format != "MPO":
                note_once("only the first frame of an image was taken")
            _require_known_pixels(image, name)
            image.load()
            return Picture(_turn_upright(_plain(image), _orientation(image)))
    except (Error, MemoryError):
        raise
    except Image.DecompressionBombError:
        message = f"{quote(name)} is past the limit of {MAX_PIXELS:,} pixels for an image"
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


def _tiff_tag(image: Image, tag: int, default: int) -> Any:
    """A tag's first value. Images of other formats have the default."""
    value = getattr(image, "tag_v2", {}).get(tag, default)
    return value[0] if isinstance(value, tuple) else value


def _require_known_pixels(image: Image, name: str) -> None:
    """Refuse an image whose pixels have no white, or that Pillow would misread without an error."""
    bits = _tiff_tag(image, _BITS, 8)
    if image.mode == "F" or bits > 16 or _tiff_tag(image, _SAMPLE_FORMAT, _UNSIGNED) != _UNSIGNED:
        reason = "has signed, 32-bit or float pixels, whose range is not known"
        raise unreadable(name, reason, "scale them as you intend, and save a .npy file")
    # Pillow takes each uncompressed plane for plain bytes, whatever the tags say of it.
    if _tiff_tag(image, _PLANAR, 1) == _IN_PLANES and image.info.get("compression") == "raw":
        is_inverted = _tiff_tag(image, _PHOTOMETRIC, 1) == _WHITE_IS_ZERO
        if is_inverted or bits not in (1, 8):
            reason = "is a TIFF image in separate planes, of a kind that Pillow misreads"
            raise unreadable(name, reason, "save it again, as PNG or as a compressed TIFF")


def _orientation(image: Image) -> object:
    """The EXIF orientation that is left to undo. Pillow undoes a TIFF's as it loads it."""
    try:
        return image.getexif().get(_ORIENTATION)
    except Exception:  # Pillow's parsers share no base class for their errors
        note_once("an image's EXIF data is damaged, so it was taken to be the right way up")
        return None


def _turn_upright(image: Image, orientation: object) -> Image:
    from PIL.Image import Transpose

    turn = next((name for number, name in _TURNS.items() if number == orientation), None)
    return image if turn is None else image.transpose(Transpose[turn])


def _plain(image: Image) -> Image:
    if image.mode.startswith("I"):  # Pillow's own conversion would clip these at 255
        return _scale_deep_grey(image)
    if image.has_transparency_data:
        image = image.convert("RGBA")
        if np.asarray(image.getchannel("A")).min() < 255:
            return image
    return image.convert("RGB")


def _scale_deep_grey(image: Image) -> Image:
    """Bring grey of more than 8 bits to the range 0 to 255. Pillow gives it as it is stored."""
    from PIL import Image

    stored, largest = np.asarray(image), 2 ** _tiff_tag(image, _BITS, 16) - 1
    is_inverted = _tiff_tag(image, _PHOTOMETRIC, 1) == _WHITE_IS_ZERO
    grey = ((largest - stored if is_inverted else stored) * 255.0 / largest).astype(FLOAT32)
    is_opaque = stored != image.info.get("transparency", -1)
    if is_opaque.all():
        return Image.fromarray(grey)
    return Image.fromarray(np.dstack([grey, grey, grey, is_opaque * 255]).round().astype(np.uint8))
