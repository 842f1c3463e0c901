"""Everything that commands print. Colour is for terminals only, and no text is ever markup."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, TextIO

from nnkit.commands.signals import BEFORE_STOPPING
from nnkit.support.errors import Fault
from nnkit.support.log import show_with
from nnkit.support.text import plain, strict_json

JSON_VERSION = 1  # of the documents that --json prints; new fields do not change it
WIDEST_PADDED = 48  # a longer cell is never cut short, but the column does not widen for it

# A line's pieces, each with or without a style.
Piece = str | tuple[str, str]


def write(*pieces: Piece, to: TextIO | None = None) -> None:
    """Print one line, by default on standard output. Only a terminal gets the styles."""
    stream = to or sys.stdout
    parts = [(plain(p), "") if isinstance(p, str) else (plain(p[0]), p[1]) for p in pieces]
    if any(style for _, style in parts) and _takes_colour(stream):
        from rich.style import Style  # a Console would take five times as long to import

        parts = [(Style.parse(style).render(text), style) for text, style in parts]
    stream.write("".join(text for text, _ in parts).rstrip() + "\n")


def _takes_colour(stream: TextIO) -> bool:
    is_dumb = os.environ.get("TERM", "").lower() in ("dumb", "unknown")
    return stream.isatty() and not (is_dumb or os.environ.get("NO_COLOR"))


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def table(
    rows: Iterable[Sequence[str]],
    header: Sequence[str] = (),
    right: Sequence[int] = (),
    *,
    to: TextIO | None = None,
    continued: bool = False,
) -> None:
    """Print aligned columns, a row to a line. `right` lists the columns to align that way.

    A `continued` table has shown its header already, which now only sets the columns' widths.
    """
    lines = [[plain(cell) for cell in row] for row in ([header] if header else []) + list(rows)]
    widths = [
        max((width for width in map(_width, column) if width <= WIDEST_PADDED), default=0)
        for column in zip(*lines, strict=True)
    ]
    for number, line in enumerate(lines):
        if continued and number == 0:
            continue
        cells = []
        for column, (cell, width) in enumerate(zip(line, widths, strict=True)):
            gap = " " * (width - _width(cell))
            cells.append(gap + cell if column in right else cell + gap)
        write(("  ".join(cells).rstrip(), "bold" if header and not number else ""), to=to)


def show_fault(fault: Fault, to: TextIO | None = None) -> None:
    first, *others = str(fault).split("\n")
    label, colon, message = first.partition(":")
    write(
        (label, "bold red" if fault.severity == "error" else "bold yellow"), colon + message, to=to
    )
    for line in others:
        write(line, to=to)


def write_json(ok: bool, **fields: Any) -> None:
    _write_document(ok, fields, indent=2 if sys.stdout.isatty() else None)


def write_json_line(ok: bool, **fields: Any) -> None:
    """Print one of many documents, on one line even for a terminal."""
    _write_document(ok, fields, indent=None)


def _write_document(ok: bool, fields: dict[str, Any], indent: int | None) -> None:
    import json

    document = {"version": JSON_VERSION, "ok": ok, **fields}
    try:
        text = json.dumps(document, indent=indent, allow_nan=False, default=str)
    except ValueError:
        text = json.dumps(strict_json(document), indent=indent, allow_nan=False, default=str)
    sys.stdout.write(text + "\n")


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.5g}" if isinstance(value, float) else str(value)


def show_notes() -> None:
    show_with(lambda text: write(("note", "bold cyan"), f": {text}", to=sys.stderr))


@contextmanager
def progress_bar(label: str, wanted: bool = True) -> Iterator[Callable[[int, int], None]]:
    """Show a bar on standard error if that is a terminal. Yields `advance(done, total)`.

    The bar appears with the first step and leaves no trace. Notes and errors pass above it.
    """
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
            BEFORE_STOPPING.append(_erase_bar)
            stack.callback(BEFORE_STOPPING.remove, _erase_bar)
            stack.enter_context(bar).add_task(label, total=total)
        bar.update(bar.task_ids[0], completed=done, total=total)

    with ExitStack() as stack:
        yield advance


def _erase_bar() -> None:
    """Clear the line and show the cursor again, without the locks that rich may be holding."""
    os.write(2, b"\r\x1b[2K\x1b[?25h")
