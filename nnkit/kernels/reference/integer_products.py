"""Products of small whole numbers. float64 holds their sums exactly, and has a fast BLAS."""

from typing import Any

from nnkit.graph.tensor import Tensor
from nnkit.graph.types import FLOAT64, INT32, INT64
from nnkit.kernels.reference.registry import KERNELS, kernel


def _in_float64(op: str, *operands: Tensor, **attrs: Any) -> Any:
    sums = KERNELS[op](*(Tensor.of(x.data, FLOAT64) for x in operands), **attrs)
    return sums.astype(INT64).astype(INT32)


@kernel("ExactMatMul")
def exact_matmul(a: Tensor, b: Tensor) -> Any:
    return _in_float64("MatMul", a, b)


@kernel("ExactConv")
def exact_conv(x: Tensor, weights: Tensor, **attrs: Any) -> Any:
    return _in_float64("Conv", x, weights, **attrs)
