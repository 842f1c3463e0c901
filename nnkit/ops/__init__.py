"""The core operators by family: signature, shape rule, cost and decomposition.

The vocabulary is ONNX's at `CORE_OPSET`, plus the few operators that other formats and the
compiled kernels need. Importing this package loads every module in it, which fills `OPERATORS`.
"""

from nnkit.ops.core.registry import OPERATORS
from nnkit.support.modules import import_all

CORE_OPSET = 29

__all__ = ["CORE_OPSET", "OPERATORS"]

import_all(__name__)
