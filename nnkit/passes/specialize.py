"""Fix a core graph to the sizes of one call.

With sizes known, shape arithmetic folds away, an If with a known condition becomes its branch, and
operators without a kernel become their decompositions. What no plan can hold is left to the host:
loops, sequences, strings, and results whose sizes depend on the data. A node that needs a value
which is only computed later is put off, with all that depends on it, to a graph that is
specialised in its turn.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

from nnkit.graph.dtypes import FLOAT32
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor, Unknown
from nnkit.ops import OPERATORS
from nnkit.ops.core.decompose import (
    decompose,
    decompose_quantized,
    infer_node,
    is_bookkeeping,
    is_foldable,
    is_narrow,
    is_quantized,
    widen,
)
from nnkit.ops.core.errors import check_declared, run_error
from nnkit.ops.tensor.control_flow import chosen_branch, scan_operands
from nnkit.passes.rewrite import Rewriter
from nnkit.support.errors import RuleError
from nnkit.support.host import require_memory

HasKernel = Callable[[Node], bool]

MAX_UNROLLED = 20_000  # a model's Scan with more steps times nodes is driven from the host


@dataclass
class Specialized:
    """Three graphs that run one after another."""

    ready: Graph  # every size is known
    host: Graph  # its outputs are the inputs of `rest`, or else the results
    sources: list[Tensor]  # for each input of `host`, a given input or an output of `ready`
    rest: Graph | None


def static_operands(node: Node) -> list[Tensor]:
    """The operands whose values must be known to plan the node."""
    positions = _static_positions(node.op, len(node.inputs))
    return [x for position in positions if (x := node.inputs[position]) is not None]


@cache
def _static_positions(op: str, count: int) -> tuple[int, ...]:
    return tuple(filter(OPERATORS[op].signature.is_static, range(count)))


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
    outputs, rest = [writer.for_later(y) for y in graph.outputs], None
    if writer.later:
        rest = _closed(writer.later, outputs)
        outputs = rest.inputs
    host = _closed(writer.host, outputs)
    sources = [writer.get(x) for x in host.inputs]
    computed = [x for x in dict.fromkeys(sources) if x not in inputs]
    return Specialized(_closed(writer.nodes, computed), host, sources, rest)


def _closed(nodes: list[Node], outputs: list[Tensor]) -> Graph:
    graph = Graph([], outputs, nodes).pruned()
    return replace(graph, inputs=graph.captures())


def _is_idle_cast(node: Node) -> bool:
    return node.op == "Cast" and node.operands[0].dtype == node.attrs["to"] == FLOAT32


class _NeedsHost(Exception):
    """The model's node that is being decomposed cannot be part of a plan."""


class _Specializer(Rewriter):
    def __init__(self, has_kernel: HasKernel, lenient: bool, origin: Node | None = None) -> None:
        super().__init__(origin)
        self.has_kernel, self.lenient = has_kernel, lenient
        self.absent: set[Tensor] = set()
        self.host: list[Node] = []
        self.later: list[Node] = []
        self.hosted: set[Tensor] = set()  # the outputs of `host`
        self.put_off: set[Tensor] = set()  # those of `later`

    def nested(self) -> "_Specializer":
        return _Specializer(self.has_kernel, True, self.origin)

    def get(self, old: Tensor) -> Tensor:
        return self.new.get(old) or old.stored()

    def for_later(self, old: Tensor) -> Tensor:
        """A tensor as the nodes outside the plan see it: the model's, quantisation and all."""
        new = self.get(old)
        return replace(new, name=old.name, quant=old.quant) if new.constant is not None else old

    def place(self, node: Node) -> list[Tensor]:
        if node.op == "Identity" or _is_idle_cast(node):
            return node.operands
        if all(y.constant is not None for y in node.outputs) or is_foldable(node):
            return super().place(node)
        if any(x.stays_on_host or not x.is_static for x in (*node.operands, *node.outputs)):
            raise _NeedsHost
        if node.op == "Expand":  # as a view it takes no memory, but its readers walk all of it
            require_memory(node.outputs[0].size * node.outputs[0].type.itemsize, node.label)
        if is_narrow(node):
            return widen(self, node)
        if OPERATORS[node.op].decompose is not None and not self.has_kernel(node):
            return decompose(self, node)
        if any(x.constant is None for x in static_operands(node)):
            raise _NeedsHost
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
        waiting = any(self.get(x).constant is None for x in static_operands(node))
        if node.op == "If" and not waiting:
            return self._inline(node)
        if waiting or not self.put_off.isdisjoint(node.operands):
            return self._leave(node, self.later, self.put_off)
        if not self.hosted.isdisjoint(node.operands):
            if is_bookkeeping(node) and node.op != "Scan":
                return self._leave(node, self.host, self.hosted)
            return self._leave(node, self.later, self.put_off)
        try:
            return self.bind(node, self._specialize_node(node))
        except (_NeedsHost, Unknown):
            return self._leave(node, self.host, self.hosted)

    def _leave(self, node: Node, nodes: list[Node], outputs: set[Tensor]) -> None:
        nodes.append(replace(node, inputs=[x and self.for_later(x) for x in node.inputs]))
        outputs.update(node.outputs)

    def _specialize_node(self, node: Node) -> list[Tensor]:
        self.origin, operands = node.source, self.operands(node)
        results = infer_node(node, operands)
        if node.op == "Loop":
            raise _NeedsHost
        if node.op == "Scan":
            results = self._unroll(node.attrs["body"], *scan_operands(operands, node.attrs))
        check_declared(node, results, self.new, self.lenient)
        if node.op == "Scan":
            return results
        if is_quantized(node):
            return decompose_quantized(self, node, operands)
        return self.place(Node(node.op, operands, results, node.attrs, origin=node.source))

    def _unroll(
        self, body: Graph, states: list[Tensor], sequences: list[Tensor], shared: list[Tensor]
    ) -> list[Tensor]:
        """A model's Scan joins the plan if all of its body does, at the same sizes each step."""

        def step(inner: _Specializer, *arguments: Tensor) -> list[Tensor]:
            inner.new.update(zip(body.inputs, [*arguments, *shared], strict=True))
            inner.walk(body.nodes)
            results = [inner.get(y) for y in body.outputs]
            changes = any(a.shape != b.shape for a, b in zip(states, results, strict=False))
            if inner.host or inner.later or changes:
                raise _NeedsHost
            return results

        if not 0 < sequences[0].sizes[0] * (len(body.nodes) + 1) <= MAX_UNROLLED:
            raise _NeedsHost
        return self.scan(step, states, sequences)

    def _inline(self, node: Node) -> None:
        condition = self.get(node.operands[0])
        OPERATORS["If"].infer([condition], node.attrs, len(node.outputs))
        branch = chosen_branch(condition, node.attrs).applied(node.inputs[1:])
        ends = zip(branch.outputs, node.outputs, strict=True)
        self.walk(
            [*branch.nodes, *(Node("Identity", [a], [b], origin=node.source) for a, b in ends)]
        )
