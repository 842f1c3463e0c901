"""Where the program starts. It spares each command the start-up and exit work that it can."""

import atexit
import gc
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import NoReturn

from nnkit.commands.errors import guarded
from nnkit.commands.parser import parse
from nnkit.commands.signals import stop_on_signals
from nnkit.commands.stdio import prepare_standard_streams
from nnkit.support.progress import show_progress

# These modules only attach docstrings. Should NumPy rename them, it simply imports them again.
_NUMPY_DOCSTRINGS = ("numpy._core._add_newdocs", "numpy._core._add_newdocs_scalars")


def main() -> NoReturn:
    arguments, exit_codes = sys.argv[1:], list[int]()
    atexit.register(_exit_at_once, exit_codes)  # the first to be registered runs last
    prepare_standard_streams()
    show_progress()
    stop_on_signals()
    exit_codes.append(guarded(partial(_run, arguments), arguments))
    sys.exit(exit_codes[0])


def _run(arguments: Sequence[str]) -> int:
    gc.disable()  # imports make many objects and no garbage
    if (line := parse(arguments)) is None:
        from nnkit.commands.app import invoke

        gc.enable()
        return invoke(arguments)
    name = line.command.name
    only_reads = name in ("inspect", "validate")
    if only_reads or (name == "run" and line.values["backend"] != "ref"):
        _import_numpy_lightly()
    if name == "run":  # its imports too come before the collector starts
        import_module("nnkit.runtime.session")
        import_module("nnkit.commands.run.inference")
    if not only_reads:  # those two build a large graph and little garbage
        gc.freeze()
        gc.enable()
    return line.command.run(line.values, line.given)


def _import_numpy_lightly() -> None:
    """Import NumPy without its docstrings, and without threads for its BLAS.

    The docstrings take a tenth of its import. The threads start as it loads, and spin on cores that
    have other work.
    """
    for name in _NUMPY_DOCSTRINGS:
        sys.modules.setdefault(name, ModuleType(name))
    if "OPENBLAS_NUM_THREADS" not in os.environ:
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        import_module("numpy")
        del os.environ["OPENBLAS_NUM_THREADS"]


def _exit_at_once(exit_codes: list[int]) -> None:
    """Skip the interpreter's teardown, unless an OpenCL driver may have work to finish."""
    if exit_codes and "pyopencl" not in sys.modules:
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError, AttributeError):
                stream.flush()
        os._exit(exit_codes[0])
