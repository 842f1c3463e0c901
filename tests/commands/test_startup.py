"""What a command costs to start: the modules that it imports, and what the cache spares a run."""

import os
import pty
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from importlib.util import find_spec

import numpy as np
import pytest
from helpers.caching import integer_floats, layer, settled
from helpers.cli import DIGITS, SEVEN, nnkit_command, nnkit_process
from helpers.models.circle_nets import circle_op

import nnkit

W, X = integer_floats(600, 600), integer_floats(2, 600, seed=1)

# All that a warm run may import from outside nnkit, beside what NumPy and pathlib do.
OTHERS = {"__future__", "_blake2", "_json", "atexit", "copy", "dataclasses", "gc", "json", "mmap"}
OTHERS |= {"resource", "runpy", "signal", "threading", "zlib", "importlib", "org", "errno"}
# The parts of nnkit that it must do without.
HEAVY = ("analysis", "conversion", "ops", "passes", "validation", "graph.model")
HEAVY += ("kernels.launch", "kernels.opencl", "commands.app", "formats.load", "formats.onnx")
HEAVY += ("compiler.build_plan", "compiler.memory", "compiler.passes", "compiler.pipeline")
HEAVY += ("compiler.schedule", "kernels.buffer", "kernels.codegen")
HEAVY += ("formats.circle", "runtime.planner", "support.disk_cache_eviction")

# What `validate` and `inspect` must do without, for any model of a few common operators.
NOT_FOR_CHECKING = ["typer", "rich", "pyopencl", "nnkit.commands.app", "nnkit.compiler"]
NOT_FOR_CHECKING += ["nnkit.runtime", "nnkit.conversion", "nnkit.data", "nnkit.kernels.cpu"]
NOT_FOR_CHECKING += ["nnkit.ops.microsoft", "nnkit.ops.nn.attention", "nnkit.ops.nn.rnn"]
NOT_FOR_CHECKING += ["nnkit.formats.onnx.exporter", "nnkit.formats.circle.exporter"]
ONLY_FOR_ONNX = ["onnx", "google.protobuf", "nnkit.formats.onnx"]
ONLY_FOR_CIRCLE = ["flatbuffers", "circle_schema", "nnkit.formats.circle", "nnkit.ops.circle"]


def imported(*line, **environment):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *map(str, line)],
        capture_output=True,
        text=True,
        env={**os.environ, **environment},
        check=True,
    )
    rows = (row for row in done.stderr.splitlines() if row.startswith("import time:"))
    return {row.rpartition("|")[2].strip() for row in rows}


def on_a_terminal(line, cache):
    """What the run writes to its standard error there."""
    screen, terminal = pty.openpty()
    env = {**os.environ, "TERM": "xterm", "NNKIT_CACHE_DIR": str(cache)}
    command, shown = [sys.executable, "-m", "nnkit", *map(str, line)], b""
    with subprocess.Popen(command, env=env, stderr=terminal) as process:
        os.close(terminal)
        with suppress(OSError):
            while data := os.read(screen, 4096):
                shown += data
    os.close(screen)
    assert process.returncode == 0, shown
    return shown.decode()


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    """A command line, the cache that it has filled, and what it showed meanwhile."""
    folder, cache = tmp_path_factory.mktemp("files"), tmp_path_factory.mktemp("cache")
    (folder / "net.onnx").write_bytes(layer(W).SerializeToString())
    np.save(folder / "x.npy", X)
    line = ["run", settled(folder / "net.onnx"), folder / "x.npy", "-o", folder / "y.npz"]
    return line, cache, on_a_terminal(line, cache)


def is_right(path):
    with np.load(path) as outputs:
        return [y.tolist() for y in outputs.values()] == [(X @ W).tolist()]


def test_only_a_first_run_shows_progress(first_run):
    line, cache, shown = first_run
    assert "compiling kernels 0/" in shown and "packing weights 1/" in shown
    assert shown.endswith("\r\x1b[K") and "\n" not in shown
    assert on_a_terminal(line, cache) == ""


@pytest.mark.parametrize("more", [[], ["--atol=1e-3", "--seed", "1", "--"]])
def test_the_modules_of_a_warm_run(first_run, more):
    line, cache, _ = first_run
    modules = imported("-m", "nnkit", *line, *more, NNKIT_CACHE_DIR=str(cache))
    modules -= imported("-c", "import numpy, pathlib")
    assert is_right(line[-1])
    assert {name.partition(".")[0] for name in modules} <= {"nnkit", *OTHERS}
    assert all(find_spec(f"nnkit.{name}") for name in HEAVY)
    assert not [name for name in modules if name.removeprefix("nnkit.").startswith(HEAVY)]


