"""Make a model of some of a model's operators, fed with the values that they had in the whole."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from nnkit.analysis.reduce.values import following
from nnkit.formats.importer import topological_order
from nnkit.graph.dtypes import Array
from nnkit.graph.model import Graph, Model, Node
from nnkit.graph.tensor import Constant, Tensor


class Parts:
    def __init__(self, model: Model, values: Mapping[Tensor, Array]) -> None:
        self._model, self._values = model, values
        self.nodes = topological_order(model.graph.nodes)
        self._read = {x for node in self.nodes for x in node.reads()}
        self._results = set(model.outputs)
        variables = [x for x in model.graph.tensors if x.variable or x.kind == "RESOURCE"]
        captured = [x for node in self.nodes if node.subgraphs for x in node.reads()]
        self._never_constant = following(model, [*model.inputs, *variables]) | {*captured}

    def complete(self, nodes: Sequence[Node]) -> list[Node]:
        """The nodes, with the producers of those operands that cannot be given a value."""
        chosen, lacking = set(nodes), set[Tensor]()
        for node in reversed(self.nodes):
            if node in chosen or not lacking.isdisjoint(node.outputs):
                chosen.add(node)
                lacking.update(x for x in node.reads() if x not in self._values)
        return [node for node in self.nodes if node in chosen]

    def cut(self, nodes: Sequence[Node]) -> tuple[Model, list[Array]]:
        """The model of these nodes, with fixed sizes, and its inputs.

        What they read from the others becomes an input, or a constant if weights alone decide it.
        Its outputs are the results that none of them reads, and those of the whole model.
        """
        made = dict.fromkeys(y for node in nodes for y in node.outputs if y.name)
        read = dict.fromkeys(x for node in nodes for x in node.reads())
        given = [x for x in read if x not in made and x in self._values]
        unread = [y for y in made if y not in read and y.kind != "RESOURCE"]
        # A result that nothing used, such as a dropout's mask, may well differ between backends.
        outputs = [y for y in made if y in self._results or (y in unread and y in self._read)]
        new = {x: self._sized(x) for x in (*given, *made) if x in self._values}
        for x in filter(self._is_weight, given):
            new[x].constant = Constant(self._values[x])
        inputs = [x for x in given if not self._is_weight(x)]
        graph = Graph(inputs, outputs or unread, list(nodes), self._model.graph.name)
        model = replace(self._model, graphs=[graph.substitute(new), *self._model.graphs[1:]])
        return model, [self._values[x] for x in inputs]

    def _sized(self, x: Tensor) -> Tensor:
        value = self._values[x]
        return replace(x, dtype=value.dtype, shape=value.shape, advisory=None)

    def _is_weight(self, x: Tensor) -> bool:
        dtype = self._values[x].dtype
        return x not in self._never_constant and dtype.kind in "biuf" and dtype.isbuiltin == 1
