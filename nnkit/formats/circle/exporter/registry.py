"""The table of rules that choose builtin operators, and the state of one export."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from nnkit.formats.rule_table import RuleTable
from nnkit.graph.dtypes import DType
from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor

# rule(writer, output, *operands, **attrs). It returns None to leave the node to its decomposition.
RULES: RuleTable[Tensor | Sequence[Tensor] | None] = RuleTable()
rule = RULES.register


class NoKernel(Exception):
    """The builtin operator does not take this type, or these scales."""

    def __init__(self, dtype: DType) -> None:
        self.dtype = dtype


@dataclass
class CircleExport:
    """What the writers of all of a model's graphs share."""

    tflite: bool
    refused: dict[Node, str] = field(default_factory=dict)
    narrowed: dict[tuple[str, str], dict[str, None]] = field(default_factory=dict)  # for notes
    compact: dict[Tensor, DType] = field(default_factory=dict)  # float32 constant: how it is stored

    @property
    def format(self) -> str:
        return "TFLite" if self.tflite else "Circle"
