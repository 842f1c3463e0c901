"""Import Circle and TFLite operators, by the rows of `registry.BUILTINS`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from nnkit.formats.circle import checks
from nnkit.formats.circle.ggml import CODE_TYPES
from nnkit.formats.circle.importer import scales
from nnkit.formats.circle.importer.custom_ops import describe_custom
from nnkit.formats.circle.importer.registry import BUILTINS, Builtin
from nnkit.formats.circle.read import INTERMEDIATES, OPTIONS_TABLE
from nnkit.formats.circle.schema import default_options, unknown_value
from nnkit.formats.circle.unknown_fields import UNKNOWN
from nnkit.formats.custom_ops import definition_of
from nnkit.formats.importer import Importer, scalar_like
from nnkit.formats.inlining import ONCE_INLINED, inlined_size
from nnkit.graph.block_quantization import BLOCK_QUANTIZED, BlockQuantization
from nnkit.graph.custom_op import CustomOp
from nnkit.graph.dtypes import BOOL, DType
from nnkit.graph.model import Graph, Model, Node
from nnkit.graph.tensor import Tensor
from nnkit.ops.circle.rnn import CLAMPS, check_activation
from nnkit.ops.core.checks import one_of
from nnkit.ops.core.signature import check_count
from nnkit.support.errors import NotSupported, RuleError
from nnkit.support.limits import check_operators
from nnkit.support.text import series

_ACTIVATION = "fused_activation_function"

# Options that repeat what the tensors say, or that choose among ways to compute the same thing.
_REDUNDANT = {
    "depth_multiplier",
    "in_data_type",
    "out_data_type",
    "pot_scale_int16",
    "quantized_bias_type",
    "asymmetric_quantize_inputs",
    "indices_are_sorted",
    "unique_indices",
}

# The operators that take block-quantised weights, and as which input.
_TAKE_BLOCKS = {"FULLY_CONNECTED": 1, "EMBEDDING_LOOKUP": 1, "DEQUANTIZE": 0}
_TAKE_GGML = {"FULLY_CONNECTED": 1, "GATHER": 0}


class CircleImporter(Importer):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.callers = [model.graph]  # the graphs being imported, outermost first
        self.called = 0  # how many operators of subgraphs have been
        self.handles: dict[Tensor, str] = {}  # the resource that each handle in scope names
        self._current: list[Node] = []  # the operators being imported, outermost first
        self._resources: dict[str, Tensor] = {}
        self._lost_effects: dict[Node, str] = {}  # unsupported operators that may change state
        if len(model.graphs) > 1:
            _check_inlining(model)

    def main(self) -> Graph:
        """Import the main graph. The variables of subgraphs and resources are state too."""
        graph = super().main()
        for variable in dict.fromkeys([*graph.captures(), *self.state]):
            if variable.variable and variable not in graph.state:
                graph.inputs.append(variable)
                graph.state[variable] = self.latest(variable)
        for node, reason in self._lost_effects.items():  # as state, they are never pruned
            variable, value = Tensor("", BOOL, (), variable=True), Tensor("", BOOL, ())
            attrs = {"reason": reason, "count": 1}
            graph.nodes.append(Node("Opaque", [], [value], attrs, origin=node))
            graph.inputs.append(variable)
            graph.state[variable] = value
        return graph

    def resource(self, name: str, like: Tensor) -> Tensor:
        """The variable of this name, which all signatures share. It is no tensor of the file."""
        return self._resources.setdefault(name, Tensor(name, like.dtype, like.shape, variable=True))

    def latest(self, tensor: Tensor) -> Tensor:
        """A variable's current value, or any other tensor itself."""
        return self.state.get(tensor, tensor)

    def update(self, variable: Tensor, value: Tensor) -> None:
        """Give a variable a value that has just been emitted."""
        if variable.quant:
            value.dtype, value.quant = variable.dtype, variable.quant
        self.state[variable] = value

    @property
    def node(self) -> Node:
        """The operator being imported, with the scales that it computes with."""
        return self._current[-1]

    @property
    def output(self) -> Tensor:
        return self.node.outputs[0]

    @property
    def asymmetric(self) -> bool:
        """Whether the operator, if it has integer weights, gives its float input a zero point."""
        return bool(self.node.attrs.get("asymmetric_quantize_inputs"))

    def translate(self, node: Node) -> Tensor | Sequence[Tensor]:
        try:
            if op := definition_of(self.model, node):
                return self._import_custom(node, op)
            return self._import(node, _row_for(node))
        except NotSupported as error:
            if self._may_change_state(node):
                self._lost_effects[node] = error.summary
            raise

    def _import_custom(self, node: Node, op: CustomOp) -> list[Tensor]:
        from nnkit.formats.circle.importer.custom_options import RAW, keywords_for
        from nnkit.formats.custom_importer import import_custom

        _require_known_fields(node)
        return import_custom(self, node, op, keywords_for(op, node.attrs.get(RAW, b"")))

    def _may_change_state(self, node: Node) -> bool:
        if any(x.variable or x.kind == "RESOURCE" for x in node.operands):
            return True
        calls = node.kind == "CALL_ONCE" or any("subgraph" in name for name in node.attrs)
        return calls and self._has_resources

    @cached_property
    def _has_resources(self) -> bool:
        return any(x.kind == "RESOURCE" for graph in self.model.graphs for x in graph.tensors)

    def _import(self, node: Node, row: Builtin) -> Tensor | Sequence[Tensor]:
        options, wanted = _options(node, row), row.keywords
        defaults = default_options(row.options)
        for name in options:
            is_ignored = not (name in wanted or name in _REDUNDANT or name == _ACTIVATION)
            if is_ignored and options[name] != defaults.get(name):
                raise NotSupported(f"is not supported with the option {name} set")
        used = {name: x for name, x in options.items() if name in wanted or name == _ACTIVATION}
        if unknown := unknown_value(row.options, used):
            raise NotSupported("has the {} {}, a value that nnkit does not know".format(*unknown))
        operands = _operands(node, row)
        with self._with_effective_scales(node) as new:
            operands = [x and new.get(x, x) for x in operands] if new else operands
            found = row.translate(self, *operands, **{name: options.get(name) for name in wanted})
            if _ACTIVATION not in wanted and options.get(_ACTIVATION, "NONE") != "NONE":
                assert isinstance(found, Tensor)
                found = self.activate(self.like_output(found), options[_ACTIVATION])
        results = [found] if isinstance(found, Tensor) else found
        if not new:
            return results
        pairs = zip(results, node.outputs, strict=False)
        return [self._as_declared(y, new[old]) if old in new else y for y, old in pairs]

    @contextmanager
    def _with_effective_scales(self, node: Node) -> Iterator[dict[Tensor, Tensor]]:
        """Make `node` the current one. Gives the tensors that stand in for some of its own."""
        new = {x: replace(x, quant=quant) for x, quant in scales.replacements(node).items()}
        current = node
        if new:
            for x in dict.fromkeys(node.operands):
                if x in new and x.constant is None:
                    stand_in = self.op("Identity", x)
                    stand_in.dtype, stand_in.shape, stand_in.quant = x.dtype, x.shape, new[x].quant
                    new[x] = stand_in
            inputs = [x and new.get(x, x) for x in node.inputs]
            outputs = [new.get(y, y) for y in node.outputs]
            current = replace(node, inputs=inputs, outputs=outputs, origin=node)
        scales.check_zero_points(current)
        self._current.append(current)
        try:
            yield new
        finally:
            self._current.pop()

    def _as_declared(self, result: Tensor, stand_in: Tensor) -> Tensor:
        """The same integers in a new tensor, which can take the scale that the file declares."""
        if stand_in.quant:
            result.dtype, result.quant = stand_in.dtype, stand_in.quant
        return self.op("Identity", result)

    def check_types(self, node: Node, types: dict[Tensor, Tensor]) -> None:
        checks.check_node(node, types)

    def like_output(self, tensor: Tensor) -> Tensor:
        """Give an emitted tensor the output's quantisation, if that has one."""
        if self.output.quant:
            tensor.dtype, tensor.quant = self.output.dtype, self.output.quant
        return tensor

    def output_type(self) -> DType:
        if self.output.dtype is None:
            raise NotSupported(f"is not supported on the type {self.output.kind}")
        return self.output.dtype

    def index_type(self, output: int = 0, allowed: Sequence[str] = ("int32", "int64")) -> DType:
        """The declared type of an output that holds positions or sizes."""
        declared = self.node.outputs[output]
        one_of("output type", declared.type_text.split("[")[0], allowed)
        return declared.type

    def zero(self) -> Tensor:
        """Zero as the output stores it."""
        quant = self.output.quant
        return Tensor.of(np.array(quant.zero_point[0] if quant else 0).astype(self.output_type()))

    def activate(self, x: Tensor, name: str) -> Tensor:
        check_activation(name)
        if name in CLAMPS:
            return self.op("Clip", x, *(scalar_like(bound, self.output) for bound in CLAMPS[name]))
        return x if name == "NONE" else self.op(name.title(), x)


