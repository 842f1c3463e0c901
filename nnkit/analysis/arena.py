"""How much memory TensorFlow Lite Micro needs for a TFLite file."""

from nnkit.formats.circle.read import StoredModel
from nnkit.formats.circle.stored_layout import offline_plan, stored_graphs
from nnkit.graph.model import Model
from nnkit.support.errors import InvalidModel, Unsupported
from nnkit.support.text import plain, quote, series
from nnkit.targets.micro.arena import Arena, arena_for
from nnkit.targets.micro.kernels import KERNELS


def micro_arena(model: Model) -> Arena:
    """The arena for a TFLite file as it was loaded. Raises an Error if that cannot be known."""
    assert isinstance(model, StoredModel)
    if errors := [fault for fault in model.faults if fault.severity == "error"]:
        raise InvalidModel(*errors)
    kinds = {node.kind for graph in model.graphs for node in graph.nodes}
    if unknown := sorted(map(plain, kinds - KERNELS.keys())):
        message = f"nnkit does not know the memory that {series(unknown)} would take"
        raise Unsupported.of("unsupported", message)
    graphs = stored_graphs(model)
    for x in (x for graph in graphs for x in graph.tensors):
        if min(x.sizes, default=0) < 0:
            raise Unsupported.of("unsupported", f"the file stores no size for {quote(x.name)}")
    try:
        return arena_for(graphs, offline_plan(model, graphs))
    except (LookupError, ValueError, TypeError):  # the model need not be valid
        message = "an operator lacks operands or options that its memory depends on"
        raise InvalidModel.of("operand-count", message) from None
