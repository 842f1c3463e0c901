"""How an image's pixels become a model's numbers: `--mean`, `--std`, `--pixel-range`, `--bgr`."""

import math
from typing import NamedTuple

from nnkit.support.errors import UsageError
from nnkit.support.text import quote


class Pixels(NamedTuple):
    """value = (pixel - mean) / std, where a pixel runs from 0 to `white`."""

    mean: tuple[float, ...] = (0.0,)  # one number, or one for each of the model's channels
    std: tuple[float, ...] = (1.0,)
    white: int | None = None  # None: nothing was said of the scale, so the input's type decides
    bgr: bool = False

    def __str__(self) -> str:
        mean, std = (",".join(f"{x:g}" for x in values) for values in (self.mean, self.std))
        steps = [f"pixels 0 to {self.white or 1}"]
        if any(self.mean):
            steps.append(f"minus {mean}")
        if std != "1":
            steps.append(f"divided by {std}")
        return ", ".join(steps)


def chosen_pixels(
    mean: str | None, std: str | None, pixel_range: str | None, bgr: bool
) -> Pixels | None:
    """What those options say, or None if none was given."""
    if mean is None and std is None and pixel_range is None:
        return Pixels(bgr=True) if bgr else None
    means = (0.0,) if mean is None else _numbers("--mean", mean)
    stds = (1.0,) if std is None else _numbers("--std", std)
    if min(stds) <= 0:
        raise UsageError.of("usage", f"--std must be above 0, not {quote(std)}")
    if pixel_range is None:
        return Pixels(means, stds, _implied_white([abs(x) for x in (*means, *stds)]), bgr)
    if pixel_range not in ("1", "255"):
        raise UsageError.of("usage", f"--pixel-range is 1 or 255, not {quote(pixel_range)}")
    return Pixels(means, stds, int(pixel_range), bgr)


def _numbers(option: str, text: str) -> tuple[float, ...]:
    try:
        numbers = tuple(map(float, text.strip("[]() ").replace(",", " ").split()))
    except ValueError:
        numbers = ()
    if len(numbers) not in (1, 3, 4) or not all(map(math.isfinite, numbers)):
        hint = f"give one number, or one for each channel: {option} 0.485,0.456,0.406"
        raise UsageError.of("usage", f"cannot read {option} {quote(text)}", hint)
    return numbers


def _implied_white(numbers: list[float]) -> int:
    """Recipes come on both scales: 0.485 and 0.229, or 127.5 and 127.5."""
    is_large = max(numbers) > 1
    if is_large and any(0 < x < 1 for x in numbers):
        message = "--mean and --std have numbers both below and above 1, so their scale is unclear"
        raise UsageError.of("usage", message, "add --pixel-range 1 or --pixel-range 255")
    return 255 if is_large else 1