def is_unknown_operator(node: Node) -> bool:
    """Whether it is a custom operator that nnkit lacks, or a builtin of a later schema."""
    return node.kind not in BUILTINS and (bool(node.domain) or node.op.startswith("BUILTIN_"))


def needs_sound_scales(node: Node, x: Tensor) -> bool:
    """Whether an odd scale or zero point of `x` surely leaves the operator without a meaning."""
    try:
        _operands(node, _row_for(node))
    except RuleError:
        return False
    return not (node.damaged or scales.tolerates(node, x))


def unsupported_hint(node: Node) -> str:
    if is_unknown_operator(node):
        return describe_custom(node).hint
    if UNKNOWN in node.attrs:
        return "export the model without that feature, or run it with the runtime it was made for"
    return ""


def _row_for(node: Node) -> Builtin:
    """The operator's row. Raises NotSupported unless nnkit can read all that it depends on."""
    if is_unknown_operator(node):
        raise NotSupported(describe_custom(node).summary)
    if (row := BUILTINS.get(node.kind)) is None:
        raise NotSupported("is not supported")
    _require_known_fields(node)
    for position, x in enumerate([*node.inputs, *node.outputs]):
        if x and isinstance(x.quant, BlockQuantization) and position != _TAKE_BLOCKS.get(node.kind):
            raise NotSupported(f"is not supported on the type {BLOCK_QUANTIZED}")
        if x and x.kind in CODE_TYPES and position == _TAKE_GGML.get(node.kind):
            continue
        # An operator that calls subgraphs only passes tensors on, so those are checked too.
        if x and x.kind not in ("tensor", "RESOURCE") and not _calls_subgraphs(row):
            raise NotSupported(f"is not supported on the type {x.kind}")
    return row


