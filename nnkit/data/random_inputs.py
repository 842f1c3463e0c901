"""Seeded inputs that a model accepts: indices within range, masks that let everything through."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from nnkit.formats.choose_importer import importer_for
from nnkit.graph.dims import Shape
from nnkit.graph.dtypes import BOOL, STRING, Array, DType, integer_range, is_float, is_integer
from nnkit.graph.model import Graph, Model, Node
from nnkit.graph.tensor import MAPS, Tensor
from nnkit.ops import OPERATORS
from nnkit.ops.core.registry import is_addressable
from nnkit.passes.shape_inference import Inference
from nnkit.support.errors import Unsupported, UsageError
from nnkit.support.hints import advise, join_hints
from nnkit.support.host import require_memory
from nnkit.support.log import note_once
from nnkit.support.text import listing, quote, series
from nnkit.validation.categories import Categories, expected_keys, input_categories
from nnkit.validation.default_sizes import is_mask, working_sizes

Readers = Mapping[Tensor, Sequence[Node | None]]

_OWN_OPERANDS = {"If": 1, "Loop": 2}  # conditions and counts, which a subgraph does not get
# The operands that index a table, each with the table's position.
_TABLES = {
    ("microsoft.EmbedLayerNormalization", ids): table for ids, table in ((0, 2), (1, 4), (8, 3))
}
# The operands that hold sequences' lengths, each with the attribute that gives the axis of time.
_LENGTHS = {("ReverseSequence", 1): "time_axis"} | {
    (op, 4): "layout" for op in ("RNN", "GRU", "LSTM")
}


class ValueRule(NamedTuple):
    """How to make up one input. `bounds` are those of integers, and a map has `keys`."""

    dtype: DType
    shape: tuple[int, ...]
    kind: Literal["ones", "normal", "flags", "integers", "text"]
    bounds: tuple[int, int] = (0, 0)
    categories: Sequence[Categories] = ()
    keys: Sequence[Any] | None = None

    def draw(self, rng: np.random.Generator) -> Any:
        array = self._draw_any(rng)
        for positions, values in self.categories:
            array.flat[positions] = np.array(values, self.dtype)[
                rng.integers(len(values), size=len(positions))
            ]
        return array if self.keys is None else dict(zip(self.keys, array.tolist(), strict=True))

    def _draw_any(self, rng: np.random.Generator) -> Array:
        values: object
        if self.kind == "ones":
            values = np.ones(self.shape)
        elif self.kind == "normal":
            values = rng.standard_normal(self.shape)
        elif self.kind == "flags":
            values = rng.random(self.shape) < 0.5
        elif self.kind == "text":
            values = rng.integers(0, 1000, self.shape).astype(str)
        else:
            values = rng.integers(*self.bounds, self.shape, endpoint=True)
        return np.asarray(values, self.dtype)


def random_inputs(
    model: Model, wanted: Sequence[Tensor], known: Mapping[Tensor, Shape], seed: int, lenient: bool
) -> dict[Tensor, Array]:
    """Values for some inputs of a valid model. `known` has the shapes given or chosen."""
    rules = value_rules(model, wanted, known, lenient)
    note_guessed_sizes(rules, known)
    rng = np.random.default_rng(seed)
    return {x: rule.draw(rng) for x, rule in rules.items()}


def note_guessed_sizes(rules: Mapping[Tensor, ValueRule], known: Mapping[Tensor, Shape]) -> None:
    sized = {x: rule.shape for x, rule in rules.items() if rule.keys is None}
    if guessed := [x for x, shape in sized.items() if known.get(x, x.shape) != shape]:
        chosen = series(f"{quote(x.name)} {listing(rules[x].shape)}" for x in guessed)
        note_once(
            join_hints(f"using the sizes {chosen}", advise("shapes", "choose others with {}"))
        )


def value_rules(
    model: Model, wanted: Sequence[Tensor], known: Mapping[Tensor, Shape], lenient: bool
) -> dict[Tensor, ValueRule]:
    """The shape that each of these inputs gets, and the values that the model accepts for it."""
    graph = importer_for(model).main()
    inference, readers = (
        working_sizes(graph, known, lenient),
        Graph(nodes=[*graph.walk()]).readers(),
    )
    maps = {x: _map_rule(x, readers) for x in wanted if x.kind in MAPS and x.dtype is not None}
    typed = {x: inference.of(x) for x in wanted if x not in maps}
    for x, found in typed.items():
        if found.dtype is None or found.shape is None or x.kind != "tensor":
            message = f"cannot make up input {quote(x.name)}, which is {x.type_text}"
            can_help = found.dtype is not None and x.kind == "tensor"
            shape = advise("shapes", "or a shape with {}") if can_help else ""
            hint = join_hints("give it a value", shape, separator=", ")
            raise UsageError.of("missing-input", message, hint)
        require_memory(found.size * 8, f"random input {quote(x.name)}")
        if not is_addressable(found.shape):
            message = f"input {quote(x.name)} is {found.type_text}, which is too large to address"
            raise Unsupported.of("limit", message)
    categories = input_categories(graph, typed)
    return maps | {
        x: _rule(x, inference, readers)._replace(categories=categories[x]) for x in typed
    }


def _map_rule(x: Tensor, readers: Readers) -> ValueRule:
    keys = expected_keys(readers.get(x, ()))
    return ValueRule(x.type, (len(keys),), "text" if x.type == STRING else "normal", keys=keys)


def _rule(x: Tensor, inference: Inference, readers: Readers) -> ValueRule:
    dtype, shape = inference.of(x).type, inference.of(x).sizes
    if dtype == STRING:
        return ValueRule(dtype, shape, "text")
    is_plain_integer = is_integer(dtype) and not x.quant
    uses = list(_uses(x, inference, readers)) if is_plain_integer else []
    ranges = [bounds for use in uses if (bounds := _accepted(use, x, inference))]
    masks = len(shape) > 1 and not ranges and any(_masks(use, inference) for use in uses)
    if masks or (is_mask(x) and not x.quant):
        return ValueRule(dtype, shape, "ones")
    if is_float(dtype):
        return ValueRule(dtype, shape, "normal")
    if not is_integer(dtype):
        return ValueRule(dtype, shape, "flags")
    low, high = integer_range(dtype)
    if ranges:
        least, most = min(ranges, key=lambda bounds: bounds[1] - bounds[0])
        low, high = min(max(least, low), high), min(most, high)
    elif is_plain_integer and dtype.itemsize > 1:
        low, high = 1, 9
    return ValueRule(dtype, shape, "integers", (low, max(high, low)))


class _Use(NamedTuple):
    """An operand that holds an input's values, with `offset` added to them."""

    node: Node
    position: int
    offset: int


