"""Rename tensors and dimensions throughout a GraphProto."""

from collections.abc import Mapping

import onnx

from nnkit.formats.onnx.tensors import text


def rename(
    graph: onnx.GraphProto, tensors: Mapping[str, str], dimensions: Mapping[str, str]
) -> None:
    """Rename in place, in subgraphs too. No new name may be in use."""
    values = [*graph.input, *graph.output, *graph.value_info]
    weights = [*graph.initializer, *(x.values for x in graph.sparse_initializer)]
    declared: list[onnx.ValueInfoProto | onnx.TensorProto] = [*values, *weights]
    for named in declared:
        if new := tensors.get(text(named.name)):
            named.name = new
    for annotation in graph.quantization_annotation:
        if new := tensors.get(text(annotation.tensor_name)):
            annotation.tensor_name = new
    for dim in (dim for value in values for dim in value.type.tensor_type.shape.dim):
        if new := dimensions.get(text(dim.dim_param)):
            dim.dim_param = new
    for node in graph.node:
        for names in (node.input, node.output):
            for position, name in enumerate(names):
                if new := tensors.get(text(name)):
                    names[position] = new
        for attribute in node.attribute:
            for inner in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                rename(inner, tensors, dimensions)
