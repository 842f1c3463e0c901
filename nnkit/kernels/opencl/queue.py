"""An OpenCL queue, and the times of its commands while a recording is open."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

from nnkit.graph.dtypes import Array
from nnkit.graph.timeline import RECORDING, Event
from nnkit.kernels.launch import Launch
from nnkit.kernels.opencl.discovery import opencl

MAX_PENDING = 256  # transfers and batches that may wait in the queue, holding on to their memory

_GROUP_TOO_LARGE = ("INVALID_WORK_GROUP_SIZE", "INVALID_WORK_ITEM_SIZE", "OUT_OF_RESOURCES")


@dataclass(slots=True)
class Command:
    """A kernel with its arguments set. `shrink` gives the same work in smaller groups, or None."""

    kernel: Any
    items: tuple[int]
    group: tuple[int]
    shrink: Callable[[], "Command | None"] = lambda: None


class QueuedBatch(NamedTuple):
    """The commands that run one table of launches."""

    commands: list[Command]
    apart: list[Callable[[], Command | None]]  # the same, a launch at a time; None for no tasks
    launches: Sequence[Launch]  # what a recording calls those; if empty, they are not recorded
    held: list[Any]  # what must outlive the commands


class Queue:
    """Commands run in order, and nothing waits for them until `finish`."""

    def __init__(self, context: Any) -> None:
        self._pending: list[Any] = []  # pyopencl waits for a transfer whose event is dropped
        self._cl, self._process = opencl(), os.getpid()
        self._context, self._handle = context, self._cl.CommandQueue(context)

    def __del__(self) -> None:
        """After an interrupted call, kernels may still be using memory that is about to go."""
        if self._pending and self._process == os.getpid():
            with suppress(self._cl.Error):
                self.finish()

    def launch(self, batch: QueuedBatch) -> None:
        if batch.launches and (events := RECORDING.get()) is not None:
            pairs = zip(batch.launches, batch.apart, strict=True)
            work = [(launch, command) for launch, make in pairs if (command := make())]
            times = self._run_timed([partial(self._enqueue, command) for _, command in work])
            for (launch, _), (start, end) in zip(work, times, strict=True):
                events.append(Event("kernel", start, end, launch.node, launch))
            return
        self._hold(batch)
        for command in batch.commands:
            self._enqueue(command, self._handle)

    def write(self, buffer: Any, raw: Array, offset: int) -> None:
        self._transfer("write", raw.size, dest=buffer, src=raw, dst_offset=offset)

    def read(self, buffer: Any, raw: Array, offset: int) -> None:
        self._transfer("read", raw.size, dest=raw, src=buffer, src_offset=offset)

    def copy(self, source: Any, start: int, target: Any, offset: int, size: int) -> None:
        """Copy bytes within the device."""
        places = {"src_offset": start, "dst_offset": offset, "byte_count": size}
        self._hold(self._cl.enqueue_copy(self._handle, target, source, **places))

    def finish(self) -> None:
        try:
            self._handle.finish()
            for each in self._pending:
                if not isinstance(each, QueuedBatch):
                    each.wait()  # raises if the transfer failed, which the queue need not report
        finally:
            self._pending.clear()

    def _transfer(self, kind: Any, size: int, **ends: Any) -> None:
        if (events := RECORDING.get()) is None:
            self._hold(self._cl.enqueue_copy(self._handle, is_blocking=False, **ends))
            return
        ((start, end),) = self._run_timed(
            [partial(self._cl.enqueue_copy, is_blocking=False, **ends)]
        )
        events.append(Event(kind, start, end, size=size))

    def _hold(self, thing: Any) -> None:
        if len(self._pending) >= MAX_PENDING:
            self.finish()
        self._pending.append(thing)

    def _enqueue(self, command: Command, queue: Any) -> Any:
        """A driver that refuses the work-group has run none of it, so a smaller one may follow."""
        while True:
            try:
                return self._cl.enqueue_nd_range_kernel(
                    queue, command.kernel, command.items, command.group
                )
            except self._cl.Error as error:
                codes = [getattr(self._cl.status_code, name) for name in _GROUP_TOO_LARGE]
                if error.code not in codes or (smaller := command.shrink()) is None:
                    raise
                command.kernel, command.items = smaller.kernel, smaller.items
                command.group, command.shrink = smaller.group, smaller.shrink

    @cached_property
    def _profiled(self) -> Any:
        """A second queue for recordings, since profiling slows every command on some drivers."""
        properties = self._cl.command_queue_properties.PROFILING_ENABLE
        return self._cl.CommandQueue(self._context, None, properties)

    def _run_timed(self, enqueues: Sequence[Callable[[Any], Any]]) -> list[tuple[int, int]]:
        """Run commands to their end, and give each one's start and end on the host's clock."""
        self.finish()
        queue = self._profiled
        try:
            marks = [(time.perf_counter_ns(), enqueue(queue)) for enqueue in enqueues]
        finally:
            queue.finish()
        # Each command was queued just after its reading of the host's clock, so the closest pair
        # gives the best measure of how far that clock is ahead of the device's.
        ahead = max((before - event.profile.queued for before, event in marks), default=0)
        return [(event.profile.start + ahead, event.profile.end + ahead) for _, event in marks]
