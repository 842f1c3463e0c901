"""Turn a table of launches into OpenCL commands. New sizes need only new buffers of arguments."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from nnkit.graph.dtypes import INT32, Array
from nnkit.kernels.codegen import ENTRY, NARROW
from nnkit.kernels.device import LaunchTable
from nnkit.kernels.kernel import Kernel
from nnkit.kernels.launch import DeviceTraits
from nnkit.kernels.opencl import pocl_link
from nnkit.kernels.opencl.discovery import opencl
from nnkit.kernels.opencl.programs import BuiltKernel, Programs
from nnkit.kernels.opencl.queue import Command, QueuedBatch
from nnkit.support.arithmetic import ceil_div

Part = Callable[[QueuedBatch, Array], None]  # adds some commands, given all the table's arguments


class Launcher:
    def __init__(self, programs: Programs, counters: Any, target: DeviceTraits) -> None:
        self._cl, self._programs, self._counters = opencl(), programs, counters
        self._is_gpu, self._workers = target.kind == "gpu", target.workers

    def parts(
        self,
        table: LaunchTable,
        buffers: Sequence[Any],
        addresses: Array,
        linked: frozenset[Kernel],
        chain: Any,
    ) -> list[Part]:
        """The table's parts: single launches, and runs of those that `chain` has linked."""
        kernels = [table.kernels[number] for number in table.rows[:, 0].tolist()]
        bounds = [*table.rows[:, 1].tolist(), len(table.arguments)]
        firsts = np.searchsorted(table.pointers[:, 0], bounds).tolist()
        pointed = [buffers[block] for block in table.pointers[:, 1].tolist()]
        parts = []
        for is_linked, group in groupby(range(len(kernels)), lambda n: kernels[n] in linked):
            rows = list(group)
            if is_linked:
                own = slice(rows[0], rows[-1] + 2)
                parts.append(self._chain(chain, kernels[own][: len(rows)], bounds[own], addresses))
                continue
            for n in rows:
                span, own_buffers = slice(*bounds[n : n + 2]), pointed[firsts[n] : firsts[n + 1]]
                parts.append(self._single(kernels[n], bool(table.rows[n, 2]), span, own_buffers))
        return parts

    def _kernel(self, program: Any, *arguments: Any) -> Any:
        kernel = self._cl.Kernel(program, ENTRY)
        for position, argument in enumerate(arguments):
            kernel.set_arg(position, argument)
        return kernel

    def _buffer(self, array: Array) -> Any:
        flags = self._cl.mem_flags.COPY_HOST_PTR
        return self._cl.Buffer(self._programs.context, flags, hostbuf=array)

    def _single(self, kernel: Kernel, has_groups: bool, span: slice, buffers: list[Any]) -> Part:
        leading, is_narrow = [] if self._is_gpu else [self._counters], NARROW in kernel.defines

        def with_buffers(built: BuiltKernel) -> tuple[Any, int]:
            return self._kernel(built.program, *leading, None, *buffers), built.group

        ready, group = with_buffers(self._programs.single(kernel, self._is_gpu))

        def command_for(tasks: int, table: Any) -> Command:
            ready.set_arg(len(leading), table)
            if not self._is_gpu:
                return Command(ready, (min(tasks, self._workers),), (group,))
            items = group * (tasks if has_groups else ceil_div(tasks, group))
            return Command(ready, (items,), (group,), partial(shrink, tasks, table))

        def shrink(tasks: int, table: Any) -> Command | None:
            nonlocal ready, group
            if (smaller := self._programs.smaller_than(kernel, group)) is None:
                return None
            ready, group = with_buffers(smaller)
            return command_for(tasks, table)

        def add(batch: QueuedBatch, arguments: Array) -> None:
            own = arguments[span]
            tasks, table = int(own[0]), self._buffer(own.astype(INT32) if is_narrow else own)
            command = command_for(tasks, table)
            if tasks:
                batch.commands.append(command)
            batch.apart.append(lambda: command if tasks else None)
            batch.held.append(table)

        return add

    def _chain(
        self, program: Any, kernels: Sequence[Kernel], bounds: list[int], addresses: Array
    ) -> Part:
        count, span = len(kernels), slice(bounds[0], bounds[-1])
        header = pocl_link.chain_header(kernels, [start - bounds[0] for start in bounds[:-1]])

        def kernel_for(begin: int, end: int, table: Any = None) -> Any:
            return self._kernel(program, self._counters, table, np.int32(begin), np.int32(end))

        begins = range(0, count, pocl_link.MAX_AT_ONCE)
        pieces = [(begin, min(begin + pocl_link.MAX_AT_ONCE, count)) for begin in begins]
        built, starts = [kernel_for(*piece) for piece in pieces], np.array(bounds[:-1])

        def add(batch: QueuedBatch, arguments: Array) -> None:
            table = self._buffer(np.concatenate([header, arguments[span] + addresses[span]]))
            tasks = arguments[starts].tolist()

            def command(kernel: Any, begin: int, end: int) -> Command:
                return Command(kernel, (max(min(max(tasks[begin:end]), self._workers), 1),), (1,))

            def alone(n: int) -> Command:
                return command(kernel_for(n, n + 1, table), n, n + 1)

            for kernel, piece in zip(built, pieces, strict=True):
                kernel.set_arg(1, table)
                batch.commands.append(command(kernel, *piece))
            batch.apart.extend(partial(alone, n) for n in range(count))
            batch.held.append(table)

        return add
