"""Nodes, graphs and models.

One type serves two stages. A model as read holds its file's own operators, broken or not. Lowering
gives a graph in the core vocabulary, whose nodes each point to their `origin` in the file.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from nnkit.graph.names import NamePair
from nnkit.graph.tensor import Constant, Tensor
from nnkit.support.errors import Fault, Operand, RuleError
from nnkit.support.text import plain, quote

if TYPE_CHECKING:
    from nnkit.graph.custom_op import CustomOp


@dataclass(eq=False, slots=True)
class Node:
    op: str
    inputs: list[Tensor | None]  # None: an optional operand left out
    outputs: list[Tensor]
    attrs: dict[str, Any] = field(default_factory=dict)
    name: str = ""
    domain: str = ""
    index: int = 0  # the position in its graph, as the file has it
    scope: str = ""  # the subgraph that holds it, if that is not the main graph
    roles: Sequence[str] = ()  # what the file's format calls the operands
    damaged: bool = False  # its reader has reported it, so later checks pass over it
    origin: Node | None = None
    overload: str = ""  # which of the model's functions of this name it calls

    @property
    def source(self) -> Node:
        """The file's operator that this node came from."""
        return self.origin or self

    @property
    def operands(self) -> list[Tensor]:
        return list(filter(None, self.inputs))

    def input(self, position: int) -> Tensor | None:
        """The operand at this position, or None if it is left out."""
        return self.inputs[position] if position < len(self.inputs) else None

    @property
    def subgraphs(self) -> list[Graph]:
        if not self.attrs:
            return []
        return [value for value in self.attrs.values() if isinstance(value, Graph)]

    def reads(self) -> list[Tensor]:
        """The operands, and what nested graphs take from outside themselves."""
        found = self.operands
        for graph in self.subgraphs:
            found += graph.captures()
        return found

    @property
    def kind(self) -> str:
        return f"{self.domain}.{self.op}" if self.domain else self.op

    @property
    def callee(self) -> tuple[str, str, str]:
        return self.domain, self.op, self.overload

    @property
    def label(self) -> str:
        """`ADD (operator 12, output "sum")`: the file's operator, as messages name it."""
        node = self.source
        output = next((tensor.name for tensor in node.outputs if tensor.name), "")
        parts = [f"operator {node.index}" + (f" of {plain(node.scope)}" if node.scope else "")]
        parts += [f"named {quote(node.name)}"] if node.name not in ("", output) else []
        parts += [f"output {quote(output)}"] if output else []
        return f"{plain(node.kind)} ({', '.join(parts)})"

    def fault(
        self,
        error: RuleError,
        types: Mapping[Tensor, Tensor] | None = None,
        severity: Literal["error", "warning"] = "error",
    ) -> Fault:
        """A broken rule in the file's own terms. `types` gives what the operands turned out as."""
        node, types = self.source, types or {}
        rows = [
            Operand(
                node.roles[position] if position < len(node.roles) else f"input {position}",
                tensor.name,
                types.get(tensor, tensor).type_text,
            )
            for position, tensor in enumerate(node.inputs[:16])
            if tensor is not None
        ]
        message, details = f"{self.label} {error.summary}", (error.detail,) if error.detail else ()
        return Fault(error.code, message, error.hint, severity, self.label, tuple(rows), details)


