"""A model with resource variables, written anew as TFLite, goes on as it did from call to call."""

import numpy as np
import pytest
from helpers import oracles
from helpers.case import assert_same, const, data
from helpers.models.circle_nets import CircleNet
from helpers.models.circle_state import (
    HANDLE,
    ONES,
    VECTOR,
    accumulate,
    add,
    assign,
    branch,
    call_once,
    handle,
    initialiser,
    read,
    repeat,
)

import nnkit


def running_total(net):
    accumulate(net, handle(net), ONES)
    return read(net, handle(net))


def only_read(net):
    return add(net, read(net, handle(net)), ONES)


def never_touched(net):
    return add(net, ONES, const([1, 2, 3], "f"))


def delayed(net):
    """A second variable, with no first value, is written before it is read."""
    assign(net, handle(net, "spare"), read(net, handle(net)))
    assign(net, handle(net), ONES)
    return read(net, handle(net, "spare"))


def in_a_branch(net):
    then = net.function(lambda x: accumulate(net, handle(net), x), VECTOR)
    x = net.operand(ONES)
    first = net.op("SLICE", x, const([0], "int32"), const([1], "int32"))
    positive = net.op("GREATER", first, const([0], "f"), out="bool")
    branch(net, positive, [x], then, net.function(lambda x: [], VECTOR))
    return read(net, handle(net))


def in_a_loop(net):
    def step(resource, x):
        accumulate(net, resource, x)
        return [resource, x]

    resource, _ = repeat(net, const([3], "int32"), [handle(net), ONES], [HANDLE, VECTOR], step)
    return read(net, resource)


def growing(net):
    kept, joined = (net.tensor("float32", [1], shapeSignature=[-1]) for _ in range(2))
    net.op("READ_VARIABLE", handle(net), out=kept)
    net.op("CONCATENATION", kept, ONES, out=joined, options="ConcatenationOptions")
    assign(net, handle(net), joined)
    return net.op("SUM", joined, const([0], "int32"), options="ReducerOptions", keepDims=True)


@pytest.mark.parametrize(
    "build", [running_total, only_read, never_touched, delayed, in_a_branch, in_a_loop, growing]
)
def test_litert_runs_the_rebuilt_model_as_the_source_runs(build, tmp_path):
    net, path = CircleNet(), tmp_path / "out.tflite"
    call_once(net, initialiser(net))
    case = net.case(build(net))
    result = nnkit.convert(case.model, path, dtype="float16")
    assert not result.copied
    assert ("VAR_HANDLE" in result.operators) == (build not in (only_read, never_touched))
    calls = [[np.float32([sign, *data(2)])] for sign in (-1, 1, 1, -1)]
    source, session = nnkit.Session(case.model, "ref"), nnkit.Session(path, "ref")
    for done, inputs in enumerate(calls, 1):
        expected = source.run(inputs)
        assert_same(oracles.litert(path.read_bytes(), *calls[:done]), expected)
        assert_same(session.run(inputs), expected)


def test_a_variable_that_is_read_before_anything_sets_it_is_refused(tmp_path):
    net = CircleNet()
    with pytest.raises(nnkit.Unsupported, match="nor a first value"):
        nnkit.convert(net.case(running_total(net)).model, tmp_path / "out.tflite", dtype="float16")
