"""The targets' names. A target's tables are imported only when it is asked for."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from nnkit.support.errors import UsageError
from nnkit.support.text import quote, series, suggestion

if TYPE_CHECKING:
    from nnkit.targets.target import Target

TARGETS = ("litert", "tflite-micro", "onert", "onnxruntime")


def find_target(name: str) -> Target:
    """The target of this name, which is `TARGET` in the module or package of that name."""
    if name not in TARGETS:
        hint = f"{suggestion(str(name), TARGETS)}choose {series(TARGETS, 'or')}"
        raise UsageError.of("usage", f"there is no target {quote(name)}", hint)
    target: Target = import_module(f"nnkit.targets.{name.replace('-', '_')}").TARGET
    return target
