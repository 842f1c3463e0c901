"""What a scheduler makes: a list of steps, on buffers that have no place in memory yet."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from nnkit.graph.model import Node
from nnkit.kernels.buffer import Buffer, View
from nnkit.kernels.launch import Launch
from nnkit.support.errors import RuleError

# Makes an error from the two numbers that a kernel reports.
Explain = Callable[[int, int], RuleError]


@dataclass(frozen=True, eq=False)
class HostStep:
    """A node with no compiled kernel, which the reference kernel computes."""

    node: Node
    inputs: Sequence[View | None]  # None for a constant, or an operand left out
    outputs: Sequence[View]

    @property
    def views(self) -> list[View]:
        return [view for view in (*self.inputs, *self.outputs) if view is not None]


class ControlStep:
    """A step of a loop or a branch, which computes no tensor."""

    @property
    def views(self) -> list[View]:
        return []


class Label(ControlStep):
    """A place to jump to."""


@dataclass(frozen=True, eq=False)
class Jump(ControlStep):
    """Go on at the label, unless a number is other than 0."""

    label: Label
    unless: int = 0


@dataclass(frozen=True, eq=False)
class Assign(ControlStep):
    """Give a run-time symbol a value, which is an expression or the one element of a view."""

    symbol: int
    value: int | View

    @property
    def views(self) -> list[View]:
        return [self.value] if isinstance(self.value, View) else []


Step = Launch | HostStep | ControlStep


@dataclass(frozen=True)
class ScheduledState:
    """An input that stays on the device. `shapes` are those of `plan.StateLayout`."""

    input: int
    buffer: Buffer
    shapes: Sequence[Sequence[int]]


@dataclass
class Schedule:
    inputs: list[View] = field(default_factory=list)
    outputs: list[View | None] = field(default_factory=list)  # None for a constant or a state
    steps: list[Step] = field(default_factory=list)
    states: list[ScheduledState] = field(default_factory=list)
    commit: list[Launch] = field(default_factory=list)  # copy new values into the states
    faults: Buffer = field(default_factory=lambda: Buffer(0))
    checked: list[tuple[Node, Explain]] = field(default_factory=list)  # in the order of `faults`
