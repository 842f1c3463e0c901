"""The core operators by family: signature, shape rule, cost and decomposition.

An operator of ONNX has its name and meaning at `CORE_OPSET`. One with another format's operands and
conventions has that format's prefix: `circle.`, `stablehlo.`, `microsoft.` or `ml.`. The rest, such
as `Standardize`, are nnkit's own, for decompositions and kernels.

`OPERATORS` imports an operator's module when it is first asked for.
"""

from nnkit.ops.core.registry import OPERATORS

CORE_OPSET = 29

__all__ = ["CORE_OPSET", "OPERATORS"]
