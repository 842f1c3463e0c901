"""Put one sample through the commands, in this process, and judge what comes out."""

import faulthandler
import gc
import io
import json
import os
import resource
import shutil
import signal
import sys
import traceback
import warnings
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import typer.main
from helpers import sanitized
from helpers.names import CONTROL_CHARACTER

from nnkit.commands.app import invoke
from nnkit.commands.errors import BUG, guarded
from nnkit.kernels.cpu.thread_pool import PoolControl
from nnkit.ops.tensor import run_loops
from nnkit.runtime import model_source
from nnkit.support import host
from nnkit.support.errors import Error

MEMORY = 8 << 20  # what nnkit is told that the machine has, so that any model it accepts is quick
HEADROOM = 768 << 20  # what it can in fact allocate; to run out means that a check is missing
HANG_SECONDS = 10  # of CPU time, for one command
MAX_ITERATIONS = 200  # an endless Loop is a valid model, so the fuzzer ends it as Ctrl-C would
NATIVE_LOOP_SECONDS = 1  # the same for a compiled one, whose iterations Python does not see
COMPILING_SHARE = 0.15  # of the CPU time, at the most


class Stopped(BaseException):
    """The fuzzer ends a command that has done no wrong."""


@dataclass
class Outcome:
    ends: list = field(default_factory=list)  # each command, and its exit code or why it has none
    faults: list = field(default_factory=list)  # each a summary, the command line and the evidence


def _end_native_loops():
    run = PoolControl.run

    def stop(*_):
        raise Stopped("long loop")

    def timed(control):
        signal.setitimer(signal.ITIMER_VIRTUAL, NATIVE_LOOP_SECONDS)
        try:
            return run(control)
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)

    signal.signal(signal.SIGVTALRM, stop)
    PoolControl.run = timed


def prepare(ration_compiling):
    """Make this process a worker, for good."""
    typer.main.get_command = cache(typer.main.get_command)
    host.usable_memory = lambda: MEMORY
    add = run_loops._Stacks.add

    def counted(stacks, items):
        if stacks.height >= MAX_ITERATIONS:
            raise Stopped("long loop")
        add(stacks, items)

    run_loops._Stacks.add = counted
    _end_native_loops()
    if sanitized.is_active():  # it reserves terabytes of addresses, so it has a cap of its own
        sanitized.instrument()
    else:
        faulthandler.enable(sys.__stderr__)
        pages = int(Path("/proc/self/statm").read_text().split()[0])
        cap = pages * resource.getpagesize() + HEADROOM
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    faulthandler.register(signal.SIGPROF, sys.__stderr__, all_threads=False, chain=True)
    if ration_compiling:
        sys.addaudithook(_ration)
    gc.freeze()


def _ration(event, arguments):
    """A new kernel variant costs as much as dozens of samples. The cache keeps it for next time."""
    if event == "subprocess.Popen" and "-shared" in arguments[1]:
        spent = os.times()
        if spent.children_user + spent.children_system > 1 + COMPILING_SHARE * spent.user:
            raise Stopped("not compiled")


def write_files(sample, folder):
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "out").mkdir(parents=True)
    for name, data in sample.files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def examine(sample, folder):
    write_files(sample, folder)
    os.chdir(folder)
    outcome, given = Outcome(), set(Path().iterdir())
    if not sanitized.is_active():  # left alone, the cache goes by how new a file is
        model_source.is_settled = lambda *_: sample.thorough
    for line in sample.commands:
        is_invalid = ("validate", "1") in outcome.ends
        if is_invalid and line[0] != "inspect" and not sample.thorough:
            outcome.ends.append((line[0], "skipped as invalid"))  # it starts with the same check
        elif _attempt(line, outcome) == "not compiled":
            _attempt([*line, "--backend", "ref"], outcome)
    left = Path("out").rglob(".*")
    if strays := [*set(Path().iterdir()) - given, *left]:
        outcome.faults.append(("a stray file", [], str(strays)))
    return outcome


def _attempt(line, outcome):
    out, err, raised = io.StringIO(), io.StringIO(), []

    def action():
        try:
            return invoke(line)
        except Exception as error:
            raised.append(error)
            raise

    signal.setitimer(signal.ITIMER_PROF, HANG_SECONDS * (3 if sanitized.is_active() else 1))
    with redirect_stdout(out), redirect_stderr(err), warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always", RuntimeWarning)
        try:
            end = guarded(action, line)
        except Stopped as reason:
            end = str(reason)
    signal.setitimer(signal.ITIMER_PROF, 0)
    error = raised.pop() if raised else None
    found = list(_faults(line, end, error, out.getvalue(), err.getvalue()))
    found += [(f"a warning at {_place(w.filename, w.lineno)}", str(w.message)) for w in warned]
    outcome.faults += [(summary, line, evidence) for summary, evidence in found]
    name = f"run {line[len(line) - line[::-1].index('--backend')]}" if line[0] == "run" else line[0]
    outcome.ends.append((name, str(end)))
    return end


def _faults(line, end, error, out, err):
    cause = error.__context__ if isinstance(error, Error) else error
    if end == BUG or isinstance(cause, MemoryError):
        cause = cause or error
        frames = traceback.extract_tb(cause.__traceback__)
        last = [frame for frame in frames if f"{os.sep}nnkit{os.sep}" in frame.filename][-1]
        summary = f"{type(cause).__name__} at {_place(last.filename, last.lineno)}"
        yield summary, "".join(traceback.format_exception(cause))
    if found := CONTROL_CHARACTER.search(out + err):
        yield "a control character in the output", repr(found[0])
    if end in (2, 3) and "error[" not in err:
        yield "a failure without a message", out + err
    if "--json" in line and isinstance(end, int):
        try:
            is_stream = line[0] == "run" and out.count("\n") > 1
            for document in out.splitlines() if is_stream else [out]:
                json.loads(document, parse_constant=int)
        except ValueError:
            yield "output that is not strict JSON", out[:2000]
    if sanitized.is_active():
        try:
            sanitized.check_slack()
        except AssertionError as overrun:
            yield str(overrun), ""


def _place(file, line):
    return f"{file.rpartition(f'{os.sep}nnkit{os.sep}')[2]}:{line}"
