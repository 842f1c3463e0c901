"""Regular expressions in RE2's syntax, which ONNX prescribes.

Python's own have other classes and escapes, and backtrack, so a model's pattern could run for ever.
"""

from nnkit.support.errors import RuleError
from nnkit.support.text import plain, quote


class Pattern:
    """A compiled pattern. Raises RuleError for one that RE2 refuses.

    With `longest`, a search prefers the longest alternative to the first.
    """

    def __init__(self, source: str, longest: bool = False) -> None:
        import re2  # only a model with such a pattern pays for the import

        options = re2.Options()
        options.log_errors, options.longest_match = False, longest
        try:
            self._compiled = re2.compile(_utf8(source), options)
        except re2.error as error:
            reason = plain(error.args[0].decode(errors="replace"))
            summary = "has a pattern that is not valid RE2"
            raise RuleError("attribute", summary, f"{quote(source)}: {reason}") from None

    def matches(self, text: str) -> bool:
        """Whether the pattern matches the whole text."""
        return self._compiled.fullmatch(_utf8(text)) is not None

    def search(self, text: str, start: int) -> tuple[int, int] | None:
        """The start and the end of the first match from a position on, in characters."""
        found = self._compiled.search(text, start)
        return found.span() if found else None


def _utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
