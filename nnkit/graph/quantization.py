"""Between real numbers and a quantised tensor's integers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from nnkit.graph.dims import Shape
from nnkit.graph.dtypes import FLOAT64, INT8, UINT8, Array, DType, Quantization, integer_range
from nnkit.graph.tensor import Tensor


@dataclass(frozen=True)
class QuantParams:
    """The values that a quantised tensor can take."""

    quant: Quantization
    dtype: DType

    @classmethod
    def of(cls, tensor: Tensor) -> "QuantParams":
        assert tensor.quant is not None
        return cls(tensor.quant, tensor.type)

    def constant(self, real: Array, name: str = "") -> Tensor:
        tensor = Tensor.of(self.stored(real), name=name)
        tensor.quant = self.quant
        return tensor

    def _along(self, values: Sequence[float], rank: int) -> Array:
        shape = [-1] + [1] * (rank - self.quant.axis % max(rank, 1) - 1)
        return np.array(values, FLOAT64).reshape(shape if len(values) != 1 else ())

    def step(self, rank: int) -> Array:
        return self._along(self.quant.scale, rank)

    def real(self, stored: Array) -> Array:
        zero = self._along(self.quant.zero_point, stored.ndim)
        return np.asarray((stored.astype(FLOAT64) - zero) * self.step(stored.ndim))

    def stored(self, real: Array) -> Array:
        with np.errstate(all="ignore"):  # it saturates, also where a scale is 0
            scaled = real / self.step(real.ndim)
        steps = np.rint(scaled) + self._along(self.quant.zero_point, real.ndim)
        return np.asarray(np.nan_to_num(steps).clip(*integer_range(self.dtype))).astype(self.dtype)

    def signed(self) -> "QuantParams":
        """The same real values, in int8 instead of uint8."""
        if self.dtype != UINT8:
            return self
        zero_points = tuple(zero - 128 for zero in self.quant.zero_point)
        return QuantParams(replace(self.quant, zero_point=zero_points), INT8)

    def unsigned(self) -> "QuantParams":
        """The same real values, in uint8 instead of int8."""
        if self.dtype != INT8:
            return self
        zero_points = tuple(zero + 128 for zero in self.quant.zero_point)
        return QuantParams(replace(self.quant, zero_point=zero_points), UINT8)

    def tensor(self, shape: Shape | None, name: str = "") -> Tensor:
        return Tensor(name, self.dtype, shape, self.quant)