def _require_known_fields(node: Node) -> None:
    if unknown := node.attrs.get(UNKNOWN):
        raise NotSupported(f"depends on {series(unknown)}, which nnkit cannot read")


def _calls_subgraphs(row: Builtin) -> bool:
    return row.outputs is None and any("subgraph" in name for name in row.keywords)


def _operands(node: Node, row: Builtin) -> list[Tensor | None]:
    """Check the number of operands, and return one for each role."""
    node.roles = row.role_names
    check_count(len(node.inputs), *row.input_counts, "input")
    check_count(len(node.outputs), row.outputs or 0, row.outputs, "output")
    last = len(row.roles) - 1
    for position, tensor in enumerate(node.inputs):
        if tensor is None and not (role := row.roles[min(position, last)]).endswith("?"):
            raise RuleError("operand-count", f"leaves out its {role.rstrip('?*')}, which it needs")
    return [*node.inputs, *[None] * (len(node.roles) - len(node.inputs))]


def _options(node: Node, row: Builtin) -> dict[str, Any]:
    """The node's options over the schema's defaults, which runtimes use if the table is missing."""
    options = {name: value for name, value in node.attrs.items() if name != INTERMEDIATES}
    found = options.pop(OPTIONS_TABLE, row.options)
    if found != row.options:
        if row.options:
            raise RuleError("attribute", f"has {found}, and takes {row.options}")
        return {}
    return {**default_options(row.options), **options}


def _check_inlining(model: Model) -> None:
    """Refuse subgraph calls that multiply past the limit, before any is imported."""

    def callees(graph: Graph) -> Iterator[Graph]:
        for node in graph.nodes:
            for name, index in node.attrs.items():
                if name.endswith("subgraph_index") and 0 <= index < len(model.graphs):
                    yield model.graphs[index]

    size = inlined_size(model.graph, lambda graph: max(len(graph.nodes), 1), callees)
    check_operators(size, ONCE_INLINED)
