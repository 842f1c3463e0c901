"""`run --each`: a data set in a folder."""

import os
import shutil

import numpy as np
import onnx
import pytest
from helpers.case import Const, assert_same, data
from helpers.cli import nnkit_command, nnkit_piped, nnkit_started
from helpers.models.circle_nets import CircleNet
from helpers.models.onnx_nets import onnx_text

SCALE = "g (float[n,2] x) => (float[n,2] y) {{ k = Constant<value_float={}>() y = Mul(x, k) }}"
PAIR = "g (float[n,2] a, float[n,2] b) => (float[n,2] d, float[n,2] e) { d = Sub(a, b) e = Neg(a) }"


def sample(number):
    return np.float32([[number, 1]])


@pytest.fixture(autouse=True)
def samples(tmp_path, monkeypatch, saved):
    monkeypatch.chdir(tmp_path)
    saved(onnx_text(SCALE.format(2.0)), "model.onnx")
    saved(onnx_text(PAIR), "pair.onnx")
    (folder := tmp_path / "in").mkdir()
    for number in (1, 2, 10):
        np.save(folder / f"s{number}.npy", sample(number))
    return folder


def each(*more, model="model.onnx", folder="in", out="out"):
    return nnkit_command("run", model, "--each", folder, "-o", out, *more)


def tally(*more, **places):
    found = each("--json", *more, **places).json
    return found["done"], found["skipped"], len(found["failed"])


def firsts(folder):
    """The first value of each result."""
    paths = (path for path in folder.rglob("*.npy") if path.is_file())
    return {path.relative_to(folder).as_posix(): np.load(path)[0, 0] for path in paths}


def write_proto(path, array):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(onnx.numpy_helper.from_array(array).SerializeToString())


def test_every_form_of_sample_gets_a_result_of_its_own(samples, tmp_path):
    (samples / "s1.json").write_text("[[3, 1]]")
    np.savez(samples / "x=4.npz", x=sample(4))
    write_proto(samples / "test_data_set_0/input_0.pb", sample(5))
    write_proto(samples / "test_data_set_0/output_0.pb", sample(-1))
    write_proto(samples / "cats/input_0.pb", sample(6))
    write_proto(samples / "cats/input_1.pb", sample(7))
    (samples / "cats/loop").symlink_to(samples)
    write_proto(samples / "dogs/x.pb", sample(8))
    write_proto(samples / "dogs/other.pb", sample(9))
    (samples / "earlier/.nnkit").mkdir(parents=True)
    np.save(samples / "earlier/s1.npy", sample(-1))
    (samples / ".DS_Store").write_text("no sample")
    result = each()
    assert (result.code, result.out) == (0, "")
    assert result.err == "10 samples: 10 done, 0 skipped as finished, 0 failed\n"
    assert firsts(tmp_path / "out") == {
        "s1.npy.npy": 2,
        "s2.npy": 4,
        "s1.json.npy": 6,
        "x=4.npy": 8,
        "test_data_set_0.npy": 10,
        "cats/input_0.npy": 12,
        "cats/input_1.npy": 14,
        "dogs/x.npy": 16,
        "dogs/other.npy": 18,
        "s10.npy": 20,
    }


def test_several_inputs_and_outputs(samples, tmp_path, saved):
    fixed = saved(sample(100))
    for given in (fixed, f"b={fixed}"):
        assert each(given, model="pair.onnx").code == 0
        assert_same(list(np.load("out/s2.npz").values()), [sample(2) - sample(100), -sample(2)])
    write_proto(samples / "both/input_0.pb", sample(5))
    write_proto(samples / "both/input_1.pb", sample(1))
    assert tally(model="pair.onnx") == (1, 0, 3)
    assert np.load("out/both.npz")["d"].tolist() == [[4, 0]]


def test_bad_samples_are_reported_and_the_rest_go_on(samples, tmp_path):
    (samples / "a.npy").write_bytes(b"\x93NUMPY")
    np.save(samples / "s3.npy", data(2, 5))
    (samples / "s4.npy").symlink_to("nowhere")
    os.mkfifo(samples / "s5.npy")
    each().fails(2, 'sample "a.npy"', 'sample "s3.npy": input "x"', "3 done", "4 failed")
    assert firsts(tmp_path / "out") == {"s1.npy": 2, "s2.npy": 4, "s10.npy": 20}
    document = each("--json").json
    assert document["failed"] == ["a.npy", "s3.npy", "s4.npy", "s5.npy"]
    assert (document["ok"], document["exit_code"], document["skipped"]) == (False, 2, 3)


