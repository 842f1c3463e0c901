"""The scheduler walks a graph, keeps a view for each tensor, and collects the steps to run."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from nnkit.compiler.plan import FAULT_WORDS
from nnkit.compiler.schedule import elementwise
from nnkit.compiler.schedule.fused_expr import FusedExpr, is_fusable
from nnkit.graph.dtypes import FLOAT32, INT32, INT64, Array, DType
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor
from nnkit.kernels.buffer import Buffer, Contents, View, dense_strides
from nnkit.kernels.device import Kernel
from nnkit.kernels.launch import DeviceTraits, Launch
from nnkit.ops.tensor.slice_gather_pad import index_error
from nnkit.support.errors import RuleError

Explain = Callable[
    [int, int], RuleError
]  # makes an error from the two numbers that a kernel reports


@dataclass(frozen=True)
class HostStep:
    """A node with no compiled kernel, which the reference kernel computes."""

    node: Node
    inputs: Sequence[View | None]  # None for a constant, or an operand left out
    outputs: Sequence[View]

    @property
    def views(self) -> list[View]:
        return [view for view in (*self.inputs, *self.outputs) if view is not None]


@dataclass
class Schedule:
    """The steps of a graph, on buffers that have no place in memory yet."""

    inputs: list[View] = field(default_factory=list)
    outputs: list[View | None] = field(default_factory=list)  # None for a constant
    steps: list[Launch | HostStep] = field(default_factory=list)
    faults: Buffer = field(default_factory=lambda: Buffer(0))
    checked: list[tuple[Node, Explain]] = field(default_factory=list)  # in the order of `faults`


@dataclass(frozen=True)
class ScheduleRule:
    """How one operator becomes launches. `run` returns its outputs' views."""

    run: Callable[..., View | Sequence[View]]
    applies: Callable[[Node], bool]
    takes_epilogue: bool
    any_types: bool = False  # the epilogue may have integers in it, and not only float32


Rules = Mapping[str, ScheduleRule]  # by operator: all that one kind of target supports

SCHEDULE_RULES: dict[str, ScheduleRule] = {}  # the CPU's


def all_float32(node: Node) -> bool:
    return all(tensor.type == FLOAT32 for tensor in (*node.operands, *node.outputs))


