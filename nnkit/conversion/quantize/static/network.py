"""Group a float graph's nodes into layers, and say which layers meet at each tensor."""

import math
from collections.abc import Iterable
from functools import cache

from nnkit.conversion.quantize.int8_rules import is_global_pool, rule_for
from nnkit.conversion.quantize.layers import Layer, is_real
from nnkit.conversion.quantize.static.filters import Filters
from nnkit.conversion.quantize.static.ranges import Range
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.registry import Trait
from nnkit.ops.core.traits import gives_indices, has_trait
from nnkit.ops.math.elementwise import clamp_bounds

_PRODUCT = Trait.CONVOLUTION | Trait.MATMUL
_ONE_DATA_OPERAND = Trait.SELECTS | Trait.KEEPS_SCALE | Trait.CLAMPS | Trait.REDUCES
_EVERYWHERE = -math.inf, math.inf
# Outside these bounds a function is flat, so its input gains nothing from steps further out.
_VARIES_WITHIN = {
    "Sigmoid": (-8.0, 8.0),
    "Tanh": (-4.0, 4.0),
    "HardSwish": (-3.0, math.inf),
    "Gelu": (-4.5, math.inf),
}


class Network:
    """The layers of a graph.

    A node that only selects elements of an activation, such as a Reshape or a MaxPool, is no
    layer. It is a *move*, and works in whatever type reaches it.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph, self._readers = graph, graph.readers()
        self.layers: list[Layer] = []
        self.layer_of: dict[Node, Layer] = {}
        self.moves = {node for node in graph.nodes if _is_move(node)}
        for node in graph.nodes:
            if node not in self.layer_of and node not in self.moves and (data := _data_of(node)):
                clamp = self._fused_clamp(node)
                self.layers.append(Layer([node, clamp] if clamp else [node], data))
                self.layer_of |= dict.fromkeys(self.layers[-1].nodes, self.layers[-1])
        self.producer = {layer.output: layer for layer in self.layers}
        self.final_readers = cache(self._final_readers)
        self.reading_layers = cache(self._reading_layers)

    def _fused_clamp(self, node: Node) -> Node | None:
        """The node's one reader, if that is an activation function which it can apply itself."""
        reader, *others = self._readers.get(node.outputs[0], [None])
        can_fuse = has_trait(node, _PRODUCT) or node.op in ("Add", "Sub", "Mul")
        return reader if can_fuse and not others and _is_fixed_clamp(reader) else None

    def _final_readers(self, x: Tensor) -> list[Node | None]:
        """Who reads the tensor's values, after any moves. None stands for the model's caller."""
        found: list[Node | None] = []
        for node in self._readers.get(x, ()):
            if node in self.moves and node is not None:
                found += [reader for y in node.outputs for reader in self.final_readers(y)]
            elif node is None or node.op != "Shape":
                found.append(node)
        return found

    def _reading_layers(self, x: Tensor) -> list[Layer]:
        readers = (self.layer_of.get(node) for node in self.final_readers(x) if node)
        return [*dict.fromkeys(filter(None, readers))]

    def tensors(self) -> list[Tensor]:
        """The activations that may get a scale."""
        inner = (x for layer in self.layers for x in (*layer.data, layer.output))
        ends = dict.fromkeys([*self.graph.inputs, *inner, *self.graph.outputs])
        return [x for x in ends if is_real(x) and x.constant is None]

    def useful_range(self, x: Tensor) -> Range:
        """The bounds outside which no reader can tell one value from another."""
        lows, highs = zip(*map(_varies_within, self.final_readers(x) or [None]), strict=True)
        return min(lows), max(highs)

    def sole_join(self, x: Tensor) -> Layer | None:
        """The Concat that all of the tensor's values go to, if there is one."""
        readers = self.final_readers(x)
        is_joined = len(readers) == 1 and has_trait(readers[0], Trait.JOINS)
        return next(iter(self.reading_layers(x)), None) if is_joined else None

    def tail_from(self, start: Layer) -> list[Layer] | None:
        """The layer and all after it, or None if a convolution or a product is among those."""
        reached, tail = {start.output}, [start]
        for node in self.graph.nodes:
            if node.op != "Shape" and not reached.isdisjoint(node.operands):
                if has_trait(node, _PRODUCT):
                    return None
                reached.update(node.outputs)
                tail += [self.layer_of[node]] if node in self.layer_of else []
        return tail

    def mask_makers(self, layers: Iterable[Layer]) -> list[Layer]:
        """The layers that lead up to these, and that no convolution or product comes before.

        They compute a mask, which must stay exact if it is to multiply a huge number.
        """
        mixed: set[Tensor] = set()
        for node in self.graph.nodes:
            if has_trait(node, _PRODUCT) or (node.op != "Shape" and mixed & {*node.operands}):
                mixed.update(node.outputs)
        wanted, found = {x for layer in layers for x in layer.data} - mixed, list[Layer]()
        for node in reversed(self.graph.nodes):
            if node.op != "Shape" and not wanted.isdisjoint(node.outputs):
                wanted.update(node.operands)
                found += [self.layer_of[node]] if node in self.layer_of else []
        return found

    def normalizations(self) -> list[Layer]:
        """The layers of a decomposed normalisation. A variance that rounds to 0 would ruin it."""
        found: list[Layer] = []
        wanted: set[Tensor] = set()
        for node in reversed(self.graph.nodes):
            is_step = (
                node.op in ("ReduceMean", "ReduceSum", "Sub")
                or (node.op == "Mul" and node.inputs[0] is node.inputs[1])
                or (node.op in ("Add", "Max") and any(x.constant for x in node.operands))
            )
            if node.op in ("Sqrt", "Rsqrt") or (is_step and node.outputs[0] in wanted):
                found += [self.layer_of[node]] if node in self.layer_of else []
                wanted.update(node.operands)
        return found


def keeps_scale(node: Node) -> bool:
    """Whether a layer's result has its input's scale.

    A padding value may lie outside the input's range, and a whole image's mean far inside.
    """
    if node.op == "Pad" and (value := node.input(2)):
        return value.constant is not None and not value.data.any()
    return has_trait(node, Trait.SELECTS | Trait.KEEPS_SCALE) and not is_global_pool(node)


def _is_move(node: Node) -> bool:
    if not has_trait(node, Trait.SELECTS) or gives_indices(node):
        return False
    return is_real(node.outputs[0]) and node.operands[0].constant is None


def _data_of(node: Node) -> list[Tensor]:
    """The operands that the node's integer form takes with one scale, if it has such a form."""
    if not rule_for(node) or node.op == "Div" or len(node.outputs) > 1:
        return []
    if not is_real(node.outputs[0]):
        return []
    if has_trait(node, _ONE_DATA_OPERAND) or Filters.of(node):
        return node.operands[:1]
    return node.operands[:2] if has_trait(node, _PRODUCT) else node.operands


def _is_fixed_clamp(node: Node | None) -> bool:
    if node is None or not has_trait(node, Trait.CLAMPS):
        return False
    return all(bound.constant for bound in node.operands[1:])


def _varies_within(node: Node | None) -> Range:
    if node is None:
        return _EVERYWHERE
    return clamp_bounds(node) if _is_fixed_clamp(node) else _VARIES_WITHIN.get(node.op, _EVERYWHERE)
