"""Time a model on one backend."""

import gc
import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np

from nnkit.analysis.bench.workload import Inputs, Workload
from nnkit.graph.timeline import COUNTS, Event, recording
from nnkit.runtime.session import Session
from nnkit.support.errors import UsageError

# With no count given, runs go on for this long, within these bounds.
SECONDS, MIN_RUNS, MAX_RUNS = 1.0, 10, 10_000
MAX_RECORDED = 12
PROMPT_RUNS = 3


@dataclass(frozen=True)
class GroupTiming:
    """Of the timed calls from one size to another."""

    smallest: dict[str, int]
    largest: dict[str, int]
    runs: int
    median_ms: float


@dataclass(frozen=True)
class PromptTiming:
    runs: int
    min_ms: float
    median_ms: float
    tokens_per_s: float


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
    max_ms: float
    plans: int  # made since the session was opened
    timed_plans: int  # of those, in the timed calls
    # Where the sizes change from call to call:
    call_ms: list[float] | None = None
    by_size: list[GroupTiming] | None = None
    prompt: PromptTiming | None = None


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
        workload: Workload,
        read_seconds: float = 0,
    ) -> None:
        gc.collect()
        _reset_peak_memory()
        start = time.perf_counter()
        self._session = open_session()
        self._load_seconds = read_seconds + time.perf_counter() - start
        self.output_tensors = self._session.interface.outputs
        self._workload, self._plans_before = workload, COUNTS["plans"]
        with self._explaining():
            start = time.perf_counter()
            self.outputs = self._session.run(workload.start())
            self._first_seconds = time.perf_counter() - start

    def measure(self, runs: int | None, warmup: int) -> Timing:
        """Each measurement makes the same calls. A decoder's start again from its prompt."""
        session, workload, prompt = self._session, self._workload, None
        runs = runs or workload.default_runs
        with self._explaining():
            calls = self._start_again()
            for inputs in islice(calls, warmup):
                session.run(inputs)
            if workload.has_prompt:
                prompt, calls = self._measure_prompt(), workload.later()
            plans_before = COUNTS["plans"]
            times = self._time(calls, runs)
        groups = [
            GroupTiming(smallest, largest, len(numbers), float(np.median(np.take(times, numbers))))
            for numbers, smallest, largest in workload.groups(warmup, len(times))
        ]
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
            max_ms=max(times),
            plans=COUNTS["plans"] - self._plans_before,
            timed_plans=COUNTS["plans"] - plans_before,
            call_ms=times if workload.varies else None,
            by_size=groups or None,
            prompt=prompt,
        )

    def record(self, runs: int) -> list[Call]:
        """Further calls with a timeline, which slows them. One more comes first, to set that up."""
        calls = []
        with self._explaining():
            for inputs in islice(self._start_again(), 1 + min(runs, MAX_RECORDED)):
                with recording() as events:
                    start = time.monotonic_ns()
                    self._session.run(inputs)
                    end = time.monotonic_ns()
                calls.append(Call(start, end, _outermost(events)))
        return calls[1:]

    def _time(self, calls: Iterator[Inputs], runs: int | None) -> list[float]:
        """Each call's milliseconds, without the making of its inputs."""
        session, times = self._session, list[float]()
        deadline = time.perf_counter() + SECONDS if runs is None else math.inf
        for inputs in islice(calls, runs or MAX_RUNS):
            start = time.perf_counter()
            session.run(inputs)
            end = time.perf_counter()
            times.append((end - start) * 1e3)
            if len(times) >= MIN_RUNS and end > deadline:
                break
        return times

    def _start_again(self) -> Iterator[Inputs]:
        if self._workload.has_prompt:
            self._run_prompt()
        return self._workload.later()

    def _run_prompt(self) -> float:
        self._session.reset()
        return self._time(iter([self._workload.start()]), 1)[0]

    def _measure_prompt(self) -> PromptTiming:
        times = [self._run_prompt() for _ in range(PROMPT_RUNS)]
        median, tokens = float(np.median(times)), self._workload.fields()["prompt"]["tokens"]
        return PromptTiming(PROMPT_RUNS, min(times), median, tokens * 1e3 / median)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        """Say in a message which call it is about, where the calls differ."""
        try:
            yield
        except UsageError as error:
            place, hint = self._workload.explain()
            for number, fault in enumerate(error.faults):
                if place and fault.code != "missing-input":
                    message, advice = f"{place}: {fault.message}", hint or fault.hint
                    error.faults[number] = replace(fault, message=message, hint=advice)
            raise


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
