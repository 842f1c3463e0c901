"""The warnings that a caller may ask `validate` to pass over."""

from collections.abc import Iterable

from nnkit.support.errors import UsageError
from nnkit.support.hints import option
from nnkit.support.text import quote, series, suggestion

WARNING_CODES = (
    "attribute",
    "dead-operator",
    "fallback",
    "memory",
    "missing-opset",
    "non-finite",
    "odd-quantization",
    "order",
    "runtimes-disagree",
    "stale-declaration",
    "symbol-conflict",
    "unsupported",
    "unused-input",
)


def ignored_codes(ignore: str | Iterable[str]) -> frozenset[str]:
    """Read the codes, which commas may join. Raises UsageError for one that no warning has.

    An error cannot be ignored: every other command would still refuse the model, and the checks
    that follow an error are incomplete.
    """
    texts = [ignore] if isinstance(ignore, str) else ignore
    codes = [code.strip() for text in texts for code in str(text).split(",")]
    for code in codes:
        if code not in WARNING_CODES:
            message = f"{option('ignore')} takes the code of a warning, and {quote(code)} is none"
            listed = series(WARNING_CODES, most=len(WARNING_CODES))
            hint = (
                f"{suggestion(code, WARNING_CODES)}errors always count; the warnings are {listed}"
            )
            raise UsageError.of("usage", message, hint)
    return frozenset(codes)
