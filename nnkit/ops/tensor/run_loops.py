"""Control flow, which every backend drives from the host. `run` is its way to run a subgraph."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeAlias

import numpy as np

from nnkit.graph.dtypes import BOOL, INT64
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import is_single
from nnkit.ops.core.decompose import infer_node
from nnkit.ops.tensor.control_flow import counter_shape, loop_operands, scan_operands
from nnkit.support.errors import NotSupported, RuleError
from nnkit.support.host import require_memory

RunBody: TypeAlias = Callable[[Graph, Sequence[Tensor]], list[Tensor]]


def run_loop(node: Node, operands: Sequence[Tensor | None], run: RunBody) -> list[Tensor]:
    body: Graph = node.attrs["body"]
    limit, condition, carried, shared = loop_operands(operands, node.attrs)
    trips = 2**63 if limit is None else limit.data.item()
    going = condition is None or condition.data.item()
    counter, flag = map(counter_shape, body.inputs[:2])
    true = Tensor.of(np.ones(flag, BOOL))

    stacks = _Stacks(node, len(body.outputs) - 1 - len(carried))
    while going and stacks.height < trips:
        trip = Tensor.of(np.full(counter, stacks.height, INT64))
        condition, *results = run(body, [trip, true, *carried, *shared])
        is_single(condition, "the body's condition")
        going, carried = condition.data.item(), results[: len(carried)]
        stacks.add(results[len(carried) :])
    if stacks.height:
        return [*carried, *stacks.joined()]
    return [*carried, *stacks.empty([Tensor("", INT64, counter), true, *carried, *shared])]


def run_scan(node: Node, operands: Sequence[Tensor | None], run: RunBody) -> list[Tensor]:
    body: Graph = node.attrs["body"]
    states, sequences, shared = scan_operands(operands, node.attrs)
    stacks = _Stacks(node, len(body.outputs) - len(states))
    for step in range(sequences[0].sizes[0]):
        items = [Tensor.of(sequence.data[step, ...]) for sequence in sequences]
        results = run(body, [*states, *items, *shared])
        states = results[: len(states)]
        stacks.add(results[len(states) :])
    if stacks.height:
        return [*states, *stacks.joined()]
    items = [Tensor("", sequence.dtype, sequence.dims[1:]) for sequence in sequences]
    return [*states, *stacks.empty([*states, *items, *shared])]


LOOPS = {"Loop": run_loop, "Scan": run_scan}


class _Stacks:
    """Collects the last `count` outputs of a node's body, one row for each iteration."""

    def __init__(self, node: Node, count: int) -> None:
        self.node, self.height = node, 0
        self.rows: list[list[Tensor]] = [[] for _ in range(count)]

    def add(self, items: Sequence[Tensor]) -> None:
        self.height += 1
        for rows, item in zip(self.rows, items, strict=True):
            if rows and rows[0].shape != item.shape:
                detail = f"one gives {rows[0].type_text} and another {item.type_text}"
                raise RuleError("shape", "has iterations whose results do not stack", detail)
            rows.append(item)
        if items and self.height.bit_count() == 1:
            size = self.height * sum(item.data.nbytes for item in items)
            require_memory(2 * size, self.node.label)

    def joined(self) -> list[Tensor]:
        return [Tensor.of(np.stack([item.data for item in rows])) for rows in self.rows]

    def empty(self, arguments: Sequence[Tensor]) -> list[Tensor]:
        """With no iteration, the types come from the body's rules, or else from declarations."""
        body: Graph = self.node.attrs["body"]
        types = dict(zip(body.inputs, arguments, strict=True))
        for node in body.nodes if self.rows else ():
            with suppress(RuleError):
                results = infer_node(node, [x and types.get(x, x) for x in node.inputs])
                types.update(zip(node.outputs, results, strict=True))
        items = body.outputs[len(body.outputs) - len(self.rows) :]
        stacks = self.node.outputs[len(self.node.outputs) - len(self.rows) :]
        return [
            _no_rows(types.get(item, item), Tensor("", y.dtype, y.shape and y.shape[1:]), item)
            for item, y in zip(items, stacks, strict=True)
        ]


def _no_rows(*accounts: Tensor) -> Tensor:
    """An empty stack of rows. Each fact comes from the first account that has it, or is 0."""
    dtype = next((x.dtype for x in accounts if x.dtype is not None), None)
    if dtype is None:
        raise NotSupported("runs no iteration, and its body declares no type to yield")
    shapes = [x.shape for x in accounts if x.shape is not None]
    axes = zip(*(shape for shape in shapes if len(shape) == len(shapes[0])), strict=True)
    sizes = [next((dim for dim in dims if isinstance(dim, int)), 0) for dims in axes]
    return Tensor.of(np.empty((0, *sizes), dtype))