def test_a_second_run_on_opencl_needs_no_pass_and_no_scheduler(first_run, opencl, tmp_path):
    line = ["-m", "nnkit", *first_run[0][:-1], tmp_path / "y.npz", "--backend", "cl"]
    compiler = {"nnkit.compiler.pipeline", "nnkit.compiler.schedule.scheduler", "nnkit.passes"}
    assert compiler <= imported(*line)
    (tmp_path / "y.npz").unlink()
    assert not imported(*line) & {*compiler, "onnx"}
    assert is_right(tmp_path / "y.npz")


def test_a_new_process_knows_which_operators_have_kernels():
    done = nnkit_process("validate", DIGITS, "--backend", "cl")
    assert done.code == 0 and "fallback" not in done.out + done.err


@pytest.mark.parametrize("command", ["validate", "inspect"])
@pytest.mark.parametrize("is_onnx", [True, False])
def test_checking_imports_only_what_the_file_needs(command, is_onnx, saved):
    model = DIGITS if is_onnx else saved(circle_op("RELU", X).model, "relu.tflite")
    own, other = (ONLY_FOR_ONNX, ONLY_FOR_CIRCLE) if is_onnx else (ONLY_FOR_CIRCLE, ONLY_FOR_ONNX)
    script = "import sys, nnkit.commands.entry as entry\n"
    script += "entry._exit_at_once = lambda _: print(*sys.modules, file=sys.stderr)\nentry.main()"
    line = [sys.executable, "-c", script, command, model, "--lenient"]
    modules = set(subprocess.run(line, capture_output=True, text=True, check=True).stderr.split())
    assert modules >= set(own)
    assert all(map(find_spec, NOT_FOR_CHECKING))
    assert not modules.intersection(NOT_FOR_CHECKING + other)


def test_made_up_inputs_beside_given_ones_in_a_warm_run(saved):
    line = ["run", DIGITS, SEVEN, "--random", "--shape", "batch=1", "--top", "1", "--json"]
    for _ in range(2):
        assert nnkit_command(*line).json["outputs"][0]["top"][0][0]["index"] == 7


def kernels_alone(first_run, folder):
    shutil.copytree(first_run[1], folder, ignore=shutil.ignore_patterns("model-*"))
    return folder


def test_first_runs_at_once_leave_one_sound_entry(first_run, tmp_path):
    cache = kernels_alone(first_run, tmp_path / "cache")
    env = {**os.environ, "NNKIT_CACHE_DIR": str(cache)}
    line = [sys.executable, "-m", "nnkit", *first_run[0][:-1]]
    outputs = [tmp_path / f"{number}.npz" for number in range(3)]
    runs = [subprocess.Popen([*line, out], env=env, stderr=subprocess.PIPE) for out in outputs]
    assert [(run.communicate()[1], run.returncode) for run in runs] == [(b"", 0)] * 3
    assert all(map(is_right, outputs)) and len(list(cache.rglob("*.weights"))) == 1
    assert "onnx" not in imported(*line[1:], outputs[0], NNKIT_CACHE_DIR=str(cache))


def test_a_kill_while_weights_are_written(first_run, tmp_path):
    line, cache = first_run[0], kernels_alone(first_run, tmp_path / "cache")
    script = (
        "import os, nnkit.commands.entry as entry, nnkit.runtime.weights as weights\n"
        "def pieces(*given, real=weights._pieces):\n"
        "    yield from real(*given)\n"
        "    os.kill(os.getpid(), 9)\n"
        "weights._pieces = pieces\n"
        "entry.main()"
    )
    env = {**os.environ, "NNKIT_CACHE_DIR": str(cache)}
    killed = subprocess.run([sys.executable, "-c", script, *line], env=env, check=False)
    assert killed.returncode == -signal.SIGKILL and not list(cache.rglob("*.weights"))
    (partial,) = cache.glob("*/model-*/*.partial")
    os.utime(partial, (0, 0))
    line[-1].unlink()
    assert nnkit_process(*line, NNKIT_CACHE_DIR=cache).code == 0
    assert is_right(line[-1]) and not partial.exists()


@pytest.mark.parametrize("by_name", [False, True])
def test_a_repeated_call_makes_few_python_calls(by_name):
    session, x = nnkit.Session(DIGITS), np.load(SEVEN)
    inputs, calls = {"image": x} if by_name else [x], []
    session.run(inputs)
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_name))
    try:
        session.run(inputs)
    finally:
        sys.setprofile(None)
    assert len([name for name in calls if name != "<listcomp>"]) <= 7, calls
