"""`bench --profile` and `--trace`. Nothing here depends on how long anything took."""

import io
import json
from contextlib import redirect_stdout
from itertools import pairwise

import numpy as np
import pytest
from helpers.case import Const, const, data
from helpers.cli import DIGITS, nnkit_command
from helpers.models.circle_nets import CircleNet
from helpers.models.onnx_nets import OnnxNet, onnx_op, onnx_text

from nnkit.analysis.bench.benchmark import Call
from nnkit.analysis.bench.profile import profile
from nnkit.commands.bench.report import show_profile
from nnkit.graph.timeline import Event


def profiled(path, *arguments):
    result = nnkit_command("bench", path, "--profile", "--runs", 2, "--json", *arguments)
    assert result.code == 0, result.err
    return result.json["results"][0]["profile"]


def grouping(found):
    return [[row["op"], *(other["op"] for other in row["fused"])] for row in found["operators"]]


def convolution():
    net = OnnxNet()
    y = net.op("Pad", data(1, 3, 6, 6), const([0, 0, 1, 1, 0, 0, 1, 1]))
    y = net.op("Conv", y, Const(data(8, 3, 3, 3)), name="[bold]\x1b[2Jfirst")
    y = net.op("BatchNormalization", y, *(Const(np.abs(data(8))) for _ in range(4)))
    y = net.op("MaxPool", y, kernel_shape=[2, 2], strides=[2, 2])
    y = net.op("MatMul", net.op("Flatten", y), Const(data(72, 5)))
    return net.case(net.op("Relu", y))


def test_rows_are_the_files_operators(saved, backend):
    found = profiled(saved(convolution()), "--backend", backend)
    groups = [["Conv", "Pad", "BatchNormalization"], ["MaxPool"], ["MatMul", "Flatten", "Relu"]]
    if backend == "ref":
        names = "Pad", "Conv", "BatchNormalization", "MaxPool", "Flatten", "MatMul", "Relu"
        assert grouping(found) == [[name] for name in names]
    else:
        assert [group for group in grouping(found) if group != ["Flatten"]] in (
            groups,
            [*groups[:2], ["MatMul", "Relu"]],  # where flattening takes a copy
        )
    (conv,) = (row for row in found["operators"] if row["op"] == "Conv")
    assert (conv["name"], conv["output"], conv["index"]) == ("[bold]\x1b[2Jfirst", "Conv1_0", 1)
    assert conv["flops"] == 2 * (8 * 6 * 6) * (3 * 3 * 3)
    assert conv["gflops"] == pytest.approx(conv["flops"] / conv["ms"] / 1e6)
    for rows in (found["operators"], found["kinds"]):
        parts = [*rows, *found["transfers"], found["outside"]]
        assert sum(row["ms"] for row in parts) == pytest.approx(found["total_ms"])
        assert sum(row["share"] for row in parts) == pytest.approx(1)
    moved = {row["direction"]: row["bytes"] for row in found["transfers"]}
    assert moved == ({"to the device": 432, "from the device": 20} if backend == "cl" else {})


def test_both_matmuls_of_attention_are_in_its_row(saved):
    net = OnnxNet()
    scores = net.op("Softmax", net.op("MatMul", data(1, 2, 16, 16), data(1, 2, 16, 16)))
    mixed = net.op("MatMul", scores, data(1, 2, 16, 16))
    found = profiled(saved(net.case(net.op("MatMul", mixed, Const(data(16, 5))))))
    assert grouping(found) == [["MatMul", "Softmax", "MatMul"], ["MatMul"]]


def test_a_tflite_file_keeps_its_own_names(saved):
    net = CircleNet()
    y = net.op("TANH", net.op("FULLY_CONNECTED", data(2, 16), Const(data(4, 16)), None))
    found = profiled(saved(net.case(y)))
    assert grouping(found) == [["FULLY_CONNECTED", "TANH"]]
    assert found["operators"][0]["bytes"] == 4 * (2 * 16 + 4 * 16 + 2 * 4)


@pytest.mark.parametrize("backend", ["cpu", "ref"])
def test_every_step_of_a_recurrence_counts_once(saved, backend):
    weights = Const(data(1, 16, 8)), Const(data(1, 16, 16))
    case = onnx_op("RNN", data(9, 1, 8), *weights, hidden_size=16)
    (row,) = profiled(saved(case), "--backend", backend)["operators"]
    products = 2 * 9 * 16 * (8 + 16)
    assert row["op"] == "RNN" and products <= row["flops"] <= 1.1 * products


