"""What a GPU needs of the runtime: few transfers, checks of its limits, and tuned tiles."""

import json
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from helpers.caching import settled
from helpers.case import Const, assert_same, data
from helpers.cli import nnkit_command
from helpers.models.onnx_nets import onnx_op, onnx_text

import nnkit
from nnkit.analysis.bench import tuning
from nnkit.compiler.schedule.gpu import matmul
from nnkit.graph.timeline import recording
from nnkit.kernels.device import MemoryLimits
from nnkit.kernels.opencl import device, programs, tuned_tiles
from nnkit.kernels.opencl.device import OpenClDevice

pytestmark = pytest.mark.usefixtures("gpu_schedules")

LARGE = 4096  # bytes, which no size or condition has

# Unique runs on the host, and what it gives is the end of a slice.
STAGES = """g (float[2048] x, int64[3] k, float[2048] old) => (float[?] y, float[2048] new) {
    doubled = Add(x, x)
    distinct = Unique(k)
    count = Shape(distinct)
    zero = Constant<value_ints = [0]>()
    y = Slice(old, zero, count)
    pad = Sub(count, count)
    last = Constant<value_ints = [2048]>()
    whole = Slice(doubled, pad, last)
    new = Add(old, whole)
}"""

GROWING = """g (int64 n, float[1024] x) => (float[?] y) {
    y = Loop(n, "", x) <body = b (int64 i, bool c, float[?] v) => (bool d, float[?] w) {
        d = Identity(c)
        twice = Add(v, v)
        w = Concat<axis = 0>(twice, v)
    }>
}"""


def large_transfers(session, inputs):
    """The outputs of a call, and the kinds of its transfers of whole tensors."""
    with recording() as events:
        outputs = session.run(inputs)
    return outputs, [event.kind for event in events if event.size >= LARGE]


def test_tensors_and_state_stay_on_the_device_between_stages():
    model = onnx_text(STAGES).load()
    ours, reference = (nnkit.Session(model, x, carry={"new": "old"}) for x in ("cl", "ref"))
    for call in range(4):
        inputs = [data(2048), np.int64([1, 2, call])]
        outputs, transfers = large_transfers(ours, inputs)
        assert_same(outputs, reference.run(inputs))
        assert call == 0 or transfers == ["write"]
    assert ours._entry.program.last_stage.rest
    assert_same([*ours._state.arrays().values()], [*reference._state.arrays().values()])


def test_a_tensor_stays_on_the_device_through_a_loop_on_the_host():
    case = onnx_text(GROWING, np.array(4), data(1024))
    outputs, transfers = large_transfers(nnkit.Session(case.load(), "cl"), case.inputs)
    assert_same(outputs, case.run("ref"))
    assert transfers == ["write", "read"]


def limit_memory(monkeypatch, total, largest):
    opened = OpenClDevice.__init__

    def open_small(self, *arguments):
        opened(self, *arguments)
        self.limits = MemoryLimits(total, largest)

    monkeypatch.setattr(OpenClDevice, "__init__", open_small)


@pytest.mark.parametrize(
    ("limits", "words"),
    [((60_000, 50_000), "needs 120"), ((10**6, 30_000), "in one allocation")],
)
def test_a_plan_that_the_device_cannot_hold_is_refused_at_once(monkeypatch, saved, limits, words):
    limit_memory(monkeypatch, *limits)
    monkeypatch.setattr(OpenClDevice, "constant", mock.Mock(side_effect=AssertionError))
    path = saved(onnx_op("Add", data(10_000), Const(data(10_000))))
    nnkit_command("run", path, "--random", "--backend", "cl").fails(3, words)


def test_sizes_are_checked_at_each_call_and_spare_room_is_given_up(monkeypatch):
    limit_memory(monkeypatch, 10**6, 4400)
    case = onnx_text("g (float[n] x) => (float[n] y) {y = Add(x, x)}")
    session = nnkit.Session(case.load(), "cl")
    for x in (data(1000), data(1100)):
        assert_same(session.run([x]), [x + x])
    with pytest.raises(nnkit.Unsupported, match="in one allocation"):
        session.run([data(1101)])


