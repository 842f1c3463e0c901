"""Arrays in JSON: one document, or one value on each line."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from nnkit.data.npy import Value, unreadable
from nnkit.support.text import quote

_FORMS = 'write a whole value on each line, as `jq -c` does: [1, 2] or {"x": [1, 2]}'


def parse_json(text: str | bytes) -> Value:
    """Raises ValueError."""
    try:
        value = json.loads(text, object_pairs_hook=_without_twins)
    except RecursionError:
        raise ValueError("it nests too deeply") from None
    if value is None:
        raise ValueError("null is no array")
    return value


def _without_twins(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"it has the key {quote(key)} twice")
        found[key] = value
    return found


def read_json_lines(lines: Iterable[str], name: str) -> Iterator[tuple[int, Value]]:
    """Each value with the number of its line. It never reads ahead."""
    is_empty = True
    for number, line in enumerate(lines, 1):
        if line.isspace():
            continue
        try:
            value = parse_json(line)
        except ValueError as error:
            cause = str(error)
            if isinstance(error, json.JSONDecodeError):  # its own text counts lines from this one
                cause = f"{error.msg} at character {error.pos + 1}"
            raise unreadable(name, f"is not valid JSON on line {number}: {cause}", _FORMS) from None
        is_empty = False
        yield number, value
    if is_empty:
        raise unreadable(name, "is empty", "check the program that wrote it")


def stack_json_lines(lines: Iterable[str], name: str) -> Value:
    """The lines' values along a new first axis, and by name if they are objects."""
    (_, first), *others = read_json_lines(lines, name)
    keys = first.keys() if isinstance(first, dict) else None
    for number, value in others:
        if (value.keys() if isinstance(value, dict) else None) != keys:
            reason = f"has other keys on line {number} than on its first"
            raise unreadable(name, reason, "give every line the same keys")
    values = [first, *(value for _, value in others)]
    return values if keys is None else {key: [value[key] for value in values] for key in keys}
