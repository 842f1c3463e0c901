"""CSV and TSV as inputs, as people and spreadsheets write them, and text as outputs."""

import csv
import io

import numpy as np
import pytest
from helpers.cli import DIGITS, ROOT, nnkit_command, nnkit_piped, nnkit_started
from helpers.models.circle_nets import Q, circle_op
from helpers.models.onnx_nets import onnx_text

import nnkit
from nnkit.data.calibration_set import load_samples
from nnkit.data.tables import columns

COPY = "g (float[n,m] x) => (float[n,m] y) { y = Identity(x) }"
NAMED = """g (string[n,1] city, int64[n,1] age, float[n] score) =>
    (string[n,1] c, int64[n,1] a, float[n] s) {
    c = Identity(city)
    a = Identity(age)
    s = Neg(score)
}"""
CLEAN = "y[0],y[1]\n1.5,-2\n3,1234.25\n"


@pytest.fixture
def run(saved):
    """Runs a graph in ONNX's syntax on a file with this text, and prints CSV by default."""

    def run(graph, text, *options, name="x.csv"):
        table = saved(text if isinstance(text, bytes) else text.encode(), name)
        chosen = [] if {"--format", "-o"} & set(options) else ["--format", "csv"]
        model = saved(onnx_text(graph))
        return nnkit_command("run", model, table, "--backend", "ref", *options, *chosen)

    return run


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(columns, "BLOCK_ROWS", 4)


def copy_of(shape, dtype="float"):
    return f"g ({dtype}{shape} x) => ({dtype}{shape} y) {{ y = Identity(x) }}"


