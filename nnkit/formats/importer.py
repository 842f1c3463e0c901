"""The base of the importers, which turn a file's own operators into core ones.

Importing never depends on the sizes of a call, so one graph serves them all. The graph shares the
file's tensors, with their declared types. An operator that cannot be imported becomes an Opaque
node, so that everything else is still checked.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import takewhile
from operator import attrgetter
from typing import Any

from nnkit.graph.custom_op import CustomOp
from nnkit.graph.dims import unknown_shape
from nnkit.graph.dtypes import BOOL, FLOAT32, INT64, integer_range, is_integer
from nnkit.graph.emitter import Emitter
from nnkit.graph.model import Graph, Model, Node
from nnkit.graph.tensor import Tensor
from nnkit.ops import OPERATORS
from nnkit.passes.shape_inference import Inference
from nnkit.support.errors import Fault, NotSupported, RuleError
from nnkit.support.limits import MAX_NESTING, too_deep

_is_damaged = attrgetter("damaged")


class Importer(Emitter):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model
        self.faults: list[Fault] = []
        self.defined: dict[Node, CustomOp] = {}  # the operators that took the user's definition
        self.state: dict[Tensor, Tensor] = {}  # variable: its latest value
        self._enclosing: list[list[Node]] = []  # the nodes so far of the graphs around this one
        self._feeds: dict[Tensor, Tensor | None] = {}  # a subgraph's input: its first value
        self._inference = Inference(lenient=True)

    def translate(self, node: Node) -> Tensor | Sequence[Tensor]:
        """Check a node against its format's rules, emit it, and return its results."""
        raise NotImplementedError

    def check_types(self, node: Node, types: dict[Tensor, Tensor]) -> None:
        """Check the rules that need inferred types. Raises RuleError."""

    def emit(
        self, op: str, inputs: Sequence[Tensor | None], attrs: dict[str, Any], count: int = 1
    ) -> list[Tensor]:
        operator = OPERATORS[op]
        operands = [x and self.state.get(x, x) for x in inputs] if self.state else [*inputs]
        while operands and operands[-1] is None:
            operands.pop()
        operator.signature.check_counts(operands, count)
        return super().emit(op, operands, operator.complete(attrs), count)

    def main(self) -> Graph:
        """Import the main graph, with its variables as further inputs."""
        graph = self.graph(self.model.graph)
        variables = [tensor for tensor in self.model.graph.tensors if tensor.variable]
        graph.state = {tensor: self.state.get(tensor, tensor) for tensor in variables}
        graph.inputs = [*self.model.inputs, *variables]
        graph.outputs = [self.state.get(tensor, tensor) for tensor in graph.outputs]
        return graph

    def graph(self, graph: Graph, feeds: Sequence[Tensor | None] = ()) -> Graph:
        """Import a graph. `feeds` have the same types as a subgraph's inputs, for `inferred`."""
        self._feeds.update(zip(graph.inputs, feeds, strict=False))
        with self.collect_subgraph() as nodes:
            for node in topological_order(graph.nodes):
                self._import_node(node)
        return Graph([*graph.inputs], [*graph.outputs], nodes, graph.name)

    @contextmanager
    def collect_subgraph(self) -> Iterator[list[Node]]:
        """Collect what is emitted meanwhile in a list of its own, for a subgraph."""
        if len(self._enclosing) > 3 * MAX_NESTING:  # a Scan takes up to three levels
            raise too_deep()
        self._enclosing.append(self.nodes)
        self.nodes, origin = [], self.origin
        try:
            yield self.nodes
        finally:
            self.nodes, self.origin = self._enclosing.pop(), origin

    def inferred(self, tensor: Tensor) -> Tensor:
        """What holds of a tensor for all inputs. Inference goes on from where it last stopped."""
        inference = self._inference

        def is_new(node: Node) -> bool:
            return any(y not in inference.types for y in node.outputs)

        def enter(x: Tensor) -> None:
            if x in self._feeds:  # its sizes may change from one iteration to the next
                feed = self._feeds.pop(x)
                like = inference.of(feed) if x.dtype is None and feed else x
                shape = None if x.shape is None or x.is_container else unknown_shape(x.rank)
                inference.types[x] = replace(like.retyped(), shape=shape)

        for nodes in (*self._enclosing, self.nodes):
            for node in reversed([*takewhile(is_new, reversed(nodes))]):
                for x in node.operands:
                    enter(x)
                inference.node(node)
        enter(tensor)
        return inference.of(tensor)

    def inline(self, graph: Graph, arguments: Sequence[Tensor]) -> list[Tensor]:
        """Emit a copy of an imported graph that reads `arguments`, and return its results."""
        copy = graph.applied(arguments)
        self.nodes += copy.nodes
        return copy.outputs

    def loop(
        self, body: Graph, limit: Tensor | None, condition: Tensor | None, values: Sequence[Tensor]
    ) -> list[Tensor]:
        """Emit a core Loop. The imported `body` may read tensors from outside itself."""
        operands = [limit, condition, *values, *close_over([body])]
        attrs = {"body": body, "carried": len(values)}
        return self.emit("Loop", operands, attrs, len(body.outputs) - 1)

    def while_loop(self, condition: Graph, body: Graph, values: Sequence[Tensor]) -> list[Tensor]:
        """Emit `while condition(*values): values = body(*values)`, and return the last values.

        Both graphs are imported, as by `graph`. The caller has checked that each takes as many
        inputs as there are values, that `body` yields as many, and that `condition` yields one.
        """
        (first,) = self.inline(condition, values)
        again = condition.applied(body.outputs)
        inputs = [Tensor("", INT64, ()), Tensor("", BOOL, ()), *body.inputs]
        step = Graph(inputs, [*again.outputs, *body.outputs], [*body.nodes, *again.nodes])
        return self.loop(step, None, first, values)

    def warn(self, node: Node, code: str, summary: str) -> None:
        self.faults.append(node.fault(RuleError(code, summary), severity="warning"))

    def _import_node(self, node: Node) -> None:
        self.origin, start = node.source, len(self.nodes)
        try:
            if node.damaged or any(map(_is_damaged, node.operands + node.outputs)):
                return self._make_opaque(node, start, "")
            found = self.translate(node)
        except NotSupported as error:
            return self._make_opaque(node, start, error.summary)
        except OverflowError as error:
            summary = "has a number that is too large for its type"
            self.faults.append(node.fault(RuleError("operand-value", summary, str(error))))
            return self._make_opaque(node, start, "")
        except RuleError as error:
            self.faults.append(node.fault(error))
            return self._make_opaque(node, start, "")
        return self._attach(node, [found] if isinstance(found, Tensor) else found, start)

    def _attach(self, node: Node, results: Sequence[Tensor], start: int) -> None:
        """Make the emitted nodes write the file's own output tensors."""
        emitted, renamed = self.nodes[start:], {}
        is_one_to_one = len(emitted) == 1 and emitted[0].outputs == results
        if is_one_to_one and len(results) == len(node.outputs) and not self.state:
            emitted[0].outputs = [*node.outputs]
            return
        made = {tensor for new in emitted for tensor in new.outputs}
        for result, declared in zip(results, node.outputs, strict=False):
            if result in made and result not in renamed:
                renamed[result] = declared
            else:
                self.nodes.append(Node("Identity", [result], [declared], origin=node.source))
        for new in self.nodes[start:]:
            new.inputs = [x and renamed.get(x, x) for x in new.inputs]
            new.outputs = [renamed.get(y, y) for y in new.outputs]
        self.state = {variable: renamed.get(value, value) for variable, value in self.state.items()}

    def _make_opaque(self, node: Node, start: int, reason: str) -> None:
        attrs = {"reason": reason, "count": len(node.outputs)}
        operands: list[Tensor | None] = [*node.reads()]
        self.nodes[start:] = [Node("Opaque", operands, [*node.outputs], attrs, origin=node.source)]


