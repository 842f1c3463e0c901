"""Find the system's C compiler, and build shared libraries with it through the disk cache."""

import ctypes
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from nnkit.support import cache as disk_cache
from nnkit.support.errors import Unsupported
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


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]  # with the flags for this CPU
    macros: str  # all that it predefines, which names its version and the CPU's features

    def defines(self, macro: str) -> bool:
        return f"#define {macro} " in self.macros

    def load(self, source: str) -> ctypes.CDLL:
        key = disk_cache.digest(source, self.macros, *self.command, *_FLAGS, sys.platform)
        try:
            return ctypes.CDLL(
                str(disk_cache.find(key) or disk_cache.store(key, self._build(source)))
            )
        except OSError as error:
            hint = "set NNKIT_CACHE_DIR to a writable folder from which programs may run"
            raise Unsupported.of(
                "compiler", f"cannot load a compiled kernel: {error}", hint
            ) from None

    def _build(self, source: str) -> bytes:
        with tempfile.TemporaryDirectory(prefix="nnkit-") as folder:
            library = Path(folder, "kernel.so")
            line = [*self.command, *_FLAGS, "-x", "c", "-", "-o", str(library), "-lm", "-pthread"]
            done = subprocess.run(line, input=source, capture_output=True, text=True, check=False)
            if done.returncode:
                message = f"the C compiler {quote(self.command[0])} failed"
                hint = "set CC to a working gcc or clang, or use --backend ref"
                raise Unsupported.of("compiler", message, hint, done.stderr.splitlines()[:6])
            return library.read_bytes()


def find_compiler() -> Compiler | None:
    """`$CC` if that is set, else the first of cc, gcc and clang. `$NNKIT_CFLAGS` adds flags."""
    return _find(os.environ.get("CC"), os.environ.get("NNKIT_CFLAGS", ""), os.environ.get("PATH"))


@cache
def _find(chosen: str | None, flags: str, path: str | None) -> Compiler | None:
    for name, *own in [shlex.split(chosen) or [""]] if chosen else [["cc"], ["gcc"], ["clang"]]:
        if (program := shutil.which(name, path=path)) is None:
            continue
        for tuning in (*([flag] for flag in _FOR_THIS_CPU), []):
            command = (program, *own, *tuning, *shlex.split(flags))
            try:
                line = [*command, "-dM", "-E", "-x", "c", "-"]
                done = subprocess.run(line, input="", capture_output=True, text=True, check=False)
            except OSError:
                break
            if done.returncode == 0 and "__GNUC__" in done.stdout:
                return Compiler(command, done.stdout)
    return None
