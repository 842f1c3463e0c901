"""Give a second model the first's samples, and line its outputs up with the first's."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnkit.analysis.compare.match_io import counterparts
from nnkit.analysis.compare.tolerance import distance
from nnkit.analysis.evaluate.deviations import are_comparable, in_shape_of
from nnkit.analysis.evaluate.runner import Runner
from nnkit.data.coerce import is_media
from nnkit.data.npy import Value
from nnkit.graph.dims import shapes_differ
from nnkit.graph.dtypes import FLOAT32, Array, is_float
from nnkit.graph.quantization import QuantParams
from nnkit.graph.tensor import Tensor
from nnkit.ops.tensor.shape import to_channels_first, to_channels_last
from nnkit.support.log import note, note_once
from nnkit.support.text import listing, quote

Order = tuple[int, ...] | None  # a transpose, if there is one


class SecondModel:
    """A model beside the first, in any format, layout and quantisation.

    positions  For each output of the first that this has too, its position here.
    """

    def __init__(self, first: Runner, runner: Runner) -> None:
        self._first, self.runner = first, runner
        theirs = counterparts(first.model, runner.model, "input")
        self._sources = [theirs.index(y) for y in runner.model.inputs]
        self.positions: dict[int, int] = {}
        self._orders: dict[int, Order] = {}
        self._has_other_layout = first.model.format != runner.model.format

    def inputs(
        self, stored: Sequence[Value], decoded: Sequence[Value], fed: Sequence[Value]
    ) -> list[Value]:
        """This model's inputs, from the first's: as stored, as decoded, and as it was fed them."""
        ours = self._first.interface.inputs
        return [
            self.runner.fitted(y, self._value(ours[n], y, stored[n], decoded[n], fed[n]))
            for y, n in zip(self.runner.interface.inputs, self._sources, strict=True)
        ]

    def _value(self, x: Tensor, y: Tensor, stored: Value, decoded: Value, fed: Value) -> Value:
        if not isinstance(fed, np.ndarray):
            return fed
        value = fed
        if x.quant and _takes_real_values(y):
            is_real = isinstance(decoded, np.ndarray) and is_float(decoded.dtype)
            real = decoded.reshape(fed.shape) if is_real else QuantParams.of(x).real(fed)
            value = real.astype(FLOAT32 if y.quant else y.type)
        fitting = [
            order
            for order in _layouts(value.ndim)
            if y.shape is None or not shapes_differ(y.shape, _transposed(value, order).shape)
        ]
        if is_media(stored) and not (fitting and _takes_real_values(x) == _takes_real_values(y)):
            return self.runner.decoded(y, stored)
        if fitting and (order := fitting[0]):
            self._has_other_layout = True
            what = f"input {quote(y.name)}"
            note_once(f"the second model's {what} is the first's, transposed by {listing(order)}")
            return value.transpose(order)
        return self.runner.decoded(y, value)

    def pair_outputs(self, ours: Sequence[Any], theirs: Sequence[Any]) -> None:
        """Pair the outputs from one sample's values: by name, else by position, else by shape."""
        first, model = self._first.model, self.runner.model
        if len(first.outputs) == len(model.outputs):
            guesses = [*map(model.outputs.index, counterparts(first, model, "output"))]
        else:
            by_name = {name: model.outputs.index(y) for name, y in model.outputs_by_name().items()}
            guesses = [by_name.get(y.name, -1) for y in first.outputs]
        orders = {
            (n, m): found
            for n, y in enumerate(first.outputs)
            for m, value in enumerate(theirs)
            if (found := self._fitting_orders(y, ours[n], value))
        }
        self.positions = {n: m for n, m in enumerate(guesses) if (n, m) in orders}
        for n in sorted(set(range(len(ours))) - self.positions.keys()):
            free = [m for each, m in orders if each == n and m not in self.positions.values()]
            if len(free) == 1:
                self.positions[n] = free[0]
        for n, m in self.positions.items():
            self._orders[n] = order = orders[n, m][0]
            what, name = f"output {quote(model.outputs[m].name)}", first.outputs[n].name
            if order:
                note(f"the second model's {what} is transposed by {listing(order)} to match")
            if len(ours) > 1 and name != model.outputs[m].name:
                note(f"the second model's {what} is taken for the first's {quote(name)}")

    def _fitting_orders(self, y: Tensor, ours: Any, theirs: Any) -> list[Order]:
        """The transposes that give this model's output the first's shape, the best first."""
        if not (isinstance(ours, np.ndarray) and isinstance(theirs, np.ndarray)):
            return [None] if type(ours) is type(theirs) else []
        if not are_comparable(ours, theirs):
            return []
        turned = {order: _transposed(theirs, order) for order in _layouts(theirs.ndim)}
        exact = [order for order, value in turned.items() if value.shape == ours.shape]
        if len(exact) > 1 and self._has_other_layout:  # the sizes cannot tell, but the values can
            return sorted(exact, key=lambda order: distance(turned[order], ours))
        if exact:
            return exact
        may_vary = y.shape is not None and not shapes_differ(y.shape, theirs.shape)
        return [None] if may_vary or in_shape_of(ours, theirs).shape == ours.shape else []

    def lined_up(self, outputs: Sequence[Any]) -> dict[int, Any]:
        """This model's outputs in the first's layout, by their positions in the first."""
        return {
            n: _transposed(outputs[m], self._orders[n]) for n, m in sorted(self.positions.items())
        }


def _takes_real_values(x: Tensor) -> bool:
    return bool(x.quant) or (x.dtype is not None and is_float(x.dtype))


def _layouts(rank: int) -> list[Order]:
    if rank < 3:
        return [None]
    return [None, *dict.fromkeys([tuple(to_channels_last(rank)), tuple(to_channels_first(rank))])]


def _transposed(value: Array, order: Order) -> Array:
    return value.transpose(order) if order else value
