"""Calibration: the range of each tensor on sample inputs."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from nnkit.graph.dtypes import Array
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor
from nnkit.ops import OPERATORS
from nnkit.runtime.arena import Arena
from nnkit.runtime.open_device import open_device
from nnkit.runtime.planner import CompiledProgram, InterpretedProgram, Resources
from nnkit.runtime.weights import DeviceWeights

Sample = Sequence[Array]  # one value for each of the model's inputs
Progress = Callable[[int, int], None]  # samples done, and their total

FEW_SAMPLES, FEW_ELEMENTS = 256, 1 << 20


def are_many(samples: Sequence[Sample]) -> bool:
    """Whether running them all is worth compiling kernels for."""
    elements = sum(value.size for sample in samples for value in sample)
    return len(samples) > FEW_SAMPLES or elements > FEW_ELEMENTS


def ranges(
    graph: Graph, tensors: Sequence[Tensor], samples: Sequence[Sample], progress: Progress | None
) -> dict[Tensor, tuple[float, float]]:
    """The least and greatest value of each tensor over all samples. Either may be NaN."""
    if not tensors:
        return {}
    probes = [
        Node(op, [x], [Tensor()], OPERATORS[op].complete({"keepdims": 0}))
        for x in tensors
        for op in ("ReduceMin", "ReduceMax")
    ]
    outputs = [probe.outputs[0] for probe in probes]
    probed = replace(graph, outputs=outputs, nodes=[*graph.nodes, *probes]).pruned()
    program = _program(probed, compiled=are_many(samples))
    lows, highs = np.full(len(tensors), np.inf), np.full(len(tensors), -np.inf)
    for done, sample in enumerate(samples, 1):
        found = np.array(program.run(sample), np.float64)
        lows, highs = np.minimum(lows, found[::2]), np.maximum(highs, found[1::2])
        if progress:
            progress(done, len(samples))
    return dict(zip(tensors, zip(lows.tolist(), highs.tolist(), strict=True), strict=True))


def _program(graph: Graph, compiled: bool) -> CompiledProgram | InterpretedProgram:
    device = open_device("cpu", None, None, fallback=True) if compiled else None
    if device is None:
        return InterpretedProgram(graph, lenient=True)
    resources = Resources(Arena(device), DeviceWeights(device))
    return CompiledProgram(graph, resources, True, "", [x.shape for x in graph.inputs])
