"""Keep state on the device from call to call, and update it in place where that is safe."""

import math
from collections.abc import Mapping
from typing import Any

from nnkit.compiler.schedule.elementwise import as_defines
from nnkit.compiler.schedule.movement import is_plain
from nnkit.compiler.schedule.scheduler import Scheduler, schedule_rule
from nnkit.compiler.schedule.steps import ScheduledState
from nnkit.graph.dims import same_shape
from nnkit.graph.model import Graph, Node
from nnkit.graph.sizes.symint import is_dynamic, larger, operate
from nnkit.graph.tensor import Tensor
from nnkit.kernels.buffer import Buffer, View, dense_strides
from nnkit.kernels.kernel import Kernel
from nnkit.ops.core.checks import replaced
from nnkit.support.arithmetic import ceil_div

MIN_CAPACITY = 64  # along the axis on which a state grows
_MODES = ("checked", "clamped", "circular", "truncating")  # as in `source/cpu/update_cache.cl`

Update = tuple[Tensor, View]  # a state's next value, and where it must end up


def place_states(s: Scheduler, graph: Graph, states: Mapping[int, int | None]) -> list[Update]:
    """Give some inputs memory that lasts. `states` has each one's next value among the outputs.

    That is None for a state which the graph only reads.
    """
    producers, readers, updates = graph.producers(), graph.readers(), []
    for number, output in states.items():
        x = graph.inputs[number]
        y = x if output is None else graph.outputs[output]
        node, before, after = producers.get(y), x.sizes, y.sizes
        in_place = node is not None and _updates_in_place(node, x, len(readers[x]))
        if node and in_place and not same_shape(before, after):
            axis = node.attrs["axis"] % y.rank
            before = after = replaced(after, axis, _capacity(after[axis]))  # type: ignore[assignment]
        buffer = Buffer(larger(math.prod(before), math.prod(after)) * x.type.itemsize)
        s.result.inputs[number] = View(buffer, x.type, x.sizes, dense_strides(before))
        s.result.states.append(ScheduledState(number, buffer, (before, after, y.sizes)))
        target = View(buffer, y.type, y.sizes, dense_strides(after))
        if node and in_place:
            s.placed[node] = target
        updates.append((y, target))
    return updates


def _updates_in_place(node: Node, state: Tensor, reads: int) -> bool:
    """Appending leaves the old values for any other reader. Overwriting needs there to be none."""
    if node.input(0) is not state or not is_plain(node):
        return False
    return node.op == "Concat" or (node.op == "UpdateCache" and reads == 1)


def _capacity(length: int) -> int:
    """Room to grow. It doubles, so a state is moved only a few times."""
    return (
        operate("next_power_of_two", larger(length, MIN_CAPACITY)) if is_dynamic(length) else length
    )


def commit_states(s: Scheduler, updates: list[Update]) -> None:
    """Add the copies that end a call, for the states that were not updated in place."""
    copies = s.overwrites([target for _, target in updates], [s.view(y) for y, _ in updates])
    steps: list[Any] = s.result.steps
    first = len(steps)
    for source, target in copies:
        s.copy(source, target)
    s.result.commit, steps[first:] = steps[first:], []


@schedule_rule("UpdateCache", when=is_plain)
def _update_cache(s: Scheduler, node: Node) -> View:
    """Launch `source/cpu/update_cache.cl`, on the cache itself if it has been placed there."""
    x, update, starts = (s.view(operand) for operand in node.operands[:3])
    axis, shape = node.attrs["axis"], node.outputs[0].sizes
    rows, width = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
    state = s.placed.pop(node, None)
    old = s.replaces.get(node.outputs[0])
    if old and old.key == x.key and x.buffer not in (update.buffer, starts.buffer):
        state = s.overwritten(node, [(x, 0)], axis)
    in_place = state is not None
    y = state or View.allocate(x.dtype, shape)
    x = x if in_place else s.dense(x)
    cleared = node.operands[3].numbers()[0] if in_place and node.input(3) else shape[axis]
    moved = update.shape[axis] if in_place else shape[axis]
    block = s.target.block(rows, 20 + moved * width // 4)
    arguments = {
        "x": x,
        "update": s.dense(update),
        "starts": s.dense(starts),
        "y": y,
        "fault": s.add_bounds_check(negative=0),
        "rows": rows,
        "rows_per_start": rows // starts.size,
        "x_stride": x.strides[axis - 1] if axis else 0,
        "y_stride": y.strides[axis - 1] if axis else 0,
        "width": width,
        "kept": x.shape[axis],
        "count": update.shape[axis],
        "length": shape[axis],
        "cleared": cleared,
        "mode": _MODES.index(node.attrs["mode"]),
        "block_rows": block,
    }
    defines = as_defines(LANES=1, ELEMENT=f"u{8 * x.dtype.itemsize}", IN_PLACE=in_place)
    s.launch(Kernel("update_cache", defines), ceil_div(rows, block), arguments)
    return y
