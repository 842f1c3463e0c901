"""A target: another runtime, with the rules that say what it cannot run."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from nnkit.graph.model import Model, Node
from nnkit.graph.tensor import Tensor, Unknown

Types = Mapping[Tensor, Tensor]  # each of the file's tensors, as inferred


class Outcome(Enum):
    """What a runtime makes of a form that it cannot run. The value continues its name."""

    REFUSES = "refuses that"
    CRASHES = "crashes on that"
    WRONG = "computes that wrongly, and gives no error"


class Finding(NamedTuple):
    """One thing that a target cannot run."""

    summary: str  # continues the name of the operator, or of the tensor, or "the model"
    outcome: Outcome
    hint: str = ""
    subject: Node | Tensor | None = None  # for a rule about the whole file


NodeRule = Callable[[Node], Iterable[Finding]]
FileRule = Callable[[Model, Types], Iterable[Finding]]

EVERY_OPERATOR = "*"


@dataclass(frozen=True, eq=False)
class Target:
    """A runtime at the version whose behaviour its rules describe."""

    name: str  # as the user names it
    title: str  # as messages name it
    version: str
    formats: tuple[str, ...]  # those that it loads, as `Model.format` names them; its own first
    node_rules: dict[str, list[NodeRule]] = field(default_factory=dict)  # by `Node.kind`
    file_rules: list[FileRule] = field(default_factory=list)
    doubts: dict[str, Callable[[Node], bool]] = field(default_factory=dict)  # see `doubt`
    kernels: dict[str, set[str]] = field(default_factory=dict)  # operator: its types, if listed
    resizes: bool = True  # a tensor's size may change from one call to the next
    grows_in_loops: bool = True  # a loop may start from an empty tensor, and add to it

    def rule(self, kinds: str = EVERY_OPERATOR) -> Callable[[NodeRule], NodeRule]:
        """Register a rule for these operators. It may raise Unknown, and then finds no more."""

        def register(rule: NodeRule) -> NodeRule:
            for kind in kinds.split():
                self.node_rules.setdefault(kind, []).append(rule)
            return rule

        return register

    def file_rule(self, rule: FileRule) -> FileRule:
        """Register a rule about a whole model."""
        self.file_rules.append(rule)
        return rule

    def doubt(self, kind: str) -> Callable[[Callable[[Node], bool]], Callable[[Node], bool]]:
        """Register a test for a form that may fail or be slow. Exporters avoid it if they can."""

        def register(test: Callable[[Node], bool]) -> Callable[[Node], bool]:
            self.doubts[kind] = test
            return test

        return register

    def is_doubtful(self, node: Node) -> bool:
        return node.kind in self.doubts and self.doubts[node.kind](node)

    def include(self, other: "Target") -> None:
        """Take over another target's rules."""
        for kind, rules in other.node_rules.items():
            self.node_rules.setdefault(kind, []).extend(rules)
        self.file_rules.extend(other.file_rules)

    def check_node(self, node: Node) -> Iterator[Finding]:
        """List what the runtime cannot run in a valid node, whose tensors carry their types."""
        for kind in (EVERY_OPERATOR, node.kind):
            for rule in self.node_rules.get(kind, ()):
                with suppress(Unknown):
                    yield from rule(node)

    def check_file(self, model: Model, types: Types) -> Iterator[Finding]:
        """List what the runtime cannot run in a valid model, apart from single operators."""
        for rule in self.file_rules:
            with suppress(Unknown):
                yield from rule(model, types)


def with_types(node: Node, types: Types) -> Node:
    """A copy of a file's node, whose tensors have their inferred types and shapes."""

    def inferred(x: Tensor) -> Tensor:
        found = types.get(x, x)
        return Tensor(
            x.name,
            found.dtype,
            found.shape,
            x.quant,
            found.constant,
            variable=x.variable,
            kind=found.kind,
        )

    inputs, outputs = [x and inferred(x) for x in node.inputs], [*map(inferred, node.outputs)]
    return Node(node.op, inputs, outputs, node.attrs, domain=node.domain, origin=node)
