"""Turn a ModelProto into the bytes of its files. Large weights never pass through protobuf."""

from collections.abc import Iterator, Mapping

import numpy as np
import onnx
from google.protobuf import json_format, text_format
from google.protobuf.message import Message
from onnx import TensorProto

from nnkit.formats.encoded import Encoded, Pieces
from nnkit.formats.onnx.exporter.text import print_onnxtxt
from nnkit.formats.onnx.wire import GRAPH_INITIALIZER, MODEL_GRAPH, TENSOR_RAW_DATA, varint
from nnkit.graph.dtypes import Array, stored_bits
from nnkit.support.log import note
from nnkit.support.text import quote

MAX_BYTES = 2**31 - 1  # in one protobuf message
EXTERNAL_FROM_BYTES = 1024  # shape inference reads smaller ones, and looks only in the model
MAPPED_FROM_BYTES = 1 << 20
PAGE, CACHE_LINE = 1 << 16, 64  # Windows maps files in steps of 64 kB

# Tensors within a model that lack their `raw_data`, each with those bytes.
Weights = list[tuple[TensorProto, memoryview]]


def raw_bytes(array: Array) -> memoryview:
    """A view of the array, unless it is strided or several elements share a byte."""
    if stored_bits(array.dtype) < 8:
        return memoryview(onnx.numpy_helper.from_array(array).raw_data)
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def tensors_in(message: Message) -> Iterator[TensorProto]:
    """Every tensor below a message: initializers and attributes, in subgraphs and functions too."""
    for field, value in message.ListFields():
        if field.message_type is None or field.message_type.name == "ValueInfoProto":
            continue
        for item in [value] if isinstance(value, Message) else value:
            yield from [item] if isinstance(item, TensorProto) else tensors_in(item)


def to_files(
    model: onnx.ModelProto, weights: Weights, *, name: str, form: str, external: bool
) -> Encoded:
    """Serialise a model, with its weights inside or in a file beside it. Destroys `model`."""
    beside: dict[str, Pieces] = {}
    location = f"{name}.data"
    if not external and not fits_one_file(_size(model, weights)):
        external = True
        note(f"an ONNX file holds at most 2 GB, so the weights go into {quote(location)}")
    if external:
        weights, stored = _move_out(model, weights, location)
        beside = {location: stored} if stored else {}
    if form == "protobuf":
        return Encoded(_binary(model, weights), beside)
    for tensor, raw in weights:
        tensor.raw_data = bytes(raw)
    return Encoded([_text(model, form).encode()], beside)


def fits_one_file(size: int) -> bool:
    return size <= MAX_BYTES


def _size(model: onnx.ModelProto, weights: Weights) -> int:
    """An upper bound on the binary form's size. Each weight lengthens a few length prefixes."""
    return int(model.ByteSize()) + sum(len(raw) + 64 for _, raw in weights)


def _move_out(model: onnx.ModelProto, weights: Weights, location: str) -> tuple[Weights, Pieces]:
    """Make large weights external. Returns those that stay, and the file of the others."""
    lifted = {id(tensor): raw for tensor, raw in weights}
    kept: Weights = []
    pieces: list[bytes | memoryview] = []
    end = 0
    for tensor in tensors_in(model):
        raw = lifted[id(tensor)] if id(tensor) in lifted else _take_bytes(tensor)
        if raw is None:
            continue
        if len(raw) < EXTERNAL_FROM_BYTES:
            kept.append((tensor, raw))
            continue
        gap = -end % (PAGE if len(raw) >= MAPPED_FROM_BYTES else CACHE_LINE)
        pieces += [bytes(gap), raw]
        tensor.ClearField("raw_data")
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in (("location", location), ("offset", end + gap), ("length", len(raw))):
            tensor.external_data.add(key=key, value=str(value))
        end += gap + len(raw)
    return kept, pieces


def _take_bytes(tensor: TensorProto) -> memoryview | None:
    """The contents of a tensor that is large enough for an external file, which it loses."""
    if tensor.data_type == TensorProto.STRING or tensor.ByteSize() < EXTERNAL_FROM_BYTES:
        return None
    if tensor.HasField("raw_data"):
        return memoryview(tensor.raw_data)
    raw = onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor)).raw_data
    tensor.ClearField(onnx.helper.tensor_dtype_to_field(tensor.data_type))
    return memoryview(raw)


def _binary(model: onnx.ModelProto, weights: Weights) -> Pieces:
    """Serialise as protobuf. Fields may come in any order, so the weights are simply appended."""
    initializers = list(model.graph.initializer)
    lifted = {id(tensor): raw for tensor, raw in weights}
    stored = [piece for tensor in initializers for piece in _initializer(tensor, lifted)]
    for tensor in initializers:
        lifted.pop(id(tensor), None)
    for tensor, raw in weights:
        if id(tensor) in lifted:
            tensor.raw_data = bytes(raw)
    model.graph.ClearField("initializer")
    graph = _field(MODEL_GRAPH, [_serialize(model.graph), *stored])
    model.ClearField("graph")
    return [_serialize(model), *graph]


def _initializer(tensor: TensorProto, lifted: Mapping[int, memoryview]) -> Pieces:
    raw: Pieces = []
    if id(tensor) in lifted:
        tensor.ClearField("raw_data")
        raw = _field(TENSOR_RAW_DATA, [lifted[id(tensor)]])
    return _field(GRAPH_INITIALIZER, [_serialize(tensor), *raw])


def _serialize(message: Message) -> bytes:
    return bytes(message.SerializeToString(deterministic=True))


def _field(number: int, body: Pieces) -> Pieces:
    return [bytes([number << 3 | 2]) + varint(sum(map(len, body))), *body]


def _text(model: onnx.ModelProto, form: str) -> str:
    if form == "json":
        return str(json_format.MessageToJson(model, preserving_proto_field_name=True)) + "\n"
    return print_onnxtxt(model) if form == "onnxtxt" else str(text_format.MessageToString(model))
