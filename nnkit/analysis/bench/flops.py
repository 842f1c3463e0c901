"""The arithmetic and the memory traffic behind the events of a timeline."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor, Unknown
from nnkit.graph.timeline import Event
from nnkit.kernels.buffer import Buffer
from nnkit.kernels.codegen import parameters
from nnkit.kernels.device import Kernel
from nnkit.kernels.launch import Launch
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


def executions(events: Iterable[Event]) -> Iterator[tuple[Node, int]]:
    """The nodes that a call computed, each with how many times in a row."""
    stretches: list[tuple[Node, dict[int, Launch]]] = []
    for event in events:
        if event.node is None:
            continue
        if event.launch is None:
            if event.node.op not in RESHAPES:  # NumPy moves nothing for those
                yield event.node, 1
            continue
        if (
            not stretches
            or stretches[-1][0] is not event.node
            or id(event.launch) in stretches[-1][1]
        ):
            stretches.append((event.node, {}))
        stretches[-1][1][id(event.launch)] = event.launch
    for node, launches in stretches:
        yield node, _repeats(node, [*launches.values()])


def _repeats(node: Node, launches: Sequence[Launch]) -> int:
    """Several launches may be the stages of one result, or a Scan's steps, with a result each."""
    results: dict[Kernel, set[Buffer]] = {}
    for launch in launches:
        for name, ctype, kind in parameters(launch.kernel):
            view = launch.arguments[name]
            if kind == "buffer" and "const" not in ctype and view.size >= node.outputs[0].size:
                results.setdefault(launch.kernel, set()).add(view.buffer)
    computing = [found for kernel, found in results.items() if kernel.name != "elementwise"]
    return min(map(len, computing), default=1)
