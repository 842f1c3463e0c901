"""Store the weights of chosen layers as integers, while activations stay float."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from nnkit.conversion.quantize.weights.layers import LayerWriter, Rounded
from nnkit.conversion.quantize.weights.operands import (
    MIN_WEIGHTS,
    Role,
    WeightOperand,
    weight_operands,
)
from nnkit.conversion.quantize.weights.rounding import real_values, round_weights
from nnkit.conversion.quantize.weights.schemes import Destination, Scheme
from nnkit.graph.dtypes import Array, is_integer
from nnkit.graph.model import Graph, Node
from nnkit.ops import OPERATORS
from nnkit.ops.core.registry import Trait
from nnkit.ops.core.traits import has_trait
from nnkit.ops.quant.integer_weights import IntegerWeights
from nnkit.support.disk_cache import digest
from nnkit.support.errors import Unsupported, UsageError
from nnkit.support.hints import advise_value, option
from nnkit.support.log import note, note_no_effect
from nnkit.support.text import count, quote, series
from nnkit.targets.target import Target

_QUANTIZED_LOOKUPS = (
    *("PackedGather", "circle.EmbeddingLookup", "circle.BlockEmbeddingLookup"),
    "microsoft.GatherBlockQuantized",
)


def weight_layers(
    graph: Graph, dtype: str, family: str, target: Target | None
) -> tuple[Graph, list[Node]]:
    """An equal float graph that is ready for `quantize_weights`, and the layers that it can take.

    A loop or a branch with weights inside is one layer. Notes say which cannot have `dtype`.
    """
    if target and target.name == "tflite-micro":
        message = f"{target.title} has no kernels for {dtype}, whose activations are floats"
        hint = advise_value("dtype", "int8", "quantise the activations too, with {}")
        raise Unsupported.of("unsupported", message, hint)
    if node := next(filter(_has_integer_weights, graph.walk()), None):
        message = f"the model is quantised already: {node.label} has integer weights"
        hint = f"leave out {option('dtype')}, or start from the float model"
        raise UsageError.of("usage", message, hint)
    destination, layers = Destination(family, target), []
    schemes: dict[WeightOperand, Scheme | None] = {}
    exempt = _position_encodings(graph)
    for node in graph.nodes:
        own = {x: destination.scheme(x, dtype) for x in _all_weights(node) if node not in exempt}
        schemes |= own
        if any(own.values()):
            layers.append(node)
    _note_exceptions(schemes, dtype, destination)
    return graph, layers


def quantize_weights(
    graph: Graph, dtypes: Mapping[Node, str], family: str, target: Target | None
) -> Graph:
    """Give each of these layers its `--dtype`. The others stay float."""
    destination, rounder = Destination(family, target), _Rounder()
    chosen: dict[Node, dict[int, Rounded]] = {}
    for layer, dtype in dtypes.items():
        for x in _all_weights(layer):
            if scheme := destination.scheme(x, dtype):
                rounded = Rounded(x, rounder.round(x, scheme), destination.is_dynamic(x, dtype))
                chosen.setdefault(x.node, {})[x.position] = rounded
    everything = (each for weights in chosen.values() for each in weights.values())
    multiplied = {each.integers for each in everything if each.operand.role == Role.DENSE}

    def rewritten(old: Graph) -> Graph:
        writer = LayerWriter(destination, multiplied, is_body=old is not graph)
        for node in old.nodes:
            if node in chosen:
                writer.write(node, chosen[node])
            elif bodies := {k: rewritten(v) for k, v in node.attrs.items() if isinstance(v, Graph)}:
                writer.nodes.append(replace(node, attrs=node.attrs | bodies))
            else:
                writer.nodes.append(node)
        return replace(old, nodes=writer.nodes)

    return rewritten(graph)


def rounded_weights(
    layer: Node, dtype: str, family: str, target: Target | None
) -> dict[int, Array]:
    """By operand position, the float32 values that the layer's stored integers will stand for.

    Weights inside a body are no operands, and are left out.
    """
    destination = Destination(family, target)
    return {
        x.position: x.from_matrix(real_values(round_weights(x.matrix(), scheme)))
        for x in weight_operands(layer)
        if (scheme := destination.scheme(x, dtype))
    }


def stored_bytes(layer: Node, dtype: str | None, family: str, target: Target | None) -> int:
    """What the layer's weights take in the file, with their scales. None stands for floats.

    Weights that several layers share count for each.
    """
    destination = Destination(family, target)
    return sum(
        destination.stored_bytes(x, destination.scheme(x, dtype) if dtype else None)
        for x in _all_weights(layer)
    )


class _Rounder:
    """Rounds equal matrices once, so that tied weights are stored once, even if transposed."""

    def __init__(self) -> None:
        self.known: dict[tuple[str, Scheme], IntegerWeights] = {}

    def round(self, weights: WeightOperand, scheme: Scheme) -> IntegerWeights:
        matrix = np.ascontiguousarray(weights.matrix())
        key = digest(str(matrix.shape), matrix.data), scheme
        if key not in self.known:
            self.known[key] = round_weights(matrix, scheme, weights.tensor.name)
        return self.known[key]


def _all_weights(layer: Node) -> Iterator[WeightOperand]:
    """The layer's own weights, and those in its bodies."""
    yield from weight_operands(layer)
    for body in layer.subgraphs:
        exempt = _position_encodings(body)
        for node in body.nodes:
            if node not in exempt:
                yield from _all_weights(node)


