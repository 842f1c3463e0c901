"""Control flow. Core subgraphs are closed: what they read from outside comes in as operands."""

from typing import Any

from nnkit.graph.dims import Shape
from nnkit.graph.model import Graph
from nnkit.graph.tensor import Tensor
from nnkit.ops.checks import is_single
from nnkit.ops.operator import define
from nnkit.support.errors import NotSupported


@define("If", "bool! any?* -> any?*", "exact")
def if_else(
    condition: Tensor, *operands: Tensor, then_branch: Graph, else_branch: Graph
) -> list[None]:
    """Both branches take `operands`. Inference and planning go into the branches for the types."""
    is_single(condition, "the condition")
    return [None] * len(then_branch.outputs)


def chosen_branch(condition: Tensor, attrs: dict[str, Any]) -> Graph:
    branch: Graph = attrs["then_branch" if condition.data.item() else "else_branch"]
    return branch


@define("RequireFalse", "T bool! -> T", "moves")
def require_false(x: Tensor, flag: Tensor, *, what: str) -> Shape:
    """Passes `x` on, for an operator that is supported only while an operand is false."""
    if flag.constant is not None and flag.data.any():
        raise NotSupported(f"is not supported with {what} set")
    return x.dims


require_false.decomposition(lambda t, x, flag, what: x)


@define("Scan", "any* -> any*", "exact")
def scan(*operands: Tensor, body: Graph, states: int, sequences: int) -> list[Tensor]:
    """See `Tracer.scan`, which makes these. The operands: states, sequences, then shared values."""
    steps = operands[states].dims[0]
    stacked = [Tensor("", item.dtype, (steps, *item.dims)) for item in body.outputs[states:]]
    return [*(state.retyped() for state in operands[:states]), *stacked]


@define("Fused", "any?* -> any", "exact")
def fused(*operands: Tensor, body: Graph) -> Tensor:
    """Nodes that one kernel computes: element-wise ones, perhaps after one of another kind."""
    return body.outputs[0].retyped()


@define("Opaque", "any?* -> any?*", "exact")
def opaque(*operands: Tensor | None, reason: str, count: int) -> list[None]:
    """Stands for an operator that could not be lowered, so that checking can go on past it."""
    return [None] * count
