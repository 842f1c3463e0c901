"""Write a Circle or TFLite model with its own operators, in either format."""

import struct
from collections.abc import Mapping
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


def copy_circle(
    model: Model, *, tflite: bool, names: Mapping[Tensor, str] | None = None
) -> Encoded | None:
    """Copy a model with its own operators. None if the new file cannot hold it as it is.

    `names` has new names for some tensors of the main graph, which its signatures take too.
    """
    if not isinstance(model, StoredModel) or (data := model.data) is None:
        return None
    from_tflite = model.format == "tflite"
    if tflite == from_tflite and not names:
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
    if not (_convert_codes(net) and _convert_tensors(net, root, from_tflite, tflite)):
        return None
    _convert_graphs(net, root, data, from_tflite and not tflite)
    _rename(net, {model.graph.tensors.index(x): name for x, name in (names or {}).items()})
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


def _rename(net: Any, names: Mapping[int, str]) -> None:
    """Rename the first subgraph's tensors of these indices."""
    for index, name in names.items():
        net.subgraphs[0].tensors[index].name = name
    for signature in net.signatureDefs or ():
        for entry in (*(signature.inputs or ()), *(signature.outputs or ())):
            if signature.subgraphIndex == 0 and entry.tensorIndex in names:
                entry.name = names[entry.tensorIndex]


def _convert_codes(net: Any) -> bool:
    """Rewrite the operator codes. False if one belongs to only one of the formats."""
    for entry in net.operatorCodes or ():
        code = entry.builtinCode or entry.deprecatedBuiltinCode
        if code < 0 or code not in enum_names("BuiltinOperator"):
            return False
        set_code(entry, code)
    return True


def _convert_tensors(net: Any, root: Any, from_tflite: bool, tflite: bool) -> bool:
    """Renumber types and kinds of quantisation. False if the other format lacks a type."""
    for number, graph in enumerate(net.subgraphs):
        for index, tensor in enumerate(graph.tensors or ()):
            tensor.type = type_code(type_label(tensor.type, not from_tflite), not tflite)
            if tensor.type is None:
                return False
            if (parameters := tensor.quantization) and parameters.detailsType:
                details = root.Subgraphs(number).Tensors(index).Quantization().Details()
                blockwise = bindings.BlockwiseQuantization.BlockwiseQuantizationT
                parameters.details = blockwise.InitFromBuf(details.Bytes, details.Pos)
                parameters.detailsType = blockwise_tag(not tflite)
    return True


def _convert_graphs(net: Any, root: Any, data: memoryview, to_circle: bool) -> None:
    """Reset the subgraph field that the formats use differently, and inline large options."""
    for number, graph in enumerate(net.subgraphs):
        stored = root.Subgraphs(number)
        field = stored._tab.Offset(_SUBGRAPH_SLOT_5) if to_circle else 0
        start = stored._tab.Pos + field
        graph.debugMetadataIndex = struct.unpack_from("<i", data, start)[0] if field else -1
        for op in graph.operators or ():
            if (start := op.largeCustomOptionsOffset) > 1:
                op.customOptions = bytes(data[start : start + op.largeCustomOptionsSize])
                op.largeCustomOptionsOffset = op.largeCustomOptionsSize = 0
