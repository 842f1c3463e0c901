"""The table of cases that every backend must pass. Each module here adds its `CASES` to it."""

import importlib
import pkgutil

import numpy as np
from helpers.case import RNG


def table():
    found = {}
    for module in pkgutil.iter_modules(__path__):
        RNG.bit_generator.state = np.random.default_rng(0).bit_generator.state
        cases = importlib.import_module(f"{__name__}.{module.name}").CASES
        found |= {f"{module.name}: {name}": case for name, case in cases.items()}
    return found
