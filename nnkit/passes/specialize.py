"""Fix a core graph to the sizes of one call.

With sizes known, shape arithmetic folds away, an If with a known condition becomes its branch, and
operators without a kernel become their decompositions. A node that needs a value which is only
computed later is put off, with all that depends on it, to a graph that is specialised in its turn.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor
from nnkit.ops import OPERATORS
from nnkit.ops.control import chosen_branch
from nnkit.ops.expand import decompose, infer_node, is_narrow, is_quantized, spell_quantized, widen
from nnkit.ops.faults import check_declared, run_error
from nnkit.passes.rewrite import Rewriter
from nnkit.support.errors import RuleError

HasKernel = Callable[[Node], bool]


@dataclass
class Specialized:
    ready: Graph  # every size is known; its outputs are the inputs of `rest`, if there is one
    rest: Graph | None


def static_operands(node: Node) -> list[Tensor]:
    """The operands whose values must be known to plan the node."""
    signature = OPERATORS[node.op].signature
    return [x for i, x in enumerate(node.inputs) if x is not None and signature.is_static(i)]


def static_inputs(graph: Graph) -> list[int]:
    """The positions of the inputs that are such operands."""
    needed = {tensor for node in graph.nodes for tensor in static_operands(node)}
    return [position for position, tensor in enumerate(graph.inputs) if tensor in needed]


def specialize(
    graph: Graph, inputs: Sequence[Tensor | None], has_kernel: HasKernel, lenient: bool
) -> Specialized:
    """`inputs` have fixed sizes. Those at `static_inputs` are constants, and absent ones None."""
    writer = _Specializer(has_kernel, lenient)
    for old, new in zip(graph.inputs, inputs, strict=True):
        if new is None:
            writer.absent.add(old)
        else:
            writer.new[old] = new
    writer.walk(graph.nodes)
    fed = [x for x in inputs if x is not None and x.constant is None]
    if not writer.later:
        return Specialized(
            Graph(fed, [*map(writer.get, graph.outputs)], writer.nodes).pruned(), None
        )
    rest = Graph([], [*map(writer.for_later, graph.outputs)], writer.later).pruned()
    rest.inputs = [x for x in rest.readers() if x.constant is None and x not in writer.put_off]
    return Specialized(Graph(fed, [*map(writer.get, rest.inputs)], writer.nodes).pruned(), rest)


class _Specializer(Rewriter):
    def __init__(self, has_kernel: HasKernel, lenient: bool) -> None:
        super().__init__()
        self.has_kernel, self.lenient = has_kernel, lenient
        self.absent: set[Tensor] = set()
        self.later: list[Node] = []
        self.put_off: set[Tensor] = set()

    def nested(self) -> Self:
        inner = type(self)(self.has_kernel, self.lenient)
        inner.origin = self.origin
        return inner

    def get(self, old: Tensor) -> Tensor:
        return self.new.get(old) or old.stored()

    def for_later(self, old: Tensor) -> Tensor:
        """A tensor as the put-off nodes see it. They are the model's, quantisation and all."""
        new = self.get(old)
        return replace(new, name=old.name, quant=old.quant) if new.constant is not None else old

    def place(self, node: Node) -> list[Tensor]:
        if node.op == "Identity":
            return node.operands
        known = all(x.constant is not None for x in node.outputs)
        if known or all(x.constant is not None for x in node.operands):
            return super().place(node)
        if is_narrow(node):
            return widen(self, node)
        if OPERATORS[node.op].decompose is not None and not self.has_kernel(node):
            return decompose(self, node)
        return super().place(node)

    def walk(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if self.absent:
                node = replace(node, inputs=[None if x in self.absent else x for x in node.inputs])
            try:
                self._visit(node)
            except RuleError as error:
                raise run_error(node, error, self.new) from None

    def _visit(self, node: Node) -> None:
        waiting = any(
            x in self.put_off or self.get(x).constant is None for x in static_operands(node)
        )
        if node.op == "If" and not waiting:
            return self._inline(node)
        if waiting or not self.put_off.isdisjoint(node.operands):
            self.later.append(replace(node, inputs=[x and self.for_later(x) for x in node.inputs]))
            return self.put_off.update(node.outputs)
        self.origin, operands = node.source, self.operands(node)
        results = infer_node(node, operands)
        check_declared(node, results, self.new, self.lenient)
        if is_quantized(node):
            return self.bind(node, spell_quantized(self, node, operands))
        typed = Node(node.op, operands, results, node.attrs, origin=node.source)
        return self.bind(node, self.place(typed))

    def _inline(self, node: Node) -> None:
        condition = self.get(node.operands[0])
        OPERATORS["If"].infer([condition], node.attrs, len(node.outputs))
        branch = _renewed(chosen_branch(condition, node.attrs), node.inputs[1:])
        ends = zip(branch.outputs, node.outputs, strict=True)
        self.walk(
            [*branch.nodes, *(Node("Identity", [a], [b], origin=node.source) for a, b in ends)]
        )


def _renewed(branch: Graph, arguments: Sequence[Tensor | None]) -> Graph:
    """A copy that reads `arguments`, with tensors of its own: one graph may be inlined twice."""
    new: dict[Tensor, Tensor | None] = dict(zip(branch.inputs, arguments, strict=True))
    nodes = []
    for node in branch.nodes:
        inputs, outputs = [x and new.get(x, x) for x in node.inputs], [*map(replace, node.outputs)]
        new.update(zip(node.outputs, outputs, strict=True))
        nodes.append(replace(node, inputs=inputs, outputs=outputs, origin=node.source))
    return Graph([], [new.get(x) or x for x in branch.outputs], nodes)
