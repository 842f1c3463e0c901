"""What differs between operating systems. `make wine` runs these on Windows too."""

import gc
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from helpers.caching import integer_floats, layer, served, settled
from helpers.case import assert_same, data
from helpers.cli import DIGITS, ROOT, SEVEN, arrays_in, nnkit_command, nnkit_started, records
from helpers.models.onnx_nets import OnnxNet, onnx_op

import nnkit
from nnkit.commands.run.output import encode
from nnkit.data.stored_array import open_arrays
from nnkit.graph.timeline import recording
from nnkit.kernels import launch
from nnkit.support import disk_cache, host
from nnkit.support.disk_cache_eviction import clear
from nnkit.support.files import map_file, whole_file
from nnkit.support.host import system
from nnkit.support.subprocesses import ending, run_child

W, X = integer_floats(600, 600), integer_floats(2, 600, seed=1)  # so large that W is mapped
PYTHON = [sys.executable, "-I", "-S"]


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "a b & ü 模型").mkdir()
    return folder


def test_the_machine_is_described():
    assert 1 <= host.usable_cores() <= os.cpu_count()
    assert 10**7 < system.peak_memory() < host.usable_memory() < 10**14
    assert host.processor_name().strip() and system.cache_folder().is_absolute()


def test_pipes_carry_every_byte_until_they_close(saved):
    x = np.arange(256, dtype="uint8")  # with the bytes that end a line, and a text file
    with nnkit_started(
        "run", saved(onnx_op("Identity", x)), "-", "-o", "-", "--backend=ref"
    ) as child:
        child.stdin.write(record := records(x))
        with open(child.stdout.fileno(), "rb", closefd=False) as replies:
            assert arrays_in(replies.read(len(record)))[0].tolist() == x.tolist()
        child.stdout.close()
        child.stdin.write(record)
        child.stdin.close()
        assert (child.stderr.read(), child.wait()) == (b"", 141)


def test_standard_input_is_a_file_to_read_and_never_to_write(saved):
    labels = ["--truth", ROOT / "examples/held_out_labels.npy", "--backend=ref"]
    child = nnkit_started("eval", DIGITS, "-", *labels, "--min-accuracy", 0.9)
    _, err = child.communicate((ROOT / "examples/held_out.npz").read_bytes())
    assert (err, child.returncode) == (b"", 0)
    with (x := saved(np.load(SEVEN))).open("rb") as file:
        child = nnkit_started("run", DIGITS, "-", "-o", x, "--backend=ref", stdin=file)
        assert b"one of this command's inputs" in child.communicate()[1]


def test_text_is_utf_8_with_plain_line_ends(folder):
    child = nnkit_started("inspect", folder / "ü模型.onnx", "--json")
    out, err = child.communicate()
    assert "ü模型.onnx" in err.decode() and out.endswith(b"}\n") and b"\r" not in out + err


def test_a_backslash_in_a_name_is_no_path(tmp_path):
    (path := tmp_path / "y.npz").write_bytes(encode({"a\\b": X}, ".npz"))
    assert list(open_arrays(path)) == ["a\\b"]


def test_a_signal_ends_a_busy_process_and_leaves_no_partial_file(folder):
    script = """
import ctypes, signal, sys, threading
from pathlib import Path
from nnkit.commands.signals import stop_on_signals
from nnkit.support.files import whole_file

stop_on_signals()
with whole_file(Path(sys.argv[1], "y")) as file:
    threading.Timer(0.05, signal.raise_signal, [signal.SIGTERM]).start()
    ctypes.windll.kernel32.Sleep(60_000) if sys.platform == "win32" else ctypes.CDLL(None).sleep(60)
"""
    done = subprocess.run([sys.executable, "-c", script, folder], timeout=50, check=False)
    assert done.returncode == 128 + signal.SIGTERM and not list(folder.iterdir())


def test_a_mapped_file_can_be_replaced(folder):
    (path := folder / "weights").write_bytes(old := bytes(1 << 20))
    mapped = map_file(path)
    with whole_file(path) as file:
        file.write(b"new")
    assert path.read_bytes() == b"new" and mapped == old
    del mapped
    assert list(folder.iterdir()) == [path]


def test_a_model_that_is_in_use_is_converted_over(folder):
    (source := folder / "source.onnx").write_bytes(layer(W).SerializeToString())
    nnkit.convert(source, target := folder / "target.onnx", external_data=True)
    session = nnkit.Session(target, "ref")
    assert np.array_equal(session.run([X])[0], X @ W)
    nnkit.convert(layer(-W).SerializeToString(), target, external_data=True)
    assert np.array_equal(nnkit.Session(target, "ref").run([X])[0], X @ -W)
    del session
    gc.collect()
    assert len(list(folder.iterdir())) == 3


def test_the_cache_serves_and_can_be_cleared_while_in_use(folder, monkeypatch):
    monkeypatch.setenv("NNKIT_CACHE_DIR", str(folder / "cache"))
    (path := folder / "model.onnx").write_bytes(layer(W).SerializeToString())
    session = nnkit.Session(settled(path), fallback=False)
    session.run([X])
    (y,), was_served = served(path, [X])
    assert was_served and np.array_equal(y, X @ W)
    clear(disk_cache.folder())
    assert np.array_equal(session.run([X])[0], y) and not served(path, [X])[1]


def test_kernels_call_the_maths_library_on_any_number_of_threads(monkeypatch):
    monkeypatch.setattr(launch, "MIN_TASK_WORK", 1)
    net = OnnxNet()
    x = net.input(values := np.abs(data(64, 70)))
    model = net.model(net.op("Pow", net.op("Sin", x), net.op("Ceil", x))).SerializeToString()
    expected = nnkit.Session(model, "ref").run([values])
    for threads in (1, 3):
        assert_same(nnkit.Session(model, threads=threads, fallback=False).run([values]), expected)


def test_kernels_and_python_read_one_clock():
    with recording() as events:
        session = nnkit.Session(layer(W).SerializeToString(), fallback=False)
        start = time.perf_counter_ns()
        session.run([X])
        end = time.perf_counter_ns()
    kernels = [event for event in events if event.kind == "kernel"]
    assert kernels and all(start < event.start <= event.end < end for event in kernels)


def test_a_child_that_hangs_is_ended_with_all_that_it_started():
    # The grandchild holds the pipes, so this returns only when that has ended too.
    inner = [*PYTHON, "-c", "import time; time.sleep(600)"]
    outer = f"import subprocess; child = subprocess.Popen({inner}); print(flush=True); child.wait()"
    with system.start_group([*PYTHON, "-c", outer], stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        system.kill_group(child)
        assert child.communicate(timeout=60)[0] == b""


def test_the_shell_takes_quoted_words_and_gives_exit_codes(folder):
    (script := folder / "fail.py").write_text("import sys; sys.exit(len(sys.argv[1]))")
    done = run_child(system.shell_line(system.join_words([*PYTHON, str(script), "a & b"])))
    assert ending(done.returncode) == "exited with 5"
    assert run_child(system.shell_line("no-such-program")).returncode in system.cannot_run


def test_a_command_keeps_the_path_of_its_program():
    program = str(Path(sys.executable).with_name("c c"))
    assert system.split_words(f'"{program}" -O2') == [program, "-O2"]


def test_another_runtime_runs_in_a_child_which_can_be_paused():
    pytest.importorskip("onnxruntime")
    line = ["bench", DIGITS, SEVEN, "--backend", "ref,onnxruntime", "--runs", 2, "--json"]
    results = nnkit_command(*line).json["results"]
    assert [result["backend"] for result in results] == ["ref", "onnxruntime"]
