"""Find a C compiler, and say how it is called. `libraries.py` builds with it."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import takewhile
from pathlib import Path

from nnkit.support import disk_cache
from nnkit.support.fingerprint import Fingerprint, status_fingerprint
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
LIBRARY_FLAGS = ("-fPIC", "-shared", "-lm", "-pthread")

_ON_THE_PATH = (["cc"], ["gcc"], ["clang"], ["zig", "cc"])
_FOR_THIS_CPU = ("-march=native", "-mcpu=native")
_VARYING = ("cpu mhz", "bogomips", "clock")  # in /proc/cpuinfo


class Compiler:
    """A gcc, a clang or a `zig cc`, set to build for this CPU."""

    def __init__(self, command: tuple[str, ...], macros: str) -> None:
        self.command = command  # with the flags for this CPU
        self.macros = macros  # all that it predefines: its version and the CPU's features
        self.identity = disk_cache.digest(macros, *self.build_line(Path()), sys.platform)

    def defines(self, macro: str) -> bool:
        return f"#define {macro} " in self.macros

    def build_line(self, library: Path) -> list[str]:
        """The command that makes a shared library of the C source on its standard input."""
        return [*self.command, *CODE_FLAGS, "-x", "c", "-", "-o", str(library), *LIBRARY_FLAGS]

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
        program = "zig.exe" if sys.platform == "win32" else "zig"
        yield [str(Path(package.origin).with_name(program)), "cc"]


@cache
def _find(chosen: str | None, flags: str, path: str | None) -> Compiler | None:
    """The cache remembers each compiler, so that a warm run neither starts nor searches for it."""
    for command in _candidates(chosen):
        if not (files := _fingerprint_files(command, path)):
            continue
        key = disk_cache.digest(repr((command, flags, files)), _processor())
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
        names = [word] if os.sep in word else [f"{x or os.curdir}{os.sep}{word}" for x in folders]
        for file in map(Path, filter(os.path.exists, names)):
            with suppress(OSError):
                found.append((str(file.absolute()), status_fingerprint(file.stat())))
    return found


def _words(text: str) -> list[str]:
    if not text:
        return []
    import shlex

    try:
        return shlex.split(text)
    except ValueError:  # an open quote, which the compiler may complain of
        return text.split()


def _processor() -> str:
    """The first CPU's model and features. Else the host's name, as a cache may be shared."""
    with suppress(OSError), Path("/proc/cpuinfo").open(errors="replace") as lines:
        kept = [
            line for line in takewhile(str.strip, lines) if not line.lower().startswith(_VARYING)
        ]
        if any(line.startswith(("flags", "Features")) for line in kept):
            return "".join(kept)
    import platform

    return repr(platform.uname()[:5])


def _read_cached(key: str) -> Compiler | None:
    with suppress(OSError):
        if path := disk_cache.find(key):
            command, macros = json.loads(path.read_bytes())
            return Compiler(tuple(command), macros)
    return None


def _probe(start: list[str], flags: str) -> Compiler | None:
    """Ask a compiler for its macros, with the first flag for this CPU that it accepts."""
    for tuning in (*([flag] for flag in _FOR_THIS_CPU), []):
        command = (*start, *tuning, *_words(flags))
        try:
            done = run_child([*command, "-dM", "-E", "-x", "c", "-"])
        except OSError:
            break
        if done.returncode == 0 and "__GNUC__" in done.stdout:
            return Compiler(command, done.stdout)
    return None