@dataclass(eq=False)
class Graph:
    inputs: list[Tensor] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    name: str = ""
    tensors: list[Tensor] = field(default_factory=list)  # all that the file declares here
    state: dict[Tensor, Tensor] = field(default_factory=dict)  # variable: its value after a call

    def walk(self) -> Iterator[Node]:
        """Every node, those of nested graphs included."""
        for node in self.nodes:
            yield node
            for subgraph in node.subgraphs:
                yield from subgraph.walk()

    def readers(self) -> dict[Tensor, list[Node | None]]:
        """Who reads each tensor. None stands for the graph's caller."""
        found: dict[Tensor, list[Node | None]] = {}
        for node in self.nodes:
            for tensor in node.operands:
                found.setdefault(tensor, []).append(node)
        for tensor in self.outputs:
            found.setdefault(tensor, []).append(None)
        return found

    def producers(self) -> dict[Tensor, Node]:
        return {tensor: node for node in self.nodes for tensor in node.outputs}

    def captures(self) -> list[Tensor]:
        """What the graph reads that is neither its own nor a constant."""
        own = {*self.inputs, *self.producers()}
        read = [*(x for node in self.nodes for x in node.reads()), *self.outputs]
        return list(dict.fromkeys(x for x in read if x not in own and x.constant is None))

    def pruned(self) -> Graph:
        """A core graph without the nodes that no output needs."""
        needed, kept = {*self.outputs, *self.state.values()}, []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs):
                kept.append(_with_pruned_subgraphs(node) if node.subgraphs else node)
                needed.update(node.operands)
        return Graph(self.inputs, self.outputs, kept[::-1], self.name, state=self.state)

    def applied(self, arguments: Sequence[Tensor | None]) -> Graph:
        """A core graph's copy that reads `arguments`. Its tensors are new, so it can be inlined."""
        new: dict[Tensor, Tensor | None] = dict(zip(self.inputs, arguments, strict=True))
        nodes = []
        for node in self.nodes:
            inputs = [x and new.get(x, x) for x in node.inputs]
            outputs = [replace(y) for y in node.outputs]
            new.update(zip(node.outputs, outputs, strict=True))
            nodes.append(replace(node, inputs=inputs, outputs=outputs, origin=node.source))
        return Graph([], [new.get(y) or y for y in self.outputs], nodes)

    def substitute(self, new: Mapping[Tensor, Tensor]) -> Graph:
        """A copy of a graph as read, with other tensors in the place of some, in subgraphs too."""

        def each(tensors: Sequence[Tensor]) -> list[Tensor]:
            return [new.get(x, x) for x in tensors]

        nodes = [
            replace(
                node,
                inputs=[x and new.get(x, x) for x in node.inputs],
                outputs=each(node.outputs),
                attrs={
                    name: value.substitute(new) if isinstance(value, Graph) else value
                    for name, value in node.attrs.items()
                },
            )
            for node in self.nodes
        ]
        return Graph(each(self.inputs), each(self.outputs), nodes, self.name, each(self.tensors))


def _with_pruned_subgraphs(node: Node) -> Node:
    graphs = {name: old for name, old in node.attrs.items() if isinstance(old, Graph)}
    pruned = {name: old.pruned() for name, old in graphs.items()}
    if all(pruned[name].nodes == old.nodes for name, old in graphs.items()):
        return node
    return replace(node, attrs={**node.attrs, **pruned}, origin=node.source)


@dataclass(frozen=True)
class Signature:
    """A named entry point, with public names for its inputs and outputs."""

    key: str
    graph: int
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]


