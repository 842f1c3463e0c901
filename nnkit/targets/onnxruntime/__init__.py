"""onnxruntime's CPU provider."""

from nnkit.targets.onnxruntime.rules import TARGET

__all__ = ["TARGET"]
