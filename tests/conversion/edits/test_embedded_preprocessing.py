"""`convert --embed-preprocessing`."""

import numpy as np
import pytest
from helpers.cli import nnkit_command
from helpers.editing import (
    FORMATS,
    assert_close,
    classifier,
    convert,
    decibels,
    interface,
    normal,
    run,
)
from helpers.models.onnx_nets import onnx_model
from PIL import Image

import nnkit
from nnkit.conversion.edits import preprocessing

MEAN, STD = np.float32([0.4, 0.5, 0.6]), np.float32([0.2, 0.25, 0.3])
EMBED = ["--embed-preprocessing", "--mean", "0.4,0.5,0.6", "--std", "0.2,0.25,0.3", "--bgr"]
PIXELS = np.random.default_rng(0).integers(0, 256, (6, 3, 6, 5), np.uint8)
SCALED = np.float32((PIXELS[:, ::-1] / 255 - MEAN[:, None, None]) / STD[:, None, None])


@pytest.fixture
def source(saved):
    return saved(classifier(), "m.onnx")


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_the_model_takes_pixels(source, tmp_path, suffix, layout):
    out = tmp_path / f"out.{suffix}"
    result = convert(source, out, *EMBED, *(["--layout", "nhwc"] * (layout == "nhwc")))
    assert "takes uint8 RGB" in result.out and "verified" in result.out and not result.err
    pixels = PIXELS[:1].transpose(0, 2, 3, 1).copy() if layout == "nhwc" else PIXELS[:1]
    assert interface(out)[0] == f"x uint8[{','.join(map(str, pixels.shape))}]"
    assert_close(run(out, pixels)[0], run(source, SCALED[:1])[0])


def test_an_image_file_gives_the_same_without_options(source, tmp_path):
    photo, out = tmp_path / "photo.png", tmp_path / "out.onnx"
    Image.fromarray(PIXELS[0].transpose(1, 2, 0)).save(photo)
    convert(source, out, *EMBED, "-i", photo)
    before, after = (
        np.array(
            nnkit_command("run", *line, "--backend", "ref", "--json").json["outputs"][0]["values"]
        )
        for line in ([source, photo, *EMBED[1:]], [out, photo])
    )
    assert_close(after, before)


def test_python_takes_the_options_as_keywords(source, tmp_path):
    out = tmp_path / "out.onnx"
    nnkit.convert(source, out, embed_preprocessing=True, mean=127.5, std=[64], inputs=[PIXELS[:1]])
    expected = run(source, np.float32((PIXELS[:1] - 127.5) / 64))[0]
    assert_close(run(out, PIXELS[:1])[0], expected)


def test_the_verification_does_its_own_preprocessing(source, tmp_path, monkeypatch):
    monkeypatch.setattr(preprocessing, "_in_source_order", lambda t, image, pixels, axis: pixels)
    nnkit_command("convert", source, tmp_path / "o.onnx", *EMBED).fails(1, "first differs")


def test_only_colour_images_become_pixels(saved, tmp_path):
    model = onnx_model(
        "(float[1,1,4,4] mask, float16[1,3,4,4] x, float[1,4] gain) => (y)",
        "p = MaxPool<kernel_shape=[1,1]>(x)  f = Cast<to=1>(p)  m = Mul(f, mask)  y = Mul(m, gain)",
    )
    convert(saved(model), tmp_path / "out.onnx", "--embed-preprocessing")
    types = [x.type.name for x in nnkit.load(tmp_path / "out.onnx").inputs]
    assert types == ["float32", "uint8", "float32"]


@pytest.mark.parametrize(
    ("suffix", "samples"), [("onnx", PIXELS), ("circle", PIXELS), ("tflite", SCALED)], ids=FORMATS
)
def test_all_edits_together_with_quantising(source, saved, tmp_path, suffix, samples):
    out = tmp_path / f"out.{suffix}"
    edits = [*EMBED, "--simplify", "--rename", "x=image", "--rename", "y=scores"]
    edits += ["--shape", "batch=?", "--layout", "nhwc"]
    found = convert(source, out, *edits, "--dtype", "int8", "--calibrate", saved(samples), "--json")
    model = nnkit.load(out)
    assert [x.name for x in (*model.inputs, *model.outputs)] == ["image", "scores"]
    assert model.inputs[0].dtype == np.uint8 and "CAST" not in found.json["operators"]
    expected = np.concatenate([run(source, x[None])[0] for x in SCALED])
    measured = decibels(run(out, PIXELS.transpose(0, 2, 3, 1).copy())[0], expected)
    assert measured > 25 and found.json["accuracy"]["sqnr"] == pytest.approx(measured, abs=3)


@pytest.mark.parametrize(
    "options", ["float16", "weights-int8", "uint8 --io-type uint8", "int16x8 --io-type int16"]
)
def test_other_types(source, saved, tmp_path, options):
    out, samples = tmp_path / "out.tflite", ["--calibrate", saved(PIXELS)] * ("int" in options)
    found = convert(source, out, *EMBED, "--dtype", *options.split(), *samples, "--json").json
    y, row = run(out, PIXELS[:1])[0].astype(float), found["outputs"][0]
    real = (y - row.get("zero_point", 0)) * row.get("scale", 1)
    assert decibels(real, run(source, SCALED[:1])[0]) > 25


@pytest.mark.parametrize("scaling", [[], EMBED[1:]], ids=["as stored", "scaled"])
@pytest.mark.parametrize("suffix", ["tflite", "onnx"])
def test_a_quantised_input(source, saved, tmp_path, scaling, suffix):
    small, out = tmp_path / "small.tflite", tmp_path / f"out.{suffix}"
    convert(source, small, "--dtype", "int8", "--io-type", "int8", "--calibrate", saved(SCALED))
    convert(small, out, "--embed-preprocessing", *scaling)
    quant = nnkit.load(small).inputs[0].quant
    steps = np.rint(SCALED / quant.scale[0]) + quant.zero_point[0] if scaling else PIXELS - 128.0
    expected = run(small, steps[:1].clip(-128, 127).astype(np.int8))[0]
    assert np.abs(run(out, PIXELS[:1])[0].astype(int) - expected).max() <= (suffix == "onnx")


def test_what_is_no_image_is_refused(source, saved, tmp_path):
    out, table = tmp_path / "o.onnx", onnx_model("(float[1,4] x) => (y)", "y = Relu(x)")
    nnkit_command("convert", saved(table), out, *EMBED).fails(2, "finds no image")
    floats = saved(PIXELS[:1].astype(np.float32))
    nnkit_command("convert", source, out, *EMBED, "-i", floats).fails(2, "save pixels as uint8")
    nnkit_command("convert", source, out, EMBED[0], "--mean", "1,1,1,1").fails(2, "3 channels")
    wrong = saved(normal(1, 6, 5, 3).astype(np.uint8))
    nnkit_command("convert", source, out, *EMBED, "-i", wrong).fails(2, "[1,6,5,3]")
