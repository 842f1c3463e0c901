"""Which of a sound model's operators and types nnkit cannot run."""

from collections.abc import Iterator

from nnkit.graph.block_quantization import BLOCK_QUANTIZED, BlockQuantization
from nnkit.graph.model import Graph, Model, Node
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.decompose import is_quantized
from nnkit.ops.core.registry import QUANTIZED_DECOMPOSITIONS
from nnkit.passes.shape_inference import Inference


def unsupported_nodes(graph: Graph, inference: Inference) -> dict[Node, str]:
    """The file's operators that would be needed and cannot run, each with the reason."""
    live = list(_live(graph))
    reasons = {
        **dict(inference.unsupported),
        **{n: r for n in live if (r := _reason(n, inference))},
    }
    return {node.source: reasons[node] for node in reversed(live) if node in reasons}


def hint_for(node: Node, model: Model) -> str:
    """What to do about an operator that nnkit cannot run, if there is more to say than that."""
    if model.format not in ("circle", "tflite"):
        return ""
    from nnkit.formats.circle.importer.importer import unsupported_hint

    return unsupported_hint(node)


def _live(graph: Graph) -> Iterator[Node]:
    for node in graph.pruned().nodes:
        yield node
        for subgraph in node.subgraphs:
            yield from _live(subgraph)


def unsupported_type(tensor: Tensor) -> str:
    """The name of the tensor's type if nnkit cannot hold values of it, else nothing."""
    if isinstance(tensor.quant, BlockQuantization):
        return BLOCK_QUANTIZED
    return "" if tensor.kind == "tensor" or tensor.is_container else tensor.kind


def _reason(node: Node, inference: Inference) -> str:
    if node.op == "Opaque":
        return str(node.attrs["reason"])
    for tensor in (*node.operands, *node.outputs):
        if found := unsupported_type(tensor) or unsupported_type(inference.of(tensor)):
            return f"is not supported on the type {found}"
    if is_quantized(node) and node.op not in QUANTIZED_DECOMPOSITIONS:
        return "is not supported on quantised tensors"
    return ""
