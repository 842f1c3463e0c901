"""What the table of cases leaves out of `ai.onnx.ml`: corners, broken trees and maps."""

import numpy as np
import onnx
import pytest
from helpers.case import Case, assert_same, data
from helpers.models.classical import (
    ML,
    features,
    ml_op,
    random_trees,
    reals,
    tree_classifier,
    tree_ensemble,
    tree_regressor,
)
from onnx import TensorProto, helper

import nnkit

ON_THE_CPU = pytest.mark.parametrize("backend", ["ref", "cpu"], indirect=True)

# if x[0] <= 0.1 then 1 else 2
STUMP = {
    "nodes_treeids": [0, 0, 0],
    "nodes_nodeids": [0, 1, 2],
    "nodes_featureids": [0, 0, 0],
    "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
    "nodes_values": [0.1, 0.0, 0.0],
    "nodes_truenodeids": [1, 0, 0],
    "nodes_falsenodeids": [2, 0, 0],
    "target_treeids": [0, 0],
    "target_nodeids": [1, 2],
    "target_ids": [0, 0],
    "target_weights": [1.0, 2.0],
}


def assert_like_onnxruntime(case, backend="ref"):
    assert_same(case.run(backend), case.answer())


@ON_THE_CPU
@pytest.mark.parametrize(
    ("dtype", "aggregate"), [("float32", "MIN"), ("float32", "MAX"), ("float64", "SUM")]
)
def test_aggregates_with_a_target_that_gets_no_vote(backend, dtype, aggregate):
    trees = random_trees("target", targets=[0, 2])
    trees["nodes_values"][::7] = [np.nan] * len(trees["nodes_values"][::7])
    x = features(150, dtype=dtype)
    case = tree_regressor(x, trees, n_targets=3, aggregate_function=aggregate)
    assert_like_onnxruntime(case, backend)


@ON_THE_CPU
def test_a_threshold_in_doubles_is_not_rounded_to_the_features(backend):
    trees = {**STUMP, "nodes_values_as_tensor": np.array(STUMP["nodes_values"])}
    del trees["nodes_values"]
    above = np.float32(0.1)
    x = np.array([[above], [np.nextafter(above, np.float32(0))]])
    assert tree_regressor(x, trees).run(backend)[0].tolist() == [[2], [1]]


@ON_THE_CPU
def test_a_long_chain_of_tests_is_followed_to_its_end(backend):
    members = np.float32([*range(3, 70), np.nan, 1, np.nan])
    x = np.repeat(np.float32([3, 41, 69, 70, np.nan])[:, None], 4, axis=1)
    assert_like_onnxruntime(tree_ensemble(x, membership_values=members), backend)


@ON_THE_CPU
def test_one_session_takes_any_number_of_rows(backend):
    case = tree_classifier(features(1), ["b", "c", "a"], [0, 1, 2])
    model = onnx.load_from_string(case.model)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    session = nnkit.Session(model.SerializeToString(), backend)
    for rows in (3, 1, 300):
        x = features(rows)
        assert_same(session.run([x]), Case(model.SerializeToString(), [x]).answer())
    assert [y.shape for y in session.run([features(0)])] == [(0,), (0, 3)]
    assert not session.fallbacks


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX"])
@pytest.mark.parametrize("lowest", [-1.0, 0.0])
@pytest.mark.parametrize(("voted", "bases"), [(0, 0), (0, 1), (0, 2), (1, 0)])
def test_two_classes_with_votes_for_one(voted, bases, lowest, transform):
    attrs = {"base_values": [0.05, -0.1][:bases]} if bases else {}
    x = features(20)
    assert_like_onnxruntime(
        tree_classifier(x, [5, 7], [voted], lowest, post_transform=transform, **attrs)
    )


def test_two_classes_with_votes_for_both_take_the_greater_score_and_warn():
    case = tree_classifier(features(20), [5, 7], [0, 1], lowest=0)
    labels, scores = case.run("ref")
    assert_same([scores], case.answer()[1:])
    assert labels.tolist() == np.array([5, 7])[scores.argmax(axis=1)].tolist()
    assert [fault.code for fault in nnkit.validate(case.model).faults] == ["runtimes-disagree"]


@pytest.mark.parametrize("targets", [1, 3])
@pytest.mark.parametrize("transform", ["SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"])
def test_post_transforms(transform, targets):
    weights = [0.0] * 3 * (targets > 1) + reals(min(targets, 2), 3)
    attrs = {"coefficients": weights, "intercepts": [0.0, 0.3, 0.7][-targets:], "targets": targets}
    x = data(6, 3) / 50
    assert_like_onnxruntime(ml_op("LinearRegressor", x, post_transform=transform, **attrs))


def test_tree_ensemble_numbers_its_post_transforms_as_the_standard_does():
    x = features(6)
    (scores,) = tree_ensemble(x).answer()
    powers = np.exp(scores)
    softmax, logistic = powers / powers.sum(axis=1, keepdims=True), powers / (1 + powers)
    assert_same(tree_ensemble(x, post_transform=1).run("ref"), [softmax])
    assert_same(tree_ensemble(x, post_transform=2).run("ref"), [logistic])


