"""Write an edited main graph into a copy of its ONNX file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx

from nnkit.formats.encoded import Encoded
from nnkit.formats.onnx.exporter.copy import inline_external_data
from nnkit.formats.onnx.exporter.files import Weights, to_files
from nnkit.formats.onnx.exporter.protos import declare
from nnkit.formats.onnx.parse import parse
from nnkit.formats.onnx.tensors import text
from nnkit.graph.model import Graph
from nnkit.graph.tensor import Tensor
from nnkit.support.log import holding

_FIRST_IR_WITH_UNLISTED_WEIGHTS = 4


def write_onnx(
    data: memoryview,
    path: Path | None,
    graph: Graph,
    counterparts: Mapping[Tensor, Tensor],
    name: str,
) -> Encoded:
    """`data` is the file at `path`, and `counterparts` has its tensor for each of the graph's."""
    with holding():
        model, lifted = parse(data, name)
    old, new = model.graph, onnx.GraphProto(name=model.graph.name or "main")
    names = _input_names(graph, old)
    for node in graph.nodes:
        new.node.append(old.node[node.index])
        for position, x in enumerate(node.inputs):
            if x in names:
                new.node[-1].input[position] = names[x]
    for x in graph.inputs:
        declare(new.input.add(name=names[x]).type, x)
    for y in graph.outputs:
        value = new.output.add(name=names.get(y, y.name))
        if y.dtype is not None:
            declare(value.type, y if y.advisory is None else Tensor("", y.dtype, kind=y.kind))
    inner = {y.name for y in graph.producers()} - {y.name for y in graph.outputs}
    new.value_info.extend(value for value in old.value_info if text(value.name) in inner)

    read = dict.fromkeys([*(x for node in graph.nodes for x in node.reads()), *graph.outputs])
    computed = [x for x in read if x.constant and not counterparts.get(x, x).constant]
    # A subgraph reads the main graph's constants too, which `reads` does not list.
    bodies = [sub for node in graph.walk() for sub in node.subgraphs]
    nested = [x for sub in bodies for node in sub.nodes for x in node.operands]
    nested += [y for sub in bodies for y in sub.outputs]
    stored = {x.name for x in (*read, *nested) if x.constant}
    kept = [index for index, x in enumerate(old.initializer) if text(x.name) in stored]
    new.initializer.extend(old.initializer[index] for index in kept)
    new.initializer.extend(onnx.numpy_helper.from_array(x.data, x.name) for x in computed)
    sparse = (x for x in old.sparse_initializer if text(x.values.name) in stored)
    new.sparse_initializer.extend(sparse)
    listed = stored - {x.name for x in computed}
    new.input.extend(value for value in old.input if text(value.name) in listed)
    if model.ir_version < _FIRST_IR_WITH_UNLISTED_WEIGHTS:
        for x in computed:
            declare(new.input.add(name=x.name).type, x)

    model.graph.CopyFrom(new)
    model.ClearField("training_info")
    pairs = zip(model.graph.initializer, kept, strict=False)
    weights: Weights = [
        (x, lifted[index]) for x, index in pairs if index in lifted and not x.data_location
    ]
    weights += inline_external_data(model, path)
    return to_files(model, weights, name=name, form="protobuf", external=False)


def _input_names(graph: Graph, old: Any) -> dict[Tensor | None, str]:
    """An input that stands in for a tensor which is still computed needs a name of its own."""
    computed = {y.name for y in graph.producers()}
    taken = {y.name for node in graph.walk() for y in node.outputs}
    taken |= {text(x.name) for x in (*old.input, *old.initializer)}
    names: dict[Tensor | None, str] = {}
    for x in graph.inputs:
        name = x.name
        while x.name in computed and name in taken:
            name += "_given"
        names[x] = name
        taken.add(name)
    return names
