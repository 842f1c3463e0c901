"""The core operators by family: signature, shape rule, cost and decomposition.

The vocabulary is ONNX's at `CORE_OPSET`, plus the few operators that other formats and the
compiled kernels need. `OPERATORS` imports an operator's module when it is first asked for.
"""

from nnkit.ops.core.registry import OPERATORS

CORE_OPSET = 29

__all__ = ["CORE_OPSET", "OPERATORS"]
