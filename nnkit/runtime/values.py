"""Convert between tensors and what callers pass: an array, a list, a dict, or None."""

from typing import Any

import numpy as np

from nnkit.graph.tensor import MAPS, Tensor


def from_caller(declared: Tensor, value: Any) -> Tensor | None:
    """The value of a graph's input as a constant. None stands for an operand left out."""
    if value is None:
        return Tensor.nothing(declared) if declared.is_optional else None
    if declared.holds_maps:
        maps = [value] if declared.kind in MAPS else value
        return Tensor.of_maps(maps, declared.dtype, declared.kind)
    if isinstance(value, list):
        dtype = value[0].dtype if value else declared.dtype
        return Tensor.sequence([Tensor.of(item) for item in value], dtype)
    return Tensor.of(value)


def to_caller(result: Any) -> Any:
    """A copy of a constant or an array, for the caller to keep."""
    if not isinstance(result, Tensor):
        return None if result is None else np.array(result, order="C")
    if result.is_optional:
        return None
    if result.holds_maps:
        maps = [*map(dict, result.maps)]
        return maps[0] if result.kind in MAPS else maps
    if result.is_sequence:
        return [to_caller(item) for item in result.items]
    return to_caller(result.data)


def as_value(constant: Tensor) -> Any:
    """What passes between stages: a plain tensor is a bare array."""
    return constant if constant.is_container else constant.data


def as_tensor(value: Any) -> Tensor | None:
    return value if value is None or isinstance(value, Tensor) else Tensor.of(value)