@pytest.fixture
def fresh_programs():
    device._open.cache_clear()
    yield
    device._open.cache_clear()


def test_a_refused_work_group_is_halved(monkeypatch, fresh_programs):
    """This driver cannot build for more than 128 work-items, nor launch more than 64."""
    import pyopencl

    build, enqueue, tried = programs.Programs._build, pyopencl.enqueue_nd_range_kernel, []

    class Refusal(pyopencl.Error):
        code = pyopencl.status_code.INVALID_WORK_GROUP_SIZE

    def build_small(self, units, options):
        if units[0].startswith("#define GROUP 256"):
            raise Refusal("too many registers")
        return build(self, units, options)

    def enqueue_small(queue, kernel, items, group):
        tried.append(group[0])
        if group[0] > 64:
            raise Refusal("too many work-items")
        return enqueue(queue, kernel, items, group)

    monkeypatch.setattr(programs.Programs, "_build", build_small)
    monkeypatch.setattr(pyopencl, "enqueue_nd_range_kernel", enqueue_small)
    case = onnx_op("ArgMax", data(1000))
    session = nnkit.Session(case.load(), "cl")
    for _ in range(2):
        assert_same(session.run(case.inputs), case.run("ref"))
    assert tried == [128, 64, 64]


class TestTuning:
    CASE = onnx_op("MatMul", data(5, 19), Const(data(19, 7)))
    DEFAULT, OTHER = TILES = matmul.Tile(16, 16, 1, 1), matmul.Tile(32, 32, 2, 2)

    @pytest.fixture(autouse=True)
    def two_tiles(self, monkeypatch, tmp_path):
        """The kernels run as they are, but the clock says that the other tile is the faster."""
        run_trial = tuning._run_trial

        def timed(*arguments):
            trial = run_trial(*arguments)
            return replace(trial, ms={work: 32 / x.tile.rows for work, x in trial.choices.items()})

        monkeypatch.setattr(matmul, "TILES", self.TILES)
        monkeypatch.setattr(tuning, "_run_trial", timed)
        monkeypatch.setattr(tuned_tiles, "_path", lambda found: tmp_path / "entry" / "tiles")

    def rows_of_tile(self, model):
        session = nnkit.Session(model, "cl")
        assert_same(session.run(self.CASE.inputs), self.CASE.run("ref"))
        stage = session._entry.program.last_stage
        (kernel,) = stage.executor.plan.kernels
        return int(dict(kernel.defines)["TILE_ROWS"]), stage.is_from_cache

    def test_later_sessions_get_the_winner_in_place_of_a_stored_plan(self, saved):
        path = settled(saved(self.CASE))
        assert [self.rows_of_tile(path) for _ in range(2)] == [(16, False), (16, True)]
        line = "bench", path, "--backend", "cl", "--tune", "--runs", "1"
        assert "[32,32,2,2]" in nnkit_command(*line).out
        assert [self.rows_of_tile(path) for _ in range(2)] == [(32, False), (32, True)]
        (tuned,) = json.loads(nnkit_command(*line, "--json").out)["tuned"]
        assert (tuned["default_tile"], tuned["tile"]) == ([*self.DEFAULT], [*self.OTHER])

    def test_a_tile_that_changes_the_result_never_wins(self, monkeypatch, caplog):
        count = matmul.Tile.count
        monkeypatch.setattr(matmul.Tile, "cost", lambda tile, *_: tile.rows)
        monkeypatch.setattr(matmul.Tile, "count", lambda x, y: count(x, y) * (x == self.DEFAULT))
        (tuned,) = nnkit.bench(self.CASE.load(), backend="cl", tune=True, runs=1).tuned
        assert tuned.tile == [*self.DEFAULT]
        assert "changes the output" in caplog.text
