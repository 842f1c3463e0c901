"""Pair a model's outputs with the inputs that they feed at the next call."""

import re
from collections.abc import Iterator, Sequence

from nnkit.formats.intermediates import select_tensors, with_copies, with_outputs
from nnkit.graph.dims import Dim, Symbolic, shapes_differ
from nnkit.graph.interface import Carry, FirstSize
from nnkit.graph.model import Graph, Model
from nnkit.graph.tensor import Tensor
from nnkit.passes.shape_inference import infer_shapes
from nnkit.support.errors import UsageError
from nnkit.support.text import quote, series, suggestion


def carried_pairs(
    file: Model, model: Model, carry: Sequence[tuple[str, str]]
) -> dict[Tensor, Tensor]:
    """Each carried input of `model`, with the output that feeds it.

    A pattern that only another of the file's signatures has outputs for is passed over.
    """
    pairs: dict[Tensor, Tensor] = {}
    inputs, outputs = model.inputs_by_name(), model.outputs_by_name()
    elsewhere = [name for signature in file.signatures for name in signature.outputs]
    for source, target in carry:
        found = [(outputs[name], fed) for name, fed in _expand(source, target, list(outputs))]
        if not found and not any(_expand(source, target, elsewhere)):
            raise _unknown("output", source, list(outputs))
        for y, name in found:
            if (x := inputs.get(name)) is None or x not in model.inputs:
                raise _unknown("input", name, [x.name for x in model.inputs], x is not None)
            if pairs.setdefault(x, y) is not y:
                raise UsageError.of("carry", f"two outputs are carried to input {quote(name)}")
            _require_fit(y, x)
    return {x: pairs[x] for x in model.inputs if x in pairs}


def with_chosen_tensors(
    file: Model, model: Model, carry: Carry, tensors: Sequence[str]
) -> tuple[Model, Carry]:
    """The model with these tensors as its outputs, and the pairs that it must then carry.

    A carried output is no result, so copies are carried, and the state itself can be chosen.
    """
    pairs = carried_pairs(file, model, carry)
    copies = {f"carried {number}": y for number, y in enumerate(pairs.values())}
    model = with_copies(with_outputs(model, select_tensors(model, tensors)), copies)
    return model, tuple((name, x.name) for name, x in zip(copies, pairs, strict=True))


def _expand(source: str, target: str, names: Sequence[str]) -> Iterator[tuple[str, str]]:
    """The outputs that match, each with its input's name. An exact name wins over a glob."""
    if source in names:
        yield source, target
        return
    if source.count("*") != target.count("*"):
        message = f"{quote(source)} and {quote(target)} have different numbers of *"
        raise UsageError.of("carry", message, "each * stands for the same text on both sides")
    pattern = re.compile("(.*?)".join(map(re.escape, source.split("*"))), re.DOTALL)
    for name in names:
        if match := pattern.fullmatch(name):
            parts = zip(target.split("*"), (*match.groups(), ""), strict=True)
            yield name, "".join(text for part in parts for text in part)


def _unknown(noun: str, name: str, known: Sequence[str], has_default: bool = False) -> UsageError:
    if has_default:
        return UsageError.of("carry", f"input {quote(name)} has a default, so it cannot be carried")
    hint = f"{suggestion(name, known)}its {noun}s: {series(map(quote, known)) or 'none'}"
    return UsageError.of(f"unknown-{noun}", f"the model has no {noun} {quote(name)} to carry", hint)


def _require_fit(y: Tensor, x: Tensor) -> None:
    message = f"output {quote(y.name)} cannot be carried to input {quote(x.name)}"
    if x.stays_on_host or y.stays_on_host or x.dtype is None:
        raise UsageError.of("carry", message, "only tensors of numbers can be carried")
    has_other_shape = (
        x.shape is not None and y.shape is not None and shapes_differ(x.shape, y.shape)
    )
    if has_other_shape or (y.dtype is not None and y.dtype != x.dtype):
        raise UsageError.of("carry", message, details=[f"they are {y.type_text} and {x.type_text}"])
    if x.quant != y.quant:
        raise UsageError.of("carry", message, details=[f"they have {y.quant} and {x.quant}"])


def first_sizes(
    graph: Graph, model: Model, pairs: dict[Tensor, Tensor]
) -> dict[Tensor, list[FirstSize] | None]:
    """The shape that each carried input starts with, or None if its rank is unknown."""
    inference = infer_shapes(graph, {}, lenient=True)
    others = [x for x in model.inputs if x not in pairs]
    places: dict[Dim, FirstSize] = {}
    for position, x in enumerate(others):
        for axis, dim in enumerate(x.shape or ()):
            places.setdefault(dim, (position, axis))
    batch: FirstSize = next(((n, 0) for n, x in enumerate(others) if x.shape), 1)

    def first(dim: Dim, computed: Dim | None, declared: Dim | None) -> FirstSize:
        if isinstance(dim, int):
            return dim
        if dim in places:
            return places[dim]
        if isinstance(size := declared if isinstance(declared, int) else computed, int):
            return size
        if _grows(dim, computed, declared):
            return 0
        return places.get(computed, batch) if computed is not None else batch

    sizes: dict[Tensor, list[FirstSize] | None] = {}
    for x, y in pairs.items():
        result = inference.of(graph.outputs[model.outputs.index(y)])
        accounts = [
            z.shape if z.shape and x.shape and z.rank == x.rank else None for z in (result, y)
        ]
        columns = (shape or [None] * len(x.shape or ()) for shape in accounts)
        sizes[x] = None if x.shape is None else [*map(first, x.shape, *columns)]
    return sizes


def _grows(dim: Symbolic, computed: Dim | None, declared: Dim | None) -> bool:
    """Whether an output's axis is the input's plus something, or has another name, as caches do."""
    if (
        isinstance(computed, Symbolic)
        and computed != dim
        and dim.terms.keys() <= computed.terms.keys()
    ):
        return True
    is_named = isinstance(declared, Symbolic) and dim.name and declared.name
    return bool(is_named) and declared != dim and computed != dim