@pytest.mark.parametrize("backend", ["cpu", "ref"])
def test_a_loops_body_and_operators_on_the_host(saved, backend):
    case = onnx_text("""g (float[4, 4] x) => (float[N] z) <int64 n = {5}> {
        y = Loop(n, , x) <body = b (int64 i, bool c, float[4, 4] v) => (bool c, float[4, 4] w) {
            w = MatMul(v, x)
        }>
        z = Unique(y)
    }""")
    rows = {row["op"]: row for row in profiled(saved(case), "--backend", backend)["operators"]}
    assert rows["Unique"]["kernels"] == ["numpy"]
    assert "Loop" not in rows if backend == "ref" else rows["Loop"]["flops"] == 0  # it only copies
    assert rows["MatMul"]["flops"] == 5 * 2 * 4**3 and rows["MatMul"]["graph"] != "main"


def test_a_lookup_reads_only_what_it_picks(saved):
    (row,) = profiled(saved(onnx_op("Gather", Const(data(999, 8)), np.arange(2))))["operators"]
    assert (row["bytes"], row["gflops"]) == (2 * 8 + 2 * (2 * 8 * 4), None)


def test_a_model_that_computes_nothing(saved, tmp_path):
    path = saved(onnx_op("Identity", data(3)))
    result = nnkit_command("bench", path, "--profile", "--runs", 1, "--trace", tmp_path / "t")
    assert result.code == 0 and "outside kernels" in result.out


def test_outliers_and_the_cost_of_recording_are_left_out():
    model = onnx_op("Relu", data(10)).load()
    (node,) = model.graph.nodes
    times = [(2000, 1000), (90_000, 50_000), (2000, 1000), (2000, 1000)]
    calls = [Call(0, whole, [Event("host", 0, kernel, node)]) for whole, kernel in times]
    found = profile(model, calls, median_ms=0.00125)
    assert found["total_ms"] == 0.00125
    assert (found["operators"][0]["share"], found["outside"]["share"]) == (0.8, 0.2)
    assert profile(model, calls, median_ms=9)["outside"]["ms"] == 0.001


class Terminal(io.StringIO):
    encoding = "utf-8"

    def isatty(self):
        return True


def test_bars_are_for_terminals(saved):
    path = saved(convolution())
    piped = nnkit_command("bench", path, "--profile", "--runs", 1).out
    assert "GFLOP/s" in piped and "[bold]\\x1b[2Jfirst" in piped
    assert piped.isascii() and "\x1b" not in piped
    found = profiled(path)
    found["operators"] *= 10
    with redirect_stdout(Terminal()) as screen:
        show_profile("cpu", found)
    assert "█" * 10 in screen.getvalue() and " more " in screen.getvalue()
    assert "\x1b[2J" not in screen.getvalue()


def test_trace(tmp_path, opencl):
    path = tmp_path / "trace.json"
    result = nnkit_command("bench", DIGITS, "--backend", "cpu,cl,ref", "--runs", 3, "--trace", path)
    assert result.code == 0 and "GFLOP/s" not in result.out
    events = json.loads(path.read_text())["traceEvents"]
    processes = {e["pid"]: e["args"]["name"] for e in events if e["name"] == "process_name"}
    tracks = {}
    for named in (event for event in events if event["name"] == "thread_name"):
        slices = [event for event in events if event["ph"] == "X" and event["tid"] == named["tid"]]
        tracks[processes[named["pid"]], named["args"]["name"]] = slices
        assert all(0 <= a["ts"] <= a["ts"] + a["dur"] <= b["ts"] for a, b in pairwise(slices))
    assert [len(tracks[backend, "calls"]) for backend in processes.values()] == [3, 3, 3]
    assert tracks["cl", "transfers"][0]["args"] == {"bytes": 256}
    for track in (("cpu", "kernels"), ("cl", "kernels"), ("ref", "NumPy")):
        assert any(event["name"].startswith("Conv") for event in tracks[track])


def test_a_trace_replaces_no_input(saved, tmp_path):
    model, x = saved(onnx_op("Relu", data(3))), saved(data(3))
    for target in (model, x):
        nnkit_command("bench", model, x, "--trace", target).fails(2, "inputs")
    for target in ("-", tmp_path):
        nnkit_command("bench", model, "--trace", target).fails(2, "name of a file")
    nnkit_command("bench", model, "--runs", 1, "--trace", tmp_path / "no/t").fails(
        2, "cannot write"
    )
