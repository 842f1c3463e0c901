"""Import ONNX of any opset from 7 to core operators, which is ONNX at `CORE_OPSET`.

Most operators go across as they are. `SPECIAL` holds those whose form or meaning has changed. An
operator that is neither is replaced by its function body, if it has one.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import onnx

from nnkit.formats.custom_ops import definition_of
from nnkit.formats.importer import Importer
from nnkit.formats.inlining import ONCE_INLINED
from nnkit.formats.onnx import checks
from nnkit.formats.onnx.importer import functions
from nnkit.formats.onnx.importer.registry import EXPERIMENTAL, SPECIAL
from nnkit.formats.onnx.opset_upgrade import attributes_to_operands
from nnkit.formats.onnx.read import opsets_of, read_call
from nnkit.graph.model import Model, Node
from nnkit.graph.tensor import Tensor
from nnkit.ops import CORE_OPSET, OPERATORS
from nnkit.ops.core.signature import check_count
from nnkit.support.errors import Fault, NotSupported, RuleError
from nnkit.support.limits import check_operators
from nnkit.support.text import quote, series

OLDEST_OPSET = 7


def _is_outdated(op: str, opset: int) -> bool:
    """Whether the opset is too old. One before the oldest will do if the operator is unchanged."""
    if opset >= OLDEST_OPSET:
        return False
    then, later = checks.schema_of(op, max(opset, 0)), checks.schema_of(op, OLDEST_OPSET)
    return then is None or later is None or then.version != later.version


class OnnxImporter(Importer):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.opsets = {**model.opsets, "": model.opsets.get("") or self._guess_opset()}
        self._schemas: dict[Node, checks.Schema] = {}
        self._schemas_by_kind: dict[tuple[str, str, int | None], checks.Schema] = {}
        self._calls: list[Node] = []  # those whose bodies are being imported
        self._inlined = 0
        if model.functions:
            functions.check_inlining(model)

    @property
    def opset(self) -> int:
        """The default domain's opset, in the graph or function that is being imported."""
        return self.opsets[""]

    def translate(self, node: Node) -> Tensor | Sequence[Tensor]:
        if op := definition_of(self.model, node):
            from nnkit.formats.custom_importer import import_custom

            return import_custom(self, node, op, node.attrs)
        since = None if node.domain else checks.first_opset(node.op)
        if since is None and node.callee in self.model.functions:
            return self._call_local(node)
        if node.origin and (node.domain, node.op) == (functions.APPLY_DOMAIN, functions.APPLY):
            return self._apply(node)
        attrs = dict(node.attrs)
        if attrs.get("auto_pad") == "":  # some exporters write that for the default
            del attrs["auto_pad"]
        if since is None and node.kind in SPECIAL:  # it checks itself, having no schema
            return SPECIAL[node.kind](self, node, attrs)
        if since is not None and self.opset < since and EXPERIMENTAL + node.op in SPECIAL:
            return SPECIAL[EXPERIMENTAL + node.op](self, node, attrs)
        key = node.domain, node.op, self.opsets.get(node.domain)
        if key not in self._schemas_by_kind:
            self._schemas_by_kind[key] = self._schema(node)
        self.check(node, self._schemas_by_kind[key])
        if node.kind in SPECIAL:
            return SPECIAL[node.kind](self, node, attrs)
        if node.kind in OPERATORS:
            return self.emit_same(node, attrs)
        return self.standard_body(node)

    def check(self, node: Node, schema: checks.Schema) -> None:
        """Hold a node to its schema: its operands and attributes now, and its types later."""
        self._schemas[node], node.roles = schema, schema.roles
        checks.check_node(node, schema)

    def emit_same(self, node: Node, attrs: dict[str, Any]) -> list[Tensor]:
        """Emit the core operator of the same name."""
        inputs = attributes_to_operands(node.op, node.inputs, attrs)
        return self.emit(node.op, inputs, attrs, len(node.outputs))

    def standard_body(self, node: Node) -> list[Tensor]:
        """Emit the function body that the standard gives for the operator."""
        opset = min(self.opsets[node.domain], CORE_OPSET)
        if not functions.has_body(node.op, opset, node.domain):
            raise NotSupported("is not supported")
        typed = functions.needs_types(node, opset)
        operands = [x and self.inferred(x) for x in node.inputs] if typed else []
        return self._call(node, functions.standard_body(node, opset, operands), node.source)

    def check_types(self, node: Node, types: dict[Tensor, Tensor]) -> None:
        if node in self._schemas:
            checks.check_types(node, self._schemas[node], types)

    def _call_local(self, node: Node) -> list[Tensor]:
        function = self.model.functions[node.callee]
        check_count(len(node.inputs), 0, len(function.input), "input")
        check_count(len(node.outputs), 0, len(function.output), "output")
        if node.callee in (call.callee for call in self._calls):
            detail = f"the calls are {series(quote(call.op) for call in (*self._calls, node))}"
            raise RuleError("cycle", "is a function that calls itself", detail)
        known = {*function.attribute, *(default.name for default in function.attribute_proto)}
        for name in sorted(node.attrs.keys() - known):
            self.warn(
                node, "attribute", f"has the attribute {quote(name)}, which its function lacks"
            )
        return self._call(node, function, None)

    def _call(self, node: Node, function: onnx.FunctionProto, origin: Node | None) -> list[Tensor]:
        """Inline a body. Its nodes speak for `origin`, or for themselves if the file has them."""
        label = f"function {quote(node.op)} at operator {node.index}"
        label += f" of {node.scope}" if node.scope else ""
        body = read_call(function, node, label, self.model.path, self.faults)
        functions.check_wiring(body, node.reads())
        passed = {inner for graph in node.subgraphs for inner in graph.walk()}
        for inner in body.walk():
            self._inlined += 1
            inner.origin = inner.origin if inner in passed else origin
        check_operators(self._inlined, ONCE_INLINED)  # a graph that is passed in can multiply too
        outer, self.opsets = self.opsets, self.opsets | opsets_of(function.opset_import)
        self._calls.append(node)
        self.nodes += self.graph(body).nodes
        self._calls.pop()
        self.opsets, results = outer, iter(body.outputs)
        unwanted = partial(self.op, "Opaque", reason="", count=1)
        return [self.op("Identity", next(results)) if y.name else unwanted() for y in node.outputs]

    def _apply(self, node: Node) -> list[Tensor]:
        """Inline a subgraph of the model within a standard body, at the model's own opsets."""
        inner, self.opsets = self.opsets, self.opsets | self.model.opsets
        graph = self.graph(node.attrs["body"], node.inputs)
        self.opsets = inner
        return self.inline(graph, node.operands)

    def _schema(self, node: Node) -> checks.Schema:
        version = min(max(self.opsets.get(node.domain, 0), 0), CORE_OPSET)
        if node.domain and functions.has_body(node.op, version, node.domain):
            found = checks.schema_of(node.op, version, node.domain)
            assert found is not None
            return found
        if node.domain or (since := checks.first_opset(node.op)) is None:
            raise NotSupported("is not an operator that nnkit knows")
        if self.opset > onnx.defs.onnx_opset_version() or _is_outdated(node.op, self.opset):
            span = f"{OLDEST_OPSET} to {min(CORE_OPSET, onnx.defs.onnx_opset_version())}"
            raise NotSupported(f"is of opset {self.opset}, and nnkit reads opsets {span}")
        early = node.op == "LayerNormalization"  # onnxruntime's optimiser writes it at any opset
        schema = checks.schema_of(node.op, max(self.opset, since) if early else self.opset)
        if schema is None:
            summary = f"needs opset {since}, and the model imports opset {self.opset}"
            raise RuleError("opset", summary, hint=f"export the model with opset {since} or later")
        if schema.version > CORE_OPSET:
            raise NotSupported(f"changed in opset {schema.version}, which nnkit does not know yet")
        return schema

    def _guess_opset(self) -> int:
        """The newest opset of the file's IR version that all nodes fit, or else the nearest."""

        def fits(node: Node, opset: int) -> bool:
            if (schema := checks.schema_of(node.op, opset)) is None:
                return False
            try:
                checks.check_node(node, schema)
            except RuleError:
                return False
            return True

        nodes = [n for n in self.model.graph.walk() if not n.domain and checks.first_opset(n.op)]
        of_its_time = [row[2] for row in onnx.helper.VERSION_TABLE if row[1] == self.model.version]
        newest = min(max([*of_its_time, OLDEST_OPSET]) if of_its_time else CORE_OPSET, CORE_OPSET)
        order = [*range(newest, OLDEST_OPSET - 1, -1), *range(newest + 1, CORE_OPSET + 1)]
        opset = next((n for n in order if all(fits(node, n) for node in nodes)), newest)
        if nodes:
            message = f"the model does not say which opset it uses; nnkit assumes {opset}"
            hint = "add an opset_import: other runtimes refuse a model without one"
            self.faults.append(Fault("missing-opset", message, hint, "warning"))
        return opset
