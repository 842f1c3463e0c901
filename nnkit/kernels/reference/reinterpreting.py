"""The bytes of a tensor as elements of another width."""

from typing import Any

import numpy as np

from nnkit.graph.tensor import Tensor
from nnkit.graph.types import Array, DType
from nnkit.kernels.reference.registry import kernel
from nnkit.ops.circle_numbers import reinterpret


@kernel("Reinterpret")
def reinterpreted(x: Tensor, *, to: DType) -> Array:
    shape: Any = reinterpret.rule(x, to=to)
    return np.ravel(x.data).view(to).reshape(shape)
