"""`eval` and `nnkit.evaluate`: a model's score on a data set."""

import json
import math
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers.cli import nnkit_command
from helpers.models.circle_nets import CircleNet, Q
from helpers.models.onnx_nets import onnx_model
from PIL import Image

import nnkit

# The classifier's scores are its input. The true class ranks 1st, 1st, 2nd, 2nd and 6th.
SCORES = np.float32([np.roll([7, 6, 5, 4, 3, 2, 1], best) for best in (0, 3, 1, 1, 1)])
LABELS = np.array([0, 3, 2, 2, 6])
NAMES = ["ant", "bee", "cat", "dog", "eel", "fox", "gnu"]


def model(signature, body="y = Identity(x)", path="other.onnx", **constants):
    Path(path).write_bytes(onnx_model(signature, body, **constants))
    return path


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model("(float[n,7] x) => (float[n,7] y)", path="model.onnx")
    np.save("x.npy", SCORES), np.save("labels.npy", LABELS)
    Path("names.txt").write_text("\n".join(NAMES))


def evaluated(line):
    """On the reference backend, unless the line names another."""
    return nnkit_command("eval", *line.split(), *([] if "--backend" in line else ["--backend=ref"]))


def figures(line):
    result = evaluated(f"{line} --json")
    assert result.code == 0, result.err
    return result.json


def accuracy(line):
    found = figures(line)
    return found["samples"], found["top1"], found["top5"]


def write_samples(name_of, rows=SCORES):
    for number, row in enumerate(rows):
        (path := Path(name_of(number))).parent.mkdir(parents=True, exist_ok=True)
        np.save(path, row)


def sqnr(expected, found):
    return pytest.approx(10 * np.log10(expected.var() / ((expected - found) ** 2).mean()), abs=1e-3)


@pytest.mark.parametrize("backend", ["cpu", "ref", "onnxruntime"])
def test_the_report(backend):
    result = evaluated(
        f"model.onnx x.npy --truth labels.npy --labels names.txt --backend {backend}"
    )
    rows = [line.split() for line in result.out.splitlines()]
    assert (result.code, result.err) == (0, "")
    assert ["40.00%", "80.00%", "2", "model.onnx"] in rows
    assert rows[-2:] == [["cat", "bee", "2"], ["gnu", "bee", "1"]]


@pytest.mark.parametrize(
    "arrays",
    [
        {"x": SCORES, "labels": LABELS},
        {"x_test": SCORES, "y_test": LABELS[:, None].astype("float32")},
        {"arr_0": SCORES[:, None], "arr_1": np.eye(7)[LABELS]},
        {"features": SCORES, "animal": np.array(NAMES)[LABELS]},
        {"x": SCORES, "ids": np.arange(5), "target": LABELS},
    ],
)
def test_labels_in_an_archive(arrays):
    np.savez_compressed("data.npz", **arrays)
    assert accuracy("model.onnx data.npz --labels names.txt") == (5, 0.4, 0.8)


def test_class_folders():
    write_samples(lambda n: f"named/{NAMES[LABELS[n]].title()}/{n}.npy")
    write_samples(lambda n: f"numbered/{LABELS[n]}/{n}.npy")
    Path("named/README.md").write_text("Animals")
    assert accuracy("model.onnx named --labels names.txt") == (5, 0.4, 0.8)
    assert accuracy("model.onnx numbered") == (5, 0.4, 0.8)
    evaluated("model.onnx named").fails(2, "4 labels cannot be matched", "--labels")
    for name in ("Bee", "Eel", "Fox"):
        Path("named", name).mkdir()
    assert accuracy("model.onnx named") == (5, 0.4, 0.8)


def test_a_truth_for_the_files_of_a_folder():
    write_samples(lambda n: f"in/s{8 + n}.npy")
    by_name = {f"s{8 + n}.npy": NAMES[LABELS[n]] for n in (3, 1, 4, 0, 2)}
    Path("in/t.csv").write_text("\n".join(map(",".join, by_name.items())))
    Path("t.json").write_text(json.dumps(by_name))
    np.savetxt("t.txt", LABELS)
    for truth in ("in/t.csv", "t.json", "t.txt", "labels.npy"):
        assert accuracy(f"model.onnx in --truth {truth} --labels names.txt") == (5, 0.4, 0.8)


