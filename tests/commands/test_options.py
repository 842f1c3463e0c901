"""An option that does nothing gets a note, and a hint names only what the user can add."""

import numpy as np
import pytest
import typer
from helpers.case import data
from helpers.cli import nnkit_command, nnkit_process
from helpers.models.onnx_nets import onnx_text
from PIL import Image

import nnkit
from nnkit.commands import app, parser
from nnkit.data.pixel_options import Pixels

X = data(1, 1, 2, 8)
WEIGHTS = "float[1,1,2,8] w = {1, 2, 3, 4, 5, 6, 7, 8, 1, 2, 3, 4, 5, 6, 7, 8}"
MODELS = {
    "fixed.onnx": "g (float[1,1,2,8] x) => (y) { y = Relu(x) }",
    "other.onnx": "g (float[1,1,2,8] x) => (z) { z = Relu(x) }",
    "dynamic.onnx": "g (float[n,1,2,8] x) => (y) { y = Relu(x) }",
    "conv.onnx": f"g (float[1,1,2,8] x) => (y) <{WEIGHTS}> {{ y = Conv(x, w) }}",
    "counts.onnx": """g (int32[4] n) => (y) {
        x = Cast <to = 1> (n)  squares = Mul(x, x)  y = Cast <to = 6> (squares)
    }""",
    "spectrum.onnx": "g (float[1,n,1] x) => (y) { y = DFT(x) }",
    "resize.onnx": """g (float[n,1,2,8] x, int64[4] s) => (y) {
        y = Resize <keep_aspect_ratio_policy = "not_larger"> (x, , , s)
    }""",
    "unique.onnx": "g (float[n] x) => (y) { y = Unique(x) }",
    "custom.onnx": "g (float[n,4] x) => (float[n,4] y) { b = local.Warp(x) c = Neg(b) y = Abs(c) }",
}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch, saved):
    monkeypatch.chdir(tmp_path)
    for name, text in MODELS.items():
        saved(onnx_text(text), name)
    saved(X, "x.npy"), saved(X.tobytes(), "x.bin"), saved(X.tobytes() + bytes(3), "long.bin")
    saved(np.arange(4, dtype="int32"), "counts.npy")
    (tmp_path / "images").mkdir()
    Image.new("L", (4, 4), 200).save("images/grey.png")


