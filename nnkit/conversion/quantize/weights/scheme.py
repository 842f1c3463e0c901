"""`--dtype dynamic-int8`, `weights-int8` and `weights-int4`: integer weights, float activations."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache

from nnkit.conversion.quantize.layers import FLOAT, Choice, Layer, Operands, Roundings, Source
from nnkit.conversion.quantize.precision import Precision
from nnkit.conversion.quantize.samples import Progress, SampleSet
from nnkit.conversion.quantize.scheme import Destination, Scheme
from nnkit.conversion.quantize.weights import quantize
from nnkit.graph.model import Graph

_FINER = {"weights-int4": "weights-int8"}


class WeightScheme(Scheme):
    def __init__(
        self, graph: Graph, precision: Precision, destination: Destination, samples: SampleSet
    ) -> None:
        assert precision.dtype is not None
        self._form = destination.family, destination.target
        graph, nodes = quantize.weight_layers(graph, precision.dtype, *self._form)
        super().__init__(graph, [Layer([node]) for node in nodes], precision, destination, samples)
        self._dtypes = [self.dtype]
        if precision.min_sqnr is not None and self.dtype in _FINER:
            self._dtypes.append(_FINER[self.dtype])
        self._rounded = cache(self._round)

    def calibrate(self, progress: Progress | None) -> None:
        """Does nothing, since the weights alone set their scales."""

    def build(self, choice: Choice) -> Graph:
        dtypes = {layer.head: dtype for layer, dtype in choice.items() if dtype != FLOAT}
        return quantize.quantize_weights(self.graph, dtypes, *self._form)

    def roundings(self, choice: Choice) -> Roundings:
        return {layer: dtype for layer, dtype in choice.items() if dtype != FLOAT}

    def lifts(self, choice: Choice, source: Source) -> Iterator[Choice]:
        assert isinstance(source, Layer)
        for dtype in (*self._dtypes[1:], FLOAT):
            if change := self.lifted(choice, [source], dtype):
                yield change

    def lifted(self, choice: Choice, layers: Iterable[Layer], dtype: str) -> Choice:
        return {layer: dtype for layer in layers if choice[layer] not in (FLOAT, dtype)}

    def stored_bytes(self, layer: Layer, dtype: str) -> int:
        return quantize.stored_bytes(layer.head, None if dtype == FLOAT else dtype, *self._form)

    def rounded_weights(self, layer: Layer) -> Mapping[str, Operands]:
        return self._rounded(layer)

    def _round(self, layer: Layer) -> Mapping[str, Operands]:
        forms = {
            dtype: quantize.rounded_weights(layer.head, dtype, *self._form)
            for dtype in self._dtypes
        }
        return {dtype: operands for dtype, operands in forms.items() if operands}
