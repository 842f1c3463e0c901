"""A progress bar on standard error, if that is a terminal."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from nnkit.commands.signals import BEFORE_STOPPING

# Takes the steps done, and how many there are.
Advance = Callable[[int, int], None]


@contextmanager
def progress_bar(label: str, wanted: bool = True) -> Iterator[Advance]:
    """It appears with the first step and leaves no trace. Notes and errors pass above it."""
    if not (wanted and sys.stderr.isatty()) or os.environ.get("TERM") == "dumb":
        yield lambda done, total: None
        return
    from rich import progress
    from rich.console import Console

    columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn()
    console = Console(stderr=True, soft_wrap=True)
    bar = progress.Progress(label, *columns, console=console, transient=True, redirect_stdout=False)

    def advance(done: int, total: int) -> None:
        if not bar.tasks:
            BEFORE_STOPPING.append(_erase)
            stack.callback(BEFORE_STOPPING.remove, _erase)
            stack.enter_context(bar).add_task(label, total=total)
        bar.update(bar.task_ids[0], completed=done, total=total)

    with ExitStack() as stack:
        yield advance


def _erase() -> None:
    """Clears the line and shows the cursor again, without the locks that rich may be holding."""
    os.write(2, b"\r\x1b[2K\x1b[?25h")
