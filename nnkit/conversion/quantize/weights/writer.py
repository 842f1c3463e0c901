"""Rewrite a float layer so that it reads integer weights, in its runtime's own form."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from nnkit.conversion.quantize.weights.operands import Role, WeightOperand
from nnkit.conversion.quantize.weights.storage import StorageRules
from nnkit.formats.circle.integer_layers import multiply
from nnkit.graph.dtypes import FLOAT32, is_float
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor
from nnkit.ops import OPERATORS
from nnkit.ops.core.decompose import infer_node
from nnkit.ops.core.tracer import Tracer
from nnkit.ops.quant.integer_weights import IntegerWeights


@dataclass(frozen=True)
class Rounded:
    """An operand, and the integers that take its place."""

    operand: WeightOperand
    integers: IntegerWeights
    dynamic: bool  # the layer rounds its input too


def write_layers(
    graph: Graph, chosen: Mapping[Node, Mapping[int, Rounded]], rules: StorageRules
) -> Graph:
    """The graph with these operands of these nodes, which may be in bodies, as integers."""
    everything = (each for weights in chosen.values() for each in weights.values())
    multiplied = {each.integers for each in everything if each.operand.role == Role.DENSE}

    def rewritten(old: Graph) -> Graph:
        writer = _LayerWriter(rules, multiplied, is_body=old is not graph)
        for node in old.nodes:
            if node in chosen:
                writer.write(node, chosen[node])
            elif bodies := {k: rewritten(v) for k, v in node.attrs.items() if isinstance(v, Graph)}:
                writer.nodes.append(replace(node, attrs=node.attrs | bodies))
            else:
                writer.nodes.append(node)
        return replace(old, nodes=writer.nodes)

    return rewritten(graph)


class _LayerWriter(Tracer):
    """Collects the nodes of one graph. `multiplied` are the weights that some dense layer reads."""

    def __init__(self, rules: StorageRules, multiplied: set[IntegerWeights], is_body: bool) -> None:
        super().__init__()
        self.rules, self.multiplied, self.is_body = rules, multiplied, is_body
        self.quantized: dict[Tensor, list[Tensor]] = {}  # each input is rounded once

    def emit(
        self, op: str, inputs: Sequence[Tensor | None], attrs: dict[str, Any], count: int = 1
    ) -> list[Tensor]:
        """Add a node, whose weights may carry their scales."""
        likes = [Tensor() for _ in range(count)]
        node = Node(op, [*inputs], likes, OPERATORS[op].complete(attrs), origin=self.origin)
        return self.place(replace(node, outputs=infer_node(node, inputs)))

    def write(self, node: Node, weights: Mapping[int, Rounded]) -> None:
        """Add what computes the node's own outputs, in float32, from these weights."""
        self.origin = node.source
        inputs = [
            x if at in weights else x and self._widened(x) for at, x in enumerate(node.inputs)
        ]
        results = self._layer(replace(node, inputs=inputs), weights)
        for result, y in zip(results, node.outputs, strict=True):
            end = self.cast(result, y.type)
            maker = next(new for new in reversed(self.nodes) if end in new.outputs)
            maker.outputs = [y if each is end else each for each in maker.outputs]

    def _widened(self, x: Tensor) -> Tensor:
        if x.dtype is None or not is_float(x.type) or x.type == FLOAT32:
            return x
        return Tensor.of(x.data, FLOAT32, x.name) if x.constant else self.cast(x, FLOAT32)

    def _layer(self, node: Node, weights: Mapping[int, Rounded]) -> list[Tensor]:
        first, is_onnx = next(iter(weights.values())), self.rules.family == "onnx"
        if first.operand.role == Role.DENSE:
            return [self._dense(node, first)]
        if first.operand.role == Role.TABLE:
            return [self._lookup(node, first.integers)]
        inputs, attrs = [*node.inputs], node.attrs
        if first.operand.role == Role.FILTER and first.dynamic:
            codes = first.integers.quantized
            filters = Tensor.of(first.operand.from_matrix(codes.data), name=codes.name)
            inputs[1] = replace(filters, quant=codes.quant)
        else:
            for position, each in weights.items():
                inputs[position] = self._dequantized(each)
        if is_onnx and first.dynamic and len(weights) == 2:
            attrs = attrs | {"byte_factors": 1}
        return self.emit(node.op, inputs, attrs, len(node.outputs))

    def _dequantized(self, weights: Rounded) -> Tensor:
        return self.op(
            "DequantizeWeights",
            *weights.integers.operands,
            block_size=weights.integers.block_size,
            shape=weights.operand.tensor.sizes,
            order=weights.operand.order,
            dynamic=weights.dynamic,
        )

    def _dense(self, node: Node, weights: Rounded) -> Tensor:
        x, addend, attrs, depth = node.operands[0], node.input(2), node.attrs, weights.operand.depth
        if attrs.get("transA") and x.rank > 1:
            x = self.transpose(x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])
        if node.op == "circle.FullyConnected":
            addend = addend and self._as_vector(addend)
            if not attrs["keep_dims"] and (x.shape is None or x.dims[1:] != (depth,)):
                x = self.reshape(x, [-1, depth])
        y = self._scaled(self._product(x, weights), attrs.get("alpha", 1))
        if addend is None or attrs.get("beta") == 0:
            return y
        return self.op("Add", y, self._scaled(addend, attrs.get("beta", 1)))

    def _as_vector(self, x: Tensor) -> Tensor:
        return Tensor.of(x.data.ravel(), name=x.name) if x.constant else self.reshape(x, [-1])

    def _scaled(self, x: Tensor, factor: float) -> Tensor:
        return x if factor == 1 else self.op("Mul", x, self.like(factor, x))

    def _product(self, x: Tensor, weights: Rounded) -> Tensor:
        """x times the transpose of the weights' matrix."""
        integers, rules = weights.integers, self.rules
        if rules.family != "onnx":
            form = {"tflite": rules.family == "tflite", "onert": rules.is_onert}
            return multiply(self, x, integers, dynamic=weights.dynamic, **form)
        if integers.block_size:
            zeros = integers.zeros and Tensor.of(integers.zeros.data, FLOAT32)
            operands = integers.codes, integers.scales, zeros
            return self.op("PackedMatMul", x, *operands, block_size=integers.block_size)
        if not weights.dynamic:
            return self.op("MatMul", x, self._real_columns(integers))
        # This is the pattern that onnxruntime makes one kernel of.
        if x not in self.quantized:
            self.quantized[x] = self.emit("DynamicQuantizeLinear", [x], {}, 3)
        steps, step, zero = self.quantized[x]
        sums = self.cast(self.op("MatMulInteger", steps, integers.columns, zero), FLOAT32)
        return self.op("Mul", sums, self.op("Mul", step, integers.row_scales))

    def _real_columns(self, weights: IntegerWeights) -> Tensor:
        """onnxruntime fuses DequantizeLinear into a MatMul, and within a body it fails to."""
        if self.is_body:
            return self.op("Mul", self.cast(weights.columns, FLOAT32), weights.row_scales)
        return self.op("DequantizeLinear", weights.columns, weights.row_scales, axis=1)

    def _lookup(self, node: Node, table: IntegerWeights) -> Tensor:
        indices, negative = node.operands[1], node.attrs["negative"]
        if self.rules.family != "onnx" or table.block_size:
            attrs = {"block_size": table.block_size, "negative": negative}
            return self.op("PackedGather", indices, *table.operands, **attrs)
        if table in self.multiplied:  # a tied table is stored as its product needs it
            columns = self.op("Gather", table.columns, indices, axis=1, negative=negative)
            rows = self.op("MoveAxis", columns, source=0, destination=-1)
        else:
            rows = self.op("Gather", table.codes, indices, negative=negative)
        scales = self.op("Gather", table.row_scales, indices, negative=negative)
        return self.op("Mul", self.cast(rows, FLOAT32), self.unsqueeze(scales, -1))
