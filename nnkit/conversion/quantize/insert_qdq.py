"""Choose a float graph's scales, and put a quantisation and a dequantisation at each tensor.

`fold_qdq` then joins those with the operators between them, as it does for a QDQ model.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnkit.conversion.quantize.calibrate import Progress, Sample, ranges
from nnkit.conversion.quantize.int8_rules import fixed_params, is_global_pool, rule_for
from nnkit.graph.dtypes import FLOAT32, INT8, Array, DType, Quantization, integer_range
from nnkit.graph.model import Graph, Node
from nnkit.graph.quantization import QuantParams
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.registry import Trait
from nnkit.ops.core.traits import has_trait

LARGEST_VALUE = 1e8  # past this a tensor holds a mask's fill, which no scale can serve
FINEST_STEP = 1e-12  # the product of two must still be a normal float32

_LAYER = Trait.CONVOLUTION | Trait.MATMUL
_FLAT_BEYOND = {"Sigmoid": 8.0, "Tanh": 4.0}  # an input gains nothing from steps further out
_ONE_DATA_OPERAND = Trait.SELECTS | Trait.KEEPS_SCALE | Trait.CLAMPS | Trait.REDUCES


def insert_qdq(
    graph: Graph, dtype: DType, samples: Sequence[Sample], progress: Progress | None
) -> Graph:
    delicate, readers = _statistics(graph), graph.readers()
    able = [node for node in graph.nodes if _data_of(node) and node not in delicate]
    inner = {node.outputs[0] for node in able if _joins_its_reader(node, readers)}
    ends = dict.fromkeys(x for node in able for x in (*_data_of(node), *node.outputs))
    tensors = [x for x in ends if is_real(x) and not x.constant and x not in inner]
    all_params = {}
    for x, (low, high) in ranges(graph, tensors, samples, progress).items():
        reach = max(_FLAT_BEYOND.get(n.op, np.inf) if n else np.inf for n in readers.get(x, [None]))
        if params := _covering(max(low, -reach), min(high, reach), dtype):
            all_params[x] = params
    inserter = _QdqInserter(graph, dtype, all_params, inner)
    for node in graph.nodes:
        inserter.visit(node, [] if node in delicate else _data_of(node))
    return replace(graph, nodes=inserter.nodes)


def is_real(x: Tensor) -> bool:
    return x.kind == "tensor" and x.dtype is not None and x.dtype == FLOAT32


def _data_of(node: Node) -> list[Tensor]:
    """The operands that the node's integer form takes quantised, if it has such a form."""
    if not rule_for(node) or node.op == "Div" or not is_real(node.outputs[0]):
        return []
    if has_trait(node, _ONE_DATA_OPERAND):
        return node.operands[:1]
    return node.operands[:2] if has_trait(node, _LAYER) else node.operands


def _statistics(graph: Graph) -> set[Node]:
    """The nodes of a decomposed normalisation. A variance that rounds to zero would ruin it."""
    found: set[Node] = set()
    wanted: set[Tensor] = set()
    for node in reversed(graph.nodes):
        is_step = (
            node.op in ("ReduceMean", "ReduceSum", "Sub")
            or (node.op == "Mul" and node.inputs[0] is node.inputs[1])
            or (node.op in ("Add", "Max") and any(x.constant for x in node.operands))
        )
        if node.op in ("Sqrt", "Rsqrt") or (is_step and node.outputs[0] in wanted):
            found.add(node)
            wanted.update(node.operands)
    return found


def _joins_its_reader(node: Node, readers: dict[Tensor, list[Node | None]]) -> bool:
    """Whether the node's one reader, a bias or an activation, joins it with no rounding between."""
    reader, *others = readers.get(node.outputs[0], [None])
    if reader is None or others:
        return False
    if node.op == "MatMul" and reader.op == "Add":
        weights = node.operands[1]
        is_bias = (x.constant and x.shape == weights.dims[1:] for x in reader.operands)
        return bool(weights.constant) and weights.rank == 2 and any(is_bias)
    is_clamp = has_trait(reader, Trait.CLAMPS) and all(
        bound.constant for bound in reader.operands[1:]
    )
    return is_clamp and (has_trait(node, _LAYER) or node.op in ("Add", "Sub", "Mul"))


def _covering(low: float, high: float, dtype: DType) -> QuantParams | None:
    """The finest parameters that hold the range, and zero exactly. None for NaN and huge values."""
    if not (low > -LARGEST_VALUE and high < LARGEST_VALUE):
        return None
    low, high, (first, last) = min(low, 0), max(high, 0), integer_range(dtype)
    scale = max(float(np.float32((high - low or 1) / (last - first))), FINEST_STEP)
    return QuantParams(Quantization((scale,), (min(round(first - low / scale), last),)), dtype)


