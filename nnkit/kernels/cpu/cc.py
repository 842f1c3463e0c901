"""Find a C compiler, and say how it is called. `libraries.py` builds with it."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from nnkit.support import disk_cache
from nnkit.support.fingerprint import Fingerprint, status_fingerprint
from nnkit.support.host import system
from nnkit.support.subprocesses import run_child

CODE_FLAGS = (
    "-O2",
    "-ftree-vectorize",
    "-ffp-contract=fast",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-fwrapv",
    "-fno-strict-aliasing",
    "-std=gnu11",
    "-pipe",
    "-w",
)

_ON_THE_PATH = (["cc"], ["gcc"], ["clang"], ["zig", "cc"])


class Compiler:
    """A gcc, a clang or a `zig cc`, set to build for this CPU."""

    def __init__(self, command: tuple[str, ...], macros: str) -> None:
        self.command = command  # with the flags for this CPU
        self.macros = macros  # all that it predefines: its version and the CPU's features
        self.identity = disk_cache.digest(macros, repr(self.build_lines(Path("x"))), sys.platform)

    def defines(self, macro: str) -> bool:
        return f"#define {macro} " in self.macros

    def build_lines(self, library: Path) -> list[list[str]]:
        """The commands that make a shared library. The first reads C source on standard input."""
        compile_line = [*self.command, *CODE_FLAGS, "-x", "c", "-"]
        return system.build_lines(compile_line, self.macros, library)

    def environment(self, scratch: Path) -> dict[str, str]:
        """The variables under which a build leaves its temporary files in `scratch`."""
        return {**os.environ, "TMPDIR": str(scratch), "ZIG_LOCAL_CACHE_DIR": str(scratch)}


def find_compiler() -> Compiler | None:
    """Find `$CC` if it is set, or else the first of cc, gcc, clang and zig.

    `$NNKIT_CFLAGS` adds flags.
    """
    return _find(os.environ.get("CC"), os.environ.get("NNKIT_CFLAGS", ""), os.environ.get("PATH"))


def _candidates(chosen: str | None) -> Iterator[list[str]]:
    if chosen:
        yield _words(chosen) or [""]
        return
    yield from _ON_THE_PATH
    from importlib.util import find_spec

    if (package := find_spec("ziglang")) and package.origin:  # from the `compiler` extra
        yield [str(Path(package.origin).with_name(f"zig{system.program_suffix}")), "cc"]


@cache
def _find(chosen: str | None, flags: str, path: str | None) -> Compiler | None:
    """The cache remembers each compiler, so that a warm run neither starts nor searches for it."""
    for command in _candidates(chosen):
        if not (files := _fingerprint_files(command, path)):
            continue
        key = disk_cache.digest(repr((command, flags, files)), system.processor_identity())
        if known := _read_cached(key):
            return known
        import shutil

        program = shutil.which(command[0], path=path)
        if program and (found := _probe([str(Path(program).absolute()), *command[1:]], flags)):
            with suppress(OSError):
                disk_cache.store(key, json.dumps([found.command, found.macros]).encode())
            return found
    return None


def _fingerprint_files(command: list[str], path: str | None) -> list[tuple[str, Fingerprint]]:
    """Fingerprint each file that any word may name: in `ccache gcc`, the second matters too."""
    folders, found = (os.defpath if path is None else path).split(os.pathsep), []
    for word in command:
        name = word.removesuffix(system.program_suffix) + system.program_suffix
        is_path = "/" in word or os.sep in word
        names = [word, name] if is_path else [f"{x or os.curdir}{os.sep}{name}" for x in folders]
        for file in map(Path, filter(os.path.exists, names)):
            with suppress(OSError):
                found.append((str(file.absolute()), status_fingerprint(file.stat())))
    return found


def _words(text: str) -> list[str]:
    if not text:
        return []
    try:
        return system.split_words(text)
    except ValueError:  # an open quote, which the compiler may complain of
        return text.split()


def _read_cached(key: str) -> Compiler | None:
    with suppress(OSError):
        if path := disk_cache.find(key):
            command, macros = json.loads(path.read_bytes())
            return Compiler(tuple(command), macros)
    return None


def _probe(start: list[str], flags: str) -> Compiler | None:
    """Ask a compiler for its macros, with the first flag for this CPU that it accepts."""
    for tuning in (*([flag] for flag in system.tuning_flags()), []):
        command = (*system.compiler_driver(start), *tuning, *_words(flags))
        try:
            done = run_child([*command, "-dM", "-E", "-x", "c", "-"])
        except OSError:
            break
        if done.returncode == 0 and ("__GNUC__" in done.stdout or "__clang__" in done.stdout):
            return Compiler(command, done.stdout)
    return None
