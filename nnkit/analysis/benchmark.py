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

from nnkit.runtime.session import Session

# With no count given, runs go on for this long, within these bounds.
SECONDS, LEAST_RUNS, MOST_RUNS = 1.0, 10, 10_000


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


def _seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def measure(
    open_session: Callable[[], Session],
    inputs: Sequence[Any],
    runs: int | None,
    warmup: int,
    read_seconds: float = 0,
) -> tuple[Timing, list[Any]]:
    """The timing, and the first call's outputs. `read_seconds` is what the file took to read."""
    gc.collect()
    _reset_peak_memory()
    start = time.perf_counter()
    session = open_session()
    opened = time.perf_counter()
    outputs = session.run(inputs)
    first = time.perf_counter() - opened
    for _ in range(warmup):
        session.run(inputs)
    times: list[float] = []
    deadline = time.perf_counter() + SECONDS if runs is None else math.inf
    while len(times) < (runs or MOST_RUNS):
        times.append(_seconds(lambda: session.run(inputs)) * 1e3)
        if len(times) >= LEAST_RUNS and time.perf_counter() > deadline:
            break
    median, p90, p99 = np.percentile(times, [50, 90, 99]).tolist()
    mean = sum(times) / len(times)
    timing = Timing(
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
        load_ms=(read_seconds + opened - start) * 1e3,
        first_run_ms=first * 1e3,
        peak_memory_bytes=peak_memory(),
        fallbacks=session.fallbacks,
    )
    return timing, outputs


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
