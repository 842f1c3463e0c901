"""Pick sizes for the dimensions that a model leaves open."""

from collections.abc import Mapping

from nnkit.graph.dims import Dim, Shape
from nnkit.graph.model import Graph
from nnkit.graph.tensor import Tensor
from nnkit.passes.infer import Inference, infer_shapes

# Tried in turn for each open dimension but the batch, which is 1.
_CANDIDATES = (64, 224, 1, 8, 512, 576)


def working_sizes(graph: Graph, known: Mapping[Tensor, Shape], lenient: bool = False) -> Inference:
    """Inference at sizes that extend `known`, and that the graph accepts if any candidate does."""
    shapes = {x: shape for x in graph.inputs if (shape := known.get(x, x.shape)) is not None}
    batch = {shape[0] for shape in shapes.values() if shape}
    # An unnamed size inside a tensor with a fixed first axis is a recurrent state's batch.
    stacked = (s for s in shapes.values() if len(s) == 3 and isinstance(s[0], int) and s[0] > 1)
    batch |= {shape[1] for shape in stacked}

    def attempt(size: int) -> Inference:
        def fixed(dim: Dim) -> int:
            return dim if isinstance(dim, int) else 1 if dim in batch else size

        return infer_shapes(graph, {x: (*map(fixed, s),) for x, s in shapes.items()}, lenient)

    first = attempt(_CANDIDATES[0])
    is_open = any(not isinstance(dim, int) for shape in shapes.values() for dim in shape)
    others = map(attempt, _CANDIDATES[1:]) if first.faults and is_open else iter(())
    return next((inference for inference in others if not inference.faults), first)
