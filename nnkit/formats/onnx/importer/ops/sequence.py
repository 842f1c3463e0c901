"""Import the sequence operators that are not core ones as they stand."""

from typing import Any

import onnx

from nnkit.formats.onnx.importer.importer import OnnxImporter
from nnkit.formats.onnx.importer.ops.control_flow import check_fit
from nnkit.formats.onnx.importer.registry import named_type, special
from nnkit.graph.dtypes import BOOL, INT64
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor


@special("SequenceEmpty")
def _sequence_empty(e: OnnxImporter, node: Node, attrs: dict[str, Any]) -> Tensor:
    return e.op("SequenceEmpty", dtype=named_type(attrs.get("dtype", onnx.TensorProto.FLOAT)))


@special("SequenceMap")
def _sequence_map(e: OnnxImporter, node: Node, attrs: dict[str, Any]) -> list[Tensor]:
    """A Loop over the sequences' items. An operand that is a tensor goes to each call whole."""
    function, (first, *others) = attrs["body"], node.operands
    check_fit("body", function, len(node.inputs), len(node.outputs))
    sequences = [first, *(x for x in others if e.inferred(x).is_sequence)]
    empty = [e.op("SequenceEmpty", dtype=y.dtype) for y in function.outputs]
    index, going = Tensor("", INT64, ()), Tensor("", BOOL, ())
    lists = [Tensor() for _ in empty]
    with e.collect_subgraph() as nodes:
        items = [e.op("SequenceAt", x, index) if x in sequences else x for x in node.operands]
        results = e.inline(e.graph(function, items), items)
        longer = [e.op("SequenceInsert", *pair) for pair in zip(lists, results, strict=True)]
    body = Graph([index, going, *lists], [going, *longer], nodes)
    return e.loop(body, e.op("SequenceLength", *sequences), None, empty)
