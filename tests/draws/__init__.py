"""Seeded random cases. Each `draw_*` function in a module here takes a `Dice` and makes one."""

import importlib
import pkgutil

import numpy as np
from helpers.case import Const, data


class Dice:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def int(self, low, high):
        return int(self.rng.integers(low, high, endpoint=True))

    def ints(self, count, low, high):
        return [self.int(low, high) for _ in range(count)]

    def one(self, *choices):
        return choices[self.int(0, len(choices) - 1)]

    def flip(self):
        return self.int(0, 1)

    def channels(self):
        """Mostly no multiple of any vector width."""
        return self.one(1, 3, self.int(2, 20), self.int(2, 70))

    def data(self, *shape, dtype="float32"):
        return data(*shape, dtype=dtype, rng=self.rng)

    def weights(self, *shape, dtype="float32"):
        """Mostly stored in the model, and sometimes fed."""
        value = self.data(*shape, dtype=dtype)
        return Const(value) if self.int(0, 3) else value

    def broadcastable(self, shape):
        return [self.one(1, size, size) for size in shape][self.int(0, len(shape)) :]


def families():
    modules = (
        importlib.import_module(f"{__name__}.{m.name}") for m in pkgutil.iter_modules(__path__)
    )
    return {
        name.removeprefix("draw_"): draw
        for module in modules
        for name, draw in vars(module).items()
        if name.startswith("draw_")
    }
