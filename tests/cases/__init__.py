"""The table of cases that every backend must pass. Each module here adds its `CASES` to it."""

import importlib
import pkgutil

from helpers.case import separate_cases

_TABLE = {}
for module in pkgutil.iter_modules(__path__):
    with separate_cases(module.name):
        cases = importlib.import_module(f"{__name__}.{module.name}").CASES
    _TABLE |= {f"{module.name}: {name}": case for name, case in cases.items()}


def table():
    return dict(_TABLE)
