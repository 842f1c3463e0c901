"""Lower ONNX of any opset from 7 to the core vocabulary, which is ONNX at `CORE_OPSET`.

Most operators go across as they are. `SPECIAL` holds those whose form or meaning has changed.
"""

from collections.abc import Callable, Sequence
from typing import Any

import onnx

from nnkit.formats.lowering import Lowering, close_over
from nnkit.formats.onnx import rules
from nnkit.formats.onnx.tensors import dtype_of
from nnkit.formats.onnx.upgrade import attributes_to_operands
from nnkit.graph.model import Model, Node
from nnkit.graph.tensor import Tensor
from nnkit.graph.types import FLOAT32, INT64, STRING, DType
from nnkit.ops import CORE_OPSET, OPERATORS
from nnkit.support.errors import Fault, NotSupported, RuleError
from nnkit.support.text import count, quote

OLDEST_OPSET = 7

Special = Callable[["OnnxLowering", Node, dict[str, Any]], Tensor | Sequence[Tensor]]
SPECIAL: dict[str, Special] = {}


class OnnxLowering(Lowering):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.opset = model.opsets.get("") or self._guess_opset()

    def spell(self, node: Node) -> Tensor | Sequence[Tensor]:
        schema = self._schema(node)
        node.roles = schema.roles
        rules.check_node(node, schema)
        if node.op in SPECIAL:
            return SPECIAL[node.op](self, node, dict(node.attrs))
        if node.op not in OPERATORS or node.op == "Scan":
            raise NotSupported("is not supported")
        return self.direct(node, dict(node.attrs))

    def direct(self, node: Node, attrs: dict[str, Any]) -> list[Tensor]:
        """Emit the core operator of the same name."""
        inputs = attributes_to_operands(node.op, node.inputs, attrs)
        return self.emit(node.op, inputs, attrs, len(node.outputs))

    def check_types(self, node: Node, types: dict[Tensor, Tensor]) -> None:
        rules.check_types(node, self._schema(node), types)

    def _schema(self, node: Node) -> rules.Schema:
        if node.domain or (since := rules.first_opset(node.op)) is None:
            raise NotSupported("is not an operator that nnkit knows")
        if not OLDEST_OPSET <= self.opset <= onnx.defs.onnx_opset_version():
            span = f"{OLDEST_OPSET} to {min(CORE_OPSET, onnx.defs.onnx_opset_version())}"
            raise NotSupported(f"is of opset {self.opset}, and nnkit reads opsets {span}")
        schema = rules.schema_of(node.op, self.opset)
        if schema is None:
            summary = f"needs opset {since}, and the model imports opset {self.opset}"
            raise RuleError("opset", summary, hint=f"export the model with opset {since} or later")
        if schema.version > CORE_OPSET:
            raise NotSupported(f"changed in opset {schema.version}, which nnkit does not know yet")
        return schema

    def _guess_opset(self) -> int:
        """The newest opset of the file's IR version that all nodes fit, or else the nearest."""

        def fits(node: Node, opset: int) -> bool:
            if (schema := rules.schema_of(node.op, opset)) is None:
                return False
            try:
                rules.check_node(node, schema)
            except RuleError:
                return False
            return True

        nodes = [n for n in self.model.graph.walk() if not n.domain and rules.first_opset(n.op)]
        of_its_time = [row[2] for row in onnx.helper.VERSION_TABLE if row[1] == self.model.version]
        newest = min(max([*of_its_time, OLDEST_OPSET]) if of_its_time else CORE_OPSET, CORE_OPSET)
        order = [*range(newest, OLDEST_OPSET - 1, -1), *range(newest + 1, CORE_OPSET + 1)]
        opset = next((n for n in order if all(fits(node, n) for node in nodes)), newest)
        if nodes:
            message = f"the model does not say which opset it uses; nnkit assumes {opset}"
            hint = "add an opset_import: other runtimes refuse a model without one"
            self.faults.append(Fault("missing-opset", message, hint, "warning"))
        return opset


def special(*names: str) -> Callable[[Special], Special]:
    def register(function: Special) -> Special:
        SPECIAL.update(dict.fromkeys(names, function))
        return function

    return register


def named_type(code: int) -> DType:
    if (dtype := dtype_of(code)) is None:
        raise RuleError("attribute", f"names the element type {code}, which ONNX does not define")
    return dtype


