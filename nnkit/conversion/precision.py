"""`--dtype`: store a typed graph's weights in float16, or run all of it in 8-bit integers."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnkit.conversion.calibration import Progress, Sample, ranges
from nnkit.graph.grid import Grid
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor
from nnkit.graph.types import FLOAT16, FLOAT32, INT8, Array, DType, Quantization, integer_range
from nnkit.kernels.reference import evaluate
from nnkit.ops import OPERATORS
from nnkit.passes.integer_nodes import CLAMPS, FORMS, MOVES, fixed_grid, integer_nodes
from nnkit.support.errors import Unsupported, UsageError
from nnkit.support.notes import note
from nnkit.support.text import count, quote, series

DTYPES = ("float16", "int8", "uint8")
LEAST_HALVED = 16  # elements; smaller constants, such as an epsilon, save nothing and may matter
LARGEST_ACTIVATION = 1e8  # past this a tensor holds a mask's fill, which no scale can serve

_LAYERS = ("Conv", "ConvTranspose", "MatMul", "BatchMatMul", "Gemm", "FullyConnected")
_ONE_DATA_OPERAND = (*CLAMPS, "Pad", "Resize", "ReduceMean", "ReduceSum")


def change_precision(
    graph: Graph, dtype: str, samples: Sequence[Sample] = (), progress: Progress | None = None
) -> Graph:
    """`samples` fit the graph's inputs. The interface keeps its types."""
    if dtype == "float16":
        return _halved(graph)
    if not samples:
        hint = "give typical inputs with --calibrate: a .npz file, or a folder of .npy files"
        raise UsageError.of("usage", f"quantising to {dtype} needs samples to calibrate on", hint)
    if graph.state:
        raise Unsupported.of("unsupported", "a model with state cannot be calibrated")
    if any(y.quant or node.op == "QuantizeLinear" for node in graph.nodes for y in node.outputs):
        raise UsageError.of("usage", "the model is quantised already", "leave out --dtype")
    result = integer_nodes(
        _Marker(_with_plain_weights(graph), np.dtype(dtype)).marked(samples, progress)
    )
    floats = [n for n in result.nodes if n.op != "Requantize" and any(map(_is_real, n.outputs))]
    if kinds := sorted({node.source.kind for node in floats}):
        note(f"{count(len(floats), 'operator')} stayed in float32: {series(kinds, most=50)}")
    return result


def _is_real(x: Tensor) -> bool:
    return x.kind == "tensor" and x.dtype is not None and x.dtype == FLOAT32


def _halved(graph: Graph) -> Graph:
    """Each weight becomes a float16 constant behind a Cast. The arithmetic stays float32."""
    widened: dict[Tensor, Tensor] = {}
    nodes = []

    def operand(node: Node, position: int, x: Tensor | None) -> Tensor | None:
        is_weight = x and x.constant and _is_real(x) and x.size >= LEAST_HALVED
        if x is None or not is_weight or OPERATORS[node.op].signature.is_static(position):
            return x
        if "Linear" in node.op:  # scales
            return x
        if x not in widened:
            with np.errstate(over="ignore"):
                half = Tensor.of(x.data.astype(FLOAT16), name=x.name)
            if np.isinf(half.data).sum() > np.isinf(x.data).sum():
                note(f"constant {quote(x.name)} stays float32, as its values overflow float16")
                widened[x] = x
            else:
                widened[x] = Tensor("", FLOAT32, x.shape)
                attrs = OPERATORS["Cast"].complete({"to": FLOAT32})
                nodes.append(Node("Cast", [half], [widened[x]], attrs, origin=node.origin))
        return widened[x]

    for node in graph.nodes:
        attrs = {k: _halved(v) if isinstance(v, Graph) else v for k, v in node.attrs.items()}
        inputs = [operand(node, position, x) for position, x in enumerate(node.inputs)]
        nodes.append(replace(node, inputs=inputs, attrs=attrs))
    return replace(graph, nodes=nodes)


def _with_plain_weights(graph: Graph) -> Graph:
    """The graph with weights that are stored narrow, behind a conversion, as float32 constants."""
    plain: dict[Tensor, Tensor] = {}
    nodes = []
    for old in graph.nodes:
        node = replace(old, inputs=[x and plain.get(x, x) for x in old.inputs])
        converts = node.op in ("Cast", "Requantize", "DequantizeLinear", "Transpose")
        if (
            converts
            and all(x.constant for x in node.operands)
            and node.outputs[0] not in graph.outputs
        ):
            (value,) = evaluate(node, [x and x.stored() for x in node.inputs])
            plain[node.outputs[0]] = replace(value, name=node.operands[0].name)
        else:
            nodes.append(node)
    return replace(graph, nodes=nodes)


def _covering(low: float, high: float, dtype: DType) -> Grid:
    """The finest grid that holds the range, and zero exactly."""
    low, high, (first, last) = min(low, 0), max(high, 0), integer_range(dtype)
    scale = max(float(np.float32((high - low) / (last - first))), 1e-9)
    return Grid(Quantization((scale,), (min(max(round(first - low / scale), first), last),)), dtype)