def _channel_axis(node: Node, rank: int) -> int | None:
    """The axis of a layer's weights that may have a scale for each output channel."""
    if node.op.endswith("MatMul") and rank != 2:
        return None
    return 0 if node.op in ("Conv", "circle.FullyConnected") or node.attrs.get("transB") else 1


def _symmetric(node: Node, weights: Array, data: QuantParams | None) -> QuantParams:
    """By channel, and nowhere so fine that the bias would overflow its int32."""
    axis = _channel_axis(node, weights.ndim)
    others = tuple(other for other in range(weights.ndim) if other != axis)
    scales = np.atleast_1d(np.abs(weights).max(others, initial=0)).astype(np.float64) / 127
    scales = np.maximum(scales, (scales.max(initial=0) or 1) * 2.0**-20)
    bias = node.input(2)
    if data and bias and bias.constant and bias.size == scales.size:
        scales = np.fmax(scales, np.abs(bias.data.ravel()) / (data.quant.scale[0] * 2**30))
    found = tuple(np.maximum(scales, FINEST_STEP).astype(FLOAT32).tolist())
    return QuantParams(
        Quantization(found, (0,) * len(found), axis if axis and found[1:] else 0), INT8
    )


class _QdqInserter:
    def __init__(
        self, graph: Graph, dtype: DType, all_params: dict[Tensor, QuantParams], inner: set[Tensor]
    ) -> None:
        self.graph, self.dtype, self.all_params = graph, dtype, all_params
        self.inner = inner  # these are never rounded: see `_joins_its_reader`
        self.restored: dict[Tensor, Tensor] = {}  # each quantised tensor, after its round trip
        self.behind: dict[Tensor | None, QuantParams] = {}  # of each dequantised tensor
        self.nodes: list[Node] = []

    def visit(self, node: Node, data: list[Tensor]) -> None:
        if not data or (has_trait(node, Trait.SELECTS) and self._is_among_floats(data[0])):
            self.nodes.append(node)
            return
        inputs = [*node.inputs]
        if self.inner.isdisjoint(data):
            inputs[: len(data)] = [self._operand(node, position) for position in range(len(data))]
        outputs = [replace(y, name="") if y in self.all_params else y for y in node.outputs]
        self.nodes.append(replace(node, inputs=inputs, outputs=outputs))
        kept = self.behind.get(inputs[0]) if _keeps_its_params(node) else None
        for y, real in zip(node.outputs, outputs, strict=True):
            if y in self.all_params:
                self.all_params[y] = (
                    kept or fixed_params(node, self.all_params[y]) or self.all_params[y]
                )
                self._round_output(real, y)

    def _is_among_floats(self, x: Tensor) -> bool:
        return not x.constant and x not in self.restored and x not in self.graph.inputs

    def _round_output(self, real: Tensor, y: Tensor) -> None:
        """The integers take the name, unless the interface needs it for the floats."""
        name = y.name
        if y in self.graph.outputs:
            name = f"{name}_{self.dtype}"
        else:
            y.name = ""
        self.restored[y] = self._dequantize(self._quantize(real, self.all_params[y], name), y)

    def _quantize(self, real: Tensor, params: QuantParams, name: str) -> Tensor:
        self.nodes.append(Node("Requantize", [real], [params.tensor(real.shape, name)]))
        return self.nodes[-1].outputs[0]

    def _dequantize(self, stored: Tensor, real: Tensor | None = None) -> Tensor:
        real = real or Tensor("", FLOAT32, stored.shape)
        self.nodes.append(Node("Requantize", [stored], [real]))
        self.behind[real] = QuantParams.of(stored)
        return real

    def _operand(self, node: Node, position: int) -> Tensor:
        x = node.operands[position]
        if x.constant:
            low, high = float(x.data.min(initial=0)), float(x.data.max(initial=0))
            params = _covering(low, high, self.dtype)
            if params and has_trait(node, _LAYER) and position == 1 and self.dtype == INT8:
                params = _symmetric(node, x.data, self.all_params.get(node.operands[0]))
            return self._dequantize(params.constant(x.data, x.name)) if params else x
        if x not in self.restored and x in self.all_params:
            name = x.name and f"{x.name}_{self.dtype}"
            self.restored[x] = self._dequantize(self._quantize(x, self.all_params[x], name))
        return self.restored.get(x, x)


def _keeps_its_params(node: Node) -> bool:
    """A padding value may lie outside the input's range, and a whole image's mean far inside."""
    if node.op == "Pad" and (value := node.input(2)):
        return value.constant is not None and not value.data.any()
    return has_trait(node, Trait.SELECTS | Trait.KEEPS_SCALE) and not is_global_pool(node)
