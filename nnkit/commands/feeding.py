"""From the INPUT arguments of a command line to the values for a call."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, cast

from nnkit.formats.arrays import Value, read_npy, read_values
from nnkit.graph.dims import Shape, shapes_differ
from nnkit.graph.tensor import Tensor
from nnkit.runtime.inputs import described, fit, in_order
from nnkit.support.errors import UsageError
from nnkit.support.text import count, listing, quote

if TYPE_CHECKING:
    from nnkit.formats.pixels import Pixels
    from nnkit.graph.interface import Interface
    from nnkit.graph.model import Model

_LITERAL = re.compile(
    r"\s*(\[.*\]|[-+]?[\d.]+(e[-+]?\d+)?|true|false|NaN|-?Infinity)\s*", re.S | re.I
)


@dataclass
class Given:
    """The values that some arguments give to some tensors, and the files that they came from."""

    values: dict[Tensor, Value]
    files: list[Path]


def gather(
    arguments: Sequence[str],
    tensors: Sequence[Tensor],
    by_name: Mapping[str, Tensor],
    noun: str,
    stdin: Callable[[], Value] | None = None,
) -> Given:
    """Named values go to their tensors, and the others to the remaining tensors in order."""
    given, unnamed = Given({}, []), []
    for argument in arguments:
        for name, value in _entries(argument, tensors, by_name, noun, given.files, stdin):
            if name is None:
                unnamed.append(value)
                continue
            in_order({name: value}, tensors, by_name, noun)
            if given.values.setdefault(by_name[name], value) is not value:
                raise UsageError.of(f"{noun}-count", f"{noun} {quote(name)} is given twice")
    free = [tensor for tensor in tensors if tensor not in given.values]
    if len(unnamed) > len(free):
        total = len(unnamed) + len(given.values)
        message = f"the model has {count(len(tensors), noun)}, and {total} were given"
        raise UsageError.of(f"{noun}-count", message, f"its {noun}s: {described(tensors)}")
    given.values.update(zip(free, unnamed, strict=False))
    return given


def _entries(
    argument: str,
    tensors: Sequence[Tensor],
    by_name: Mapping[str, Tensor],
    noun: str,
    files: list[Path],
    stdin: Callable[[], Value] | None,
) -> Iterator[tuple[str | None, Value]]:
    # A name may itself hold "=", so the model's names decide where it ends.
    name = max((n for n in by_name if argument.startswith(f"{n}=")), key=len, default=None)
    source = argument if name is None else argument[len(name) + 1 :]
    if (
        name is None
        and "=" in argument
        and not _exists(argument)
        and not _LITERAL.fullmatch(argument)
    ):
        in_order({argument.rpartition("=")[0]: None}, tensors, by_name, noun)
    value = stdin() if stdin and source == "-" else _read(source, files)
    if not isinstance(value, dict):
        yield name, value
    elif name is not None:
        if name not in value and len(value) != 1:
            message = (
                f"{quote(source)} holds {count(len(value), 'array')}, and none is {quote(name)}"
            )
            raise UsageError.of("array-file", message)
        yield name, value[name] if name in value else next(iter(value.values()))
    else:  # np.savez calls its unnamed arrays arr_0, arr_1...
        for key, item in value.items():
            yield (None if key not in by_name and re.fullmatch(r"arr_\d+", key) else key), item


def _exists(path: str) -> bool:
    try:
        return Path(path).exists()
    except OSError:  # such as a literal too long to be a file's name
        return False


def _read(source: str, files: list[Path]) -> Value:
    if source == "-":
        return read_npy(sys.stdin.buffer, "standard input")
    if _LITERAL.fullmatch(source) and not _exists(source):
        try:
            return json.loads(source)
        except (ValueError, RecursionError) as error:
            message = f"cannot read the literal {quote(source[:60])}: {error}"
            raise UsageError.of("usage", message, "write it as JSON: [[1, 2.5], [3, 4]]") from None
    files.append(Path(source))
    return read_values(files[-1])


def call_inputs(
    model: Model | Interface,
    given: Given,
    shapes: Sequence[str] | None,
    *,
    random_seed: int | None,
    padding: bool,
    lenient: bool,
    pixels: Pixels | None = None,
    loaded: Callable[[], Model] | None = None,
) -> list[Value]:
    """One value for each input: as given, else made up if there is a seed, else None.

    An interface comes with `loaded`, which gives its model to the few calls that need it.
    """
    whole = loaded or (lambda: cast("Model", model))
    chosen = {x: x.shape for x in model.inputs if x.shape is not None}
    if shapes:
        from nnkit.validation.shapes import chosen_shapes

        chosen = chosen_shapes(cast("Model", model), shapes)  # it reads only the inputs
    values = dict(given.values)
    known: dict[Tensor, Shape] = dict(chosen)
    for x, value in given.values.items():
        if x.kind != "tensor":
            continue
        wanted = Tensor(shape=chosen.get(x))
        raw_shape = wanted.sizes if wanted.is_static and isinstance(value, memoryview) else None
        values[x] = fit(x, value, raw_shape, padding)
        known[x] = values[x].shape
        if wanted.shape is not None and shapes_differ(wanted.shape, known[x]):
            message = f"input {quote(x.name)} was given {listing(known[x])}"
            raise UsageError.of(
                "input-shape", f"{message}, and --shape says {listing(wanted.dims)}"
            )
    if random_seed is not None and (missing := [x for x in model.inputs if x not in values]):
        from nnkit.analysis.samples import random_inputs

        values |= random_inputs(whole(), missing, _shared_sizes(known), random_seed, lenient)
    return [values.get(x) for x in model.inputs]


def _shared_sizes(known: dict[Tensor, Shape]) -> dict[Tensor, Shape]:
    """The shapes, with a symbol that one input settles filled into the others."""
    sizes = {
        dim: size
        for x, shape in known.items()
        for dim, size in zip(x.shape or (), shape, strict=False)
        if isinstance(size, int)
    }
    return {
        x: tuple(d if isinstance(d, int) else sizes.get(d, d) for d in s) for x, s in known.items()
    }
