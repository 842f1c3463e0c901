"""Make a model's typed graph, with the edits that come before its layout is chosen."""

from collections.abc import Mapping

from nnkit.conversion.edits.plan import Edits
from nnkit.conversion.edits.rebatch import rebatch
from nnkit.conversion.edits.redundancy import drop_redundant_nodes
from nnkit.conversion.edits.reference import Reference
from nnkit.conversion.prepare import typed_graph, with_outputs
from nnkit.graph.dims import Shape
from nnkit.graph.model import Graph, Model
from nnkit.graph.tensor import Tensor


def edited_graph(
    source: Model, edits: Edits, shapes: Mapping[Tensor, Shape], lenient: bool
) -> tuple[Graph, Reference]:
    """The graph under the new names and for the new batch, and what to verify it against."""
    model = edits.renaming.apply(source)
    pairs = zip(source.inputs, model.inputs, strict=True)
    sized = {new: edits.renaming.shape(shapes[old]) for old, new in pairs if old in shapes}
    graph = typed_graph(model, sized, lenient)
    graph, places = rebatch(graph, edits.batch, lenient) if edits.batch else (graph, {})
    if edits.simplify:
        graph = with_outputs(drop_redundant_nodes(graph), graph.outputs)
    return graph, Reference(model, edits, places=places)