@pytest.mark.parametrize(
    "text",
    [
        "1.5,-2\n3,1234.25",
        "\ufeffa,b\r\n1.5,-2\r\n3,1234.25\r\n\r\n",
        "a\tb\r1.5\t-2\r3\t1234.25\r",
        "1,5;-2\n3;1234,25\n",
        "sep=;\nSales, by month;\n;\na;b\n1,5;\u22122\n;\n3,0;1,23425e3\n;\n",
        '"a","b"\n"1,5","-2"\n"3","1234,25"\n',
        "Report\n\na, b,\n1.5,-2,\n  \n3,1234.25,\n",
        "# a b\n1.5e0  -2\n3 1234.25\n",
        ",0,1\n0,1.5,-2\n1,3,1234.25\n",
        "0,1\n1.5,-2\n3,1234.25\n",
        "y[1],x[1],x[0]\n9,-2,1.5\n9,1234.25,3\n",
        "x,y\n1.5,-2\n3,1234.25\n",
    ],
)
def test_forms(run, text):
    assert run(COPY, text).out == CLEAN


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,b\n1,2\n\n3,\n", 'line 4, column "b": the cell is empty'),
        ("1,\n3,4\n5,6\n", "line 1, column 2: the cell is empty"),
        ("null,2\n3,4\n", 'line 1, column 1: "null" is no number'),
        ("about 1,2\n3,4\n", '"about 1" is no number'),
        ("a,b\nkg,m\n3,4\n", 'line 2, column "a"'),
        ("a;b\n1,234;5\n", "decimals or thousands"),
        ("a;b\n1.234;5,5\n", "has a point, and the table has decimal commas"),
        ("a,b\n1,2\n1,234.5,6\n3,4\n", "3 cells on line 3"),
        ("a,b\n1,2\n3\n4,5\n", "1 cell on line 3"),
        ('a,b\n1,2\n3,"4\n5,6\n', "from line 3 on"),
        ("a,b\n1,1e39\n", '"1e39" does not fit'),
        ("a,b\n\n", "a header and no rows"),
        ("", "is empty"),
        ("a,b\n1,2\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_refusals(run, text, cause, tmp_path):
    run(COPY, text, "-o", tmp_path / "y.csv").fails(2, cause)
    assert not list(tmp_path.glob("*y.csv")) + list(tmp_path.glob(".*"))


def test_what_is_assumed_gets_a_note(run):
    result = run(COPY, "Report\nid,a,b\nTotal loss,1,2\n", "--keep", "id")
    for words in ('passed over: "Report"', 'order: "a" and "b"'):
        assert words in result.err
    run(COPY, "id,a\n7,1\nTotal,1\n", "--keep", "id").fails(2, "totals, on line 3")
    assert "empty rows" in run(COPY, "1\n\n2\n").err


def test_columns_go_to_inputs_by_name(run):
    text = "Report\nExported,2024\nScore,id,AGE ,other,city\n"
    text += '0.1,007,9007199254740993,?,"A, ""b"""\nTRUE,-5,2.0,,\n'
    lines = ["id,c,a,s", '007,"A, ""b""",9007199254740993,-0.1', '-5,"",2,-1']
    assert run(NAMED, text, "--keep", "id").out.splitlines() == lines
    objects = run(NAMED, text, "--keep", "id", "--format", "jsonl").json_lines
    assert objects[1] == {"id": "-5", "c": [""], "a": [2], "s": -1.0}
    run(NAMED, "city,age,other\na,1,2\n").fails(2, 'no column for "score"')
    run(NAMED, "city,age,score\na,1.5,2\n").fails(2, 'line 2, column "age": "1.5" does not fit')
    run(NAMED, "city,age,age,score\na,1,1,2\n").fails(2, '2 columns called "age"')
    assert run(NAMED, "city,age\na,1\n", "score=[3]").out == "c,a,s\na,1,-3\n"


def test_columns_that_are_no_features(run):
    pair = copy_of("[n,2]")
    assert run(pair, "id,a,b,label\nk,1.5,-2,cat\nl,3,1234.25,dog\n").out == CLEAN
    assert run(pair, "1,2,cat\n", "--keep", "3").out == "3,y[0],y[1]\ncat,1,2\n"
    run(pair, "a,b,c\n1,2,3\n").fails(2, '3 columns for "x"', "--keep")
    run(pair, "a,b\n1,2\n", "--keep", "id").fails(2, 'no column "id"')


@pytest.mark.parametrize(
    ("shape", "width", "found"),
    [
        ("[n,1,2,2]", 4, [[3, 1, 2, 2]]),
        ("[1,4]", 4, [[1, 4]] * 3),
        ("[4]", 4, [[4]] * 3),
        ("[3,2]", 4, None),
        ("[2,2]", 2, [[2, 2]] * 3),
        ("[n]", 1, [[12]]),
        ("", 1, [[]] * 12),
        ("[1,12]", 1, [[1, 12]]),
        ("[n,t,2]", 2, [[1, 6, 2]]),
        ("[1,1,3,4]", 4, [[1, 1, 3, 4]]),
    ],
)
def test_how_rows_fill_an_input(saved, shape, width, found):
    text = "".join(",".join(map(str, row)) + "\n" for row in np.arange(1, 13).reshape(-1, width))
    line = saved(onnx_text(copy_of(shape))), saved(text.encode(), "x.csv")
    result = nnkit_command("run", *line, "--json", "--backend", "ref")
    if found is None:
        result.fails(2, "4 columns")
        return
    outputs = [document["outputs"][0] for document in result.json_lines]
    assert [y["shape"] for y in outputs] == found
    assert np.ravel([y["values"] for y in outputs]).tolist() == list(range(1, 13))


def test_blocks_give_what_one_call_would(run, small_blocks):
    """Some blocks are plain, and others have quotes, empty rows or a line break in a cell."""
    rows = [f"k{n},{n},{n / 4}" for n in range(19)]
    rows[5], rows[11] = '"k\n5",5,"1.25"', "\n,,\nk11,11,2.75"
    text = "id,a,b\n" + "\n".join(rows) + "\n"
    result = run(COPY, text, "--keep", "id")
    _, *found = csv.reader(io.StringIO(result.out))
    assert [(k.replace("\n", ""), float(a), float(b)) for k, a, b in found] == [
        (f"k{n}", n, n / 4) for n in range(19)
    ]
    assert "at once" not in result.err
    run(COPY, text + "k,1,oops\n", "--keep", "id").fails(2, "line 24,")


@pytest.mark.parametrize(
    ("body", "oracle"),
    [
        ("m = ReduceMax(x) y = Div(x, m)", lambda x: x / x.max()),
        ("a = Constant<value_int=0>() y = CumSum(x, a)", np.cumsum),
    ],
)
def test_rows_that_the_model_mixes_stay_together(run, small_blocks, body, oracle):
    values = np.arange(1.0, 11.0)
    result = run(f"g (float[n] x) => (float[n] y) {{ {body} }}", "\n".join(map(str, values)))
    assert "at once" in result.err
    np.testing.assert_allclose(np.array(result.out.split()[1:], float), oracle(values), 1e-6)


def test_a_carried_state_takes_one_row_at_a_time(run):
    graph = """g (float[n,1] x, float[1,1] state) => (float[n,1] y, float[1,1] next) {
        y = Add(x, state) next = ReduceMax(y) }"""
    assert run(graph, "1\n2\n3\n4\n", "--carry", "next=state").out.split() == [*"y136", "10"]
    assert run(graph, "1\n2\n3\n4\n", "--carry", "next=state", "--chunk", "2").out.split() == [
        *"y1256"
    ]


def test_numbers_are_real_values_for_a_quantised_input(saved):
    model = saved(circle_op("RELU", Q(np.zeros((1, 2), "int8"), 0.5), out=Q("int8", 0.5)))
    line = "run", model, saved(b"1,2\n", "x.csv"), "--dequantize", "--format", "csv"
    assert nnkit_command(*line, "--backend", "ref").out.split()[1] == "1,2"


def test_floats_are_written_briefly_and_exactly(saved, tmp_path):
    bits = np.random.default_rng(0).integers(2**32, size=(3000, 2), dtype="uint32")
    x = np.nan_to_num(bits.view("float32"), nan=np.nan)
    x[:2] = [0.1, -np.inf], [16777216, 1e-7]
    model, written = saved(onnx_text(COPY)), tmp_path / "y.tsv"
    assert nnkit_command("run", model, saved(x), "-o", written, "--backend", "ref").code == 0
    assert written.read_text().split("\n")[1:3] == ["0.1\t-inf", "16777216\t1e-07"]
    np.testing.assert_array_equal(np.loadtxt(written, "float32", skiprows=1), x)
    line = "run", model, written, "--expect", written, "--atol", "0", "--rtol", "0"
    assert "matches" in nnkit_command(*line, "--backend", "ref").out


def test_text_is_never_a_formula(run):
    graph = 'g (string[n] x) => (string[n] "=y") { "=y" = Identity(x) }'
    result = run(graph, 'x,id\n=1+1,@a\n-2,+1+1\n"a;=b",-1e3\n', "--keep", "id")
    assert result.out.splitlines() == ["id,'=y", "'@a,'=1+1", "'+1+1,-2", '-1e3,"a;=b"']


def test_where_text_may_go(run, tmp_path):
    run(COPY, "1,2\n", "-o", tmp_path / "x.csv").fails(2, "one of this command's inputs")
    run(COPY, "1,2\n", "--format", "csv", "--json").fails(2, "cannot share")
    run(COPY, "1,2\n", "--format", "csv", "-o", tmp_path / "y.npy").fails(2, "does not go with")
    run(COPY, "1,2\n", "--format", "xml").fails(2, "csv, tsv or jsonl")
    run(COPY, "[[1]]", "--keep", "id", name="x.json").fails(2, "--keep does not go with")
    assert (
        "no effect from --keep" in run(COPY, "1,2\n", "--keep", "1", "-o", tmp_path / "y.npy").err
    )
    assert np.load(tmp_path / "y.npy").tolist() == [[2]]


def test_each_gives_a_row_for_each_file(saved, tmp_path):
    (tmp_path / "set").mkdir()
    saved(b"1,2\n", "set/a.csv"), saved(np.float32([[3, 4]]), "set/b.npy")
    line = "run", saved(onnx_text(COPY)), "--each", tmp_path / "set", "--format", "csv"
    assert nnkit_command(*line, "--backend", "ref").out == "file,y[0],y[1]\na.csv,1,2\nb.npy,3,4\n"


def test_json_lines(saved):
    def piped(graph, text, *options):
        line = "run", saved(onnx_text(graph)), "-", "--backend", "ref", *options
        return nnkit_piped(text.encode(), *line)

    text = '[[1, 2], [3, 4]]\n\n{"x": [5, "nan"]}\n{"y": [[6]]}\n'
    outputs = [{"y": [[1, 2], [3, 4]]}, {"y": [[5, "nan"]]}, {"y": [[6]]}]
    assert piped(COPY, text, "--format", "jsonl").json_lines == outputs
    piped(COPY, text, "--format", "csv").fails(2, "line 4", "same columns")
    text = '{"id": 7, "city": "a", "age": 3, "score": 0.5, "other": null}\n'
    assert piped(NAMED, text, "--keep", "id", "--format", "csv").out == "id,c,a,s\n7,a,3,-0.5\n"
    piped(NAMED, text.replace("3", "null")).fails(2, 'line 1: no value is given for "age"')
    piped(NAMED, text, "--keep", "name").fails(2, 'line 1: there is no "name"')
    piped(COPY, '{"a": 1, "b": 2}\n').fails(2, 'no key names "x"')
    piped(COPY, "[1]\n{\n").fails(2, "on line 2", "jq -c")
    assert piped(COPY, "a;b\n1,5;-2\n3;1234,25\n", "--format", "csv").out == CLEAN


def test_each_json_line_is_answered_before_the_next(saved):
    with nnkit_started(
        "run", saved(onnx_text(COPY)), "-", "--format", "jsonl", "--backend", "ref"
    ) as child:
        for number in (1, 2):
            child.stdin.write(b"[%d]\n" % number)
            assert child.stdout.readline() == b'{"y": [[%d.0]]}\n' % number
        child.stdin.close()
        assert child.wait() == 0


def test_other_commands_take_tables(saved, tmp_path):
    images = np.load(ROOT / "examples/held_out.npz")["image"][:6].reshape(6, 64)
    labels = np.load(ROOT / "examples/held_out_labels.npy")[:6]
    labels[0] = (labels[0] + 1) % 10
    table, header = tmp_path / "digits.csv", ",".join([*(f"p{n}" for n in range(64)), "label"])
    np.savetxt(table, np.column_stack([images, labels]), "%g", ",", header=header, comments="")
    objects = (
        f'{{"image": {x.reshape(1, 8, 8).tolist()}, "label": {y}}}\n'
        for x, y in zip(images, labels, strict=True)
    )
    for data in (table, saved("".join(objects).encode(), "digits.jsonl")):
        assert "83.33" in nnkit_command("eval", DIGITS, data, "--backend", "ref").out
    assert nnkit_command("compare", DIGITS, table, "--backend", "ref,ref").code == 0
    relu, rows = (
        saved(onnx_text(COPY.replace("Identity", "Relu").replace(",m", ",2"))),
        saved(b"1,2\n3,-4\n5,6\n", "x.csv"),
    )
    line = "convert", relu, tmp_path / "q.tflite", "--dtype", "int8", "--calibrate", rows
    assert nnkit_command(*line).code == 0
    samples = [x.tolist() for (x,) in load_samples(rows, nnkit.load(relu))]
    assert samples == [[[1, 2]], [[3, -4]], [[5, 6]]]
