"""Records and models on standard input, in pipes and in FIFOs."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers.case import Const, assert_same, data
from helpers.cli import (
    DIGITS,
    ROOT,
    SEVEN,
    arrays_in,
    nnkit_command,
    nnkit_piped,
    nnkit_started,
    records,
    require_program,
)
from helpers.models.circle_nets import CircleNet
from helpers.models.onnx_nets import onnx_text

import nnkit

ROWS = [data(1, 3), data(2, 3), data(1, 3) + 5]
NEGATE = "g (float[n,m] x) => (float[n,m] y) { y = Neg(x) }"
PAIR = """g (float[n,3] a, float[n,3] b) => (float[n,3] d, float s) {
    d = Sub(a, b)
    s = ReduceMax<keepdims=0>(a)
}"""


@pytest.fixture
def negate(saved):
    return saved(onnx_text(NEGATE), "negate.onnx")


@pytest.fixture
def pair(saved):
    return saved(onnx_text(PAIR), "pair.onnx")


def streamed(model, arrays, *arguments):
    result = nnkit_piped(records(*arrays), "run", model, *arguments, "-o", "-", binary=True)
    assert result.code == 0, result.err
    return arrays_in(result.out)


def bash(script, folder):
    prelude = f'set -euo pipefail; nnkit() {{ "{sys.executable}" -m nnkit "$@"; }}; '
    line = [require_program("bash"), "-c", prelude + script, "bash", DIGITS, SEVEN]
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(line, cwd=folder, env=env, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr


def test_one_model_feeds_another(tmp_path, negate):
    nnkit.convert(negate, tmp_path / "b.circle", shapes=["x=1,10"])
    bash('nnkit run "$1" "$2" -o - | nnkit run b.circle - -o y.npy', tmp_path)
    (probabilities,) = nnkit.Session(DIGITS).run([np.load(SEVEN)])
    assert_same([np.load(tmp_path / "y.npy")], [-probabilities])


def test_process_substitutions(tmp_path):
    bash('nnkit run <(cat "$1") <(cat "$2") -o >(cat > y.npy); wait $!', tmp_path)
    assert np.load(tmp_path / "y.npy").argmax() == 7


def test_each_answer_comes_before_the_next_record(negate):
    with nnkit_started("run", negate, "-", "-o", "-") as process:
        for row in ROWS:
            process.stdin.write(records(row))
            answer = b""
            while len(answer) < len(records(row)):
                answer += process.stdout.read(1) or pytest.fail(process.stderr.read().decode())
            assert_same(arrays_in(answer), [-row])
        process.stdin.close()
        assert (process.wait(), process.stdout.read(), process.stderr.read()) == (0, b"", b"")


def test_state_is_kept(saved, backend):
    net, x = CircleNet(), data(2, 3)
    state = net.tensor("float32", (2, 4), isVariable=True)
    weights = Const(data(4, 3)), Const(data(4, 4) / 3), Const(data(4))
    model = saved(net.case(net.op("RNN", x, *weights, state, options="RNNOptions")))
    session = nnkit.Session(model, "ref")
    expected = [session.run([x])[0] for _ in range(3)]
    assert not np.allclose(expected[0], expected[1])
    assert_same(streamed(model, [x] * 3, "-", "--backend", backend), expected)


def test_several_inputs(pair, saved):
    a, b, c, d = (data(2, 3) + i for i in range(4))
    for arguments in (["-"], ["-", "-"], ["a=-", "-i", "b=-"]):
        assert_same(streamed(pair, [a, b, c, d], *arguments)[::2], [a - b, c - d])
    assert_same(streamed(pair, [a, b], "b=-", "a=-")[::2], [b - a])
    assert_same(streamed(pair, [a, c], "-", saved(b))[::2], [a - b, c - b])
    assert_same(streamed(pair, [a, c], saved(b), "-")[::2], [b - a, b - c])
    assert len(streamed(pair, [a, b, c], "-", "--random")) == 6
    assert "reads 2 arrays" in nnkit_piped(records(a, b), "run", pair, "-").err
    nnkit_piped(records(a, b, c), "run", pair, "-").fails(2, 'record 2 for "b"', "ends before")


def test_a_lone_dash_leaves_optional_inputs_out(saved):
    model = saved(onnx_text("g (float[n,3] x, float low) => (float[n,3] y) { y = Clip(x, low) }"))
    assert_same(streamed(model, ROWS, "-"), ROWS)


def test_files_get_the_records_joined(negate, pair, tmp_path):
    whole = np.concatenate(ROWS)
    assert nnkit_piped(records(*ROWS), "run", negate, "-", "-o", tmp_path / "y.npy").code == 0
    assert_same([np.load(tmp_path / "y.npy")], [-whole])
    stream = records(*(array for row in ROWS for array in (row, 2 * row)))
    expected = [-whole, np.float32([row.max() for row in ROWS])]
    nnkit_piped(stream, "run", pair, "-", "-o", tmp_path / "y.npz")
    assert_same(list(np.load(tmp_path / "y.npz").values()), expected)
    nnkit_piped(stream, "run", pair, "-", "-o", tmp_path / "new/out")
    assert_same([np.load(path) for path in sorted((tmp_path / "new/out").iterdir())], expected)
    uneven = records(ROWS[0], ROWS[0], data(1, 4))
    nnkit_piped(uneven, "run", negate, "-", "-o", tmp_path / "y.npy").fails(2, "record 3", "-o -")
    assert_same([np.load(tmp_path / "y.npy")], [-whole])
    assert not list(tmp_path.rglob(".*"))


def test_joined_strings_keep_their_length(saved, tmp_path):
    model = saved(onnx_text("g (string[n] x) => (string[n] y) { y = Identity(x) }"))
    stream = records(np.array(["a"]), np.array(["longer", ""]))
    nnkit_piped(stream, "run", model, "-", "-o", tmp_path / "y.npy")
    assert np.load(tmp_path / "y.npy").tolist() == ["a", "longer", ""]


def test_json_has_a_strict_line_for_each_record_and_for_a_failure(negate):
    stream = records(ROWS[0], np.float32([[np.nan, np.inf]]), ROWS[0])
    first, second, failure = nnkit_piped(stream[:-1], "run", negate, "-", "--json").json_lines
    assert (first["record"], second["record"]) == (1, 2)
    assert second["outputs"][0]["values"] == [["nan", "-inf"]]
    assert (failure["ok"], failure["exit_code"]) == (False, 2)


def test_tables_have_one_header(negate):
    stream = records(np.float32([[1, 0]]), np.float32([[0, 1]]))
    shown = nnkit_piped(stream, "run", negate, "-").out
    assert [line.split()[0] for line in shown.splitlines()] == ["record", "1", "2"]
    rows = [
        line.split()
        for line in nnkit_piped(stream, "run", negate, "-", "--top", 1).out.splitlines()
    ]
    assert [(row[0], row[3]) for row in rows] == [("record", "index"), ("1", "1"), ("2", "0")]


def test_expect(negate, saved):
    def run(arrays, expected):
        return nnkit_piped(records(*arrays), "run", negate, "-", "--expect", expected)

    joined, alike = saved(-np.concatenate(ROWS)), [ROWS[0], ROWS[2]]
    assert run(ROWS, joined).code == 0
    assert run(alike, saved(-np.stack(alike))).code == 0
    assert run([ROWS[0]] * 3, saved(-ROWS[0])).code == 0
    assert run([ROWS[0], -ROWS[0], ROWS[1], -ROWS[1]], "-").code == 0
    wrong = run([ROWS[0], ROWS[1] + 1, ROWS[2]], joined)
    assert wrong.code == 1 and "record 2: y differs" in wrong.out
    assert run(alike, saved(-ROWS[0])).code == 1
    run(ROWS[:2], joined).fails(1, "first axis of 4", "make 3")
    run([*ROWS, ROWS[0]], joined).fails(1, "first axis of 4", "make 5")


@pytest.mark.parametrize(
    ("stream", "words"),
    [
        (b"", ["standard input is empty"]),
        (records(*ROWS)[:-3], ["record 3", "cut short"]),
        (records(*ROWS) + records(ROWS[0])[:20], ["record 4", "header"]),
        (records(ROWS[0]) + b"some text\n", ["record 2", "header"]),
        (records(ROWS[0], data(2, 2, 2)), ["record 2", "axes"]),
    ],
    ids=["empty", "short", "header", "text", "misfit"],
)
def test_a_bad_stream_names_the_record_and_writes_no_file(negate, tmp_path, stream, words):
    nnkit_piped(stream, "run", negate, "-", "-o", tmp_path / "y.npy").fails(2, *words)
    assert list(tmp_path.iterdir()) == [negate]


def test_the_file_on_standard_input_is_not_overwritten(negate, saved):
    x = saved(ROWS[0])
    with x.open("rb") as file, nnkit_started("run", negate, "-", "-o", x, stdin=file) as process:
        assert b"inputs" in process.communicate()[1]
    assert_same([np.load(x)], [ROWS[0]])


def test_memory_does_not_grow(negate):
    def resident():
        status = Path(f"/proc/{process.pid}/status").read_text()
        return int(status.partition("VmRSS:")[2].split()[0])

    def feed(times):
        for _ in range(times):
            process.stdin.write(record)
            left = len(record)
            while left:
                left -= len(process.stdout.read(left) or pytest.fail("it ended"))
        return resident()

    if sys.platform != "linux":
        pytest.skip("it reads /proc")
    record = records(data(4, 1000))
    with nnkit_started("run", negate, "-", "-o", "-") as process:
        assert abs(feed(200) - feed(1800)) < 1000  # KB; the records between hold 28,800


COMMANDS = [
    ["inspect", "MODEL", "--nodes"],
    ["inspect", "MODEL", "--html", "page.html"],
    ["validate", "MODEL"],
    ["run", "MODEL", SEVEN],
    ["run", "MODEL", "--random", "--tensor", "*"],
    ["bench", "MODEL", "--runs", 1, "--backend", "cpu,ref"],
    ["compare", "MODEL"],
    ["compare", DIGITS, "--with", "MODEL"],
    ["convert", "MODEL", "out.circle"],
    ["convert", "MODEL", "out.onnx", "-i", SEVEN],
]


@pytest.mark.parametrize("line", COMMANDS, ids=lambda line: line[0])
def test_a_model_that_can_be_read_only_once(line, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = nnkit_piped(DIGITS.read_bytes(), *("-" if x == "MODEL" else x for x in line))
    assert result.code == 0, result.err
    with subprocess.Popen(["cat", DIGITS], stdout=subprocess.PIPE) as cat:
        pipe = f"/dev/fd/{cat.stdout.fileno()}"
        result = nnkit_command(*(pipe if x == "MODEL" else x for x in line))
    assert result.code == 0, result.err


def test_standard_input_has_one_use():
    for line in (["run", "-", "-"], ["compare", "-", "--with", "-"], ["validate", "-", "-"]):
        nnkit_piped(DIGITS.read_bytes(), *line).fails(2, "process substitution")


@pytest.mark.parametrize("to", ["onnx", "circle", "tflite", "nnpackage", "textproto"])
def test_convert_to_standard_output(to):
    converted = nnkit_piped(DIGITS.read_bytes(), "convert", "-", "-", "--to", to, binary=True)
    assert converted.code == 0 and "verified" in converted.err
    result = nnkit_piped(converted.out, "run", "-", SEVEN, "--top", 1, "--json", "--backend", "ref")
    assert result.json["outputs"][0]["top"][0][0]["index"] == 7


def test_a_conversion_that_fails_writes_nothing():
    line = ["convert", DIGITS, "-", "--to", "circle"]
    failed = nnkit_piped(b"", *line, "--dtype", "float16", "--atol", 0, "--rtol", 0, binary=True)
    assert failed.fails(1).out == b""
    nnkit_piped(b"", *line, "--json").fails(2, "--json")
    nnkit_piped(b"", *line[:3]).fails(2, "--to")


def test_a_page_on_standard_output():
    assert nnkit_piped(b"", "inspect", DIGITS, "--html", "-").out.rstrip().endswith("</html>")


def test_outputs_into_a_fifo(negate, tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    with subprocess.Popen(["cat", fifo], stdout=subprocess.PIPE) as cat:
        assert nnkit_piped(records(*ROWS), "run", negate, "-", "-o", fifo).code == 0
        assert_same(arrays_in(cat.stdout.read()), [-row for row in ROWS])
    assert fifo.is_fifo()
