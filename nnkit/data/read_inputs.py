"""Turn a command's inputs, as arguments or as Python values, into the values for a call."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import numpy as np

from nnkit.data.coerce import adapted, is_sound, note_unused
from nnkit.data.match import InputMatcher
from nnkit.data.npy import Value, as_key, read_npy
from nnkit.graph.interface import FirstSize, Interface
from nnkit.runtime.inputs import advise_resizing, in_order, is_raw, misfit
from nnkit.support.errors import UsageError
from nnkit.support.hints import is_given, option
from nnkit.support.log import note_no_effect
from nnkit.support.text import listing, quote

if TYPE_CHECKING:
    from nnkit.data.pixel_options import Pixels
    from nnkit.graph.model import Model
    from nnkit.graph.tensor import Tensor
    from nnkit.validation.shape_args import Sizes

# An array, a path or a command's argument; a list of those; or a dict of arrays and paths.
Inputs: TypeAlias = Any

_LITERAL = (
    r'(?si)\s*(\[.*\]|\{.*\}|".*"|([-+]?[\d.]+(e[-+]?\d+)?[\s,]*)+|true|false|NaN|-?Infinity)\s*'
)


class Given:
    """The values that some arguments give to some tensors, and the files that they came from."""

    def __init__(self, values: dict[Tensor, Value], files: list[Path]) -> None:
        self.values, self.files = values, files

    def overridden(self, model: Model | Interface) -> list[str]:
        """The names of the model's inputs whose defaults these values replace."""
        return [x.name for x in model.overridable if self.values.get(x) is not None]


def as_arguments(inputs: Inputs) -> list[Any]:
    if isinstance(inputs, Mapping):
        return [inputs] if inputs else []
    return [] if inputs is None else list(inputs) if isinstance(inputs, list | tuple) else [inputs]


def gather_inputs(
    arguments: Sequence[Any], model: Model | Interface, stdin: Callable[[], Value] | None = None
) -> Given:
    by_name_only, by_name = [*model.overridable, *_carried(model)], model.inputs_by_name()
    return gather(arguments, model.inputs, by_name, "input", stdin, by_name_only, all_inputs(model))


def _carried(model: Model | Interface) -> Mapping[Tensor, Sequence[FirstSize] | None]:
    return model.carried if isinstance(model, Interface) else {}


def gather(
    arguments: Sequence[Any],
    tensors: Sequence[Tensor],
    by_name: Mapping[str, Tensor],
    noun: str,
    stdin: Callable[[], Value] | None = None,
    overridable: Collection[Tensor] = (),
    numbered: Sequence[Tensor] | None = None,
) -> Given:
    """Read the arguments, and match each value to one of the tensors.

    `noun` is "input" or "output". `stdin` gives the value of `-`, by default one record.
    `InputMatcher` explains the others.
    """
    keys = {as_key(name): tensor for name, tensor in by_name.items()}
    found = InputMatcher(tensors, {**keys, **by_name}, noun, overridable, numbered)
    for argument in arguments:
        if not isinstance(argument, str):
            _add_from_python(found, argument)
            continue
        name, source = split_argument(argument, by_name)
        if source == "-":
            found.add(stdin() if stdin else read_npy(sys.stdin.buffer, "standard input"), name)
        elif os.path.exists(source):  # noqa: PTH110
            found.add_path(Path(source), name)
        elif not source.strip():
            message = f"{quote(argument)} names no file" if name else f"an {noun} is empty text"
            raise UsageError.of("usage", message, "is a shell variable unset?")
        elif re.fullmatch(_LITERAL, source):
            found.add(_parse_literal(source), name, source[:60])
        else:
            if hint := _hint_for_non_file(source, by_name):
                raise UsageError.of("missing-file", f"there is no file {quote(source)}", hint)
            if name is None and "=" in argument:
                in_order({argument.rpartition("=")[0]: None}, tensors, by_name, noun)
            # A shell leaves the tilde of NAME=~/x.npy alone, unless NAME could be a variable.
            found.add_path(Path(os.path.expanduser(source)), name)  # noqa: PTH111
    return Given(found.values(), found.files)


def _add_from_python(found: InputMatcher, value: Any, name: str | None = None) -> None:
    if isinstance(value, Mapping) and name is None:
        for key, item in value.items():
            _add_from_python(found, item, str(key))
    elif isinstance(value, str | os.PathLike):
        found.add_path(Path(value), name)
    elif is_raw(value):
        found.add(memoryview(value), name)
    else:
        found.add(np.asarray(value) if hasattr(value, "__array__") else value, name)


def split_argument(argument: str, names: Collection[str]) -> tuple[str | None, str]:
    """The NAME of `NAME=...` or None, and the rest."""
    # A name may itself hold "=", so the model's names decide where it ends.
    name = max((n for n in names if argument.startswith(f"{n}=")), key=len, default=None)
    if name is None or os.path.isfile(argument):  # noqa: PTH113 (it never raises)
        return None, argument
    return name, argument[len(name) + 1 :]


def _hint_for_non_file(source: str, by_name: Mapping[str, Tensor]) -> str:
    """Advice for an argument that was hardly meant as a path, or "" if it may be one."""
    name, colon, rest = source.rpartition(":")
    if re.match(r"\w+://", source):
        return "nnkit reads local files only: download it first"
    if re.match(r"\[+[-\d\s.,]*$", source):
        return "put a literal in quotes, so that the shell keeps it whole: '[1, 2]'"
    return f"to name a tensor, write {name}={rest}" if colon and name in by_name else ""


def _parse_literal(text: str) -> Value:
    from nnkit.data.json_text import parse_json

    try:
        return parse_json(text)
    except ValueError as error:
        message = f"cannot read the literal {quote(text[:60])}: {error}"
        raise UsageError.of("usage", message, "write it as JSON: [[1, 2.5], [3, 4]]") from None


