"""64-bit Windows, from version 10 on."""

from __future__ import annotations

import ctypes
import errno
import io
import os
import signal
import stat
import sys
import time
import weakref
import winreg
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from nnkit.support.host import win32
from nnkit.support.host.base import STANDARD_INPUT, FileMode, System

if TYPE_CHECKING:
    from multiprocessing.connection import Connection
    from subprocess import Popen

assert sys.platform == "win32"

# A virus scanner or an indexer holds a new file open for a moment, and it cannot be renamed then.
RETRY_SECONDS = (0.01, 0.05, 0.2, 0.5)
FIRST_EXCEPTION_CODE = 0xC0000000
SHARING_VIOLATION = 32

_PROCESSOR_KEY = r"HARDWARE\DESCRIPTION\System\CentralProcessor\0"
_LOAD_FROM_SYSTEM_FOLDER = 0x800  # what a library itself needs: LOAD_LIBRARY_SEARCH_SYSTEM32
_SYSTEM_LIBRARIES = ("ucrtbase.dll", "kernel32.dll", "ntdll.dll")
_SYSTEM_NAMES = {"___chkstk_ms": "__chkstk", "hypotf": "_hypotf"}  # of functions that clang calls


class Windows(System):
    stop_signals = (signal.SIGINT, signal.SIGTERM, signal.SIGBREAK)
    cannot_run = (9009,)
    staging_mode = 0o777  # a file would keep a private folder's access rights when it is moved
    locks_mapped_files = True
    program_suffix = ".exe"
    threads_header = Path(__file__).with_name("windows_threads.h")

    def __init__(self) -> None:
        self._jobs: weakref.WeakKeyDictionary[Popen[Any], win32.Job] = weakref.WeakKeyDictionary()

    def cores(self) -> int:
        allowed = win32.affinity_mask()
        return sum(1 for mask in win32.core_masks() if mask & allowed or not allowed)

    def processor_name(self) -> str:
        with suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, _PROCESSOR_KEY) as key:
            return str(winreg.QueryValueEx(key, "ProcessorNameString")[0]).strip()
        return os.environ.get("PROCESSOR_IDENTIFIER", "unknown")

    def installed_memory(self) -> int:
        return win32.installed_memory()

    def held_memory(self) -> int:
        return win32.process_memory()[1]

    def peak_memory(self) -> int:
        return win32.process_memory()[0]

    def open_shared(self, path: Path, mode: FileMode = "rb") -> BinaryIO:
        if path == STANDARD_INPUT:
            return open(0, mode, closefd=False)
        if mode == "xb":
            path.touch(exist_ok=False)
        elif not path.is_file():  # a device, or what deserves Python's own error
            return path.open(mode)
        access = win32.GENERIC_WRITE if mode == "xb" else win32.GENERIC_READ
        return open(path, mode, opener=lambda name, _: win32.open_shared(name, access))

    def change_time(self, descriptor: int) -> int:
        """`st_ctime` is the time of creation here."""
        return win32.change_time(descriptor)

    def replace(self, new: Path, place: Path) -> None:
        for seconds in RETRY_SECONDS:
            with suppress(PermissionError):
                return self._replace_once(new, place)
            time.sleep(seconds)
        return self._replace_once(new, place)

    def _replace_once(self, new: Path, place: Path) -> None:
        """A file that is in use cannot be replaced, but it can be moved aside."""
        try:
            new.replace(place)
        except PermissionError:
            if not place.is_file():
                raise
            aside = place.rename(place.with_name(f".{os.urandom(8).hex()}.partial"))
            try:
                new.rename(place)
            except OSError:
                aside.rename(place)
                raise
            with suppress(OSError):
                self.unlink(aside)

    def unlink(self, path: Path) -> None:
        """A mapped file goes when its last user lets go of it."""
        try:
            path.unlink()
        except PermissionError:
            path.chmod(stat.S_IWRITE)
            os.close(win32.open_shared(str(path), win32.DELETE, win32.DELETE_ON_CLOSE))

    def is_in_use(self, error: OSError) -> bool:
        return error.winerror == SHARING_VIOLATION

    def prepare_streams(self) -> None:
        """A file or a pipe gets the bytes that it would get elsewhere: UTF-8, and no `\\r`."""
        for stream in (sys.stdout, sys.stderr):
            assert isinstance(stream, io.TextIOWrapper)
            if self.is_terminal(number := stream.fileno()):
                stream.reconfigure(errors="backslashreplace")
                try:
                    mode = win32.console_mode(number)
                    win32.set_console_mode(number, mode | win32.ESCAPE_SEQUENCES)
                except OSError:  # the legacy console
                    os.environ["TERM"] = "dumb"
            else:
                encoding = stream.encoding if os.environ.get("PYTHONIOENCODING") else "utf-8"
                stream.reconfigure(encoding=encoding, errors="backslashreplace", newline="\n")

    def is_terminal(self, descriptor: int) -> bool:
        """`os.isatty` says so of NUL too."""
        with suppress(OSError):
            win32.console_mode(descriptor)
            return True
        return False

    def open_device(self, path: Path) -> int:
        """The console gives its mode only to those who may read it, and CON opens one way only."""
        return os.open("CONOUT$" if path.name.upper() == "CON" else path, os.O_RDWR)

    def takes_bytes(self, descriptor: int) -> bool:
        """The console would read them in its code page. Python's own stream gives it UTF-16."""
        return not self.is_terminal(descriptor)

    def is_closed_pipe(self, error: OSError) -> bool:
        return error.errno in (errno.EPIPE, errno.EINVAL)

    def signal_pipe(self) -> tuple[int, int]:
        return os.pipe()

    def start_group(
        self, line: str | Sequence[str], inherited: Sequence[int] = (), **options: Any
    ) -> Popen[Any]:
        from subprocess import CREATE_NEW_PROCESS_GROUP, STARTUPINFO, Popen

        for handle in inherited:
            os.set_handle_inheritable(handle, True)
        job, handles = win32.Job(), STARTUPINFO(lpAttributeList={"handle_list": [*inherited]})
        flags = CREATE_NEW_PROCESS_GROUP | win32.CREATE_SUSPENDED
        with ExitStack() as on_failure:
            on_failure.callback(job.close)
            child = Popen(line, startupinfo=handles, creationflags=flags, **options)
            on_failure.callback(child.kill)
            job.adopt(child._handle)  # type: ignore[attr-defined]
            on_failure.pop_all()
        self._jobs[child] = job
        weakref.finalize(child, job.close).atexit = False
        return child

    def kill_group(self, child: Popen[Any]) -> None:
        with suppress(OSError):
            self._jobs[child].kill()

    @contextmanager
    def paused(self, child: Popen[Any]) -> Iterator[None]:
        """A virtual environment's python.exe only starts the real one, so the whole job stops."""
        with ExitStack() as stack:
            for process_id in self._jobs[child].process_ids():
                with suppress(OSError):  # it has ended
                    stack.enter_context(win32.suspended(process_id))
            yield

    def inherited_connection(self, number: int) -> Connection[Any, Any]:
        from multiprocessing.connection import PipeConnection

        return PipeConnection(number)  # type: ignore[return-value]

    def end_with_parent(self, lifeline: int) -> None:
        """The job sees to it."""

    def crash_quietly(self) -> None:
        win32.hide_error_dialogs()

    def crash_cause(self, status: int) -> str | None:
        return f"exception 0x{status:X}" if status >= FIRST_EXCEPTION_CODE else None

    def shell_line(self, command: str) -> str:
        """By itself, cmd exits with 1 for a program that it cannot find, as a failed one may."""
        shell = os.environ.get("COMSPEC", "cmd.exe")
        return f'"{shell}" /d /s /c "{command} & call exit %^errorlevel%"'

    def join_words(self, words: Sequence[str]) -> str:
        def quoted(word: str) -> str:
            is_plain = word and not set(word) & set(' \t"&|<>^(),;')
            return word if is_plain else '"' + word.replace('"', '""') + '"'

        return " ".join(map(quoted, words))

    def split_words(self, text: str) -> list[str]:
        """A backslash escapes nothing, and a program's path needs no quotes around its spaces."""
        import shlex

        return [text] if Path(text).is_file() else shlex.split(text.replace("\\", "\\\\"))

    def compiler_driver(self, command: list[str]) -> list[str]:
        """`zig cc` would first build a C runtime. The clang within it needs none."""
        program, *rest = command
        if Path(program).stem.lower() != "zig" or rest[:1] != ["cc"]:
            return command
        headers = Path(program).resolve().parent / "lib/include"
        return [program, "clang", "-isystem", str(headers), *rest[1:]]

    def build_lines(self, compile_line: list[str], macros: str, library: Path) -> list[list[str]]:
        """MinGW brings its own runtime. Other compilers link straight to the system's DLLs."""
        program = Path(compile_line[0])
        if compile_line[1:2] == ["clang"]:
            linker = [str(program), "lld-link"]
        elif "#define _MSC_VER " in macros:
            linker = [str(program.with_name("lld-link.exe"))]
        else:
            # gcc aligns the stack to 16 bytes only, and yet spills wider vectors as if aligned.
            spills = [] if "#define __clang__ " in macros else ["-Wa,-muse-unaligned-vector-move"]
            return [[*compile_line, *spills, "-o", str(library), "-shared", "-static"]]
        machine = "aarch64" if "#define __aarch64__ " in macros else "x86_64"
        code = str(library.with_name("code.obj"))
        folder = Path(os.environ.get("SYSTEMROOT", r"C:\Windows"), "System32")
        link = [*linker, "-lldmingw", "-dll", "-noentry", "-timestamp:0", f"-out:{library}", code]
        link += [str(folder / name) for name in _SYSTEM_LIBRARIES]
        link += [f"-alternatename:{name}={own}" for name, own in _SYSTEM_NAMES.items()]
        target = f"--target={machine}-windows-gnu"
        return [[*compile_line, target, "-nostdlibinc", "-c", "-o", code], link]

    def load_library(self, path: Path) -> ctypes.CDLL:
        """Without the final dot, Windows would look for a name that ends in .dll."""
        return ctypes.CDLL(f"{path}.", winmode=_LOAD_FROM_SYSTEM_FOLDER)
