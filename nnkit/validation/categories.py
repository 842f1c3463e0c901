"""Find the values that a classical model knows for its inputs, to make up inputs from them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from nnkit.graph.dtypes import STRING, Array
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor
from nnkit.ops import OPERATORS
from nnkit.ops.interpreter import evaluate
from nnkit.support.errors import RuleError

MAX_KEYS = 1024  # of a made-up map whose keys the model does not list

_ENCODERS = ("ml.OneHotEncoder", "ml.LabelEncoder", "ml.CategoryMapper")
_TEXTS = ("cats_strings", "keys_strings", "classes_strings")
_NUMBERS = ("cats_int64s", "keys_int64s", "keys_floats")


class Categories(NamedTuple):
    """The values that an encoder knows, for some elements of an input."""

    positions: Array  # in the flattened input
    values: Sequence[Any]


def expected_keys(readers: Sequence[Node | None]) -> Sequence[Any]:
    """The keys that the readers of a map look for."""
    for node in filter(None, readers):
        if node.op == "ml.DictVectorizer":
            return [*node.attrs["int64_vocabulary"], *node.attrs["string_vocabulary"]]
        if node.op == "ml.CastMap":
            return range(min(node.attrs["max_map"], MAX_KEYS))
    return ()


def input_categories(
    graph: Graph, typed: Mapping[Tensor, Tensor]
) -> dict[Tensor, list[Categories]]:
    """The categories of these inputs' elements. `typed` gives each input's type and sizes.

    Every element gets a number, and the operators that only move data are run on those numbers.
    """
    found: dict[Tensor, list[Categories]] = {x: [] for x in typed}
    if not any(node.op in _ENCODERS for node in graph.nodes):
        return found
    starts = np.cumsum([0, *(like.size for like in typed.values())])
    numbers = {
        x: Tensor.of(start + np.arange(like.size).reshape(like.sizes))
        for (x, like), start in zip(typed.items(), starts, strict=False)
    }
    for encoder, reached in _follow(graph, numbers):
        for (x, like), start in zip(typed.items(), starts, strict=False):
            positions = reached[(start <= reached) & (reached < start + like.size)] - start
            lists = (
                encoder.attrs.get(name) for name in (_TEXTS if like.dtype == STRING else _NUMBERS)
            )
            if positions.size and (values := next(filter(None, lists), None)):
                found[x].append(Categories(positions, values))
    return found


def _follow(graph: Graph, numbers: dict[Tensor, Tensor]) -> Iterator[tuple[Node, Array]]:
    """Each encoder, with the numbers of the elements that reach it unchanged."""
    for node in graph.nodes:
        operands = [x and numbers.get(x, x) for x in node.inputs]
        if not operands or node.inputs[0] not in numbers:
            continue
        first = numbers[node.operands[0]]
        moves = OPERATORS[node.op].kind == "moves" or node.op == "ml.ArrayFeatureExtractor"
        if node.op in _ENCODERS:
            yield node, first.data.ravel()
        elif node.op == "Cast":
            numbers[node.outputs[0]] = first
        elif moves and all(x is None or x.constant is not None for x in operands):
            with suppress(RuleError):  # it joins them with a constant of the input's type
                results = zip(node.outputs, evaluate(node, operands), strict=True)
                numbers |= {y: result for y, result in results if not result.is_container}
