"""WAV and FLAC as inputs, whole and in pieces, and WAV as an output."""

import sys

import numpy as np
import onnx
import pytest
import soundfile
from helpers.cli import nnkit_command, nnkit_piped
from helpers.models.onnx_nets import onnx_text

import nnkit
from nnkit.data.calibration_set import load_samples

STORED = np.arange(-10, 10, dtype="int16") * 1000
MONO = STORED.astype("float32") / 32768
STEREO = np.column_stack([MONO, np.zeros_like(MONO)])
WITH_RATE = """g (float[n,t] x, float[n,1] state, int64 sr) =>
    (float[n,1] y, float[n,1] next, int64 rate) {
    axes = Constant<value_ints=[1]>()
    sum = ReduceSum(x, axes)
    y = Add(sum, state)
    next = Identity(y)
    rate = Identity(sr)
}"""


@pytest.fixture(autouse=True)
def sounds(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    soundfile.write("a.wav", STORED, 8000)
    soundfile.write("a.flac", STORED, 8000)
    soundfile.write("two.wav", STEREO, 8000, "FLOAT")


@pytest.fixture
def copy(saved):
    def copy(kind="float[1,t]", **metadata):
        text = f"g ({kind} x) => ({kind} y) {{ y = Identity(x) }}"
        model = onnx.ModelProto.FromString(onnx_text(text).model)
        onnx.helper.set_model_props(model, metadata)
        return saved(model)

    return copy


def run(*arguments):
    return nnkit_command("run", *arguments, "--backend", "ref")


@pytest.mark.parametrize(
    ("kind", "file", "expected"),
    [
        ("float[t]", "a.wav", MONO),
        ("float[n,t]", "a.flac", MONO[None]),
        ("float[n,20,1]", "a.wav", MONO[None, :, None]),
        ("int16[1,t]", "a.wav", STORED[None]),
        ("float[n,1,t]", "two.wav", MONO[None, None] / 2),
        ("float[n,2,t]", "two.wav", STEREO.T[None]),
        ("float[t,2]", "two.wav", STEREO),
    ],
)
def test_layouts(copy, kind, file, expected):
    assert "at 8,000 Hz" in run(copy(kind), file, "-o", "y.npy").err
    np.testing.assert_array_equal(np.load("y.npy"), expected, strict=True)


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ("float[1,16]", "--chunk 16"),
        ("float[1,80,3000]", "spectrogram"),
        ("float[1,2,t]", "audio of 1 channel"),
        ("int64[1,t]", "as floats, or as int16"),
    ],
)
def test_inputs_that_take_no_such_sound(copy, kind, cause):
    run(copy(kind), "a.wav").fails(2, cause)


def test_bad_files(copy, saved, monkeypatch):
    soundfile.write("empty.wav", MONO[:0], 8000)
    saved(b"RIFF\0\0\0\0WAVEjunk", "bad.wav")
    for options in ([], ["--chunk", "4"]):
        run(copy(), "empty.wav", *options).fails(2, "holds no sound")
        run(copy(), "bad.wav", *options).fails(2, "cannot be read as audio")
        run(copy(), "lost.wav", *options).fails(2, "there is no file")
    monkeypatch.setitem(sys.modules, "soundfile", None)
    run(copy(), "a.wav").fails(3, "`audio` extra")


