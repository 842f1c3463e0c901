"""Serialise graphs of builtin operators as the schema's tables."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from nnkit.formats.circle.block_quantization import BLOCK_SHAPE_SLOT
from nnkit.formats.circle.exporter.container import lay_out, set_code
from nnkit.formats.circle.exporter.versions import version_of
from nnkit.formats.circle.importer import registry as import_rules
from nnkit.formats.circle.schema import bindings, blockwise_tag, enum_names, option_enum, type_code
from nnkit.formats.encoded import Pieces
from nnkit.graph.block_quantization import BlockQuantization
from nnkit.graph.dtypes import FLOAT32, INT32, INT64, STRING, UINT8, Array, stored_bits, type_name
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import HASHED_BYTES, Tensor
from nnkit.ops.quant.weight_only import pack_fields
from nnkit.support.errors import Unsupported
from nnkit.support.text import quote

_EMPTY_OPTIONS = {"MAXIMUM": "MaximumMinimumOptions", "MINIMUM": "MaximumMinimumOptions"}


def _new(table: str, **fields: Any) -> Any:
    entry = getattr(getattr(bindings, table), f"{table}T")()
    assert fields.keys() <= vars(entry).keys(), fields
    vars(entry).update(fields)
    return entry


@cache
def _codes(enum: str) -> dict[str, int]:
    return {name: code for code, name in enum_names(enum).items()}


@cache
def _options_table(name: str) -> str:
    """The name of a builtin's options table. onert reads it even where it has no fields."""
    alike = {table.upper(): table for table in _codes("BuiltinOptions")}
    named = alike.get(name.replace("_", "") + "OPTIONS", "")
    return import_rules.BUILTINS[name].options or _EMPTY_OPTIONS.get(name, named)


def _bytes_of(array: Array) -> bytes | memoryview:
    if array.dtype == STRING:
        texts = [x if isinstance(x, bytes) else str(x).encode() for x in array.flat]
        offsets = itertools.accumulate(map(len, texts), initial=4 * (len(texts) + 2))
        return np.array([len(texts), *offsets], "<i4").tobytes() + b"".join(texts)
    if (bits := stored_bits(array.dtype)) < 8:
        return pack_fields(array.reshape(1, -1).view(UINT8), bits).tobytes()
    return np.ascontiguousarray(array).reshape(-1).view(UINT8).data


@dataclass
class Blockwise:
    """Stands in for a BlockwiseQuantizationT, which in the bindings lacks TFLite's block_shape."""

    quant: BlockQuantization
    index: Mapping[Tensor, int]

    def Pack(self, builder: Any) -> Any:
        quant = self.quant
        shape = (
            0 if quant.by_size else builder.CreateNumpyVector(np.array(quant.block_shape, INT32))
        )
        builder.StartObject(BLOCK_SHAPE_SLOT + 1)
        builder.PrependInt32Slot(0, self.index[quant.scales], 0)
        builder.PrependInt32Slot(1, self.index[quant.zero_points] if quant.zero_points else -1, 0)
        builder.PrependInt32Slot(2, quant.block_shape[-1] if quant.by_size else 0, 0)
        builder.PrependUOffsetTRelativeSlot(BLOCK_SHAPE_SLOT, shape, 0)
        return builder.EndObject()


def _with_parameters(tensors: Iterable[Tensor]) -> Iterator[Tensor]:
    """Each tensor, followed by those that hold the scales and zero points of its blocks."""
    for x in tensors:
        yield x
        if isinstance(x.quant, BlockQuantization):
            yield from filter(None, (x.quant.scales, x.quant.zero_points))


def _labels(graph: Graph) -> dict[Tensor, str]:
    """Names for the nameless tensors, after the nearest named one that they lead to.

    One that only unpacks weights goes by the name of those.
    """
    stems = {y: y.name or "output" for y in graph.outputs}
    labels: dict[Tensor, str] = {}
    for node in reversed(graph.nodes):
        stem = next((y.name or stems[y] for y in node.outputs if y.name or y in stems), node.op)
        unpacks = len(node.operands) == 1 and node.operands[0].constant is not None
        own = node.operands[0].name if unpacks else ""
        labels |= dict.fromkeys(node.outputs, f"{own or stem}/{node.op}")
        for x in _with_parameters(node.operands):
            stems[x], labels[x] = stem, f"{stem}/{'constant' if x.constant else 'input'}"
    return labels


