"""Schedule Scan. Each step gets launches of its own, so a sequence is still one native call.

Scheduling a step is slow, so once two steps in a row are alike, the rest are copies of them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from nnkit.compiler.schedule.movement import is_plain
from nnkit.compiler.schedule.scheduler import Scheduler, schedule_rule
from nnkit.graph.model import Node
from nnkit.kernels.buffer import Buffer, View
from nnkit.kernels.launch import Launch

SCHEDULED_STEPS = 4  # the first ones differ: they read the initial states, and copy what all share


@dataclass(frozen=True)
class _Step:
    launches: Sequence[Any]
    states: Sequence[View]  # as it leaves them

    @property
    def views(self) -> list[View]:
        found = (value for launch in self.launches for value in launch.arguments.values())
        return [*(value for value in found if isinstance(value, View)), *self.states]


@schedule_rule("Scan", when=is_plain)
def _scan(s: Scheduler, node: Node) -> list[View]:
    body, count = node.attrs["body"], node.attrs["states"]
    views = [s.view(operand) for operand in node.operands]
    states, sequences = views[:count], views[count:][: node.attrs["sequences"]]
    shared = views[count + len(sequences) :]
    stacks = [View.allocate(y.type, y.sizes) for y in node.outputs[count:]]
    total, checks, steps = sequences[0].shape[0], len(s.result.checked), list[_Step]()
    while len(steps) < total:
        number, start = len(steps), len(s.result.steps)
        if number == SCHEDULED_STEPS and len(s.result.checked) == checks and _repeats(*steps[-3:]):
            for _ in range(number, total):
                steps.append(_extrapolate(*steps[-2:]))
                s.result.steps += steps[-1].launches
            return [*steps[-1].states, *stacks]
        s.run(body, [*states, *(sequence.at(number) for sequence in sequences), *shared])
        states = [s.view(y) for y in body.outputs[:count]]
        for stack, y in zip(stacks, body.outputs[count:], strict=True):
            s.copy(s.view(y), stack.at(number))
        steps.append(_Step(s.result.steps[start:], states))
    return [*states, *stacks]


def _form(value: Any) -> object:
    """What must be equal in two steps: a number itself, or a view without its buffer and offset."""
    return (value.dtype, value.shape, value.strides) if isinstance(value, View) else value


def _repeats(*steps: _Step) -> bool:
    """Whether the steps launch the same kernels, and each computes all of its states anew."""
    if not all(isinstance(launch, Launch) for step in steps for launch in step.launches):
        return False
    forms = [
        [(x.kernel, x.tasks, [*map(_form, x.arguments.values())]) for x in step.launches]
        + [*map(_form, step.states)]
        for step in steps
    ]
    earlier = {view.buffer for step in steps[:-1] for view in step.views}
    used = {view.buffer for launch in steps[-1].launches for view in launch.views}
    is_new = all(view.buffer in used and view.buffer not in earlier for view in steps[-1].states)
    return is_new and all(form == forms[0] for form in forms)


def _extrapolate(before: _Step, last: _Step) -> _Step:
    """Make the next step: each view moves on by as much as it did from `before` to `last`."""
    pairs = list(zip(before.views, last.views, strict=True))
    successors = {a.buffer: b.buffer for a, b in pairs}
    moved = []
    for a, b in pairs:
        if b.buffer not in successors:
            successors[b.buffer] = b.buffer if b.buffer.contents else Buffer(b.buffer.size)
        offset = 2 * b.offset - a.offset
        moved.append(View(successors[b.buffer], b.dtype, b.shape, b.strides, offset))
    views = iter(moved)

    def arguments(launch: Launch) -> dict[str, Any]:
        return {k: next(views) if isinstance(v, View) else v for k, v in launch.arguments.items()}

    launches = [replace(launch, arguments=arguments(launch)) for launch in last.launches]
    return _Step(launches, list(views))
