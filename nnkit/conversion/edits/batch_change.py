"""Read from the chosen shapes that a model's fixed batch is to change."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from nnkit.formats.variants import substitute
from nnkit.graph.dims import Dim, Symbolic, symbol, unknown
from nnkit.graph.model import Model
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import replaced
from nnkit.support.errors import UsageError
from nnkit.support.log import note_no_effect
from nnkit.support.text import quote, series
from nnkit.validation.shape_args import Sizes, parse_choice

BATCH = "batch"  # stands for the inputs' first axis, unless the model has that name itself

# A name in the place of one size: x=N,3,224,224
_NAMED_SIZE = re.compile(r"(.+[=:][\[(]?(?:\s*[\d?-]+\s*,)*\s*)(?!None)([A-Za-z_]\w*)(\s*,.*)")


@dataclass(frozen=True)
class BatchChange:
    old: int
    new: Dim  # a number, or a named symbol
    axes: Mapping[int, int]  # by the position of each input that has the batch
    shared: Sequence[str] = ()  # the names of the other inputs, but for scalars

    def with_any_batch(self, model: Model) -> Model:
        """The model whose inputs are declared with any batch, to match samples to."""
        inputs = {model.inputs[position]: axis for position, axis in self.axes.items()}
        return substitute(
            model,
            {x: replace(x, shape=replaced(x.dims, axis, unknown())) for x, axis in inputs.items()},
        )

    def __str__(self) -> str:
        new = f"dynamic, as {quote(self.new)}" if isinstance(self.new, Symbolic) else self.new
        shared = f"; all samples share {series(map(quote, self.shared))}" if self.shared else ""
        return f"the batch was {self.old}, and is now {new}{shared}"


def split_batch_change(
    model: Model, sizes: Sizes | None, lenient: bool
) -> tuple[BatchChange | None, Sizes | None]:
    """The change of batch that the sizes ask for, if any, and the sizes that remain to be fixed."""
    changed: dict[tuple[Tensor, int], Dim] = {}
    remaining: dict[str, Sequence[int | None]] = {}
    for name, dims in _entries(model, sizes):
        x = model.inputs_by_name().get(name)
        if x is None and name == BATCH and len(dims) == 1 and not _has_symbol(model, BATCH):
            new = symbol(BATCH) if dims[0] is None else dims[0]
            changed |= {(each, 0): new for each in _with_first_batch(model)}
            continue
        numbers = [None if isinstance(dim, Symbolic) else dim for dim in dims]
        is_resized = lenient and x in model.resizable and numbers == dims
        axis = None if x is None or is_resized else _batch_axis(model, x, dims)
        if x is not None and axis is not None and (new_size := dims[axis]) is not None:
            changed[x, axis], numbers[axis] = new_size, None
            if all(n in (None, own) for n, own in zip(numbers, x.dims, strict=True)):
                continue
        elif numbers != dims:
            message = f"{quote(name)} has no fixed batch there that could become dynamic"
            raise UsageError.of("input-shape", message, "write ? to leave a size as it is")
        elif x is not None and x.is_static and numbers == [None, *x.dims[1:]] and x.rank > 1:
            reason = f"? leaves a size as it is; for a dynamic batch write {BATCH}=?"
            note_no_effect(reason, shapes=True)
        remaining[name] = numbers
    is_asked = any(axis == 0 or isinstance(new, Symbolic) for (_, axis), new in changed.items())
    return (_as_one_change(model, changed), remaining) if is_asked else (None, sizes)


def _entries(model: Model, sizes: Sizes | None) -> list[tuple[str, list[Dim | None]]]:
    """Each choice's name and sizes. Unlike other commands, `convert` takes a name for a size."""
    if isinstance(sizes, Mapping):
        lists: dict[str, Any] = {
            name: [n] if n is None or isinstance(n, int | str | range) else n
            for name, n in sizes.items()
        }
        return [
            (name, [symbol(n) if isinstance(n, str) else n for n in dims])
            for name, dims in lists.items()
        ]
    entries, unnamed = list[tuple[str, list[Dim | None]]](), iter(model.inputs)
    for text in [sizes] if isinstance(sizes, str) else sizes or ():
        named = _NAMED_SIZE.fullmatch(text.strip())
        name, numbers = parse_choice(f"{named[1]}?{named[3]}" if named else text)
        dims = cast("list[Dim | None]", numbers)
        if named:
            dims[len(dims) - 1 - named[3].rstrip(",]) ").count(",")] = symbol(named[2])
        entries.append((next(unnamed, Tensor()).name if name is None else name, dims))
    return entries


def _has_symbol(model: Model, name: str) -> bool:
    return any(symbol(name) in (x.shape or ()) for x in model.inputs)


def _with_first_batch(model: Model) -> list[Tensor]:
    """The inputs whose first size is fixed, and is that of the first input with several axes."""
    shaped = [x for x in model.inputs if x.shape and not x.is_container]
    first = min(shaped, key=lambda x: x.rank == 1, default=None)
    if first is None or not isinstance(first.dims[0], int):
        message = f"the model has no input or dimension named {quote(BATCH)}, and no fixed batch"
        hint = "give an input's whole shape, with ? for a size to leave: x=4,3,?,?"
        raise UsageError.of("unknown-input", message, hint)
    return [x for x in shaped if x.dims[0] == first.dims[0]]


def _batch_axis(model: Model, x: Tensor, dims: Sequence[Dim | None]) -> int | None:
    """The one fixed axis of the input to which `dims` gives another size."""
    if x not in model.inputs or x.is_container or x.shape is None or x.rank != len(dims):
        return None
    pairs = enumerate(zip(x.dims, dims, strict=True))
    axes = [axis for axis, (old, new) in pairs if isinstance(old, int) and new not in (None, old)]
    return axes[0] if len(axes) == 1 else None


def _as_one_change(model: Model, changed: Mapping[tuple[Tensor, int], Dim]) -> BatchChange | None:
    changes = {(x.size_at(axis), new) for (x, axis), new in changed.items()}
    axes = {model.inputs.index(x): axis for x, axis in changed}
    if len(changes) > 1 or len(axes) < len(changed):
        each = (f"{x.dims[axis]} to {new} in {quote(x.name)}" for (x, axis), new in changed.items())
        message = f"only the batch can change, alike in all inputs, and not {series(each)}"
        raise UsageError.of("input-shape", message)
    ((old, new),) = changes
    if old < 1 or (isinstance(new, int) and new < 1):
        raise UsageError.of("input-shape", f"a batch of {old} cannot become one of {new}")
    if isinstance(new, Symbolic) and _has_symbol(model, str(new)):
        message = f"the model has a dimension named {quote(new)} already"
        raise UsageError.of("input-shape", message, "give the batch another name")
    if old == new:
        note_no_effect(f"the batch is {old} already", shapes=True)
        return None
    shared = [x.name for n, x in enumerate(model.inputs) if n not in axes and x.shape]
    return BatchChange(old, new, axes, shared)
