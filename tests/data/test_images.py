"""Images as inputs, and class names for outputs, through the command line."""

import io
import json
import struct
import sys
import zlib

import numpy as np
import pytest
from helpers.case import Const, const, data
from helpers.cli import nnkit_command
from helpers.feeding import echo, fed
from helpers.models.circle_nets import Q, circle_op
from helpers.models.onnx_nets import OnnxNet, onnx_op
from PIL import Image, ImageOps

import nnkit

RGB = np.random.default_rng(0).integers(0, 256, (5, 6, 3), "uint8")
GREY, FLOAT = RGB[..., 0], data(1)


def encoded(image, kind="PNG", **options):
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def palette():
    image = Image.frombytes("P", (6, 5), bytes(range(30)))
    image.putpalette(RGB.tobytes())
    return image


def on_its_side():
    exif = Image.Exif()
    exif[0x0112] = 6  # turn it clockwise to view it
    return encoded(np.rot90(RGB), exif=exif)


ALPHA = np.where(GREY < 128, 0, 255).astype("uint8")
FILES = {
    **{kind: (encoded(RGB, kind), RGB) for kind in ("PNG", "BMP", "TIFF", "PPM")},
    "WebP": (encoded(RGB, "WEBP", lossless=True), RGB),
    "JPEG": (encoded(np.full_like(RGB, 96), "JPEG"), np.full_like(RGB, 96)),
    "GIF": (encoded(palette(), "GIF"), RGB),
    "palette": (encoded(palette()), RGB),
    "grey": (encoded(GREY), np.dstack([GREY] * 3)),
    "1 bit": (encoded(GREY >= 128), np.dstack([ALPHA] * 3)),
    "16 bits": (encoded(GREY.astype("uint16") * 257), np.dstack([GREY] * 3)),
    "alpha": (encoded(np.dstack([RGB, ALPHA])), np.where(ALPHA[..., None], RGB, 255)),
    "EXIF orientation": (on_its_side(), RGB),
}


@pytest.fixture
def png(saved):
    return saved(encoded(RGB), "photo.png")


@pytest.mark.parametrize("kind", FILES)
def test_kinds_of_image(saved, kind):
    content, wanted = FILES[kind]
    y, _ = fed(saved(echo(RGB[None])), saved(content, "фото 1.JPG"))
    np.testing.assert_array_equal(y[0], wanted)


def resized(height, width, mode="RGB"):
    image = Image.fromarray(RGB).convert(mode).resize((width, height), Image.Resampling.BILINEAR)
    return np.asarray(image)


@pytest.mark.parametrize(
    ("declared", "wanted"),
    [
        ([1, 3, 7, 9], resized(7, 9).transpose(2, 0, 1)[None]),
        (["n", 7, 9, 3], resized(7, 9)[None]),
        ([1, 1, 7, 9], resized(7, 9, "L")[None, None]),
        ([1, 7, 9, 4], resized(7, 9, "RGBA")[None]),
        (["n", 3, "h", "w"], RGB.transpose(2, 0, 1)[None]),
        (["n", 3, 10, "w"], resized(10, 12).transpose(2, 0, 1)[None]),
        (["n", "h", 12, 3], resized(10, 12)[None]),
        (["n", "num_channels", "h", "w"], RGB.transpose(2, 0, 1)[None]),
        (["n", "?", 7, 9], resized(7, 9).transpose(2, 0, 1)[None]),
        ([3, 7, 9], resized(7, 9).transpose(2, 0, 1)),
        ([7, 9, 3], resized(7, 9)),
        (["n", 7, 9], resized(7, 9, "L")[None]),
        ([7, 9], resized(7, 9, "L")),
    ],
)
def test_the_input_gives_the_layout_and_the_size(saved, png, declared, wanted):
    y, notes = fed(saved(echo(FLOAT, declared)), png)
    np.testing.assert_array_equal(y, wanted / np.float32(255))
    assert notes.count("note:") == 1 and "pixels 0 to 1" in notes


@pytest.mark.parametrize(
    ("declared", "words"),
    [
        ([1, 3, 8, 3], "first or last"),
        (["a", "b", "d", "e"], "--shape"),
        (None, "--shape"),
        ([1, 784], "no axis can be the channels"),
        ([1, "steps", 80], "no axis can be the channels"),
        ([1, 5, 8, 8], "no axis can be the channels"),
        ([2, 3, 8, 8], "a batch of 2"),
    ],
)
def test_an_unclear_layout_is_refused(saved, png, declared, words):
    nnkit_command("run", saved(echo(FLOAT, declared)), png).fails(2, words)


