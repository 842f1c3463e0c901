"""What the two ways to quantise have in common: with calibrated activations, or weights alone."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from nnkit.conversion.quantize.layers import (
    FLOAT,
    Choice,
    Layer,
    RoundedLayer,
    Roundings,
    Source,
    select_layers,
)
from nnkit.conversion.quantize.precision import Precision
from nnkit.conversion.quantize.samples import (
    Progress,
    SampleSet,
    is_worth_compiling,
    spread,
    work_by_node,
)
from nnkit.conversion.quantize.simulation import NoiseMeter, Simulation
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor
from nnkit.support.errors import UsageError
from nnkit.support.hints import option
from nnkit.targets.target import Target

MAX_SIMULATED = 24  # calibration samples
MIN_SIMULATED = 4
SIMULATED_WORK = 1e11  # for one run on each of them; see `samples.py` for the unit


@dataclass(frozen=True)
class Destination:
    """What the quantised graph will be written as, and for."""

    family: str  # "onnx", "circle" or "tflite"
    target: Target | None = None
    opset: int | None = None


class Scheme(ABC):
    """A float graph, and the forms that each of its layers can take.

    Making one is quick and checks the options. `calibrate` does the long work.
    """

    def __init__(
        self,
        graph: Graph,
        layers: list[Layer],
        precision: Precision,
        destination: Destination,
        samples: SampleSet,
    ) -> None:
        assert precision.dtype is not None
        self.graph, self.layers, self.dtype = graph, layers, precision.dtype
        self.precision, self.destination, self.samples = precision, destination, samples
        self.choice: dict[Layer, str] = dict.fromkeys(layers, self.dtype)  # before any lifting
        self.reasons: dict[Layer, str] = {}  # why a layer starts in another type
        for layer in select_layers(layers, graph.nodes, precision.keep_float):
            self.start_as(layer, FLOAT, f"named by {option('keep_float')}")
        if layers and len(self.reasons) == len(layers):
            raise UsageError.of("usage", f"{option('keep_float')} leaves no layer to quantise")

    def start_as(self, layer: Layer, dtype: str, reason: str) -> None:
        """Give a layer another type from the start, unless it is float already."""
        if self.choice[layer] not in (FLOAT, dtype):
            self.choice[layer], self.reasons[layer] = dtype, reason

    @abstractmethod
    def calibrate(self, progress: Progress | None) -> None:
        """Settle the scales, and each layer's first type."""

    @abstractmethod
    def build(self, choice: Choice) -> Graph:
        """The quantised graph."""

    @abstractmethod
    def roundings(self, choice: Choice) -> Roundings:
        """All that the choice rounds."""

    @abstractmethod
    def lifts(self, choice: Choice, source: Source) -> Iterator[Choice]:
        """Each way to make a source of noise finer, as the layers that change."""

    @abstractmethod
    def lifted(self, choice: Choice, layers: Iterable[Layer], dtype: str) -> Choice:
        """Those of the layers that change when all get this type, or a finer one where it fails."""

    @abstractmethod
    def stored_bytes(self, layer: Layer, dtype: str) -> int:
        """The size of the layer's constants."""

    @abstractmethod
    def rounded_weights(self, layer: Layer) -> Mapping[str, RoundedLayer]:
        """The layer's rounded weights, for each name that `roundings` may give them."""

    def roundable_tensors(self) -> Sequence[Tensor]:
        """All that any choice may round."""
        return []

    def float_nodes(self) -> list[Node]:
        """The nodes that stay float because they have no integer form at all."""
        return []

    def owner(self, source: Source) -> Layer | None:
        """The layer that a report blames for a source of noise."""
        return source if isinstance(source, Layer) else None

    @cached_property
    def work(self) -> dict[Node, float]:
        return work_by_node(self.graph, self.samples.calibration[0])

    def affordable_runs(self, work: float) -> int:
        """How many runs of the simulation take this much work. It computes each layer twice."""
        return int(work / (2 * sum(self.work.values()) or 1))

    @cached_property
    def simulation(self) -> Simulation:
        weights = {layer: forms for layer in self.layers if (forms := self.rounded_weights(layer))}
        tensors = self.roundable_tensors()
        trials = 10 + len(weights) + len(tensors)
        runs = trials * min(len(self.samples.calibration), MIN_SIMULATED)
        compiled = is_worth_compiling(self.work, runs * 2)
        return Simulation(self.graph, tensors, weights, compiled)

    @cached_property
    def meter(self) -> NoiseMeter:
        """Measures the noise of a choice on some of the calibration samples."""
        count = min(max(self.affordable_runs(SIMULATED_WORK), MIN_SIMULATED), MAX_SIMULATED)
        return NoiseMeter(self.simulation, spread(self.samples.calibration, count))

    @cached_property
    def report_meter(self) -> NoiseMeter:
        """The same on the held-out samples, if there are any."""
        held_out = self.samples.held_out
        return NoiseMeter(self.simulation, held_out) if held_out else self.meter
