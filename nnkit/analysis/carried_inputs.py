"""Made-up inputs for a model whose outputs are carried to its next call.

A state that grows, such as a key-value cache, ties other inputs to its length: a mask covers the
cache and the new tokens, and positions count on from it. Those ties are read from the model's
declared and inferred dimensions.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nnkit.data.random_inputs import ValueRule, note_guessed_sizes, value_rules
from nnkit.formats.choose_importer import importer_for
from nnkit.graph.dims import Dim, Shape, Symbolic
from nnkit.graph.dtypes import is_integer
from nnkit.graph.interface import FirstSize
from nnkit.graph.model import Graph, Model
from nnkit.graph.tensor import Tensor
from nnkit.passes.shape_inference import infer_shapes
from nnkit.runtime.carry import first_sizes
from nnkit.validation.default_sizes import is_mask

DEFAULT_PROMPT = 32  # tokens


class Growth(NamedTuple):
    """The dimensions that follow a growing state.

    past   Its length before a call.
    new    What a call adds: the number of tokens.
    total  The sum of those two.
    step   What a call adds, if no dimension says.
    """

    past: set[Dim]
    new: set[Dim]
    total: set[Dim]
    step: int


class Call(NamedTuple):
    """A call's inputs, the length of a growing state before it, and what it adds to that."""

    values: dict[Tensor, Any]
    past: int
    new: int


class CarriedInputs:
    """Completes the inputs of one call after another.

    `pairs` has each carried input with its output, and `chosen` the shapes that the user chose.
    """

    def __init__(
        self,
        model: Model,
        pairs: dict[Tensor, Tensor],
        chosen: Mapping[Tensor, Shape],
        seed: int,
        lenient: bool,
    ) -> None:
        self._model, self._chosen, self._seed, self._lenient = model, chosen, seed, lenient
        graph = importer_for(model).main()
        self._first_sizes = first_sizes(graph, model, pairs)
        self.others = [x for x in model.inputs if x not in pairs]
        self.growth = _find_growth(graph, model, pairs, self._first_sizes)
        self._rules: dict[object, dict[Tensor, ValueRule]] = {}

    def complete(
        self, given: Mapping[Tensor, Any], past: int | None, new: int | None = None
    ) -> Call:
        """The given values, and made-up ones for the other inputs that are not carried.

        past  The state's length, unless a state is given. None is for a first call, which gets a
              made-up state if a length was chosen for it.
        new   The number of tokens, instead of that which was given or chosen.
        """
        growth = self.growth
        shapes = {x: value.shape for x, value in given.items() if hasattr(value, "shape")}
        wanted = [x for x in self.others if x not in given]
        known, sizes = {**self._chosen, **shapes}, _sizes_in(self._chosen) | _sizes_in(shapes)
        lengths: dict[Dim, int] = {}
        if growth:
            if past is None:
                past = _size_of(growth.past, sizes, 0)
                wanted += [x for x in self._first_sizes if past and x not in given]
            past = _size_of(growth.past, _sizes_in(shapes), past)
            if new is None:
                masked = _size_of(growth.total, sizes, 0) - past
                new = _size_of(growth.new, sizes, masked if masked > 0 else DEFAULT_PROMPT)
            new = new if growth.new else growth.step
            lengths = dict.fromkeys(growth.past, past) | dict.fromkeys(growth.new, new)
            lengths |= dict.fromkeys(growth.total, past + new)
        past, new = past or 0, new or 0

        # Finding the rules takes a pass over the model, which a longer state does not call for.
        key = new, *wanted, *(item for item in sizes.items() if item[0] not in lengths)
        if key not in self._rules:
            self._rules[key] = self._find_rules(wanted, known, sizes | lengths)
        rng, values = np.random.default_rng([self._seed, past]), dict(given)
        for x, rule in self._rules[key].items():
            pairs = zip(x.shape or rule.shape, rule.shape, strict=True)
            shape = tuple(lengths.get(dim, size) for dim, size in pairs)
            if growth and _holds_positions(x) and shape[-1:] == (new,):
                values[x] = np.broadcast_to(np.arange(past, past + new), shape).astype(
                    rule.dtype, "C"
                )
            else:
                values[x] = rule._replace(shape=shape).draw(rng)
        return Call(values, past, new)

    def follows_length(self, x: Tensor) -> bool:
        """Whether an input must change from one token to the next."""
        if self.growth is None:
            return False
        past, new, total, _ = self.growth
        return _holds_positions(x) or not (past | new | total).isdisjoint(x.shape or ())

    def _find_rules(
        self, wanted: Sequence[Tensor], known: Mapping[Tensor, Shape], sizes: Mapping[Dim, int]
    ) -> dict[Tensor, ValueRule]:
        shapes: dict[Tensor, Shape] = {}
        for x in self._model.inputs:
            if x.shape is None:
                shapes |= {x: known[x]} if x in known else {}
                continue
            first = self._first_sizes.get(x) or x.shape
            shapes[x] = tuple(
                sizes.get(dim, size if isinstance(size, int) else dim)
                for dim, size in zip(x.shape, first, strict=True)
            )
        rules = value_rules(self._model, wanted, shapes, self._lenient)
        if not self._rules:
            chosen = {x: rules[x] for x in wanted if x in self.others}
            note_guessed_sizes(chosen, shapes)
        return rules


