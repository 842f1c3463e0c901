"""Validate a loaded model for a session, and find what the session must know of it."""

from dataclasses import replace

from nnkit.graph.dtypes import Array
from nnkit.graph.interface import Interface
from nnkit.graph.model import Graph, Model
from nnkit.graph.tensor import Tensor
from nnkit.ops.tensor.variable import initial_value
from nnkit.passes.specialize import static_inputs
from nnkit.runtime.cache.interface_store import ModelRecord
from nnkit.runtime.inputs import optional_inputs
from nnkit.support.errors import NotSupported, Unsupported
from nnkit.validation.validate import check


def lower_for_running(file: Model, model: Model, lenient: bool) -> tuple[ModelRecord, Graph]:
    """Validate and lower `model`, which is `file` with the signature to run as its main graph.

    The lowered graph that is returned gives its variables' new values after its outputs.
    """
    checked = check(model, lenient=lenient)
    checked.require_runnable()
    graph = checked.graph.pruned()
    declared = (tensor for each in file.graphs for tensor in each.tensors)
    names = {tensor: f"tensor {number}" for number, tensor in enumerate(declared)}
    variables = {names.get(x) or f"resource {x.name}": _first_value(x) for x in graph.state}
    graph = replace(graph, outputs=[*graph.outputs, *graph.state.values()], state={})
    interface = Interface.of(model)
    interface.optional = optional_inputs(graph)
    return ModelRecord(interface, variables, static_inputs(graph), []), graph


def _first_value(variable: Tensor) -> Array:
    try:
        return initial_value(variable)
    except NotSupported as error:
        raise Unsupported(variable.fault("variable", error)) from None
