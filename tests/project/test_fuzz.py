"""A quick run of the fuzzer, proof that it sees faults, and the faults that it has found."""

import io
import json
import os
import re
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from helpers.case import Const, const, data
from helpers.cli import ROOT, nnkit_command
from helpers.models.circle_nets import CircleNet, Q, circle_op
from helpers.models.onnx_nets import OnnxNet, onnx_op, onnx_text

# Each takes the place of `validate`, in the worker of one seed.
PLANTED = """
import ctypes, sys
from fuzz import __main__, samples, worker
from nnkit.validation import validate

def hang():
    while True:
        pass

def make(seed, **_):
    return samples.Sample("a plant", commands=[["validate", str(seed)]])

faults = [lambda: 1 / 0, lambda: ctypes.string_at(0), hang, lambda: bytes(1 << 40)]
validate.validate = lambda path, **_: faults[int(path)]()
samples.make, worker.HANG_SECONDS = make, 0.5
sys.exit(__main__.main())
"""


def python(*arguments):
    path = os.pathsep.join(map(str, [ROOT / "tests", ROOT]))
    line, env = [sys.executable, *map(str, arguments)], {**os.environ, "PYTHONPATH": path}
    return subprocess.run(line, env=env, capture_output=True, text=True, check=False)


def test_a_quick_run_finds_nothing(tmp_path):
    done = python("-m", "fuzz", "--count", 300, "--keep", tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.search(r"validate +exit 0: (\d+)", done.stdout)[1]) > 80
    assert int(re.search(r"run cpu +exit 0: (\d+)", done.stdout)[1]) > 10


def test_it_outlives_and_keeps_what_it_finds(tmp_path):
    done = python("-c", PLANTED, "--count", 4, "--keep", tmp_path)
    assert done.returncode == 1, done.stdout + done.stderr
    for seed, words in enumerate(["ZeroDivisionError", "a crash", "a hang", "MemoryError"]):
        assert (tmp_path / str(seed) / "fault.txt").read_text().startswith(words)


@pytest.mark.parametrize("backend", ["ref", "cpu"])
def test_an_exponent_may_be_wider_than_its_base(backend):
    exponents = np.array([2**31, 2**40 + 1, -(2**63), -(2**63)])
    (found,) = onnx_op("Pow", np.int32([3, -1, -1, 2]), exponents).run(backend)
    assert found.tolist() == [pow(3, 2**31, 2**32), -1, 1, 0]


def package(method):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        archive.writestr("metadata/MANIFEST", json.dumps({"models": ["net.circle"]}))
    return file.getvalue()


def resource_with_data():
    net = CircleNet()
    return net.case(net.op("DENSIFY", net.tensor("resource", [6], buffer=net.buffer(data(2)))))


def variant_with_data():
    net = CircleNet()
    raw = net.tensor("variant", [2, 3], buffer=net.buffer(data(5)))
    return net.case(net.op("TRANSPOSE", raw, const([1, 0], "int32"), out="variant"))


def optional_of_no_type(op="LeakyRelu"):
    net = OnnxNet()
    model = net.model(net.op(op, data(3)))
    model.graph.input[0].type.optional_type.SetInParent()
    return model


IMAGE = data(1, 1, 3, 3)
FOUND = {
    "an archive that is not deflated": (package(zipfile.ZIP_LZMA), "validate", 1),
    "padding that outgrows memory": (
        onnx_op("Conv", IMAGE, Const(IMAGE), dilations=[2**30] * 2, auto_pad="SAME_UPPER"),
        "run --random --backend ref",
        3,
    ),
    "a result of quantised uint64": (
        circle_op("RELU", Q(data(3, dtype="uint64"), 0.1), out=Q("uint64", 0.2)),
        "validate",
        0,
    ),
    "a result of quantised int64": (
        circle_op("QUANTIZE", Q(data(3, dtype="uint8"), 0.1), out=Q("int64", 0.2)),
        "run --random --backend ref",
        0,
    ),
    "scales that do not fit a computed shape": (
        circle_op("QUANTIZE", data(3, 4), out=Q("int8", [0.1, 0.2])),
        "validate",
        1,
    ),
    "a resource that holds data": (resource_with_data(), "validate", 1),
    "an optional of no type": (optional_of_no_type(), "run --backend ref", 2),
    "the same, for a kernel": (optional_of_no_type("Exp"), "run --backend ref", 2),
    "no scales, for no channels": (
        onnx_op("DequantizeLinear", data(2, 0, dtype="uint8"), Const(data(0))),
        "convert out.tflite",
        0,
    ),
    "an input that TFLite cannot hold": (
        onnx_text("g (float[2147483648, 3] x, int64[2] s) => (float[a, b] y) { y = Expand(x, s) }"),
        "convert out.tflite --no-verify",
        3,
    ),
    "an input too large to transpose": (
        onnx_text(
            """g (float[2, 5, 9223372036854775807, 7] x) => (float[2, 5, 9, 4] y)
            <int64[4] s = {2, 5, 9, 4}> { y = Resize(x, , , s) }"""
        ),
        "convert out.tflite --no-verify",
        3,
    ),
    "an unused input that TFLite cannot hold": (
        onnx_text(
            """g (float[0, 1099511627776] x) => (float[3, 0] y)
            <int64[2] s = {3, 0}> { y = Reshape<allowzero = 1>(x, s) }"""
        ),
        "convert out.tflite --no-verify",
        3,
    ),
    "a constant that cannot be decoded": (variant_with_data(), "run", 3),
    "a signalling NaN": (
        onnx_op("Identity", Const(np.uint32([0x7F800001, 0]).view("float32"))),
        "run --top 1 --backend ref",
        0,
    ),
    "an output that TFLite cannot hold": (
        onnx_op("Range", const(0), const(2**40), const(1)),
        "convert out.tflite --no-verify",
        3,
    ),
}


@pytest.mark.parametrize("name", FOUND)
def test_what_it_has_found(name, saved, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, line, code = FOUND[name]
    command, *options = line.split()
    result = nnkit_command(command, saved(model), *options)
    assert result.code == code, result.err
    assert "not enough memory" not in result.err
