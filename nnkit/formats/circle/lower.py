"""Lower Circle and TFLite operators, by the rows of `table.BUILTINS`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnkit.formats.circle import rules
from nnkit.formats.circle.read import OPTIONS_TABLE
from nnkit.formats.circle.schema import default_options
from nnkit.formats.circle.table import BUILTINS, Builtin
from nnkit.formats.lowering import Lowering, scalar_like
from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor
from nnkit.graph.types import DType
from nnkit.ops.checks import one_of
from nnkit.ops.signature import check_count
from nnkit.support.errors import NotSupported, RuleError
from nnkit.support.modules import import_all

import_all("nnkit.formats.circle.operators")

_CLAMPS = {"RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}
_ACTIVATION = "fused_activation_function"

# Options that repeat what the tensors say, or that choose among ways to compute the same thing.
_REDUNDANT = {
    "depth_multiplier",
    "in_data_type",
    "out_data_type",
    "pot_scale_int16",
    "quantized_bias_type",
    "asymmetric_quantize_inputs",
}


class CircleLowering(Lowering):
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
        operands, options = _operands(node, row), _options(node, row)
        wanted = _keywords(row)
        defaults = default_options(row.options)
        for name in options.keys() - {*wanted, *_REDUNDANT, _ACTIVATION}:
            if options[name] != defaults.get(name):
                raise NotSupported(f"is not supported with the option {name} set")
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
        one_of("fused activation", name, ("NONE", "RELU", *_CLAMPS, "TANH", "SIGN_BIT"))
        if name in _CLAMPS:
            return self.op("Clip", x, *(scalar_like(bound, self.output) for bound in _CLAMPS[name]))
        if name == "SIGN_BIT":
            raise NotSupported("is not supported with the activation SIGN_BIT")
        return x if name == "NONE" else self.op(name.title(), x)


def _keywords(row: Builtin) -> tuple[str, ...]:
    code = row.spell.__code__
    return code.co_varnames[code.co_argcount :][: code.co_kwonlyargcount]


def _operands(node: Node, row: Builtin) -> list[Tensor | None]:
    variadic = bool(row.roles) and row.roles[-1].endswith("*")
    node.roles = [role.rstrip("?") for role in row.roles if not role.endswith("*")]
    least = max((n for n, role in enumerate(row.roles, 1) if not role.endswith("?")), default=0)
    check_count(len(node.inputs), least, None if variadic else len(row.roles), "input")
    check_count(len(node.outputs), 1 if row.outputs is None else row.outputs, row.outputs, "output")
    for position, tensor in enumerate(node.inputs):
        role = row.roles[min(position, len(row.roles) - 1)]
        if tensor is None and not role.endswith("?"):
            raise RuleError("operand-count", f"leaves out its {role.rstrip('*')}, which it needs")
    return [*node.inputs, *[None] * (len(row.roles) - len(node.inputs))]


def _options(node: Node, row: Builtin) -> dict[str, Any]:
    """A missing table means the schema's defaults, as it does to the runtimes."""
    options = dict(node.attrs)
    found = options.pop(OPTIONS_TABLE, row.options)
    if found != row.options:
        if row.options:
            raise RuleError("attribute", f"has {found}, and takes {row.options}")
        return {}
    return {**default_options(row.options), **options}
