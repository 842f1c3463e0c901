"""Where the program starts. A plain `run` goes straight to its work: typer is slow to load."""

import atexit
import gc
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

from nnkit.commands import terminal
from nnkit.commands.errors import as_program
from nnkit.support.hints import called_by
from nnkit.support.progress import show_progress

# The options that scripts commonly give, and their keywords. Any other sends the line to typer.
_TEXTS = {"-o": "output", "--output": "output", "--backend": "backend", "--labels": "labels"}
_TEXTS |= {"--signature": "signature", "--mean": "mean", "--std": "std"}
_COUNTS = {"--threads": "threads", "--top": "top"}
_FLAGS = {"--json": "as_json", "--no-fallback": "no_fallback", "--lenient": "lenient"}
_FLAGS |= {"--dequantize": "dequantize", "--random": "random"}
_FLAGS |= {"--signature-names": "signature_names"}
_LISTS = {"-i": "inputs", "--input": "inputs", "--expect": "expect", "--shape": "shape"}
# The command's other options, which a message may advise.
_OTHERS = ["--tensor", "--atol", "--rtol", "--each", "--shard", "--pixel-range", "--bgr", "--seed"]
_OTHERS += ["--allow-padding", "--device", "--debug"]
RUN_FLAGS = [x for x in (*_TEXTS, *_COUNTS, *_FLAGS, *_LISTS, *_OTHERS) if x.startswith("--")]


def plain_run(arguments: Sequence[str]) -> dict[str, Any] | None:
    """The keywords for `running.run`, if this is a `run` line that holds nothing unusual."""
    words, positional, found = iter(arguments), list[str](), dict[str, Any]()
    if next(words, None) != "run":
        return None
    for word in words:
        if not _is_option(word):
            positional.append(word)
        elif word in _FLAGS:
            found[_FLAGS[word]] = True
        elif _is_option(value := next(words, "--")):
            return None
        elif word in _TEXTS and _TEXTS[word] not in found:
            found[_TEXTS[word]] = value
        elif word in _LISTS:
            found.setdefault(_LISTS[word], []).append(value)
        elif word in _COUNTS and _COUNTS[word] not in found and _is_count(value):
            found[_COUNTS[word]] = int(value)
        else:
            return None
    if not positional:
        return None
    inputs = [*positional[1:], *found.get("inputs", ())]
    return {**found, "model_path": positional[0], "inputs": inputs}


def _is_option(word: str) -> bool:
    return word.startswith("-") and word != "-"


def _is_count(word: str) -> bool:
    return word.isascii() and word.isdigit() and len(word) < 10 and int(word) > 0


def _run(keywords: dict[str, Any], arguments: Sequence[str]) -> int:
    # NumPy's BLAS starts its threads as it loads, and they spin on the cores that the kernels need.
    spares_blas = keywords.get("backend") != "ref" and "OPENBLAS_NUM_THREADS" not in os.environ
    if spares_blas:
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
    gc.disable()  # imports make no garbage
    from nnkit.commands.run.main import run

    gc.freeze()
    gc.enable()
    if spares_blas:
        del os.environ["OPENBLAS_NUM_THREADS"]
    with called_by(terminal.command_line(RUN_FLAGS, set(RUN_FLAGS).intersection(arguments))):
        return run(**keywords)


def _parse_and_run(arguments: Sequence[str]) -> int:
    from nnkit.commands.app import invoke

    return invoke(arguments)


def _end(codes: list[int]) -> None:
    """Spare the time that Python takes to dismantle itself. It runs after other exit handlers."""
    if codes:
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError, AttributeError):
                stream.flush()
        os._exit(codes[0])


def main() -> NoReturn:
    arguments, codes = sys.argv[1:], list[int]()
    show_progress()
    if (keywords := plain_run(arguments)) is None:
        as_program(partial(_parse_and_run, arguments), arguments)
    if keywords.get("backend", "cpu") == "cpu":  # an OpenCL driver may have work to finish
        atexit.register(_end, codes)
    try:
        as_program(partial(_run, keywords, arguments), arguments)
    except SystemExit as ending:
        codes += [ending.code] if isinstance(ending.code, int) else []
        raise
