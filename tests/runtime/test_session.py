"""The Python API."""

import logging
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import oracles
from helpers.case import Const, assert_same, data
from helpers.cli import DIGITS, ROOT
from helpers.models.circle_nets import TANH, CircleNet
from helpers.models.onnx_nets import OnnxNet, onnx_op

import nnkit

IMAGES = np.load(ROOT / "examples/held_out.npz")["image"]


def lookup_model():
    builder = nnkit.GraphBuilder()
    table = builder.constant(np.arange(12, dtype="float32").reshape(4, 3), name="table")
    builder.output(builder.op("Gather", table, builder.input("ids", "int64", ["n"])), "rows")
    return builder.build()


def test_the_public_names():
    assert all(getattr(nnkit, name).__doc__ for name in nnkit.__all__)
    for name in ("InvalidModel", "UsageError", "Unsupported", "OutputTooSmall"):
        assert issubclass(getattr(nnkit, name), nnkit.Error)
    with pytest.raises(AttributeError):
        nnkit.nothing  # noqa: B018


def test_the_example_classifies_held_out_digits(backend):
    (probabilities,) = nnkit.Session(DIGITS, backend, fallback=False).run({"image": IMAGES})
    assert_same([probabilities], oracles.run(DIGITS.read_bytes(), [IMAGES]))
    assert np.mean(probabilities.argmax(1) == np.load(ROOT / "examples/held_out_labels.npy")) > 0.98
    assert sum(path.stat().st_size for path in (ROOT / "examples").glob("*.*")) < 300_000


def test_one_session_serves_more_sizes_than_it_keeps_plans_for():
    session, (expected,) = nnkit.Session(DIGITS), nnkit.Session(DIGITS, "ref").run([IMAGES[:12]])
    for batch in [*range(12), 3, 0, 11]:
        assert_same(session.run([IMAGES[:batch]]), [expected[:batch]])


def test_results_belong_to_the_caller(backend):
    builder = nnkit.GraphBuilder()
    x, c = builder.input("x", shape=[3]), builder.constant([1.0, 2.0, 3.0])
    total = builder.op("Add", x, c)
    for tensor in (x, c, total, total, builder.op("Identity", x)):
        builder.output(tensor)
    session, given = nnkit.Session(builder.build(), backend), np.ones(3, "float32")
    first = session.run([given])
    session.run([given * 5])
    expected = [[1, 1, 1], [1, 2, 3], [2, 3, 4], [2, 3, 4], [1, 1, 1]]
    for result, values in zip(first, expected, strict=True):
        assert result.tolist() == values
        result[:] = 0
    assert [result.tolist() for result in session.run([given])] == expected


def test_inputs_in_any_memory_layout(backend):
    session, x = nnkit.Session(DIGITS, backend), IMAGES[:2]
    spaced = np.repeat(x, 2, 3)[..., ::2]
    for odd in (np.asfortranarray(x), spaced, x.astype(">f4"), x.astype("float64"), x.tolist()):
        assert_same(session.run([odd]), session.run([x]))


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ({"idz": [1]}, 'did you mean "ids"'),
        ([], 'no value is given for "ids"'),
        ([[1], [2]], "has 1 input, and 2 were given"),
        ([[[1]]], "needs 1 axes, not 2"),
        ([[0.5]], "0.5 does not fit int64"),
        ([["one"]], "string data"),
        ("ids", "a list or a dict"),
    ],
)
def test_inputs_that_do_not_fit(inputs, words):
    with pytest.raises(nnkit.UsageError, match=words):
        nnkit.Session(lookup_model(), "ref").run(inputs)


@pytest.mark.parametrize("index", [4, -5, 2**62, -(2**63)])
def test_an_index_out_of_range_at_run_time(index, backend):
    session = nnkit.Session(lookup_model(), backend)
    with pytest.raises(nnkit.UsageError, match=rf'(?s)"rows".*index {index} is outside \[-4, 3\]'):
        session.run([[0, index]])
    assert session.run([[3, -4]])[0].tolist() == [[9, 10, 11], [0, 1, 2]]