class _Marker:
    """Puts a quantisation and a dequantisation around each operator that has an integer form."""

    def __init__(self, graph: Graph, dtype: DType) -> None:
        self.graph, self.dtype = graph, dtype
        self.readers = graph.readers()
        self.grids: dict[Tensor, Grid] = {}
        self.restored: dict[Tensor, Tensor] = {}  # each marked tensor, after its round trip
        self.behind: dict[Tensor | None, Grid] = {}  # of each dequantised tensor
        self.nodes: list[Node] = []

    def marked(self, samples: Sequence[Sample], progress: Progress | None) -> Graph:
        graph = self.graph
        able = [node for node in graph.nodes if self._data(node)]
        inner = {node.outputs[0] for node in able if self._runs_on(node)}
        ends = (x for node in able for x in (*self._data(node), *node.outputs))
        tensors = [
            x for x in dict.fromkeys(ends) if not x.constant and x not in inner and _is_real(x)
        ]
        for x, (low, high) in ranges(graph, tensors, samples, progress).items():
            if max(-low, high) < LARGEST_ACTIVATION and not math.isnan(low + high):
                self.grids[x] = _covering(low, high, self.dtype)
        for node in graph.nodes:
            self._visit(node, inner)
        return replace(graph, nodes=self.nodes)

    @staticmethod
    def _data(node: Node) -> list[Tensor]:
        """The operands that an integer form would take quantised. None if there is no such form."""
        if (node.op not in FORMS and node.op not in MOVES) or not _is_real(node.outputs[0]):
            return []
        if node.op in MOVES or node.op in _ONE_DATA_OPERAND:
            return node.operands[:1]
        return node.operands[: 2 if node.op in _LAYERS else None]

    def _runs_on(self, node: Node) -> bool:
        """Whether the node's one reader, a bias or an activation, joins it."""
        reader, *others = self.readers.get(node.outputs[0], [None])
        if reader is None or others:
            return False
        if node.op == "MatMul" and reader.op == "Add" and node.operands[1].constant:
            return any(x.constant and x.rank == 1 for x in reader.operands)
        return reader.op in CLAMPS and node.op in (*_LAYERS, "Add", "Sub", "Mul")

    def _convert(self, x: Tensor, y: Tensor) -> Tensor:
        self.nodes.append(Node("Requantize", [x], [y]))
        self.behind |= {y: Grid.of(x)} if x.quant else {}
        return y

    def _round_trip(self, real: Tensor, grid: Grid, name: str, restored: Tensor) -> Tensor:
        return self._convert(
            self._convert(real, Tensor(name, grid.dtype, real.shape, grid.quant)), restored
        )

    def _operand(self, node: Node, position: int) -> Tensor:
        x = node.operands[position]
        if (
            x.constant
            and np.isfinite(x.data).all()
            and np.abs(x.data).max(initial=0) < LARGEST_ACTIVATION
        ):
            if node.op in _LAYERS and position == 1 and self.dtype == INT8:
                grid = self._by_channel(node, x.data)
            else:
                grid = _covering(
                    float(x.data.min(initial=0)), float(x.data.max(initial=0)), self.dtype
                )
            return self._convert(grid.constant(x.data, x.name), Tensor("", FLOAT32, x.shape))
        if x not in self.restored and x in self.grids:
            blank = Tensor("", FLOAT32, x.shape)
            self.restored[x] = self._round_trip(x, self.grids[x], f"{x.name}_{self.dtype}", blank)
        return self.restored.get(x, x)

    def _by_channel(self, node: Node, weights: Array) -> Grid:
        """Symmetric, and nowhere so fine that the bias would overflow its int32."""
        first = node.op in ("Conv", "FullyConnected") or node.attrs.get("transB")
        axis = weights.ndim - 1 if node.op.endswith("MatMul") and not first else int(not first)
        whole = node.op.endswith("MatMul") and weights.ndim != 2
        others = None if whole else tuple(i for i in range(weights.ndim) if i != axis)
        scales = np.atleast_1d(np.abs(weights).max(others, initial=0)) / 127
        bias, data = (*node.inputs, None)[2], self.grids.get(node.operands[0])
        if bias and bias.constant and data and bias.size == scales.size:
            scales = np.maximum(scales, np.abs(bias.data.ravel()) / (data.quant.scale[0] * 2**30))
        found = tuple(np.maximum(scales, 1e-9).astype(FLOAT32).tolist())
        return Grid(Quantization(found, (0,) * len(found), axis if len(found) > 1 else 0), INT8)

    def _visit(self, node: Node, inner: set[Tensor]) -> None:
        inputs, data = [x and self.restored.get(x, x) for x in node.inputs], self._data(node)
        if node.op in MOVES and data and not data[0].constant and data[0] not in self.restored:
            data = [] if data[0] not in self.graph.inputs else data  # within a stretch of floats
        is_bias = node.op == "Add" and not inner.isdisjoint(data)
        for position in range(len(data) * (not is_bias)):
            inputs[position] = self._operand(node, position)
        outputs = [replace(y, name="") if data and y in self.grids else y for y in node.outputs]
        self.nodes.append(replace(node, inputs=inputs, outputs=outputs))
        for y, real in zip(node.outputs, outputs, strict=True):
            if real is y:
                continue
            self.grids[y] = fixed_grid(node, self.grids[y]) or self.grids[y]
            if node.op in MOVES or node.op in ("Pad", "Resize", "AveragePool"):
                self.grids[y] = self.behind.get(inputs[0], self.grids[y])
            is_output = y in self.graph.outputs
            restored = y if is_output else Tensor("", FLOAT32, y.shape)
            name = f"{y.name}_{self.dtype}" if is_output else y.name
            self.restored[y] = self._round_trip(real, self.grids[y], name, restored)
