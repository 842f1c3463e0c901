"""The operators that onnxruntime puts in the place of a function."""

from typing import Any

import onnx
import onnx.inliner
from onnx import helper

from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor

_CALLER_DOMAIN = "body"


def function_body(node: Node, opset: int) -> list[Node] | None:
    """The body's operators with their element types, or None if the runtime has no body for it."""
    if node.domain or not node.op.isidentifier() or not onnx.defs.has(node.op, opset):
        return None
    schema: Any = onnx.defs.get_schema(node.op, opset)
    if not (schema.has_function or schema.has_context_dependent_function):
        return None
    if node.subgraphs or any(x.dtype is None for x in node.operands):
        return []  # a subgraph's operators are checked where they stand
    call, inputs = _call(node, schema)
    if (function := _function(schema, call, inputs, opset)) is None:
        return None
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid(_CALLER_DOMAIN, 1)]
    call.domain = function.domain = _CALLER_DOMAIN
    function.name = call.op_type
    del function.opset_import[:]
    function.opset_import.append(opsets[0])
    graph = helper.make_graph([call], "call", [x for x in inputs if x.name], [])
    model = helper.make_model(graph, opset_imports=opsets, functions=[function])
    try:
        typed = onnx.shape_inference.infer_shapes(onnx.inliner.inline_local_functions(model))
    except (RuntimeError, onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        return []  # the node is of a later opset, or invalid, which others report
    return _nodes(typed.graph, {})


def changed_operator(function: onnx.FunctionProto, opset: int) -> str | None:
    """An operator of a model's own function that has another version at the model's opset."""

    def version(op: str, at: int) -> int | None:
        at = min(max(at, 0), onnx.defs.onnx_opset_version())
        return onnx.defs.get_schema(op, at).since_version if onnx.defs.has(op, at) else None

    own = next((x.version for x in function.opset_import if x.domain in ("", "ai.onnx")), opset)
    ops = (n.op_type for n in function.node if not n.domain and isinstance(n.op_type, str))
    return next((op for op in ops if version(op, own) != version(op, opset)), None)


def _sizes(x: Tensor) -> list[int | None] | None:
    return None if x.shape is None else [n if isinstance(n, int) else None for n in x.shape]


def _call(node: Node, schema: Any) -> tuple[onnx.NodeProto, list[onnx.ValueInfoProto]]:
    inputs = [
        helper.make_tensor_value_info(f"x{i}", helper.np_dtype_to_tensor_dtype(x.type), _sizes(x))
        if x
        else onnx.ValueInfoProto()
        for i, x in enumerate(node.inputs)
    ]
    outputs = [f"y{i}" for i in range(len(node.outputs))]
    call = helper.make_node(node.op, [x.name for x in inputs], outputs)
    for name, attribute in schema.attributes.items():
        if isinstance(value := node.attrs.get(name), int | float | str | tuple):
            kind = int(attribute.type)
            call.attribute.append(helper.make_attribute(name, value, attr_type=kind))
        elif attribute.default_value.name:
            call.attribute.append(attribute.default_value)
    return call, inputs


def _function(
    schema: Any, call: onnx.NodeProto, inputs: list[onnx.ValueInfoProto], opset: int
) -> onnx.FunctionProto | None:
    """The body for this call. A fixed one lapses once an operator in it has a newer version."""
    if schema.has_context_dependent_function:
        types = [x.type.SerializeToString() for x in inputs]
        try:
            stored = schema.get_context_dependent_function_with_opset_version(
                opset, call.SerializeToString(), types
            )
        except (ValueError, IndexError, RuntimeError):  # it has none for this opset or these types
            return None
        return onnx.FunctionProto.FromString(stored) if stored else None
    written_for = max((n for n in schema.function_opset_versions if n <= opset), default=None)
    if written_for is None:
        return None
    function = onnx.FunctionProto.FromString(schema.get_function_with_opset_version(written_for))
    versions = (onnx.defs.get_schema(inner.op_type, opset).since_version for inner in function.node)
    return function if max(versions) <= written_for else None


def _nodes(graph: onnx.GraphProto, outer: dict[str, Tensor]) -> list[Node]:
    """The graph's nodes and those of its subgraphs, with the attributes that are plain values."""
    tensors = outer | {
        x.name: Tensor(x.name, helper.tensor_dtype_to_np_dtype(x.type.tensor_type.elem_type))
        for x in (*graph.input, *graph.value_info, *graph.output)
        if x.type.tensor_type.elem_type
    }
    nodes = []
    for inner in graph.node:
        inputs = [tensors.get(name, Tensor()) if name else None for name in inner.input]
        outputs = [tensors.get(name, Tensor()) for name in inner.output]
        values = {a.name: helper.get_attribute_value(a) for a in inner.attribute}
        attrs = {name: value for name, value in values.items() if isinstance(value, int | float)}
        nodes.append(Node(inner.op_type, inputs, outputs, attrs))
        for subgraph in values.values():
            nodes += _nodes(subgraph, tensors) if isinstance(subgraph, onnx.GraphProto) else []
    return nodes
