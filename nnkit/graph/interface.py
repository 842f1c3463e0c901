"""What a caller needs to know of a model in order to feed it and to name its results."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from nnkit.support.log import note_no_effect
from nnkit.support.text import quote

if TYPE_CHECKING:
    from nnkit.graph.model import Model
    from nnkit.graph.tensor import Tensor


class NamePair(NamedTuple):
    """What the file calls an input or an output, and what its signature does, if it has one."""

    tensor_name: str
    signature_name: str | None = None

    def other_than(self, name: str) -> str | None:
        """The name to show beside `name`, if the two differ."""
        if self.signature_name in (None, self.tensor_name):
            return None
        return self.tensor_name if name == self.signature_name else self.signature_name

    def label(self, name: str) -> str:
        """`name` in quotes, with the other name after it if there is one."""
        if (other := self.other_than(name)) is None:
            return quote(name)
        kind = "tensor" if other == self.tensor_name else "signature"
        return f"{quote(name)} ({kind} {quote(other)})"


class Variant(NamedTuple):
    """Which form of a model to run.

    signature        The key of the entry point. None is the first subgraph.
    signature_names  Whether inputs and outputs go by the signature's names.
    overridden       The names of the inputs with a default that get a value.
    resized          The fixed axes that may have any size, each as (input's position, axis).
    """

    signature: str | None = None
    signature_names: bool = False
    overridden: tuple[str, ...] = ()
    resized: tuple[tuple[int, int], ...] = ()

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

    @classmethod
    def of(cls, model: Model) -> Interface:
        by_name = model.inputs_by_name(), model.outputs_by_name()
        interface = cls(model.inputs, model.outputs, *by_name, model.path)
        interface.output_names = model.output_names
        interface.overridable, interface.resizable = model.overridable, model.resizable
        return interface

    def inputs_by_name(self) -> dict[str, Tensor]:
        return self._inputs_by_name

    def outputs_by_name(self) -> dict[str, Tensor]:
        return self._outputs_by_name


def resized_axes(
    model: Model | Interface, shapes: Mapping[Tensor, Sequence[int | None] | None]
) -> tuple[tuple[int, int], ...]:
    """The axes of resizable inputs to which `shapes` gives other sizes, as `Variant.resized`."""
    return tuple(
        (position, axis)
        for position, x in enumerate(model.inputs)
        if (shape := shapes.get(x)) is not None and x in model.resizable and len(shape) == x.rank
        for axis, size in enumerate(shape)
        if size not in (None, x.dims[axis])
    )


def note_idle_signature_names(model: Model | Interface) -> None:
    """For a caller who asked for the signature's names: say so if the model has none."""
    has_none = not any(names.signature_name for names in model.output_names)
    note_no_effect("no signature names the model's outputs", signature_names=has_none)