def test_shape_settles_dynamic_dimensions(saved, png):
    y, _ = fed(saved(echo(FLOAT, list("abde"))), png, "--shape", "1,7,9,3", "--pixel-range", 255)
    np.testing.assert_array_equal(y[0], resized(7, 9))


@pytest.mark.parametrize(
    ("options", "wanted", "words"),
    [
        (
            "--mean 0.485,0.456,0.406 --std 0.229,0.224,0.225",
            (RGB / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225],
            "pixels 0 to 1, minus 0.485,0.456,0.406, divided by 0.229,0.224,0.225",
        ),
        ("--mean 127.5 --std 127.5", RGB / 127.5 - 1, "pixels 0 to 255, minus 127.5"),
        ("--mean 0.5 --std 0.5", RGB / 127.5 - 1, "pixels 0 to 1"),
        ("--std 255", RGB / 255, "pixels 0 to 255, divided by 255"),
        ("--mean 104,117,123 --bgr", RGB[..., ::-1] - [104, 117, 123], "BGR"),
        ("--mean 0.5 --std 2 --pixel-range 1", (RGB / 255 - 0.5) / 2, "pixels 0 to 1"),
    ],
)
def test_mean_and_std(saved, png, options, wanted, words):
    y, notes = fed(saved(echo(FLOAT, [1, 3, 5, 6])), png, *options.split())
    np.testing.assert_allclose(y[0].transpose(1, 2, 0), wanted, atol=1e-6)
    assert words in notes


@pytest.mark.parametrize(
    ("like", "options", "words"),
    [
        (FLOAT, "--mean 0,5", "cannot read --mean"),
        (FLOAT, "--std 0", "above 0"),
        (FLOAT, "--mean 0.5 --std 58", "--pixel-range"),
        (FLOAT, "--mean 1,2,3", "1 channel"),
        (RGB, "--mean 0.5", "it takes pixels from 0 to 255"),
        (RGB.astype("int8"), "", "cannot hold pixels"),
    ],
)
def test_unclear_scales_are_refused(saved, png, like, options, words):
    nnkit_command("run", saved(echo(like, [1, 1, 5, 6])), png, *options.split()).fails(2, words)


def test_mean_says_that_it_leaves_arrays_alone(saved):
    y, notes = fed(saved(echo(FLOAT)), "[3]", "--mean", 1)
    assert y == 3 and "no effect from --mean" in notes


@pytest.mark.parametrize(("dtype", "zero"), [("uint8", 128), ("int8", 0)])
def test_quantised_inputs(saved, png, dtype, zero):
    model = saved(circle_op("DEQUANTIZE", Q(RGB[None].astype(dtype), 1 / 128, zero)))
    np.testing.assert_array_equal(fed(model, png)[0][0], RGB / 128 - 1)
    y, notes = fed(model, png, "--mean", 100, "--std", 256)
    assert np.abs(y[0] - (RGB / 256 - 100 / 256)).max() == 1 / 256 and "was quantised" in notes


