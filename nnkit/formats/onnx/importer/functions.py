"""Operators that are defined by a body: the model's own functions, and many standard operators."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import onnx
from onnx import AttributeProto, FunctionProto, helper

from nnkit.formats.importer import topological_order
from nnkit.formats.inlining import ONCE_INLINED, inlined_size
from nnkit.formats.onnx.tensors import text
from nnkit.graph.model import Graph, Model, Node
from nnkit.graph.tensor import Tensor
from nnkit.support.errors import NotSupported, RuleError
from nnkit.support.limits import check_operators, check_unpacking
from nnkit.support.text import quote

# Within a standard body, this operator applies a subgraph of the node that is being imported.
APPLY_DOMAIN, APPLY = "nnkit", "Apply"


def check_inlining(model: Model) -> None:
    """Refuse functions that multiply past the limits, before any is inlined."""

    def nodes_in(protos: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
        for node in protos:
            yield node
            for attribute in node.attribute:
                yield from nodes_in(attribute.g.node)

    bodies = {key: [*nodes_in(function.node)] for key, function in model.functions.items()}
    calls: dict[Any, list[Any]] = {
        key: [(text(node.domain), text(node.op_type), text(node.overload)) for node in nodes]
        for key, nodes in bodies.items()
    }
    calls[None] = [node.callee for node in model.graph.walk()]

    def total(sizes: Mapping[Any, int]) -> int:
        return inlined_size(None, lambda key: sizes.get(key, 0), callees)

    def callees(key: Any) -> Iterator[Any]:
        return filter(bodies.__contains__, calls[key])

    check_operators(total({key: len(nodes) for key, nodes in calls.items()}), ONCE_INLINED)
    stored = {key: function.ByteSize() for key, function in model.functions.items()}
    check_unpacking(sum(stored.values()), total(stored), "the model's functions")


def has_body(op: str, opset: int, domain: str) -> bool:
    if not onnx.defs.has(op, opset, domain):
        return False
    schema: Any = onnx.defs.get_schema(op, opset, domain)
    return bool(schema.all_function_opset_versions)


def needs_types(node: Node, opset: int) -> bool:
    schema: Any = onnx.defs.get_schema(node.op, opset, node.domain)
    return bool(schema.has_context_dependent_function)


def standard_body(node: Node, opset: int, operands: Sequence[Tensor | None]) -> FunctionProto:
    """The body that the standard gives, with its defaults. `operands` are as far as inferred."""
    schema: Any = onnx.defs.get_schema(node.op, opset, node.domain)
    versions = schema.all_function_opset_versions
    version = max((n for n in versions if n <= opset), default=min(versions))
    if version in schema.function_opset_versions:
        body = schema.get_function_with_opset_version(version)
    elif any(x is not None and x.dtype is None for x in operands):
        raise NotSupported("is not supported on inputs whose types are not known")
    else:
        call = _as_proto(node, schema).SerializeToString()
        types = [_type_proto(x).SerializeToString() for x in operands]
        try:
            body = schema.get_context_dependent_function_with_opset_version(version, call, types)
        except Exception:  # onnx's builders raise whatever their C++ code does
            body = b""
    function = FunctionProto.FromString(body)
    if not function.node:
        raise NotSupported("is not supported with these types, shapes and attributes")
    defaults = (attribute.default_value for attribute in schema.attributes.values())
    function.attribute_proto.extend(default for default in defaults if default.name)
    return function


def _type_proto(tensor: Tensor | None) -> onnx.TypeProto:
    if tensor is None or tensor.dtype is None:
        return onnx.TypeProto()
    sizes = [n if isinstance(n, int) and n < 2**63 else None for n in tensor.shape or ()]
    code = helper.np_dtype_to_tensor_dtype(tensor.dtype)
    return helper.make_tensor_type_proto(code, None if tensor.shape is None else sizes)


def _as_proto(node: Node, schema: Any) -> onnx.NodeProto:
    inputs = [f"x{n}" if x else "" for n, x in enumerate(node.inputs)]
    outputs = [f"y{n}" if y.name else "" for n, y in enumerate(node.outputs)]
    proto = helper.make_node(node.op, inputs, outputs, domain=node.domain)
    for name, value in node.attrs.items():
        if isinstance(value, Graph):
            value = _stand_in_graph(name, value)
        elif isinstance(value, Tensor):
            value = onnx.numpy_helper.from_array(value.data)
        kind: Any = int(schema.attributes[name].type)
        proto.attribute.append(helper.make_attribute(name, value, attr_type=kind))
    return proto


def _stand_in_graph(name: str, graph: Graph) -> onnx.GraphProto:
    """A graph of the same types, whose one node applies the attribute `name`."""

    def infos(role: str, tensors: list[Tensor]) -> list[onnx.ValueInfoProto]:
        typed = enumerate(map(_type_proto, tensors))
        return [helper.make_value_info(f"{name} {role} {n}", found) for n, found in typed]

    inputs, outputs = infos("input", graph.inputs), infos("output", graph.outputs)
    names = [x.name for x in inputs], [y.name for y in outputs]
    apply = helper.make_node(APPLY, *names, domain=APPLY_DOMAIN)
    apply.attribute.add(name="body", ref_attr_name=name, type=AttributeProto.GRAPH)
    return helper.make_graph([apply], name, inputs, outputs)


def check_wiring(graph: Graph, visible: Iterable[Tensor]) -> None:
    """Check that within a function every tensor has one source, and none depends on itself."""
    known = {*visible, *graph.inputs}

    def require(tensors: Iterable[Tensor]) -> None:
        for x in tensors:
            if x not in known and x.constant is None and not x.damaged:
                detail = f"it reads {quote(x.name)}, which nothing provides before then"
                raise RuleError("dangling", "calls a function that is not well formed", detail)

    for node in topological_order(graph.nodes):
        require(node.operands)
        for subgraph in node.subgraphs:
            check_wiring(subgraph, known)
        for y in node.outputs:
            if y in known:
                summary = "calls a function that is not well formed"
                raise RuleError("duplicate-producer", summary, f"it writes {quote(y.name)} twice")
            known.add(y)
    require(graph.outputs)
