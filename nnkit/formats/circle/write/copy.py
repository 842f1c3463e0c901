"""Write a Circle or TFLite model with its own operators, in either format."""

import io
import struct
import zipfile
from typing import Any

from nnkit.formats.circle.read import StoredModel
from nnkit.formats.circle.schema import bindings, enum_names
from nnkit.formats.circle.write.container import lay_out, set_code
from nnkit.formats.encoded import Encoded
from nnkit.graph.model import Model, Node

_SHARED_TYPES = range(19)
_CIRCLE_UINT4, _TFLITE_UINT4 = -1, 20
_SUBGRAPH_SLOT_5 = 14  # data_format in old Circle, and debug_metadata_index in TFLite
_QUANT_SPEC = 14  # a field that only TFLite's FullyConnectedOptions have
_COLLIDING_KINDS = ("block-quantised tensor", "compressed tensor", "external tensor")
_NEED_A_BIAS = ("CONV_2D", "DEPTHWISE_CONV_2D")


def copy_circle(model: Model, *, tflite: bool) -> Encoded | None:
    """None if the model has something that the other format spells differently, or lacks."""
    if not isinstance(model, StoredModel) or (data := model.data) is None:
        return None
    if tflite == (model.format == "tflite"):
        return Encoded([data])
    if not all(_travels(node) for graph in model.graphs for node in graph.nodes):
        return None
    if any(x.kind in _COLLIDING_KINDS for graph in model.graphs for x in graph.tensors):
        return None
    root = bindings.Model.Model.GetRootAs(data, 0)
    try:
        net = bindings.Model.ModelT.InitFromObj(root)
    except (struct.error, ValueError, TypeError, IndexError):  # in a field that no reader needs
        return None
    if not (
        _move_codes(net) and _move_types(net, tflite) and _move_graphs(net, root, data, tflite)
    ):
        return None
    buffers = [_contents(buffer, data) for buffer in net.buffers or ()]
    return Encoded([*lay_out(net, buffers or [b""], tflite), _attachments(data)])


def _travels(node: Node) -> bool:
    if node.kind in _NEED_A_BIAS:
        return len(node.operands) == 3
    return node.attrs.get("weights_format") != "SHUFFLED16x1FLOAT32"


def _contents(buffer: Any, data: memoryview) -> bytes | memoryview:
    if buffer.offset > 1:
        return data[buffer.offset : buffer.offset + buffer.size]
    return b"" if buffer.data is None else memoryview(buffer.data)


def _move_codes(net: Any) -> bool:
    """Circle's own codes are negative, and TFLite's newest are unknown to it."""
    for entry in net.operatorCodes or ():
        code = entry.builtinCode or entry.deprecatedBuiltinCode
        if code < 0 or code not in enum_names("BuiltinOperator"):
            return False
        set_code(entry, code)
    return True


def _move_types(net: Any, tflite: bool) -> bool:
    old, new = (_CIRCLE_UINT4, _TFLITE_UINT4)[:: 1 if tflite else -1]
    for graph in net.subgraphs:
        for tensor in graph.tensors or ():
            if tensor.type == old:
                tensor.type = new
            elif tensor.type not in _SHARED_TYPES:
                return False
            if tensor.quantization and tensor.quantization.detailsType > 1:
                return False
    return True


def _move_graphs(net: Any, root: Any, data: memoryview, tflite: bool) -> bool:
    for number, graph in enumerate(net.subgraphs):
        stored = root.Subgraphs(number)
        field = 0 if tflite else stored._tab.Offset(_SUBGRAPH_SLOT_5)
        start = stored._tab.Pos + field
        graph.debugMetadataIndex = struct.unpack_from("<i", data, start)[0] if field else -1
        for index, op in enumerate(graph.operators or ()):
            if isinstance(op.builtinOptions, bindings.FullyConnectedOptions.FullyConnectedOptionsT):
                if stored.Operators(index).BuiltinOptions().Offset(_QUANT_SPEC):
                    return False
            elif op.builtinOptionsType not in enum_names("BuiltinOptions"):
                return False
            if op.builtinOptions2Type not in enum_names("BuiltinOptions2"):
                return False
            if (start := op.largeCustomOptionsOffset) > 1:
                op.customOptions = bytes(data[start : start + op.largeCustomOptionsSize])
                op.largeCustomOptionsOffset = op.largeCustomOptionsSize = 0
    return True


def _attachments(data: memoryview) -> bytes:
    """The zip of labels and vocabularies that may trail the flatbuffer."""
    if b"PK\x05\x06" not in bytes(data[-(1 << 16) - 22 :]):
        return b""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            starts = [entry.header_offset for entry in archive.infolist()]
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        return b""
    return bytes(data[max(min(starts), 0) :]) if starts else b""
