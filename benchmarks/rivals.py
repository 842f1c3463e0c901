"""Runtimes that take turns, each in a process of its own.

The others are stopped meanwhile, so that none pays for another's spinning threads, and a noisy
moment hits all alike.
"""

import multiprocessing
import os
import signal
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from processes import Failed


def _serve(pipe: Connection, make: Callable[[], Any]) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # the peers log there
    try:
        runner = make()
        pipe.send(None)
        while True:
            method, arguments = pipe.recv()
            pipe.send(getattr(runner, method)(*arguments))
    except Exception as error:
        pipe.send(Failed(str(error)))


class Rival:
    """Holds the object that `make` gives in a new process, which runs only during `call`."""

    def __init__(self, name: str, make: Callable[[], Any]) -> None:
        context = multiprocessing.get_context("spawn")
        self.name, self._is_open = name, False
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, make))
        self._process.start()
        theirs.close()

    def call(self, method: str, *arguments: Any) -> Any:
        if not self._is_open:
            self._reply()
            self._is_open = True
        os.kill(self._process.pid, signal.SIGCONT)
        self._pipe.send((method, arguments))
        found = self._reply()
        os.kill(self._process.pid, signal.SIGSTOP)
        return found

    def close(self) -> None:
        self._process.kill()
        self._process.join()

    def _reply(self) -> Any:
        try:
            found = self._pipe.recv()
        except EOFError:
            found = Failed("its process ended")
        if isinstance(found, Failed):
            raise Failed(f"{self.name}: {found}")
        return found
