"""`nnkit run --carry`."""

import numpy as np
import pytest
from helpers.case import data
from helpers.cli import arrays_in, nnkit_command, nnkit_piped, nnkit_process, records
from helpers.models.carrying import CARRY_CACHE, RUNNING_SUM, decoder
from helpers.models.circle_nets import CircleNet
from helpers.models.onnx_nets import onnx_text

ROWS = [np.float32([[1, 2]]), np.float32([[10, 20]]), np.float32([[100, 200]])]
SUMS = np.cumsum(np.concatenate(ROWS), axis=0)
CARRY = "--carry", "next=state"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch, saved):
    monkeypatch.chdir(tmp_path)
    saved(onnx_text(RUNNING_SUM), "sum.onnx"), saved(decoder(), "decoder.onnx")
    saved(ROWS[0], "x.npy"), saved(np.float32([[5, 7]]), "state.npy")
    saved(np.float32([5, 7]).tobytes(), "state.bin")


def streamed(arrays, *arguments):
    result = nnkit_piped(records(*arrays), "run", *arguments, "-o", "-", binary=True)
    assert result.code == 0, result.err
    return [y.tolist() for y in arrays_in(result.out)]


def rows(array):
    return array[:, None].tolist()


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ("", [[-1, -2]]),
        ("state=state.npy", [[-6, -9]]),
        ("state=[5,7]", [[-6, -9]]),
        ("state=state.bin --shape state=1,2", [[-6, -9]]),
        ("state=state.bin --shape n=1", [[-6, -9]]),
    ],
)
def test_one_call(more, expected):
    result = nnkit_command("run", "sum.onnx", "x.npy", *CARRY, *more.split(), "--json")
    assert [(y["name"], y["values"]) for y in result.json["outputs"]] == [("y", expected)]


def test_a_stream_keeps_the_state(backend):
    line = ["sum.onnx", "-", *CARRY, "--backend", backend]
    assert streamed(ROWS, *line) == rows(-SUMS)
    assert streamed(ROWS, *line, "state=state.npy") == rows(-SUMS - [5, 7])


def test_a_state_in_the_stream_replaces_the_carried_one():
    found = streamed([ROWS[0], ROWS[1], ROWS[0], ROWS[2]], "sum.onnx", "x=-", "state=-", *CARRY)
    assert found == [[[-11, -22]], [[-101, -202]]]


def test_files_documents_and_expected_values(saved):
    def run(*more):
        return nnkit_piped(records(*ROWS), "run", "sum.onnx", "-", *CARRY, *more)

    assert run("-o", "y.npy").code == 0 and (np.load("y.npy") == -SUMS).all()
    assert run("--expect", "y.npy").code == 0
    assert run("--expect", saved(-np.concatenate(ROWS))).code == 1
    assert [line["outputs"][0]["values"] for line in run("--json").json_lines] == rows(-SUMS)
    np.savez("all.npz", y=-SUMS, next=SUMS)
    run("--expect", "all.npz").fails(2, 'no output "next"', "--tensor")


def test_each_sample_starts_afresh(tmp_path):
    (tmp_path / "samples").mkdir()
    np.save("samples/a.npy", ROWS[0]), np.save("samples/b.npy", ROWS[1])
    line = ["run", "sum.onnx", "--each", "samples", "-o", "out", *CARRY]
    for more, first in (([], 0), (["state=state.npy"], np.float32([5, 7]))):
        assert "2 done" in nnkit_command(*line, *more).err
        for name, x in zip("ab", ROWS, strict=False):
            assert (np.load(f"out/{name}.npy") == -x - first).all()
    np.savez("samples/c.npz", x=ROWS[0], state=ROWS[2]), np.save("samples/d.npy", ROWS[0])
    assert nnkit_command(*line).code == 0
    assert [np.load(f"out/{n}.npy").tolist() for n in "cd"] == [[[-101, -202]], [[-1, -2]]]