def test_only_what_is_still_right_is_skipped(samples, tmp_path, saved):
    def replace_keeping_its_time(path, change):
        before = path.stat()
        change()
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    assert (tally(), tally()) == ((3, 0, 0), (0, 3, 0))
    replace_keeping_its_time(samples / "s1.npy", lambda: np.save("in/s1.npy", sample(7)))
    (tmp_path / "out/s2.npy").write_bytes(b"damaged")
    assert tally() == (2, 1, 0)
    (tmp_path / "out/s2.npy").unlink()
    assert tally() == (1, 2, 0)
    triple = onnx_text(SCALE.format(3.0))
    replace_keeping_its_time(tmp_path / "model.onnx", lambda: saved(triple, "model.onnx"))
    assert tally() == (3, 0, 0)
    assert firsts(tmp_path / "out") == {"s1.npy": 21, "s2.npy": 6, "s10.npy": 30}
    assert tally("--tensor", "x") == (3, 0, 0)
    for record in (tmp_path / "out/.nnkit").iterdir():
        record.write_text("[")
    assert tally("--tensor", "x") == (3, 0, 0)
    (samples / "s1.npy").write_text("no longer an array")
    assert tally("--tensor", "x") == (0, 2, 1)
    assert "s1.npy" not in firsts(tmp_path / "out")


def test_external_weights_and_fixed_inputs_count(tmp_path, saved):
    weights = onnx.numpy_helper.from_array(np.float32([2, 2]), "k")
    model = onnx.load_from_string(onnx_text("g (float[n,2] x) => (y) { y = Mul(x, k) }").model)
    model.graph.initializer.append(weights)
    onnx.save(model, "big.onnx", save_as_external_data=True, location="k.bin", size_threshold=0)
    assert (tally(model="big.onnx"), tally(model="big.onnx")) == ((3, 0, 0), (0, 3, 0))
    os.link("k.bin", "k.npy")
    nnkit_command("run", "big.onnx", "in/s1.npy", "-o", "k.npy").fails(2, "inputs")
    np.float32([5, 5]).tofile("k.bin")
    assert tally(model="big.onnx") == (3, 0, 0)
    assert firsts(tmp_path / "out")["s2.npy"] == 10
    for number, expected in ((1, (3, 0, 0)), (1, (0, 3, 0)), (2, (3, 0, 0))):
        assert tally(saved(sample(number), "b.npy"), model="pair.onnx") == expected


def test_a_piped_model_finishes_nothing(tmp_path):
    for factor in (2.0, 3.0):
        model = onnx_text(SCALE.format(factor)).model
        assert "pipe" in nnkit_piped(model, "run", "-", "--each", "in", "-o", "out").err
        assert firsts(tmp_path / "out")["s1.npy"] == factor


def test_shards_are_disjoint_and_complete(tmp_path):
    for number in range(20, 28):
        np.save(f"in/s{number}.npy", sample(number))
    parts = []
    for part in (1, 2, 3):
        assert each("--shard", f"{part}/3", out=f"out{part}").code == 0
        parts += firsts(tmp_path / f"out{part}")
    assert sorted(parts) == sorted(path.name for path in (tmp_path / "in").iterdir())
    assert tally("--shard", "12/12") == (0, 0, 0)


def test_runs_side_by_side(tmp_path):
    line = "run", "model.onnx", "--each", "in", "-o", "in/out", "--shard"
    for process in [nnkit_started(*line, part) for part in ("1/2", "2/2", "1/1")]:
        assert (process.communicate(timeout=300)[0], process.returncode) == (b"", 0)
    assert tally(out="in/out") == (0, 3, 0)
    assert firsts(tmp_path / "in/out") == {"s1.npy": 2, "s2.npy": 4, "s10.npy": 20}


def test_each_sample_starts_from_the_first_state(samples, saved):
    net = CircleNet()
    state = net.tensor("float32", (1, 4), isVariable=True)
    weights = Const(data(4, 2)), Const(data(4, 4)), Const(data(4))
    model = saved(net.case(net.op("RNN", sample(1), *weights, state, options="RNNOptions")))
    shutil.copy("in/s1.npy", "in/s3.npy")
    assert each(model=model).code == 0
    assert np.array_equal(np.load("out/s1.npy"), np.load("out/s3.npy"))


def test_without_a_folder_it_lists_the_outputs_in_order(samples):
    shutil.copy("model.onnx", samples)
    line = "run", "in/model.onnx", "--each", "in", "--top", 1
    shown = [row.split()[0] for row in nnkit_command(*line).out.splitlines()]
    assert shown == ["file", "s1.npy", "s2.npy", "s10.npy"]
    *lines, summary = nnkit_command(*line, "--json").json_lines
    assert ([row["file"] for row in lines], summary["done"]) == (shown[1:], 3)


