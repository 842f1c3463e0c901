"""Read an ONNX model into the common graph, as the file has it."""

from collections import ChainMap
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import onnx
from onnx import AttributeProto

from nnkit.formats.onnx.checks import ML_DOMAIN
from nnkit.formats.onnx.parse import parse
from nnkit.formats.onnx.tensors import ConstantReader, declare, text
from nnkit.graph.dims import shapes_differ
from nnkit.graph.model import Graph, Model, Node
from nnkit.graph.tensor import Advisory, Tensor
from nnkit.support.errors import Fault, RuleError
from nnkit.support.limits import check_operators
from nnkit.support.text import quote

Scope = ChainMap[str, Tensor | None]  # None: an operand that a function's caller leaves out

_ABOUT = ("doc_string", "domain", "model_version")
_FIRST_IR_WITH_DEFAULTS = 4  # before it, every initializer had to be listed as an input
_VALUE_INFO = Advisory()  # exporters leave there the sizes of an example, or of an earlier graph


@dataclass(eq=False, repr=False, kw_only=True)
class OnnxModel(Model):
    """A model with what a writer needs of its file, and the common graph has no place for."""

    data: memoryview  # the file
    about: dict[str, Any]  # the ModelProto's fields that describe it to people


def read_onnx(data: memoryview, name: str, path: Path | None) -> Model:
    proto, lifted = parse(data, name)
    reader = _Reader(path, [])
    graph = reader.graph(proto.graph, ChainMap(), "", lifted)
    has_defaults = proto.ir_version >= _FIRST_IR_WITH_DEFAULTS
    return OnnxModel(
        "onnx",
        [graph],
        proto.ir_version,
        opsets_of(proto.opset_import),
        f"{text(proto.producer_name)} {text(proto.producer_version)}".strip(),
        {text(entry.key): text(entry.value) for entry in proto.metadata_props},
        faults=reader.faults,
        functions=reader.functions(proto.functions),
        defaults=_defaults(proto.graph, graph) if has_defaults else {},
        data=data,
        about={name: getattr(proto, name) for name in _ABOUT if proto.HasField(name)},
    )


def _defaults(proto: onnx.GraphProto, graph: Graph) -> dict[Tensor, Tensor]:
    """The inputs that an initializer gives a default, as declared, each with that constant."""
    constants = {x.name: x for x in graph.tensors if x.constant is not None}
    found = {}
    for value in proto.input:
        if constant := constants.pop(text(value.name), None):
            declare(x := Tensor(constant.name), value.type)
            is_sound = x.kind == "tensor" and x.dtype is not None and not _is_stale(x, constant)
            found[x if is_sound else constant.retyped()] = constant
    return found


def _is_stale(declared: Tensor, constant: Tensor) -> bool:
    """Whether a declaration contradicts the constant that it is about."""
    return (declared.dtype is not None and declared.dtype != constant.type) or (
        declared.shape is not None and shapes_differ(declared.shape, constant.dims)
    )


def read_call(
    function: onnx.FunctionProto, call: Node, label: str, path: Path | None, faults: list[Fault]
) -> Graph:
    """The function's body with new tensors, on the operands and attributes of this call."""
    reader, scope = _Reader(path, faults), Scope()
    for default in function.attribute_proto:
        if text(default.name) not in call.attrs:
            reader.arguments[text(default.name)] = reader.attribute(default, call, scope)
    reader.arguments.update(call.attrs)
    names = [text(name) for name in function.input]
    scope.update(zip(names, [*call.inputs, *[None] * len(names)], strict=False))
    for name in (text(name) for node in function.node for name in node.output if name):
        scope[name] = scope.get(name) or Tensor(name)
    nodes = [reader.node(node, index, scope, label) for index, node in enumerate(function.node)]
    wanted = [text(name) for name, y in zip(function.output, call.outputs, strict=False) if y.name]
    return Graph([], [_find(scope, name) for name in wanted], nodes)


def opsets_of(entries: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in entries}


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else text(name)