def test_images_reach_each_model_in_its_own_layout():
    for name, colour in {"0/a": "red", "1/b": "lime", "2/c": "blue", "2/d": "red"}.items():
        Path("in", name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (9, 6), colour).save(f"in/{name}.png")
    mean = "y = ReduceMean<keepdims=0>(x, axes)"
    model("(float[2,3,4,5] x) => (float[2,3] y)", mean, "model.onnx", axes=[2, 3])
    for size in ("4,5", "2,2"):
        model(f"(float[1,{size},3] x) => (float[1,3] y)", mean, axes=[1, 2])
        found = figures("model.onnx in --with other.onnx --mean 100 --std 50")
        assert (found["top1"], found["other"]["top1"], found["agreement"]) == (0.75, 0.75, 1)
        assert found["between"][0]["max_error"] < 1e-5 and found["top5"] is None


def test_a_fixed_batch_is_filled_up():
    model("(float[3,7] x) => (float[3,7] y)")
    assert accuracy("other.onnx x.npy --truth labels.npy") == (5, 0.4, 0.8)


def test_samples_that_affect_each_other_in_a_batch_run_alone():
    model("(float[n,7] x) => (float[n,7] y)", "y = CumSum(x, axis)", axis=0)
    result = evaluated("other.onnx x.npy --truth x.npy --json")
    assert result.json["sqnr"] == "inf" and "each runs alone" in result.err
    np.savez("graph.npz", x=SCORES[None], y=SCORES.cumsum(0)[None])
    assert figures("other.onnx graph.npz")["sqnr"] == "inf"


def test_outputs_that_are_a_class_or_one_score():
    model("(float[n,7] x) => (int64[n] y)", "y = ArgMax<axis=1, keepdims=0>(x)")
    assert accuracy("other.onnx x.npy --truth labels.npy") == (5, 0.4, None)
    model("(float[n,1] x) => (float[n,1] y)")
    for scores, top1, threshold in (([0.9, 0.2, 0.4], 2 / 3, 0.5), ([3, -1, 0.4], 1, 0)):
        np.savez("two.npz", x=np.float32(scores), labels=[1, 0, 1])
        found = figures("other.onnx two.npz")
        assert (found["top1"], found["threshold"]) == (top1, threshold)
    np.savez("prices.npz", x=np.float32([1, 5, 9]), target=[1, 5, 7])
    found = figures("other.onnx prices.npz")
    assert (found["top1"], found["outputs"][0]["max_error"]) == (None, 2)
    Path("t.csv").write_text('id,target\n0,1.5\n1,"1,234"\n2,7')
    evaluated("other.onnx prices.npz --truth t.csv").fails(2, 'line 3: "1,234" is no number')


def test_one_of_several_outputs_gives_the_classes():
    model("(float[n,7] x) => (float[n,7] z, float[n,7] y)", "z = Neg(x) y = Identity(x)")
    line = "other.onnx x.npy --truth labels.npy"
    assert 'read from "z", not "y"; choose with --class-output' in evaluated(line).err
    assert accuracy(f"{line} --class-output y") == (5, 0.4, 0.8)


def test_ties_and_nan_earn_nothing():
    np.savez("flat.npz", x=np.float32([[0] * 7, [0] * 7, [np.nan] * 7]), labels=[1, 6, 0])
    found = figures("model.onnx flat.npz")
    assert (found["top1"], found["top5"], found["nan_samples"]) == (0, 1 / 3, 1)
    assert evaluated("model.onnx flat.npz --with model.onnx --min-sqnr 0").code == 1


def test_labels_that_are_off_by_one_get_a_note():
    np.savez("data.npz", x=SCORES, labels=SCORES.argmax(1) + 1)
    assert "background" in evaluated("model.onnx data.npz").err