def test_inputs_are_never_overwritten(samples, tmp_path):
    each(out="in").fails(2, "mix")
    (tmp_path / "out").mkdir()
    (tmp_path / "out/s1.npy").symlink_to(samples / "s2.npy")
    each().fails(2, 'sample "s1.npy"', "inputs")
    (samples / "in").mkdir()
    np.save("in/in/s10.npy", sample(0))
    each(out=".").fails(2, 'sample "in/s10.npy"', "inputs")
    assert firsts(samples) == {"s1.npy": 1, "s2.npy": 2, "s10.npy": 10, "in/s10.npy": 0}


def test_wrong_usage(tmp_path):
    for shard in ("0/8", "9/8", "3", "1/0", "a/b"):
        each("--shard", shard).fails(2, "from 1 to N")
    nnkit_command("run", "model.onnx", "in/s1.npy", "--shard", "1/2").fails(2, "--each")
    each(folder="inn").fails(2, 'did you mean "in"')
    each(folder="in/s1.npy").fails(2, "takes a folder")
    for out in ("-", "y.npz", "pair.onnx"):
        each(out=out).fails(2, "no folder")
    each(out="").fails(2, "empty path")
    each("--expect", "-").fails(2, "standard input")
    each("b=-", model="pair.onnx").fails(2, "standard input")
    (tmp_path / "empty").mkdir()
    each(folder="empty").fails(2, "no samples")
    assert not (tmp_path / "out").exists()


def test_a_result_whose_name_changes_leaves_no_old_one(samples, saved, tmp_path):
    each()
    saved(onnx_text(SCALE.format(3.0)), "model.onnx")
    (samples / "s1.json").write_text("[[5, 1]]")
    assert 'names have changed: "out/s1.npy"' in each().err
    assert firsts(tmp_path / "out") == {
        "s1.npy.npy": 3,
        "s1.json.npy": 15,
        "s2.npy": 6,
        "s10.npy": 30,
    }
    (samples / "s1.json").unlink()
    assert 'are left: "out/s1.json.npy"' in each().err
    assert firsts(tmp_path / "out") == {"s1.npy": 3, "s1.json.npy": 15, "s2.npy": 6, "s10.npy": 30}


def test_results_of_another_number_of_outputs_replace_the_old_ones(tmp_path):
    each()
    np.save(tmp_path / "out/s2.npy", sample(77))
    result = each("--tensor", "y", "--tensor", "k")
    assert result.code == 0 and 'are left: "out/s2.npy"' in result.err
    assert firsts(tmp_path / "out") == {"s2.npy": 77}
    assert np.load(tmp_path / "out/s10.npz")["y"].tolist() == [[20, 2]]


def test_a_file_in_the_place_of_a_failed_result_is_mentioned(samples, tmp_path):
    each()
    shutil.rmtree(tmp_path / "out/.nnkit")
    np.save(samples / "s2.npy", data(1, 3))
    each().fails(2, '"out/s2.npy" is left as it was')
    assert firsts(tmp_path / "out")["s2.npy"] == 4


def test_renaming_a_file_in_a_folder_of_inputs_renews_the_results(tmp_path):
    (fixed := tmp_path / "fixed").mkdir()
    np.save(fixed / "b.npy", sample(100))
    each("fixed", model="pair.onnx")
    (fixed / "b.npy").rename(fixed / "a.npy")
    each("fixed", model="pair.onnx")
    assert np.load(tmp_path / "out/s1.npz")["d"].tolist() == [[99, 0]]


def test_each_sample_is_held_against_its_expected_result(tmp_path):
    each(out="golden")
    line = "run", "model.onnx", "--each", "in", "--expect", "golden"
    assert "3 as expected, 0 not" in nnkit_command(*line).err
    np.save("golden/s2.npy", np.float32([[4, 2.5]]))
    for _ in range(2):  # a finished result is compared again
        result = each("--expect", "golden", "--json")
        assert (result.code, result.json_lines[-1]["differing"]) == (1, ["s2.npy"])
    assert nnkit_command(*line, "--atol", 0.5).code == 0
    each("--expect", "golden", out="golden").fails(2, "replace the expected")
    (tmp_path / "golden/s1.npy").unlink()
    nnkit_command(*line).fails(2, 'sample "s1.npy"', "no result")


def test_one_file_holds_what_all_shards_expect(saved):
    joined = np.concatenate([2 * sample(number) for number in (1, 2, 10)])
    for expected, code in ((joined, 0), (joined[:, None], 0), (joined[::-1], 1), (joined[:1], 1)):
        assert each("--expect", saved(expected), "--shard", "3/3").code == code


def test_data_sets_hold_their_own_expected_outputs(tmp_path):
    for number, factor in enumerate((2, 3)):
        (folder := tmp_path / f"sets/test_data_set_{number}").mkdir(parents=True)
        write_proto(folder / "input_0.pb", sample(5))
        write_proto(folder / "output_0.pb", factor * sample(5))
    result = each("--expect", "sets", "--json", folder="sets")
    assert (result.code, result.json_lines[-1]["differing"]) == (1, ["test_data_set_1"])
