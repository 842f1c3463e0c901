"""Lower Circle and TFLite operators, by the rows of `table.BUILTINS`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnkit.formats.circle import rules
from nnkit.formats.circle.calls import check_inlining
from nnkit.formats.circle.read import INTERMEDIATES, OPTIONS_TABLE
from nnkit.formats.circle.schema import default_options
from nnkit.formats.circle.table import BUILTINS, Builtin
from nnkit.formats.lowering import Lowering, scalar_like
from nnkit.graph.model import Graph, Model, Node
from nnkit.graph.tensor import Tensor
from nnkit.graph.types import DType
from nnkit.ops.checks import one_of
from nnkit.ops.circle_recurrent import CLAMPS, check_activation
from nnkit.ops.operator import keywords_of
from nnkit.ops.signature import check_count
from nnkit.support.errors import NotSupported, RuleError
from nnkit.support.modules import import_all

import_all("nnkit.formats.circle.operators")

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


class CircleLowering(Lowering):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.callers = [model.graph]  # the graphs being lowered, outermost first
        self.called = 0  # how many operators of subgraphs have been
        self.handles: dict[Tensor, str] = {}  # the resource that each handle in scope names
        self._resources: dict[str, Tensor] = {}
        if len(model.graphs) > 1:
            check_inlining(model)

    def main(self) -> Graph:
        """The variables of subgraphs and resources are state too."""
        graph = super().main()
        for variable in dict.fromkeys([*graph.captures(), *self.state]):
            if variable.variable and variable not in graph.state:
                graph.inputs.append(variable)
                graph.state[variable] = self.latest(variable)
        return graph

    def resource(self, name: str, like: Tensor) -> Tensor:
        """The variable of this name, which all signatures share. It is no tensor of the file."""
        return self._resources.setdefault(name, Tensor(name, like.dtype, like.shape, variable=True))

    def latest(self, tensor: Tensor) -> Tensor:
        return self.state.get(tensor, tensor)

    def update(self, variable: Tensor, value: Tensor) -> None:
        """Give a variable a value that has just been emitted."""
        if variable.quant:
            value.dtype, value.quant = variable.dtype, variable.quant
        self.state[variable] = value

    @property
    def node(self) -> Node:
        """The operator being lowered."""
        assert self.origin is not None
        return self.origin

    @property
    def output(self) -> Tensor:
        return self.node.outputs[0]

    def spell(self, node: Node) -> Tensor | Sequence[Tensor]:
        row = BUILTINS.get(node.kind)
        if row is None:
            unknown = node.domain or node.op.startswith("BUILTIN_")
            raise NotSupported(
                "is not an operator that nnkit knows" if unknown else "is not supported"
            )
        options, wanted = _options(node, row), keywords_of(row.spell)
        defaults = default_options(row.options)
        for name in options.keys() - {*wanted, *_REDUNDANT, _ACTIVATION}:
            if options[name] != defaults.get(name):
                raise NotSupported(f"is not supported with the option {name} set")
        operands = _operands(node, row)
        results = row.spell(self, *operands, **{name: options.get(name) for name in wanted})
        if _ACTIVATION in wanted or options.get(_ACTIVATION, "NONE") == "NONE":
            return results
        assert isinstance(results, Tensor)
        return self.activate(self.like_output(results), options[_ACTIVATION])

    def check_types(self, node: Node, types: dict[Tensor, Tensor]) -> None:
        rules.check_node(node, types)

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


def _operands(node: Node, row: Builtin) -> list[Tensor | None]:
    variadic = bool(row.roles) and row.roles[-1].endswith("*")
    node.roles = [role.rstrip("?") for role in row.roles if not role.endswith("*")]
    least = max((n for n, role in enumerate(row.roles, 1) if "?" not in role), default=0)
    check_count(len(node.inputs), least, None if variadic else len(row.roles), "input")
    check_count(len(node.outputs), row.outputs or 0, row.outputs, "output")
    for position, tensor in enumerate(node.inputs):
        role = row.roles[min(position, len(row.roles) - 1)]
        if tensor is None and not role.endswith("?"):
            raise RuleError("operand-count", f"leaves out its {role.rstrip('?*')}, which it needs")
    return [*node.inputs, *[None] * (len(node.roles) - len(node.inputs))]


def _options(node: Node, row: Builtin) -> dict[str, Any]:
    """A missing table means the schema's defaults, as it does to the runtimes."""
    options = {name: value for name, value in node.attrs.items() if name != INTERMEDIATES}
    found = options.pop(OPTIONS_TABLE, row.options)
    if found != row.options:
        if row.options:
            raise RuleError("attribute", f"has {found}, and takes {row.options}")
        return {}
    return {**default_options(row.options), **options}
