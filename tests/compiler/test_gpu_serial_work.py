"""On a GPU, the operators that go along a line in order are shared among work-items."""

import numpy as np
import pytest
from helpers.case import Const, assert_same, const, data
from helpers.launches import LARGE_GPU, kernels, launches
from helpers.models.kernel_samples import samples
from helpers.models.onnx_nets import OnnxNet, onnx_op
from helpers.models.transformers import AttentionVariant

import nnkit
from nnkit.compiler.schedule.gpu import reduce_softmax, workgroup
from nnkit.graph.timeline import recording

LONG = 3_000_000


def zeros(*shape, dtype="float32"):
    return np.broadcast_to(np.zeros((), dtype), shape)


def at_any_length(op, *operands, **attrs):
    """Sessions on cl and ref, for inputs whose first axis is dynamic."""
    net = OnnxNet()
    shapes = ([f"n{x.shape[0]}", *x.shape[1:]] for x in operands if not isinstance(x, Const))
    names = [x if isinstance(x, Const) else net.input(x, shape=next(shapes)) for x in operands]
    model = net.case(*net.op(op, *names, **{"outputs": 1, **attrs})).load()
    return nnkit.Session(model, "cl", fallback=False), nnkit.Session(model, "ref")


def assert_identical(found, expected):
    assert [y.tobytes() for y in found] == [y.tobytes() for y in expected]


@pytest.fixture
def short_launches(monkeypatch):
    monkeypatch.setattr(workgroup, "MAX_SERIAL", 7)


@pytest.mark.parametrize(
    ("op", "operands"),
    [
        ("TopK", [zeros(LONG), const([5])]),
        ("CumSum", [zeros(LONG), const(0)]),
        ("ScatterND", [zeros(9), zeros(LONG, 1, dtype="int64"), zeros(LONG)]),
        ("ArgMax", [zeros(LONG)]),
        ("NonZero", [zeros(LONG)]),
    ],
)
def test_a_long_line_is_shared_among_many_work_items(op, operands):
    made = launches(onnx_op(op, *operands, outputs=1 + (op == "TopK")), LARGE_GPU)
    for launch in made:
        items = launch.tasks * max(launch.group, 1)
        is_small = max(view.size for view in launch.views) <= 256 * items
        assert is_small or launch.kernel.name == "gpu/top"  # which reads only the winners


def test_work_that_must_go_in_order_is_cut_into_launches():
    case = onnx_op(
        "ScatterND", zeros(9), zeros(LONG, 1, dtype="int64"), zeros(LONG), reduction="add"
    )
    own = [x.arguments for x in launches(case, LARGE_GPU) if x.kernel.name == "gpu/scatter"]
    lengths = [x["end"] - x["first"] for x in own]
    assert sum(lengths) == LONG and max(lengths) <= workgroup.MAX_SERIAL


@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_orders_ties_zeros_and_nans_as_the_reference(gpu_schedules, largest):
    odd = np.float32([0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1e-45, -1e-45, 1, 1])
    ours, reference = at_any_length("TopK", odd, const([9]), largest=largest, outputs=2)
    for length in (10, 17, 257, 4097):
        x = np.concatenate([data(length - 10).round(), odd[::-1]])
        assert_identical(ours.run([x]), reference.run([x]))


def test_scatter_adds_equal_indices_in_their_order(gpu_schedules, short_launches):
    x = data(5, 3)
    given = x, np.zeros((2, 1), "int64"), data(2, 3)
    ours, reference = at_any_length("ScatterND", *given, reduction="add")
    for count in (2, 1, 300):
        inputs = [x, data(count, 1, dtype="int64") % 10 - 5, data(count, 3) ** 7]
        assert_identical(ours.run(inputs), reference.run(inputs))
    with pytest.raises(nnkit.Error, match=str(2**32 + 1)):
        ours.run([x, np.int64([[0], [2**32 + 1], [-6]]), data(3, 3)])


def test_running_sums_at_any_length(gpu_schedules):
    ours, reference = at_any_length("CumSum", data(5, 2), const(0), reverse=1, exclusive=1)
    for length in (5, 1, 64, 65, 4097, 64**3 + 1):
        x = data(length, 2).round()
        assert_same(ours.run([x]), reference.run([x]))


def test_a_dynamic_line_is_cut_once_it_is_very_long(gpu_schedules, monkeypatch):
    monkeypatch.setattr(reduce_softmax, "MAX_SERIAL", 8)
    monkeypatch.setattr(reduce_softmax, "LONG_PART_TERMS", 2)
    ours, reference = at_any_length("ArgMax", data(5))
    for length, launch_count in [(2048, 1), (2049, 2), (30_001, 2)]:
        x = data(length).round()
        assert_same(ours.run([x]), reference.run([x]))
        assert len(ours._entry.program.last_stage.executor.plan.steps[0].rows) == launch_count


def test_a_running_product_overflows_only_where_it_would_in_order(gpu_schedules, short_launches):
    x = np.ones(200, "float32")
    x[[0, 130, 131]] = 1e-30, 1e30, 1e30
    case = onnx_op("CumProd", x, const(0), opset=26)
    assert_identical(case.run("cl"), case.run("ref"))


def test_suppression_goes_on_from_launch_to_launch(gpu_schedules, short_launches):
    case = samples(gpu=True)["suppression, soft"]
    assert kernels(case, LARGE_GPU).count("gpu/suppress") > 1
    assert_same(case.run("cl"), case.run("ref"))


def test_many_tiles_are_shared_among_launches(gpu_schedules, monkeypatch):
    monkeypatch.setattr(workgroup, "MAX_PRODUCTS", 1)
    case = onnx_op("MatMul", data(31, 19), Const(data(19, 15)))
    with recording() as events:
        assert_same(case.run("cl"), case.run("ref"))
    assert sum(bool(event.launch and event.launch.choice) for event in events) > 1


@pytest.mark.parametrize("mask", ["padding", "causal", "where", "by head", "none"])
@pytest.mark.parametrize("queries", [1, 7])
def test_attention_is_one_launch(mask, queries):
    case = AttentionVariant(groups=2, queries=queries, keys=queries, past=5, mask=mask).case(data)
    names = kernels(case, LARGE_GPU)
    assert names.count("gpu/attention") == 1
    assert not {"gpu/softmax", "gpu/product", "gpu/matvec"} & {*names}
