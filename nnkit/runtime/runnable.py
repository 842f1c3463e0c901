"""Validate a loaded model for a session, and find what the session must know of it."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from nnkit.graph.dtypes import Array
from nnkit.graph.interface import Interface
from nnkit.graph.model import Graph, Model
from nnkit.graph.tensor import Tensor
from nnkit.ops.tensor.variable import initial_value
from nnkit.passes.output_labels import split_labels
from nnkit.runtime.cache.interface_store import ModelRecord
from nnkit.runtime.carry import carried_pairs, first_sizes
from nnkit.runtime.inputs import optional_inputs
from nnkit.runtime.planner import input_roles
from nnkit.runtime.program import InputRoles
from nnkit.support.errors import InvalidModel, NotSupported, Unsupported
from nnkit.support.hints import EXTERNAL_BACKENDS
from nnkit.support.text import quote
from nnkit.validation.unsupported import unsupported_type
from nnkit.validation.validate import Checked, Report, check


def lower_for_running(
    file: Model, model: Model, lenient: bool, carry: Sequence[tuple[str, str]] = ()
) -> tuple[ModelRecord, Graph]:
    """Validate and lower `model`, which is `file` with the signature to run as its main graph.

    The lowered graph that is returned takes its variables, and then the carried inputs, after its
    other inputs. It gives their next values after its other outputs.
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
    if pairs := carried_pairs(file, model, carry):
        interface.carried = first_sizes(graph, model, pairs)
        interface.leave_out_carried(pairs)
        graph = _with_carried_last(graph, model, pairs)
    graph, labels = split_labels(graph, checked.inference)
    roles = input_roles(graph, len(variables) + len(pairs))
    return ModelRecord(interface, variables, roles, [], labels), graph


def describe_for_runtime(
    file: Model, model: Model, lenient: bool, carry: Sequence[tuple[str, str]] = ()
) -> tuple[ModelRecord, dict[int, int]]:
    """Validate `model` for another runtime, which may have operators that nnkit lacks.

    Also returns each carried input's position, with that of the output that feeds it.
    """
    checked = require_runnable_on(model, (), lenient)
    interface = Interface.of(model)
    if pairs := carried_pairs(file, model, carry):
        interface.carried = first_sizes(checked.pruned, model, pairs)
        interface.leave_out_carried(pairs)
    count = len(model.inputs)
    roles = InputRoles([], [], [*range(count - len(pairs), count)])
    positions = {model.inputs.index(x): model.outputs.index(y) for x, y in pairs.items()}
    return ModelRecord(interface, {}, roles, []), positions


def require_runnable_on(model: Model, backends: Collection[str], lenient: bool) -> Checked:
    """Raise unless the model is valid, and nothing that nnkit knows keeps it from the backends."""
    checked = check(model, lenient=lenient)
    if errors := Report(checked.faults).errors:
        raise InvalidModel(*errors)
    if any(name not in EXTERNAL_BACKENDS for name in backends):
        checked.require_runnable()
    for x in (*model.inputs, *model.outputs):
        if found := unsupported_type(x):
            message = f"nnkit cannot pass on {quote(x.name)}, which has the type {found}"
            raise Unsupported.of("unsupported", message)
    for name in backends:
        if name in EXTERNAL_BACKENDS:
            from nnkit.runtime.external.runtimes import RUNTIMES

            RUNTIMES[name].require_format(model.format)
            RUNTIMES[name].require_installed()
    return checked


def _with_carried_last(graph: Graph, model: Model, pairs: dict[Tensor, Tensor]) -> Graph:
    inputs = [graph.inputs[model.inputs.index(x)] for x in pairs]
    fed = {n for n, y in enumerate(model.outputs) if y in pairs.values()}
    outputs = [y for n, y in enumerate(graph.outputs) if n not in fed]
    outputs += [graph.outputs[model.outputs.index(y)] for y in pairs.values()]
    return replace(
        graph, inputs=[*(x for x in graph.inputs if x not in inputs), *inputs], outputs=outputs
    )


def _first_value(variable: Tensor) -> Array:
    try:
        return initial_value(variable)
    except NotSupported as error:
        raise Unsupported(variable.fault("variable", error)) from None
