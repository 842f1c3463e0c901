"""The writer behind `specialize`: it sorts a graph's nodes into a plan, the host, and later."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Self

from nnkit.graph.dtypes import FLOAT32
from nnkit.graph.model import Node
from nnkit.graph.sizes.env import ShapeEnv
from nnkit.graph.sizes.symint import NotPinnable, is_run_time, simplest
from nnkit.graph.tensor import Tensor, Unknown
from nnkit.ops import OPERATORS
from nnkit.ops.core.decompose import (
    decompose,
    decompose_quantized,
    infer_node,
    is_bookkeeping,
    is_foldable,
    is_narrow,
    is_quantized,
    is_random,
    widen,
)
from nnkit.ops.core.errors import check_declared, run_error
from nnkit.ops.tensor.control_flow import chosen_branch, stacked_count
from nnkit.passes.fold_sizes import depends_on_sizes, fold_sizes
from nnkit.passes.rewrite import Rewriter, fold
from nnkit.support.errors import RuleError
from nnkit.support.host import require_memory, usable_memory


class NeedsHost(Exception):
    """The model's node that is being decomposed cannot be part of a plan."""


@dataclass
class Setting:
    """What the writers of one plan share."""

    has_kernel: Callable[[Node], bool]
    env: ShapeEnv
    plans_control: bool  # whether a model's loops and branches may be part of the plan
    # The nodes whose results depend on sizes alone. They can still be folded, by pinning those.
    recipes: dict[Tensor, Node] = field(default_factory=dict)


def static_operands(node: Node) -> list[Tensor]:
    """The operands whose values must be known to plan the node."""
    positions = _static_positions(node.op, len(node.inputs))
    if node.op == "Loop" and node.inputs and stacked_count(node):
        positions = (0,)  # the trip count is the height of its stacked results
    return [x for position in positions if (x := node.inputs[position]) is not None]


@cache
def _static_positions(op: str, count: int) -> tuple[int, ...]:
    return tuple(filter(OPERATORS[op].signature.is_static, range(count)))


def _is_idle_cast(node: Node) -> bool:
    return node.op == "Cast" and node.operands[0].dtype == node.attrs["to"] == FLOAT32


