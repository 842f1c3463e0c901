"""Everything that commands print. Colour is for terminals only, and no text is ever markup."""

import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

from nnkit.support.errors import Fault
from nnkit.support.log import show_with
from nnkit.support.text import plain, strict_json

JSON_VERSION = 1  # of the documents that --json prints; new fields do not change it
WIDEST_PADDED = 48  # a longer cell is never cut short, but the column does not widen for it

# A line's pieces, each with or without a style.
Piece = str | tuple[str, str]


def write(*pieces: Piece, to: TextIO | None = None) -> None:
    stream = to or sys.stdout
    parts = [(plain(p), "") if isinstance(p, str) else (plain(p[0]), p[1]) for p in pieces]
    if any(style for _, style in parts) and stream.isatty() and not os.environ.get("NO_COLOR"):
        from rich.console import Console
        from rich.text import Text

        Console(file=stream, soft_wrap=True, highlight=False).print(Text.assemble(*parts))
    else:
        stream.write("".join(text for text, _ in parts).rstrip() + "\n")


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
    """Aligned columns, a row to a line. `right` lists the columns to align that way.

    A `continued` table has shown its header already, which now only sets the columns' widths.
    """
    lines = [[plain(cell) for cell in row] for row in ([header] if header else []) + list(rows)]
    widths = [
        max((width for width in map(_width, column) if width <= WIDEST_PADDED), default=0)
        for column in zip(*lines, strict=True)
    ]
    for number, line in list(enumerate(lines))[continued:]:
        gaps = (" " * (width - _width(cell)) for cell, width in zip(line, widths, strict=True))
        cells = (
            g + c if i in right else c + g for i, (c, g) in enumerate(zip(line, gaps, strict=True))
        )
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
    """One of many documents, so on one line even for a terminal."""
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
    return "-" if value is None else f"{value:.5g}" if isinstance(value, float) else str(value)


def show_notes() -> None:
    show_with(lambda text: write(("note", "bold cyan"), f": {text}", to=sys.stderr))