def assert_invalid(case, message):
    (fault,) = nnkit.validate(case.model).errors
    assert message in str(fault)
    with pytest.raises(nnkit.InvalidModel):
        case.run("cpu")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "a cycle"),
        ({"nodes_modes": ["BRANCH_LEQ", "BRANCH_LT", "LEAF"]}, "a cycle"),
        ({"nodes_falsenodeids": [3, 0, 0]}, "names node 3 of tree 0"),
        ({"nodes_falsenodeids": [-1, 0, 0]}, "entry 0 of nodes_falsenodeids is -1"),
        ({"nodes_treeids": [0, 0, 1]}, "names node 2 of tree 0"),
        ({"nodes_nodeids": [0, 1, 1]}, "lists a node twice"),
        ({"nodes_featureids": [4, 0, 0]}, "tests feature 4, and the input has 4"),
        ({"nodes_featureids": [2**40, 0, 0]}, "an index out of range"),
        ({"nodes_modes": ["BRANCH", "LEAF", "LEAF"]}, '"BRANCH"'),
        ({"nodes_values": [0.5]}, "nodes_values has 1 value, and nodes_nodeids has 3"),
        ({"target_ids": [0, 1]}, "entry 1 of target_ids is 1"),
        ({"target_nodeids": [1, 9]}, "target_nodeids names node 9"),
        ({"base_values": [1.0, 2.0]}, "base_values has 2 values"),
    ],
)
def test_a_broken_tree_is_a_validation_error(change, message):
    assert_invalid(tree_regressor(features(2), STUMP | change), message)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nodes_falseleafs": [0, 0, 1, 1], "nodes_falsenodeids": [1, 0, 3, 5]}, "a cycle"),
        ({"nodes_truenodeids": [6, 1, 3, 4]}, "entry 0 of nodes_truenodeids is 6"),
        ({"tree_roots": [0, 4]}, "entry 1 of tree_roots is 4"),
        ({"membership_values": np.float32([1, np.nan])}, "1 set for 2 nodes"),
        ({"n_targets": 1}, "entry 1 of leaf_targetids is 1"),
    ],
)
def test_a_broken_tree_ensemble_is_a_validation_error(change, message):
    assert_invalid(tree_ensemble(features(2), **change), message)


def test_too_few_features_at_run_time_are_an_error():
    model = onnx.load_from_string(tree_regressor(features(2)).model)
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "features"
    session = nnkit.Session(model.SerializeToString())
    session.run([features(2, 6)])
    with pytest.raises(nnkit.UsageError, match="too few features"):
        session.run([features(2, 3)])


def test_an_unknown_category_is_an_error_without_zeros():
    case = ml_op("OneHotEncoder", np.array(["a", "q"], object), cats_strings=["a"], zeros=0)
    with pytest.raises(nnkit.UsageError, match='"q" is none of its'):
        case.run("ref")


@pytest.mark.parametrize(
    "attrs", [{"tokenexp": r"\b\w\w+\b"}, {"tokenexp": "[a-z]|[a-zé]+"}, {"separators": [""]}]
)
def test_tokenizer(attrs):
    texts = np.array([["a bc,déf  g"], ["x,,yz"]], object)
    attrs = {"mark": 0, "mincharnum": 1, "pad_value": "#", "domain": "com.microsoft", **attrs}
    assert_like_onnxruntime(ml_op("Tokenizer", texts, **attrs))


def on_a_map(op, entries, **attrs):
    values = helper.make_tensor_type_proto(TensorProto.FLOAT, None)
    x = helper.make_value_info("x", helper.make_map_type_proto(TensorProto.INT64, values))
    node = helper.make_node(op, ["x"], ["y"], domain=ML, **attrs)
    graph = helper.make_graph([node], "g", [x], [helper.make_empty_tensor_value_info("y")])
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid(ML, 1)]
    model = helper.make_model(graph, ir_version=10, opset_imports=opsets)
    return Case(model.SerializeToString(), [entries]).in_numpy()


@ON_THE_CPU
@pytest.mark.parametrize("form", ["DENSE", "SPARSE"])
@pytest.mark.parametrize("to", ["TO_FLOAT", "TO_INT64", "TO_STRING"])
def test_cast_map(backend, form, to):
    case = on_a_map("CastMap", {3: 1.5, 1: -2.25, 9: 7.0}, cast_to=to, map_form=form, max_map=5)
    assert_like_onnxruntime(case, backend)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.zeros(2), "no map"),
        ([{1: 1.0}, {1: 2.0}], "2 maps"),
        ({"one": 1.0}, 'the key "one"'),
        ({1: "much"}, '"much" for the key "1"'),
    ],
)
def test_a_map_input_is_checked(value, message):
    with pytest.raises(nnkit.UsageError, match=message):
        on_a_map("DictVectorizer", value, int64_vocabulary=[1, 2]).run("ref")


def test_a_zip_map_of_unknown_width_checks_it_in_each_call():
    case = ml_op("ZipMap", data(2, 3), classlabels_int64s=[3, 1, 2])
    model = onnx.load_from_string(case.model)
    model.graph.input[0].type.tensor_type.ClearField("shape")
    session = nnkit.Session(model.SerializeToString())
    (maps,) = session.run(case.inputs)
    assert maps == case.answer()[0]
    assert [*maps[0]] == [1, 2, 3]
    with pytest.raises(nnkit.UsageError, match="4 scores in a row, for 3 labels"):
        session.run([data(2, 4)])
