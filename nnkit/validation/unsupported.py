"""Find which of a valid model's operators and types nnkit cannot run."""

from nnkit.formats.custom_ops import definition_of, is_standard, name_to_define
from nnkit.graph.block_quantization import BLOCK_QUANTIZED, BlockQuantization
from nnkit.graph.model import Graph, Model, Node
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.decompose import is_quantized
from nnkit.ops.core.registry import QUANTIZED_DECOMPOSITIONS
from nnkit.passes.shape_inference import Inference
from nnkit.support.hints import join_hints, option
from nnkit.support.text import quote


def unsupported_nodes(pruned: Graph, inference: Inference) -> dict[Node, str]:
    """The file's operators that cannot run, each with the reason. `pruned` has no dead nodes."""
    from_inference, found = dict(inference.unsupported), {}
    for node in reversed(list(pruned.walk())):
        if reason := _why_unsupported(node, inference) or from_inference.get(node):
            found[node.source] = reason
    return dict(reversed(found.items()))


def unsupported_hint(node: Node, model: Model) -> str:
    """What to do about an operator that nnkit cannot run, if there is more to say than that."""
    if definition_of(model, node):
        return ""
    hint, is_definable = "", not is_standard(model, node)
    if model.format in ("circle", "tflite"):
        from nnkit.formats.circle.importer import custom_ops, importer

        hint = importer.unsupported_hint(node)
        is_definable &= not custom_ops.is_compiled_program(node)
    if is_definable and (keyword := option("ops")):
        name = quote(name_to_define(model, node))
        cure = f"define an nnkit.CustomOp named {name}, and give it with {keyword}"
        return join_hints(cure, hint, separator="; or ")
    return hint


def unsupported_type(tensor: Tensor) -> str:
    """The name of the tensor's type if nnkit cannot hold values of it, else nothing."""
    if isinstance(tensor.quant, BlockQuantization):
        return BLOCK_QUANTIZED
    return "" if tensor.kind == "tensor" or tensor.is_container else tensor.kind


def _why_unsupported(node: Node, inference: Inference) -> str:
    """The reason that a core node cannot run, or "" if its types allow it."""
    if node.op == "Opaque":
        return str(node.attrs["reason"])
    for tensor in node.operands + node.outputs:
        inferred = inference.of(tensor)
        if tensor.kind == inferred.kind == "tensor" and not (tensor.quant or inferred.quant):
            continue
        if found := unsupported_type(tensor) or unsupported_type(inferred):
            return f"is not supported on the type {found}"
    if is_quantized(node) and node.op not in QUANTIZED_DECOMPOSITIONS:
        return "is not supported on quantised tensors"
    return ""
