"""The samples that a model is quantised on, and how a graph is run on them."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from nnkit.analysis.bench.flops import operations
from nnkit.graph.dtypes import Array
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor, Unknown
from nnkit.passes.shape_inference import infer_shapes
from nnkit.runtime.arena import Arena
from nnkit.runtime.open_device import open_device
from nnkit.runtime.planner import CompiledProgram, InterpretedProgram, Resources
from nnkit.runtime.weights import DeviceWeights

Sample = Sequence[Array]  # one value for each of the model's inputs
Progress = Callable[[int, int], None]  # steps done, and their total

MIN_TO_HOLD_OUT = 16  # samples
HELD_OUT_STRIDE = 4
MAX_MEASURED = 64

# Work is counted in the time of one compiled multiplication or addition.
WORK_PER_ELEMENT = 60  # of a result, which has to be stored and read again
WORK_PER_NODE = 200_000
# NumPy takes about as long as this many compiled runs, but saves the seconds of compiling.
NUMPY_SLOWDOWN, NUMPY_WORK_PER_NODE = 20, 10_000_000
WORK_OF_COMPILING = 2e11


@dataclass(frozen=True)
class SampleSet:
    """Samples to calibrate on, and others to measure on if there were enough."""

    calibration: Sequence[Sample]
    held_out: Sequence[Sample]

    @classmethod
    def split(cls, samples: Sequence[Sample]) -> "SampleSet":
        """Hold out every fourth, so that a set that is sorted by class gives some of each."""
        if len(samples) < MIN_TO_HOLD_OUT:
            return cls(samples, [])
        positions = spread(range(HELD_OUT_STRIDE - 1, len(samples), HELD_OUT_STRIDE), MAX_MEASURED)
        held = set(positions)
        return cls(
            [sample for n, sample in enumerate(samples) if n not in held],
            [samples[n] for n in positions],
        )

    @property
    def measured(self) -> Sequence[Sample]:
        """Those that the report is of."""
        return self.held_out or spread(self.calibration, MAX_MEASURED)

    def transposed(self, orders: Sequence[Sequence[int] | None]) -> "SampleSet":
        """The samples with each input's axes in a new order."""

        def each(samples: Sequence[Sample]) -> list[Sample]:
            return [
                [
                    v.transpose(order) if order else v
                    for v, order in zip(sample, orders, strict=True)
                ]
                for sample in samples
            ]

        return SampleSet(each(self.calibration), each(self.held_out))


def spread(items: Sequence[Any], most: int) -> list[Any]:
    """At most this many of the items, at even distances."""
    count = min(most, len(items))
    return [items[n * len(items) // count] for n in range(count)]


def work_by_node(graph: Graph, sample: Sample) -> dict[Node, float]:
    """An estimate of each node's share of a compiled run on this sample."""
    pairs = zip(graph.inputs, sample, strict=False)
    inference = infer_shapes(graph, {x: v.shape for x, v in pairs if hasattr(v, "shape")}, True)

    def work(node: Node) -> float:
        inputs = [x and inference.of(x) for x in node.inputs]
        sized = Node(node.op, inputs, [*map(inference.of, node.outputs)], node.attrs)
        with suppress(Unknown):
            elements = sum(y.size for y in sized.outputs)
            return WORK_PER_NODE + operations(sized) + WORK_PER_ELEMENT * elements
        return WORK_PER_NODE

    return {node: work(node) for node in graph.nodes}


def is_worth_compiling(work: Mapping[Node, float], runs: int) -> bool:
    """Whether this many runs of a graph take longer in NumPy than it takes to compile it."""
    in_numpy = NUMPY_SLOWDOWN * math.fsum(work.values()) + NUMPY_WORK_PER_NODE * len(work)
    return runs * in_numpy > WORK_OF_COMPILING


def open_program(graph: Graph, compiled: bool) -> CompiledProgram | InterpretedProgram:
    """Prepare a core graph to run: on `cpu` if that is wanted and there is a compiler."""
    device = open_device("cpu", None, None, fallback=True) if compiled else None
    if device is None or not device.can_compile:
        return InterpretedProgram(graph, lenient=True)
    resources = Resources(Arena(device), DeviceWeights(device))
    return CompiledProgram(graph, resources, True, "", [x.shape for x in graph.inputs])


def observing(graph: Graph, tensors: Sequence[Tensor]) -> Graph:
    """The graph with these tensors as its outputs."""
    return Graph(graph.inputs, [*tensors], graph.nodes).pruned()
