"""Relate an edited model to the file that it was read from."""

from dataclasses import replace
from typing import NamedTuple

from nnkit.formats.encoded import Encoded
from nnkit.formats.load import parse
from nnkit.formats.signatures import find_signature
from nnkit.graph.model import Graph, Model, Node
from nnkit.graph.tensor import Tensor
from nnkit.support.log import holding


class Wiring(NamedTuple):
    """How the inputs and outputs of a model lie among those of a file that computes it."""

    inputs: list[int]  # for each of the file's inputs, its position among the model's
    outputs: list[int]  # for each of the model's outputs, its position among the file's


class SourceFile:
    """The file behind a model. `graph` is the one of its graphs that is the model's main one."""

    def __init__(self, model: Model) -> None:
        self.data: memoryview = vars(model)["data"]
        with holding():  # the first reading has given the notes
            self.stored = parse(self.data, model.path)
        self.signature = next((each.key for each in model.main_signatures), None)
        self.number = 0
        if self.signature is not None:
            self.number = find_signature(self.stored, self.signature).graph
        self.graph = self.stored.graphs[self.number]

    def wiring(self, model: Model) -> Wiring | None:
        """How the file as it is computes the model. None if it has to be edited for that."""
        graph, copies = self._without_copies(model.graph)
        if len(graph.nodes) != len(self.graph.nodes):
            return None
        stored = self._counterparts(model, graph)
        if len(set(stored.values())) < len(stored):
            return None
        fed = self.graph.inputs
        inputs = [stored.get(x) for x in model.inputs]
        outputs = [stored.get(copies.get(y, y)) for y in model.outputs]
        if set(inputs) != set(fed) or set(outputs) != set(self.graph.outputs):
            return None
        return Wiring(
            [inputs.index(x) for x in fed], [self.graph.outputs.index(y) for y in outputs if y]
        )

    def whole(self, name: str) -> Encoded:
        """The file as it is. ONNX becomes binary, with its external data inside if that fits."""
        if self.stored.format != "onnx":
            return Encoded([self.data])
        from nnkit.formats.onnx.exporter.copy import copy_onnx

        with holding():
            return copy_onnx(self.stored, name=name)

    def excerpt(self, model: Model, name: str) -> tuple[Encoded, Wiring]:
        """A file called `name` with the model's nodes, and only the tensors that those use."""
        graph, copies = self._without_copies(model.graph)
        wanted = [copies.get(y, y) for y in model.outputs]
        outputs = list(dict.fromkeys(wanted))
        read = {*outputs, *(x for node in graph.nodes for x in node.reads())}
        used = {position: x for position, x in enumerate(model.inputs) if x in read}
        graph = replace(graph, inputs=[*used.values()], outputs=outputs)
        positions = {y: position for position, y in enumerate(outputs)}
        wiring = Wiring([*used], [positions[y] for y in wanted])
        counterparts = self._counterparts(model, graph)
        if model.format == "onnx":
            from nnkit.formats.excerpt.write_onnx import write_onnx

            return write_onnx(self.data, model.path, graph, counterparts, name), wiring
        from nnkit.formats.excerpt.write_circle import write_circle

        return write_circle(self.data, self.stored, self.number, graph, counterparts), wiring

    def _without_copies(self, graph: Graph) -> tuple[Graph, dict[Tensor, Tensor]]:
        """Leave out the nodes that nnkit has added, each of which gives a tensor a second name."""
        own: list[Node] = []
        copies: dict[Tensor, Tensor] = {}
        for node in graph.nodes:
            if node.index < len(self.graph.nodes):
                own.append(node)
            else:
                copies[node.outputs[0]] = copies.get(node.operands[0], node.operands[0])
        return replace(graph, nodes=own), copies

    def _counterparts(self, model: Model, graph: Graph) -> dict[Tensor, Tensor]:
        """The file's tensor for each of the graph's: the one in its place, or of its name."""
        found: dict[Tensor, Tensor] = {}
        for node in graph.nodes:
            stored = self.graph.nodes[node.index]
            ours, theirs = [*node.inputs, *node.outputs], [*stored.inputs, *stored.outputs]
            found.update((x, y) for x, y in zip(ours, theirs, strict=True) if x and y)
        ends = [*self.graph.tensors, *self.graph.inputs, *self.graph.outputs]
        by_name = {x.name: x for x in ends}
        captured = (x for node in graph.nodes if node.subgraphs for x in node.reads())
        for x in (*graph.inputs, *graph.outputs, *captured):
            if x not in found and (name := model.former_names.get(x, x.name)) in by_name:
                found[x] = by_name[name]
        return found
