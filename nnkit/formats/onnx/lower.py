"""Lower ONNX of any opset from 7 to the core vocabulary, which is ONNX at `CORE_OPSET`.

Most operators go across as they are. `SPECIAL` holds those whose form or meaning has changed.
"""

from collections.abc import Sequence
from typing import Any

import onnx

from nnkit.formats.lowering import Lowering
from nnkit.formats.onnx import rules
from nnkit.formats.onnx.table import SPECIAL
from nnkit.formats.onnx.upgrade import attributes_to_operands
from nnkit.graph.model import Model, Node
from nnkit.graph.tensor import Tensor
from nnkit.ops import CORE_OPSET, OPERATORS
from nnkit.support.errors import Fault, NotSupported, RuleError
from nnkit.support.modules import import_all

OLDEST_OPSET = 7

import_all("nnkit.formats.onnx.operators")


class OnnxLowering(Lowering):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.opset = model.opsets.get("") or self._guess_opset()

    def spell(self, node: Node) -> Tensor | Sequence[Tensor]:
        if self._is_extension(node):
            return SPECIAL[node.kind](self, node, dict(node.attrs))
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
        if not self._is_extension(node):
            rules.check_types(node, self._schema(node), types)

    def _is_extension(self, node: Node) -> bool:
        """Whether nnkit knows the operator although the standard does not."""
        return node.kind in SPECIAL and (bool(node.domain) or rules.first_opset(node.op) is None)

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
