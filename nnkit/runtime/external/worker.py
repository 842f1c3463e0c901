"""The program of the child process: it loads models into one runtime, and runs them on request.

A request is the name of a method of `Worker` with its arguments. A reply is a result or `Raised`.
"""

import time
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

from nnkit.runtime.external.adapters import ADAPTERS, Adapter, SignatureCall
from nnkit.support.host import system


class Raised(NamedTuple):
    kind: str  # the exception's class
    message: str


class Worker:
    def __init__(self, backend: str) -> None:
        self._adapter = ADAPTERS[backend]
        self._api: Any = None
        self._models: dict[int, Adapter] = {}

    def start(self) -> None:
        self._api = import_module(self._adapter.module)

    def load(self, slot: int, path: str, threads: int) -> float:
        """Put a model in the place of any other in this slot. Returns the seconds it took."""
        self._models.pop(slot, None)
        start = time.perf_counter()
        self._models[slot] = self._adapter(self._api, path, threads)
        return time.perf_counter() - start

    def run(
        self,
        slot: int,
        signature: SignatureCall | None,
        calls: Sequence[list[Any]],
        carried: Sequence[tuple[int, int]],
    ) -> tuple[list[Any], list[float]]:
        """Make the calls in turn. Returns the last one's outputs, and the seconds of each.

        `carried` has the positions of each output and of the input that it feeds at the next call.
        """
        model, times = self._models[slot], list[float]()
        run = model.run if signature is None else partial(model.run_signature, signature)
        outputs: list[Any] = []
        for inputs in calls:
            for source, target in carried if times else ():
                inputs[target] = outputs[source]
            outputs = []  # so that the runtime can use their memory again
            start = time.perf_counter()
            outputs = run(inputs)
            times.append(time.perf_counter() - start)
            inputs.clear()
        return outputs, times

    def peak_memory(self) -> int:
        return system.peak_memory()


def serve(backend: str, channel: int, lifeline: int) -> None:
    system.end_with_parent(lifeline)
    system.crash_quietly()
    connection, worker = system.inherited_connection(channel), Worker(backend)
    while True:
        method, arguments = connection.recv()
        try:
            connection.send(getattr(worker, method)(*arguments))
        except Exception as error:
            connection.send(Raised(type(error).__name__, str(error)))
