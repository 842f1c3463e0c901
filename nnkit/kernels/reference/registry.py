"""The table of reference kernels.

A kernel takes the operands as constant tensors and the attributes as keywords, and returns an array
or a list of them. A costly optional output may be a function instead, called only if it is wanted.
A result that is no plain tensor is returned as a Tensor.
The shape rule has already checked the operands, and results are cast to the types that it inferred.
An operator with no kernel here runs through its decomposition.
"""

from collections.abc import Callable
from typing import Any, TypeVar

K = TypeVar("K", bound=Callable[..., Any])

KERNELS: dict[str, Callable[..., Any]] = {}


def kernel(*names: str) -> Callable[[K], K]:
    def register(function: K) -> K:
        KERNELS.update(dict.fromkeys(names, function))
        return function

    return register
