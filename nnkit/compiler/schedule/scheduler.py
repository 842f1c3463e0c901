"""The scheduler walks a graph, keeps a view for each tensor, and collects the steps to run."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any, TypeVar

import numpy as np

from nnkit.compiler.plan import FAULT_WORDS
from nnkit.compiler.schedule import elementwise
from nnkit.compiler.schedule.fused_expr import FusedExpr, is_fusable
from nnkit.compiler.schedule.steps import Explain, HostStep, Schedule
from nnkit.graph.dtypes import FLOAT32, INT32, INT64, Array, DType
from nnkit.graph.model import Graph, Node
from nnkit.graph.sizes.env import ShapeEnv
from nnkit.graph.sizes.symint import identity_key, is_run_time, surely
from nnkit.graph.tensor import Tensor
from nnkit.kernels.buffer import Contents, View, dense_strides
from nnkit.kernels.kernel import Kernel
from nnkit.kernels.launch import DeviceTraits, Launch, TileChoice
from nnkit.ops.tensor.slice_gather_pad import index_error

Run = TypeVar("Run", bound=Callable[..., Any])


@dataclass(frozen=True)
class ScheduleRule:
    """How one operator becomes launches. `run` returns its outputs' views."""

    run: Callable[..., View | Sequence[View]]
    applies: Callable[[Node], bool]
    takes_epilogue: bool
    any_types: bool = False  # the epilogue may have integers in it, and not only float32
    takes_empty: bool = False  # its launches are right when a dynamic size turns out as 0


Rules = Mapping[str, ScheduleRule]  # by operator: all that one kind of target supports

SCHEDULE_RULES: dict[str, ScheduleRule] = {}  # the CPU's


def all_float32(node: Node) -> bool:
    return all(tensor.type == FLOAT32 for tensor in (*node.operands, *node.outputs))


def schedule_rule(
    *ops: str,
    when: Callable[[Node], bool] = all_float32,
    epilogue: bool = False,
    any_types: bool = False,
    takes_empty: bool = False,
) -> Callable[[Run], Run]:
    """Register `run(scheduler, node)`, or with `epilogue`, `run(scheduler, node, expr)`.

    The rule serves the nodes of these operators for which `when` holds.
    """

    def register(run: Run) -> Run:
        for op in ops:
            assert op not in SCHEDULE_RULES, f"{op} has two schedule rules"
            SCHEDULE_RULES[op] = ScheduleRule(run, when, epilogue, any_types, takes_empty)
        return run

    return register


def has_kernel(node: Node, rules: Rules = SCHEDULE_RULES) -> bool:
    """Whether a compiled kernel computes the node as it is, without its decomposition."""
    rule = rules.get(node.op)
    return is_fusable(node) or bool(rule and rule.applies(node))


def takes_epilogue(node: Node, chain: Sequence[Node], rules: Rules = SCHEDULE_RULES) -> bool:
    """Whether the node's kernel can apply this chain of element-wise nodes to its result."""
    rule, dtype = rules.get(node.op), node.outputs[0].type
    if not (rule and rule.takes_epilogue and rule.applies(node)):
        return False
    if rule.any_types:
        return dtype in (FLOAT32, INT32, INT64) and FusedExpr(chain).is_vectorizable
    return dtype == FLOAT32 and FusedExpr(chain).is_float32


