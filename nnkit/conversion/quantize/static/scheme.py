"""`--dtype int8`, `uint8` and `int16x8`: integer weights and activations."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from nnkit.conversion.quantize.layers import (
    FLOAT,
    Choice,
    Layer,
    Operands,
    Roundings,
    Source,
    is_real,
)
from nnkit.conversion.quantize.precision import Precision
from nnkit.conversion.quantize.samples import Progress, SampleSet, is_worth_compiling
from nnkit.conversion.quantize.scheme import Destination, Scheme
from nnkit.conversion.quantize.static.assignment import (
    ACTIVATION_TYPES,
    WIDE,
    Assignment,
    Scales,
    constant_range,
    is_rounded_constant,
)
from nnkit.conversion.quantize.static.calibrate import Calibration, calibrate
from nnkit.conversion.quantize.static.filters import Filters
from nnkit.conversion.quantize.static.float_forms import to_float_forms
from nnkit.conversion.quantize.static.insert_qdq import to_integers
from nnkit.conversion.quantize.static.kernels import layers_without_kernel, require_int16
from nnkit.conversion.quantize.static.network import Network
from nnkit.conversion.quantize.static.ranges import Ranges, choose_ranges
from nnkit.conversion.quantize.static.round_weights import RoundedWeights, round_weights
from nnkit.conversion.quantize.static.scales import LARGEST_VALUE, has_scale
from nnkit.conversion.quantize.static.small_parts import protect_small_parts
from nnkit.graph.model import Graph, Node
from nnkit.graph.quantization import QuantParams
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.registry import Trait
from nnkit.ops.core.traits import has_trait
from nnkit.support.errors import Unsupported, UsageError
from nnkit.support.hints import option
from nnkit.support.log import note_no_effect
from nnkit.support.text import quote

_ROUNDED = "rounded"  # the one form that a layer's weights have in every integer type


class StaticScheme(Scheme):
    def __init__(
        self, graph: Graph, precision: Precision, destination: Destination, samples: SampleSet
    ) -> None:
        if any(map(_rounds_activations, graph.walk())):
            hint = f"leave out {option('dtype')}"
            raise UsageError.of("usage", "the model is quantised already", hint)
        if precision.dtype == WIDE:
            require_int16(destination)
        self.network = Network(to_float_forms(graph))
        super().__init__(self.network.graph, self.network.layers, precision, destination, samples)
        self._io_type = np.dtype(precision.io_type) if precision.io_type else None
        self._scales = Scales({}, {})
        self._weights: dict[Layer, RoundedWeights] = {}
        for layer in self.network.normalizations():
            self.start_as(layer, FLOAT, "part of a normalisation")
        self._require_integer_layers()

    def calibrate(self, progress: Progress | None) -> None:
        samples, is_unsigned = self.samples.calibration, self.dtype == "uint8"
        compiled = is_worth_compiling(self.work, 2 * len(samples))
        seen = calibrate(self.network, samples, compiled, is_unsigned, progress)
        self._leave_out_unscalable(seen)
        small_pairs = self.destination.family == "onnx" and self.dtype == "int8"
        for layer in self.layers:
            if self.choice[layer] != FLOAT and (filters := Filters.of(layer.head)):
                self._weights[layer] = round_weights(
                    filters, seen.input_means(filters), is_unsigned, small_pairs
                )
        extremes = {x: (own.low, own.high) for x, own in seen.histograms.items()}
        self._scales = Scales(extremes, extremes)
        title = self.destination.target.title if self.destination.target else "the format"
        for layer in self._without_kernel(self.dtype):
            self.start_as(layer, FLOAT, f"{title} has no {self.dtype} kernel for it")
        self._require_integer_layers()
        protect_small_parts(self, self.network, self._scales)
        self._choose_ranges(seen)

    def _require_integer_layers(self) -> None:
        if all(dtype == FLOAT for dtype in self.choice.values()):
            message = f"the model has no float32 operator with an {self.dtype} form"
            hint = f"leave out {option('dtype')}"
            if any(node.subgraphs for node in self.graph.nodes):
                message += ", outside its loops and branches"
                hint = f"choose weights-int8 with {option('dtype')}, which reaches inside them"
            raise Unsupported.of("unsupported", message, hint)

    def _leave_out_unscalable(self, seen: Calibration) -> None:
        """Keep in floats the layers that meet NaN or huge values."""

        def is_scalable(x: Tensor) -> bool:
            return has_scale(*constant_range(x)) if x.constant else x in seen.histograms

        fact = f"NaN or values past {LARGEST_VALUE:.0e}"
        unscalable = []
        for layer in self.layers:
            weights = layer.head.operands[1:3] if Filters.of(layer.head) else []
            if not all(map(is_scalable, [*layer.data, *weights, layer.output])):
                self.start_as(layer, FLOAT, f"it meets {fact}")
                unscalable.append(layer)
        for layer in self.network.mask_makers(unscalable):
            self.start_as(layer, FLOAT, "part of a mask")
        ends = [x for x in (*self.graph.inputs, *self.graph.outputs) if is_real(x)]
        if self._io_type is not None and (lost := [x for x in ends if not is_scalable(x)]):
            message = f"{quote(lost[0].name)} holds {fact}, so it cannot be {self._io_type}"
            raise Unsupported.of("unsupported", message, f"leave out {option('io_type')}")
        if not ends:
            note_no_effect("no input or output is float32", io_type=self._io_type is not None)

    def _choose_ranges(self, seen: Calibration) -> None:
        """Use the method that was asked for, or else the one that gives the least noise."""
        method = self.precision.calibration
        if self.dtype == WIDE and (self._io_type is None or self._io_type.itemsize > 1):
            note_no_effect("16 bits cover all that was seen", calibration=method != "auto")
            return

        def noise(ranges: Ranges) -> float:
            self._scales = Scales(ranges, extremes)
            return float(np.log(self.meter.noise(self.roundings(self.choice)).clip(1e-30)).sum())

        extremes, whole = self._scales.extremes, {*self.graph.inputs, *self.graph.outputs}
        self._scales = Scales(choose_ranges(seen.histograms, method, whole, noise), extremes)

    def _without_kernel(self, dtype: str) -> set[Layer]:
        choice = {layer: dtype if own != FLOAT else FLOAT for layer, own in self.choice.items()}
        strict = dtype != self.dtype  # else the export's own message says what to do
        return layers_without_kernel(
            self.network, lambda: self.build(choice), self.destination, strict
        )

    @cached_property
    def _not_wide(self) -> set[Layer]:
        """The layers that cannot be lifted to int16. Its kernels take int8 weights only."""
        return self._without_kernel(WIDE) if self.dtype == "int8" else set(self.layers)

    def assign(self, choice: Choice) -> Assignment:
        return Assignment(self.network, self._scales, choice, self._io_type)

    def build(self, choice: Choice) -> Graph:
        return to_integers(self.network, self.assign(choice), self._weights)

    def roundings(self, choice: Choice) -> Roundings:
        found = dict[Source, QuantParams | str](self.assign(choice).roundings().items())
        found |= {layer: _ROUNDED for layer in self._weights if choice[layer] != FLOAT}
        # In the graph's order, so that neighbours are tried together.
        return {source: found[source] for source in self._sources if source in found}

    @cached_property
    def _sources(self) -> list[Source]:
        found: list[Source] = [*filter(is_real, self.graph.inputs)]
        for layer in self.layers:
            data = (x for x in layer.data if x.constant is None or is_rounded_constant(x, layer))
            found += [*data, layer, layer.output]
        return [*dict.fromkeys([*found, *filter(is_real, self.graph.outputs)])]

    def roundable_tensors(self) -> Sequence[Tensor]:
        tensors = (x for x in self._sources if isinstance(x, Tensor))
        return [x for x in tensors if x.constant is not None or x in self._scales.ranges]

    def rounded_weights(self, layer: Layer) -> Mapping[str, Operands]:
        rounded = self._weights.get(layer)
        return {_ROUNDED: {1: rounded.real, 2: rounded.bias}} if rounded else {}

    def float_nodes(self) -> list[Node]:
        covered = self.network.layer_of.keys() | self.network.moves
        # Some others, such as Where and ArgMax, take integers where integers reach them.
        built = (n for n in self.build(self.choice).nodes if n.op != "Requantize")
        left = {n.source for n in built if _computes_in_floats(n)}
        others = (n for n in self.graph.nodes if n not in covered and n.source in left)
        return [*filter(_computes_in_floats, others)]

    def owner(self, source: Source) -> Layer | None:
        if isinstance(source, Layer):
            return source
        readers = self.network.reading_layers(source)
        own = self.network.producer.get(source)
        return own if own and self.choice[own] != FLOAT else next(iter(readers), own)

    def lifts(self, choice: Choice, source: Source) -> Iterator[Choice]:
        """A tensor is finer only if the layer that makes it is, and all that read it."""
        if isinstance(source, Layer):
            yield {source: FLOAT}
            return
        own = self.network.producer.get(source)
        layers = [*self.network.reading_layers(source), *([own] if own else [])]
        for dtype in (WIDE, FLOAT):
            if change := self.lifted(choice, layers, dtype):
                yield change

    def lifted(self, choice: Choice, layers: Iterable[Layer], dtype: str) -> Choice:
        coarser = [x for x in layers if choice[x] not in (FLOAT, dtype)]
        return {x: FLOAT if dtype == FLOAT or x in self._not_wide else dtype for x in coarser}

    def stored_bytes(self, layer: Layer, dtype: str) -> int:
        size = 4 if dtype == FLOAT else ACTIVATION_TYPES[dtype].itemsize
        total = sum(x.size * size for x in layer.data if x.constant is not None)
        if rounded := self._weights.get(layer):
            total += rounded.stored.size * (4 if dtype == FLOAT else 1)
        return total


def _computes_in_floats(node: Node) -> bool:
    return node.op != "Shape" and any(map(is_real, (*node.operands, *node.outputs)))


def _rounds_activations(node: Node) -> bool:
    return has_trait(node, Trait.QUANTIZES) or any(y.quant for y in node.outputs)
