"""The core operators by family: signature, shape rule, cost and decomposition.

The vocabulary is ONNX's at `CORE_OPSET`, plus the few operators that other formats and the
compiled kernels need. Importing this package fills `OPERATORS`.
"""

from nnkit.ops import (  # noqa: F401
    control,
    convolution,
    elementwise,
    indexing,
    matrix,
    normalization,
    pooling,
    quantized,
    recurrent,
    reduction,
    resize,
    shaping,
)
from nnkit.ops.operator import OPERATORS

CORE_OPSET = 29

__all__ = ["CORE_OPSET", "OPERATORS"]
