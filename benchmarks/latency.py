"""Warm latency, on the same inputs at every call."""

import statistics
import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np
from peers import open_peer
from rivals import Rival

SECONDS_PER_TURN, MIN_CALLS = 0.1, 2

Engine = str | int  # a backend of nnkit, or a thread count for the peer


class Repeater:
    def __init__(self, path: Path, engine: Engine, inputs: list[np.ndarray]) -> None:
        if isinstance(engine, str):
            import nnkit

            self.run = partial(nnkit.Session(path, engine).run, inputs)
        else:
            self.run = open_peer(str(path), engine, inputs)

    def take_turn(self) -> list[float]:
        run, times = self.run, list[float]()
        run()  # to wake the threads and fill the caches
        deadline = time.perf_counter() + SECONDS_PER_TURN
        while (start := time.perf_counter()) < deadline or len(times) < MIN_CALLS:
            run()
            times.append(time.perf_counter() - start)
        return times


def repeating(path: Path, engine: Engine, inputs: list[np.ndarray]) -> Rival:
    name = engine if isinstance(engine, str) else "the peer"
    return Rival(name, partial(Repeater, path, engine, inputs))


def medians(rivals: Mapping[Engine, Rival], rounds: int) -> dict[Engine, float]:
    """Seconds, by engine."""
    times = {engine: list[float]() for engine in rivals}
    for engine in [*rivals] * rounds:
        times[engine] += rivals[engine].call("take_turn")
    return {engine: statistics.median(each) for engine, each in times.items()}