def test_bad_images(saved, png, monkeypatch):
    model, whole = saved(echo(RGB[None])), png.read_bytes()
    nnkit_command("run", model, saved(whole[:-60])).fails(2, "damaged image")
    nnkit_command("run", model, saved(encoded(data(5, 6), "TIFF"))).fails(2, "range is not known")
    for side in (12_000, 100_000):
        chunk = b"IHDR" + struct.pack(">II", side, side) + whole[24:29]
        bomb = whole[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + whole[33:]
        nnkit_command("run", model, saved(bomb)).fails(3, "134,217,728 pixels")
    monkeypatch.setitem(sys.modules, "PIL", None)
    nnkit_command("run", model, png).fails(3, "Pillow", "`images` extra")


def test_every_command_takes_images(saved, png, tmp_path):
    model = saved(onnx_op("Relu", data(1, 5, 6, 3)))
    for line in (
        ["bench", model, png, "--backend", "ref", "--runs", 1],
        ["compare", model, png, "--backend", "ref,ref"],
        ["convert", model, tmp_path / "out.circle", "-i", png],
    ):
        result = nnkit_command(*line, "--mean", 9, "--std", 2, "--bgr")
        assert result.code == 0, result.err
        assert "BGR" in result.err and "minus 9, divided by 2" in result.err


def test_a_folder_of_images_gets_one_note(saved, tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for side in (2, 3, 4):
        (folder / f"{side}.png").write_bytes(encoded(RGB[:side]))
    line = ["run", saved(echo(RGB[None])), "--each", folder, "-o", f"{tmp_path}/out/"]
    result = nnkit_command(*line, "--backend", "ref")
    assert result.code == 0 and result.err.count("an image was given") == 1


def test_calibrating_on_images(saved, tmp_path):
    net = OnnxNet()
    model = saved(net.model(net.op("Conv", data(1, 3, 5, 6), Const(data(2, 3, 1, 1)))))
    (folder := tmp_path / "photos").mkdir()
    (folder / "README.txt").write_text("two photos")
    for shade in (0, 255):
        (folder / f"{shade}.PNG").write_bytes(encoded(np.full_like(RGB, shade)))
    line = ["convert", model, out := tmp_path / "out.tflite", "--dtype", "int8"]
    result = nnkit_command(*line, "--calibrate", folder, "--mean", 55, "--std", 10)
    assert result.code == 0 and "on 2 samples" in result.out, result.err
    assert result.err.count("an image was given") == 1 and "README.txt" in result.err
    first = next(node for node in nnkit.load(out).graph.nodes if node.op == "QUANTIZE")
    assert first.outputs[0].quant.scale == pytest.approx((0.1,))


NAMES = ["cat", "Hund, groß", "[bold]\x1b[31m"]
SCORES = "[[0.2, 0.7, 0.1]]"
LABEL_FILES = {
    "lines": "\n".join(NAMES),
    "CRLF and blank lines at the end": "\r\n".join([*NAMES, "", ""]),
    "numbered": "".join(f"{i}  {name}\n" for i, name in enumerate(NAMES)),
    "list": json.dumps(NAMES),
    "by index": json.dumps(dict(reversed(list(enumerate(NAMES))))),
    "by name": json.dumps({name: i for i, name in enumerate(NAMES)}),
    "Keras": json.dumps({i: [f"n{i}", name] for i, name in enumerate(NAMES)}),
    "Hugging Face": json.dumps({"layers": 2, "id2label": dict(enumerate(NAMES))}),
    "Python": repr(dict(enumerate(NAMES))),
}


@pytest.fixture
def classify(saved):
    model = saved(echo(data(1, 3)))
    return lambda labels, *more: nnkit_command(
        "run", model, SCORES, "--backend", "ref", "--labels", saved(labels), *more
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("form", LABEL_FILES)
def test_labels(classify, form, encoding):
    result = classify(LABEL_FILES[form].encode(encoding), "--top", 3, "--json")
    (top,) = result.json["outputs"][0]["top"]
    assert [(row["index"], row["label"]) for row in top] == [(i, NAMES[i]) for i in (1, 0, 2)]


def test_labels_are_shown_as_text(classify):
    header, first, _, last = classify("\n".join(NAMES).encode()).out.splitlines()
    assert header.split()[-1] == "label" and first.endswith("0.7    Hund, groß")
    assert last.endswith("[bold]\\x1b[31m")
    assert "2 stars" in classify(b"1 star\n2 stars\n3 stars", "--top", 1).out
    assert classify(b"[PAD]\n\nword", "--top", 3).out.endswith("word\n")


def test_another_count_of_labels_is_never_silent(classify):
    classify(b"a\nb\n").fails(2, "2 labels", "3 classes", "background")
    classify(b"a\nb\nc\nd\n").fails(2, "4 labels", "3 classes")
    result = classify(b"background\na\nb\nc\n", "--top", 1)
    assert result.out.endswith(" b\n") and "label 1 names class 0" in result.err


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"\n", "no labels"),
        ("a\ngroß\nc".encode("latin-1"), "UTF-8"),
        (b'["a", "b"', "not valid JSON"),
        (b'```json\n["a", "b", "c"]\n```', "not valid JSON"),
        (b'{"a": "b"}', "which index"),
        (b"[" * 10**5, "not valid JSON"),
    ],
    ids=range(6),
)
def test_bad_label_files(classify, content, words):
    classify(content).fails(2, words)


