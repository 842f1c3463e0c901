"""Show text from a model or a user without letting it act on a terminal."""

import math
from collections.abc import Iterable
from typing import Any

LONGEST_QUOTED = 4096  # characters


def plain(text: str) -> str:
    """The text with control characters, line breaks included, written as escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def quote(text: object) -> str:
    """The text in quotes, safe to print, and cut short if it is very long."""
    full = str(text)
    rest = "..." if len(full) > LONGEST_QUOTED else ""
    return f'"{plain(full[:LONGEST_QUOTED])}"{rest}'


def listing(items: Iterable[object]) -> str:
    """`[1,2,3]`: how shapes and other short lists are written in messages."""
    return f"[{plain(','.join(map(str, items)))}]"


def series(items: Iterable[str], last: str = "and", most: int = 12) -> str:
    """`a, b and c`, cut short after `most` items."""
    words = list(items)
    if len(words) > most:
        words[most:] = [f"{len(words) - most} more"]
    return f"{', '.join(words[:-1])} {last} {words[-1]}" if len(words) > 1 else "".join(words)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def byte_size(size: float) -> str:
    for unit in ("bytes", "KB", "MB", "GB"):
        if size < 1000:
            return count(round(size), "byte") if unit == "bytes" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"


def suggestion(word: str, known: Iterable[str]) -> str:
    """`did you mean "x"? ` for the nearest known name, or nothing."""
    from difflib import get_close_matches

    nearest = get_close_matches(word, list(known), n=1) if len(word) <= LONGEST_QUOTED else []
    return f"did you mean {quote(nearest[0])}? " if nearest else ""


def describe_exception(error: BaseException) -> tuple[str, str]:
    """For one from the user's code: its type and text, and the user's line, if that is known."""
    import traceback

    frames = traceback.extract_tb(error.__traceback__)[1:]  # the first is the one that caught it
    own = [frame for frame in frames if frame.filename == frames[0].filename]
    place = f"at line {own[-1].lineno} of {quote(own[-1].filename)}" if own else ""
    text = f": {error}" if str(error) else ""
    return f"{type(error).__name__}{text}"[:LONGEST_QUOTED], place


def json_value(value: Any) -> Any:
    """A result as JSON's values. A dataclass gives its fields, unless it has its own `as_json`."""
    if isinstance(value, dict):
        return {key: json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_value(item) for item in value]
    if hasattr(value, "as_json"):
        return value.as_json()
    return json_value(vars(value)) if hasattr(value, "__dataclass_fields__") else value


def strict_json(value: Any) -> Any:
    """JSON has no NaN and no infinities, so those are the strings "nan", "inf" and "-inf"."""
    if isinstance(value, dict):
        return {key: strict_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict_json(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
