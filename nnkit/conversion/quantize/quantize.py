"""`--dtype`: store a typed graph's weights in float32 or float16, or run it in 8-bit integers."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnkit.conversion.quantize.calibrate import Progress, Sample
from nnkit.conversion.quantize.fold_qdq import fold_qdq
from nnkit.conversion.quantize.insert_qdq import insert_qdq, is_real
from nnkit.conversion.quantize.int8_rules import rule_for
from nnkit.conversion.quantize.widen import widen_floats
from nnkit.graph.dtypes import FLOAT16, FLOAT32, DType
from nnkit.graph.model import Graph, Node
from nnkit.graph.quantization import QuantParams
from nnkit.graph.tensor import Tensor, Unknown
from nnkit.ops import OPERATORS
from nnkit.ops.core.decompose import decompose, is_foldable
from nnkit.ops.core.registry import Trait
from nnkit.ops.core.tracer import Tracer
from nnkit.ops.core.traits import has_trait
from nnkit.ops.interpreter import evaluate
from nnkit.passes.rewrite import fold
from nnkit.support.errors import RuleError, Unsupported, UsageError
from nnkit.support.hints import option
from nnkit.support.log import note
from nnkit.support.text import count, quote, series

WEIGHT_DTYPES = ("dynamic-int8", "weights-int8", "weights-int4")
DTYPES = ("float32", "float16", "int8", "uint8", *WEIGHT_DTYPES)
MIN_HALVED = 16  # elements; smaller constants, such as an epsilon, save nothing and may matter


def change_precision(
    graph: Graph, dtype: str, samples: Sequence[Sample] = (), progress: Progress | None = None
) -> Graph:
    """For int8 and uint8, `samples` fit the graph's inputs. The interface keeps its types."""
    if dtype == "float32":
        return widen_floats(graph)
    if dtype == "float16":
        return _halve_weights(graph)
    return _quantize(graph, np.dtype(dtype), samples, progress)


def _halve_weights(graph: Graph) -> Graph:
    """Each weight becomes a float16 constant behind a Cast. The arithmetic stays float32."""
    widened: dict[Tensor, Tensor] = {}
    nodes = []

    def operand(node: Node, position: int, x: Tensor | None) -> Tensor | None:
        is_weight = x and x.constant and is_real(x) and x.size >= MIN_HALVED
        if x is None or not is_weight or OPERATORS[node.op].signature.is_static(position):
            return x
        if has_trait(node, Trait.QUANTIZES | Trait.DEQUANTIZES):  # its constants are scales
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
        attrs = {k: _halve_weights(v) if isinstance(v, Graph) else v for k, v in node.attrs.items()}
        inputs = [operand(node, position, x) for position, x in enumerate(node.inputs)]
        nodes.append(replace(node, inputs=inputs, attrs=attrs))
    return replace(graph, nodes=nodes)


def _quantize(
    graph: Graph, dtype: DType, samples: Sequence[Sample], progress: Progress | None
) -> Graph:
    if graph.state:
        raise Unsupported.of("unsupported", "a model with state cannot be calibrated")
    if any(map(_rounds_activations, graph.walk())):
        raise UsageError.of(
            "usage", "the model is quantised already", f"leave out {option('dtype')}"
        )
    graph = fold_qdq(insert_qdq(_decompose_for_int8(graph), dtype, samples, progress))
    if not any(map(_rounds_activations, graph.nodes)):
        message = f"the model has no float32 operator with an {dtype} form"
        raise Unsupported.of("unsupported", message, f"leave out {option('dtype')}")
    floats = {
        node.source
        for node in graph.nodes
        if node.op != "Requantize" and any(map(is_real, node.outputs))
    }
    if kinds := sorted({node.kind for node in floats}):
        note(f"{count(len(floats), 'operator')} stayed in float32: {series(kinds, most=50)}")
    return graph


def _rounds_activations(node: Node) -> bool:
    return has_trait(node, Trait.QUANTIZES) or any(y.quant for y in node.outputs)


def _decompose_for_int8(graph: Graph) -> Graph:
    """Make the weights float32 constants, and decompose operators into ones with int8 rules."""
    new: dict[Tensor, Tensor] = {}
    nodes = []
    for old in graph.nodes:
        node = replace(old, inputs=[x and _widened(new.get(x, x)) for x in old.inputs])
        unpacks = node.op in ("Cast", "Requantize", "DequantizeLinear", "Transpose", "Reshape")
        if unpacks and is_foldable(node) and node.outputs[0] not in graph.outputs:
            (value,) = evaluate(node, node.inputs)
            new[node.outputs[0]] = replace(value, name=node.operands[0].name)
        else:
            nodes += _decompose_node(node) or [node]
    return replace(graph, nodes=nodes)


def _widened(x: Tensor) -> Tensor:
    """Integer weights of a float layer, as the numbers that they stand for."""
    if x.constant and x.quant:
        return Tensor.of(QuantParams.of(x).real(x.data), FLOAT32, x.name)
    return x


class _Folder(Tracer):
    def place(self, node: Node) -> list[Tensor]:
        if is_foldable(node):
            return fold(node)
        if node.op == "Div" and is_real(node.outputs[0]):
            with np.errstate(divide="ignore", over="ignore"):
                return [self.op("Mul", node.operands[0], Tensor.of(1 / node.operands[1].data))]
        if rule_for(node) and all(x.constant or x.symbols is None for x in node.operands):
            return super().place(node)
        return decompose(self, node)


def _decompose_node(node: Node) -> list[Node] | None:
    """Decompose an operator that has no int8 rule, such as HardSigmoid, into ones that have."""
    if node.subgraphs or not all(map(is_real, node.outputs)):
        return None
    if rule_for(node) and node.op != "Div":
        return None
    t = _Folder(node.origin)
    try:
        results = t.place(node)
    except (Unknown, RuleError):
        return None
    ends = dict(zip(results, node.outputs, strict=False))
    made = {y for inner in t.nodes for y in inner.outputs}
    if len(ends) != len(node.outputs) or not made.issuperset(ends):
        return None
    for inner in t.nodes:
        inner.inputs = [x and ends.get(x, x) for x in inner.inputs]
        inner.outputs = [ends.get(y, y) for y in inner.outputs]
    return t.nodes
