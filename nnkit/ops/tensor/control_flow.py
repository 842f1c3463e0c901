"""Control flow. Core subgraphs are closed: what they read from outside comes in as operands."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor, Unknown
from nnkit.ops.core.checks import agree, first_operands, has_rank, is_single
from nnkit.ops.core.registry import define


@define("If", "bool! value?* -> value?*", "exact")
def if_else(
    condition: Tensor, *operands: Tensor, then_branch: Graph, else_branch: Graph
) -> list[None]:
    """Both branches take `operands`. Inference and planning go into the branches for the types."""
    is_single(condition, "the condition")
    return [None] * len(then_branch.outputs)


def chosen_branch(condition: Tensor, attrs: dict[str, Any]) -> Graph:
    branch: Graph = attrs["then_branch" if condition.data.item() else "else_branch"]
    return branch


@define("Loop", "int64? bool? value?* -> value?*", "exact")
def loop(*operands: Tensor | None, body: Graph, carried: int) -> list[None]:
    """The operands: trip count, condition, `carried` values, then those that all iterations share.

    The body takes the iteration's number and the condition, then the same values. It yields the
    next condition, the carried values, whose shapes may change, and then values to be stacked.
    """
    for operand, role in zip(operands, ("the trip count", "the condition"), strict=False):
        is_single(operand, role)
    return [None] * (len(body.outputs) - 1)


def loop_operands(
    operands: Sequence[Tensor | None], attrs: Mapping[str, Any]
) -> tuple[Tensor | None, Tensor | None, list[Tensor], list[Tensor]]:
    limit, condition = first_operands(operands, 2)
    values = [x for x in operands[2:] if x is not None]
    return limit, condition, values[: attrs["carried"]], values[attrs["carried"] :]


def stacked_count(loop: Node) -> int:
    """How many of a Loop's results are stacks of what its iterations yield."""
    return len(loop.attrs["body"].outputs) - 1 - int(loop.attrs["carried"])


def counter_shape(declared: Tensor) -> tuple[int, ...]:
    """A body gets the iteration's number and the condition as scalars, or as it declares them."""
    return (1,) * len(declared.shape or ())


@define("Scan", "value* -> any*", "exact")
def scan(*operands: Tensor, body: Graph, states: int, sequences: int) -> list[Tensor]:
    """Runs the body along first axes. The operands: states, sequences, then shared values.

    The body takes the states, one item of each sequence and the shared values. It yields the next
    states and then values to be stacked. Decompositions make these with `Tracer.scan`.
    """
    steps, *others = (has_rank(x, "a scanned input", 1)[0] for x in operands[states:][:sequences])
    for length in others:
        steps = agree(steps, length, "one scanned input has {} steps and another {}")
    stacked = [Tensor("", item.dtype, (steps, *item.dims)) for item in body.outputs[states:]]
    return [*(state.retyped() for state in operands[:states]), *stacked]


def scan_operands(
    operands: Sequence[Tensor | None], attrs: Mapping[str, Any]
) -> tuple[list[Tensor], list[Tensor], list[Tensor]]:
    values = [x for x in operands if x is not None]
    start, end = attrs["states"], attrs["states"] + attrs["sequences"]
    return values[:start], values[start:end], values[end:]


class Carried(NamedTuple):
    """A small integer tensor that a planned loop carries as numbers, and not in memory."""

    first: Tensor
    symbols: Sequence[int]  # the run-time symbols that the body sees in its place
    following: Tensor  # the next iteration's values, as expressions of those


@dataclass(eq=False, repr=False)
class LoopControl:
    """The numbers that drive a planned loop. Each is an integer or an expression."""

    counter: int  # the run-time symbol that counts iterations from 0
    count: int | None  # the most iterations
    starts: int = 1  # whether there is a first iteration
    again: int = 1  # whether there is another after this one
    carried: Sequence[Carried] = ()


@define("PlannedLoop", "any?* -> any*", "exact")
def planned_loop(*operands: Tensor, body: Graph, states: int, control: LoopControl) -> list[None]:
    """A Loop or a Scan within a plan. The body takes the states, then the shared values.

    It yields the next states, then the rows to stack. The results are the last states, the stacks,
    and the last values of `control.carried`. Further operands and outputs only keep reads in place.
    """
    raise Unknown


@define("PlannedIf", "any?* -> any*", "exact")
def planned_if(
    *operands: Tensor, condition: int, then_branch: Graph, else_branch: Graph
) -> list[None]:
    """An If within a plan. Its condition is a run-time number, and both branches' sizes agree."""
    raise Unknown


@define("ReadValues", "T -> T", "exact")
def read_values(x: Tensor, *, symbols: Sequence[int]) -> Tensor:
    """Gives run-time symbols the values of a small tensor. It passes the tensor on."""
    return x.retyped()


@define("Fused", "any?* -> any", "exact")
def fused(*operands: Tensor, body: Graph) -> Tensor:
    """Nodes that one kernel computes: element-wise ones, perhaps after one of another kind."""
    return body.outputs[0].retyped()


@define("Opaque", "value?* -> value?*", "exact")
def opaque(*operands: Tensor | None, reason: str, count: int) -> list[None]:
    """Stands for an operator that could not be imported, so that checking can go on past it."""
    return [None] * count
