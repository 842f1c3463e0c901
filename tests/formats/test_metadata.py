"""A rebuilt model keeps the metadata that is still true, and a note names the rest."""

import io
import zipfile

import numpy as np
import onnx
import pytest
from circle_schema.v0_10 import circle
from helpers import oracles
from helpers.case import Const
from helpers.cli import nnkit_command
from helpers.models.circle_nets import CircleNet, table

import nnkit

X = np.random.default_rng(0).normal(size=(1, 4)).astype("f")
ENTRIES = {
    "TFLITE_METADATA": b"\x1c\0\0\0M001" + bytes(range(256)),
    "licence": "Apache 2.0, ünïcode. ".encode() * 40,
    "OfflineMemoryAllocation": bytes([1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]),
    "min_runtime_version": b"1.5.0\0\0\0",
}


@pytest.fixture
def convert(tmp_path):
    net = CircleNet()
    y = net.op("MUL", net.op("ADD", X, Const(X + 1), outputs=[("float32", X.shape)]), Const(X))
    buffers = {name: net.buffer(np.frombuffer(value, np.uint8)) for name, value in ENTRIES.items()}
    net.model.metadata = [table("Metadata", name=name, buffer=n) for name, n in buffers.items()]
    (source := tmp_path / "source.circle").write_bytes(net.serialized(y))
    with zipfile.ZipFile(source, "a") as archive:
        archive.writestr("labels.txt", "cat\ndog")
    np.save(tmp_path / "x.npy", X)

    def run(name, *options):
        if "int8" in options:
            options += "--calibrate", tmp_path / "x.npy"
        done = nnkit_command("convert", source, tmp_path / name, *options)
        assert done.code == 0, done.err
        return (tmp_path / name).read_bytes(), done.err

    return run


def entries_of(data):
    tables = circle.Model.ModelT.InitFromPackedBuf(data, 0)
    return {x.name.decode(): tables.buffers[x.buffer].data.tobytes() for x in tables.metadata}


def test_it_is_kept_while_the_inputs_and_outputs_are_the_same(convert):
    data, notes = convert("out.tflite", "--dtype", "int8")
    assert entries_of(data) == {name: ENTRIES[name] for name in ("TFLITE_METADATA", "licence")}
    assert 'dropped the metadata "OfflineMemoryAllocation"' in notes
    assert "TFLITE_METADATA" not in notes and "min_runtime_version" not in notes
    assert zipfile.ZipFile(io.BytesIO(data)).read("labels.txt") == b"cat\ndog"
    # Python's reader forgives offsets that count from elsewhere, but MediaPipe's does not.
    assert int.from_bytes(data[-6:-2], "little") == data.rindex(b"PK\1\2")
    np.testing.assert_allclose(oracles.run(data, [X])[0], (2 * X + 1) * X, atol=0.05)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (("--dtype", "int8", "--io-type", "int8"), "was float32[1,4], and is now int8[1,4]"),
        (("--until", "t2"), "other outputs"),
    ],
)
def test_it_is_dropped_with_a_note_once_they_change(options, reason, convert):
    data, notes = convert("out.tflite", *options)
    assert [*entries_of(data)] == ["licence"] and not zipfile.is_zipfile(io.BytesIO(data))
    assert 'dropped the metadata "TFLITE_METADATA" and the attached file "labels.txt"' in notes
    assert reason in notes


def test_onnx_keeps_the_text(convert, tmp_path):
    data, notes = convert("out.onnx")
    kept = {entry.key: entry.value.encode() for entry in onnx.load_from_string(data).metadata_props}
    assert kept == {"licence": ENTRIES["licence"]}
    assert "TFLITE_METADATA" in notes and "labels.txt" in notes
    nnkit.convert(tmp_path / "out.onnx", back := tmp_path / "back.tflite")
    assert entries_of(back.read_bytes()) == kept
