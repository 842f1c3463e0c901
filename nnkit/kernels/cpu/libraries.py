"""Build shared libraries from C source, through the disk cache."""

import ctypes
from contextlib import suppress
from pathlib import Path

from nnkit.kernels.cpu.cc import Compiler
from nnkit.support import disk_cache
from nnkit.support.errors import Unsupported
from nnkit.support.files import partial_path
from nnkit.support.hints import advise_value
from nnkit.support.host import system
from nnkit.support.subprocesses import run_child
from nnkit.support.text import quote


def library_key(compiler: Compiler, source: str) -> str:
    """What the cache calls the library."""
    return disk_cache.digest(source, compiler.identity)


def load_library(compiler: Compiler, source: str) -> ctypes.CDLL:
    """Load the library of this C source, which is built unless the cache has it."""
    key = library_key(compiler, source)
    try:
        library = cached_library(key)
        return library or system.load_library(disk_cache.store(key, _build(compiler, source)))
    except OSError as error:
        hint = "set NNKIT_CACHE_DIR to a writable folder from which programs may run"
        raise Unsupported.of("compiler", f"cannot load a compiled kernel: {error}", hint) from None


def cached_library(key: str) -> ctypes.CDLL | None:
    with suppress(OSError):  # another process may evict it at any moment
        if path := disk_cache.find(key):
            return system.load_library(path)
    return None


def _build(compiler: Compiler, source: str) -> bytes:
    import tempfile

    with partial_path(Path(tempfile.gettempdir())) as folder:
        folder.mkdir(0o700)
        library = folder / "kernel.so"
        for line in compiler.build_lines(library):
            done = run_child(line, source, env=compiler.environment(folder))
            if done.returncode:
                message = f"the C compiler {quote(compiler.command[0])} failed"
                hint = "set CC to a working gcc or clang"
                hint += advise_value("backend", "ref", ", or use {}")
                raise Unsupported.of("compiler", message, hint, done.stderr.splitlines()[:6])
            source = ""
        return library.read_bytes()
