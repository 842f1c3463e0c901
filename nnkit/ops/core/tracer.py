"""An emitter that infers each node's results, so that a decomposition can read their shapes."""

from collections.abc import Callable, Sequence
from typing import Any

from nnkit.graph.emitter import Emitter
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.registry import OPERATORS


class Tracer(Emitter):
    def emit(
        self, op: str, inputs: Sequence[Tensor | None], attrs: dict[str, Any], count: int = 1
    ) -> list[Tensor]:
        operator = OPERATORS[op]
        attrs = operator.complete(attrs)
        outputs = operator.infer(inputs, attrs, count)
        return self.place(Node(op, list(inputs), outputs, attrs, origin=self.origin))

    def place(self, node: Node) -> list[Tensor]:
        """Take a node whose outputs are inferred. Subclasses may put something else there."""
        self.nodes.append(node)
        return node.outputs

    def nested(self) -> "Tracer":
        """A tracer for a subgraph."""
        return type(self)(self.origin)

    def scan(
        self,
        step: Callable[..., Sequence[Tensor]],
        states: Sequence[Tensor],
        sequences: Sequence[Tensor],
    ) -> list[Tensor]:
        """Repeat `step(tracer, *states, *items)` along the sequences' first axis.

        `step` returns the next states and then its outputs. The result is the last states and then
        the stacked outputs.
        """
        inner = self.nested()
        inputs = [state.retyped() for state in states]
        inputs += [Tensor("", sequence.dtype, sequence.dims[1:]) for sequence in sequences]
        body = Graph(inputs, list(step(inner, *inputs)), inner.nodes).pruned()
        captured = body.captures()
        body.inputs = [*inputs, *captured]
        attrs = {"body": body, "states": len(states), "sequences": len(sequences)}
        return self.emit("Scan", [*states, *sequences, *captured], attrs, len(body.outputs))
