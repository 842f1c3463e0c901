"""The standard backend interface."""

import numpy as np
import pytest
from helpers.models.onnx_nets import OnnxNet
from onnx import helper, numpy_helper

import nnkit
from nnkit import onnx_backend

X = np.float32([1, -2])


def model_of(op, **attrs):
    net = OnnxNet()
    return net.model(net.op(op, X, **attrs))


def test_values_go_by_position_or_by_name(backend):
    prepared = onnx_backend.prepare(model_of("Neg"), backend=backend)
    assert prepared.session.backend == backend
    assert prepared.run([X])[0].tolist() == [-1, 2]
    assert prepared.run({"x0": numpy_helper.from_array(X)})["Neg0_0"].tolist() == [-1, 2]


def test_run_node_takes_an_opset_and_sequences():
    node = helper.make_node("Unsqueeze", ["x"], ["y"], axes=[0])
    assert onnx_backend.run_node(node, [X], opset_version=11).y.tolist() == [[1, -2]]
    node = helper.make_node("SequenceInsert", ["s", "x", ""], ["y"])
    (items,) = onnx_backend.run_node(node, [[-X], X], backend="ref")
    assert np.array(items).tolist() == [[-1, 2], [1, -2]]


def test_compatibility():
    assert onnx_backend.is_compatible(model_of("Neg"))
    assert not onnx_backend.is_compatible(model_of("Neg"), "CUDA")
    assert not onnx_backend.is_compatible(model_of("Neg", domain="elsewhere"))
    assert not onnx_backend.is_compatible(model_of("Softmax", axis=2))


def test_devices(opencl):
    assert onnx_backend.supports_device("OPENCL:0")
    assert not onnx_backend.supports_device("OPENCL:99")
    assert onnx_backend.prepare(model_of("Neg"), "OPENCL").session.backend == "cl"
    with pytest.raises(nnkit.UsageError, match="CUDA"):
        onnx_backend.prepare(model_of("Neg"), "CUDA")
