"""Commands for an OpenCL queue, and their times while a recording is open."""

import time
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple

from nnkit.kernels.device import Launch
from nnkit.kernels.opencl.discovery import opencl
from nnkit.kernels.timeline import RECORDING, Event

MOST_PENDING = 64  # transfers that may wait in the queue, each holding on to its array


class Command(NamedTuple):
    kind: Literal["kernel", "write", "read"]
    enqueue: Callable[..., Any]  # takes the queue and then the arguments, and gives an event
    arguments: tuple[Any, ...]
    launch: Launch | None = None
    size: int = 0


class Queue:
    """Commands run in order, and nothing waits for them until `finish`."""

    def __init__(self, context: Any) -> None:
        self._context, self.handle = context, opencl().CommandQueue(context)
        self._pending: list[Any] = []  # pyopencl waits for a transfer whose event is dropped

    @cached_property
    def _profiled(self) -> Any:
        """A queue apart, since profiling slows every command on some drivers."""
        cl = opencl()
        return cl.CommandQueue(self._context, None, cl.command_queue_properties.PROFILING_ENABLE)

    def launch(self, commands: Iterable[Command]) -> None:
        if (events := RECORDING.get()) is not None:
            events += self._timed(list(commands))
            return
        handle = self.handle
        for command in commands:
            command.enqueue(handle, *command.arguments)

    def transfer(self, command: Command) -> None:
        if (events := RECORDING.get()) is not None:
            events += self._timed([command])
            return
        self._pending.append(command.enqueue(self.handle, *command.arguments))
        if len(self._pending) > MOST_PENDING:
            self.finish()

    def finish(self) -> None:
        self.handle.finish()
        self._pending.clear()

    def _timed(self, commands: Sequence[Command]) -> list[Event]:
        self.finish()
        queue = self._profiled
        marks = [(time.monotonic_ns(), c.enqueue(queue, *c.arguments)) for c in commands]
        queue.finish()
        # Each command was queued just after its reading of the host's clock, so the closest pair
        # gives the best measure of how far that clock is ahead of the device's.
        ahead = max((before - event.profile.queued for before, event in marks), default=0)
        times = ((event.profile.start + ahead, event.profile.end + ahead) for _, event in marks)
        return [
            Event(c.kind, start, end, c.launch.node if c.launch else None, c.launch, c.size)
            for c, (start, end) in zip(commands, times, strict=True)
        ]
