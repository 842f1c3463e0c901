"""One line on a terminal's standard error, while a first run prepares. It erases itself."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_tasks: dict[str, str] = {}  # what is going on, and how far it is
_lock = threading.Lock()
_is_shown = False


def show_progress() -> None:
    """For the command line. The library alone prints nothing."""
    global _is_shown
    _is_shown = bool(sys.stderr and sys.stderr.isatty()) and os.environ.get("TERM") != "dumb"


@contextmanager
def progress(task: str, total: int) -> Iterator[Callable[[], None]]:
    """Gives a function to call as each of `total` steps ends, from any thread."""
    steps = iter(range(total + 1))

    def advance() -> None:
        if _is_shown and total and sys.stderr is sys.__stderr__:  # else a bar has the line
            _draw(task, f"{task} {next(steps, total)}/{total}")

    advance()
    try:
        yield advance
    finally:
        if task in _tasks:
            _draw(task, "")


def _draw(task: str, text: str) -> None:
    with _lock, suppress(OSError):
        _tasks[task] = text
        if not text:
            del _tasks[task]
        sys.stderr.write(f"\r\x1b[K{', '.join(_tasks.values())}")
        sys.stderr.flush()
