"""A sample is a tiny model with its inputs. These are the means to write one in a line or two."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nnkit.formats.builder import GraphBuilder, Scale, Sizes
from nnkit.graph.dtypes import Array
from nnkit.graph.model import Model
from nnkit.graph.tensor import Tensor

_random = np.random.default_rng(0)


class Sample(NamedTuple):
    model: Model
    inputs: list[Array]


@dataclass(frozen=True)
class Stored:
    """An operand that the model holds. A plain array is fed as an input."""

    value: Array


@dataclass(frozen=True)
class Quantized:
    """An operand with a scale, or with one for each entry of its first axis."""

    value: Array | Stored
    scale: Scale
    zero_point: int = 0


Operand = Tensor | Array | Stored | Quantized | None


def restart_random() -> None:
    """Make the arrays that follow the same in every process."""
    _random.bit_generator.state = np.random.default_rng(0).bit_generator.state


def floats(*shape: int, dtype: str = "float32") -> Array:
    """Random values, a few units either side of zero."""
    return np.asarray(_random.normal(0, 1.5, shape), dtype)


def integers(*shape: int, dtype: Any = "uint8") -> Array:
    """Random values that span the type's range."""
    limits = np.iinfo(dtype)
    return np.asarray(_random.integers(limits.min, limits.max, shape, dtype, endpoint=True))


def stored(values: ArrayLike, dtype: str = "int64") -> Stored:
    return Stored(np.array(values, dtype))


class Net:
    """A `GraphBuilder` that takes any `Operand`, and keeps the inputs' values."""

    def __init__(self) -> None:
        self._builder = GraphBuilder()
        self._inputs: list[Array] = []

    def input(self, value: Array, shape: Sizes | None = None, **quantization: Any) -> Tensor:
        name, shape = f"x{len(self._inputs)}", value.shape if shape is None else shape
        self._inputs.append(value)
        return self._builder.input(name, value.dtype, shape, **quantization)

    def tensor(self, operand: Operand, **quantization: Any) -> Tensor | None:
        if isinstance(operand, Quantized):
            return self.tensor(operand.value, scale=operand.scale, zero_point=operand.zero_point)
        if isinstance(operand, Stored):
            return self._builder.constant(operand.value, **quantization)
        return self.input(operand, **quantization) if isinstance(operand, np.ndarray) else operand

    def op(self, op: str, *operands: Operand, **attributes: Any) -> Tensor:
        """`scale` and `zero_point` are the result's, as in `GraphBuilder.op`."""
        return self._builder.op(op, *map(self.tensor, operands), **attributes)

    def multi_op(self, op: str, *operands: Operand, **attributes: Any) -> list[Tensor]:
        return self._builder.multi_op(op, *map(self.tensor, operands), **attributes)

    def sample(self, *outputs: Tensor) -> Sample:
        for output in outputs:
            self._builder.output(output)
        return Sample(self._builder.build(), self._inputs)


def single(op: str, *operands: Operand, **attributes: Any) -> Sample:
    """A model of one operator. `outputs` is their number, if it has several."""
    net = Net()
    if "outputs" in attributes:
        return net.sample(*net.multi_op(op, *operands, **attributes))
    return net.sample(net.op(op, *operands, **attributes))


def then_added(op: str, *operands: Operand, shape: list[int], **attributes: Any) -> Sample:
    """The operator with an epilogue that has an operand of this shape."""
    net = Net()
    result = net.op(op, *operands, **attributes)
    return net.sample(net.op("Relu", net.op("Add", result, floats(*shape))))
