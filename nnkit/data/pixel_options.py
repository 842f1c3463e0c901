"""How an image's pixels become a model's numbers: their scale, mean, std and channel order."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from nnkit.support.errors import UsageError
from nnkit.support.hints import advise_value, option
from nnkit.support.text import quote

# One number, or one for each channel. Text has commas between them.
Channels: TypeAlias = float | Sequence[float] | str | None


class Pixels(NamedTuple):
    """value = (pixel - mean) / std, where a pixel runs from 0 to `white`."""

    mean: tuple[float, ...] = (0.0,)  # one number, or one for each of the model's channels
    std: tuple[float, ...] = (1.0,)
    white: int | None = None  # None: nothing was said of the scale, so the input's type decides
    bgr: bool = False
    # The inputs for which a uint8 array is an image too, each with the axis of its channels.
    embedded: tuple[tuple[str, int], ...] = ()

    def __str__(self) -> str:
        mean, std = (",".join(f"{x:g}" for x in values) for values in (self.mean, self.std))
        steps = [f"pixels 0 to {self.white or 1}"]
        if any(self.mean):
            steps.append(f"minus {mean}")
        if std != "1":
            steps.append(f"divided by {std}")
        return ", ".join(steps)


def pixels_from(
    mean: Channels, std: Channels, pixel_range: int | str | None, bgr: bool
) -> Pixels | None:
    """Check the options for images. None if none is given."""
    if mean is None and std is None and pixel_range is None:
        return Pixels(bgr=True) if bgr else None
    means = (0.0,) if mean is None else _read_channels("mean", mean)
    stds = (1.0,) if std is None else _read_channels("std", std)
    if min(stds) <= 0:
        raise UsageError.of("usage", f"{option('std')} must be above 0, not {quote(std)}")
    if pixel_range is None:
        return Pixels(means, stds, _implied_white([abs(x) for x in (*means, *stds)]), bgr)
    if pixel_range not in ("1", "255", 1, 255):
        message = f"{option('pixel_range')} is 1 or 255, not {quote(pixel_range)}"
        raise UsageError.of("usage", message)
    return Pixels(means, stds, int(pixel_range), bgr)


def _read_channels(keyword: str, given: float | Sequence[float] | str) -> tuple[float, ...]:
    items = given.strip("[]() ").replace(",", " ").split() if isinstance(given, str) else given
    try:
        numbers = tuple(map(float, np.ravel(items)))
    except (ValueError, TypeError):
        numbers = ()
    if len(numbers) not in (1, 3, 4) or not all(map(math.isfinite, numbers)):
        advice = "give one number, or one for each channel: {}"
        hint = advise_value(keyword, "0.485,0.456,0.406", advice)
        raise UsageError.of("usage", f"cannot read {option(keyword)} {quote(given)}", hint)
    return numbers


def _implied_white(numbers: list[float]) -> int:
    """Tell 1 or 255 from a mean and std, which come as 0.485 and 0.229, or 127.5 and 127.5."""
    is_large = max(numbers) > 1
    if is_large and any(0 < x < 1 for x in numbers):
        subject = f"{option('mean')} and {option('std')}"
        message = f"{subject} have numbers both below and above 1, so their scale is unclear"
        choices = (advise_value("pixel_range", white, "{}") for white in ("1", "255"))
        raise UsageError.of("usage", message, f"add {' or '.join(choices)}")
    return 255 if is_large else 1
