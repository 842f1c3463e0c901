"""How an image's pixels become a model's numbers: their scale, mean, std and channel order."""

from typing import NamedTuple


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
