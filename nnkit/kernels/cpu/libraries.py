"""Build shared libraries from C source, and keep them in the disk cache.

A kernel goes by the digest of its source. Its entry in the cache holds the key of a library, which
has the kernel among others that were built at the same time.
"""

import ctypes
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nnkit.kernels.cpu.cc import Compiler, no_compiler, run_compiler, scratch_folder
from nnkit.support import disk_cache
from nnkit.support.errors import Unsupported
from nnkit.support.hints import advise_value
from nnkit.support.host import system
from nnkit.support.text import quote

# Nothing is ever unloaded.
_libraries: dict[str, ctypes.CDLL] = {}  # by key
_addresses: dict[tuple[str, str], int] = {}  # by the kernel's digest and the compiler's identity


def load_library(compiler: Compiler, source: str) -> ctypes.CDLL:
    """Load the library of this C source, which is built unless the cache has it."""
    for identity in compiler.identities:
        if library := _cached_library(disk_cache.digest(source, identity)):
            return library
    return _build(compiler, source, disk_cache.digest(source, compiler.identity))


def find_kernel(compiler: Compiler, digest: str) -> int | None:
    """The address of a kernel, if this process or the cache has it."""
    if address := _addresses.get((digest, compiler.identity)):
        return address
    for identity in compiler.identities:
        for _, key in disk_cache.find_all(_kernel_key(digest, identity)):
            if library := _cached_library(key.decode()):
                return _add_kernel(compiler, digest, library)
    return None


def build_kernel_library(compiler: Compiler, source: str, digests: Iterable[str]) -> None:
    """Build a unit with the kernels of these digests, so that `find_kernel` finds them."""
    key = disk_cache.digest(source, compiler.identity)
    library = _build(compiler, source, key)
    for digest in digests:
        disk_cache.store(_kernel_key(digest, compiler.identity), key.encode())
        _add_kernel(compiler, digest, library)


def preprocess(compiler: Compiler, source: str) -> str:
    with _building() as folder:
        return _run(compiler, compiler.preprocess_line(), source, folder)


def _kernel_key(digest: str, identity: str) -> str:
    return disk_cache.digest("kernel", digest, identity)


def _add_kernel(compiler: Compiler, digest: str, library: ctypes.CDLL) -> int:
    address = ctypes.cast(library[f"entry_{digest}"], ctypes.c_void_p).value or 0
    _addresses[digest, compiler.identity] = address
    return address


def _cached_library(key: str) -> ctypes.CDLL | None:
    with suppress(OSError):  # another process may evict it at any moment
        if key not in _libraries and (path := disk_cache.find(key)):
            _libraries[key] = system.load_library(path)
    return _libraries.get(key)


def _build(compiler: Compiler, source: str, key: str) -> ctypes.CDLL:
    with _building() as folder:
        library = folder / "kernel.so"
        for step, line in enumerate(compiler.build_lines(library)):
            _run(compiler, line, "" if step else source, folder)
        _libraries[key] = system.load_library(disk_cache.store(key, library.read_bytes()))
    return _libraries[key]


@contextmanager
def _building() -> Iterator[Path]:
    """Gives a scratch folder, and reports what the system refuses meanwhile."""
    try:
        with scratch_folder() as folder:
            yield folder
    except OSError as error:
        hint = "set NNKIT_CACHE_DIR to a writable folder from which programs may run"
        raise Unsupported.of("compiler", f"cannot load a compiled kernel: {error}", hint) from None


def _run(compiler: Compiler, line: list[str], source: str, scratch: Path) -> str:
    """Give the source to the compiler, and return what that prints."""
    if not compiler.is_installed:
        raise no_compiler()
    done = run_compiler(line, source, scratch)
    if done.returncode:
        message = f"the C compiler {quote(compiler.command[0])} failed"
        hint = "set CC to a working gcc or clang"
        hint += advise_value("backend", "ref", ", or use {}")
        raise Unsupported.of("compiler", message, hint, done.stderr.splitlines()[:6])
    return done.stdout
