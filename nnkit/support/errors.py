"""Every expected failure, and the one form in which they are reported."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from nnkit.support.hints import DEFAULT_HINTS
from nnkit.support.text import plain, quote


@dataclass(frozen=True)
class Operand:
    """One row of a fault's evidence: a tensor, its role in the operator and its type."""

    role: str
    name: str
    type: str


@dataclass(frozen=True)
class Fault:
    """One finding: what is wrong, where, and what to do about it."""

    code: str
    message: str
    hint: str = ""
    severity: Literal["error", "warning"] = "error"
    operator: str | None = None
    tensors: tuple[Operand, ...] = ()
    details: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "hint", self.hint or DEFAULT_HINTS.get(self.code, ""))

    def __str__(self) -> str:
        names = [quote(row.name) for row in self.tensors]
        role_width = max((len(row.role) for row in self.tensors), default=0)
        name_width = min(max(map(len, names), default=0), 60)
        rows = [
            f"{row.role:{role_width}}  {name:{name_width}}  {row.type}"
            for row, name in zip(self.tensors, names, strict=True)
        ]
        rows += [*self.details, *([f"hint: {self.hint}"] if self.hint else [])]
        lines = [f"{self.severity}[{self.code}]: {self.message}", *(f"  {row}" for row in rows)]
        return "\n".join(plain(line.rstrip()) for line in lines)

    def as_json(self) -> dict[str, Any]:
        return {
            "code": self.code,
            "severity": self.severity,
            "message": self.message,
            "operator": self.operator,
            "tensors": [vars(row) for row in self.tensors],
            "details": list(self.details),
            "hint": self.hint,
        }


class Error(Exception):
    """The base of every expected failure. `faults` says what went wrong."""

    exit_code = 1

    def __init__(self, *faults: Fault) -> None:
        super().__init__(*faults)
        self.faults = list(faults)

    @classmethod
    def of(cls, code: str, message: str, hint: str = "", details: Sequence[str] = ()) -> Self:
        return cls(Fault(code, message, hint, details=tuple(details)))

    def __str__(self) -> str:
        return "\n".join(map(str, self.faults))


class InvalidModel(Error):
    """The file is not a model, or the model breaks a rule of its format."""

    exit_code = 1


class UsageError(Error):
    """The caller's mistake: a missing file, or an input that does not fit the model."""

    exit_code = 2


class Unsupported(Error):
    """A valid request that nnkit, or this machine, cannot serve."""

    exit_code = 3


class NoCompiler(Unsupported):
    """A kernel is not in the cache, and there is no compiler to build it."""


class OutputTooSmall(UsageError):
    """A buffer in `out` cannot hold its result. `shapes` has every output's real shape."""

    shapes: Sequence[tuple[int, ...]] = ()


@contextmanager
def blamed_on(place: str) -> Iterator[None]:
    """Start each message with the record or the sample that it is about, unless it names that."""
    try:
        yield
    except Error as error:
        error.faults = [
            fault if place in fault.message else replace(fault, message=f"{place}: {fault.message}")
            for fault in error.faults
        ]
        raise


class RuleError(Exception):
    """An operator's rule is broken. Whoever knows the node turns this into a `Fault`.

    `summary` continues a sentence that starts with the operator's name.
    """

    def __init__(self, code: str, summary: str, detail: str = "", hint: str = "") -> None:
        super().__init__(code, summary, detail, hint)
        self.code, self.summary, self.detail, self.hint = code, summary, detail, hint


class NotSupported(RuleError):
    """The operator is valid, but nnkit cannot run this form of it."""

    def __init__(self, summary: str) -> None:
        super().__init__("unsupported", summary)