def _position_encodings(graph: Graph) -> set[Node]:
    """The Gathers whose rows only multiply other activations, as rotary sines and cosines do.

    Such a table is computed and not learnt, and its rounding would reach every layer.
    """
    readers = graph.readers()

    def is_factor(node: Node) -> bool:
        def multiplies(reader: Node | None) -> bool:
            if reader is None:
                return False
            if reader.op == "Mul":
                return not any(x.constant for x in reader.operands)
            moves = OPERATORS[reader.op].kind == "moves" or reader.op == "Cast"
            return reader.op == "RotaryEmbedding" or (moves and is_factor(reader))

        return all(multiplies(reader) for y in node.outputs for reader in readers.get(y, ()))

    tables = (x for node in graph.nodes if node.op == "Gather" for x in weight_operands(node))
    return {x.node for x in tables if is_factor(x.node) and 0.9 < x.peak() < 2}


def _has_integer_weights(node: Node) -> bool:
    constants = [x for x in node.operands if x.constant and x.dtype is not None and x.rank > 1]
    if node.attrs.get("byte_factors") or any(x.quant for x in constants):
        return True
    reads_weights = OPERATORS[node.op].count_macs or node.op in _QUANTIZED_LOOKUPS
    if not (reads_weights or has_trait(node, Trait.DEQUANTIZES)):
        return False
    return any(is_integer(x.type) and x.type.itemsize == 1 for x in constants)


def _note_exceptions(
    schemes: Mapping[WeightOperand, Scheme | None], dtype: str, destination: Destination
) -> None:
    """Tell the user of the weights that get another type than the one asked for."""

    def layers(operands: list[WeightOperand]) -> str:
        sources = {x.node.source for x in operands}
        return f"{count(len(sources), 'layer')} ({series(sorted({n.kind for n in sources}))})"

    for x in (x for x, scheme in schemes.items() if not scheme and not np.isfinite(x.peak())):
        note(f"{x.node.label} stays float, as its weights {quote(x.tensor.name)} are not finite")
    stored = {x: scheme for x, scheme in schemes.items() if scheme}
    if not stored:
        reason = f"no layer has {MIN_WEIGHTS:,} or more float weights that integers would shrink"
        note_no_effect(reason, dtype=dtype)
    if dtype == "weights-int4" and (wide := [x for x in stored if stored[x].bits == 8]):
        if destination.family == "tflite" and destination.is_onert:
            note("onert takes 4-bit weights only from Circle files, so these are weights-int8")
        else:
            note(f"weights-int8 is the nearest form to {dtype} for {layers(wide)}")
    products = (x for x in stored if x.role != Role.TABLE and dtype == "dynamic-int8")
    if static := [x for x in products if not destination.is_dynamic(x, dtype)]:
        note(f"weights-int8 is the nearest fast form to {dtype} for {layers(static)}")
