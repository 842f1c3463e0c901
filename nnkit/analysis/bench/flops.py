"""The arithmetic and the memory traffic behind the events of a timeline."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from nnkit.graph.model import Node
from nnkit.graph.sizes.symint import hinted, is_dynamic
from nnkit.graph.tensor import Tensor, Unknown
from nnkit.graph.timeline import Event
from nnkit.ops import OPERATORS
from nnkit.ops.tensor.shape import RESHAPES


def parts(node: Node) -> list[Node]:
    """The nodes that were fused into this one, or itself."""
    return list(node.attrs["body"].nodes) if node.op == "Fused" else [node]


def operations(node: Node) -> int:
    """Two for a multiply-accumulate. Other arithmetic counts one for each element."""
    total = 0
    for part in parts(node):
        operator = OPERATORS[part.op]
        with suppress(Unknown):
            if operator.count_macs is not None:
                macs = operator.count_macs(part.outputs[0], *part.inputs, **part.attrs)
                total += 2 * macs if isinstance(macs, int) else 0
            elif operator.kind in ("elementwise", "computes"):
                total += max(x.size for x in (*part.operands[:1], *part.outputs))
    return total


def _bytes(x: Tensor) -> int:
    return x.size * x.type.itemsize if x.is_static and x.dtype is not None else 0


def traffic(node: Node) -> int:
    """The least bytes to move: each operand read once, and each result written."""
    written, read = sum(map(_bytes, node.outputs)), [_bytes(x) for x in node.operands]
    head = OPERATORS[parts(node)[0].op]
    if head.name in ("Shape", "Size"):
        return written
    if head.kind == "moves" or head.name.startswith("Gather") or head.name.endswith("Lookup"):
        read = [min(size, written) for size in read]  # they read only what they pick
    return written + sum(read)


def executions(events: Iterable[Event]) -> Iterator[Node]:
    """Each time that a call computed a node, which may take several launches in a row."""
    current, seen = None, set[int]()
    for event in events:
        if event.node is None:
            continue
        if event.launch is None:
            if event.node.op not in RESHAPES:  # NumPy moves nothing for those
                yield event.node
            continue
        if event.node is not current or id(event.launch) in seen:
            current, seen = event.node, set()
            if not current.subgraphs or current.op in ("Fused", "FusedAttention"):
                yield current  # a loop's own launches only copy
        seen.add(id(event.launch))


def has_dynamic_sizes(node: Node) -> bool:
    """Whether its plan runs the node at several sizes."""
    tensors = (x for part in (node, *parts(node)) for x in (*part.operands, *part.outputs))
    return any(is_dynamic(size) for x in tensors for size in x.shape or ())


def at_call_sizes(node: Node) -> Node:
    """The node with the sizes of the call that its plan was made for."""

    def sized(x: Tensor) -> Tensor:
        if x.has_size_values:
            return Tensor.of_numbers([*map(hinted, x.numbers())], x.type, x.sizes)
        return replace(x, shape=tuple(map(hinted, x.sizes))) if x.is_static else x

    attrs = dict(node.attrs)
    if node.op == "Fused":
        attrs["body"] = replace(attrs["body"], nodes=[*map(at_call_sizes, parts(node))])
    inputs, outputs = [x and sized(x) for x in node.inputs], [*map(sized, node.outputs)]
    return replace(node, inputs=inputs, outputs=outputs, attrs=attrs)
