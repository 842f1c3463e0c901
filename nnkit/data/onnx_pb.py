"""The `.pb` files of ONNX's test data: a TensorProto, a SequenceProto or an OptionalProto."""

from contextlib import suppress
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from nnkit.formats.onnx.tensors import ConstantReader, text
from nnkit.graph.dtypes import Array


def read_proto(data: memoryview) -> tuple[str, Any] | None:
    """The name in the message, and its array or list of arrays. None if it is no such message."""
    encoded = bytes(data)
    with suppress(DecodeError, ValueError):
        tensor = onnx.TensorProto.FromString(encoded)
        return text(tensor.name), _array(tensor)
    with suppress(DecodeError, ValueError):
        sequence = onnx.SequenceProto.FromString(encoded)  # an optional is one of at most one item
        return text(sequence.name), _items(sequence)
    return None


def _array(proto: onnx.TensorProto) -> Array:
    if len(UnknownFieldSet(proto)) or proto.HasField("segment"):
        raise ValueError
    tensor = ConstantReader(None, []).read(proto, "")
    if tensor.damaged:
        raise ValueError
    return tensor.data


def _items(proto: onnx.SequenceProto) -> list[Any]:
    others = proto.sparse_tensor_values or proto.map_values or proto.optional_values
    if len(UnknownFieldSet(proto)) or others or not proto.HasField("elem_type"):
        raise ValueError
    return [*map(_array, proto.tensor_values), *map(_items, proto.sequence_values)]
