"""The table that says what each Circle operator takes, and what it means in the core vocabulary."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from nnkit.graph.tensor import Tensor

if TYPE_CHECKING:
    from nnkit.formats.circle.importer.importer import CircleImporter

# translate(importer, *operands, **options). It gets the options that it names as keywords.
Translate = Callable[..., Tensor | Sequence[Tensor]]
S = TypeVar("S", bound=Translate)


@dataclass(frozen=True)
class Builtin:
    roles: tuple[str, ...]  # the operands; `?` marks an optional one, and `*` any number
    options: str  # the options table, if that has fields
    translate: Translate
    outputs: int | None = 1  # None: as many as the options say
    core: str | None = None  # set where it is exactly this core operator, in both directions


BUILTINS: dict[str, Builtin] = {}  # by Node.kind


def builtin(name: str, roles: str, options: str = "", outputs: int | None = 1) -> Callable[[S], S]:
    def register(translate: S) -> S:
        BUILTINS[name] = Builtin(tuple(roles.split()), options, translate, outputs)
        return translate

    return register


def same_as(name: str, core: str, roles: str, options: str = "", **attrs: Any) -> None:
    """An operator that is a core one with the same operands and these fixed attributes."""

    def translate(e: "CircleImporter", *operands: Tensor | None) -> Tensor:
        return e.op(core, *operands, **attrs)

    BUILTINS[name] = Builtin(tuple(roles.split()), options, translate, core=core)
