"""Circle's subgraphs, variables and signatures."""

import numpy as np
import pytest
from helpers.case import assert_same, const, data
from helpers.models.circle_nets import CircleNet, follows_litert
from helpers.models.circle_state import (
    COUNT,
    HANDLE,
    ONES,
    VECTOR,
    accumulate,
    add,
    branch,
    call_once,
    counter,
    handle,
    initialiser,
    read,
    repeat,
    strings,
)

import nnkit
from nnkit.formats.signatures import with_signature


def error_codes(case):
    return [fault.code for fault in nnkit.validate(case.load()).errors]


def test_a_variable_is_written_in_one_branch_only(backend):
    net = CircleNet()
    call_once(net, initialiser(net))
    then = net.function(lambda x: accumulate(net, handle(net), x), VECTOR)
    branch(net, np.array([True]), [ONES], then, net.function(lambda x: [], VECTOR))
    calls = [[np.array([taken]), data(3)] for taken in (False, True, True, False)]
    follows_litert(net.case(read(net, handle(net))), calls, backend)


def test_a_handle_passes_through_a_loop(backend):
    net = CircleNet()
    call_once(net, initialiser(net))

    def step(resource, x):
        accumulate(net, resource, x)
        return [resource, add(net, x, x)]

    resource, last = repeat(net, np.int32([1]), [handle(net), ONES], [HANDLE, VECTOR], step)
    calls = [[np.int32([times]), data(3)] for times in (3, 0, 2)]
    follows_litert(net.case(read(net, resource), last), calls, backend)


def test_a_variable_tensor_lasts_inside_a_loop(backend):
    net = CircleNet()

    def step(x):
        matrices = (const(np.eye(3), "f") for _ in range(2))
        operands = x, *matrices, const([0, 0, 0], "f"), net.variable("float32", 1, 3)
        return [net.op("RNN", *operands, options="RNNOptions")]

    case = net.case(*repeat(net, np.int32([2]), [ONES[None]], [("float32", [1, 3])], step))
    session = nnkit.Session(case.load(), backend)
    assert [session.run(case.inputs)[0][0, 0] for _ in range(2)] == [2, 6]


def test_a_composite_is_its_decomposition(backend):
    net = CircleNet()
    double = net.function(lambda x: [add(net, x, x), x], VECTOR)
    options = {"options": "StableHLOCompositeOptions", "decompositionSubgraphIndex": double}
    out = ["float32"] * 2
    first, same = net.op("STABLEHLO_COMPOSITE", ONES, out=out, name="test.double", **options)
    second, _ = net.op("STABLEHLO_COMPOSITE", first, out=out, **options)
    assert_same(net.case(second, same).run(backend), [ONES * 4, ONES])


def test_signatures_share_their_state(backend):
    session = nnkit.Session(counter(), backend, signature="get")
    assert session.model.inputs == []
    assert session.run()[0].tolist() == [1, 2, 3]
    room = np.empty(3, "f")
    session.run({"amount": ONES}, signature="add", out={"total": room})
    assert room.tolist() == session.run()[0].tolist() == [2, 3, 4]
    session.reset()
    assert session.run(signature="get")[0].tolist() == [1, 2, 3]


def test_a_signatures_model_is_valid_and_can_be_chosen_from_again():
    model = with_signature(with_signature(counter(), "get"), "add")
    assert nnkit.validate(model).ok
    assert nnkit.Session(model, "ref").run([ONES])[0].tolist() == [2, 3, 4]


def test_an_unknown_signature_lists_the_keys():
    with pytest.raises(nnkit.UsageError, match='"add" and "get"'):
        nnkit.Session(counter(), "ref", signature="sum")
    with pytest.raises(nnkit.UsageError, match='did you mean "get"'):
        nnkit.Session(counter(), "ref").run(signature="gett")


def test_reading_an_unassigned_variable_is_an_error(backend):
    with pytest.raises(nnkit.UsageError, match="before anything is assigned"):
        nnkit.Session(counter(initialised=False), backend, signature="get").run()


@pytest.mark.parametrize(("index", "code"), [(0, "subgraph"), (2, "index"), (-1, "index")])
def test_a_branch_must_be_another_subgraph(index, code):
    net = CircleNet()
    branch(net, np.array([True]), [], index, net.function(list))
    assert error_codes(net.case()) == [code]


def test_subgraphs_may_not_call_each_other_in_a_ring():
    net = CircleNet()
    for other in (2, 1):
        net.function(lambda other=other: branch(net, const([True], "bool"), [], other, other))
    call_once(net, 1)
    assert set(error_codes(net.case())) == {"subgraph"}


@pytest.mark.parametrize("inputs", [[], [COUNT], [VECTOR, VECTOR]])
def test_a_branch_must_take_the_operands(inputs):
    net = CircleNet()
    index = net.function(lambda *_: [], *inputs)
    branch(net, np.array([True]), [ONES], index, index)
    assert error_codes(net.case()) == ["subgraph"]


def test_calls_that_multiply_without_end_are_refused():
    net = CircleNet()
    index = net.function(lambda x: [x], VECTOR)
    for _ in range(20):
        choice = {"then": index, "otherwise": index, "out": ["float32"]}
        index = net.function(lambda x, c=choice: branch(net, const(1, "bool"), [x], **c), VECTOR)
    case = net.case(*branch(net, np.array([True]), [ONES], index, index, ["float32"]))
    with pytest.raises(nnkit.Unsupported, match="the limit"):
        case.run("ref")


def test_a_hash_table_finds_what_was_imported(backend):
    net = CircleNet()

    def table():
        options = {"options": "HashtableOptions", "tableId": 4, "keyDtype": 5, "valueDtype": 4}
        return net.op("HASHTABLE", out=net.tensor("resource", [1]), **options)

    def fill():
        keys = strings(net, ["to", "be", "or", "be"])
        return net.op("HASHTABLE_IMPORT", table(), keys, const([1, 2, 3, 4]), out=[])

    call_once(net, net.function(fill))
    wanted = strings(net, ["be", "not", "to"])
    found = net.op("HASHTABLE_FIND", table(), wanted, const([-1]), out="int64")
    case = net.case(found, net.op("HASHTABLE_SIZE", table(), out="int64")).in_numpy()
    assert_same(case.run(backend), case.answer())