def test_labels_go_to_the_output_that_has_the_classes(saved):
    net = OnnxNet()
    x = net.input(data(1, 3))
    model = saved(net.model(net.op("Concat", x, const([[9]], "float32"), axis=1), net.op("Neg", x)))
    result = nnkit_command("run", model, SCORES, "--labels", saved(b"a\nb\nc"), "--json")
    other, classes = (y["top"][0][0] for y in result.json["outputs"])
    assert "label" not in other and classes["label"] == "c"


def tiff(width, bits, strips, **tags):
    """One row of pixels, uncompressed. `tags` override the usual ones by their numbers: t262=0."""
    starts = np.cumsum([8, *map(len, strips)]).tolist()
    fields = {256: [width], 257: [1], 258: [bits] * len(strips), 262: [1], 273: starts[:-1]}
    fields |= {277: [len(strips)], 279: [*map(len, strips)]}
    fields |= {int(name[1:]): [value] for name, value in tags.items()}
    body, entries = b"".join(strips), b""
    for tag, values in sorted(fields.items()):
        entries += struct.pack(
            "<HHII", tag, 4, len(values), 8 + len(body) if values[1:] else values[0]
        )
        body += struct.pack(f"<{len(values)}I", *values)
    table = struct.pack("<H", len(fields)) + entries + bytes(4)
    return b"II*\0" + struct.pack("<I", 8 + len(body)) + body + table


THIRDS = np.uint16([0, 0x5555, 0xFFFF])
BLACK_GREY_WHITE = {
    "4 bits": tiff(3, 4, [b"\x05\xf0"]),
    "12 bits": tiff(3, 12, [b"\x00\x05\x55\xff\xf0"]),
    "16 bits": tiff(3, 16, [THIRDS.tobytes()]),
    "8 bits, white is zero": tiff(3, 8, [b"\xff\xaa\x00"], t262=0),
    "16 bits, white is zero": tiff(3, 16, [(~THIRDS).tobytes()], t262=0),
    "12 bits, upside down": tiff(3, 12, [b"\xff\xf5\x55\x00\x00"], t274=3),
    "10 bits in a PGM": b"P2 3 1 1023 0 341 1023",
    "16 bits with a transparent grey": encoded(np.uint16([[0, 0x5555, 7]]), transparency=7),
}


@pytest.mark.parametrize("kind", BLACK_GREY_WHITE)
def test_every_depth_spans_black_to_white(saved, kind):
    y, _ = fed(
        saved(echo(np.zeros((1, 1, 3, 1), "uint8"), [1, "h", "w", 1])),
        saved(BLACK_GREY_WHITE[kind]),
    )
    assert y.ravel().tolist() == [0, 85, 255]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (tiff(2, 8, [b"\x80\x7f"], t339=2), "range is not known"),
        (tiff(1, 16, [b"\x80\x7f"], t339=2), "range is not known"),
        (tiff(1, 32, [bytes(4)]), "range is not known"),
        (tiff(3, 16, [THIRDS.tobytes()] * 3, t262=2, t284=2), "separate planes"),
    ],
)
def test_pixels_that_would_be_misread_are_refused(saved, content, words):
    nnkit_command("run", saved(echo(RGB[None])), saved(content)).fails(2, words)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_bad_exif_tag_does_not_hide_the_orientation(saved, orientation):
    (sound := Image.Exif())[274] = orientation
    wanted = ImageOps.exif_transpose(Image.open(io.BytesIO(encoded(RGB, exif=sound))))
    # The resolution, which should be a fraction, is text.
    tags = struct.pack(">HHHIHH", 2, 274, 3, 1, orientation, 0) + struct.pack(">HHI", 283, 2, 4)
    photo = encoded(RGB, exif=b"MM\0*\0\0\0\x08" + tags + b"300\0" + bytes(4))
    y, _ = fed(saved(echo(RGB[None], [1, "h", "w", 3])), saved(photo))
    np.testing.assert_array_equal(y[0], wanted)


def test_unreadable_exif_data_is_passed_over_with_a_note(saved):
    y, notes = fed(saved(echo(RGB[None])), saved(encoded(RGB, exif=b"not EXIF at all")))
    assert (y[0] == RGB).all() and "EXIF data is damaged" in notes
