"""Write an edited graph as a Circle or TFLite file, from the tables of the file that it is from."""

import re
import struct
from collections.abc import Iterator, Mapping
from copy import copy
from typing import Any

import numpy as np

from nnkit.formats.circle.exporter.container import lay_out
from nnkit.formats.circle.exporter.serialize import Blockwise
from nnkit.formats.circle.read import INTERMEDIATES
from nnkit.formats.circle.schema import bindings
from nnkit.formats.circle.tensors import COMPRESSED, EXTERNAL, UNRECOGNIZED
from nnkit.formats.circle.unknown_fields import UNKNOWN
from nnkit.formats.encoded import Encoded
from nnkit.graph.block_quantization import BlockQuantization
from nnkit.graph.model import Graph, Model, Node
from nnkit.graph.tensor import Tensor
from nnkit.support.errors import Unsupported
from nnkit.support.text import quote

_SUBGRAPH_FIELD = re.compile(r"subgraph(Index|Indices)?$", re.IGNORECASE)


def write_circle(
    data: memoryview,
    stored: Model,
    number: int,
    graph: Graph,
    counterparts: Mapping[Tensor, Tensor],
) -> Encoded:
    """`graph` is an edit of subgraph `number` of `stored`, which was read from `data`.

    It becomes the first subgraph, and those that it calls follow. Signatures and metadata are left
    out, since they describe the old graph: TensorFlow Lite Micro's memory plan, for one.
    """
    try:
        net = bindings.Model.ModelT.InitFromPackedBuf(data, 0)
    except (struct.error, ValueError, TypeError, IndexError):  # in a field that no reader needs
        raise _cannot_edit("some of its tables are damaged") from None
    tables = _Tables(net, data, stored, number)
    subgraphs = [tables.subgraph(number, graph, counterparts)]
    while len(subgraphs) < len(tables.graph_numbers):
        called = [*tables.graph_numbers][len(subgraphs)]
        subgraphs.append(tables.subgraph(called, stored.graphs[called], {}))
    model = bindings.Model.ModelT()
    model.subgraphs, model.description = subgraphs, net.description
    model.operatorCodes = [net.operatorCodes[index] for index in tables.codes]
    return Encoded(lay_out(model, tables.buffers, stored.format == "tflite"))


def _cannot_edit(reason: str) -> Unsupported:
    return Unsupported.of("uneditable", f"nnkit cannot write a part of this file, as {reason}")


def _renumbered(numbers: dict[int, int], old: int) -> int:
    return numbers.setdefault(int(old), len(numbers))


class _Tables:
    """Copies the file's tables, and numbers anew the subgraphs, codes and buffers that they use."""

    def __init__(self, net: Any, data: memoryview, stored: Model, main: int) -> None:
        self._net, self._data, self._stored = net, data, stored
        self.graph_numbers = {main: 0}
        self.codes: dict[int, int] = {}
        self.buffers: list[bytes | memoryview] = [b""]
        self._buffer_numbers: dict[int, int] = {}

    def subgraph(self, number: int, graph: Graph, counterparts: Mapping[Tensor, Tensor]) -> Any:
        old, tensors = self._net.subgraphs[number], self._stored.graphs[number].tensors
        entries = dict(zip(tensors, old.tensors or (), strict=True))
        used = dict.fromkeys(_used_tensors(graph, tensors))
        index = {x: position for position, x in enumerate(used)}
        new = bindings.SubGraph.SubGraphT()
        new.name, new.tensors = old.name, []
        for x in used:
            original = counterparts.get(x, x)
            new.tensors.append(self._tensor(x, original, entries[original], index))
        new.inputs = [index[x] for x in graph.inputs]
        new.outputs = [index[y] for y in graph.outputs]
        new.operators = [
            self._operator(node, old.operators[node.index], index, tensors) for node in graph.nodes
        ]
        return new

    def _tensor(self, x: Tensor, original: Tensor, old: Any, index: Mapping[Tensor, int]) -> Any:
        if x.kind in (COMPRESSED, EXTERNAL, UNRECOGNIZED):
            raise _cannot_edit(f"it has the {x.kind} {quote(x.name)}")
        new = copy(old)
        if x.is_static and x.shape != original.shape:
            new.shape, new.shapeSignature = list(x.sizes), None
        if x.constant is not None and original.constant is None:
            self.buffers.append(np.ascontiguousarray(x.data).tobytes())
            new.buffer = len(self.buffers) - 1
        else:
            new.buffer = self._buffer(old.buffer)
        if isinstance(x.quant, BlockQuantization):
            new.quantization = copy(old.quantization)
            new.quantization.details = Blockwise(x.quant, index)
        return new

    def _buffer(self, number: int) -> int:
        if number not in self._buffer_numbers and self._net.buffers:
            buffer = self._net.buffers[number]
            if buffer.offset > 1:
                self.buffers.append(self._data[buffer.offset : buffer.offset + buffer.size])
            elif buffer.data is not None and len(buffer.data):
                self.buffers.append(memoryview(buffer.data))
            else:
                return 0
            self._buffer_numbers[number] = len(self.buffers) - 1
        return self._buffer_numbers.get(number, 0)

    def _operator(
        self, node: Node, old: Any, index: Mapping[Tensor, int], tensors: list[Tensor]
    ) -> Any:
        if UNKNOWN in node.attrs:
            raise _cannot_edit(f"{node.label} has fields that nnkit does not know")
        new = copy(old)
        new.opcodeIndex = _renumbered(self.codes, old.opcodeIndex)
        new.inputs = [-1 if x is None else index[x] for x in node.inputs]
        new.outputs = [index[y] for y in node.outputs]
        new.intermediates = [index[tensors[n]] for n in node.attrs.get(INTERMEDIATES, ())] or None
        if old.largeCustomOptionsOffset > 1:
            new.customOptions = node.attrs.get("custom_options")
            new.largeCustomOptionsOffset = new.largeCustomOptionsSize = 0
        new.builtinOptions = self._options(old.builtinOptions)
        new.builtinOptions2 = self._options(old.builtinOptions2)
        return new

    def _options(self, old: Any) -> Any:
        new = copy(old)
        for field, value in vars(old).items() if old else ():
            if _SUBGRAPH_FIELD.search(field) and value is not None:
                numbers = [_renumbered(self.graph_numbers, n) for n in np.ravel(value)]
                setattr(new, field, numbers if np.ndim(value) else numbers[0])
        return new


def _used_tensors(graph: Graph, stored: list[Tensor]) -> Iterator[Tensor]:
    yield from graph.inputs
    for node in graph.nodes:
        inner = [stored[number] for number in node.attrs.get(INTERMEDIATES, ())]
        for x in (*node.operands, *node.outputs, *inner):
            yield x
            if isinstance(x.quant, BlockQuantization):
                yield from filter(None, (x.quant.scales, x.quant.zero_points))
    yield from graph.outputs