def test_symbols_that_disagree_at_run_time(backend):
    builder = nnkit.GraphBuilder()
    builder.output(
        builder.op("Add", builder.input("a", shape=["n"]), builder.input("b", shape=["n"]))
    )
    with pytest.raises(nnkit.UsageError, match="2 on the left and 3 on the right"):
        nnkit.Session(builder.build(), backend).run([data(2), data(3)])


def test_all_unsupported_operators_are_listed_at_once():
    net = OnnxNet()
    first = net.op("Warp", net.op("Warp", data(2), domain="my"), domain="my")
    with pytest.raises(nnkit.Unsupported) as caught:
        nnkit.Session(net.case(net.op("Bend", first, domain="my")).load())
    assert [fault.message.split()[0] for fault in caught.value.faults] == ["my.Warp", "my.Bend"]
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_fallback_is_noted_once_or_refused(opencl, caplog):
    case = onnx_op("Det", data(2, 2))
    session = nnkit.Session(case.load(), "cl")
    with caplog.at_level(logging.WARNING, "nnkit"):
        for _ in range(2):
            assert_same(session.run(case.inputs), case.answer())
    assert [record.message for record in caplog.records] == [
        "Det ran on the CPU, for want of an OpenCL kernel"
    ]
    with pytest.raises(nnkit.Unsupported, match="Det"):
        nnkit.Session(case.load(), "cl", fallback=False).run(case.inputs)


def test_state_lasts_until_reset(backend):
    net, x = CircleNet(), data(2, 3)
    state = net.tensor("float32", (2, 4), isVariable=True)
    weights = Const(data(4, 3)), Const(data(4, 4) / 3), Const(data(4))
    case = net.case(
        net.op("RNN", x, *weights, state, options="RNNOptions", fusedActivationFunction=TANH)
    )
    session = nnkit.Session(case.load(), backend)
    for calls in (1, 2, 3):
        assert_same(session.run([x]), oracles.litert(case.model, *[[x]] * calls))
    session.reset()
    assert_same(session.run([x]), case.answer())


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_the_thread_count_changes_no_result(threads, compiled_backend):
    session = nnkit.Session(DIGITS, compiled_backend, threads=threads)
    assert_same(session.run([IMAGES]), nnkit.Session(DIGITS, "ref").run([IMAGES]))


def test_calls_from_several_threads(compiled_backend):
    sessions = [nnkit.Session(DIGITS, compiled_backend) for _ in range(2)]
    (expected,) = sessions[0].run([IMAGES])
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda n: sessions[n % 2].run([np.roll(IMAGES, n, 0)]), range(24))
    for n, outputs in enumerate(found):
        assert_same(outputs, [np.roll(expected, n, 0)])


def test_a_model_that_asks_for_terabytes_is_refused(backend):
    builder = nnkit.GraphBuilder()
    builder.output(
        builder.op("Expand", builder.input("x", shape=[1]), builder.constant([2**22] * 2))
    )
    with pytest.raises(nnkit.Unsupported, match="TB"):
        nnkit.Session(builder.build(), backend).run([data(1)])


def test_the_builder_takes_onnx_attributes_and_carries_quantisation():
    builder = nnkit.GraphBuilder()
    x = builder.input("x", "uint8", [2, 1], scale=0.5, zero_point=10)
    flipped = builder.op("Transpose", x, perm=[1, 0])
    total = builder.op("Add", flipped, flipped, scale=0.25, zero_point=3)
    builder.output(builder.op("Pack", total, total, axis=0))
    builder.output(builder.op("Cast", builder.constant([1.5]), to="int32"))
    packed, whole = nnkit.Session(builder.build(), "ref").run([[[12], [20]]])
    assert (packed.dtype, packed.tolist(), whole.tolist()) == ("uint8", [[[11, 43]]] * 2, [1])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"backend": "gpu"}, "choose cpu, cl or ref"),
        ({"threads": 0}, "thread count"),
        ({"device": 0}, "only for the backend cl"),
    ],
)
def test_wrong_options(options, words):
    with pytest.raises(nnkit.UsageError, match=words):
        nnkit.Session(DIGITS, **options)
