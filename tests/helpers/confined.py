"""Run command lines, in a process with caps on its memory, CPU time and file size."""

import ctypes
import gc
import importlib
import json
import os
import pkgutil
import resource
import signal
import subprocess
import sys
from itertools import count

import nnkit
from helpers.cli import ROOT, Result, nnkit_command

MEMORY = 10**9
CPU_SECONDS = 60  # only so that a hang does not stall the tests


def confined(*jobs):
    """A Result for each job: a command line, or that and a dict of `_confine`'s keywords."""
    pairs = [job if isinstance(job, tuple) else (job, {}) for job in jobs]
    path = os.pathsep.join(map(str, [ROOT / "tests", ROOT]))
    done = subprocess.run(
        [sys.executable, "-m", "helpers.confined"],
        input=json.dumps(pairs, default=str),
        env={**os.environ, "PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return [Result(*json.loads(line)) for line in done.stdout.splitlines()]


def _confine(file_bytes=None, killed_writing=False, killed_at_rename=None, unprivileged=False):
    """Past `file_bytes` a write fails, as on a full disk. Root, unprivileged, obeys permissions."""
    if file_bytes is not None:
        sys.dont_write_bytecode = True
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_bytes, file_bytes))
    if killed_writing:
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    if unprivileged:
        header, none = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
        assert ctypes.CDLL(None).capset(header, none) == 0
    renames = count()

    def watch(event, _arguments):
        if event == "os.rename" and next(renames) == killed_at_rename:
            signal.raise_signal(signal.SIGKILL)

    if killed_at_rename is not None:
        sys.dont_write_bytecode = True
        sys.addaudithook(watch)


def _run(line):
    result = nnkit_command(*line)
    print(json.dumps([result.code, result.out, result.err]), flush=True)


def main():
    for module in pkgutil.walk_packages(nnkit.__path__, "nnkit."):  # once, for all the children
        if not any(part in module.name for part in ("opencl", "__main__", "support.host.")):
            importlib.import_module(module.name)
    gc.freeze()
    caps = {resource.RLIMIT_AS: MEMORY, resource.RLIMIT_CPU: CPU_SECONDS, resource.RLIMIT_CORE: 0}
    for kind, cap in caps.items():
        resource.setrlimit(kind, (cap, cap))
    for line, limits in json.load(sys.stdin):
        if not limits:
            _run(line)
        elif (child := os.fork()) == 0:
            _confine(**limits)
            _run(line)
            os._exit(0)
        elif code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
            print(json.dumps([code, "", "the process died"]), flush=True)


if __name__ == "__main__":
    main()
