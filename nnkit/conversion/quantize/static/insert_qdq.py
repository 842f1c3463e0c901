"""Put a quantisation and a dequantisation at each tensor that an assignment rounds.

`fold_qdq` then joins those with the operators between them, as it does for a QDQ model.
"""

from collections.abc import Mapping
from dataclasses import replace

from nnkit.conversion.quantize.fold_qdq import fold_qdq
from nnkit.conversion.quantize.layers import Layer
from nnkit.conversion.quantize.static.assignment import Assignment
from nnkit.conversion.quantize.static.network import Network
from nnkit.conversion.quantize.static.round_weights import RoundedWeights
from nnkit.graph.dtypes import FLOAT32
from nnkit.graph.model import Graph, Node
from nnkit.graph.quantization import QuantParams
from nnkit.graph.tensor import Tensor


def to_integers(
    network: Network, assignment: Assignment, weights: Mapping[Layer, RoundedWeights]
) -> Graph:
    """The graph on quantised tensors. The network's own graph is left as it is."""
    inserter = _QdqInserter(network, assignment, weights)
    return fold_qdq(inserter.write(), inserter.kept_float)


class _QdqInserter:
    def __init__(
        self, network: Network, assignment: Assignment, weights: Mapping[Layer, RoundedWeights]
    ) -> None:
        self.network, self.assignment, self.weights = network, assignment, weights
        self.interface = {*network.graph.inputs, *network.graph.outputs}
        self.new: dict[Tensor, Tensor] = {}  # each activation's floats, after any round trip
        self.converted: dict[tuple[Tensor, QuantParams], Tensor] = {}  # the same, for some readers
        self.kept_float: set[Tensor] = set()
        self.nodes: list[Node] = []

    def write(self) -> Graph:
        graph = self.network.graph
        inputs = [*map(self._enter, graph.inputs)]
        for node in graph.nodes:
            self._visit(node)
        outputs = {y: self._leave(y) for y in dict.fromkeys(graph.outputs)}
        return replace(
            graph, inputs=inputs, outputs=[outputs[y] for y in graph.outputs], nodes=self.nodes
        )

    def _enter(self, x: Tensor) -> Tensor:
        given = x
        if external := self.assignment.external.get(x):
            given = external.tensor(x.shape, x.name)
            self.new[x] = self._dequantize(given)
        if (stored := self.assignment.stored.get(x)) and stored != external:
            self.new[x] = self._round_trip(self.new.get(x, x), stored, self._name(x, stored))
        return given

    def _leave(self, y: Tensor) -> Tensor:
        real = self.new.get(y, y)
        if external := self.assignment.external.get(y):
            return self._quantize(real, external, y.name)
        real.name, real.shape = y.name, y.shape
        return real

    def _visit(self, node: Node) -> None:
        layer = self.network.layer_of.get(node)
        inputs = [x and self.new.get(x, x) for x in node.inputs]
        is_integer = layer in self.assignment.reads
        if layer and is_integer and node is layer.head:
            inputs = self._operands(layer, inputs)
        outputs = [replace(y) for y in node.outputs]
        self.nodes.append(replace(node, inputs=inputs, outputs=outputs))
        self.new |= zip(node.outputs, outputs, strict=True)
        if layer and not is_integer:
            self.kept_float.update(outputs)
        elif layer and node is layer.nodes[-1]:
            y, params = layer.output, self.assignment.stored[layer.output]
            self.new[y] = self._round_trip(outputs[0], params, self._name(y, params))
        for old, y in zip(node.outputs, outputs, strict=True):
            if old in self.assignment.stored or old in self.assignment.external:
                y.name = ""  # the integers take the name

    def _operands(self, layer: Layer, inputs: list[Tensor | None]) -> list[Tensor | None]:
        data = [*map(self._read, layer.data, self.assignment.reads[layer])]
        if rounded := self.weights.get(layer):
            name = bias.name if (bias := layer.head.input(2)) else ""
            data += [self._dequantize(rounded.stored), Tensor.of(rounded.bias, name=name)]
        return [*data, *inputs[len(data) :]]

    def _read(self, x: Tensor, params: QuantParams) -> Tensor:
        real = self.new.get(x, x)
        if self.assignment.stored.get(x) == params:
            return real
        if (x, params) not in self.converted:
            self.converted[x, params] = (
                self._dequantize(params.constant(x.data, x.name))
                if x.constant
                else self._round_trip(real, params, x.name and f"{x.name}_{params.dtype}")
            )
        return self.converted[x, params]

    def _name(self, x: Tensor, params: QuantParams) -> str:
        """A tensor's name for its integers, unless the interface needs it."""
        return f"{x.name}_{params.dtype}" if x in self.interface else x.name

    def _round_trip(self, real: Tensor, params: QuantParams, name: str) -> Tensor:
        return self._dequantize(self._quantize(real, params, name))

    def _quantize(self, real: Tensor, params: QuantParams, name: str) -> Tensor:
        self.nodes.append(Node("Requantize", [real], [params.tensor(real.shape, name)]))
        return self.nodes[-1].outputs[0]

    def _dequantize(self, stored: Tensor) -> Tensor:
        self.nodes.append(Node("Requantize", [stored], [Tensor("", FLOAT32, stored.shape)]))
        return self.nodes[-1].outputs[0]
