"""Shell completion of options' values. Typer completes commands and flags, and the shell paths."""

from collections.abc import Callable

from nnkit.kernels.names import BACKENDS


def one_of(*choices: str) -> Callable[[str], list[str]]:
    """For an option's `autocompletion`. It goes on after a comma, as in `--backend cpu,cl`."""

    def complete(incomplete: str) -> list[str]:
        before, comma, _ = incomplete.rpartition(",")
        return [before + comma + choice for choice in choices]

    return complete


backends = one_of(*BACKENDS)
