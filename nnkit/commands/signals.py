"""End at once on Ctrl-C, and on a request to terminate, leaving nothing half done.

Python runs a signal's handler only between bytecodes, so never during a kernel. The signal also
writes a byte to a pipe, and a thread that sleeps on that pipe ends the process instead.
"""

import os
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from nnkit.support.files import remove_partial_files
from nnkit.support.host import system
from nnkit.support.subprocesses import stop_children

# What must happen first. Each may run in any thread, and more than once.
BEFORE_STOPPING: list[Callable[[], object]] = [stop_children, remove_partial_files]


def stop_on_signals() -> None:
    """Install the handlers, from the main thread. A signal that `nohup` ignores stays ignored."""
    reader, writer = system.signal_pipe()
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    threading.Thread(target=_watch, args=[reader], daemon=True).start()
    for number in system.stop_signals:
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, _stop)


def _watch(reader: int) -> None:
    while True:
        if (number := os.read(reader, 1)[0]) in system.stop_signals:
            _stop(number)


def _stop(number: int, frame: object = None) -> NoReturn:
    for step in list(BEFORE_STOPPING):
        with suppress(Exception):
            step()
    os._exit(128 + number)
