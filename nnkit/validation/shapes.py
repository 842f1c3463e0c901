"""Sizes that a user chooses for a model's inputs: `x=1,3,224,224`, `batch=4` or `1x3x224x224`."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from nnkit.graph.dims import Shape, Symbolic, shapes_differ
from nnkit.graph.model import Model
from nnkit.graph.tensor import Tensor
from nnkit.support.errors import UsageError
from nnkit.support.limits import MOST_AXES
from nnkit.support.text import listing, quote, series, suggestion

# By input or symbol name, or spelled as on the command line.
Sizes: TypeAlias = Mapping[str, int | Sequence[int]] | Iterable[str]

_DIMS = r"[\[(]?\s*((?:\d{1,18}\s*(?:[,xX×]\s*\d{1,18}\s*)*,?)?)\s*[\])]?"  # noqa: RUF001
_FORMS = "write NAME=1,3,224,224 for an input, or NAME=4 for a symbolic dimension"


def chosen_shapes(model: Model, sizes: Sizes | None) -> dict[Tensor, Shape]:
    """The shape of each input that the choices affect."""
    if isinstance(sizes, Mapping):
        entries = [(name, [n] if isinstance(n, int) else [*n]) for name, n in sizes.items()]
    else:
        entries = [_parse(text) for text in ([sizes] if isinstance(sizes, str) else sizes or ())]
    symbols = {n for x in model.inputs for dim in x.shape or () if (n := _symbol_name(dim))}
    by_name, unnamed = model.inputs_by_name(), iter(model.inputs)
    shapes: dict[Tensor, Shape] = {}
    values: dict[str, int] = {}
    for name, dims in entries:
        tensor = next(unnamed, None) if name is None else by_name.get(name)
        if name in symbols and len(dims) == 1 and (tensor is None or len(tensor.shape or ()) != 1):
            values[name] = dims[0]
        elif tensor is None:
            known = [*by_name, *sorted(symbols)]
            hint = f"{suggestion(name or '', known)}it has {series(map(quote, known)) or 'none'}"
            what = "further input" if name is None else f"input or dimension named {quote(name)}"
            raise UsageError.of("unknown-input", f"the model has no {what}", hint)
        else:
            shapes[tensor] = _fitted(tensor, tuple(dims))
            pairs = zip(tensor.shape or (), dims, strict=False)
            values = {n: size for dim, size in pairs if (n := _symbol_name(dim))} | values
    for tensor in model.inputs:
        if tensor not in shapes and tensor.shape is not None:
            shapes[tensor] = tuple(values.get(_symbol_name(dim) or "", dim) for dim in tensor.shape)
    return shapes


def _symbol_name(dim: int | Symbolic) -> str | None:
    return dim.name if isinstance(dim, Symbolic) else None


def _parse(text: str) -> tuple[str | None, list[int]]:
    found = re.fullmatch(rf"(?:(.+)[=:])?{_DIMS}", text.strip(), re.DOTALL)
    if found is None or not text.strip():
        raise UsageError.of("usage", f"cannot read the shape {quote(text)}", _FORMS)
    return found[1], [int(size) for size in re.findall(r"\d+", found[2])]


def _fitted(tensor: Tensor, shape: tuple[int, ...]) -> Shape:
    wrong = tensor.shape is not None and shapes_differ(tensor.shape, shape)
    if wrong or len(shape) > MOST_AXES or min(shape, default=0) < 0:
        message = (
            f"input {quote(tensor.name)} is {tensor.type_text}, so it cannot be {listing(shape)}"
        )
        raise UsageError.of("input-shape", message)
    return shape
