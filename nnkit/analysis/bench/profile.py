"""Where a call's time goes, in the terms of the model's file."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from nnkit.analysis.bench.attribution import Attribution
from nnkit.analysis.bench.benchmark import Call
from nnkit.analysis.bench.flops import (
    at_call_sizes,
    executions,
    has_dynamic_sizes,
    operations,
    traffic,
)
from nnkit.graph.model import Model, Node
from nnkit.graph.timeline import Event

Row = dict[str, Any]

TRANSFERS = {"write": "to the device", "read": "from the device"}


@dataclass
class _Sum:
    """Over all the calls that count."""

    nanoseconds: int = 0
    steps: int = 0
    operations: int = 0
    bytes: int = 0
    is_counted: bool = True  # whether those two figures are known
    kernels: dict[str, None] = field(default_factory=dict)

    def add(self, event: Event) -> None:
        self.nanoseconds += event.end - event.start
        self.steps += 1
        self.bytes += event.size
        if event.node is not None:
            self.kernels[kernel_name(event)] = None


def kernel_name(event: Event) -> str:
    return "numpy" if event.launch is None else event.launch.kernel.name


def operators_of(model: Model, calls: Sequence[Call]) -> dict[Node, list[Node]]:
    """For each source of a recorded node: the file's operator to name, then those fused into it."""
    nodes = [event.node for call in calls for event in call.events if event.node is not None]
    attribution = Attribution(model, nodes)
    one_each = {node.source: node for node in nodes}
    return {source: attribution.operators(node) for source, node in one_each.items()}


def described(node: Node) -> Row:
    output = next((y.name for y in node.outputs if y.name), "")
    where = {"graph": node.scope or "main", "index": node.index}
    return {"op": node.kind, "name": node.name, "output": output, **where}


def _outside(calls: Sequence[Call], fastest: Call, median: float | None) -> float:
    """A call's nanoseconds outside kernels, without those that recording adds.

    That is the median less the kernels' time. As noise in long kernels would swamp such a
    difference, it is kept within what the recorded calls show. Without a median, nothing is
    taken off.
    """

    def inside(call: Call) -> int:
        return sum(event.end - event.start for event in call.events)

    most = fmean(call.end - call.start - inside(call) for call in calls)
    if median is None:
        return max(most, 0)
    least = min(fastest.end - fastest.start, median) - inside(fastest)
    return max(min(max(median - fmean(map(inside, calls)), least), most), 0)


def profile(model: Model, recorded: Sequence[Call], median_ms: float | None) -> Row:
    """Means over the middle half of the calls by their time: robust, and the parts still add up.

    `median_ms` is of calls that were not recorded, or None if the calls differ in their sizes. The
    arithmetic and the traffic are then given only for operators whose sizes stay the same.
    """
    by_time, dropped = sorted(recorded, key=lambda call: call.end - call.start), len(recorded) // 4
    calls = by_time[dropped : len(by_time) - dropped]
    operators = operators_of(model, calls)
    rows = {source: _Sum() for source in operators}
    kinds = {leader.kind: _Sum() for leader, *_ in operators.values()}
    transfers: dict[str, _Sum] = {}

    def sums(node: Node) -> list[_Sum]:
        return [rows[node.source], kinds[operators[node.source][0].kind]]

    for call in calls:
        for event in call.events:
            if event.node is None:
                transfers.setdefault(event.kind, _Sum()).add(event)
            for each in sums(event.node) if event.node else ():
                each.add(event)
        for node, times in Counter(executions(call.events)).items():
            sized = at_call_sizes(node)
            arithmetic, moved = operations(sized), traffic(sized)
            for each in sums(node):
                each.operations += times * arithmetic
                each.bytes += times * moved
                each.is_counted &= median_ms is not None or not has_dynamic_sizes(node)

    inside = sum(each.nanoseconds for each in (*rows.values(), *transfers.values()))
    outside = round(_outside(calls, by_time[0], median_ms and median_ms * 1e6) * len(calls))
    total = inside + outside

    def portion(nanoseconds: int) -> Row:
        return {"ms": nanoseconds / len(calls) / 1e6, "share": nanoseconds / max(total, 1)}

    def figures(found: _Sum) -> Row:
        def rate(amount: int) -> float | None:
            is_known = amount and found.nanoseconds and found.is_counted
            return amount / found.nanoseconds if is_known else None

        return portion(found.nanoseconds) | {
            "launches": round(found.steps / len(calls)),
            "flops": found.operations // len(calls) if found.is_counted else None,
            "bytes": found.bytes // len(calls) if found.is_counted else None,
            "gflops": rate(found.operations),
            "gb_per_s": rate(found.bytes),
        }

    def operator_row(source: Node) -> Row:
        leader, *fused = map(described, operators[source])
        return leader | {"fused": fused, "kernels": [*rows[source].kernels]} | figures(rows[source])

    counts = Counter(leader.kind for leader, *_ in operators.values())
    by_kind = [{"op": kind, "count": counts[kind], **figures(s)} for kind, s in kinds.items()]
    return {
        "calls": len(calls),
        "total_ms": portion(total)["ms"],
        "operators": [operator_row(source) for source in operators],
        "kinds": sorted(by_kind, key=lambda row: -row["ms"]),
        "transfers": [{"direction": TRANSFERS[k], **figures(s)} for k, s in transfers.items()],
        "outside": portion(outside),
    }
