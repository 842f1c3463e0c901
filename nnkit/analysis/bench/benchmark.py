"""Time a model on one backend."""

import gc
import math
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nnkit.graph.timeline import Event, recording
from nnkit.runtime.session import Session

# With no count given, runs go on for this long, within these bounds.
SECONDS, MIN_RUNS, MAX_RUNS = 1.0, 10, 10_000
MAX_RECORDED = 12


@dataclass(frozen=True)
class Timing:
    backend: str
    device: str
    threads: int
    warmup: int
    runs: int
    min_ms: float
    median_ms: float
    p90_ms: float
    p99_ms: float
    mean_ms: float
    throughput: float  # calls per second, one after another
    load_ms: float  # reading, validating and opening the device
    first_run_ms: float  # planning, compiling and packing weights as well
    peak_memory_bytes: int | None  # the whole process's, while this backend was open
    fallbacks: list[str]


@dataclass(frozen=True)
class Call:
    """A recorded call. Its times are on the clock of its events."""

    start: int
    end: int
    events: list[Event]


class Benchmark:
    """A session with its first call behind it. `outputs` are that call's.

    `read_seconds` is what the model's file took to read.
    """

    def __init__(
        self,
        open_session: Callable[[], Session],
        inputs: Sequence[Any],
        read_seconds: float = 0,
    ) -> None:
        gc.collect()
        _reset_peak_memory()
        start = time.perf_counter()
        self._session = open_session()
        self._load_seconds = read_seconds + time.perf_counter() - start
        self._inputs = inputs
        start = time.perf_counter()
        self.outputs = self._session.run(self._inputs)
        self._first_seconds = time.perf_counter() - start

    def measure(self, runs: int | None, warmup: int) -> Timing:
        session, inputs = self._session, self._inputs
        for _ in range(warmup):
            session.run(inputs)
        times: list[float] = []
        deadline = time.perf_counter() + SECONDS if runs is None else math.inf
        while len(times) < (runs or MAX_RUNS):
            start = time.perf_counter()
            session.run(inputs)
            end = time.perf_counter()
            times.append((end - start) * 1e3)
            if len(times) >= MIN_RUNS and end > deadline:
                break
        median, p90, p99 = np.percentile(times, [50, 90, 99]).tolist()
        mean = sum(times) / len(times)
        return Timing(
            backend=session.backend,
            device=session.device_name,
            threads=session.threads,
            warmup=warmup,
            runs=len(times),
            min_ms=min(times),
            median_ms=median,
            p90_ms=p90,
            p99_ms=p99,
            mean_ms=mean,
            throughput=1e3 / mean,
            load_ms=self._load_seconds * 1e3,
            first_run_ms=self._first_seconds * 1e3,
            peak_memory_bytes=peak_memory(),
            fallbacks=session.fallbacks,
        )

    def record(self, runs: int) -> list[Call]:
        """Further calls with a timeline, which slows them. One more comes first, to set that up."""
        calls = []
        for _ in range(1 + min(runs, MAX_RECORDED)):
            with recording() as events:
                start = time.monotonic_ns()
                self._session.run(self._inputs)
                end = time.monotonic_ns()
            calls.append(Call(start, end, _outermost(events)))
        return calls[1:]


def _outermost(events: list[Event]) -> list[Event]:
    """In the order of their starts, without the steps that NumPy took within another."""
    kept, busy_until = [], 0
    for event in sorted(events, key=lambda event: (event.start, -event.end)):
        if event.kind != "host":
            kept.append(event)
        elif event.end > busy_until:
            kept.append(event)
            busy_until = event.end
    return kept


def _reset_peak_memory() -> None:
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")


def peak_memory() -> int | None:
    """The most bytes that were resident. Linux's rusage would count the parent process's too."""
    with suppress(OSError):
        for line in Path("/proc/self/status").read_text().splitlines():
            if line.startswith("VmHWM:"):
                return int(line.split()[1]) * 1024
    if sys.platform == "win32":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