def call_inputs(
    model: Model | Interface,
    given: Given,
    shapes: Sizes | None,
    *,
    random_seed: int | None,
    padding: bool,
    lenient: bool,
    pixels: Pixels | None = None,
    loaded: Callable[[], Model] | None = None,
    sample_rate: int | None = None,
) -> list[Value]:
    """One value for each input: as given, else made up if there is a seed, else None.

    An interface comes with `loaded`, which gives its model to the few calls that need it. Its
    carried inputs count too, each in its place among the others, and then there is no seed.
    """
    full_model = loaded or (lambda: cast("Model", model))
    inputs = all_inputs(model)
    known = {x: x.shape for x in inputs if x.shape is not None}
    if shapes:
        from nnkit.validation.shape_args import chosen_shapes

        known = chosen_shapes(model, shapes)
    note_unused(pixels, given.values.values())
    stored, values = given.values, {}
    if any(map(is_sound, stored.values())):
        from nnkit.data.audio import with_sample_rate

        stored = with_sample_rate(full_model(), stored, inputs, sample_rate)
    for x, value in stored.items():
        try:
            values[x] = value = adapted(x, value, known.get(x), padding, pixels)
        except UsageError as error:
            if x in model.resizable:
                advise_resizing(error, x, getattr(value, "shape", None))
            raise
        if x.kind == "tensor" and value is not None:
            known[x] = value.shape
            if _may_be_channels_last(x, value.shape):
                _require_layout(full_model(), x, value.shape, lenient)
    if random_seed is not None and (missing := [x for x in inputs if x not in values]):
        from nnkit.data.random_inputs import random_inputs
        from nnkit.validation.default_sizes import fill_shared_sizes

        own = dict(zip(inputs, full_model().inputs, strict=True))
        sizes = {own[x]: shape for x, shape in fill_shared_sizes(known).items()}
        made = random_inputs(full_model(), [own[x] for x in missing], sizes, random_seed, lenient)
        values |= {x: made[own[x]] for x in missing}
    return [values.get(x) for x in inputs]


def all_inputs(model: Model | Interface) -> list[Tensor]:
    """The model's inputs in its own order, the carried ones too."""
    inputs = list(model.inputs)
    if isinstance(model, Interface):
        for position, x in zip(model.carried_positions, model.carried, strict=True):
            inputs.insert(position, x)
    return inputs


class OptionUse:
    """Follows whether the options for inputs find something to do, over a command's calls."""

    def __init__(self, is_random: bool) -> None:
        self._is_random = is_random
        self._has_call = self._has_raw = self._has_missing = self.has_sound = False

    def add(self, model: Model | Interface, values: Mapping[Tensor, Value]) -> None:
        self._has_call = True
        self._has_raw |= any(map(is_raw, values.values()))
        self.has_sound |= any(map(is_sound, values.values()))
        self._has_missing |= any(x not in values for x in model.inputs)

    def note_idle(self, needs_seed: bool = False) -> None:
        """`needs_seed` says that the command has another use for the seed."""
        seed = is_given("seed") and not needs_seed
        if not self._is_random:
            note_no_effect(f"without {option('random')} no input is made up", seed=seed)
        elif self._has_call and not self._has_missing:
            note_no_effect("every input is given", random=is_given("random"), seed=seed)
        if self._has_call and not self._has_raw:
            note_no_effect("no input is raw bytes", padding=is_given("padding"))


def model_and_inputs(
    model: Model,
    inputs: Inputs,
    shapes: Sizes | None,
    *,
    random: bool,
    seed: int,
    padding: bool,
    lenient: bool,
    pixels: Pixels | None,
) -> tuple[Model, list[Value], list[Path]]:
    """Prepare a command's only call to a valid model. With no inputs given, they are made up.

    Returns the variant that takes these inputs, a value for each, and the files that were read.
    """
    from nnkit.formats.variants import with_overrides
    from nnkit.validation.shape_args import adapt_to_shapes

    model, arguments = adapt_to_shapes(model, shapes, lenient), as_arguments(inputs)
    random_seed = seed if random or not arguments else None
    given, use = gather_inputs(arguments, model), OptionUse(random_seed is not None)
    model = with_overrides(model, given.overridden(model))
    values = call_inputs(
        model,
        given,
        shapes,
        random_seed=random_seed,
        padding=padding,
        lenient=lenient,
        pixels=pixels,
    )
    use.add(model, given.values)
    use.note_idle()
    return model, values, given.files


def _may_be_channels_last(x: Tensor, shape: tuple[int, ...]) -> bool:
    """Whether it looks like an NHWC image, and the input's declared shape cannot tell."""
    is_dynamic = x.shape is None or not any(isinstance(dim, int) for dim in x.shape[1::2])
    return len(shape) == 4 and shape[3] <= 4 < shape[1] and is_dynamic


@lru_cache(maxsize=8)
def _require_layout(model: Model, x: Tensor, shape: tuple[int, ...], lenient: bool) -> None:
    """Refuse sizes that the operators cannot take, if they can take them with channels first."""
    from nnkit.validation.validate import check

    def works(*sizes: int) -> bool:
        try:
            faults = check(model, {x.name: sizes}, lenient).faults
        except UsageError:
            return False
        return all(fault.severity != "error" for fault in faults)

    batch, height, width, channels = shape
    if not works(*shape) and works(batch, channels, height, width):
        hint = "the model takes channels first (NCHW): use x.transpose(0, 3, 1, 2)"
        raise misfit(
            x, "input-shape", listing(shape), hint, "its operators cannot take those sizes"
        )
