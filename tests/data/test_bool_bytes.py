"""Bool arrays that store True as another byte than 1, by every way that they can come in."""

import numpy as np
import onnx
import pytest
from helpers.cli import nnkit_command, nnkit_piped, records
from helpers.feeding import ran
from helpers.models.onnx_nets import onnx_text

import nnkit

ODD = np.uint8([0, 255, 2, 1]).view(bool)
WANTED = [[0, 1, 1, 1], [True, False, False, False]]
USES = "count = Cast<to=6>(flags) opposite = Not(flags)"
RESULTS = "(int32[n] count, bool[n] opposite)"
MODEL = onnx_text(f"g (bool[n] flags) => {RESULTS} {{ {USES} }}").model


def listed(outputs):
    return [y.tolist() for y in outputs]


@pytest.mark.parametrize("repeats", [1, 1000])
def test_after_a_call_with_ordinary_bools(backend, repeats):
    session, odd = nnkit.Session(MODEL, backend), np.tile(ODD, repeats)
    session.run([np.ones_like(odd)])
    for inputs in ([odd], {"flags": odd}, [odd[::-1].copy()[::-1]]):
        assert listed(session.run(inputs)) == [row * repeats for row in WANTED]
    assert odd.view("uint8")[1] == 255


def test_in_a_sequence(backend):
    text = f"""g (seq(bool[n]) items) => {RESULTS} <int64 first = {{0}}>
        {{ flags = SequenceAt(items, first) {USES} }}"""
    assert listed(nnkit.Session(onnx_text(text).model, backend).run([[ODD]])) == WANTED


def test_in_files_and_streams(saved, tmp_path):
    model, archive = saved(MODEL), tmp_path / "flags.npz"
    np.savez(archive, flags=ODD)
    for file in (saved(ODD), archive, saved(ODD.tobytes(), "flags.bin")):
        assert listed(ran(nnkit_command("run", model, file, "--shape", "4", "--json"))) == WANTED
    assert listed(ran(nnkit_piped(records(ODD), "run", model, "-", "--json"))) == WANTED


def test_in_a_built_constant(backend):
    builder = nnkit.GraphBuilder()
    builder.output(builder.op("Xor", builder.input("x", "bool", [4]), builder.constant(ODD)))
    assert listed(nnkit.Session(builder.build(), backend).run([[True] * 4])) == WANTED[1:]


@pytest.mark.parametrize("field", [{"raw_data": ODD.tobytes()}, {"int32_data": [0, 255, 256, 1]}])
def test_in_an_onnx_constant(backend, field):
    model = onnx.load_from_string(onnx_text("g (bool[4] x) => (y) { y = Xor(x, k) }").model)
    model.graph.initializer.add(name="k", data_type=onnx.TensorProto.BOOL, dims=[4], **field)
    session = nnkit.Session(model.SerializeToString(), backend)
    assert listed(session.run([[True] * 4])) == WANTED[1:]
