"""The OpenCL device itself: its queue, its clock and its programs."""

import time
from itertools import pairwise

from kit.case import assert_same, data
from kit.onnx_nets import OnnxNet

import nnkit
from nnkit.kernels.timeline import recording


def two_launches():
    net = OnnxNet()
    return net.case(net.op("Softmax", net.op("Relu", data(3, 19))))


def test_a_recording_has_kernels_and_transfers_on_the_hosts_clock():
    case = two_launches()
    session = nnkit.Session(case.load(), "cl")
    expected, before = session.run(case.inputs), time.monotonic_ns()
    with recording() as events:
        assert_same(session.run(case.inputs), expected)
    assert [event.kind for event in events] == ["write", "kernel", "kernel", "read"]
    assert [event.size for event in events] == [228, 0, 0, 228]
    assert [event.launch.kernel.name for event in events[1:3]] == ["elementwise", "softmax"]
    times = [
        before,
        *(t for event in events for t in (event.start, event.end)),
        time.monotonic_ns(),
    ]
    assert all(earlier <= later for earlier, later in pairwise(times))
    session.run(case.inputs)
    assert len(events) == 4
