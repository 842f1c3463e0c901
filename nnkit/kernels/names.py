"""The backends' names."""

from nnkit.support.errors import UsageError
from nnkit.support.text import quote, series, suggestion

COMPILED_BACKENDS = ("cpu", "cl")  # those with a device, and with plans that the cache can keep
BACKENDS = (*COMPILED_BACKENDS, "ref")
_ALIASES = {"gpu": "cl", "cuda": "cl", "opencl": "cl", "numpy": "ref", "reference": "ref"}


def check_backend(backend: str) -> None:
    if backend not in BACKENDS:
        meant = _ALIASES.get(word := str(backend).lower(), word)
        hint = f"{suggestion(meant, BACKENDS)}choose {series(BACKENDS, 'or')}"
        raise UsageError.of("usage", f"there is no backend {quote(backend)}", hint)
