"""Find a C compiler, and say how it is called. `libraries.py` builds with it."""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from nnkit.support import disk_cache
from nnkit.support.errors import NoCompiler
from nnkit.support.files import partial_path
from nnkit.support.fingerprint import Fingerprint, status_fingerprint
from nnkit.support.host import system
from nnkit.support.subprocesses import run_child

if TYPE_CHECKING:
    from subprocess import CompletedProcess

CODE_FLAGS = (
    "-O2",
    "-ftree-vectorize",
    "-ffp-contract=fast",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-fwrapv",
    "-fno-strict-aliasing",
    "-falign-functions=64",  # so that a kernel is as fast whichever others share its library
    "-std=gnu11",
    "-pipe",
    "-w",
)

COMPILER_HINT = "install gcc or clang, or nnkit's `compiler` extra, or: pip install ziglang"

# Passes of gcc's -O2 that take time and make no kernel faster on x86. Not among them are gcse,
# without which attention spills its pointers, and thread-jumps, which int8 epilogues need.
_IDLE_PASSES = ["tree-vrp", "tree-pre", "tree-fre", "tree-dse", "tree-bit-ccp", "tree-tail-merge"]
_IDLE_PASSES += ["code-hoisting", "crossjumping", "store-merging", "lra-remat"]
_IDLE_PASSES += ["ipa-icf", "ipa-sra", "ipa-cp", "optimize-strlen"]

# By default zig adds debugging information and frame pointers, and spends seconds on building a
# run-time library that no kernel calls.
_ZIG_FLAGS = ("-g0", "-fomit-frame-pointer", "-rtlib=none")

_ON_THE_PATH = (["cc"], ["gcc"], ["clang"], ["zig", "cc"])


class Vectors(NamedTuple):
    """All that a plan depends on, of the code that a compiler makes. See `DeviceTraits`."""

    lanes: int
    registers: int
    dot_input: str | None
    byte_pairs: bool = False


class Compiler:
    """A gcc, a clang or a `zig cc`, set to build for this CPU."""

    is_installed = True

    def __init__(self, command: tuple[str, ...], macros: str) -> None:
        self.command = command  # with the flags for this CPU
        self.macros = macros  # all that it predefines: its version and the CPU's features
        self.identity = disk_cache.digest(macros, repr(self.build_lines(Path("x"))), sys.platform)
        self.identities = [self.identity]  # of the compilers whose cached code is used

    def defines(self, macro: str) -> bool:
        return f"#define {macro} " in self.macros

    @property
    def vectors(self) -> Vectors:
        has = self.defines
        if has("__aarch64__"):
            return Vectors(4, 32, "int8" if has("__ARM_FEATURE_DOTPROD") else None)
        is_wide = has("__AVX512BW__") and has("__AVX512VL__")
        has_vnni = (is_wide and has("__AVX512VNNI__")) or has("__AVXVNNI__")
        lanes = 16 if is_wide else 8 if has("__AVX__") else 4
        dot_input = "uint8" if has_vnni else "int16"
        return Vectors(lanes, 32 if is_wide else 16, dot_input, has("__AVX2__") and not has_vnni)

    def preprocess_line(self) -> list[str]:
        """The command that prints the C source on its standard input with its macros expanded."""
        return [*self.command, *CODE_FLAGS, "-E", "-P", "-x", "c", "-"]

    def build_lines(self, library: Path) -> list[list[str]]:
        """The commands that make a shared library. The first reads C source on standard input."""
        compile_line = [*self.command, *CODE_FLAGS, *self._own_flags(), "-x", "c", "-"]
        return system.build_lines(compile_line, self.macros, library)

    def _own_flags(self) -> Sequence[str]:
        if any((Path(x).stem, y) == ("zig", "cc") for x, y in pairwise(self.command)):
            return _ZIG_FLAGS
        if self.defines("__x86_64__") and not self.defines("__clang__"):
            return [f"-fno-{name}" for name in _IDLE_PASSES]
        return ()


class RemovedCompiler(Compiler):
    """Stands for the compilers that were once found. What they built serves from the cache."""

    is_installed = False

    def __init__(self, latest: Compiler, *others: Compiler) -> None:
        super().__init__(latest.command, latest.macros)
        self.identities += [x.identity for x in others if x.vectors == self.vectors]


def no_compiler() -> NoCompiler:
    return NoCompiler.of("compiler", "there is no C compiler", COMPILER_HINT)


def run_compiler(line: Sequence[str], source: str, scratch: Path) -> CompletedProcess[str]:
    """Run a compiler on this source, so that it leaves its temporary files in `scratch`."""
    variables = ("TMPDIR", "ZIG_LOCAL_CACHE_DIR", "ZIG_GLOBAL_CACHE_DIR")
    return run_child(line, source, env={**os.environ, **dict.fromkeys(variables, str(scratch))})


@contextmanager
def scratch_folder() -> Iterator[Path]:
    import tempfile

    with partial_path(Path(tempfile.gettempdir())) as folder:
        folder.mkdir(0o700)
        yield folder


def find_compiler() -> Compiler | None:
    """Find `$CC` if it is set, or else the first of cc, gcc, clang and zig.

    `$NNKIT_CFLAGS` adds flags. Without a compiler, the result is a `RemovedCompiler` if the cache
    remembers any.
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
    key = disk_cache.digest("compilers", flags, system.processor_identity(), sys.platform)
    known = _read_known(key)
    for command in _candidates(chosen):
        if not (files := _fingerprint_files(command, path)):
            continue
        if (search := disk_cache.digest(repr((command, files)))) in known:
            return known[search]
        import shutil

        program = shutil.which(command[0], path=path)
        if program and (found := _probe([str(Path(program).absolute()), *command[1:]], flags)):
            with suppress(OSError):
                record = time.time(), search, found.command, found.macros
                disk_cache.store(key, json.dumps(record).encode())
            return found
    return RemovedCompiler(*reversed(known.values())) if known else None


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


def _read_known(key: str) -> dict[str, Compiler]:
    """The compilers that were found before, the earliest first, by a digest of their search."""
    records = sorted(json.loads(data) for _, data in disk_cache.find_all(key))
    return {search: Compiler(tuple(command), macros) for _, search, command, macros in records}


def _probe(start: list[str], flags: str) -> Compiler | None:
    """Ask a compiler for its macros, with the first flag for this CPU that it accepts."""
    for tuning in (*([flag] for flag in system.tuning_flags()), []):
        command = (*system.compiler_driver(start), *tuning, *_words(flags))
        try:
            with scratch_folder() as folder:
                done = run_compiler([*command, "-dM", "-E", "-x", "c", "-"], "", folder)
        except OSError:
            break
        if done.returncode == 0 and ("__GNUC__" in done.stdout or "__clang__" in done.stdout):
            return Compiler(command, done.stdout)
    return None
