"""Find the system's C compiler, and build shared libraries with it through the disk cache."""

import ctypes
import json
import os
import sys
from contextlib import suppress
from functools import cache
from itertools import takewhile
from pathlib import Path

from nnkit.support import disk_cache
from nnkit.support.errors import Unsupported
from nnkit.support.files import partial_path
from nnkit.support.fingerprint import Fingerprint, status_fingerprint
from nnkit.support.hints import advise_value
from nnkit.support.subprocesses import run_child
from nnkit.support.text import quote

_FLAGS = [
    "-O2",
    "-ftree-vectorize",
    "-ffp-contract=fast",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-fwrapv",
]
_FLAGS += ["-fno-strict-aliasing", "-std=gnu11", "-fPIC", "-shared", "-pipe", "-w"]
_FOR_THIS_CPU = ("-march=native", "-mcpu=native")
_VARYING = ("cpu mhz", "bogomips", "clock")  # in /proc/cpuinfo


class Compiler:
    """A gcc or a clang, set to build for this CPU."""

    def __init__(self, command: tuple[str, ...], macros: str) -> None:
        self.command = command  # with the flags for this CPU
        self.macros = macros  # all that it predefines: its version and the CPU's features
        self.identity = disk_cache.digest(macros, *command, *_FLAGS, sys.platform)

    def defines(self, macro: str) -> bool:
        return f"#define {macro} " in self.macros

    def key(self, source: str) -> str:
        """What the cache calls the library."""
        return disk_cache.digest(source, self.identity)

    def load(self, source: str) -> ctypes.CDLL:
        """Load the library of this C source, which is built unless the cache has it."""
        key = self.key(source)
        try:
            library = cached_library(key)
            return library or ctypes.CDLL(str(disk_cache.store(key, self._build(source))))
        except OSError as error:
            hint = "set NNKIT_CACHE_DIR to a writable folder from which programs may run"
            raise Unsupported.of(
                "compiler", f"cannot load a compiled kernel: {error}", hint
            ) from None

    def _build(self, source: str) -> bytes:
        import tempfile

        with partial_path(Path(tempfile.gettempdir())) as folder:
            folder.mkdir(0o700)
            library = folder / "kernel.so"
            line = [*self.command, *_FLAGS, "-x", "c", "-", "-o", str(library), "-lm", "-pthread"]
            done = run_child(line, source, env={**os.environ, "TMPDIR": str(folder)})
            if done.returncode:
                message = f"the C compiler {quote(self.command[0])} failed"
                hint = "set CC to a working gcc or clang"
                hint += advise_value("backend", "ref", ", or use {}")
                raise Unsupported.of("compiler", message, hint, done.stderr.splitlines()[:6])
            return library.read_bytes()


def cached_library(key: str) -> ctypes.CDLL | None:
    with suppress(OSError):  # another process may evict it at any moment
        if path := disk_cache.find(key):
            return ctypes.CDLL(str(path))
    return None


def find_compiler() -> Compiler | None:
    """Find `$CC` if it is set, or the first of cc, gcc and clang. `$NNKIT_CFLAGS` adds flags."""
    return _find(os.environ.get("CC"), os.environ.get("NNKIT_CFLAGS", ""), os.environ.get("PATH"))


@cache
def _find(chosen: str | None, flags: str, path: str | None) -> Compiler | None:
    """The cache remembers each compiler, so that a warm run neither starts nor searches for it."""
    commands = [_words(chosen) or [""]] if chosen else [["cc"], ["gcc"], ["clang"]]
    for command in commands:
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
