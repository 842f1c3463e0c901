"""Calibration: sample inputs from files, and the range of each tensor on them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nnkit.formats.arrays import read_values
from nnkit.graph.model import Graph, Model, Node
from nnkit.graph.tensor import Tensor
from nnkit.graph.types import Array, is_float
from nnkit.ops import OPERATORS
from nnkit.runtime.backends import open_device
from nnkit.runtime.inputs import described, fit, in_order
from nnkit.runtime.program import Compiled, Interpreted
from nnkit.support.errors import UsageError
from nnkit.support.text import quote

Sample = Sequence[Array]  # one value for each of the model's inputs
Progress = Callable[[int, int], None]  # samples done, and their total

FEW_SAMPLES, FEW_ELEMENTS = 256, 1 << 20


def load_samples(path: Path, model: Model) -> list[Sample]:
    """A `.npy` or `.npz` file, or a folder of them. Each may hold one sample or a stack."""
    files = [path]
    if path.is_dir():
        files = sorted(f for f in path.iterdir() if f.suffix.lower() in (".npy", ".npz"))
    samples = [sample for file in files for sample in _samples_in(file, model)]
    if not samples:
        hint = "give a .npz file, or a folder of .npy or .npz files"
        raise UsageError.of("missing-input", f"{quote(path)} holds no samples", hint)
    return samples


def _samples_in(file: Path, model: Model) -> Iterator[Sample]:
    values: Any = read_values(file)
    if not isinstance(values, Mapping):
        values = [values]
    elif all(key.startswith("arr_") for key in values):
        values = list(values.values())
    arrays = in_order(values, model.inputs, model.inputs_by_name(), "input")
    if missing := [x for x, array in zip(model.inputs, arrays, strict=True) if array is None]:
        raise UsageError.of("missing-input", f"{quote(file)} has no value for {described(missing)}")
    stacks = [
        _unstacked(x, np.asarray(array)) for x, array in zip(model.inputs, arrays, strict=True)
    ]
    count = max(map(len, stacks), default=0)
    if any(len(stack) not in (1, count) for stack in stacks):
        message = f"the arrays in {quote(file)} hold different numbers of samples"
        raise UsageError.of("input-shape", message)
    for n in range(count):
        pairs = zip(model.inputs, stacks, strict=True)
        sample = [fit(x, stack[n % len(stack)], None, False) for x, stack in pairs]
        if any(is_float(value.dtype) and np.isnan(value).any() for value in sample):
            message = f"sample {n} of {quote(file)} holds NaN, so it has no range"
            raise UsageError.of("usage", message)
        yield sample


def _unstacked(x: Tensor, array: Array) -> Sequence[Array]:
    """Samples lie along an extra first axis or along the batch. One alone may lack its batch."""
    if x.shape is not None and array.ndim == x.rank + 1:
        return [np.asarray(item) for item in array]
    if x.shape is not None and array.ndim == x.rank - 1:
        return [array[None]]
    batch = x.shape[0] if x.shape else 0
    batch = batch if isinstance(batch, int) else 1
    if not batch or not array.ndim or len(array) % batch:
        return [array]
    return [array[start : start + batch] for start in range(0, len(array), batch)]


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
    device = open_device("cpu", None, None, fallback=True) if are_many(samples) else None
    program = (
        Compiled(probed, device, True, lambda nodes: None) if device else Interpreted(probed, True)
    )
    lows, highs = np.full(len(tensors), np.inf), np.full(len(tensors), -np.inf)
    for done, sample in enumerate(samples, 1):
        found = np.array(program.run(sample), np.float64)
        lows, highs = np.minimum(lows, found[::2]), np.maximum(highs, found[1::2])
        if progress:
            progress(done, len(samples))
    return dict(zip(tensors, zip(lows.tolist(), highs.tolist(), strict=True), strict=True))
