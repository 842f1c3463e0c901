"""The race in benchmarks/, on tiny models. No figure is judged."""

import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
from helpers.case import Const, data
from helpers.cli import ROOT
from helpers.models.carrying import CARRY_CACHE, decoder
from helpers.models.circle_nets import circle_op
from helpers.models.onnx_nets import onnx_op, onnx_text

import nnkit


def test_one_run_gives_the_table_and_the_chart(saved, tmp_path):
    x = data(2, 8)
    lite, right = saved(circle_op("RELU", x), "a<b.tflite"), saved(onnx_op("Relu", x), "right.onnx")
    wrong, circle = saved(onnx_op("Neg", x), "wrong.onnx"), tmp_path / "net.circle"
    nnkit.convert(right, circle)
    models = [lite, f"{circle}={right}", f"{circle}={wrong}", circle]
    options = ["--backend", "cpu", "--rounds", "1", "--chart", tmp_path / "race.svg"]
    line = [sys.executable, ROOT / "benchmarks/race.py", *models, *options]
    done = subprocess.run(line, capture_output=True, text=True, check=False)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert "cpu and the peer differ" in done.stderr and "name a twin" in done.stderr
    header, _, *rows, means = (row[2:-2].split(" | ") for row in done.stdout.splitlines())
    assert header == ["Model", "Peer", "`cpu`", "Start-up", "First run", "Peak memory"]
    assert [row[1].split(",")[0] for row in rows] == ["LiteRT", "onnxruntime", "failed", "failed"]
    drawn = [element.text for element in ElementTree.parse(tmp_path / "race.svg").iter()]
    assert {"a<b.tflite", "net.circle", means[-1].strip("*x")} <= set(drawn)


def race_changing(*arguments):
    line = [sys.executable, ROOT / "benchmarks/race_changing.py", *arguments]
    done = subprocess.run(line, capture_output=True, text=True, check=False)
    assert "Traceback" not in done.stderr
    return done, [row[2:-2].split(" | ") for row in done.stdout.splitlines()[2:]]


def test_changing_sizes_are_raced_only_with_the_peers_results(saved):
    right = saved(onnx_text("g (float[n] x) => (float[n] y) { y = Relu(x) }"), "right.onnx")
    chance = saved(onnx_text("g (float[n] x) => (float[n] y) { y = RandomNormalLike(x) }"))
    done, rows = race_changing(right, chance, "--shape", "n=4..40", "--runs", "12")
    assert done.returncode == 1 and "at call 0" in done.stderr and "differ" in done.stderr
    assert [row[1].split(",")[0] for row in rows] == ["onnxruntime", "`cpu`", "failed"]


def test_decoding_is_raced(saved):
    options = ["--carry", CARRY_CACHE, "--shape", "sequence=4", "--runs", "12"]
    done, (theirs, ours) = race_changing(saved(decoder()), *options)
    assert done.returncode == 0 and len(theirs) == 6 and all("x)" in cell for cell in ours[2:])


def test_a_peak_is_the_childs_own(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    from processes import python_cost

    ballast = np.ones(200_000_000, np.uint8)
    assert python_cost("-c", "pass").peak_bytes < ballast.nbytes / 4
    assert python_cost("-c", "b'x' * 80_000_000").peak_bytes > 80_000_000


def test_quantised_forms_are_raced(saved):
    model = saved(onnx_op("MatMul", data(2, 32), Const(data(32, 32))))
    options = ["--to", "tflite", "--dtype", "weights-int8"]
    line = [sys.executable, ROOT / "benchmarks/race_quantized.py", model, *options]
    done = subprocess.run(line, capture_output=True, text=True, check=True)
    (row,) = (row[2:-2].split(" | ") for row in done.stdout.splitlines()[2:])
    assert float(row[4]) > 35 and "x)" in row[6]


def test_the_gpu_benchmark_checks_and_times_a_network(opencl):
    line = [sys.executable, ROOT / "benchmarks/gpu.py", "--small", "--network", "bert"]
    done = subprocess.run([*line, "--device", "cpu"], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    name, error, *times = done.stdout.splitlines()[-1][2:-2].split(" | ")[:4]
    assert name == "bert" and float(error) < 1e-4 and all(x.endswith(" ms") for x in times)
