"""Time a model on one backend."""

import gc
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from itertools import islice
from math import ceil

import numpy as np

from nnkit.analysis.bench.workload import Inputs, Workload
from nnkit.graph.timeline import COUNTS, Event, recording
from nnkit.runtime.session import Session
from nnkit.support.errors import UsageError
from nnkit.support.host import system

# With no count given, runs go on for this long, within these bounds.
SECONDS, MIN_RUNS, MAX_RUNS = 1.0, 10, 10_000
TURN_SECONDS = 0.1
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
    peak_memory_bytes: int | None  # of the whole process that ran it, while it did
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


class TimedSession:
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
        system.reset_peak_memory()
        start = time.perf_counter()
        self._session = open_session()
        self._load_seconds = read_seconds + time.perf_counter() - start
        self.output_tensors = self._session.interface.outputs
        self._workload, self._external = workload, self._session.external
        self._plans, self._peak_memory = 0, system.peak_memory()
        with self._working():
            start = time.perf_counter()
            self.outputs = self._session.run(workload.start())
            self._first_seconds = time.perf_counter() - start
        if self._external:
            self._load_seconds = self._external.host.load_seconds
            (self._first_seconds,) = self._external.latest_seconds

    def paused(self) -> AbstractContextManager[None]:
        """A block in which another runtime's threads cannot run. nnkit's own go to sleep."""
        return self._external.host.paused() if self._external else nullcontext()

    def measure(self, runs: int | None, warmup: int) -> Timing:
        """Each measurement makes the same calls. A decoder's start again from its prompt."""
        *_, timing = self.measure_in_turns(runs, warmup, has_rivals=False)
        assert timing is not None
        return timing

    def measure_in_turns(
        self, runs: int | None, warmup: int, has_rivals: bool = True
    ) -> Iterator[Timing | None]:
        """`measure`, a turn at a time. Each turn yields None, except the last."""
        workload, prompt = self._workload, None
        runs = runs or workload.default_runs
        with self._working():
            calls = self._start_again()
            for _ in range(warmup):
                self._time(calls, 1)
            if workload.has_prompt:
                prompt, calls = self._measure_prompt(), workload.later()
        times, plans_before = list[float](), self._plans
        while left := _calls_left(times, runs):
            yield None
            with self._working():
                if has_rivals and not workload.varies:
                    self._time(calls, 1)  # to wake the threads and fill the caches
                times += self._take_turn(calls, left)
        yield self._summarize(times, warmup, self._plans - plans_before, prompt)

    def _take_turn(self, calls: Iterator[Inputs], most: int) -> list[float]:
        times = self._time(calls, 1)
        while (left := TURN_SECONDS * 1e3 - sum(times)) > 0 and len(times) < most:
            # Another runtime gets its calls in batches, which grow while the time allows.
            fitting = ceil(left * len(times) / max(sum(times), 1e-6))
            times += self._time(calls, min(fitting, 16 * len(times), most - len(times)))
        return times

    def _summarize(
        self, times: list[float], warmup: int, timed_plans: int, prompt: PromptTiming | None
    ) -> Timing:
        session, workload = self._session, self._workload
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
            peak_memory_bytes=self._external.host.peak_memory()
            if self._external
            else self._peak_memory,
            fallbacks=session.fallbacks,
            max_ms=max(times),
            plans=self._plans,
            timed_plans=timed_plans,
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
                    start = time.perf_counter_ns()
                    self._session.run(inputs)
                    end = time.perf_counter_ns()
                calls.append(Call(start, end, _outermost(events)))
        return calls[1:]

    def _time(self, calls: Iterator[Inputs], count: int) -> list[float]:
        """The milliseconds of each of the next calls, without the making of their inputs."""
        session, times = self._session, list[float]()
        if self._external:
            seconds = self._external.time_calls(session.run, [*islice(calls, count)])
            return [each * 1e3 for each in seconds]
        for inputs in islice(calls, count):
            start = time.perf_counter()
            session.run(inputs)
            times.append((time.perf_counter() - start) * 1e3)
        return times

    @contextmanager
    def _working(self) -> Iterator[None]:
        """Count the plans and the memory of this block as this backend's."""
        plans = COUNTS["plans"]
        system.reset_peak_memory()
        with self._explaining():
            yield
        self._plans += COUNTS["plans"] - plans
        self._peak_memory = max(self._peak_memory or 0, system.peak_memory())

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


def _calls_left(times: list[float], runs: int | None) -> int:
    """The most calls that may still be timed."""
    if runs is None and sum(times) >= SECONDS * 1e3:
        return max(MIN_RUNS - len(times), 0)
    return (runs or MAX_RUNS) - len(times)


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
