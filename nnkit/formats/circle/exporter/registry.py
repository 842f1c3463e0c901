"""The table of rules that choose builtin operators, and the state of one export."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from nnkit.formats.circle.exporter.rounded import RoundedConstants
from nnkit.formats.rule_table import RuleTable
from nnkit.graph.dtypes import DType
from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor
from nnkit.support.errors import NotSupported
from nnkit.targets.target import Finding, Target

# rule(writer, output, *operands, **attrs). It returns None to leave the node to its decomposition.
RULES: RuleTable[Tensor | Sequence[Tensor] | None] = RuleTable()
rule = RULES.register

# fallback(writer, builtin node). It writes the node's results in another way, or returns None.
Fallback = Callable[[Any, Node], Tensor | Sequence[Tensor] | None]
F = TypeVar("F", bound=Fallback)
T = TypeVar("T")
FALLBACKS: dict[str, list[Fallback]] = {}


def fallback(kinds: str) -> Callable[[F], F]:
    """Register a fallback for these builtin operators. They are tried in this order."""

    def register(function: F) -> F:
        for kind in kinds.split():
            FALLBACKS.setdefault(kind, []).append(function)
        return function

    return register


class Rejected(NotSupported):
    """The target cannot run a builtin operator, and no fallback helps."""

    def __init__(self, target: Target, node: Node, finding: Finding) -> None:
        outcome = f"{target.title} {finding.outcome.value}"
        super().__init__(f"needs {node.op}, which {finding.summary}: {outcome}")
        is_fixed = all(x.is_static for x in (*node.operands, *node.outputs))
        self.hint = finding.hint if is_fixed else ""  # else fixing the sizes may be the cure


class NoKernel(Exception):
    """The builtin operator does not take this type, or these scales."""

    def __init__(self, dtype: DType) -> None:
        self.dtype = dtype


@dataclass
class CircleExport:
    """What the writers of all of a model's graphs share."""

    tflite: bool
    target: Target | None = None
    refused: dict[Node, str] = field(default_factory=dict)
    hints: dict[str | None, str] = field(default_factory=dict)  # by a refused node's label
    narrowed: dict[tuple[str, str], dict[str, None]] = field(default_factory=dict)  # for notes
    compact: dict[Tensor, DType] = field(default_factory=dict)  # float32 constant: how it is stored
    rounded: RoundedConstants = field(default_factory=RoundedConstants)
    layouts: dict[object, Any] = field(default_factory=dict)  # integer weights, as written
    widened: dict[str, None] = field(default_factory=dict)  # types of weights, for a note
    attempts: set[tuple[object, ...]] = field(default_factory=set)  # fallbacks under way
    # What a rejected CAST gives, and the refusal that is due if anything reads that in the end.
    unwritable: dict[Tensor, tuple[Node, Rejected]] = field(default_factory=dict)

    def refuse(self, node: Node, reason: str, hint: str = "") -> None:
        """Note that a node of the source cannot be written. The first reason counts."""
        self.refused.setdefault(node, reason)
        self.hints.setdefault(node.label, hint)

    def stored_once(self, x: Tensor, layout: str, make: Callable[[], T]) -> T:
        """What `make` gives for this constant and layout, so that equal weights share a buffer."""
        assert x.constant is not None
        if (key := (x.constant.key, layout)) not in self.layouts:
            self.layouts[key] = make()
        return cast("T", self.layouts[key])

    @property
    def is_for_onert(self) -> bool:
        """Circle files are meant for onert."""
        return self.target.name == "onert" if self.target else not self.tflite

    @property
    def format(self) -> str:
        return "TFLite" if self.tflite else "Circle"

    @property
    def destination(self) -> str:
        return f"for {self.target.title}" if self.target else f"as {self.format}"

    @property
    def runtime(self) -> str:
        """What notes call the runtime: the target, or else the format."""
        return self.target.title if self.target else self.format