class Specializer(Rewriter):
    """Writes the nodes of a plan. A subclass adds loops and branches to what a plan can hold."""

    def __init__(self, setting: Setting, lenient: bool, origin: Node | None = None) -> None:
        super().__init__(origin)
        self.setting, self.lenient = setting, lenient
        self.absent: set[Tensor] = set()
        self.host: list[Node] = []
        self.later: list[Node] = []
        self.hosted: set[Tensor] = set()  # the outputs of `host`
        self.put_off: set[Tensor] = set()  # those of `later`
        self._pinned: dict[Tensor, Tensor] = {}

    def nested(self) -> Self:
        return type(self)(self.setting, True, self.origin)

    def plan_control(self, node: Node, operands: list[Tensor | None]) -> list[Tensor]:
        """The results of a Loop, a Scan, or an If whose branch is not known."""
        raise NeedsHost

    def values_of(self, x: Tensor) -> Tensor | None:
        """A constant with the values of a computed tensor, if the plan can find them itself."""
        return None

    def get(self, old: Tensor) -> Tensor:
        return self.new.get(old) or old.stored()

    def for_later(self, old: Tensor) -> Tensor:
        """A tensor as the nodes outside the plan see it: the model's, quantisation and all."""
        new = self.get(old)
        return replace(self.pin(new), name=old.name, quant=old.quant) if new.is_fixed else old

    def is_known(self, x: Tensor) -> bool:
        return x.constant is not None or x in self.setting.recipes

    def pin(self, x: Tensor) -> Tensor:
        """A known tensor as an ordinary constant. That pins the sizes that it depends on."""
        if x.constant is not None:
            return Tensor.of(x.data) if x.has_size_values else x
        if x not in self._pinned:
            node = self.setting.recipes[x]
            self._pinned.update(zip(node.outputs, self._fold_pinned(node), strict=True))
        return self._pinned[x]

    def _fold_pinned(self, node: Node) -> list[Tensor]:
        inputs = [x and self.pin(x) for x in node.inputs]
        outputs = OPERATORS[node.op].infer(inputs, node.attrs, len(node.outputs))
        return fold(Node(node.op, inputs, outputs, node.attrs, origin=node.origin))

    def emit(
        self, op: str, inputs: Sequence[Tensor | None], attrs: dict[str, Any], count: int = 1
    ) -> list[Tensor]:
        operands = list(inputs)
        for position in _static_positions(op, len(inputs)):
            if (x := operands[position]) is not None and x.constant is None:
                operands[position] = self.values_of(x) or (self.pin(x) if self.is_known(x) else x)
        return super().emit(op, operands, attrs, count)

    def place(self, node: Node) -> list[Tensor]:
        if node.op == "Identity" or _is_idle_cast(node):
            return node.operands
        if all(y.constant is not None for y in node.outputs):
            return node.outputs
        for y in node.outputs:
            y.shape = y.shape and tuple(map(simplest, y.shape))  # type: ignore[arg-type]
        if is_foldable(node):
            if not depends_on_sizes(node):
                return fold(node)
            if results := fold_sizes(node):
                return results
        if not all(map(self.is_known, node.operands)) or is_random(node):
            return self._compute(node, is_known=False)
        try:
            return self._compute(node, is_known=True)
        except (NeedsHost, Unknown):
            return self._fold_pinned(node)

    def _compute(self, node: Node, is_known: bool) -> list[Tensor]:
        """Make the node part of the plan, as it is or as its decomposition."""
        if any(x.stays_on_host or not x.is_static for x in (*node.operands, *node.outputs)):
            raise NeedsHost
        if node.op == "Expand":  # as a view it takes no memory, but its readers walk all of it
            size = node.outputs[0].size * node.outputs[0].type.itemsize
            if size > usable_memory():
                require_memory(int(size), node.label)
        if is_narrow(node):
            return widen(self, node)
        has_kernel = self.setting.has_kernel(node)
        if OPERATORS[node.op].decompose is not None and not has_kernel:
            return decompose(self, node)
        if any(x.constant is None for x in static_operands(node)):
            raise NeedsHost
        if is_known and not has_kernel:  # a plan for each size is better than NumPy in each call
            with suppress(NotPinnable):
                return self._fold_pinned(node)
        if is_known:
            self.setting.recipes.update(dict.fromkeys(node.outputs, node))
        return self.append(node)

    def walk(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if self.absent:
                node = replace(node, inputs=[None if x in self.absent else x for x in node.inputs])
            try:
                self._visit(node)
            except RuleError as error:
                raise run_error(node, error, self.new) from None

    def _visit(self, node: Node) -> None:
        if node.op == "If" and self._has_known_branch(node):
            return self._inline(node)
        if not self.put_off.isdisjoint(node.operands):
            return self._leave(node, self.later, self.put_off)
        if not self.hosted.isdisjoint(node.operands):
            waiting = any(not self.get(x).is_fixed for x in static_operands(node))
            if is_bookkeeping(node) and node.op != "Scan" and not waiting:
                return self._leave(node, self.host, self.hosted)
            return self._leave(node, self.later, self.put_off)
        self.origin = node.source
        if node.op != "If" and not all(map(self._find_values, static_operands(node))):
            return self._leave(node, self.later, self.put_off)
        try:
            return self.bind(node, self._specialize_node(node))
        except (NeedsHost, Unknown, NotPinnable):
            if node.op == "If":
                return self._leave(node, self.later, self.put_off)
            return self._leave(node, self.host, self.hosted)

    def _has_known_branch(self, node: Node) -> bool:
        condition = self.get(node.operands[0])
        return condition.constant is not None and not any(map(is_run_time, condition.numbers()))

    def _find_values(self, old: Tensor) -> bool:
        """Make a static operand a constant, unless the next stage is the better place for that."""
        x = self.get(old)
        if x.constant is not None:
            return True
        found = self.values_of(x)
        if found is None and self.is_known(x) and x.type.kind not in "ib":
            with suppress(NotPinnable):
                found = self.pin(x)
        self.new[old] = found or x
        return found is not None

    def _leave(self, node: Node, nodes: list[Node], outputs: set[Tensor]) -> None:
        nodes.append(replace(node, inputs=[x and self.for_later(x) for x in node.inputs]))
        outputs.update(node.outputs)

    def _specialize_node(self, node: Node) -> list[Tensor]:
        operands = self.operands(node)
        results = infer_node(node, operands)
        if node.subgraphs:
            results = self.plan_control(node, operands)
        check_declared(node, results, self.new, self.lenient)
        if node.subgraphs:
            return results
        if is_quantized(node):
            return decompose_quantized(self, node, operands)
        return self.place(Node(node.op, operands, results, node.attrs, origin=node.source))

    def _inline(self, node: Node) -> None:
        condition = self.get(node.operands[0])
        OPERATORS["If"].infer([condition], node.attrs, len(node.outputs))
        branch = chosen_branch(condition, node.attrs).applied(node.inputs[1:])
        ends = zip(branch.outputs, node.outputs, strict=True)
        self.walk(
            [*branch.nodes, *(Node("Identity", [a], [b], origin=node.source) for a, b in ends)]
        )
