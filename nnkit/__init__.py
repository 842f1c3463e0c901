"""Inspect, validate, run, convert and benchmark ONNX, Circle and TFLite models.

The names in `__all__` are the public API. Everything else may change between releases.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nnkit.analysis.evaluate.evaluate import evaluate
    from nnkit.analysis.evaluate.result import Evaluation
    from nnkit.analysis.inspection.inspect import inspect
    from nnkit.analysis.inspection.result import Inspection
    from nnkit.conversion.convert import convert, save
    from nnkit.conversion.result import Conversion
    from nnkit.formats.builder import GraphBuilder
    from nnkit.formats.load import load
    from nnkit.graph.custom_op import CustomOp
    from nnkit.graph.model import Model
    from nnkit.runtime.session import Session
    from nnkit.support.errors import (
        Error,
        Fault,
        InvalidModel,
        OutputTooSmall,
        Unsupported,
        UsageError,
    )
    from nnkit.validation.validate import Report, validate

__version__ = "0.1.0"

__all__ = [
    "Conversion",
    "CustomOp",
    "Error",
    "Evaluation",
    "Fault",
    "GraphBuilder",
    "Inspection",
    "InvalidModel",
    "Model",
    "OutputTooSmall",
    "Report",
    "Session",
    "Unsupported",
    "UsageError",
    "convert",
    "evaluate",
    "inspect",
    "load",
    "save",
    "validate",
]

# Each name is imported on first use, so that `nnkit --help` pays for none of them.
_HOMES = {
    "Conversion": "conversion.result",
    "CustomOp": "graph.custom_op",
    "Evaluation": "analysis.evaluate.result",
    "GraphBuilder": "formats.builder",
    "Inspection": "analysis.inspection.result",
    "Model": "graph.model",
    "Report": "validation.validate",
    "Session": "runtime.session",
    "convert": "conversion.convert",
    "evaluate": "analysis.evaluate.evaluate",
    "inspect": "analysis.inspection.inspect",
    "load": "formats.load",
    "save": "conversion.convert",
    "validate": "validation.validate",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'nnkit' has no attribute {name!r}")
    return getattr(import_module(f"nnkit.{_HOMES.get(name, 'support.errors')}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