class _Reader:
    def __init__(self, path: Path | None, faults: list[Fault]) -> None:
        self.faults, self.constants = faults, ConstantReader(path, faults)
        self.arguments: dict[str, Any] = {}  # what a function's attribute references stand for
        self.operators = 0

    def functions(self, protos: Iterable[onnx.FunctionProto]) -> dict[tuple[str, str, str], Any]:
        found: dict[tuple[str, str, str], Any] = {}
        for proto in protos:
            key = _domain(proto.domain), text(proto.name), text(proto.overload)
            if found.setdefault(key, proto) != proto:
                message = f"function {quote(key[1])} is defined twice"
                self.faults.append(Fault("duplicate-producer", message, "remove one"))
        return found

    def graph(
        self, proto: onnx.GraphProto, outer: Scope, label: str, lifted: dict[int, memoryview]
    ) -> Graph:
        self.operators += len(proto.node)
        check_operators(self.operators)
        own: dict[str, Any] = {}
        scope, graph = outer.new_child(own), Graph(name=text(proto.name))
        weights = [
            *(
                self.constants.read(w, text(w.name), lifted.get(i))
                for i, w in enumerate(proto.initializer)
            ),
            *(self.constants.read_sparse(w, text(w.values.name)) for w in proto.sparse_initializer),
        ]
        for weight in weights:
            if own.setdefault(weight.name, weight) is not weight:
                error = RuleError("duplicate-producer", "is defined twice", hint="remove one")
                self.faults.append(weight.fault("constant", error))
        stored = set(own)
        for value in proto.input:
            if (name := text(value.name)) not in stored:  # else a constant that is also listed
                graph.inputs.append(own.setdefault(name, Tensor(name)))
        for name in (text(name) for node in proto.node for name in node.output[:] if name):
            own.setdefault(name, Tensor(name))
        for value in (*proto.value_info, *proto.output, *proto.input):
            self._declare(own.get(text(value.name)), value, stored)
        graph.nodes = [self.node(node, i, scope, label) for i, node in enumerate(proto.node)]
        graph.outputs = [_find(scope, text(value.name)) for value in proto.output]
        graph.tensors = list(own.values())
        # The exporters of classical models declare their outputs' shapes by guesswork.
        is_classical = any(node.domain == ML_DOMAIN for node in graph.nodes)
        promised = () if label or is_classical else graph.outputs
        for y in graph.producers().keys() - promised:
            y.advisory = _VALUE_INFO
        return graph

    def _declare(self, tensor: Tensor | None, value: onnx.ValueInfoProto, stored: set[str]) -> None:
        if tensor is None or tensor.damaged or not value.type.WhichOneof("value"):
            return
        if tensor.name not in stored:
            declare(tensor, value.type)
            return
        declare(said := Tensor(), value.type)
        if _is_stale(said, tensor):
            error = RuleError("stale-declaration", f"is also declared as {said.type_text}")
            self.faults.append(tensor.fault("constant", error, "warning"))

    def node(self, proto: onnx.NodeProto, index: int, scope: Scope, label: str) -> Node:
        # A slice of a repeated field is quicker to loop over than the field itself.
        outputs = [_find(scope, text(name)) if name else Tensor() for name in proto.output[:]]
        while outputs and not outputs[-1].name:
            outputs.pop()
        inputs = [_operand(scope, text(name)) for name in proto.input[:]]
        op, domain = text(proto.op_type), _domain(proto.domain)
        node = Node(op, inputs, outputs, {}, text(proto.name), domain, index, label)
        node.overload = text(proto.overload)
        for attribute in proto.attribute or ():
            if not (reference := text(attribute.ref_attr_name)):
                node.attrs[text(attribute.name)] = self.attribute(attribute, node, scope)
            elif reference in self.arguments:
                node.attrs[text(attribute.name)] = self.arguments[reference]
        return node

    def attribute(self, proto: AttributeProto, node: Node, scope: Scope) -> Any:
        """A number, a string, a Tensor, a Graph or a tuple of such. None if it holds nothing."""
        output = node.outputs[0].name if node.outputs else node.name

        def convert(value: Any) -> Any:
            if isinstance(value, onnx.GraphProto):
                return self.graph(value, scope, f"{text(proto.name)} of {quote(output)}", {})
            if isinstance(value, onnx.TypeProto):
                declare(declared := Tensor(), value)
                return declared
            if isinstance(value, onnx.TensorProto):
                value = self.constants.read(value, output)
            elif isinstance(value, onnx.SparseTensorProto):
                value = self.constants.read_sparse(value, output)
            node.damaged |= isinstance(value, Tensor) and value.damaged
            return text(value) if isinstance(value, bytes) else value

        # Files of the first IR version do not say which field an attribute uses.
        present = (field.name for field, _ in proto.ListFields() if field.name in _FIELDS.values())
        field = _FIELDS.get(proto.type) or next(present, None)
        if field is None:
            return None
        value = getattr(proto, field)
        if field in ("ints", "floats"):  # those of a tree ensemble have millions of items
            return tuple(value[:])
        if field == "strings":
            return tuple(map(cache(text), value[:]))
        return (
            tuple(map(convert, value)) if field.endswith("s") and field != "s" else convert(value)
        )


_FIELDS: dict[int, str] = {
    AttributeProto.FLOAT: "f",
    AttributeProto.INT: "i",
    AttributeProto.STRING: "s",
    AttributeProto.TENSOR: "t",
    AttributeProto.GRAPH: "g",
    AttributeProto.SPARSE_TENSOR: "sparse_tensor",
    AttributeProto.TYPE_PROTO: "tp",
    AttributeProto.FLOATS: "floats",
    AttributeProto.INTS: "ints",
    AttributeProto.STRINGS: "strings",
    AttributeProto.TENSORS: "tensors",
    AttributeProto.GRAPHS: "graphs",
    AttributeProto.SPARSE_TENSORS: "sparse_tensors",
    AttributeProto.TYPE_PROTOS: "type_protos",
}


def _operand(scope: Scope, name: str) -> Tensor | None:
    return _look_up(scope, name) if name else None


def _find(scope: Scope, name: str) -> Tensor:
    return _look_up(scope, name) or Tensor(name)


def _look_up(scope: Scope, name: str) -> Tensor | None:
    """Find a tensor by name. An undefined name gets one too, which validation finds dangling."""
    for tensors in scope.maps:  # several times quicker than ChainMap's own search
        if name in tensors:
            return tensors[name]
    return scope.setdefault(name, Tensor(name))
