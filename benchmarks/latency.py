"""Warm latency. Each rival has a process of its own, and they take turns.

The others are stopped meanwhile, so that none pays for another's spinning threads, and a noisy
moment hits all alike.
"""

import multiprocessing
import os
import signal
import statistics
import time
from collections.abc import Sequence
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from peers import open_peer
from processes import Failed

SECONDS_PER_TURN, MIN_CALLS = 0.1, 2


def _serve(pipe: Connection, path: Path, engine: str | int, inputs: list[np.ndarray]) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # the peers log there
    try:
        if isinstance(engine, str):
            import nnkit

            run = partial(nnkit.Session(path, engine).run, inputs)
        else:
            run = open_peer(str(path), engine, inputs)
        pipe.send(run())
    except Exception as error:
        pipe.send(Failed(str(error)))
        return
    while pipe.recv():
        run()  # to wake the threads and fill the caches
        times: list[float] = []
        deadline = time.perf_counter() + SECONDS_PER_TURN
        while (start := time.perf_counter()) < deadline or len(times) < MIN_CALLS:
            run()
            times.append(time.perf_counter() - start)
        pipe.send(times)


class Rival:
    """`engine` is a backend of nnkit, or a thread count for the peer."""

    def __init__(self, path: Path, engine: str | int, inputs: list[np.ndarray]) -> None:
        context = multiprocessing.get_context("spawn")
        self.engine, self.times = engine, list[float]()
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, path, engine, inputs))
        self._process.start()
        theirs.close()

    def reply(self) -> Any:
        """The first is the outputs of the first call."""
        try:
            found = self._pipe.recv()
        except EOFError:
            found = Failed("its process ended")
        if isinstance(found, Failed):
            raise Failed(f"{self.engine if isinstance(self.engine, str) else 'the peer'}: {found}")
        os.kill(self._process.pid, signal.SIGSTOP)
        return found

    def take_turn(self) -> None:
        os.kill(self._process.pid, signal.SIGCONT)
        self._pipe.send(True)
        self.times += self.reply()

    def close(self) -> None:
        self._process.kill()
        self._process.join()


def medians(rivals: Sequence[Rival], rounds: int) -> dict[str | int, float]:
    """Seconds, by engine."""
    for rival in [*rivals] * rounds:
        rival.take_turn()
    return {rival.engine: statistics.median(rival.times) for rival in rivals}