PIXELS = "--mean 1 --std 2 --pixel-range 255 --bgr"
FOR_INPUTS = f"--random --seed 0 --allow-padding {PIXELS} --shape x=1,1,2,8"
# A line, and the options to add to it that do nothing there.
IDLE = [
    ("run fixed.onnx x.npy", f"{FOR_INPUTS} --atol 1 --rtol 1 --dequantize --signature-names"),
    ("run fixed.onnx x.npy --backend ref", "--threads 2 --no-fallback --seed 3"),
    ("run fixed.onnx images/grey.png", "--bgr --sample-rate 8000"),
    ("run dynamic.onnx --random --shape n=2 --shape n=3", "--shape n=2"),
    (
        "compare fixed.onnx x.npy --with other.onnx",
        f"{FOR_INPUTS} --isolate --threads 1 --no-fallback",
    ),
    ("bench fixed.onnx x.npy --runs 1", f"{FOR_INPUTS} --atol 1 --rtol 1 --max-slowdown 15"),
    ("bench fixed.onnx --runs 1 --backend ref", "--threads 1 --no-fallback --tune"),
    ("inspect fixed.onnx --html page.html", "--shape ?,?,?,?"),
    ("inspect dynamic.onnx --tensors", "--shape n=1 --lenient"),
    ("validate fixed.onnx", "--shape 1,1,2,8"),
    ("convert fixed.onnx o.onnx", f"{PIXELS} --static --shape 1,1,2,8 --signature-names"),
    ("convert fixed.onnx o.onnx", "--layout nchw --dtype float16 --external-data"),
    ("convert fixed.onnx o.onnx -i x.npy", "--seed 0 --threads 1 --no-fallback"),
    ("convert conv.onnx o.onnx --dtype int8 --calibrate x.npy", PIXELS),
    ("convert conv.onnx o.onnx --dtype int16x8 --calibrate x.npy", "--calibration mse"),
    ("convert counts.onnx o.onnx --dtype int8 --calibrate counts.npy", "--io-type int8"),
    ("convert fixed.onnx o.onnx --no-verify", "--input x.npy --seed 1 --atol 1 --rtol 1"),
    ("convert fixed.onnx o.onnx --no-verify", "--backend cl --device 0 --threads 1 --no-fallback"),
    (
        "reduce fixed.onnx o.onnx x.npy --check false",
        f"{FOR_INPUTS} --atol 1 --rtol 1 --threads 1 --no-fallback",
    ),
    ("eval fixed.onnx x.npy --with other.onnx", f"{PIXELS} --shape 1,1,2,8"),
    ("eval fixed.onnx x.npy --truth x.npy --backend ref", "--threads 1 --no-fallback"),
    ("bench fixed.onnx --runs 1 --backend onnxruntime", "--profile --no-fallback"),
]
# The options that always act, or else are refused. Those that only allow or forbid are among them.
ALWAYS_READ = """--json --debug --input --signature --lenient --backend --device --strict --output
    --tensor --top --expect --each --shard --labels --with --runs --warmup --profile --trace
    --baseline --html --opset --calibrate --no-verify --from --until --to --clear --carry
    --ops --target --check --truth --class-output --min-accuracy --min-sqnr --keep-float
    --format --keep --chunk --overlap
    --simplify --rename --freeze --embed-preprocessing --diff --ignore --test"""


def flags_in(text):
    return {word for word in text.replace(",", " ").split() if word.startswith("--")}


def noted(err):
    notes = [row for row in err.splitlines() if row.startswith("note: no effect from")]
    return sorted(flag for row in notes for flag in flags_in(row.split(":")[1]))


@pytest.mark.parametrize(("line", "idle"), IDLE)
def test_an_option_without_effect_is_named_once(line, idle):
    result = nnkit_command(*line.split(), *idle.split())
    assert (result.code, noted(result.err)) == (0, sorted(flags_in(idle))), result.err


def flags_of(command):
    parameters = typer.main.get_command(app.app).commands[command].params
    return {x.opts[0] for x in parameters if x.param_type_name == "option"}


@pytest.mark.parametrize("command", typer.main.get_command(app.app).commands)
def test_every_option_is_accounted_for(command):
    tried = flags_in(" ".join(idle for line, idle in IDLE if line.startswith(command)))
    tried |= {"inspect": {"--nodes", "--tensors"}, "compare": {"--atol", "--rtol"}}.get(
        command, set()
    )
    assert not flags_of(command) - tried - flags_in(ALWAYS_READ)


@pytest.mark.parametrize(
    "line",
    [
        "run dynamic.onnx --random --seed 1 --shape n=2 --threads 1 --no-fallback",
        "run fixed.onnx long.bin --allow-padding --expect x.npy --atol 9",
        "run fixed.onnx --each images -o results --mean 1 --std 2",
        "compare fixed.onnx --seed 1 --isolate --threads 1 --no-fallback",
        "bench fixed.onnx --runs 1 --backend ref,cpu --threads 1 --atol 1",
        "convert dynamic.onnx o.onnx -i images/grey.png --mean 1 --static --no-verify",
        "convert conv.onnx o.onnx -i x.npy --dtype int8 --calibrate images --std 2",
        "convert conv.onnx o.onnx --layout nhwc --dtype float16 --seed 1",
    ],
)
def test_options_that_act_get_no_note(line):
    result = nnkit_command(*line.split())
    assert (result.code, noted(result.err)) == (0, []), result.err