class _Tables:
    """Builds the bindings' objects for the graphs, and collects their buffers and codes."""

    def __init__(self, main: Graph, tflite: bool) -> None:
        self.graphs, self.is_circle = [main], not tflite
        self.buffers: list[bytes | memoryview] = [b""]
        self.shared: dict[object, int] = {}  # a constant, or its few bytes: its buffer
        self.codes: dict[str, Any] = {}
        self.names = {x.name for x in (*main.inputs, *main.outputs)}
        self.repeats = Counter[str]()

    def buffer(self, data: bytes | memoryview) -> int:
        self.buffers.append(data)
        return len(self.buffers) - 1

    def subgraph(self, graph: Graph) -> Any:
        used = (x for node in graph.nodes for x in (*node.operands, *node.outputs))
        tensors = dict.fromkeys([*graph.inputs, *_with_parameters(used), *graph.outputs])
        index = {x: position for position, x in enumerate(tensors)}
        is_main = graph is self.graphs[0]
        public = {*graph.inputs, *graph.outputs} if is_main else set()
        # LiteRT resizes what READ_VARIABLE gives only if that has no shape at all.
        read = (node.outputs[0] for node in graph.nodes if node.op == "READ_VARIABLE")
        shapeless = {y: replace(y, shape=None) for y in read if not y.is_static}
        labels = _labels(graph)
        names = {
            x: x.name if x in public else self._unique(x.name or labels.get(x, "tensor"))
            for x in tensors
        }
        return _new(
            "SubGraph",
            tensors=[self._tensor(shapeless.get(x, x), names[x], index) for x in tensors],
            inputs=[index[x] for x in graph.inputs],
            outputs=[index[y] for y in graph.outputs],
            operators=[self._operator(node, index) for node in graph.nodes],
            name=graph.name or ("main" if is_main else f"subgraph_{self.graphs.index(graph)}"),
        )

    def _unique(self, wanted: str) -> str:
        name = wanted
        while name in self.names:
            self.repeats[wanted] += 1
            name = f"{wanted}_{self.repeats[wanted]}"
        self.names.add(name)
        return name

    def _tensor(self, tensor: Tensor, name: str, index: Mapping[Tensor, int]) -> Any:
        label = tensor.kind if tensor.dtype is None else type_name(tensor.dtype).upper()
        entry = _new("Tensor", name=name, type=type_code(label, self.is_circle))
        dims, entry.hasRank = tensor.shape or (), tensor.shape is not None
        entry.shape = [dim if isinstance(dim, int) else 1 for dim in dims]
        if max(entry.shape, default=0) >= 2**31:
            message = f"tensor {quote(name)} is {tensor.type_text}, and sizes must fit int32"
            raise Unsupported.of("unsupported", message)
        if dims and not tensor.is_static:
            entry.shapeSignature = [dim if isinstance(dim, int) else -1 for dim in dims]
        if isinstance(quant := tensor.quant, BlockQuantization):
            details, tag = Blockwise(quant, index), blockwise_tag(self.is_circle)
            entry.quantization = _new("QuantizationParameters", details=details, detailsType=tag)
        elif quant:
            entry.quantization = _new(
                "QuantizationParameters",
                scale=np.array(quant.scale, FLOAT32),
                zeroPoint=np.broadcast_to(quant.zero_point, len(quant.scale)).astype(INT64),
                quantizedDimension=quant.axis if quant.per_channel else 0,
            )
        if tensor.constant is not None and tensor.size:
            key: object = tensor.constant
            if key not in self.shared:
                data = _bytes_of(tensor.data)
                key = bytes(data) if len(data) <= HASHED_BYTES else key
                self.shared[key] = self.shared.get(key) or self.buffer(data)
            entry.buffer = self.shared[key]
        return entry

    def _operator(self, node: Node, index: Mapping[Tensor, int]) -> Any:
        if node.op not in self.codes:
            custom = node.op.partition("custom.")[2] or None
            self.codes[node.op] = _new("OperatorCode", customCode=custom)
            set_code(
                self.codes[node.op], _codes("BuiltinOperator")["CUSTOM" if custom else node.op]
            )
        self.codes[node.op].version = max(self.codes[node.op].version, version_of(node))
        entry = _new(
            "Operator",
            opcodeIndex=list(self.codes).index(node.op),
            inputs=[-1 if x is None else index[x] for x in node.inputs],
            outputs=[index[y] for y in node.outputs],
        )
        if "custom_options" in node.attrs:
            entry.customOptions = node.attrs["custom_options"]
        elif table := _options_table(node.op):
            fields = dict(self._field(table, *item) for item in node.attrs.items())
            entry.builtinOptionsType = _codes("BuiltinOptions")[table]
            entry.builtinOptions = _new(table, **fields)
        return entry

    def _field(self, table: str, name: str, value: Any) -> tuple[str, Any]:
        if enum := option_enum(table, name):
            value = _codes(enum)[value]
        elif isinstance(value, Graph):
            self.graphs.append(value)
            value = len(self.graphs) - 1
        elif isinstance(value, int | tuple):
            if any(abs(n) >= 2**31 for n in np.array(value, object).flat):
                message = f"the option {name} of {table} has 32 bits, and cannot hold {value}"
                raise Unsupported.of("unsupported", message)
            value = np.array(value, INT32) if isinstance(value, tuple) else value
        return re.sub("_(.)", lambda found: found[1].upper(), name), value


def _tensor_maps(
    tensors: Sequence[Tensor], indices: Sequence[int], names: Mapping[str, str]
) -> Any:
    found = {names.get(x.name, x.name): i for x, i in zip(tensors, indices, strict=True)}
    return [_new("TensorMap", name=name, tensorIndex=index) for name, index in found.items()]


def pack(
    main: Graph, key: str, names: Mapping[str, str], metadata: Mapping[str, bytes], tflite: bool
) -> Pieces:
    """Serialise a model. `key` names its signature, and `names` maps tensors to names in that."""
    tables = _Tables(main, tflite)
    subgraphs = [tables.subgraph(graph) for graph in tables.graphs]  # which grows meanwhile
    signature = _new(
        "SignatureDef",
        inputs=_tensor_maps(main.inputs, subgraphs[0].inputs, names),
        outputs=_tensor_maps(main.outputs, subgraphs[0].outputs, names),
        signatureKey=key,
    )
    model = _new(
        "Model",
        operatorCodes=list(tables.codes.values()),
        subgraphs=subgraphs,
        description="nnkit",
        metadata=[_new("Metadata", name=n, buffer=tables.buffer(v)) for n, v in metadata.items()],
        signatureDefs=[signature],
    )
    return lay_out(model, tables.buffers, tflite)