@special("Constant")
def _constant(e: OnnxLowering, node: Node, attrs: dict[str, Any]) -> Tensor:
    if len(attrs) != 1:
        raise RuleError("attribute", f"has {count(len(attrs), 'value')} and takes one")
    ((name, value),) = attrs.items()
    if isinstance(value, Tensor):
        return value
    return Tensor.of(value, FLOAT32 if "float" in name else INT64 if "int" in name else STRING)


@special("ConstantOfShape")
def _constant_of_shape(e: OnnxLowering, node: Node, attrs: dict[str, Any]) -> list[Tensor]:
    return e.direct(node, {name: value.data for name, value in attrs.items()})


@special("Cast")
def _cast(e: OnnxLowering, node: Node, attrs: dict[str, Any]) -> list[Tensor]:
    return e.direct(node, {**attrs, "to": named_type(attrs["to"])})


@special("Clip", "Pad")
def _float_attributes(e: OnnxLowering, node: Node, attrs: dict[str, Any]) -> Tensor:
    """Before opset 11 the bounds and the fill value are float32, whatever the data's type."""
    x, *others = attributes_to_operands(node.op, node.inputs, attrs)
    if e.opset < 11:
        others = [e.op("CastLike", v, x) if v and v.type == FLOAT32 else v for v in others]
    return e.op(node.op, x, *others, **attrs)


@special("Softmax", "LogSoftmax")
def _softmax(e: OnnxLowering, node: Node, attrs: dict[str, Any]) -> Tensor | list[Tensor]:
    """Before opset 13 all the axes from `axis` on count as one."""
    if e.opset >= 13 or attrs.get("axis") == -1:
        return e.direct(node, attrs)
    (x,) = node.inputs
    rows = e.op(node.op, e.op("Flatten", x, axis=attrs.get("axis", 1)))
    return e.op("Reshape", rows, e.op("Shape", x), allowzero=1)


@special("Split")
def _split(e: OnnxLowering, node: Node, attrs: dict[str, Any]) -> list[Tensor]:
    return e.direct(node, {"num_outputs": len(node.outputs), "even": int(e.opset < 18), **attrs})


@special("Resize", "Upsample")
def _resize(e: OnnxLowering, node: Node, attrs: dict[str, Any]) -> Tensor | list[Tensor]:
    if node.op == "Resize" and e.opset >= 11:
        return e.direct(node, attrs)
    scales = Tensor.of(attrs["scales"], FLOAT32) if "scales" in attrs else node.inputs[1]
    mode = attrs.get("mode", "nearest").replace("bilinear", "linear")
    old_style = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "by_direction"}
    return e.op("Resize", node.inputs[0], None, scales, mode=mode, **old_style)


@special("BatchNormalization")
def _batch_normalization(e: OnnxLowering, node: Node, attrs: dict[str, Any]) -> list[Tensor]:
    if e.opset < 14 and len(node.outputs) > 3:
        raise NotSupported("is not supported with the saved statistics of training")
    return e.direct(node, {"training_mode": int(e.opset < 14 and len(node.outputs) > 1), **attrs})


@special("Dropout")
def _dropout(e: OnnxLowering, node: Node, attrs: dict[str, Any]) -> list[Tensor]:
    x, _, training = (*node.inputs, None, None)[:3]
    assert x is not None
    if training is not None:
        x = e.op("RequireFalse", x, training, what="training_mode")
    mask = Tensor.of(True) if e.opset >= 10 else e.op("CastLike", Tensor.of(1.0), x)
    return [x, e.op("Expand", mask, e.op("Shape", x))] if len(node.outputs) > 1 else [x]


@special("If")
def _if(e: OnnxLowering, node: Node, attrs: dict[str, Any]) -> list[Tensor]:
    for name, branch in attrs.items():
        if branch.inputs or len(branch.outputs) != len(node.outputs):
            found = (
                f"{count(len(branch.inputs), 'input')} and {count(len(branch.outputs), 'output')}"
            )
            detail = f"{quote(name)} has {found}; it must have none and {len(node.outputs)}"
            raise RuleError("subgraph", "has a branch that does not fit it", detail)
    branches = {name: e.graph(branch) for name, branch in attrs.items()}
    return e.emit("If", [*node.inputs, *close_over(branches.values())], branches, len(node.outputs))
