"""Write a Circle or TFLite model with its own operators, in either format."""

import struct
from typing import Any

from nnkit.formats.circle.attachments import with_attachments
from nnkit.formats.circle.exporter.container import lay_out, set_code
from nnkit.formats.circle.read import StoredModel
from nnkit.formats.circle.schema import bindings, blockwise_tag, enum_names, type_code, type_label
from nnkit.formats.circle.unknown_fields import UNKNOWN
from nnkit.formats.encoded import Encoded
from nnkit.graph.block_quantization import BlockQuantization
from nnkit.graph.model import Model, Node
from nnkit.graph.tensor import Tensor
from nnkit.support.log import note
from nnkit.support.text import series

_SUBGRAPH_SLOT_5 = 14  # data_format in old Circle, and debug_metadata_index in TFLite
_NEED_A_BIAS = ("CONV_2D", "DEPTHWISE_CONV_2D")


def copy_circle(model: Model, *, tflite: bool) -> Encoded | None:
    """Copy a model with its own operators. None if the other format cannot hold it as it is."""
    if not isinstance(model, StoredModel) or (data := model.data) is None:
        return None
    if tflite == (model.format == "tflite"):
        return Encoded([data])
    if not all(_is_portable_node(node) for graph in model.graphs for node in graph.nodes):
        return None
    if not all(_is_portable_tensor(x) for graph in model.graphs for x in graph.tensors):
        return None
    root = bindings.Model.Model.GetRootAs(data, 0)
    try:
        net = bindings.Model.ModelT.InitFromObj(root)
    except (struct.error, ValueError, TypeError, IndexError):  # in a field that no reader needs
        return None
    if not (_convert_codes(net) and _convert_tensors(net, root, tflite)):
        return None
    _convert_graphs(net, root, data, tflite)
    note_unknown(model)
    buffers = [_contents(buffer, data) for buffer in net.buffers or ()]
    return Encoded(with_attachments(lay_out(net, buffers or [b""], tflite), data))


def note_unknown(source: Model) -> None:
    """Tell the user which unreadable fields a new file loses. No result depends on them."""
    if isinstance(source, StoredModel) and source.unknown:
        note(f"left out, as nnkit cannot read it: {series(source.unknown)}")


def _is_portable_node(node: Node) -> bool:
    """Whether the operator means the same in both formats."""
    if UNKNOWN in node.attrs:
        return False
    if node.kind in _NEED_A_BIAS:
        return len(node.operands) == 3
    return node.attrs.get("weights_format") != "SHUFFLED16x1FLOAT32"


def _is_portable_tensor(x: Tensor) -> bool:
    """Whether the formats agree on what the tensor's bytes mean."""
    if isinstance(x.quant, BlockQuantization):
        return x.quant.by_size
    return x.kind in ("tensor", "RESOURCE", "VARIANT")


def _contents(buffer: Any, data: memoryview) -> bytes | memoryview:
    if buffer.offset > 1:
        return data[buffer.offset : buffer.offset + buffer.size]
    return b"" if buffer.data is None else memoryview(buffer.data)


def _convert_codes(net: Any) -> bool:
    """Rewrite the operator codes. False if one belongs to only one of the formats."""
    for entry in net.operatorCodes or ():
        code = entry.builtinCode or entry.deprecatedBuiltinCode
        if code < 0 or code not in enum_names("BuiltinOperator"):
            return False
        set_code(entry, code)
    return True


def _convert_tensors(net: Any, root: Any, tflite: bool) -> bool:
    """Renumber types and kinds of quantisation. False if the other format lacks a type."""
    for number, graph in enumerate(net.subgraphs):
        for index, tensor in enumerate(graph.tensors or ()):
            tensor.type = type_code(type_label(tensor.type, tflite), not tflite)
            if tensor.type is None:
                return False
            if (parameters := tensor.quantization) and parameters.detailsType:
                details = root.Subgraphs(number).Tensors(index).Quantization().Details()
                blockwise = bindings.BlockwiseQuantization.BlockwiseQuantizationT
                parameters.details = blockwise.InitFromBuf(details.Bytes, details.Pos)
                parameters.detailsType = blockwise_tag(not tflite)
    return True


def _convert_graphs(net: Any, root: Any, data: memoryview, tflite: bool) -> None:
    """Reset the subgraph field that the formats use differently, and inline large options."""
    for number, graph in enumerate(net.subgraphs):
        stored = root.Subgraphs(number)
        field = 0 if tflite else stored._tab.Offset(_SUBGRAPH_SLOT_5)
        start = stored._tab.Pos + field
        graph.debugMetadataIndex = struct.unpack_from("<i", data, start)[0] if field else -1
        for op in graph.operators or ():
            if (start := op.largeCustomOptionsOffset) > 1:
                op.customOptions = bytes(data[start : start + op.largeCustomOptionsSize])
                op.largeCustomOptionsOffset = op.largeCustomOptionsSize = 0
