"""Notes: things that the user should know and that stop nothing. They go to the `nnkit` logger."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TYPE_CHECKING

from nnkit.support.hints import current_caller, option
from nnkit.support.text import plain, series

if TYPE_CHECKING:
    from logging import Logger

_HELD: ContextVar[list[str] | None] = ContextVar("held", default=None)
_shown_by: list[Callable[[str], object]] = []


def show_with(show: Callable[[str], object]) -> None:
    """Let a program print the notes itself, and so spare the import of `logging`."""
    _shown_by[:] = [show]


def _logger() -> "Logger":
    import logging

    return logging.getLogger("nnkit")


def note(message: str) -> None:
    if (held := _HELD.get()) is not None:
        held.append(message)
        return
    for show in _shown_by:
        show(plain(message))
    if not _shown_by or ("logging" in sys.modules and _logger().hasHandlers()):
        _logger().warning("%s", plain(message))


@cache
def note_once(message: str) -> None:
    note(message)


def note_no_effect(reason: str, **given: object) -> None:
    """Tell the user that some options do nothing, and why. An option gets one such note.

    Each keyword is an option's, and its value says whether that option was given.
    """
    caller = current_caller()
    noted = caller.noted if caller else set()
    keywords = [name for name, is_set in given.items() if is_set and name not in noted]
    if names := [name for name in map(option, keywords) if name]:
        noted.update(keywords)
        note(f"no effect from {series(names)}: {reason}")


@contextmanager
def holding() -> Iterator[list[str]]:
    """Collect the notes instead of giving them."""
    held: list[str] = []
    token = _HELD.set(held)
    try:
        yield held
    finally:
        _HELD.reset(token)
