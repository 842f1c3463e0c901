"""Time each launch on the CPU while a recording is open. A warm run does not import this."""

import ctypes
from itertools import pairwise

from nnkit.graph.dtypes import Array
from nnkit.graph.timeline import RECORDING, Event
from nnkit.kernels.cpu.thread_pool import PoolTable
from nnkit.kernels.device import LaunchTable


class RecordableTable(PoolTable):
    def __init__(
        self,
        library: ctypes.CDLL,
        threads: int,
        table: LaunchTable,
        entries: Array,
        addresses: Array,
    ) -> None:
        super().__init__(library, threads, table, entries, addresses)
        self._launches = table.launches

    def run(self) -> None:
        if (events := RECORDING.get()) is None:
            PoolTable.run(self)
            return
        for launch, (start, end) in zip(self._launches, pairwise(self.run_timed()), strict=True):
            events.append(Event("kernel", start, end, launch.node, launch))
