"""The memory that a model asks for, as far as its shapes tell before it runs."""

from collections.abc import Iterator

from nnkit.graph.model import Graph
from nnkit.graph.tensor import Tensor
from nnkit.passes.shape_inference import Inference
from nnkit.support.errors import Fault, Unsupported
from nnkit.support.host import require_memory
from nnkit.support.text import quote


def oversized(graph: Graph, inference: Inference) -> Iterator[Fault]:
    """A warning for the first tensor that this machine cannot hold."""
    inputs = [(x, f"input {quote(x.name)}") for x in graph.inputs]
    try:
        for x, what in inputs:
            require_memory(_bytes(inference.of(x)), what)
        for node in graph.pruned().nodes:
            if (size := sum(_bytes(inference.of(y)) for y in node.outputs)) > 1 << 20:
                require_memory(size, node.label)
    except Unsupported as error:
        yield Fault("memory", error.faults[0].message, "run it at smaller sizes", "warning")


def _bytes(x: Tensor) -> int:
    return x.size * x.dtype.itemsize if x.is_static and x.dtype is not None else 0
