"""Run the command line, in this process for speed or in a new one."""

import io
import json
import os
import shutil
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from nnkit.commands.app import dispatch
from nnkit.support.log import note_once

ROOT = Path(__file__).parents[2]
DIGITS, SEVEN = ROOT / "examples/digits.onnx", ROOT / "examples/seven.npy"


@dataclass(frozen=True)
class Result:
    code: int
    out: str | bytes
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=lambda word: pytest.fail(f"{word} in JSON"))

    @property
    def json_lines(self):
        return [Result(self.code, line, self.err).json for line in self.out.splitlines()]

    def fails(self, code, *mentions):
        """One clear message on standard error, and no traceback."""
        assert self.code == code, self.err
        assert "Traceback" not in self.err
        assert self.err.count("error[") >= 1
        for text in mentions:
            assert text in self.err
        return self


def nnkit_command(*arguments):
    out, err = io.StringIO(), io.StringIO()
    note_once.cache_clear()
    with redirect_stdout(out), redirect_stderr(err):
        code = dispatch([str(argument) for argument in arguments])
    return Result(code, out.getvalue(), err.getvalue())


def nnkit_piped(stdin, *arguments, binary=False):
    """In this process, with `stdin` on standard input. Standard output takes bytes too."""
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8"), io.StringIO()
    note_once.cache_clear()
    source = io.TextIOWrapper(io.BufferedReader(io.BytesIO(stdin)))
    with mock.patch("sys.stdin", source), redirect_stdout(out), redirect_stderr(err):
        code = dispatch([str(argument) for argument in arguments])
    written = out.buffer.getvalue()
    return Result(code, written if binary else written.decode(), err.getvalue())


def nnkit_started(*arguments, env=None, **options):
    """A process to talk to. Its streams are unbuffered pipes, unless `options` say otherwise."""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    line = [sys.executable, "-m", "nnkit", *map(str, arguments)]
    env = {**os.environ, "PYTHONPATH": str(ROOT), "PYTHONUNBUFFERED": "", **(env or {})}
    return subprocess.Popen(line, bufsize=0, env=env, **pipes | options)


def nnkit_process(*arguments, stdin=b"", binary=False, **environment):
    line = [sys.executable, "-m", "nnkit", *map(str, arguments)]
    env = {**os.environ, **{name: str(value) for name, value in environment.items()}}
    done = subprocess.run(line, input=stdin, capture_output=True, env=env, timeout=300, check=False)
    return Result(
        done.returncode, done.stdout if binary else done.stdout.decode(), done.stderr.decode()
    )


def records(*arrays):
    """The bytes of a stream."""
    stream = io.BytesIO()
    for array in arrays:
        np.save(stream, array)
    return stream.getvalue()


def arrays_in(data):
    stream, arrays = io.BytesIO(data), []
    while stream.tell() < len(data):
        arrays.append(np.load(stream))
    return arrays


def require_program(*names):
    """The path of the first that is installed. CI installs them all, so there it never skips."""
    if found := next(filter(None, map(shutil.which, names)), None):
        return found
    return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names[0]} is not installed")
