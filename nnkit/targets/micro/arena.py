"""The arena that TensorFlow Lite Micro needs for a model, found by replaying its allocations.

Persistent data grows down from the arena's end. Its start holds temporaries while the operators are
prepared, then the planner's own tables, and at last the activations. The arena must hold the worst
of those moments. All sizes are for 64-bit pointers, the reference kernels and the recording
allocator, as in the runtime's Python package.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor
from nnkit.support.arithmetic import round_up
from nnkit.support.limits import check_operators
from nnkit.targets.micro.kernels import (
    KERNELS,
    int_array_bytes,
    needs_of,
    opened_tensors,
    options_alignment,
    tensor_bytes,
)
from nnkit.targets.micro.planner import Buffer, planned_size

ALIGNMENT = 16  # of the arena, and of every buffer in it
POINTER_BYTES = 8

# The sizes of the runtime's own structures.
_ALLOCATORS = 104 + 72 + 272  # the arena's, the planner, and the one that records
_OPTIONS_ALLOCATOR = 16
_SUBGRAPH, _EVAL_TENSOR, _NODE = 24, 24, 64
_TENSOR, _QUANTIZATION = 64, 24
_RESOURCES, _RESOURCE = 16, 40
_SCRATCH_REQUEST, _SPARE_REQUESTS = 16, 12
_LIFETIME, _PLANNER_ENTRY = 32, 40

_CALLEES = {
    "CALL_ONCE": ("init_subgraph_index",),
    "IF": ("then_subgraph_index", "else_subgraph_index"),
    "WHILE": ("cond_subgraph_index", "body_subgraph_index"),
}


@dataclass(frozen=True)
class Arena:
    size: int  # more than the sum of the parts, if loading needs more than running does
    persistent: int  # tensors' and operators' records, kernels' data and variables
    activations: int  # with scratch buffers


def arena_for(graphs: Sequence[Graph], offline_plan: Mapping[Tensor, int]) -> Arena:
    """The arena for a file's subgraphs. Every size is fixed, and every operator in `KERNELS`."""
    replay = _Replay(graphs, offline_plan)
    replay.load()
    replay.prepare()
    activations = replay.plan()
    return Arena(round_up(replay.peak, ALIGNMENT), replay.tail, activations)


def resource_handles(nodes: Sequence[Node]) -> dict[Tensor, object]:
    """Each handle, with the names of its resource variable."""
    return {
        y: (node.attrs.get("container"), node.attrs.get("shared_name"))
        for node in nodes
        if node.kind == "VAR_HANDLE"
        for y in node.outputs
    }


def _records(x: Tensor) -> list[tuple[int, int]]:
    """The size and alignment of each part of a TfLiteTensor."""
    if x.quant is None:
        return [(_TENSOR, POINTER_BYTES)]
    zero_points = int_array_bytes(len(x.quant.scale))
    return [(_TENSOR, POINTER_BYTES), (_QUANTIZATION, POINTER_BYTES), (zero_points, 4)]