def _uses(x: Tensor, inference: Inference, readers: Readers) -> Iterator[_Use]:
    """Through casts, moves, constant offsets and into subgraphs."""
    offsets, pending = {x: 0}, [x]
    for tensor in pending:
        for node in filter(None, readers.get(tensor, ())):
            use = _Use(node, node.inputs.index(tensor), offsets[tensor])
            yield use
            followers = {y: n for y, n in _followers(use, inference) if y not in offsets}
            offsets |= followers
            pending += followers


def _followers(use: _Use, inference: Inference) -> Iterator[tuple[Tensor, int]]:
    node, position, offset = use
    from_end = len(node.inputs) - position  # what a subgraph shares comes last
    if node.subgraphs and position >= _OWN_OPERANDS.get(node.op, 0):
        inner = (graph.inputs for graph in node.subgraphs)
        yield from ((inputs[-from_end], offset) for inputs in inner if from_end <= len(inputs))
    elif node.op in ("Add", "Sub") and (step := _other_scalar(use, inference)) is not None:
        if node.op == "Add" or position == 0:
            yield node.outputs[0], offset + (step if node.op == "Add" else -step)
    elif node.op in ("Concat", "Stack") or (
        position == 0 and (node.op == "Cast" or OPERATORS[node.op].kind == "moves")
    ):
        yield from ((y, offset) for y in node.outputs)


def _other_scalar(use: _Use, inference: Inference) -> int | None:
    """The other operand of a binary operator, if that is one constant integer."""
    other = inference.of(use.node.operands[1 - use.position])
    if other.constant is None or other.size != 1 or other.type == STRING:
        return None
    value = other.data.item()
    return int(value) if isinstance(value, int | float) and value % 1 == 0 else None


def _accepted(use: _Use, x: Tensor, inference: Inference) -> tuple[int, int] | None:
    """The bounds that a use puts on an integer input."""
    node, position, offset = use
    first, attrs = inference.of(node.operands[0]), node.attrs
    if node.op == "Equal" and x.shape == ():  # a switch, such as a sample rate
        value = _other_scalar(use, inference)
        return None if value is None else (value - offset, value - offset)
    if node.op == "OneHot" and position == 0:
        depth = inference.of(node.operands[1])
        return (0, depth.ints()[0] - 1 - offset) if depth.constant and depth.size else None
    if table := _TABLES.get((node.op, position)):
        rows = [inference.of(each) for each in node.inputs[table : table + 1] if each]
        is_known = rows and rows[0].is_static and rows[0].rank
        return (max(-offset, 0), rows[0].sizes[0] - 1 - offset) if is_known else None
    if not (first.is_static and first.rank):
        return None
    if node.op.rpartition(".")[2].startswith(("Gather", "Scatter")) and position == 1:
        axis, indices = attrs.get("axis", attrs.get("gather_axis")), inference.of(node.operands[1])
        sizes = first.sizes
        if axis is not None and -first.rank <= axis < first.rank:
            sizes = (sizes[axis],)
        elif node.op.endswith("ND") and indices.is_static and indices.rank:
            sizes = sizes[attrs.get("batch_dims", 0) :][: indices.sizes[-1]] or sizes
        return max(-offset, 0), min(sizes) - 1 - offset
    if (node.op, position) in _LENGTHS and first.rank > 1:
        steps = first.sizes[attrs.get(_LENGTHS[node.op, position], 0) % first.rank]
        return steps - offset, steps - offset
    return None


def _masks(use: _Use, inference: Inference) -> bool:
    """Whether the use takes integers as flags: `bool(x)`, `x == 0`, `1 - x` or attention's mask."""
    node, position, _ = use
    if node.op == "Cast":
        return bool(node.attrs["to"] == BOOL)
    if node.op == "Equal":
        return _other_scalar(use, inference) in (0, 1)
    if node.op == "Sub":
        return position == 1 and _other_scalar(use, inference) == 1
    return "Attention" in node.op or node.op == "microsoft.EmbedLayerNormalization"
