"""Export sequences, which the formats lack, by following those of a known length."""

from dataclasses import replace

from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.tracer import Tracer
from nnkit.ops.tensor.sequence import part_lengths
from nnkit.support.errors import NotSupported


def export_sequence_node(t: Tracer, node: Node) -> list[Tensor]:
    """Apply a sequence operator to a constant list of tensors, which may be computed ones."""
    first, second, third = node.input(0), node.input(1), node.input(2)
    dtype, attrs = node.outputs[0].dtype, node.attrs
    if node.op in ("SequenceEmpty", "SequenceConstruct"):
        return [Tensor.sequence(node.operands, dtype)]
    if node.op == "SplitToSequence" and first:
        lengths = part_lengths(Tensor(shape=(first.dims[attrs["axis"]],)).size, second)
        options = {"axis": attrs["axis"], "num_outputs": len(lengths)}
        parts = t.emit("Split", [first, t.ints(lengths)], options, len(lengths)) if lengths else []
        if second is None and not attrs["keepdims"]:
            parts = [t.op("Squeeze", part, t.ints([attrs["axis"]])) for part in parts]
        return [Tensor.sequence(parts, dtype)]
    if first and first.is_sequence and first.constant is not None:
        items = first.items
        if node.op == "Identity":
            return [replace(first)]
        if node.op == "SequenceLength" and len(node.inputs) == 1:
            return [t.ints(len(items))]
        if node.op == "ConcatFromSequence" and items:
            return [t.op("Stack" if attrs["new_axis"] else "Concat", *items, axis=attrs["axis"])]
        if node.op == "SequenceInsert" and second:
            items.insert(third.ints()[0] if third else len(items), second)
            return [Tensor.sequence(items, dtype)]
        if node.op in ("SequenceAt", "SequenceErase"):
            position = second.ints()[0] if second else -1
            if -len(items) <= position < len(items):
                item = items.pop(position)
                return [item if node.op == "SequenceAt" else Tensor.sequence(items, dtype)]
    raise NotSupported("needs a sequence or an optional at run time, and the format has none")
