"""Layers, which are what gets a type, and the rounding that a choice of types brings."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import TypeAlias

from nnkit.graph.dtypes import FLOAT32, Array
from nnkit.graph.model import Graph, Node
from nnkit.graph.quantization import QuantParams
from nnkit.graph.tensor import Tensor
from nnkit.support.errors import UsageError
from nnkit.support.hints import option
from nnkit.support.text import quote, suggestion

FLOAT = "float32"


@dataclass(eq=False)
class Layer:
    """An operator, with the activation function that it applies before its result is rounded."""

    nodes: list[Node]
    data: list[Tensor] = field(default_factory=list)  # what it reads quantised, but for weights

    @property
    def head(self) -> Node:
        return self.nodes[0]

    @property
    def output(self) -> Tensor:
        return self.nodes[-1].outputs[0]

    @property
    def name(self) -> str:
        """What the source calls its result, or else its operator."""
        sources = [node.source for node in reversed(self.nodes)]
        names = [*(y.name for node in sources for y in node.outputs), *(n.name for n in sources)]
        return next(filter(None, names), f"operator {sources[0].index}")

    @property
    def operator(self) -> str:
        return self.head.source.kind


# Each layer's type: FLOAT, or the `--dtype` that would give it that form.
Choice: TypeAlias = Mapping[Layer, str]
# What adds noise: a tensor that is rounded, or a layer whose weights are.
Source: TypeAlias = Tensor | Layer
# The sources that a choice leaves: each tensor with its parameters, and each layer with its type.
Roundings: TypeAlias = Mapping[Source, QuantParams | str]
# The values that a layer's constant operands stand for once they are rounded, by position.
Operands: TypeAlias = Mapping[int, Array]
# A layer with rounded weights: as its own operator on those, or as a graph on the same inputs.
RoundedLayer: TypeAlias = Operands | Graph


@dataclass(frozen=True)
class LayerType:
    """A layer that has another type than the one asked for."""

    name: str
    operator: str
    dtype: str
    reason: str


def is_real(x: Tensor) -> bool:
    return x.kind == "tensor" and x.dtype is not None and x.dtype == FLOAT32


def select_layers(
    layers: Sequence[Layer], others: Iterable[Node], globs: Sequence[str]
) -> set[Layer]:
    """The layers that the globs name, by an operator's name, its kind or its output.

    A glob may also name one of the `others`, which are float anyway. Raises UsageError for one that
    names nothing.
    """
    names = {layer: {name for node in layer.nodes for name in _names(node)} for layer in layers}
    known = sorted({name for node in others for name in _names(node)}.union(*names.values()))
    selected: set[Layer] = set()
    for glob in globs:
        matches = {name for name in known if name == glob or fnmatchcase(name, glob)}
        if not matches:
            hint = f"{suggestion(glob, known)}name an operator, its kind or its output"
            raise UsageError.of(
                "usage", f"{option('keep_float')} {quote(glob)} matches no layer", hint
            )
        selected.update(layer for layer in layers if not matches.isdisjoint(names[layer]))
    return selected


def _names(node: Node) -> Iterable[str]:
    outputs = (y.name for y in (*node.outputs, *node.source.outputs))
    return filter(None, (node.source.name, node.source.kind, *outputs))
