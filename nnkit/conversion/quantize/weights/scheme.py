"""`--dtype dynamic-int8`, `weights-int8` and `weights-int4`: integer weights, float activations."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache

from nnkit.conversion.quantize.layers import FLOAT, Choice, Layer, Roundings, Source
from nnkit.conversion.quantize.precision import Precision
from nnkit.conversion.quantize.samples import Progress, SampleSet
from nnkit.conversion.quantize.scheme import Destination, Scheme
from nnkit.conversion.quantize.weights.operands import (
    MIN_WEIGHTS,
    Role,
    WeightOperand,
    has_integer_weights,
    weights_by_node,
)
from nnkit.conversion.quantize.weights.rounding import Rounder
from nnkit.conversion.quantize.weights.storage import Storage, StorageRules
from nnkit.conversion.quantize.weights.writer import Rounded, write_layers
from nnkit.graph.model import Graph, Node
from nnkit.support.errors import UsageError
from nnkit.support.hints import option
from nnkit.support.log import note, note_no_effect
from nnkit.support.text import count, quote, series

FINEST = "weights-int8"  # the other two types are lifted to it, and then to float


class WeightScheme(Scheme):
    """A layer is a node with weights. A loop or a branch with weights inside is one layer."""

    def __init__(
        self, graph: Graph, precision: Precision, destination: Destination, samples: SampleSet
    ) -> None:
        dtype = precision.dtype
        assert dtype is not None
        self._rules = StorageRules(destination.family, destination.target)
        self._rules.require(dtype)
        _require_float_weights(graph)
        self._weights = weights_by_node(graph)
        layers = [Layer([node]) for node in self._weights if self._forms(node, dtype)]
        super().__init__(graph, layers, precision, destination, samples)
        self._round, self._alone = cache(Rounder().round), cache(self._quantize_alone)

    def calibrate(self, progress: Progress | None) -> None:
        """The weights alone set their scales, so this only notes those that get another type."""
        for x in (x for weights in self._weights.values() for x in weights):
            if not math.isfinite(x.peak):
                note(
                    f"{x.node.label} stays float: its weights {quote(x.tensor.name)} are not finite"
                )
        if not self.layers:
            reason = (
                f"no layer has {MIN_WEIGHTS:,} or more float weights that integers would shrink"
            )
            note_no_effect(reason, dtype=self.dtype)
        others = [
            x
            for layer, dtype in self.choice.items()
            for x, (storage, dynamic) in self._forms(layer.head, dtype).items()
            if (dtype == "weights-int4" and storage.bits > 4)
            or (dtype == "dynamic-int8" and not dynamic and x.role != Role.TABLE)
        ]
        if any(x.is_tied for x in others):
            note("the tied embedding keeps 8 bits, since it also gives the logits")
        if nodes := {x.node.source for x in others if not x.is_tied}:
            layers = f"{count(len(nodes), 'layer')} ({series(sorted({x.kind for x in nodes}))})"
            note(f"{FINEST} is the nearest useful form to {self.dtype} for {layers}")

    def build(self, choice: Choice) -> Graph:
        return self._quantize(self.graph, {layer.head: dtype for layer, dtype in choice.items()})

    def roundings(self, choice: Choice) -> Roundings:
        return {layer: dtype for layer, dtype in choice.items() if dtype != FLOAT}

    def lifts(self, choice: Choice, source: Source) -> Iterator[Choice]:
        assert isinstance(source, Layer)
        for dtype in (*self._dtypes(source)[1:], FLOAT):
            if change := self.lifted(choice, [source], dtype):
                yield change

    def lifted(self, choice: Choice, layers: Iterable[Layer], dtype: str) -> Choice:
        return {layer: dtype for layer in layers if choice[layer] not in (FLOAT, dtype)}

    def stored_bytes(self, layer: Layer, dtype: str) -> int:
        """Weights that several layers share count for each."""
        storages = {x: storage for x, (storage, _) in self._forms(layer.head, dtype).items()}
        return sum(self._rules.stored_bytes(x, storages.get(x)) for x in self._weights[layer.head])

    def rounded_weights(self, layer: Layer) -> Mapping[str, Graph]:
        """The layer as it will be written, so that a simulation rounds its input too."""
        return {dtype: self._alone(layer.head, dtype) for dtype in self._dtypes(layer)}

    def _dtypes(self, layer: Layer) -> list[str]:
        """The integer types that the layer may get, the coarsest first."""
        is_finer = self._forms(layer.head, FINEST) != self._forms(layer.head, self.dtype)
        may_lift = self.precision.min_sqnr is not None
        return [self.dtype, FINEST] if may_lift and is_finer else [self.dtype]

    def _forms(self, node: Node, dtype: str) -> dict[WeightOperand, tuple[Storage, bool]]:
        """The weights that become integers, with their storage and whether they round an input."""
        if dtype == FLOAT:
            return {}
        return {
            x: (storage, self._rules.is_dynamic(x, dtype))
            for x in self._weights[node]
            if (storage := self._rules.choose(x, dtype))
        }

    def _quantize(self, graph: Graph, dtypes: Mapping[Node, str]) -> Graph:
        chosen: dict[Node, dict[int, Rounded]] = {}
        for node, dtype in dtypes.items():
            for x, (storage, dynamic) in self._forms(node, dtype).items():
                rounded = Rounded(x, self._round(x, storage), dynamic)
                chosen.setdefault(x.node, {})[x.position] = rounded
        return write_layers(graph, chosen, self._rules)

    def _quantize_alone(self, node: Node, dtype: str) -> Graph:
        """A graph that reads the node's inputs, and gives outputs of its own."""
        inputs = [x for x in dict.fromkeys(node.operands) if x.constant is None]
        nodes = self._quantize(Graph(inputs, node.outputs, [node]), {node: dtype}).nodes
        own = {y: replace(y, name="") for y in node.outputs}
        nodes = [replace(each, outputs=[own.get(y, y) for y in each.outputs]) for each in nodes]
        return Graph(inputs, [*own.values()], nodes)


def _require_float_weights(graph: Graph) -> None:
    if node := next(filter(has_integer_weights, graph.walk()), None):
        message = f"the model is quantised already: {node.label} has integer weights"
        hint = f"leave out {option('dtype')}, or start from the float model"
        raise UsageError.of("usage", message, hint)
