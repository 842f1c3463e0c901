"""What Linux, macOS and other Unix systems share."""

from __future__ import annotations

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from nnkit.support.host.base import FileMode, System

if TYPE_CHECKING:
    from ctypes import CDLL
    from multiprocessing.connection import Connection
    from subprocess import Popen

assert sys.platform != "win32"

NO_LIMIT = 1 << 62  # bytes


class Posix(System):
    stop_signals = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    cannot_run = (126, 127)
    staging_mode = 0o700
    locks_mapped_files = False
    program_suffix = ""
    threads_header = Path(__file__).with_name("posix_threads.h")
    rusage_unit = 1024  # bytes

    def processor_name(self) -> str:
        return os.uname().machine

    def installed_memory(self) -> int:
        with suppress(ValueError, OSError):
            return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        return NO_LIMIT

    def memory_limits(self) -> list[int]:
        import resource

        limits = (resource.getrlimit(x)[0] for x in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
        return [limit for limit in limits if limit > 0]

    def peak_memory(self) -> int:
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * self.rusage_unit

    def open_shared(self, path: Path, mode: FileMode = "rb") -> BinaryIO:
        return path.open(mode)

    def change_time(self, descriptor: int) -> int:
        return os.fstat(descriptor).st_ctime_ns

    def replace(self, new: Path, place: Path) -> None:
        new.replace(place)

    def unlink(self, path: Path) -> None:
        path.unlink()

    def prepare_streams(self) -> None:
        """They are ready as they are."""

    def is_terminal(self, descriptor: int) -> bool:
        return os.isatty(descriptor)

    def open_device(self, path: Path) -> int:
        return os.open(path, os.O_WRONLY | os.O_NOCTTY | os.O_NONBLOCK)

    def takes_bytes(self, descriptor: int) -> bool:
        return True

    def signal_pipe(self) -> tuple[int, int]:
        reader, writer = os.pipe()
        os.set_blocking(writer, False)
        return reader, writer

    def after_fork(self, in_child: Callable[[], object]) -> None:
        os.register_at_fork(after_in_child=in_child)

    def start_group(
        self, line: str | Sequence[str], inherited: Sequence[int] = (), **options: Any
    ) -> Popen[Any]:
        from subprocess import Popen

        return Popen(line, pass_fds=inherited, process_group=0, **options)

    def kill_group(self, child: Popen[Any]) -> None:
        with suppress(OSError):
            os.killpg(child.pid, signal.SIGKILL)

    @contextmanager
    def paused(self, child: Popen[Any]) -> Iterator[None]:
        child.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            child.send_signal(signal.SIGCONT)

    def inherited_connection(self, number: int) -> Connection[Any, Any]:
        from multiprocessing.connection import Connection

        return Connection(number)

    def end_with_parent(self, lifeline: int) -> None:
        def watch() -> None:
            os.read(lifeline, 1)
            os._exit(1)

        threading.Thread(target=watch, daemon=True).start()

    def crash_quietly(self) -> None:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    def crash_cause(self, status: int) -> str | None:
        return f"signal {-status} ({signal.strsignal(-status)})" if status < 0 else None

    def shell_line(self, command: str) -> list[str]:
        return ["/bin/sh", "-c", command]

    def join_words(self, words: Sequence[str]) -> str:
        import shlex

        return shlex.join(words)

    def split_words(self, text: str) -> list[str]:
        import shlex

        return shlex.split(text)

    def tuning_flags(self) -> tuple[str, ...]:
        """On Arm, an older clang takes `-march=native` and leaves the dot products out."""
        if os.uname().machine in ("aarch64", "arm64"):
            return "-mcpu=native", "-march=native"
        return super().tuning_flags()

    def build_lines(self, compile_line: list[str], macros: str, library: Path) -> list[list[str]]:
        return [[*compile_line, "-o", str(library), "-fPIC", "-shared", "-lm", "-pthread"]]

    def load_library(self, path: Path) -> CDLL:
        from ctypes import CDLL

        return CDLL(str(path))