def test_a_repeated_option_and_a_page_on_standard_output():
    result = nnkit_process("run", "fixed.onnx", "x.npy", "--top", 1, "--top", 2)
    assert noted(result.err) == ["--top"] and len(result.out.splitlines()) == 3
    result = nnkit_process("inspect", "fixed.onnx", "--html", "-", "--nodes", "--tensors")
    assert noted(result.err) == ["--nodes", "--tensors"]


def test_a_line_that_skips_typer_gets_the_same_notes():
    line = ["run", "fixed.onnx", "x.npy", "--random", "--std", "2", "--dequantize"]
    assert parser.parse(line) and nnkit_process(*line).err == nnkit_command(*line).err != ""


def test_python_names_its_keywords(caplog):
    nnkit.convert(
        "fixed.onnx", "o.onnx", verify=False, atol=1, static=True, pixels=Pixels(bgr=True)
    )
    nnkit.Session("fixed.onnx", "ref", threads=1, signature_names=True).run([X], padding=True)
    nnkit.validate("fixed.onnx", shapes={"x": X.shape})
    nnkit.GraphBuilder().input("x", "int8", zero_point=3)
    named = [message.split(":")[0].removeprefix("no effect from ") for message in caplog.messages]
    assert named == [
        *("pixels=", "static=True", "atol=", "threads=", "signature_names=True"),
        *("padding=True", "shapes=", "zero_point="),
    ]


def test_fixed_sizes_are_advised_where_they_help():
    line = ["convert", "spectrum.onnx", "o.tflite"]
    nnkit_command(*line).fails(3, "with --shape, or with --static and a sample in --input")
    assert nnkit_command(*line, "--static", "-i", "[[[1], [2]]]").code == 0
    with pytest.raises(nnkit.Unsupported, match="with shapes=, or with static=True"):
        nnkit.convert(*line[1:])


@pytest.mark.parametrize(
    ("line", "code", "useless"),
    [
        ("convert resize.onnx o.tflite", 3, "--static"),
        ("convert resize.onnx o.tflite --static -i x.npy -i [1,1,8,8]", 3, "--static"),
        ("convert unique.onnx o.tflite", 3, "--static"),
        ("convert fixed.onnx o.tflite -i long.bin", 2, "padding"),
        ("convert fixed.onnx o.tflite -i x.npy -i x.npy", 2, "--each"),
        ("bench fixed.onnx images", 2, "--each"),
        ("run fixed.onnx x.npy --expect images", 2, "--each"),
        ("run resize.onnx --random x.npy null.json", 2, "--random"),
        ("run fixed.onnx x.npy --backend ref --device 0", 2, "add --backend"),
        ("inspect custom.onnx --shape n=2", 0, "--shape"),
    ],
)
def test_no_advice_that_cannot_be_followed(line, code, useless, saved):
    saved(b'{"s": null}', "null.json")
    result = nnkit_command(*line.split())
    assert result.code == code and useless not in result.err + result.out, result.err


@pytest.mark.parametrize(
    ("more", "declared"),
    [
        ("-i b.npy", "float32[?,?]"),
        ("-i b=[[1.5,-2,3,4]] --static", "float32[1,4]"),
        ("--shape b=?,4", "float32[?,4]"),
        ("--until c -i b.npy --shape 1,4", "float32[1,4]"),
    ],
)
def test_a_cut_after_an_unknown_operator(saved, more, declared):
    saved(b := np.float32([[1.5, -2, 3, 4]]), "b.npy")
    result = nnkit_command("convert", "custom.onnx", "tail.onnx", "--from", "b", *more.split())
    assert result.code == 0, result.err
    session = nnkit.Session("tail.onnx", "ref")
    assert session.model.inputs[0].type_text == declared
    assert (session.run([b])[0] == (-b if "--until" in more else abs(b))).all()


def test_a_cut_whose_type_nothing_shows_asks_for_a_sample():
    line = ["convert", "custom.onnx", "tail.onnx", "--from", "b", "--until", "c"]
    nnkit_command(*line).fails(2, "give a sample of it with --input")
