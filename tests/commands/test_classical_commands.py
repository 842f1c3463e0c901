"""The commands on a classifier whose outputs are strings and maps, and on a map as an input."""

import json

import numpy as np
import onnx
import pytest
from helpers.cli import nnkit_command, nnkit_piped, nnkit_process

import nnkit

HEADER = '<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3]>'

# Its label is declared as onnxmltools declares it, for one row.
CLASSIFIER = """
g (float[N,2] x) => (string[1] label, seq(map(string, float)) chances) {
    label, scores = ai.onnx.ml.TreeEnsembleClassifier<
        classlabels_strings = ["yes", "no"],
        nodes_treeids = [0, 0, 0], nodes_nodeids = [0, 1, 2], nodes_featureids = [1, 0, 0],
        nodes_modes = ["BRANCH_LEQ", "LEAF", "LEAF"], nodes_values = [0.5, 0.0, 0.0],
        nodes_truenodeids = [1, 0, 0], nodes_falsenodeids = [2, 0, 0],
        class_treeids = [0, 0], class_nodeids = [1, 2], class_ids = [0, 0],
        class_weights = [0.25, 0.875]>(x)
    chances = ai.onnx.ml.ZipMap<classlabels_strings = ["yes", "no"]>(scores)
}"""

VECTORIZER = """
g (map(int64, float) entries) => (float[1,3] y) {
    y = ai.onnx.ml.DictVectorizer<int64_vocabulary = [7, 3, 5]>(entries)
}"""

ENCODER = """
g (string[N,2] words) => (float[N,1,2] y) <int64[1] second = {1}> {
    column = ai.onnx.ml.ArrayFeatureExtractor(words, second)
    y = ai.onnx.ml.OneHotEncoder<cats_strings = ["left", "right"], zeros = 0>(column)
}"""

ROWS = "[[0,0],[0,1]]"
CHANCES = [{"no": 0.25, "yes": 0.75}, {"no": 0.875, "yes": 0.125}]


@pytest.fixture
def saved(tmp_path):
    def save(text, name="model.onnx"):
        onnx.save(onnx.parser.parse_model(HEADER + text), tmp_path / name)
        return tmp_path / name

    return save


def test_maps_are_objects_in_json_also_from_the_cache(saved):
    model = saved(CLASSIFIER)
    first = nnkit_command("run", model, ROWS, "--json").json
    label, chances = first["outputs"]
    assert (label["values"], first["fallbacks"]) == (["yes", "no"], [])
    assert (chances["values"], chances["keys"]) == (CHANCES, ["no", "yes"])
    assert nnkit_process("run", model, ROWS, "--json").json == first


@pytest.mark.parametrize("declared", ["seq(map(string, float)) chances", "chances"])
def test_maps_show_their_keys(saved, declared):
    model = saved(CLASSIFIER.replace("seq(map(string, float)) chances", declared))
    assert "no=0.25 yes=0.75 ..." in nnkit_command("run", model, ROWS).out
    rows = nnkit_command("run", model, ROWS, "--top", 1).out.splitlines()[1:]
    assert [row.split()[-1] for row in rows] == ["yes", "no"]


def test_maps_are_written_as_a_matrix_that_can_be_expected(saved, tmp_path):
    model, written = saved(CLASSIFIER), tmp_path / "y.npz"
    assert nnkit_command("run", model, ROWS, "-o", written).code == 0
    assert np.load(written)["chances"].tolist() == [[0.25, 0.75], [0.875, 0.125]]
    assert nnkit_command("run", model, ROWS, "--expect", written).code == 0


@pytest.mark.parametrize(
    ("maps", "verdict"),
    [
        (CHANCES, "matches"),
        (CHANCES[::-1], "4 of 4 values differ"),
        ([{"no": 0.25, "maybe": 0.75}] * 2, "its keys are [no,yes], and [maybe,no] were expected"),
    ],
)
def test_maps_are_expected_as_json_objects(saved, maps, verdict):
    result = nnkit_command("run", saved(CLASSIFIER), ROWS, f"--expect=chances={json.dumps(maps)}")
    assert verdict in result.out
    assert result.code == (verdict != "matches")