def test_expected_outputs_in_every_form():
    expected = SCORES + np.float32([[0.5], [0], [0], [0], [-0.25]])
    np.savez("data.npz", x=SCORES, y=expected), np.save("y.npy", expected)
    write_samples(lambda n: f"in/{n}.npy"), write_samples(lambda n: f"out/{n}.npy", expected)
    for number in range(5):
        (folder := Path(f"sets/test_data_set_{number}")).mkdir(parents=True)
        for name, rows in (("input_0.pb", SCORES), ("output_0.pb", expected)):
            onnx.save_tensor(onnx.numpy_helper.from_array(rows[number, None]), folder / name)
    wanted = {"name": "y", "part": "", "max_error": 0.5, "mean_error": pytest.approx(0.15)}
    for data in ("data.npz", "x.npy --truth y.npy", "in --truth out", "sets"):
        found = figures(f"model.onnx {data}")
        assert found["outputs"] == [wanted | {"sqnr": sqnr(expected, SCORES)}]
        assert (found["samples"], found["top1"]) == (5, None)
    assert figures("model.onnx sets/test_data_set_4")["outputs"][0]["max_error"] == 0.25


def test_a_second_model_and_the_gates():
    bias = np.float32([0, 0, 1.5, 0, 0, 0, 0])
    model("(float[1,7] a) => (float[1,7] b)", "b = Add(a, bias)", bias=bias)
    line = "model.onnx x.npy --truth labels.npy --with other.onnx"
    found = figures(line)
    assert (found["top1"], found["other"]["top1"], found["agreement"]) == (0.4, 0.8, 0.4)
    assert found["sqnr"] == found["between"][0]["sqnr"] == sqnr(SCORES, SCORES + bias)
    assert figures("model.onnx x.npy --with other.onnx")["agreement"] == 0.4
    assert evaluated(f"{line} --min-accuracy 0.4 --min-sqnr 10.9").code == 0
    for gate, cause in (
        ("--min-accuracy 0.41", "first model's top-1"),
        ("--min-sqnr 11", "10.95 dB"),
    ):
        text, document = evaluated(f"{line} {gate}"), evaluated(f"{line} {gate} --json").json
        (failure,) = document["failures"]
        assert (text.code, document["ok"]) == (1, False) and cause in failure and cause in text.out


@pytest.mark.parametrize("height", [4, 3])  # with 3, no size of the output shows its layout
def test_a_second_model_of_another_format_and_layout(height):
    weights = np.float32([[1, 2, 3], [0, -1, 1], [2, 0, 0]]).reshape(3, 3, 1, 1)
    model(f"(float[1,3,{height},6] x) => (y)", "y = Conv<strides=[1,2]>(x, w)", w=weights)
    nnkit.convert("other.onnx", "nhwc.tflite", layout="nhwc", verify=False)
    np.save("images.npy", np.random.default_rng(0).random((4, 3, height, 6), "float32"))
    assert evaluated("other.onnx images.npy --with nhwc.tflite --min-sqnr 100").code == 0


