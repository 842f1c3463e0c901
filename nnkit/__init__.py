"""Inspect, validate, run, convert and benchmark ONNX, Circle and TFLite models.

The names in `__all__` are the public API. Everything else may change between releases.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nnkit.analysis.bench.bench import bench
    from nnkit.analysis.bench.result import Benchmark
    from nnkit.analysis.compare.comparison import Comparison, compare
    from nnkit.analysis.devices import DeviceInfo, devices
    from nnkit.analysis.evaluate.evaluate import evaluate
    from nnkit.analysis.evaluate.result import Evaluation
    from nnkit.analysis.inspection.inspect import inspect
    from nnkit.analysis.inspection.result import Inspection
    from nnkit.analysis.reduce.reduce import reduce
    from nnkit.analysis.reduce.reduction import Reduction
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
    "Benchmark",
    "Comparison",
    "Conversion",
    "CustomOp",
    "DeviceInfo",
    "Error",
    "Evaluation",
    "Fault",
    "GraphBuilder",
    "Inspection",
    "InvalidModel",
    "Model",
    "OutputTooSmall",
    "Reduction",
    "Report",
    "Session",
    "Unsupported",
    "UsageError",
    "bench",
    "compare",
    "convert",
    "devices",
    "evaluate",
    "inspect",
    "load",
    "reduce",
    "save",
    "validate",
]

# Each name is imported on first use, so that `nnkit --help` pays for none of them.
_HOMES = {
    "Benchmark": "analysis.bench.result",
    "Comparison": "analysis.compare.comparison",
    "Conversion": "conversion.result",
    "CustomOp": "graph.custom_op",
    "DeviceInfo": "analysis.devices",
    "Evaluation": "analysis.evaluate.result",
    "GraphBuilder": "formats.builder",
    "Inspection": "analysis.inspection.result",
    "Model": "graph.model",
    "Reduction": "analysis.reduce.reduction",
    "Report": "validation.validate",
    "Session": "runtime.session",
    "bench": "analysis.bench.bench",
    "compare": "analysis.compare.comparison",
    "convert": "conversion.convert",
    "devices": "analysis.devices",
    "evaluate": "analysis.evaluate.evaluate",
    "inspect": "analysis.inspection.inspect",
    "load": "formats.load",
    "reduce": "analysis.reduce.reduce",
    "save": "conversion.convert",
    "validate": "validation.validate",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'nnkit' has no attribute {name!r}")
    return getattr(import_module(f"nnkit.{_HOMES.get(name, 'support.errors')}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
