"""Time several backends fairly: in turns, so that a noisy moment hits all of them alike."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import TypeVar

from nnkit.analysis.bench.benchmark import TimedSession, Timing

Key = TypeVar("Key")

SETTLE_SECONDS = 0.01  # between turns, for nnkit's own threads to stop spinning


def open_all(openers: Mapping[Key, Callable[[], TimedSession]]) -> dict[Key, TimedSession]:
    """Open each benchmark, and so make its first call, while the earlier ones are stopped."""
    opened: dict[Key, TimedSession] = {}
    for key, open_benchmark in openers.items():
        with _stopped(opened.values()):
            opened[key] = open_benchmark()
    return opened


def race(
    benchmarks: Mapping[Key, TimedSession], runs: int | None, warmup: int
) -> dict[Key, Timing]:
    """Measure each benchmark. One that is alone simply has every turn."""
    if len(benchmarks) == 1:
        return {key: each.measure(runs, warmup) for key, each in benchmarks.items()}
    turns = {key: each.measure_in_turns(runs, warmup) for key, each in benchmarks.items()}
    timings: dict[Key, Timing] = {}
    while waiting := [key for key in turns if key not in timings]:
        for key in waiting:
            with _stopped([each for other, each in benchmarks.items() if other != key]):
                if timing := next(turns[key]):
                    timings[key] = timing
    return {key: timings[key] for key in benchmarks}


@contextmanager
def _stopped(benchmarks: Collection[TimedSession]) -> Iterator[None]:
    with ExitStack() as stack:
        for each in benchmarks:
            stack.enter_context(each.paused())
        if benchmarks:
            time.sleep(SETTLE_SECONDS)
        yield
