"""What ran when, for profiles. Nothing is timed unless a recording is open."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from nnkit.graph.model import Node


@dataclass(frozen=True)
class Event:
    """Times are in nanoseconds, on the clock of `time.perf_counter_ns`."""

    kind: Literal["kernel", "host", "write", "read"]  # the last two are transfers
    start: int
    end: int
    node: "Node | None" = None
    launch: Any = None  # of a kernel: its `kernels.launch.Launch`
    size: int = 0  # of a transfer, in bytes


COUNTS = Counter[str]()  # of this process: "plans" that it has made
RECORDING: ContextVar[list[Event] | None] = ContextVar("recording", default=None)


@contextmanager
def recording() -> Iterator[list[Event]]:
    events: list[Event] = []
    token = RECORDING.set(events)
    try:
        yield events
    finally:
        RECORDING.reset(token)


@contextmanager
def on_host(node: "Node") -> Iterator[None]:
    """Record the time that NumPy takes over a node."""
    start = time.perf_counter_ns()
    yield
    if (events := RECORDING.get()) is not None:
        events.append(Event("host", start, time.perf_counter_ns(), node))