class _Replay:
    """One interpreter's allocations, in the runtime's order."""

    def __init__(self, graphs: Sequence[Graph], offline_plan: Mapping[Tensor, int]) -> None:
        self.graphs, self.offline_plan = graphs, offline_plan
        self.nodes = [node for graph in graphs for node in graph.nodes]
        self.tensors = [x for graph in graphs for x in graph.tensors]
        self.handles = resource_handles(self.nodes)
        self.tail = self.peak = 0
        self.scratch: dict[Node, list[Buffer]] = {}
        self.scratch_count = 0
        self.buffers: dict[Tensor, Buffer] = {}
        self.step = 0

    def keep(self, size: int, alignment: int = ALIGNMENT) -> None:
        """Allocate persistent memory."""
        self.tail = round_up(self.tail + size, alignment)

    def use(self, size: int) -> None:
        """Record that this much of the arena's start is in use now."""
        self.peak = max(self.peak, size + self.tail)

    def _requests_bytes(self) -> int:
        return _SCRATCH_REQUEST * (self.scratch_count + _SPARE_REQUESTS)

    def load(self) -> None:
        """Allocate the records of all tensors and operators, and initialise the kernels."""
        self.keep(_ALLOCATORS, POINTER_BYTES)
        if self.handles:
            self.keep(_RESOURCES)
            self.keep(_RESOURCE * len(set(self.handles.values())))
        self.keep(_OPTIONS_ALLOCATOR + _SUBGRAPH * len(self.graphs), POINTER_BYTES)
        self.keep(_EVAL_TENSOR * len(self.tensors) + _NODE * len(self.nodes), POINTER_BYTES)
        for node in self.nodes:
            self.keep(KERNELS[node.kind].options, options_alignment(node.kind))
        for node in self.nodes:
            if size := KERNELS[node.kind].state:
                self.keep(size)

    def prepare(self) -> None:
        """Prepare each operator. The tensors that it opens are freed only when it is done."""
        assigned: set[object] = set()
        for node in self.nodes:
            needs, head = needs_of(node), self._requests_bytes()
            for size in needs.persistent:
                self.keep(size)
            if node.kind == "ASSIGN_VARIABLE":
                handle, value = node.operands
                if (variable := self.handles.get(handle, handle)) not in assigned:
                    assigned.add(variable)
                    self.keep(tensor_bytes(value))
            for x in opened_tensors(node, f"{KERNELS[node.kind].opens} {needs.opens}"):
                for size, alignment in _records(x):
                    head = round_up(head, alignment) + size
            self.use(head)
            self.scratch[node] = [Buffer(round_up(size, ALIGNMENT)) for size in needs.scratch]
            self.scratch_count += len(needs.scratch)

    def plan(self) -> int:
        """Place the activations, and return the bytes that they span."""
        self.keep(POINTER_BYTES * self.scratch_count, POINTER_BYTES)
        for x in self.tensors:
            size, offset = round_up(tensor_bytes(x), ALIGNMENT), self.offline_plan.get(x)
            if x.variable and offset is None:
                self.keep(tensor_bytes(x))
            elif size and x.constant is None and x not in self.handles:
                self.buffers[x] = Buffer(size, offset)
        self._mark_lifetimes(self.graphs[0], ())
        buffers = [*self.buffers.values(), *(b for each in self.scratch.values() for b in each)]
        tables = POINTER_BYTES * len(self.graphs)
        tables += _LIFETIME * (len(self.tensors) + self.scratch_count)
        tables = round_up(self._requests_bytes() + tables, ALIGNMENT)
        self.use(tables + round_up(_PLANNER_ENTRY * len(buffers), ALIGNMENT))
        for tensors in (self.graphs[0].inputs, self.graphs[0].outputs):
            self.keep(POINTER_BYTES * len(tensors))
            for x in tensors:
                for size, alignment in _records(x):
                    self.keep(size, alignment)
        activations = planned_size(buffers)
        self.use(activations)
        return activations

    def _mark_lifetimes(self, graph: Graph, callers: tuple[Graph, ...]) -> None:
        """Walk the operators in order, and each subgraph at the operator that calls it."""
        for buffer in self._buffers_of(graph.inputs):
            buffer.create(self.step)
        for node in graph.nodes:
            self.step += 1
            made = [*self._buffers_of(node.outputs), *self.scratch[node]]
            for buffer in made:
                buffer.create(self.step)
            for name in _CALLEES.get(node.kind, ()):
                self.step += 1
                check_operators(self.step)
                if (callee := self.graphs[node.attrs[name]]) not in (graph, *callers):
                    self._mark_lifetimes(callee, (graph, *callers))
            for buffer in (*self._buffers_of(node.operands), *made):
                buffer.last = self.step
        for buffer in self._buffers_of(graph.outputs):
            buffer.create(self.step)

    def _buffers_of(self, tensors: Sequence[Tensor]) -> list[Buffer]:
        return [self.buffers[x] for x in tensors if x in self.buffers]
