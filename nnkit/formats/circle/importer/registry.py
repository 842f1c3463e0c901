"""The table that says what each Circle operator takes, and which core operators it becomes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from nnkit.graph.tensor import Tensor
from nnkit.ops.core.registry import OPERATORS, keywords_of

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

    @cached_property
    def keywords(self) -> tuple[str, ...]:
        """The options that `translate` takes."""
        return tuple(keywords_of(self.translate))

    @cached_property
    def role_names(self) -> tuple[str, ...]:
        """What messages call the operands, but for those of which there is any number."""
        return tuple(role.rstrip("?") for role in self.roles if not role.endswith("*"))

    @cached_property
    def input_counts(self) -> tuple[int, int | None]:
        """The fewest and the most operands. None if there is no most."""
        least = max((n for n, role in enumerate(self.roles, 1) if "?" not in role), default=0)
        is_variadic = bool(self.roles) and self.roles[-1].endswith("*")
        return least, None if is_variadic else len(self.roles)


BUILTINS: dict[str, Builtin] = {}  # by Node.kind


def _add(name: str, entry: Builtin) -> None:
    if BUILTINS.setdefault(name, entry) is not entry:
        raise ValueError(f"{name} has an import rule already")


def builtin(name: str, roles: str, options: str = "", outputs: int | None = 1) -> Callable[[S], S]:
    """Register the decorated function as the import of an operator. `Builtin` explains the rest."""

    def register(translate: S) -> S:
        _add(name, Builtin(tuple(roles.split()), options, translate, outputs))
        return translate

    return register


def same_as(name: str, core: str, roles: str, options: str = "", **attrs: Any) -> None:
    """Register an operator that is a core one, with the same operands and these attributes."""

    def translate(e: Any, *operands: Tensor | None) -> Any:
        passed_on = OPERATORS[core].quantized_attrs.keys() & e.node.attrs.keys()
        return e.op(core, *operands, **attrs, **{name: e.node.attrs[name] for name in passed_on})

    _add(name, Builtin(tuple(roles.split()), options, translate, core=core))
