"""Import control flow and resource variables."""

from collections.abc import Sequence

from nnkit.formats.circle.importer.importer import CircleImporter
from nnkit.formats.circle.importer.registry import builtin
from nnkit.formats.circle.importer.subgraphs import (
    Callee,
    import_callee,
    take_results,
    variable_behind,
    variables_used,
    without_handles,
)
from nnkit.graph.dtypes import BOOL
from nnkit.graph.model import Graph
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.signature import check_count
from nnkit.support.errors import NotSupported, RuleError


def _emit_if(
    e: CircleImporter, condition: Tensor, operands: Sequence[Tensor], first: Callee, second: Callee
) -> list[Tensor]:
    if first.handles != second.handles:
        raise NotSupported("is not supported when its branches give different resources")
    variables, written = variables_used(first, second)
    branches = {
        "then_branch": first.returning(variables, written),
        "else_branch": second.returning(variables, written),
    }
    outputs = len(first.graph.outputs) + len(written)
    results = e.emit("If", [condition, *without_handles(operands), *variables], branches, outputs)
    return take_results(e, results, written, first.handles)


@builtin("IF", "condition input?*", "IfOptions", outputs=None)
def _if(
    e: CircleImporter,
    condition: Tensor,
    *operands: Tensor,
    then_subgraph_index: int,
    else_subgraph_index: int,
) -> list[Tensor]:
    first = import_callee(e, then_subgraph_index, "then branch", operands, e.node.outputs)
    second = import_callee(e, else_subgraph_index, "else branch", operands, e.node.outputs)
    return _emit_if(e, condition, operands, first, second)


@builtin("WHILE", "input?*", "WhileOptions", outputs=None)
@builtin("STABLEHLO_WHILE", "input?*", "StablehloWhileOptions", outputs=None)
def _while(
    e: CircleImporter, *operands: Tensor, cond_subgraph_index: int, body_subgraph_index: int
) -> list[Tensor]:
    check_count(len(e.node.outputs), len(operands), len(operands), "output")
    condition = import_callee(e, cond_subgraph_index, "condition", operands, [Tensor("", BOOL)])
    body = import_callee(e, body_subgraph_index, "body", operands, operands)
    if [x.kind for x in operands] != [y.kind for y in e.node.outputs]:
        raise RuleError("type", "has outputs that are not of its inputs' types")
    if condition.written:
        raise NotSupported("is not supported when its condition writes a variable")
    if body.handles != [e.handles.get(x) for x in operands]:
        raise NotSupported("is not supported when its body exchanges resources")
    variables, _ = variables_used(condition, body)
    values = [e.latest(x) for x in (*without_handles(operands), *variables)]
    graphs = condition.returning(variables, []), body.returning(variables, variables)
    return take_results(e, e.while_loop(*graphs, values), variables, body.handles)


@builtin("STABLEHLO_COMPOSITE", "input?*", "StableHLOCompositeOptions", outputs=None)
def _composite(
    e: CircleImporter,
    *operands: Tensor,
    decomposition_subgraph_index: int,
    name: str | None,
    version: int,
    composite_attributes: object,
    composite_attributes_format: int,
) -> list[Tensor]:
    """Inline the subgraph, which says all that it computes. Name and attributes only label it."""
    body = import_callee(e, decomposition_subgraph_index, "decomposition", operands, e.node.outputs)
    variables, written = variables_used(body)
    arguments = [e.latest(x) for x in (*without_handles(operands), *variables)]
    results = e.inline(body.returning(variables, written), arguments)
    return take_results(e, results, written, body.handles)


@builtin("CALL_ONCE", "", "CallOnceOptions", outputs=0)
def _call_once(e: CircleImporter, *, init_subgraph_index: int) -> list[Tensor]:
    """Import as an If on a flag, which the initialiser sets."""
    body = import_callee(e, init_subgraph_index, "initialiser", [], [])
    scopes = {node.scope for node in e.model.graphs[init_subgraph_index].nodes}
    done = e.resource(f"whether {min(scopes, default='')!r} has run", Tensor("", BOOL, ()))
    body.written[done] = Tensor.of(True)
    return _emit_if(e, done, [], Callee(Graph(), {}, []), body)


@builtin("VAR_HANDLE", "", "VarHandleOptions")
def _var_handle(
    e: CircleImporter, *, container: str | None, shared_name: str | None
) -> list[Tensor]:
    within = f" of {container!r}" if container else ""
    e.handles[e.output] = f"the variable {shared_name or ''!r}{within}"
    return []


@builtin("READ_VARIABLE", "resource")
def _read_variable(e: CircleImporter, handle: Tensor) -> Tensor:
    variable = variable_behind(e, handle, e.output)
    return e.op("ReadVariable", variable, name=variable.name)


@builtin("ASSIGN_VARIABLE", "resource value", outputs=0)
def _assign_variable(e: CircleImporter, handle: Tensor, value: Tensor) -> list[Tensor]:
    e.update(variable_behind(e, handle, value), e.op("Identity", value))
    return []