def test_compare_holds_both_values_and_keys_against_each_other(saved):
    model = saved(CLASSIFIER)
    assert nnkit_command("compare", model, ROWS, "--backend", "cpu,ref").code == 0
    other = saved(CLASSIFIER.replace('"yes", "no"]>', '"zero", "no"]>'), "other.onnx")
    result = nnkit_command("compare", model, ROWS, "--with", other)
    assert result.code == 1
    assert "its maps have the keys [no,yes], and the other's [no,zero]" in result.out


def test_bench_and_eval_take_maps(saved, tmp_path):
    model = saved(CLASSIFIER)
    assert nnkit_command("bench", model, ROWS, "--backend", "cpu,ref", "--runs", 1).code == 0
    np.save(tmp_path / "x.npy", np.float32([[0, 0], [0, 1], [0, 1], [0, 0]]))
    np.save(tmp_path / "truth.npy", ["yes", "no", "no", "no"])
    result = nnkit_command("eval", model, tmp_path / "x.npy", "--truth", tmp_path / "truth.npy")
    assert "75.0" in result.out


def test_inspect_names_the_maps_and_counts_the_attributes(saved):
    found = nnkit_command("inspect", saved(CLASSIFIER), "--json").json
    assert found["outputs"][1]["type"] == "sequence of map of string to float32"
    assert (found["parameters"], found["unsupported"]) == (5, [])


def test_inspect_shows_a_long_attribute_by_its_length(saved):
    model = saved(VECTORIZER.replace("[7, 3, 5]", str([*range(40)])).replace("1,3", "1,40"))
    assert "int64_vocabulary=[40 values]" in nnkit_command("inspect", model, "--nodes").out


@pytest.mark.parametrize("given", ['{"3": 1.5, "9": 2}', 'entries={"3": 1.5}', '[{"3": 1.5}]'])
def test_a_map_input_is_a_json_object(saved, given):
    (y,) = nnkit_command("run", saved(VECTORIZER), given, "--json").json["outputs"]
    assert y["values"] == [[0, 1.5, 0]]


def test_maps_go_into_tables_and_come_from_json_lines(saved):
    rows = b"a,b\n0,0\n0,1\n"
    table = nnkit_piped(rows, "run", saved(CLASSIFIER), "-", "--format", "csv").out
    assert table.split() == ["label,chances[no],chances[yes]", "yes,0.25,0.75", "no,0.875,0.125"]
    lines = b'{"3": 1.5, "id": "a"}\n{"entries": {"7": 2}, "id": "b"}\n'
    result = nnkit_piped(lines, "run", saved(VECTORIZER), "-", "--format", "jsonl", "--keep", "id")
    assert result.json_lines == [{"id": "a", "y": [[0, 1.5, 0]]}, {"id": "b", "y": [[2, 0, 0]]}]


def test_made_up_inputs_have_the_keys_and_the_categories_that_the_model_knows(saved):
    (y,) = nnkit_command("run", saved(VECTORIZER), "--random", "--json").json["outputs"]
    assert y["zero_share"] == 0
    (y,) = nnkit_command("run", saved(ENCODER), "--random", "--json").json["outputs"]
    assert y["mean"] == 0.5


@pytest.mark.parametrize("text", [CLASSIFIER, VECTORIZER, ENCODER])
def test_a_rebuilt_onnx_file_keeps_the_operators_and_the_types(saved, tmp_path, text):
    source, written = saved(text), tmp_path / "written.onnx"
    assert "verified" in nnkit_command("convert", source, written, "--opset", 19).out
    onnx.checker.check_model(written, full_check=True)
    before, after = nnkit.load(source), nnkit.load(written)
    assert [node.kind for node in after.graph.nodes] == [node.kind for node in before.graph.nodes]
    assert [x.kind for x in after.inputs + after.outputs] == [
        x.kind for x in before.inputs + before.outputs
    ]


def test_tflite_takes_the_trees_and_refuses_the_maps(saved, tmp_path):
    model, written = saved(CLASSIFIER), tmp_path / "model.tflite"
    nnkit_command("convert", model, written).fails(3, "a type that TFLite lacks", "zipmap=False")
    assert "verified" in nnkit_command("convert", model, written, "--until", "scores").out
