"""What nnkit asks of an operating system."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Literal

if TYPE_CHECKING:
    from ctypes import CDLL
    from multiprocessing.connection import Connection
    from subprocess import Popen

FileMode = Literal["rb", "xb"]

STANDARD_INPUT = Path("/dev/stdin")  # `System.open_shared` takes it on every system


class System(ABC):
    """The methods that have a body give the answer for a system that can tell no more."""

    stop_signals: tuple[int, ...]  # those that ask a process to end
    cannot_run: tuple[int, ...]  # the shell's exit codes for a command that it could not start
    staging_mode: int  # of a folder whose files will be moved out to their places
    locks_mapped_files: bool  # whether a mapped file, and its folder, resist removal and renaming
    program_suffix: str
    threads_header: Path  # C source that gives the thread pool its threads, locks and clock

    # The processor and the memory

    def cores(self) -> int:
        """The fast physical cores that this process may use."""
        return os.cpu_count() or 1

    @abstractmethod
    def processor_name(self) -> str: ...

    def processor_identity(self) -> str:
        """Text that differs between machines that may not run each other's compiled code."""
        import socket

        return f"{self.processor_name()} in {socket.gethostname()}"

    @abstractmethod
    def installed_memory(self) -> int: ...

    def memory_limits(self) -> list[int]:
        """The bytes to which this process is held at present."""
        return []

    def held_memory(self) -> int:
        """The bytes that this process holds, without mapped files, which can be dropped."""
        return 0

    @abstractmethod
    def peak_memory(self) -> int:
        """The most bytes that were resident."""

    def reset_peak_memory(self) -> None:
        """Start `peak_memory` again from now, where that can be done."""
        return

    def boot_id(self) -> str | None:
        return None

    # Files

    def cache_folder(self) -> Path:
        from platformdirs import user_cache_path

        return user_cache_path("nnkit", appauthor=False)

    @abstractmethod
    def open_shared(self, path: Path, mode: FileMode = "rb") -> BinaryIO:
        """Open a file so that it can still be replaced or removed."""

    @abstractmethod
    def change_time(self, descriptor: int) -> int:
        """When a file's contents or attributes last changed, in nanoseconds since 1970."""

    @abstractmethod
    def replace(self, new: Path, place: Path) -> None:
        """Rename a file over another, which may be mapped or loaded."""

    @abstractmethod
    def unlink(self, path: Path) -> None:
        """Remove a file, which may be mapped or read-only."""

    def is_in_use(self, error: OSError) -> bool:
        """Whether a file was refused because another program has it open."""
        return False

    # Standard streams

    @abstractmethod
    def prepare_streams(self) -> None:
        """Make the standard streams take any text, and terminals take escape sequences."""

    @abstractmethod
    def is_terminal(self, descriptor: int) -> bool: ...

    @abstractmethod
    def open_device(self, path: Path) -> int:
        """Open a character device to write, without waiting for it or adopting it."""

    @abstractmethod
    def takes_bytes(self, descriptor: int) -> bool:
        """Whether text may be written to this stream as encoded bytes."""

    def is_closed_pipe(self, error: OSError) -> bool:
        """Whether a write to a stream failed because its reader has gone."""
        return isinstance(error, BrokenPipeError)

    # Processes

    @abstractmethod
    def signal_pipe(self) -> tuple[int, int]:
        """The ends of a pipe that suits `signal.set_wakeup_fd`."""

    def after_fork(self, in_child: Callable[[], object]) -> None:
        """Have a function called in each process that is forked from this one."""
        return

    @abstractmethod
    def start_group(
        self, line: str | Sequence[str], inherited: Sequence[int] = (), **options: Any
    ) -> Popen[Any]:
        """Start a program in a group of its own, which Ctrl-C does not reach.

        `inherited` has the `fileno()` of each connection that it gets. `options` are `Popen`'s.
        """

    @abstractmethod
    def kill_group(self, child: Popen[Any]) -> None:
        """End a child of `start_group`, and all that it has started."""

    @abstractmethod
    def paused(self, child: Popen[Any]) -> AbstractContextManager[None]:
        """Stop all threads of a child of `start_group` during the block."""

    @abstractmethod
    def inherited_connection(self, number: int) -> Connection[Any, Any]:
        """In the child: one of the connections that `start_group` has passed on."""

    @abstractmethod
    def end_with_parent(self, lifeline: int) -> None:
        """In the child: end once the other end of this pipe closes, however the parent ends."""

    @abstractmethod
    def crash_quietly(self) -> None:
        """Let a crash of this process leave no core file, and show no dialog."""

    @abstractmethod
    def crash_cause(self, status: int) -> str | None:
        """What ended a process with this status, or None if it exited by itself."""

    # Command lines

    @abstractmethod
    def shell_line(self, command: str) -> str | list[str]:
        """The line for `start_group` that has the shell run a command."""

    @abstractmethod
    def join_words(self, words: Sequence[str]) -> str:
        """Words as the shell takes them."""

    @abstractmethod
    def split_words(self, text: str) -> list[str]:
        """The words of a command. Raises ValueError for an open quote."""

    # Compiled code

    def tuning_flags(self) -> tuple[str, ...]:
        """The flags that may make a compiler build for this processor, the best first."""
        return "-march=native", "-mcpu=native"

    def compiler_driver(self, command: list[str]) -> list[str]:
        """The command through which a compiler that was found is used."""
        return command

    @abstractmethod
    def build_lines(self, compile_line: list[str], macros: str, library: Path) -> list[list[str]]:
        """The commands that make a shared library. The first reads C source on standard input.

        `compile_line` is a compiler with its flags and input, and `macros` what it predefines.
        """

    @abstractmethod
    def load_library(self, path: Path) -> CDLL:
        """Load a shared library, whose name need have no suffix."""
