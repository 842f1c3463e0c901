"""What the passes and the memory plan make of a graph. Other tests check that it stays right."""

from collections import Counter
from itertools import pairwise

import cases
import pytest
from helpers import launches
from helpers.case import Const, const, data
from helpers.cli import DIGITS
from helpers.models.onnx_nets import OnnxNet

import nnkit
from nnkit.compiler.memory import assign_slots
from nnkit.graph.dims import exact_quotient, symbol
from nnkit.kernels.buffer import Buffer
from nnkit.kernels.cpu.device import CpuDevice
from nnkit.validation.validate import check


def optimized(case):
    """Each node's operator, with a fused node's joined by +."""
    nodes = launches.optimized(case).nodes
    return [
        "+".join(n.op for n in (node.attrs["body"].nodes if node.op == "Fused" else [node]))
        for node in nodes
    ]


def test_a_residual_block_becomes_two_kernels_between_two_transposes():
    net, x = OnnxNet(), data(1, 4, 6, 6)
    source = net.input(x)
    y = net.op("Pad", source, const([0, 0, 1, 1] * 2))
    y = net.op("Conv", y, Const(data(4, 4, 3, 3)))
    y = net.op("Relu", net.op("BatchNormalization", y, *[Const(abs(data(4))) for _ in range(4)]))
    y = net.op("Relu", net.op("Add", net.op("Conv", y, Const(data(4, 4, 1, 1))), source))
    assert optimized(net.case(y)) == ["Transpose", "Conv+Relu", "Conv+Add+Relu", "Transpose"]


def test_transposes_cancel_through_other_operators():
    net = OnnxNet()
    y = net.op("Softmax", net.op("Exp", net.op("Transpose", data(2, 3, 4), perm=[2, 0, 1])), axis=0)
    assert optimized(net.case(net.op("Transpose", y, perm=[1, 2, 0]))) == ["Exp", "Softmax"]


def test_shape_arithmetic_and_constants_fold_away():
    net = OnnxNet()
    x = net.input(data(2, 3))
    filler = net.op("Expand", net.op("Sqrt", const(2, "float32")), net.op("Shape", x))
    assert optimized(net.case(net.op("Tanh", net.op("Mul", x, filler)))) == ["Mul+Tanh"]


@pytest.mark.parametrize("name", ["layer", "RMS"])
def test_a_decomposed_normalisation_is_one_kernel(name):
    assert optimized(cases.table()[f"layers: decomposed {name} norm"]) == ["Standardize+Mul"]


def test_buffers_share_a_slot_only_when_their_lifetimes_are_apart():
    chain = [Buffer(100) for _ in range(10)]
    slots = assign_slots([[chain[0]], *pairwise(chain), [chain[2]]])
    assert len(set(slots.values())) == 3
    assert all(slots[a] is not slots[b] for a, b in pairwise(chain))
    assert all(slots[chain[2]] is not slots[later] for later in chain[3:])


def test_a_plan_is_one_native_call_and_new_sizes_reuse_its_weights(monkeypatch):
    calls = Counter()
    for name, method in (("bind", CpuDevice.bind), ("upload", CpuDevice.upload)):

        def counted(self, *arguments, name=name, method=method):
            calls[name] += 1
            return method(self, *arguments)

        monkeypatch.setattr(CpuDevice, name, counted)
    session = nnkit.Session(nnkit.load(DIGITS))
    session.run([data(1, 1, 8, 8)])
    uploads = calls["upload"]
    session.run([data(1, 1, 8, 8)])
    assert calls["bind"] == 1
    session.run([data(9, 1, 8, 8)])
    assert (calls["bind"], calls["upload"]) == (2, uploads)


def test_symbolic_dimensions():
    b, s = symbol("b"), symbol("s")
    assert (repr(b + b), repr((s - 2) * b), b - b) == ("2*b", "b*s-2*b", 0)
    assert (exact_quotient(12 * b * s, 4 * b), (4 * s + 3) // 2) == (3 * s, 2 * s + 1)
    assert repr(s // 2) == "?" and s // 2 != s // 2


def test_inference_follows_shape_arithmetic():
    net = OnnxNet()
    x = net.input(data(2, 5, 12), shape=["b", "s", 12])
    lead = net.op("Slice", net.op("Shape", x), const([0]), const([2]))
    heads = net.op("Reshape", x, net.op("Concat", lead, const([3, -1]), axis=0))
    checked = check(
        net.case(heads, net.op("Flatten", net.op("Concat", x, x, axis=1), axis=2)).load()
    )
    found = [checked.inference.of(y).type_text for y in checked.graph.outputs]
    assert found == ["float32[b,s,3,4]", "float32[2*b*s,12]"]