def topological_order(nodes: Sequence[Node]) -> list[Node]:
    """The nodes with each after those that it reads from. Those in a cycle keep some order."""
    producers = {tensor: node for node in nodes for tensor in node.outputs}
    seen: set[Node] = set()
    result: list[Node] = []
    for root in nodes:
        stack = [(root, iter(root.reads()))] if root not in seen else []
        seen.add(root)
        while stack:
            for x in stack[-1][1]:
                if (earlier := producers.get(x)) and earlier not in seen:
                    seen.add(earlier)
                    stack.append((earlier, iter(earlier.reads())))
                    break
            else:
                result.append(stack.pop()[0])
    return result


def close_over(graphs: Iterable[Graph]) -> list[Tensor]:
    """Make what imported subgraphs read from outside their last inputs, and return it."""
    graphs = list(graphs)
    captured = list(dict.fromkeys(x for graph in graphs for x in graph.captures()))
    for graph in graphs:
        graph.inputs += captured
    return captured


def scalar_like(value: float, other: Tensor) -> Tensor:
    """A constant to combine with a declared tensor: float32 if that one is quantised."""
    if other.quant or other.dtype is None:
        return Tensor.of(value, FLOAT32)
    if is_integer(other.dtype):
        low, high = integer_range(other.dtype)
        value = min(max(value, low), high)
    return Tensor.of(value, other.dtype)