def test_a_numbered_folder_counts_all_the_models_inputs(tmp_path, saved):
    saved(onnx_text(RUNNING_SUM.replace("x, float[n,2] state", "state, float[n,2] x")), "b.onnx")
    (tmp_path / "set").mkdir()
    np.save("set/input_0.npy", ROWS[0]), np.save("set/input_1.npy", ROWS[1])
    assert streamed([], "b.onnx", "set", *CARRY) == [[[-11, -22]]]


def test_the_state_can_be_shown():
    assert streamed(ROWS, "sum.onnx", "-", *CARRY, "--tensor", "next") == rows(SUMS)
    line = ["run", "sum.onnx", "x.npy", *CARRY, "--carry", "y=x"]
    nnkit_command(*line).fails(2, "error[carry]", "--tensor")


def test_a_cache_by_glob(backend):
    prompt = [np.int64([[1, 2]]), np.int64([[1, 1]]), np.int64([[0, 1]])]
    token = [np.int64([[4]]), np.int64([[1, 1, 1]]), np.int64([[2]])]
    line = ["decoder.onnx", "-", "--carry", CARRY_CACHE, "--backend", backend]
    assert streamed([*prompt, *token], *line) == [[[6, 7]], [[18]]]


def test_made_up_masks_and_positions_follow_the_cache(saved):
    ids = [np.int64([[1, 2]]), np.int64([[4]]), np.int64([[8]])]
    line = ["decoder.onnx", "-", "--random", "--carry", CARRY_CACHE]
    assert streamed(ids, *line) == [[[6, 7]], [[18]], [[39]]]
    cache = saved(np.float32([1, 2]).reshape(1, 1, 2, 1))
    assert streamed(ids[1:], *line, f"past.key={cache}", f"past.value={cache}") == [[[18]], [[39]]]


@pytest.mark.parametrize(
    ("pairs", "code", "text"),
    [
        ("next", "carry", "OUTPUT=INPUT"),
        ("nxt=state", "unknown-output", 'did you mean "next"'),
        ("next=stat", "unknown-input", 'did you mean "state"'),
        ("state=next", "unknown-output", '"state"'),
        ("n*=state", "carry", "numbers of *"),
        ("next=state y=state", "carry", "two outputs"),
    ],
)
@pytest.mark.parametrize("command", ["run", "bench"])
def test_wrong_pairs(command, pairs, code, text):
    options = [word for pair in pairs.split() for word in ("--carry", pair)]
    nnkit_command(command, "sum.onnx", "x.npy", *options).fails(2, f"error[{code}]", text)


def test_a_pair_that_does_not_fit():
    nnkit_command("run", "decoder.onnx", "--random", "--carry", "y=ids").fails(2, "error[carry]")


@pytest.mark.parametrize("more", ["", "--signature-names", "--tensor out", "--signature step"])
def test_a_signatures_names(saved, more):
    net = CircleNet()
    x, state = net.operand(data(1, 2)), net.operand(data(1, 2))
    total = net.op("ADD", x, state, options="AddOptions")
    net.signature(
        "step", {"x": x, "state": state}, {"next": total, "out": (y := net.op("NEG", total))}
    )
    model = saved(net.case(total, y), "sum.tflite")
    found = streamed(ROWS, model, "-", *CARRY, "state=state.npy", *more.split())
    assert found == rows(-SUMS - [5, 7])


def test_a_warm_cache(tmp_path):
    ids = records(np.int64([[1, 2]]), np.int64([[4]]), np.int64([[8]]))
    line = ["run", "decoder.onnx", "-", "--random", "--carry", CARRY_CACHE, "-o", "-"]
    for _ in range(2):
        result = nnkit_process(*line, stdin=ids, binary=True)
        assert [y.tolist() for y in arrays_in(result.out)] == [[[6, 7]], [[18]], [[39]]]
    for _ in range(2):
        assert streamed(ROWS, "sum.onnx", "-", *CARRY, "state=[5,7]") == rows(-SUMS - [5, 7])
    assert streamed([ROWS[0], ROWS[1]], "sum.onnx", "-") == [[[-11, -22]], [[11, 22]]]
