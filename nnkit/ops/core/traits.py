"""Ask about a node's operator, for passes that treat a whole class of operators alike."""

from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.registry import OPERATORS, Trait


def has_trait(node: Node | None, trait: Trait) -> bool:
    """Whether there is a node, and its operator has the trait, or any of several."""
    return node is not None and bool(int(OPERATORS[node.op].traits) & int(trait))


def is_reshape(node: Node | None) -> bool:
    return has_trait(node, Trait.RESHAPE)


def aligns_operands(node: Node) -> bool:
    """Whether the axes of all operands line up with those of the result."""
    return OPERATORS[node.op].kind == "elementwise" or has_trait(node, Trait.ALIGNS_OPERANDS)


def selected_operands(node: Node) -> list[Tensor]:
    """The operands of whose elements all the node's results consist, if there are such."""
    if has_trait(node, Trait.JOINS):
        return node.operands
    return node.operands[:1] if has_trait(node, Trait.SELECTS) and not gives_indices(node) else []


def gives_indices(node: Node) -> bool:
    """Whether a node that selects elements also gives their positions, as MaxPool can."""
    return len(node.outputs) > 1 and len(OPERATORS[node.op].signature.results) > 1
