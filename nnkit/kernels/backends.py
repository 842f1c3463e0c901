"""The backends' names."""

from nnkit.support.errors import UsageError
from nnkit.support.text import quote, series, suggestion

BACKENDS = ("cpu", "cl", "ref")


def check_backend(backend: str) -> None:
    if backend not in BACKENDS:
        hint = f"{suggestion(str(backend), BACKENDS)}choose {series(BACKENDS, 'or')}"
        raise UsageError.of("usage", f"there is no backend {quote(backend)}", hint)
