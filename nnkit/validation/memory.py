"""The memory that a model asks for, as far as its shapes tell before it runs."""

from collections.abc import Iterator

from nnkit.graph.model import Graph
from nnkit.graph.tensor import Tensor, Unknown
from nnkit.passes.shape_inference import Inference
from nnkit.support.errors import Fault, Unsupported
from nnkit.support.host import require_memory
from nnkit.support.text import quote

_ALWAYS_FITS = 1 << 20  # bytes


def check_memory(pruned: Graph, inference: Inference) -> Iterator[Fault]:
    """Warn of the first tensor that this machine cannot hold, in a graph with no dead nodes."""
    try:
        for x in pruned.inputs:
            require_memory(_byte_count(inference.of(x)), f"input {quote(x.name)}")
        for node in pruned.nodes:
            size = sum(map(_byte_count, map(inference.of, node.outputs)))
            if size > _ALWAYS_FITS:
                require_memory(size, node.label)
    except Unsupported as error:
        yield Fault("memory", error.faults[0].message, "run it at smaller sizes", "warning")


def _byte_count(x: Tensor) -> int:
    """The tensor's size in bytes, or 0 if that is not known."""
    try:
        return x.size * x.type.itemsize
    except Unknown:
        return 0
