"""Convert between tensors and what callers pass: an array, a list, a dict, or None."""

from typing import Any

import numpy as np

from nnkit.graph.tensor import MAPS, Constant, Tensor
from nnkit.kernels.device import DeviceArray


class _OnDevice(Constant):
    """Lets the host hand a tensor on from one plan to another without reading it."""

    __slots__ = ("value",)

    def __init__(self, value: DeviceArray) -> None:
        super().__init__(value.array)
        self.value = value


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
    if isinstance(result, DeviceArray):
        result = result.array()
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
    """What passes between stages: a plain tensor is a bare array, here or on the device."""
    if isinstance(constant.constant, _OnDevice):
        return constant.constant.value
    return constant if constant.is_container else constant.data


def as_tensor(value: Any) -> Tensor | None:
    if isinstance(value, DeviceArray):
        return Tensor("", value.dtype, value.shape, constant=_OnDevice(value))
    return value if value is None or isinstance(value, Tensor) else Tensor.of(value)