def schedule_rule(
    *ops: str,
    when: Callable[[Node], bool] = all_float32,
    epilogue: bool = False,
    any_types: bool = False,
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Register `run(scheduler, node)`, or with `epilogue`, `run(scheduler, node, expr)`.

    The rule serves the nodes of these operators for which `when` holds.
    """

    def register(run: Callable[..., Any]) -> Callable[..., Any]:
        for op in ops:
            assert op not in SCHEDULE_RULES, f"{op} has two schedule rules"
            SCHEDULE_RULES[op] = ScheduleRule(run, when, epilogue, any_types)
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
        return dtype in (FLOAT32, INT32) and FusedExpr(chain).is_vectorizable
    return dtype == FLOAT32 and FusedExpr(chain).is_float32


class Scheduler:
    """Applies a rule to each node. The rules call its methods to get views and add launches."""

    def __init__(self, target: DeviceTraits, rules: Rules) -> None:
        self.target, self.rules = target, rules
        self.result = Schedule()
        self.node = Node("Identity", [], [])  # the one being scheduled
        self._views: dict[Tensor, View] = {}
        self._copies: dict[View, View] = {}
        self._joins: dict[Tensor, tuple[Node, range]] = {}  # a Concat, and the tensor's place in it
        self._joined: dict[Node, View] = {}

    def schedule(self, graph: Graph) -> Schedule:
        result = self.result
        result.inputs = [View.allocate(x.type, x.sizes) for x in graph.inputs]
        self.run(graph, result.inputs)
        result.outputs = [None if y.constant else self.dense(self.view(y)) for y in graph.outputs]
        return result

    def run(self, graph: Graph, inputs: Sequence[View]) -> None:
        """Add the steps of a graph, or of one pass through a Scan's body."""
        self._views.update(zip(graph.inputs, inputs, strict=True))
        self._joins.update(_joins(graph))
        for node in graph.nodes:
            self.node = node
            found = self._node(node)
            views = [found] if isinstance(found, View) else found
            self._views.update(zip(node.outputs, views, strict=True))

    def _node(self, node: Node) -> View | Sequence[View]:
        if not any(y.size for y in node.outputs):
            return [View.allocate(y.type, y.sizes) for y in node.outputs]
        head, *chain = node.attrs["body"].nodes if node.op == "Fused" else [node]
        if is_fusable(head):
            return self.elementwise(FusedExpr([head, *chain]))
        if not has_kernel(head, self.rules):
            return self._on_host(node)
        rule = self.rules[head.op]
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
            None if x is None or x.constant else self.dense(self.view(x)) for x in node.inputs
        ]
        outputs = [View.allocate(y.type, y.sizes) for y in node.outputs]
        self.result.steps.append(HostStep(node, inputs, outputs))
        return outputs

    def launch(self, kernel: Kernel, tasks: int, arguments: dict[str, Any], group: int = 0) -> None:
        self.result.steps.append(Launch(kernel, tasks, arguments, self.node, group))

    def output(self, tensor: Tensor, seen_as: Sequence[int] | None = None) -> View:
        """Room for a result: its place in a Concat that follows, if the kernel can write there.

        That is so if the room can be `seen_as` this shape, with a contiguous last axis.
        """
        if tensor in self._joins:
            concat, place = self._joins[tensor]
            room = self.joined(concat).sliced(concat.attrs["axis"], place)
            seen = room.reshaped(seen_as or room.shape)
            if seen is not None and seen.strides[-1] == 1:
                return room
        return View.allocate(tensor.type, tensor.sizes)

    def joined(self, concat: Node, finished: bool = False) -> View:
        """Room for a Concat's result. It is `finished` when the node's own turn comes."""
        if concat not in self._joined:
            self._joined[concat] = self.output(concat.outputs[0])
        return self._joined.pop(concat) if finished else self._joined[concat]

    def view(self, tensor: Tensor) -> View:
        if tensor not in self._views:
            self._views[tensor] = self.constant(tensor)
        return self._views[tensor]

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
        contents = Contents(key, lambda raw: fill(raw.view(dtype).reshape(shape)), exact)
        return View.allocate(dtype, shape, contents)

    def zeros(self, count: int) -> View:
        return self.derived(f"{count} zeros", FLOAT32, [count], lambda to: None)

    def copy(self, source: View, target: View) -> View:
        if target.size:
            self.launch(*elementwise.copy(self.target, source.broadcast(target.shape), target))
        return target

    def dense(self, view: View) -> View:
        """The view itself if its elements are contiguous and in order, or else such a copy."""
        if view.is_dense:
            return View(view.buffer, view.dtype, view.shape, dense_strides(view.shape), view.offset)
        if view not in self._copies:
            self._copies[view] = self.copy(view, View.allocate(view.dtype, view.shape))
        return self._copies[view]

    def reshape(self, view: View, shape: Sequence[int]) -> View:
        """The view in another shape. It is copied first if no strides give that."""
        result = view.reshaped(shape) or self.dense(view).reshaped(shape)
        assert result is not None
        return result

    def lines(self, view: View, shape: Sequence[int], broadcast: bool = False) -> View:
        """The view in this shape, with a last axis that is contiguous or may be `broadcast`."""
        result = self.reshape(view, shape)
        if shape[-1] == 1 or result.strides[-1] == 1 or (broadcast and result.strides[-1] == 0):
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

    def add_bounds_check(self) -> View:
        """Make room in the fault buffer, where the next launch reports a bad index."""
        return self.add_check(partial(index_error, negative=self.node.attrs["negative"]))

    def add_check(self, explain: Explain) -> View:
        """Make room in the fault buffer for a flag, and the two numbers that `explain` takes."""
        position = len(self.result.checked) * FAULT_WORDS
        self.result.checked.append((self.node.source, explain))
        self.result.faults.size += FAULT_WORDS * INT64.itemsize
        return View(self.result.faults, INT64, (FAULT_WORDS,), (1,), position)


def _joins(graph: Graph) -> Iterator[tuple[Tensor, tuple[Node, range]]]:
    """Each operand of a Concat, with that node and the operand's place along its axis."""
    for node in reversed(graph.nodes):
        if node.op == "Concat" and has_kernel(node) and node.outputs[0].size:
            start = 0
            for part in node.operands:
                end = start + part.sizes[node.attrs["axis"]]
                yield part, (node, range(start, end))
                start = end
