"""What a caller needs to know of a model in order to feed it and to name its results."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from nnkit.graph.names import NamePair
from nnkit.support.errors import UsageError
from nnkit.support.log import note_no_effect
from nnkit.support.text import quote

if TYPE_CHECKING:
    from nnkit.graph.model import Model
    from nnkit.graph.tensor import Tensor

# Of a carried input's axis: a number, or the position and axis of the input whose size it takes.
FirstSize = int | tuple[int, int]
Carry = tuple[tuple[str, str], ...]


class Variant(NamedTuple):
    """Which form of a model to run.

    signature        The key of the entry point. None is the first subgraph.
    signature_names  Whether inputs and outputs go by the signature's names.
    overridden       The names of the inputs with a default that get a value.
    resized          The fixed axes that may have any size, each as (input's position, axis).
    carry            Pairs of names or globs: an output, and the input that it feeds next time.
    tensors          Names or globs of the tensors to give in the place of the outputs.
    """

    signature: str | None = None
    signature_names: bool = False
    overridden: tuple[str, ...] = ()
    resized: tuple[tuple[int, int], ...] = ()
    carry: Carry = ()
    tensors: tuple[str, ...] = ()

    def extend(
        self, overridden: Iterable[str] = (), resized: Iterable[tuple[int, int]] = ()
    ) -> Variant:
        """This variant with more inputs overridden, and more axes resized."""
        names, axes = sorted({*self.overridden, *overridden}), sorted({*self.resized, *resized})
        return self._replace(overridden=tuple(names), resized=tuple(axes))


class Interface:
    """It answers as a `Model` does, and a session has it without loading one."""

    def __init__(
        self,
        inputs: list[Tensor],
        outputs: list[Tensor],
        inputs_by_name: dict[str, Tensor],
        outputs_by_name: dict[str, Tensor],
        path: Path | None,
    ) -> None:
        self.inputs, self.outputs, self.path = inputs, outputs, path
        self._inputs_by_name, self._outputs_by_name = inputs_by_name, outputs_by_name
        self.output_names = [NamePair(y.name) for y in outputs]
        self.overridable: list[Tensor] = []
        self.resizable: list[Tensor] = []
        self.optional: set[Tensor] = set()  # the inputs that a session finds may be left out
        # The inputs that outputs feed, with their first shapes. Neither are in the lists above.
        self.carried: dict[Tensor, list[FirstSize] | None] = {}
        self.carried_positions: list[int] = []  # among the model's own inputs

    @classmethod
    def of(cls, model: Model) -> Interface:
        by_name = model.inputs_by_name(), model.outputs_by_name()
        interface = cls(model.inputs, model.outputs, *by_name, model.path)
        interface.output_names = model.output_names
        interface.overridable, interface.resizable = model.overridable, model.resizable
        return interface

    def leave_out_carried(self, pairs: Mapping[Tensor, Tensor]) -> None:
        """Take these inputs, and the outputs that feed them, out of a call's lists."""
        kept = [n for n, y in enumerate(self.outputs) if y not in pairs.values()]
        self.carried_positions = [n for n, x in enumerate(self.inputs) if x in pairs]
        self.inputs = [x for x in self.inputs if x not in pairs]
        self.outputs = [self.outputs[n] for n in kept]
        self.output_names = [self.output_names[n] for n in kept]
        self._outputs_by_name = {
            k: y for k, y in self._outputs_by_name.items() if y in self.outputs
        }

    def inputs_by_name(self) -> dict[str, Tensor]:
        return self._inputs_by_name

    def outputs_by_name(self) -> dict[str, Tensor]:
        return self._outputs_by_name


def carry_pairs(carry: Mapping[str, str] | Iterable[str] | None) -> Carry:
    """`Variant.carry`, from a mapping of outputs to inputs, or from "OUTPUT=INPUT" texts."""
    if isinstance(carry, Mapping):
        return tuple((str(source), str(target)) for source, target in carry.items())
    pairs = []
    for text in [carry] if isinstance(carry, str) else carry or ():
        source, _, target = str(text).partition("=")
        if not (source and target):
            hint = "write OUTPUT=INPUT, such as 'present.*=past_key_values.*'"
            raise UsageError.of("carry", f"cannot read {quote(text)} as a pair to carry", hint)
        pairs.append((source, target))
    return tuple(pairs)


def resized_axes(
    model: Model | Interface, shapes: Mapping[Tensor, Sequence[int | None] | None]
) -> tuple[tuple[int, int], ...]:
    """The axes of resizable inputs to which `shapes` gives other sizes, as `Variant.resized`."""
    carried = model.carried_positions if isinstance(model, Interface) else []
    positions = (n for n in count() if n not in carried)
    return tuple(
        (position, axis)
        for x, position in zip(model.inputs, positions, strict=False)
        if (shape := shapes.get(x)) is not None and x in model.resizable and len(shape) == x.rank
        for axis, size in enumerate(shape)
        if size not in (None, x.dims[axis])
    )


def note_idle_signature_names(model: Model | Interface) -> None:
    """For a caller who asked for the signature's names: say so if the model has none."""
    has_none = not any(names.signature_name for names in model.output_names)
    note_no_effect("no signature names the model's outputs", signature_names=has_none)
