"""Notes: things that the user should know and that stop nothing. They go to the `nnkit` logger."""

import logging
from functools import cache

from nnkit.support.text import plain

LOGGER = logging.getLogger("nnkit")


def note(message: str) -> None:
    LOGGER.warning("%s", plain(message))


@cache
def note_once(message: str) -> None:
    note(message)