@dataclass(eq=False)
class Model:
    """A model as its file has it. Make one with `nnkit.load` or `nnkit.GraphBuilder`."""

    format: Literal["onnx", "circle", "tflite", "nnkit"]
    graphs: list[Graph]  # the first is the main one
    version: int = 0
    opsets: dict[str, int] = field(default_factory=dict)
    producer: str = ""
    metadata: dict[str, str] = field(default_factory=dict)
    signatures: list[Signature] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)  # what reading found, for `validate`
    path: Path | None = None
    functions: dict[tuple[str, str, str], Any] = field(default_factory=dict)  # as `Node.callee`
    # The ONNX inputs that have a default, each with the constant that the graph reads in its place.
    defaults: dict[Tensor, Tensor] = field(default_factory=dict)
    # What the file calls the tensors that have been given their signature's names.
    former_names: dict[Tensor, str] = field(default_factory=dict)
    ops: dict[str, CustomOp] = field(default_factory=dict)  # the user's definitions, by name

    @property
    def graph(self) -> Graph:
        return self.graphs[0]

    @property
    def inputs(self) -> list[Tensor]:
        """What a caller must provide. A constant that the file also lists as an input is not."""
        return [x for x in self.graph.inputs if x.constant is None and not x.variable]

    @property
    def outputs(self) -> list[Tensor]:
        return self.graph.outputs

    @property
    def overridable(self) -> list[Tensor]:
        """The inputs that have a default. A caller may give them by name."""
        return list(self.defaults)

    @property
    def resizable(self) -> list[Tensor]:
        """The Circle or TFLite inputs with no dynamic dimension, which a lenient run may resize."""
        return [x for x in self.inputs if x.is_static and self.format in ("circle", "tflite")]

    @property
    def main_signatures(self) -> list[Signature]:
        """Those whose graph is the main one."""
        return [signature for signature in self.signatures if signature.graph == 0]

    @property
    def input_names(self) -> list[NamePair]:
        """Both names of each input."""
        return self._name_pairs(self.inputs, [s.inputs for s in self.main_signatures])

    @property
    def output_names(self) -> list[NamePair]:
        """Both names of each output."""
        return self._name_pairs(self.outputs, [s.outputs for s in self.main_signatures])

    def _name_pairs(self, tensors: list[Tensor], named: list[dict[str, Tensor]]) -> list[NamePair]:
        """By the first signature. A tensor that is listed twice takes its names there in turn."""
        public: dict[Tensor, list[str]] = {}
        for name, x in named[0].items() if named else ():
            public.setdefault(x, []).append(name)
        return [
            NamePair(self.former_names.get(x, x.name), public[x].pop(0) if public.get(x) else None)
            for x in tensors
        ]

    def inputs_by_name(self) -> dict[str, Tensor]:
        """The inputs, overridable ones too, by every name that they have."""
        inputs = [*self.inputs, *self.overridable]
        return self._by_name(inputs, [s.inputs for s in self.main_signatures])

    def outputs_by_name(self) -> dict[str, Tensor]:
        """The outputs by every name that they have."""
        return self._by_name(self.outputs, [s.outputs for s in self.main_signatures])

    def tensors_by_name(self) -> dict[str, Tensor]:
        """The main graph's tensors by every name that they have."""
        graph, signatures = self.graph, self.main_signatures
        tensors = [*graph.tensors, *graph.producers(), *self.inputs, *self.outputs]
        sides = [*(s.outputs for s in signatures), *(s.inputs for s in signatures)]
        return self._by_name([x for x in tensors if x.name], sides)

    def _by_name(self, tensors: list[Tensor], named: list[dict[str, Tensor]]) -> dict[str, Tensor]:
        """Where two tensors have one name, it means the one whose own name it is."""
        found, wanted = {x.name: x for x in tensors}, set(tensors)
        others = [pair for side in named for pair in side.items()]
        for name, x in (*others, *((name, x) for x, name in self.former_names.items())):
            if x in wanted:
                found.setdefault(name, x)
        return found

    def all_graphs(self) -> list[Graph]:
        nested = [sub for top in self.graphs for node in top.walk() for sub in node.subgraphs]
        return [*self.graphs, *nested]

    def constants(self) -> list[Constant]:
        """Those of all graphs, in an order that depends on the file alone."""
        tensors: list[Any] = []
        for graph in self.all_graphs():
            tensors += graph.tensors
            tensors += [x for node in graph.nodes for x in (*node.inputs, *node.attrs.values())]
        found = (x.constant for x in tensors if isinstance(x, Tensor) and x.constant is not None)
        return list(dict.fromkeys(found))

    def __getstate__(self) -> tuple[dict[str, Any], dict[str, bytes]]:
        """A reader's subclass may hold a view of the file, and no view can be pickled."""
        views = {name: bytes(x) for name, x in vars(self).items() if isinstance(x, memoryview)}
        return {name: x for name, x in vars(self).items() if name not in views}, views

    def __setstate__(self, state: tuple[dict[str, Any], dict[str, bytes]]) -> None:
        self.defaults, self.former_names, self.ops = {}, {}, {}  # older pickles lack them
        vars(self).update(state[0], **{name: memoryview(x) for name, x in state[1].items()})

    def __repr__(self) -> str:
        return f"<nnkit.Model: {self.format}, {len(self.graph.nodes)} operators>"
