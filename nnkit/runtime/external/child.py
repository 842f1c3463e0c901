"""A runtime's process, as nnkit sees it. Its crash, hang or refusal becomes an error here."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import weakref
from contextlib import AbstractContextManager, ExitStack, suppress
from multiprocessing import Pipe
from typing import Any

from nnkit.runtime.external.runtimes import Runtime
from nnkit.runtime.external.worker import Raised
from nnkit.support.errors import Error, Unsupported
from nnkit.support.host import system
from nnkit.support.subprocesses import TIMEOUT_VARIABLE, ending, last_lines, time_limit

CRASHED, HUNG, REFUSED = "runtime-crashed", "runtime-hung", "runtime-refused"
FIXED_SIZES = "runtime-sizes"

START_SECONDS = 120  # the least that importing a runtime may take, as from a cold network disk
MAX_LOG_BYTES = 1 << 16

_PROGRAM = (
    "import sys; from nnkit.runtime.external.worker import serve; "
    "serve(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))"
)
_GREETING = re.compile(r"INFO: ")
_children: "weakref.WeakSet[Child]" = weakref.WeakSet()


class Child:
    """The process ends with this object, with a request that fails, and with nnkit's process."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._seconds = runtime, time_limit()
        self._files = ExitStack()
        self._log = self._files.enter_context(tempfile.TemporaryFile("a+b", 0))  # noqa: SIM115
        (self._connection, channel), (lifeline, held) = Pipe(), Pipe(duplex=False)
        self._files.enter_context(self._connection)
        self._files.enter_context(held)
        with channel, lifeline:
            passed = channel.fileno(), lifeline.fileno()
            self._process = system.start_group(
                [sys.executable, "-P", "-c", _PROGRAM, runtime.name, *map(str, passed)],
                passed,
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                env=_environment(),
            )
        self._end = weakref.finalize(self, _end, self._process, self._files)
        _children.add(self)
        try:
            self._exchange("starting", max(self._seconds, START_SECONDS), "start", ())
        except Error as error:
            message = f"{runtime.package} is installed, but it does not start"
            hint = f"install it again: {runtime.install_hint}"
            raise Unsupported.of("no-runtime", message, hint, error.faults[0].details) from None

    @property
    def is_alive(self) -> bool:
        return self._end.alive

    def request(self, doing: str, method: str, *arguments: Any) -> Any:
        """Call a method of the `Worker`. `doing` is for messages: "loading the model"."""
        return self._exchange(doing, self._seconds, method, arguments)

    def paused(self) -> AbstractContextManager[None]:
        """Stop all its threads during the block, the spinning ones too."""
        return system.paused(self._process)

    def disown(self) -> None:
        """For a forked process, which must neither use its parent's child nor keep it alive."""
        self._end.detach()
        self._files.close()

    def _exchange(self, doing: str, seconds: float, method: str, arguments: Any) -> Any:
        try:
            self._log.seek(0)
            self._log.truncate()
            try:
                self._connection.send((method, arguments))
                if not self._connection.poll(seconds):
                    raise self._hang(doing, seconds)
                reply = self._connection.recv()
            except (EOFError, OSError):
                raise self._crash(doing) from None
            if isinstance(reply, Raised):
                raise self._refusal(doing, reply)
        except BaseException:  # Ctrl-C too: the reply would otherwise answer the next request
            self._end()
            raise
        return reply

    def _last_words(self, exception: str = "") -> list[str]:
        size = os.fstat(self._log.fileno()).st_size
        self._log.seek(max(size - MAX_LOG_BYTES, 0))
        tail = self._log.read(MAX_LOG_BYTES)
        lines = f"{tail.decode(errors='replace')}\n{exception}".splitlines()
        return last_lines("\n".join(line for line in lines if not _GREETING.match(line)))

    def _hint(self) -> str:
        return (
            f"nnkit reduce finds the operators at fault, on the backends ref,{self._runtime.name}"
        )

    def _crash(self, doing: str) -> Error:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(self._seconds)
        self._process.kill()
        code, hint = self._process.wait(), self._hint()
        if code == -signal.SIGILL:
            hint = f"this build of {self._runtime.title} may need a newer processor; {hint}"
        message = f"{self._runtime.label} crashed while {doing}: it {ending(code)}"
        return Error.of(CRASHED, message, hint, self._last_words())

    def _hang(self, doing: str, seconds: float) -> Error:
        message = f"{self._runtime.label} was still {doing} after {seconds:g} s, and was stopped"
        hint = f"if it is only slow, allow more seconds with {TIMEOUT_VARIABLE}"
        return Error.of(HUNG, message, hint, self._last_words())

    def _refusal(self, doing: str, raised: Raised) -> Error:
        if raised.kind == "FixedSizes":
            message = f"{self._runtime.title} cannot resize a model: {raised.message}"
            return Unsupported.of(FIXED_SIZES, message, "convert the model with those sizes fixed")
        words = self._last_words(raised.message or raised.kind)
        message = f"{self._runtime.label} failed while {doing}"
        return Unsupported.of(REFUSED, message, self._hint(), words)


def _environment() -> dict[str, str]:
    """The child finds the modules that this process does. NumPy needs no threads there."""
    path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)  # noqa: PTH100
    return {**os.environ, "PYTHONPATH": path, "PYTHONUNBUFFERED": "1", "OPENBLAS_NUM_THREADS": "1"}


def _end(process: "subprocess.Popen[bytes]", files: ExitStack) -> None:
    if process.poll() is None:
        system.kill_group(process)
    process.wait()
    files.close()


def _disown_all() -> None:
    for child in list(_children):
        child.disown()


system.after_fork(_disown_all)
