"""Give every tensor of an imported graph its type, and fold what is known before it runs.

The result is a *typed graph*: its tensors, in subgraphs too, are new ones that carry their type,
their shape as far as it is known, and their quantisation. Sizes may stay symbolic.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from nnkit.graph.dims import Shape, unknown
from nnkit.graph.dtypes import INT32
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.decompose import is_foldable, is_quantized
from nnkit.ops.core.registry import Trait
from nnkit.ops.core.tracer import Tracer
from nnkit.ops.core.traits import has_trait
from nnkit.ops.interpreter import evaluate
from nnkit.ops.tensor.control_flow import chosen_branch
from nnkit.passes.rewrite import MAX_FOLDED_AT_ONCE, fold, named_as_weights, reshape_target
from nnkit.passes.shape_inference import Inference
from nnkit.support.errors import InvalidModel, NotSupported, RuleError, Unsupported
from nnkit.support.log import note

_BRANCHES = ("then_branch", "else_branch")


def annotate_types(graph: Graph, shapes: Mapping[Tensor, Shape], lenient: bool = False) -> Graph:
    """`shapes` overrides what the inputs declare. Raises InvalidModel if the graph cannot work."""
    inputs = [replace(x, shape=shapes.get(x, x.shape), constant=None) for x in graph.inputs]
    typer = Typer(lenient)
    result = typer.graph(graph.pruned(), inputs)
    for message in typer.notes:
        note(message)
    return result


class Typer:
    """Builds the typed copy of a graph, node by node."""

    def __init__(self, lenient: bool) -> None:
        self.lenient = lenient
        self.new: dict[Tensor, Tensor] = {}
        self.nodes: list[Node] = []
        self.notes: list[str] = []

    def get(self, old: Tensor) -> Tensor:
        return self.new.get(old, old)

    def graph(self, graph: Graph, inputs: list[Tensor]) -> Graph:
        self.new.update(zip(graph.inputs, inputs, strict=True))
        for node in graph.nodes:
            self.visit(node)
        outputs = [self.get(y) for y in graph.outputs]
        state = {self.get(variable): self.get(value) for variable, value in graph.state.items()}
        return Graph(inputs, outputs, self.nodes, graph.name, state=state).pruned()

    def visit(self, old: Node) -> None:
        inputs = [x and self.get(x) for x in old.inputs]
        outputs = [_declared(y) for y in old.outputs]
        node = Node(old.op, inputs, outputs, old.attrs, origin=old.source)
        if node.op == "If" and node.operands[0].constant is not None:
            return self._inline(old, chosen_branch(node.operands[0], node.attrs))
        inference = Inference(self.lenient)
        inference.node(node)
        if inference.faults:
            raise InvalidModel(*inference.faults)
        if reason := dict(inference.unsupported).get(node):
            raise Unsupported(node.fault(NotSupported(reason)))
        found = [inference.of(y) for y in outputs]
        for y, like in zip(outputs, found, strict=True):
            y.dtype, y.shape, y.symbols, y.kind = like.dtype, like.shape, like.symbols, like.kind
            y.advisory = None
        return self.new.update(zip(old.outputs, self._place(node, found, inference), strict=True))

    def _place(self, node: Node, found: list[Tensor], inference: Inference) -> list[Tensor]:
        if node.op in ("Identity", "Cast") and _stands_for(node.operands[0], node.outputs[0]):
            x, y = node.operands[0], node.outputs[0]
            return [x if x.constant is None else replace(x, name=y.name or x.name)]
        if constants := _folded(node, found):
            pairs = zip(constants, node.outputs, strict=True)
            results = [replace(value, name=y.name, quant=y.quant) for value, y in pairs]
            return named_as_weights(node, results)
        if node.op == "If":
            self._branches(node)
        elif node.op in ("Loop", "Scan"):
            self._body(node, inference)
        elif node.op == "Reshape":
            fix_target(node)
        self.nodes.append(node)
        return node.outputs

    def _inline(self, node: Node, branch: Graph) -> None:
        copy = branch.applied(node.inputs[1:])
        ends = zip(copy.outputs, node.outputs, strict=True)
        for inner in (
            *copy.nodes,
            *(Node("Identity", [a], [b], origin=node.source) for a, b in ends),
        ):
            self.visit(inner)

    def _nested(self, graph: Graph, arguments: Sequence[Tensor], lenient: bool) -> Graph:
        """The subgraph on these arguments. Those that are constants move into it."""
        inner = type(self)(lenient)
        inputs = [
            x if x.constant is not None else replace(x, name=own.name, quant=own.quant or x.quant)
            for own, x in zip(graph.inputs, arguments, strict=True)
        ]
        result = inner.graph(graph, inputs)
        self.notes += inner.notes
        return replace(result, inputs=[x for x in inputs if x.constant is None])

    def _body(self, node: Node, inference: Inference) -> None:
        body, attrs = node.attrs["body"], node.attrs
        own = 2 + attrs["carried"] if node.op == "Loop" else attrs["states"] + attrs["sequences"]
        changing = [inference.of(x).retyped() for x in body.inputs[:own]]
        shared = [x for x in node.inputs[own:] if x is not None]
        node.attrs = {**attrs, "body": self._nested(body, [*changing, *shared], lenient=True)}
        node.inputs[own:] = [x for x in shared if x.constant is None]

    def _branches(self, node: Node) -> None:
        condition, *arguments = node.operands
        branches: dict[str, Graph] = {}
        failures: dict[str, InvalidModel] = {}
        for name in _BRANCHES:
            try:
                branches[name] = self._nested(node.attrs[name], arguments, self.lenient)
            except InvalidModel as error:
                failures[name] = error
        node.inputs[1:] = [x for x in arguments if x.constant is None]
        for name, failure in failures.items():
            if not branches:
                raise failure
            (sound,) = branches.values()
            sound.inputs.append(condition.retyped())
            node.inputs.append(condition)
            branches[name] = _failing(node, sound)
            self.notes.append(
                f"{node.label} cannot take its {name.removesuffix('_branch')} branch at these "
                f"sizes, so that branch now fails at run time: {failure.faults[0].message}"
            )
        node.attrs = {**node.attrs, **branches}


def _declared(old: Tensor) -> Tensor:
    """A new tensor like a declared one. Exporters misuse symbols, so only its numbers count."""
    shape = old.shape and tuple(dim if isinstance(dim, int) else unknown() for dim in old.shape)
    return Tensor(old.name, old.dtype, shape, old.quant, kind=old.kind, advisory=old.advisory)


def _stands_for(x: Tensor, y: Tensor) -> bool:
    same = (x.dtype, x.quant, x.kind) == (y.dtype, y.quant, y.kind) and x.dtype is not None
    return same and (x.shape is not None or y.shape is None)


def _folded(node: Node, found: list[Tensor]) -> list[Tensor] | None:
    """The results as constants, unless a file would lose its quantisation or grow much by it."""
    if has_trait(node, Trait.DEQUANTIZES) or (
        node.op == "Requantize" and node.operands[0].quant and not node.outputs[0].quant
    ):
        return None
    if any(y.is_container for y in found):
        return None
    if all(y.constant is not None for y in found):
        return found
    if node.op == "Opaque" or not is_foldable(node):
        return None
    given = sum(x.size for x in node.operands if x.is_static)
    if sum(y.size for y in found if y.is_static) > max(2 * given, MAX_FOLDED_AT_ONCE):
        return None
    stored = [x and x.stored() for x in node.inputs]
    try:
        if is_quantized(node) or node.subgraphs:
            return evaluate(node, stored)
        return fold(replace(node, inputs=stored, outputs=found))
    except RuleError as error:
        if error.code == "unsupported":
            return None
        raise InvalidModel(node.fault(error)) from None


def fix_target(node: Node) -> None:
    """Make a Reshape's computed shape a constant, if it has only one dynamic dimension."""
    target, shape = node.operands[1], node.outputs[0].shape
    if target.symbols is not None and shape is not None and (sizes := reshape_target(shape)):
        node.inputs[1], node.attrs = Tensor.of(sizes, target.dtype), {"allowzero": 0}


def _failing(node: Node, like: Graph) -> Graph:
    """A branch with the types of `like` that gathers out of range when it runs.

    The index comes from the last input, the condition, or runtimes would fail on loading already.
    """
    if any(y.dtype is None or y.stays_on_host for y in like.outputs):
        message = f"{node.label} has a branch that cannot work at these sizes"
        raise Unsupported.of("unsupported", message, "leave the sizes open")
    t, inputs = Tracer(node.origin), [replace(x) for x in like.inputs]
    flag = t.reshape(t.cast(inputs[-1], INT32), [1])
    index = t.op("Add", flag, t.like(1, flag))
    value = t.op("Gather", Tensor.of([0], INT32), index, axis=0, negative=0)
    outputs = []
    for y in like.outputs:
        sizes = [dim if isinstance(dim, int) else 1 for dim in y.shape or ()]
        single = t.reshape(t.cast(value, y.type), [1] * len(sizes))
        outputs.append(t.op("Tile", single, t.ints(sizes)) if sizes else single)
        outputs[-1].quant = y.quant
    return Graph(inputs, outputs, t.nodes)
