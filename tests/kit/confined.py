"""Run command lines in a process with caps on its memory, CPU time and file size."""

import json
import os
import subprocess
import sys

from kit.cli import ROOT, Result, nnkit_command

MEMORY = 2 << 30
CPU_SECONDS = 60  # for them all; it only keeps a hang from stalling the tests


def confined(*lines, file_bytes=None, unprivileged=False):
    """A Result for each line. Root may write anywhere, unless it is `unprivileged`."""
    job = json.dumps([[list(map(str, line)) for line in lines], file_bytes, unprivileged])
    path = os.pathsep.join(map(str, [ROOT / "tests", ROOT]))
    done = subprocess.run(
        [sys.executable, "-m", "kit.confined"],
        input=job,
        env={**os.environ, "PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        check=False,
    )
    results = [Result(*json.loads(line)) for line in done.stdout.splitlines()]
    assert len(results) == len(lines), f"{lines[len(results)]} ended the process: {done.stderr}"
    return results


def _drop_capabilities():
    import ctypes

    header, none = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
    assert ctypes.CDLL(None).capset(header, none) == 0


def main():
    import resource

    lines, file_bytes, unprivileged = json.load(sys.stdin)
    caps = {resource.RLIMIT_AS: MEMORY, resource.RLIMIT_CPU: CPU_SECONDS}
    if file_bytes is not None:  # a longer write fails half-way, as on a full disk
        sys.dont_write_bytecode, caps[resource.RLIMIT_FSIZE] = True, file_bytes
    for kind, cap in caps.items():
        resource.setrlimit(kind, (cap, cap))
    if unprivileged and os.geteuid() == 0:
        _drop_capabilities()
    for line in lines:
        result = nnkit_command(*line)
        print(json.dumps([result.code, result.out, result.err]), flush=True)


if __name__ == "__main__":
    main()
