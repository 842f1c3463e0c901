"""The arena that `inspect` gives is enough for TensorFlow Lite Micro, and little more."""

import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from helpers.cli import DIGITS, nnkit_command
from helpers.models import micro_nets
from helpers.models.micro_nets import MicroNet, chain, conv, finished

import nnkit
from nnkit.analysis.arena import micro_arena
from nnkit.targets.micro.kernels import KERNELS
from nnkit.targets.micro.planner import Buffer, planned_size
from nnkit.targets.tflite_micro import TARGET

needs_runtime = pytest.mark.skipif(not find_spec("tflite_micro"), reason="needs tflite-micro")


def fits(attempts):
    line = [sys.executable, str(Path(__file__).with_name("micro_fits.py"))]
    done = subprocess.run(
        line, input=json.dumps(attempts), capture_output=True, text=True, check=True
    )
    return json.loads(done.stdout)


@needs_runtime
def test_it_is_never_under_the_real_one_and_within_a_tenth(tmp_path):
    sizes = {}
    for name, data in micro_nets.samples(seed=7, chains=20).items():
        (tmp_path / name).write_bytes(data)
        sizes[name] = micro_arena(nnkit.load(tmp_path / name)).size
    paths = [str(tmp_path / name) for name in sizes]
    enough = fits([*zip(paths, sizes.values(), strict=True)])
    assert [name for name, ok in zip(sizes, enough, strict=True) if not ok] == []
    less = fits([*zip(paths, (int(size / 1.1) for size in sizes.values()), strict=True)])
    assert [name for name, ok in zip(sizes, less, strict=True) if ok] == []


def test_the_planner_fills_gaps_and_keeps_fixed_offsets():
    assert (
        planned_size([Buffer(64, None, 0, 1), Buffer(32, None, 1, 2), Buffer(48, None, 2, 3)]) == 96
    )
    assert planned_size([Buffer(16, 64, 0, 1), Buffer(64, None, 0, 1)]) == 80
    assert planned_size([Buffer(16, 48, 0, 1), Buffer(64, None, 0, 1)]) == 128
    assert planned_size([]) == 0


@pytest.fixture
def model(tmp_path):
    path = tmp_path / "model.tflite"
    path.write_bytes(finished(chain("int8", [conv, conv], np.random.default_rng(0), 16)))
    return path


def test_inspect_shows_it_with_no_runtime(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "tflite_micro", None)
    target = nnkit_command("inspect", model, "--target", "tflite-micro", "--json").json["target"]
    arena = target["arena"]
    assert (target["runs"], target["faults"], arena["pointer_bits"]) == (True, [], 64)
    assert arena["bytes"] >= arena["persistent_bytes"] + arena["activation_bytes"]
    text = nnkit_command("inspect", model, "--target", "tflite-micro").out
    assert f"{arena['bytes']:,} bytes, with 64-bit pointers" in text
    assert "runs it" in text


def test_dynamic_dimensions_count_at_their_stored_sizes(tmp_path):
    sizes = []
    for signature in (None, [-1, 100]):
        net = MicroNet()
        x, y = (net.value(3, 100, shapeSignature=signature) for _ in range(2))
        net.graph.inputs.append(x)
        (tmp_path / "m").write_bytes(net.serialized(net.op("NEG", x, out=y)))
        sizes.append(micro_arena(nnkit.load(tmp_path / "m")).activations)
    assert sizes == [2400, 2400]


def test_another_format_gets_the_command_that_converts_it():
    done = nnkit_command("inspect", DIGITS, "--target", "tflite-micro")
    assert done.code == 0
    assert "nnkit convert MODEL model.tflite --target tflite-micro" in done.out


def test_an_operator_without_a_kernel_leaves_it_unknown(tmp_path):
    net = MicroNet()
    (tmp_path / "m").write_bytes(net.serialized(net.op("SIGN", net.input(4), out=net.value(4))))
    done = nnkit_command("inspect", tmp_path / "m", "--target", "tflite-micro", "--json")
    target = done.json["target"]
    assert (done.code, target["runs"], target["arena"]) == (0, False, None)
    assert "SIGN" in target["no_arena_because"]


def test_other_targets_get_a_verdict_alone():
    target = nnkit_command("inspect", DIGITS, "--target", "onnxruntime", "--json").json["target"]
    assert target["runs"]
    assert "arena" not in target
    nnkit_command("inspect", DIGITS, "--target", "micro").fails(2, "micro")


def test_every_builtin_of_the_target_has_its_memory_listed():
    builtins = {kind for kind in TARGET.kernels if "." not in kind}
    assert builtins == {kind for kind in KERNELS if "." not in kind}
