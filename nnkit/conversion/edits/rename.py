"""Give inputs, outputs and dynamic dimensions other names."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from nnkit.formats.variants import substitute
from nnkit.graph.dims import Shape, Symbolic, symbol
from nnkit.graph.model import Model
from nnkit.graph.tensor import Tensor
from nnkit.support.errors import UsageError
from nnkit.support.hints import option
from nnkit.support.log import note
from nnkit.support.text import quote, series, suggestion

NewNames: TypeAlias = Mapping[str, str] | Iterable[str]  # by the old name, or as "OLD=NEW"


@dataclass(frozen=True)
class Renaming:
    """The new names of some of a model's inputs and outputs, and of its dimensions."""

    tensors: Mapping[Tensor, str] = field(default_factory=dict)
    dimensions: Mapping[str, str] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.tensors or self.dimensions)

    def name_of(self, x: Tensor) -> str:
        return self.tensors.get(x, x.name)

    def shape(self, shape: Shape) -> Shape:
        """The shape with its dimensions renamed."""
        names = (dim.name if isinstance(dim, Symbolic) else None for dim in shape)
        return tuple(
            symbol(self.dimensions[name]) if name and name in self.dimensions else dim
            for dim, name in zip(shape, names, strict=True)
        )

    def apply(self, model: Model) -> Model:
        """The model under the new names, which its signature takes too."""
        if not self:
            return model
        new = {
            x: replace(x, name=self.name_of(x), shape=x.shape and self.shape(x.shape))
            for x in (*model.inputs, *model.outputs)
        }

        def renamed(side: dict[str, Tensor]) -> dict[str, Tensor]:
            return {self.tensors.get(x, name): x for name, x in side.items()}

        signatures = [
            replace(s, inputs=renamed(s.inputs), outputs=renamed(s.outputs))
            for s in model.signatures
        ]
        former = {x: x.name for x in self.tensors} | model.former_names
        return substitute(replace(model, signatures=signatures, former_names=former), new)


def plan_renaming(model: Model, wanted: NewNames, family: str) -> Renaming:
    """Find what each old name stands for. Raises UsageError for a name that is unknown or taken."""
    inputs, outputs = model.inputs_by_name(), model.outputs_by_name()
    shapes = (x.shape or () for x in (*inputs.values(), *outputs.values()))
    symbols = {d.name for shape in shapes for d in shape if isinstance(d, Symbolic) and d.name}
    tensors: dict[Tensor, str] = {}
    dimensions: dict[str, str] = {}
    for old, new in _pairs(wanted, {*inputs, *outputs, *symbols}):
        found = {side[old] for side in (inputs, outputs) if old in side}
        found = {x for x in found if x.name == old} or found
        if len(found) > 1:
            hint = "use the tensor's own name, which nnkit inspect shows"
            raise UsageError.of("usage", f"{quote(old)} names both an input and an output", hint)
        if found:
            earlier = tensors.setdefault(found.pop(), new)
        elif old in symbols:
            earlier = dimensions.setdefault(old, new)
        else:
            raise _unknown(model, old, [*inputs, *outputs, *sorted(symbols)])
        if earlier != new:
            message = f"{quote(old)} cannot become both {quote(earlier)} and {quote(new)}"
            raise UsageError.of("usage", message)
    _require_free(model, tensors)
    _require_distinct([dimensions.get(name, name) for name in symbols], dimensions.values())
    if dimensions and family != "onnx":
        note(f"{series(map(quote, dimensions))} gets no new name, as only ONNX names dimensions")
        return Renaming(tensors)
    return Renaming(tensors, dimensions)


def _pairs(wanted: NewNames, known: Collection[str]) -> list[tuple[str, str]]:
    if isinstance(wanted, Mapping):
        pairs = list(wanted.items())
    else:
        pairs = [_split(text, known) for text in ([wanted] if isinstance(wanted, str) else wanted)]
    for old, new in pairs:
        if not (isinstance(new, str) and new and new.isprintable()):
            message = f"{quote(old)} cannot be renamed to {quote(new)}"
            raise UsageError.of("usage", message, "write OLD=NEW, with a name of printable text")
    return pairs


def _split(text: str, known: Collection[str]) -> tuple[str, str]:
    """Read OLD=NEW. A name may itself hold "=", so the model's names decide where it ends."""
    fitting = (name for name in known if text.startswith(f"{name}="))
    old = max(fitting, key=len, default=text.partition("=")[0])
    return old, text[len(old) + 1 :]


def _unknown(model: Model, name: str, known: list[str]) -> UsageError:
    message = f"the model has no input, output or dimension named {quote(name)}"
    hint = f"{suggestion(str(name), known)}it has {series(map(quote, dict.fromkeys(known)))}"
    if name in model.tensors_by_name():
        hint = f"that tensor lies inside the model; {option('until')} makes it an output"
    return UsageError.of("unknown-tensor", message, hint)


def _require_free(model: Model, new: Mapping[Tensor, str]) -> None:
    """Raise UsageError if a new name is also another tensor's, or another's in the signature."""
    defaults = set(model.defaults.values())  # each has the name of its input
    inner = (x for graph in model.all_graphs() for x in (*graph.tensors, *graph.producers()))
    tensors = {*inner, *model.inputs, *model.overridable, *model.outputs} - defaults
    _require_distinct([new.get(x, x.name) for x in tensors], new.values())
    for signature in model.main_signatures:
        for side in (signature.inputs, signature.outputs):
            names = {(new.get(x, name), x) for name, x in side.items()}
            _require_distinct([name for name, _ in names], new.values())


def _require_distinct(names: list[str], new: Iterable[str]) -> None:
    for name in new:
        if names.count(name) > 1:
            message = f"the model would have the name {quote(name)} twice"
            raise UsageError.of("usage", message, "choose another")