def _sizes_in(shapes: Mapping[Tensor, Shape]) -> dict[Dim, int]:
    """The sizes that these shapes give to the inputs' dynamic dimensions."""
    return {
        dim: size
        for x, shape in shapes.items()
        for dim, size in zip(x.shape or (), shape, strict=False)
        if isinstance(dim, Symbolic) and isinstance(size, int)
    }


def _size_of(dims: Iterable[Dim], sizes: Mapping[Dim, int], default: int) -> int:
    return max((sizes[dim] for dim in dims if dim in sizes), default=default)


def _holds_positions(x: Tensor) -> bool:
    """Only its name tells such an input from the tokens, as both index a table."""
    return x.dtype is not None and is_integer(x.dtype) and "position" in x.name.lower()


def _dynamic_dims(tensors: Iterable[Tensor]) -> set[Dim]:
    return {dim for x in tensors for dim in x.shape or () if isinstance(dim, Symbolic)}


def _find_growth(
    graph: Graph,
    model: Model,
    pairs: Mapping[Tensor, Tensor],
    firsts: Mapping[Tensor, Sequence[FirstSize] | None],
) -> Growth | None:
    """None if every state keeps its size."""
    inference = infer_shapes(graph, {}, lenient=True)
    results = dict(zip(model.outputs, map(inference.of, graph.outputs), strict=False))
    others = [x for x in model.inputs if x not in pairs]
    past, total, added = set[Dim](), set[Dim](), set[Dim]()
    for x, y in pairs.items():
        accounts = [z.dims for z in (y, results[y]) if x.shape and z.shape and z.rank == x.rank]
        for axis, (dim, first) in enumerate(zip(x.shape or (), firsts[x] or (), strict=True)):
            if first == 0 and isinstance(dim, Symbolic):  # a state that grows starts empty
                past.add(dim)
                total |= {shape[axis] for shape in accounts}
                added |= {shape[axis] - dim for shape in accounts}
    if not past:
        return None

    free = _dynamic_dims(others) - _dynamic_dims(pairs)
    new, total = added & free, total & free
    steps = [size for size in added if isinstance(size, int) and size > 0]
    sequences = [x for x in others if x.shape and x.rank > 1 and not is_mask(x)]
    if not (new or steps):  # inference cannot tell, so take the first axis that follows a batch
        new = {*[x.dims[1] for x in sequences if x.dims[1] in free - total][:1]}
    # An exporter may give the mask's length, or the positions', a dimension that is tied to none.
    untied = free - new - total
    for x in others:
        if x.shape and x.dims[-1] in untied:
            if _holds_positions(x):
                new.add(x.dims[-1])
            elif x.rank > 1 and x.dims[-1] not in _dynamic_dims(z for z in others if z is not x):
                total |= {x.dims[-1]} if _covers_cache(x) else set()
    return Growth(past, new, total, steps[0] if steps else 1)


def _covers_cache(x: Tensor) -> bool:
    """Whether an input is a mask: by its name, or as a table of flags or integers."""
    return is_mask(x) or (x.rank == 2 and x.dtype is not None and x.dtype.kind in "bi")
