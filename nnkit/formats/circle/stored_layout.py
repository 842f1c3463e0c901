"""A TFLite file's tensors as a runtime with no shape inference sees them."""

from dataclasses import replace
from typing import Any

import numpy as np

from nnkit.formats.circle.fast_table import read_list, read_root
from nnkit.formats.circle.read import StoredModel
from nnkit.formats.circle.schema import element_type, type_label
from nnkit.formats.circle.tensors import numbers
from nnkit.graph.dtypes import Quantization
from nnkit.graph.model import Graph
from nnkit.graph.tensor import Tensor

OFFLINE_PLAN = "OfflineMemoryAllocation"
_PLAN_HEADER = 3  # its words before the offsets: a version, a subgraph and their count


def stored_graphs(model: StoredModel) -> list[Graph]:
    """The subgraphs at the sizes that the file stores, also where it calls those dynamic."""
    assert model.data is not None
    graphs = []
    for graph, stored in zip(
        model.graphs, read_list(read_root(model.data), "Subgraphs"), strict=True
    ):
        pairs = zip(graph.tensors, read_list(stored, "Tensors"), strict=True)
        graphs.append(graph.substitute({x: _as_stored(x, entry) for x, entry in pairs}))
    return graphs


def _as_stored(x: Tensor, entry: Any) -> Tensor:
    """The tensor with its stored type, shape and scales, some of which the reader corrects."""
    quant, parameters = x.quant, entry.Quantization()
    if quant is None and parameters and (scales := numbers(parameters.ScaleAsNumpy())):
        quant = Quantization(tuple(scales), (0,) * len(scales))
    dtype = element_type(type_label(entry.Type(), is_circle=False))
    return replace(x, dtype=dtype, shape=tuple(numbers(entry.ShapeAsNumpy())), quant=quant)


def offline_plan(model: StoredModel, graphs: list[Graph]) -> dict[Tensor, int]:
    """The arena offsets that the file's metadata fixes for tensors of `graphs`."""
    assert model.data is not None
    root, offsets = read_root(model.data), []
    for entry in read_list(root, "Metadata"):
        if entry.Name() == OFFLINE_PLAN.encode() and entry.Buffer() < root.BuffersLength():
            raw = bytes(numbers(root.Buffers(entry.Buffer()).DataAsNumpy()))
            offsets = np.frombuffer(raw, "<i4", len(raw) // 4)[_PLAN_HEADER:].tolist()
    tensors = (x for graph in graphs for x in graph.tensors)
    return {x: offset for x, offset in zip(tensors, offsets, strict=False) if offset >= 0}