class Scheduler:
    """Applies a rule to each node. The rules call its methods to get views and add launches."""

    def __init__(self, target: DeviceTraits, rules: Rules, env: ShapeEnv) -> None:
        self.target, self.rules, self.env = target, rules, env
        self.result = Schedule()
        self.node = Node("Identity", [], [])  # the one being scheduled
        self._views: dict[Tensor, View] = {}
        self._made: dict[object, View] = {}  # dense copies and size values, for their next use
        self._joins: dict[Tensor, tuple[Node, int]] = {}  # a Concat, and the tensor's start in it
        self.placed: dict[Node, View] = {}  # where a node's result is to go, if that is settled
        self.replaces: dict[Tensor, View] = {}  # the state of a loop whose next value it is
        self._reads_left: Counter[Tensor] = Counter()  # after the node that is being scheduled

    def run(self, graph: Graph, inputs: Sequence[View]) -> None:
        """Add the steps of a graph, or of the body of a loop or a branch."""
        self._views.update(zip(graph.inputs, inputs, strict=True))
        self._joins.update(_joins(graph))
        self._reads_left.update(
            [*(x for node in graph.nodes for x in node.operands), *graph.outputs]
        )
        for node in graph.nodes:
            self.node = node
            self._reads_left.subtract(node.operands)
            found = self._node(node)
            views = [found] if isinstance(found, View) else found
            self._views.update(zip(node.outputs, views, strict=True))

    @contextmanager
    def body(self) -> Iterator[None]:
        """For steps that may not run. The copies that they make serve nothing after them."""
        made, node = dict(self._made), self.node
        yield
        self._made, self.node = made, node

    def _node(self, node: Node) -> View | Sequence[View]:
        head, *chain = node.attrs["body"].nodes if node.op == "Fused" else [node]
        rule = self.rules.get(head.op)
        takes_empty = is_fusable(head) or (rule is not None and rule.takes_empty)
        if all(surely(y.size == 0) if takes_empty else not y.size for y in node.outputs):
            return [View.allocate(y.type, y.sizes) for y in node.outputs]
        if is_fusable(head):
            return self.elementwise(FusedExpr([head, *chain]))
        if rule is None or not rule.applies(head):
            return self._on_host(node)
        if rule.takes_epilogue:
            return rule.run(self, head, FusedExpr(chain, head.outputs[0]))
        return rule.run(self, head)

    def elementwise(self, expr: FusedExpr) -> View:
        y = self.output(expr.output)
        operands = [self.view(operand).broadcast(y.shape) for operand in expr.operands]
        self.launch(*elementwise.elementwise(self.target, expr, operands, y))
        return y

    def _on_host(self, node: Node) -> list[View]:
        inputs = [
            None if x is None or x.is_fixed else self.dense(self.view(x)) for x in node.inputs
        ]
        outputs = [View.allocate(y.type, y.sizes) for y in node.outputs]
        self.result.steps.append(HostStep(node, inputs, outputs))
        return outputs

    def launch(
        self,
        kernel: Kernel,
        tasks: int,
        arguments: dict[str, Any],
        group: int = 0,
        choice: TileChoice | None = None,
    ) -> None:
        self.result.steps.append(Launch(kernel, tasks, arguments, self.node, group, choice))

    def output(self, tensor: Tensor, seen_as: Sequence[int] | None = None) -> View:
        """Room for a result: its place in a Concat that follows, if the kernel can write there.

        That is so if the room can be `seen_as` this shape, with a contiguous last axis.
        """
        if tensor in self._joins:
            concat, start = self._joins[tensor]
            axis = concat.attrs["axis"]
            room = self.joined(concat).sliced(axis, start, tensor.sizes[axis])
            seen = room.reshaped(seen_as or room.shape)
            if seen is not None and surely(seen.strides[-1] == 1):
                return room
        return View.allocate(tensor.type, tensor.sizes)

    def joined(self, concat: Node, finished: bool = False) -> View:
        """Room for a Concat's result. It is `finished` when the node's own turn comes."""
        if concat not in self.placed:
            self.placed[concat] = self.output(concat.outputs[0])
        return self.placed.pop(concat) if finished else self.placed[concat]

    def overwritten(self, node: Node, parts: Sequence[tuple[View, int]], axis: int) -> View | None:
        """The loop's state that a node may write its result over, or None if there is none.

        A step that fills one row then copies no others. The result is made of `parts`, each with
        its start along the axis. Any of them that lies in the state must be in its place already.
        """
        if (state := self.replaces.get(node.outputs[0])) is None:
            return None
        if any(self._reads_left[x] for x, y in self._views.items() if y.buffer is state.buffer):
            return None
        for part, start in parts:
            place = state.sliced(axis, start, part.shape[axis])
            if part.buffer is state.buffer and part.key != place.key:
                return None
        self._made.clear()  # some may be copies of what is about to change
        return state

    def view(self, tensor: Tensor) -> View:
        if tensor not in self._views:
            if not tensor.is_fixed:
                return self.numbers(tensor.numbers(), tensor.type, tensor.sizes)
            self._views[tensor] = self.constant(tensor)
        return self._views[tensor]

    def numbers(self, numbers: Sequence[int], dtype: DType, shape: Sequence[int]) -> View:
        """Write expressions of the sizes to memory. Those of a float32 are its bits."""
        key = dtype, *map(identity_key, numbers)
        if key not in self._made:
            y = self._made[key] = View.allocate(dtype, [len(numbers)])
            defines = elementwise.as_defines(LANES=1, ELEMENT=f"u{8 * dtype.itemsize}")
            arguments = {"y": y, "numbers": list(numbers), "count": len(numbers)}
            self.launch(Kernel("numbers", defines), 1, arguments)
        return self.reshape(self._made[key], shape)

    def constant(self, tensor: Tensor, needs_slack: bool = True) -> View:
        assert tensor.constant is not None
        key = tensor.constant.key if needs_slack else f"{tensor.constant.key} exact"
        exact = None if needs_slack else lambda: tensor.data
        return self.derived(
            key, tensor.type, tensor.sizes, lambda to: np.copyto(to, tensor.data), exact
        )

    def derived(
        self,
        key: str,
        dtype: DType,
        shape: Sequence[int],
        fill: Callable[[Array], object],
        exact: Callable[[], Array] | None = None,
    ) -> View:
        """A constant that `fill` writes into a zeroed array, unless the device has it already."""
        shape = [int(size) for size in shape]
        contents = Contents(key, lambda raw: fill(raw.view(dtype).reshape(shape)), exact)
        return View.allocate(dtype, shape, contents)

    def zeros(self, count: int) -> View:
        return self.derived(f"{count} zeros", FLOAT32, [count], lambda to: None)

    def copy(self, source: View, target: View) -> View:
        if not target.is_empty:
            self.launch(*elementwise.copy(self.target, source.broadcast(target.shape), target))
        return target

    def overwrites(
        self, targets: Sequence[View], sources: Sequence[View]
    ) -> list[tuple[View, View]]:
        """The copies that give each target its source's values, as pairs of source and target.

        A source that lies in any of the targets is put aside first.
        """
        buffers = {target.buffer for target in targets}
        return [
            (self.copy(x, View.allocate(x.dtype, x.shape)) if x.buffer in buffers else x, target)
            for x, target in zip(sources, targets, strict=True)
            if x.key != target.key
        ]

    def dense(self, view: View) -> View:
        """The view itself if its elements are contiguous and in order, or else such a copy."""
        if view.is_dense:
            return View(view.buffer, view.dtype, view.shape, dense_strides(view.shape), view.offset)
        if view.key not in self._made:
            self._made[view.key] = self.copy(view, View.allocate(view.dtype, view.shape))
        return self._made[view.key]

    def reshape(self, view: View, shape: Sequence[int]) -> View:
        """The view in another shape. It is copied first if no strides give that."""
        result = view.reshaped(shape) or self.dense(view).reshaped(shape)
        assert result is not None
        return result

    def lines(self, view: View, shape: Sequence[int], broadcast: bool = False) -> View:
        """The view in this shape, with a last axis that is contiguous or may be `broadcast`."""
        result = self.reshape(view, shape)
        stride = result.strides[-1]
        if surely(shape[-1] == 1) or surely(stride == 1) or (broadcast and surely(stride == 0)):
            return result
        return self.dense(result)

    def pixels(self, image: View) -> tuple[View, int]:
        """A channels-last image as [pixel, channel], and the step from one pixel to the next."""
        result = self.lines(image, (math.prod(image.shape[:-1]), image.shape[-1]))
        return result, result.strides[0]

    def epilogue(self, expr: FusedExpr, shape: Sequence[int]) -> list[View]:
        """The fused expression's operands, as the kernel's result in this shape sees them."""
        full = expr.output.sizes
        return [self.lines(self.view(x).broadcast(full), shape, True) for x in expr.operands]

    def add_bounds_check(self, negative: int) -> View:
        """Make room in the fault buffer, where the next launch reports a bad index."""
        return self.add_check(partial(index_error, negative=negative))

    def add_check(self, explain: Explain) -> View:
        """Make room in the fault buffer for a flag, and the two numbers that `explain` takes."""
        position = len(self.result.checked) * FAULT_WORDS
        self.result.checked.append((self.node.source, explain))
        self.result.faults.size += FAULT_WORDS * INT64.itemsize
        return View(self.result.faults, INT64, (FAULT_WORDS,), (1,), position)


def _joins(graph: Graph) -> Iterator[tuple[Tensor, tuple[Node, int]]]:
    """Each operand of a Concat, with that node and the operand's start along its axis.

    A size that is found while the plan runs may not be known yet when an operand is computed.
    """
    for node in reversed(graph.nodes):
        if node.op != "Concat" or not has_kernel(node) or surely(node.outputs[0].size == 0):
            continue
        lengths = [part.sizes[node.attrs["axis"]] for part in node.operands]
        if not any(map(is_run_time, (*lengths, *node.outputs[0].sizes))):
            for part, start in zip(node.operands, accumulate(lengths, initial=0), strict=False):
                yield part, (node, start)