def test_quantised_inputs_and_outputs_count_as_real_values():
    net = CircleNet()
    y = net.op("RELU", Q(np.zeros((1, 7), "int8"), 0.75, -9), out=Q("int8", 0.75, 5))
    Path("int8.circle").write_bytes(net.case(y).model)
    rounded = np.round(SCORES / 0.75) * 0.75
    assert figures("model.onnx x.npy --with int8.circle")["sqnr"] == sqnr(SCORES, rounded)
    assert figures("int8.circle x.npy --with model.onnx")["sqnr"] == sqnr(rounded, SCORES)
    np.save("stored.npy", (rounded / 0.75 - 9).astype("int8"))
    assert figures("int8.circle stored.npy --with model.onnx")["sqnr"] == "inf"
    body = "r = DequantizeLinear(x, scale, zero) y = QuantizeLinear(r, scale, zero)"
    model("(uint8[n,7] x) => (uint8[n,7] y)", body, scale=np.float32(0.75), zero=np.uint8(100))
    assert figures("int8.circle stored.npy --with other.onnx")["sqnr"] == "inf"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("x.npy", "nothing to score the model by"),
        ("x.npy --truth labels.npy --min-sqnr 20", "--min-sqnr cannot apply"),
        ("x.npy --truth x.npy --min-accuracy 0.5", "--min-accuracy cannot apply"),
        ("x.npy --truth labels.npy --min-accuracy 95", "write 0.95"),
        ("x.npy --truth labels.npy --backend ref,ref", "one backend"),
        ("x.npy --truth short.npy", "4 rows, and the data has 5 samples"),
        ("x.npy --truth narrow.npy", "fits no output"),
        ("short.npz", "4 rows, for 5 samples"),
        ("narrow.npy --truth labels.npy", 'input "x"'),
        ("empty.npz", "no samples"),
        ("x.npy --with other.onnx", 'no output like "y"'),
        ("x.npy --truth absent.csv", "absent.csv"),
    ],
)
def test_wrong_usage(line, cause):
    model("(float[n,7] x) => (float[n,14] y)", "y = Concat<axis=1>(x, x)")
    np.save("short.npy", LABELS[:4]), np.save("narrow.npy", SCORES[:, :3])
    np.savez("short.npz", x=SCORES, labels=LABELS[:4])
    np.savez("empty.npz", x=SCORES[:0], labels=LABELS[:0])
    evaluated(f"model.onnx {line}").fails(2, cause)


def test_bad_data_shows_before_the_long_work(monkeypatch):
    def refused(line, *causes):
        calls.clear()
        evaluated(f"model.onnx {line}").fails(2, *causes)
        assert len(calls) == 1

    calls, run = [], nnkit.Session.run
    monkeypatch.setattr(nnkit.Session, "run", lambda *given: calls.append(1) or run(*given))
    Path("t.txt").write_text("0\n1\n2\n3\n7")
    refused("x.npy --truth t.txt", "line 5", "label 7", "from 0 to 6")
    Path("t.txt").write_text("ant\nbee\ncat\ncat\ndogg")
    refused("x.npy --truth t.txt --labels names.txt", "line 5", 'did you mean "dog"')
    write_samples(lambda n: f"in/{LABELS[n]}/{n}.npy")
    np.save("in/6/9.npy", SCORES[0, :3])
    refused("in", "6/9.npy", 'input "x"')
    Path("in/6/9.npy").write_bytes(Path("x.npy").read_bytes()[:-1])
    refused("in", "6/9.npy", "cut short")
    Image.effect_noise((64, 64), 50).save("in/6/5.png")
    Path("in/6/5.png").write_bytes(Path("in/6/5.png").read_bytes()[:300])
    refused("in", "6/5.png")


def test_data_from_python():
    forms = [
        (SCORES, LABELS),
        {"x": SCORES, "labels": LABELS.tolist()},
        zip(SCORES, LABELS, strict=True),
        [({"x": SCORES[:2]}, LABELS[:2]), ({"x": SCORES[2:]}, LABELS[2:])],
    ]
    for data in forms:
        result = nnkit.evaluate("model.onnx", data, min_accuracy=0.5, backend="ref")
        assert isinstance(result, nnkit.Evaluation)
        assert (result.samples, result.top1, result.top5, result.ok) == (5, 0.4, 0.8, False)
    assert nnkit.evaluate("model.onnx", iter(SCORES), truth=LABELS, backend="ref").correct == 2
    with pytest.raises(nnkit.UsageError, match="with truth=, or a second model with with_="):
        nnkit.evaluate("model.onnx", SCORES, backend="ref")


def test_progress_is_told_and_memory_does_not_grow():
    model("(float[1,16384] x) => (float[1,1] y)", "y = ReduceMax(x)")
    rows = np.zeros((400, 16384), "float32")
    np.savez_compressed("large.npz", x=rows, y=rows[:, :1] + 0.5)
    steps = {}
    tracemalloc.start()
    try:
        result = nnkit.evaluate(
            "other.onnx", "large.npz", backend="ref", progress=lambda s, *n: steps.update({s: n})
        )
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert steps == {"checking": (400, 400), "scoring": (400, 400)}
    assert math.isclose(result.outputs[0].mean_error, 0.5) and peak < rows.nbytes * 0.6
