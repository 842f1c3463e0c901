"""`convert --to c-array` writes source that compiles, and that holds the verified model."""

import re
import subprocess

import numpy as np
import pytest
from helpers.cli import DIGITS, SEVEN, nnkit_command, nnkit_piped, require_program
from helpers.models.micro_nets import MicroNet, chain, conv, finished, residual

import nnkit
from nnkit.analysis.arena import micro_arena
from nnkit.targets.micro.resolver import ADD_METHODS

# Just enough of the runtime's header to count the calls.
RESOLVER = """
#pragma once
enum TfLiteStatus { kTfLiteOk, kTfLiteError };
namespace tflite {
template <unsigned capacity> struct MicroMutableOpResolver {
  unsigned added = 0;
  TfLiteStatus Add() { return ++added <= capacity ? kTfLiteOk : kTfLiteError; }
  TfLiteStatus AddAdd() { return Add(); }
  TfLiteStatus AddConv2D() { return Add(); }
  TfLiteStatus AddRelu() { return Add(); }
};
}
"""
MAIN = """
#include <stdint.h>
#include <stdio.h>
#include "net.h"
int main(void) {
  volatile uintptr_t address = (uintptr_t)net_data;
#ifdef __cplusplus
  net_op_resolver resolver;
  if (net_add_operators(resolver) != kTfLiteOk || resolver.added != 3) return 1;
#endif
  fprintf(stderr, "%u %u", NET_ARENA_SIZE, (unsigned)(address % 16));
  return fwrite(net_data, 1, NET_SIZE, stdout) != sizeof net_data;
}
"""
HOSTILE = '*/ #include "/etc/passwd" /*'
STRICT = ("-Wall", "-Wextra", "-Werror", "-pedantic", "-I.")


@pytest.fixture
def model(tmp_path):
    net = chain("int8", [conv, residual, conv], np.random.default_rng(0), 4)
    net.model.description = net.graph.name = net.graph.tensors[0].name = HOSTILE
    (tmp_path / "source.tflite").write_bytes(finished(net))
    return tmp_path / "source.tflite"


def compiled(folder, source):
    """Compile a C or C++ file in the folder, and return the compiler's result."""
    header = folder / "tensorflow/lite/micro/micro_mutable_op_resolver.h"
    header.parent.mkdir(parents=True, exist_ok=True)
    header.write_text(RESOLVER)
    name, standard = ("gcc", "-std=c99") if source.endswith(".c") else ("g++", "-std=c++11")
    line = [require_program(name), standard, *STRICT, "-c", source]
    return subprocess.run(line, cwd=folder, capture_output=True, text=True, check=False)


def array_in(text):
    return bytes.fromhex("".join(re.findall(r"0x(\w\w),", text)))


@pytest.mark.parametrize("main", ["main.c", "main.cc"])
@pytest.mark.parametrize("name", ["net.c", "net.cc", "net.h"])
def test_it_compiles_and_holds_the_verified_bytes(model, tmp_path, name, main):
    assert nnkit.convert(model, tmp_path / name).verification.outputs
    nnkit.convert(model, twin := tmp_path / "twin.tflite", target="tflite-micro")
    (tmp_path / main).write_text(MAIN)
    for source in {main, name} - {"net.h"}:
        assert compiled(tmp_path, source).stderr == ""
    subprocess.run([require_program("g++"), *tmp_path.glob("*.o")], cwd=tmp_path, check=True)
    done = subprocess.run([tmp_path / "a.out"], capture_output=True, check=True)
    assert done.stdout == twin.read_bytes()
    assert done.stderr.decode() == f"{micro_arena(nnkit.load(twin)).size} 0"
    assert not any("passwd" in path.read_text() for path in tmp_path.glob("net.[ch]*"))


def test_an_onnx_model_is_converted_on_the_way(tmp_path):
    done = nnkit_command("convert", DIGITS, tmp_path / "9 digits.cc", "-i", SEVEN, "--static")
    assert done.code == 0, done.err
    assert '"9 digits.h"' in done.out
    text = (tmp_path / "9 digits.cc").read_text()
    assert "model_9_digits_data[" in text
    (tmp_path / "back").write_bytes(array_in(text))
    assert nnkit.validate(tmp_path / "back", target="tflite-micro").ok
    inputs = [np.load(SEVEN)]
    got, want = (nnkit.Session(path, "ref").run(inputs) for path in (tmp_path / "back", DIGITS))
    np.testing.assert_allclose(got[0], want[0], atol=1e-5)


def test_standard_output_gets_one_header(model):
    done = nnkit_piped(b"", "convert", model, "-", "--to", "c-array")
    assert array_in(done.out) == model.read_bytes()
    assert "inline TfLiteStatus model_add_operators" in done.out


def test_a_source_refuses_another_models_header(model, tmp_path):
    nnkit.convert(model, tmp_path / "net.c")
    old = (tmp_path / "net.c").read_text()
    model.write_bytes(finished(chain("int8", [conv], np.random.default_rng(1), 4)))
    nnkit.convert(model, tmp_path / "net.c")
    (tmp_path / "net.c").write_text(old)
    assert "written for another model" in compiled(tmp_path, "net.c").stderr


def test_a_refusal_writes_nothing(model, tmp_path):
    (tmp_path / "mine.h").write_text("int mine;")
    nnkit_command("convert", model, tmp_path / "mine.cc").fails(2, "mine.h", "no header that nnkit")
    nnkit_command("convert", model, tmp_path / 'a"b.cc').fails(2, "cannot include")
    nnkit_command("convert", model, tmp_path / "net.cc", "--target", "onert").fails(2, "onert")
    net = MicroNet()
    out = net.tensor("int64", [1, 1], shapeSignature=[-1, 1])
    model.write_bytes(net.serialized(net.op("WHERE", np.ones(4, bool), out=out)))
    nnkit_command("convert", model, tmp_path / "net.cc").fails(3, "WHERE")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["mine.h", "source.tflite"]
    assert (tmp_path / "mine.h").read_text() == "int mine;"


def test_methods_have_the_resolvers_spelling():
    kinds = "L2_POOL_2D RELU6 ADD_N SPLIT_V PADV2 CUMSUM BATCH_MATMUL SPACE_TO_BATCH_ND SVDF"
    names = "L2Pool2D Relu6 AddN SplitV PadV2 CumSum BatchMatMul SpaceToBatchNd Svdf"
    assert [ADD_METHODS[kind] for kind in kinds.split()] == [f"Add{name}" for name in names.split()]


def test_a_signal_operator_is_resolved_though_its_memory_is_not_known(tmp_path):
    net = MicroNet()
    source = tmp_path / "m.tflite"
    source.write_bytes(net.serialized(net.op("SignalRfft", net.input(8), out=net.value(10))))
    done = nnkit_command("convert", source, tmp_path / "net.h")
    assert done.code == 0, done.err
    assert "the arena's size is left out" in done.err
    text = (tmp_path / "net.h").read_text()
    assert "AddRfft()" in text
    assert "ARENA_SIZE" not in text
