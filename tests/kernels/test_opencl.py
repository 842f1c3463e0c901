"""The OpenCL device itself: its queue, its clock and its programs."""

import json
import time
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from unittest import mock

import pytest
from helpers.case import assert_same, const, data
from helpers.cli import nnkit_command
from helpers.models.onnx_nets import OnnxNet

import nnkit
from nnkit.graph.timeline import recording
from nnkit.kernels.opencl import device, pocl_link, programs, worker
from nnkit.kernels.opencl.choice import choose_device
from nnkit.kernels.opencl.device import OpenClDevice
from nnkit.kernels.opencl.pocl_wheel import nearest_processor
from nnkit.kernels.opencl.probe import verdict
from nnkit.kernels.opencl.programs import Programs
from nnkit.support.subprocesses import run_child


def two_launches():
    net = OnnxNet()
    return net.case(net.op("Softmax", net.op("Relu", data(3, 19))))


def test_a_recording_has_kernels_and_transfers_on_the_hosts_clock(opencl):
    case = two_launches()
    session = nnkit.Session(case.load(), "cl")
    expected, before = session.run(case.inputs), time.perf_counter_ns()
    with recording() as events:
        assert_same(session.run(case.inputs), expected)
    assert [event.kind for event in events] == ["write", "kernel", "kernel", "read"]
    assert [event.size for event in events] == [228, 0, 0, 228]
    assert [event.launch.kernel.name for event in events[1:3]] == ["elementwise", "softmax"]
    times = [
        before,
        *(t for event in events for t in (event.start, event.end)),
        time.perf_counter_ns(),
    ]
    assert all(earlier <= later for earlier, later in pairwise(times))
    session.run(case.inputs)
    assert len(events) == 4


@pytest.fixture(autouse=True)
def unlinked():
    """Here long plans are linked, as they are for users."""


def long_chain(rows):
    """More launches than one enqueue takes, of one task and of many, and of only two kernels."""
    net = OnnxNet()
    x = net.input(data(rows, 67), shape=["rows", 67])
    for _ in range(pocl_link.MAX_AT_ONCE // 4 + 1):
        first = net.op("Softmax", net.op("Slice", x, const([0]), const([1])))
        x = net.op("Softmax", net.op("Div", x, first))
        x = net.op("Softmax", x)
    return net.case(x)


def test_a_long_plan_runs_as_chains_and_is_profiled_by_launch(opencl, monkeypatch):
    import pyopencl

    case = long_chain(rows=900)
    session, expected = nnkit.Session(case.load(), "cl"), case.run("ref")
    enqueue = mock.Mock(wraps=pyopencl.enqueue_nd_range_kernel)
    monkeypatch.setattr(pyopencl, "enqueue_nd_range_kernel", enqueue)
    for _ in range(3):
        assert_same(session.run(case.inputs), expected)
    chained = enqueue.call_count
    with recording() as events:
        assert_same(session.run(case.inputs), expected)
    launches = sum(event.kind == "kernel" for event in events)
    assert launches > pocl_link.MAX_AT_ONCE
    assert chained == 3 * (2 if verdict(choose_device(None)).in_place else launches)


@pytest.mark.parametrize("workers", [1, 37])
def test_a_chain_needs_no_work_items_to_run_together(opencl, monkeypatch, workers):
    """With more of them than the driver has threads, most start when all the work is done."""
    case, opened = long_chain(rows=900), OpenClDevice.__init__

    def with_workers(self, *arguments):
        opened(self, *arguments)
        self.target = replace(self.target, workers=workers)
        self._counters = self.allocate(64 * (1 + pocl_link.MAX_AT_ONCE * (workers + 1)))

    monkeypatch.setattr(OpenClDevice, "__init__", with_workers)
    assert_same(case.run("cl"), case.run("ref"))


def test_a_second_process_parses_no_source_and_survives_a_refused_binary(opencl, monkeypatch):
    case = two_launches()
    expected, compiled = case.run("cl"), mock.Mock(wraps=Programs._compile)
    monkeypatch.setattr(Programs, "_compile", lambda *arguments: compiled(*arguments))
    device._open.cache_clear()
    assert_same(case.run("cl"), expected)
    assert not compiled.called

    device._open.cache_clear()
    monkeypatch.setattr(programs, "disk_cache", mock.Mock(find=lambda key: Path(__file__)))
    assert_same(case.run("cl"), expected)
    assert compiled.call_count == 2


def test_another_process_compiles_into_the_drivers_cache(opencl, monkeypatch, tmp_path):
    if not verdict(found := choose_device(None)).in_place:
        pytest.skip("only PoCL's kernels are linked")
    monkeypatch.setenv("POCL_CACHE_DIR", str(tmp_path))
    line = worker.command_line(worker.compile_ahead, found)
    done = run_child(line, json.dumps([["void nothing() {}"], []]))
    assert done.returncode == 0, done.stderr
    assert list(tmp_path.rglob("*.bc"))


def test_a_hint_names_the_option_as_its_caller_writes_it(opencl, monkeypatch, saved):
    import pyopencl

    def fail(*_):
        raise pyopencl.Error("out of resources")

    monkeypatch.setattr(device, "Queue", fail)
    case = two_launches()
    with pytest.raises(nnkit.Unsupported, match="failed") as caught:
        case.run("cl")
    assert caught.value.faults[0].hint == 'try backend="cpu"'
    done = nnkit_command("run", saved(case), "--random", "--backend", "cl")
    assert "try --backend cpu" in done.err


@pytest.mark.parametrize(
    ("features", "name"),
    [
        ("avx2 fma bmi2 avx512f avx512bw avx512cd avx512dq avx512vl", "skylake-avx512"),
        ("avx2 fma bmi2 avx512f", "haswell"),
        ("sse2 avx", "x86-64"),
    ],
)
def test_a_processor_that_pocl_lacks_gets_no_instructions_beyond_its_own(features, name):
    assert nearest_processor(set(features.split())) == name