def test_a_rate_that_does_not_fit_is_refused(copy, saved, tmp_path):
    wide = copy(sample_rate="16000")
    run(wide, "a.wav").fails(2, "8,000 Hz", 'metadata "sample_rate" is 16,000')
    run(copy(), "a.wav", "--sample-rate", "16000").fails(2, "--sample-rate is 16,000")
    run(saved(onnx_text(WITH_RATE)), "a.wav", "[[0]]", "sr=16000").fails(2, 'input "sr" is 16,000')
    default = "g (float[t] x, int64 sr) => (float[t] y) <int64 sr = {16000}> { y = Neg(x) }"
    run(saved(onnx_text(default)), "a.wav").fails(2, 'input "sr" is 16,000')
    soundfile.write("b.wav", MONO, 44100)
    pair = saved(onnx_text("g (float[t] a, float[t] b) => (float[t] y) { y = Add(a, b) }"))
    run(pair, "a.wav", "b.wav").fails(2, "44,100 Hz", "8,000")
    nnkit_command("compare", wide, "a.wav").fails(2, "8,000 Hz")
    (tmp_path / "set").mkdir()
    soundfile.write("set/a.wav", MONO, 8000)
    line = "set", "--backend", "ref", "--with", copy()
    nnkit_command("eval", wide, *line).fails(2, "8,000 Hz")
    assert nnkit_command("eval", copy(sample_rate="8000"), *line).code == 0


def test_calibrating_on_sound(copy, tmp_path):
    (tmp_path / "set").mkdir()
    soundfile.write("set/a.flac", STORED, 8000)
    np.testing.assert_equal(load_samples("set", nnkit.load(copy())), [[MONO[None]]])
    with pytest.raises(nnkit.UsageError, match="8,000 Hz"):
        load_samples("set", nnkit.load(copy(sample_rate="16000")))


def test_pieces_with_a_carried_state(saved, tmp_path):
    line = saved(onnx_text(WITH_RATE)), "--chunk", "8", "--carry", "next=state", "--keep", "time"
    line += "--format", "jsonl", "--backend", "ref"
    result = nnkit_command("run", *line, "a.flac")
    sums = [[MONO[:end].sum()] for end in (8, 16, 20)]
    np.testing.assert_allclose([row["y"] for row in result.json_lines], sums, 1e-6)
    assert [(row["time"], row["rate"]) for row in result.json_lines] == [
        (start / 8000, 8000) for start in (0, 8, 16)
    ]
    assert "4 zeros" in result.err
    assert nnkit_piped((tmp_path / "a.wav").read_bytes(), "run", *line, "-").out == result.out


def test_overlap(copy):
    assert (
        run(copy("float[1,11]"), "a.wav", "--chunk", "8", "--overlap", "3", "-o", "y.npy").code == 0
    )
    padded = np.pad(MONO, (3, 4))
    np.testing.assert_array_equal(np.load("y.npy"), [padded[n : n + 11] for n in (0, 8, 16)])
    run(copy(), "a.wav", "--overlap", "3").fails(2, "add --chunk")


@pytest.mark.parametrize("options", [[], ["--chunk", "8"], ["--chunk", "3", "--overlap", "5"]])
@pytest.mark.parametrize(
    ("kind", "file", "subtype"),
    [("float[1,2,t]", "two.wav", "FLOAT"), ("int16[t]", "a.flac", "PCM_16")],
)
def test_sound_comes_out_as_it_went_in(copy, kind, file, subtype, options):
    assert run(copy(kind), file, "-o", "y.wav", *options).code == 0
    np.testing.assert_equal(soundfile.read("y.wav"), soundfile.read(file))
    assert soundfile.info("y.wav").subtype == subtype


def test_what_a_wav_file_needs(copy, saved, tmp_path):
    x = saved(MONO[None])
    run(copy(), x, "-o", "y.wav").fails(2, "--sample-rate")
    run(copy("float[n,t]"), saved(np.zeros((9, 9), "float32")), "-o", "y.wav").fails(2, "no audio")
    run(saved(onnx_text(WITH_RATE)), "--random", "-o", "y.wav").fails(2, "--tensor")
    assert not list(tmp_path.glob("y.wav")) + list(tmp_path.glob(".*"))
    for model, options in ((copy(), ["--sample-rate", "22050"]), (copy(sample_rate="22050"), [])):
        assert run(model, x, "-o", "y.wav", *options).code == 0
        assert soundfile.info("y.wav").samplerate == 22050
