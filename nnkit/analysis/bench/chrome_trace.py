"""Recorded calls in Chrome's trace event format, which Perfetto opens."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from nnkit.analysis.bench.benchmark import Call
from nnkit.analysis.bench.profile import TRANSFERS, Row, described, kernel_name, operators_of
from nnkit.graph.model import Model
from nnkit.graph.sizes.symint import hinted, is_dynamic

VERSION = 1
TRACKS = {"calls": 1, "kernels": 2, "NumPy": 3, "transfers": 4}
# Times are decimal microseconds. Were a slice rounded into the next one, a viewer would drop it.
GAP_NANOSECONDS = 2


def trace(
    model: Model, recorded: Mapping[str, Sequence[Call]], sizes_vary: bool = False
) -> dict[str, Any]:
    """Each key of `recorded` is shown as a process, whose clock starts at its first call."""
    events: list[Row] = []
    for process, (title, calls) in enumerate(recorded.items(), 1):
        slices, base = list(_slices(model, calls, sizes_vary)), process * len(TRACKS)
        events.append({"ph": "M", "name": "process_name", "pid": process, "args": {"name": title}})
        for track in dict.fromkeys(track for track, *_ in slices):
            place = {"pid": process, "tid": base + TRACKS[track]}
            events.append({"ph": "M", "name": "thread_name", **place, "args": {"name": track}})
        origin = min(start for _, _, start, _, _ in slices)
        for track, name, start, end, details in slices:
            times = {
                "ts": (start - origin) / 1e3,
                "dur": max(end - start - GAP_NANOSECONDS, 0) / 1e3,
            }
            place = {"pid": process, "tid": base + TRACKS[track]}
            events.append(
                {"ph": "X", "name": name, "cat": track, **times, **place, "args": details}
            )
    return {"traceEvents": events, "displayTimeUnit": "ms", "otherData": {"version": VERSION}}


def _slices(
    model: Model, calls: Sequence[Call], sizes_vary: bool
) -> Iterator[tuple[str, str, int, int, Row]]:
    operators = operators_of(model, calls)
    for number, call in enumerate(calls, 1):
        yield "calls", "call", call.start, call.end, {"number": number}
        for event in call.events:
            if event.node is None:
                yield (
                    "transfers",
                    TRANSFERS[event.kind],
                    event.start,
                    event.end,
                    {"bytes": event.size},
                )
                continue
            leader, *fused = operators[event.node.source]
            details = described(leader) | {"kernel": kernel_name(event)}
            details |= {"fused": ", ".join(node.kind for node in fused)} if fused else {}
            if event.launch and not (sizes_vary and is_dynamic(event.launch.tasks)):
                details["tasks"] = hinted(event.launch.tasks)
            name = f"{leader.kind} {leader.name or details['output']}".strip()
            yield "kernels" if event.launch else "NumPy", name, event.start, event.end, details
