"""Sessions across processes: pickled, and inherited through a fork."""

import multiprocessing
import os
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from helpers.caching import integer_floats, layer, settled
from helpers.case import Const, assert_same, data
from helpers.cli import DIGITS, SEVEN
from helpers.models.circle_nets import TANH, CircleNet
from helpers.models.onnx_nets import onnx_text

import nnkit
from nnkit.runtime import model_source, planner
from nnkit.support import fork_safety

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")

W, X = integer_floats(600, 600), integer_floats(64, 600, seed=1)


def copied(session):
    return pickle.loads(pickle.dumps(session))


def in_child(function):
    """Its result, or the text of its error, in a forked process. A hang fails the test."""
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(False)

    def answer():
        try:
            writer.send(function())
        except nnkit.Error as error:
            writer.send(str(error))

    child = context.Process(target=answer)
    child.start()
    writer.close()
    try:
        assert reader.poll(120), "the child hangs"
        return reader.recv()
    finally:
        child.kill()
        child.join()


@pytest.mark.parametrize("source", ["path", "bytes", "loaded"])
def test_a_pickle_carries_the_state(source, saved, backend):
    net, x = CircleNet(), data(2, 3)
    state = net.tensor("float32", (2, 4), isVariable=True)
    weights = Const(data(4, 3)), Const(data(4, 4) / 3), Const(data(4))
    y = net.op("RNN", x, *weights, state, options="RNNOptions", fusedActivationFunction=TANH)
    case = net.case(y)
    model = {"path": settled(saved(case)), "bytes": case.model, "loaded": case.load()}[source]
    session = nnkit.Session(model, backend)
    first = session.run([x])
    twin = copied(session)
    assert twin.backend == backend
    assert_same(twin.run([x]), session.run([x]))
    twin.reset()
    assert_same(twin.run([x]), first)


def test_a_pickle_of_a_built_model_or_of_one_with_functions_and_branches():
    builder = nnkit.GraphBuilder()
    builder.output(builder.op("Neg", builder.input("x", shape=[None])))
    text = """net (float[n] x) => (y) { y = local.flip(x) }
        <domain: "local", opset_import: ["": 21]> flip (x) => (y) {
            yes = Constant<value = bool {1}>()
            y = If(yes) <then_branch = a () => (n) { n = Neg(x) },
                         else_branch = b () => (m) { m = Abs(x) }>
        }"""
    for model in (builder.build(), onnx_text(text).load()):
        session = copied(nnkit.Session(model, "ref"))
        assert session.run([[1.0, -2.0]])[0].tolist() == [-1, 2]


def test_a_small_model_travels_in_the_pickle(saved):
    path = saved(layer(W))
    data = pickle.dumps(nnkit.Session(path, threads=3))
    path.write_bytes(layer(-W).SerializeToString())
    assert_same(pickle.loads(data).run([X]), [X @ W])
    path.unlink()
    assert pickle.loads(data).threads == 3


@pytest.mark.parametrize("external", [False, True])
def test_a_large_model_is_pickled_by_its_path(external, tmp_path, monkeypatch):
    monkeypatch.setattr(model_source, "MAX_PICKLED_BYTES", 1000)
    path = tmp_path / "net.onnx"
    onnx.save(layer(W), path, save_as_external_data=external, location="weights")
    data = pickle.dumps(nnkit.Session(settled(path), "ref"))
    assert len(data) < 2000
    file = tmp_path / "weights" if external else path
    contents = file.read_bytes()
    file.unlink()
    with pytest.raises(nnkit.UsageError, match="is not here"):
        pickle.loads(data)
    file.write_bytes(contents)
    assert_same(pickle.loads(data).run([X]), [X @ W])
    file.write_bytes(contents.replace(W[5].tobytes(), W[6].tobytes()))
    with pytest.raises(nnkit.UsageError, match="has changed"):
        pickle.loads(data)


@pytest.mark.parametrize("backend", ["cpu", "ref"])
def test_a_fork_while_another_thread_is_in_a_call(backend, saved):
    session = nnkit.Session(settled(saved(layer(W))), backend, threads=3)
    session.run([X])
    inside, leave = threading.Event(), threading.Event()

    class Held(np.ndarray):
        def __setitem__(self, where, value):
            inside.set()
            leave.wait()

    room = np.empty((64, 600), "float32").view(Held)
    thread = threading.Thread(target=lambda: session.run([X], out=[room]))
    thread.start()
    try:
        assert inside.wait(120)
        outputs = in_child(lambda: session.run([X]) + session.run([X[:40]]))
    finally:
        leave.set()
        thread.join()
    assert_same(outputs + session.run([X]), [X @ W, X[:40] @ W, X @ W])


def test_a_fork_waits_for_a_plan_that_another_thread_is_making(monkeypatch):
    session, x = nnkit.Session(nnkit.load(DIGITS)), np.load(SEVEN)
    inside, plans, real = threading.Event(), [], planner.optimize

    def optimize(*given):
        inside.set()
        plans.append(real(*given))
        return plans[-1]

    monkeypatch.setattr(planner, "optimize", optimize)
    thread = threading.Thread(target=session.run, args=[[x]])
    thread.start()
    assert inside.wait(120)
    assert in_child(lambda: (len(plans), session.run([x])[0].argmax())) == (1, 7)
    thread.join()


def test_a_fork_waits_for_every_thread_that_is_preparing():
    inside, leave, finished = threading.Barrier(3), threading.Event(), []

    def prepare():
        with fork_safety.preparing():
            with fork_safety.preparing():
                inside.wait(120)
            leave.wait(120)
            finished.append(True)

    def in_a_new_thread():
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(nnkit.Session(DIGITS).run, [np.load(SEVEN)]).result()[0].argmax()

    threads = [threading.Thread(target=prepare) for _ in range(2)]
    for thread in threads:
        thread.start()
    inside.wait(120)
    os.register_at_fork(before=leave.set)  # the last to be registered runs first
    assert in_child(lambda: (len(finished), in_a_new_thread())) == (2, 7)
    for thread in threads:
        thread.join()


def test_cl_in_a_forked_child_advises_spawning(opencl):
    session, x = nnkit.Session(DIGITS, "cl"), np.load(SEVEN)
    session.run([x])
    for attempt in (
        lambda: session.run([x]),
        lambda: session.run([np.repeat(x, 5, 0)]),
        lambda: nnkit.Session(DIGITS, "cl").threads,
    ):
        assert 'get_context("spawn")' in in_child(attempt)
    assert in_child(lambda: nnkit.Session(DIGITS).run([x])[0].argmax()) == 7
    assert session.run([x])[0].argmax() == 7
