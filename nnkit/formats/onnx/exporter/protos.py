"""Write a graph of ONNX's operators as a GraphProto, in which every name is unique."""

from collections import Counter
from typing import Any

import numpy as np
import onnx

from nnkit.formats.onnx.checks import schema_of
from nnkit.formats.onnx.exporter.files import Weights, raw_bytes
from nnkit.graph.dims import Symbolic
from nnkit.graph.dtypes import STRING, DType
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import MAPS, Tensor

MAX_SHARED = 256  # the elements of a nameless constant that is stored once for all its equals


class _Names:
    def __init__(self) -> None:
        self.taken: set[str] = set()
        self.counts: Counter[str] = Counter()

    def unique(self, wanted: str) -> str:
        name = wanted = wanted.encode(errors="backslashreplace").decode()
        while name in self.taken:
            self.counts[wanted] += 1
            name = f"{wanted}_{self.counts[wanted]}"
        self.taken.add(name)
        return name


class ProtoWriter:
    """Writes one graph. Constants become initializers of the main graph, which all can read."""

    def __init__(self, graph: Graph, opset: int, proto: onnx.GraphProto) -> None:
        self.graph, self.opset, self.proto = graph, opset, proto
        self.tensor_names, self.node_names = _Names(), _Names()
        self.names: dict[object, str] = {}  # by `_key`
        self.stored: set[str] = set()
        self.weights: Weights = []

    def write(self) -> Weights:
        """Fill the proto in, but for the contents of the weights, which are returned."""
        graph = self.graph
        inner = [x for node in graph.walk() for x in (*node.outputs, *node.operands)]
        for x in (*graph.inputs, *graph.outputs, *inner):
            if x.name and x.name not in self.tensor_names.taken:
                self._name(x, x.name)
        for role, tensors in (("input", graph.inputs), ("output", graph.outputs)):
            for position, x in enumerate(tensors):
                self._name(x, f"{role}_{position}")
        self._graph(graph, self.proto, "main")
        return self.weights

    def _name(self, x: Tensor, fallback: str) -> str:
        if (key := _key(x)) not in self.names:
            self.names[key] = self.tensor_names.unique(x.name or fallback)
        return self.names[key]

    def _graph(self, graph: Graph, proto: onnx.GraphProto, label: str) -> None:
        proto.name = graph.name or label
        for x in graph.inputs:
            declare(proto.input.add(name=self._name(x, f"{label}/input")).type, x)
        for node in graph.nodes:
            self._node(node, proto.node.add(op_type=node.op))
        for y in graph.outputs:
            declare(proto.output.add(name=self._name(y, f"{label}/output")).type, y)

    def _node(self, node: Node, proto: onnx.NodeProto) -> None:
        stem = next((y.name for y in node.source.outputs if y.name), "")
        label = f"{stem}/{node.op}" if stem else node.op
        proto.input.extend(self._operand(x, label) if x else "" for x in node.inputs)
        proto.output.extend(self._name(y, label) for y in node.outputs)
        proto.name = self.node_names.unique(node.source.name or proto.output[0])
        if node.domain:  # its attributes are written as they are, with no schema
            proto.domain = node.domain
            proto.attribute.extend(_plain_attribute(*each) for each in sorted(node.attrs.items()))
            return
        schema = schema_of(node.op, self.opset)
        assert schema is not None
        for name, value in sorted(node.attrs.items()):
            kind = getattr(onnx.AttributeProto, schema.attributes[name])
            self._attribute(proto.attribute.add(name=name, type=kind), value, label)

    def _attribute(self, proto: onnx.AttributeProto, value: Any, label: str) -> None:
        if isinstance(value, Graph):
            self._graph(value, proto.g, f"{label}/{proto.name}")
        elif isinstance(value, Tensor):
            declare(proto.tp, value)
        elif isinstance(value, np.ndarray):
            proto.t.CopyFrom(onnx.numpy_helper.from_array(value))
        elif proto.type == proto.INT:
            proto.i = type_code(value) if isinstance(value, np.dtype) else int(value)
        elif proto.type == proto.FLOAT:
            proto.f = value
        else:
            proto.CopyFrom(onnx.helper.make_attribute(proto.name, value, attr_type=proto.type))

    def _operand(self, x: Tensor, label: str) -> str:
        name = self._name(x, f"{label}/constant")
        if x.constant is not None and name not in self.stored:
            self.stored.add(name)
            tensor = self.proto.initializer.add(
                name=name, dims=x.sizes, data_type=type_code(x.type)
            )
            if x.type == STRING:
                tensor.string_data.extend(_encode_string(item) for item in x.data.flat)
            else:
                self.weights.append((tensor, raw_bytes(x.data)))
        return name


def _plain_attribute(name: str, value: Any) -> onnx.AttributeProto:
    if isinstance(value, np.ndarray):
        value = onnx.numpy_helper.from_array(value)
    return onnx.helper.make_attribute(name, value)


def _key(x: Tensor) -> object:
    """Tensors with one key are one tensor in the file."""
    if x.constant is None:
        return x
    if x.name or x.size > MAX_SHARED or x.type == STRING:
        return x.constant, x.shape, x.type
    return x.data.tobytes(), x.shape, x.type


def _encode_string(item: str | bytes) -> bytes:
    return item if isinstance(item, bytes) else item.encode(errors="surrogateescape")


def type_code(dtype: DType) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(dtype))


def declare(proto: onnx.TypeProto, x: Tensor) -> None:
    if x.dtype is None:
        return
    if x.holds_maps:
        proto = proto if x.kind in MAPS else proto.sequence_type.elem_type
        proto.map_type.key_type = type_code(x.key_type)
        proto.map_type.value_type.tensor_type.elem_type = type_code(x.dtype)
        return
    proto = proto.optional_type.elem_type if x.is_optional else proto
    proto = proto.sequence_type.elem_type if x.is_sequence else proto
    proto.tensor_type.elem_type = type_code(x.dtype)
    if x.shape is not None:
        proto.tensor_type.shape.SetInParent()
    for dim in x.shape or ():
        written = proto.tensor_type.shape.dim.add()
        if not isinstance(dim, Symbolic):
            written.dim_value = dim
        elif isinstance(named := dim.labelled, Symbolic) and not named.anonymous:
            written.dim_param = str(named)
