"""Sizes that a user chooses for a model's inputs: `x=1,3,48,?`, `batch=4` or `1x3x224x224`.

A benchmark may have a range in the place of a size: `4..128`, or with a step `96..480:32`.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias, cast

from nnkit.graph.dims import Shape, Symbolic, shapes_differ, unknown_shape
from nnkit.graph.interface import Interface, Variant, resized_axes
from nnkit.graph.model import Model
from nnkit.graph.tensor import Tensor
from nnkit.support.errors import UsageError
from nnkit.support.hints import advise
from nnkit.support.limits import MAX_AXES
from nnkit.support.log import note_no_effect
from nnkit.support.text import listing, quote, series, suggestion

# By input or symbol name, or written as on the command line. None leaves an axis as it is.
Sizes: TypeAlias = Mapping[str, int | range | Sequence[int | range | None]] | Iterable[str]

_SIZE = r"(?:\d{1,18}(?:\.\.\d{1,18}(?::\d{1,18})?)?|\?|-1|None)"
_DIMS = rf"[\[(]?\s*((?:{_SIZE}\s*(?:[,xX×]\s*{_SIZE}\s*)*,?)?)\s*[\])]?"  # noqa: RUF001
_FORMS = (
    "write NAME=1,3,224,224 for an input, with ? for an axis to leave as it is, "
    "or NAME=4 for a symbolic dimension"
)
_RANGE_FORMS = (
    "write a range as FIRST..LAST or FIRST..LAST:STEP: sequence=4..128, x=1,3,96..480:32,96"
)


class Choice(NamedTuple):
    target: Tensor | str  # an input, or the name of a symbolic dimension
    sizes: Sequence[int | range | None]


def chosen_shapes(model: Model | Interface, sizes: Sizes | None) -> dict[Tensor, Shape]:
    """The shape of each input that the choices affect."""
    return _resolve(model, list(read_choices(model, sizes)))


def variant_for_shapes(
    model: Model | Interface, sizes: Sizes | None, lenient: bool, *, ranges: bool = False
) -> Variant:
    """What the model must become to take these sizes. A choice that does nothing gets a note.

    An input with a default loses it if it is named. If `lenient`, a resizable one is resized.
    """
    choices = list(read_choices(model, sizes, ranges=ranges))
    named = {  # a range is unlike any one size
        x: [-1 if isinstance(size, range) else size for size in dims]
        for x, dims in choices
        if isinstance(x, Tensor)
    }
    overridden = tuple(x.name for x in model.overridable if x in named)
    resized = resized_axes(model, named) if lenient else ()
    _note_idle_choices([choice for choice in choices if choice.target not in model.overridable])
    return Variant(overridden=overridden, resized=resized)


def adapt_to_shapes(model: Model, sizes: Sizes | None, lenient: bool) -> Model:
    """The model as `variant_for_shapes` would have it. Its sizes are not fixed yet."""
    from nnkit.formats.variants import with_variant  # a run from the cache does without it

    return with_variant(model, variant_for_shapes(model, sizes, lenient))


def read_choices(
    model: Model | Interface, sizes: Sizes | None, *, ranges: bool = False
) -> Iterator[Choice]:
    """What each choice is for, and its sizes. Unless `ranges` is set, a range is an error."""
    entries: list[tuple[str | None, Sequence[int | range | None]]]
    if isinstance(sizes, Mapping):
        entries = [(name, _sizes_of(name, n, ranges)) for name, n in sizes.items()]
    else:
        texts = [sizes] if isinstance(sizes, str) else sizes or ()
        entries = [parse_choice(text, ranges) for text in texts]
    symbols = {n for x in model.inputs for dim in x.shape or () if (n := _symbol_name(dim))}
    by_name, unnamed = model.inputs_by_name(), iter(model.inputs)
    for name, dims in entries:
        tensor = next(unnamed, None) if name is None else by_name.get(name)
        is_vector = tensor is not None and len(tensor.shape or ()) == 1
        if name is not None and name in symbols and len(dims) == 1 and not is_vector:
            yield Choice(name, dims)
        elif tensor is None:
            known = [*by_name, *sorted(symbols)]
            hint = f"{suggestion(name or '', known)}it has {series(map(quote, known)) or 'none'}"
            what = "further input" if name is None else f"input or dimension named {quote(name)}"
            raise UsageError.of("unknown-input", f"the model has no {what}", hint)
        else:
            yield Choice(tensor, dims)


def _sizes_of(
    name: str, given: int | range | Sequence[int | range | None], ranges: bool
) -> list[int | range | None]:
    sizes: list[int | range | None] = [given] if isinstance(given, int | range) else [*given]
    for size in sizes:
        if isinstance(size, range) and not (ranges and size and size.step > 0 and size.start >= 0):
            message = f"{size} is no size for {quote(name)}"
            raise UsageError.of("usage", message, "only bench takes a range, which counts upwards")
    return sizes


def _resolve(model: Model | Interface, choices: list[Choice]) -> dict[Tensor, Shape]:
    carried = model.carried if isinstance(model, Interface) else {}
    shapes = {x: x.shape for x in (*model.inputs, *carried) if x.shape is not None}
    values: dict[str, int] = {}
    for target, sizes in choices:
        dims = cast(list[int | None], sizes)
        if isinstance(target, Tensor):
            shapes[target] = _apply_sizes(model, target, dims)
            pairs = zip(target.shape or (), dims, strict=False)
            implied = {
                n: size for dim, size in pairs if (n := _symbol_name(dim)) and size is not None
            }
            values = implied | values
        elif dims[0] is not None:
            values[target] = dims[0]
    return {
        x: tuple(values.get(_symbol_name(dim) or "", dim) for dim in shape)
        for x, shape in shapes.items()
    }


def _note_idle_choices(choices: list[Choice]) -> None:
    """Tell of the choices that a later one replaces, or that fix nothing."""
    last, reasons = {choice.target: choice for choice in choices}, []
    for choice in choices:
        target, dims = choice
        name = quote(target if isinstance(target, str) else target.name)
        if last[target].sizes != dims:
            reasons.append(f"{_format_sizes(dims)} for {name} is replaced by a later choice")
        elif isinstance(target, Tensor) and target.is_container:
            reasons.append(f"the shapes within {name}, a {target.kind}, are not followed")
        elif not _changes_something(choice):
            reasons.append(f"{_format_sizes(dims)} leaves {name} as the model has it")
    note_no_effect("; ".join(reasons), shapes=reasons)


def _changes_something(choice: Choice) -> bool:
    target, dims = choice
    if isinstance(target, str):
        return dims != [None]
    if target.shape is None or target.rank != len(dims):
        return True
    return any(size not in (None, dim) for size, dim in zip(dims, target.shape, strict=True))


def _symbol_name(dim: int | Symbolic) -> str | None:
    return dim.name if isinstance(dim, Symbolic) else None


def parse_choice(text: str, ranges: bool = False) -> tuple[str | None, list[int | range | None]]:
    """The name that a choice starts with, if any, and its sizes."""
    found = re.fullmatch(rf"(?:(.+?)[=:])??{_DIMS}", text.strip(), re.DOTALL)
    if found is None or not text.strip():
        raise UsageError.of(
            "usage",
            f"cannot read the shape {quote(text)}",
            _RANGE_FORMS if ranges and ".." in text else _FORMS,
        )
    if ".." in found[2] and not ranges:
        message = f"the shape {quote(text)} has a range of sizes, which only bench takes"
        raise UsageError.of("usage", message, "give one size")
    return found[1], [*map(_parse_size, re.findall(_SIZE, found[2]))]


def _parse_size(text: str) -> int | range | None:
    if ".." not in text:
        return int(text) if text.isdecimal() else None
    first, last, step, *_ = map(int, [*re.findall(r"\d+", text), "1"])
    if step == 0 or first + step > last:
        raise UsageError.of("usage", f"the range {text} has fewer than two sizes", _RANGE_FORMS)
    return range(first, last + 1, step)


def format_size(size: int | range | None) -> str:
    """A size as the user writes it."""
    if isinstance(size, range):
        return f"{size[0]}..{size[-1]}{f':{size.step}' if size.step > 1 else ''}"
    return "?" if size is None else str(size)


def _format_sizes(sizes: Sequence[int | range | None]) -> str:
    return listing(map(format_size, sizes))


def _apply_sizes(model: Model | Interface, x: Tensor, sizes: list[int | None]) -> Shape:
    """The input's shape with these sizes in it. Raises UsageError if the model fixes others."""
    declared = unknown_shape(len(sizes)) if x.shape is None else x.shape
    shape = tuple(dim if n is None else n for dim, n in zip(declared, sizes, strict=False))
    is_shape = len(declared) == len(sizes) <= MAX_AXES and all(n >= 0 for n in sizes if n)
    if is_shape and not shapes_differ(declared, shape):
        return shape
    message = f"input {quote(x.name)} is {x.type_text}, so it cannot be {_format_sizes(sizes)}"
    hint = ""
    if is_shape and x in model.resizable:
        hint = advise("lenient", "with {} it is resized all the same, as LiteRT allows")
    raise UsageError.of("input-shape", message, hint)
