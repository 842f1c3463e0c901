"""Quantised weights take no more room on a device than in the file."""

import gc
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from draws import Dice
from draws.transformers import dequantized
from helpers.case import Const, assert_same, data
from helpers.launches import kernels, stored_bytes
from helpers.models.circle_nets import CircleNet, Q
from helpers.models.onnx_nets import OnnxNet, onnx_op

import nnkit

SHAPE = 256, 128
WEIGHTS = SHAPE[0] * SHAPE[1]


def stays_packed(case, max_bytes):
    assert stored_bytes(case) <= max_bytes
    assert_same(case.run("cpu"), case.answer())


@pytest.mark.parametrize(
    ("dtype", "axis", "block", "rows"),
    [("int4", 0, 64, 1), ("uint4", 0, 100, 7), ("uint4", 1, 0, 1), ("int4", None, 0, 7)],
)
def test_onnx_matmuls(dtype, axis, block, rows):
    """Random draws check their results."""
    net = OnnxNet()
    weights = dequantized(net, Dice(0), SHAPE, dtype, axis, block)
    case = net.case(net.op("Relu", net.op("MatMul", data(rows, SHAPE[0]), weights)))
    assert kernels(case) == ["packed_matmul"]
    assert stored_bytes(case) <= 0.75 * WEIGHTS


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_large_weights_of_8_bits(dtype):
    net = OnnxNet()
    weights = dequantized(net, Dice(0), (576, 515), dtype, 0)
    stays_packed(net.case(net.op("Gemm", data(1, 515), weights, transB=1)), 1.05 * 576 * 515)


def test_a_table_that_is_also_the_last_layer():
    net = OnnxNet()
    table = dequantized(net, Dice(0), SHAPE, "int4", 1, 64, zeros=False)
    rows = net.op("Gather", table, np.array([[3, -1, 255]]))
    stays_packed(net.case(net.op("MatMul", rows, net.op("Transpose", table))), 1.2 * WEIGHTS)


def test_matmul_n_bits_with_a_ragged_depth_float_zero_points_and_a_bias():
    codes, scales, zeros = data(128, 4, 32, dtype="uint8"), data(128, 4), data(128, 4) + 8
    operands = data(1, 251), *map(Const, (codes, scales, zeros)), None, Const(data(128))
    case = onnx_op("MatMulNBits", *operands, K=251, N=128, block_size=64, domain="com.microsoft")
    assert kernels(case) == ["packed_matmul"]
    stays_packed(case, 0.75 * WEIGHTS)


def circle_int4(net, codes, scales):
    pairs = codes.astype(ml_dtypes.int4).view("uint8").reshape(-1, 2) & 15
    return net.tensor(Q("int4", scales), codes.shape, buffer=net.buffer(pairs @ np.uint8([1, 16])))


@pytest.mark.parametrize(("rows", "depth"), [(1, 256), (7, 9000)])
def test_circle_fully_connected_is_exact(rows, depth):
    """The longer sums are too large for float32."""
    net, codes = CircleNet(), data(64, depth, dtype="int8") >> 4
    x = data(rows, depth, dtype="int8")
    codes[0], x[0, 1:] = -8, 127
    operands = Q(x, 0.05, -128), circle_int4(net, codes, 0.01)
    y = net.op(
        "FULLY_CONNECTED", *operands, out=Q("int8", depth / 100), options="FullyConnectedOptions"
    )
    stays_packed(net.case(y), 0.6 * codes.size)


def test_circle_tables():
    net, codes = CircleNet(), data(*SHAPE, dtype="int8") >> 4
    table = circle_int4(net, codes, abs(data(SHAPE[0])) + 0.1)
    case = net.case(net.op("EMBEDDING_LOOKUP", np.int32([5, 255, 0]), table))
    stays_packed(case, 0.6 * WEIGHTS)


def test_circle_weights_that_the_graph_dequantises():
    net, codes = CircleNet(), data(*SHAPE, dtype="int8") >> 4
    weights = net.op("DEQUANTIZE", circle_int4(net, codes, 0.02))
    y = net.op("FULLY_CONNECTED", data(1, SHAPE[1]), weights, options="FullyConnectedOptions")
    stays_packed(net.case(y), 0.6 * WEIGHTS)


def test_a_run_leaves_no_unpacked_copy_on_the_host():
    net, shape = OnnxNet(), (1024, 1024)
    weights = dequantized(net, Dice(1), shape, "int4", 0, 128, zeros=False)
    case = net.case(net.op("MatMul", data(1, shape[0]), weights))
    session = nnkit.Session(case.load(), "cpu")
    tracemalloc.start()
    session.run(case.inputs)
    gc.collect()
    arrays = tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)
    traces = tracemalloc.take_snapshot().filter_traces([arrays]).traces
    tracemalloc.stop()
    assert sum(trace.size for trace in traces) < 0.75 * shape[0] * shape[1]


@pytest.mark.parametrize(("dtype", "zero_point"), [("int8", 0), ("int8", -7), ("uint8", 131)])
def test_rows_of_a_large_table_that_the_graph_dequantises(dtype, zero_point, compiled_backend):
    net, codes = CircleNet(), data(520, 520, dtype=dtype)
    table = net.op("DEQUANTIZE", Q(Const(codes), 0.5, zero_point))
    case = net.case(net.op("GATHER", table, np.int32([519, 0, 7])))
    expected = (codes[[519, 0, 7]].astype("f") - zero_point) / 2
    assert_same(case.run(compiled_backend), [expected])
    assert stored_bytes(case) <= 1.05 * codes.size


def test_a_zero_point_that_float32_cannot_hold():
    net, codes, zero = OnnxNet(), data(520, 520, dtype="int8"), np.int32(2**25 + 1)
    steps = net.op("Sub", net.op("Cast", Const(codes), to=6), Const(zero))
    table = net.op("Mul", net.op("Cast", steps, to=1), Const(np.float32(1)))
    (found,) = net.case(net.op("Gather", table, np.int32([3]))).run("cpu")
    np.testing.assert_array_equal(found, (codes[[3]] - zero).astype("f"))


def test_weights_that_the_model_rounds_to_float16_are_rounded():
    net, codes = OnnxNet(), data(520, 520, dtype="int8")
    scale, x = np.float16(0.0123), data(1, 520)
    half = net.op("DequantizeLinear", Const(codes), Const(scale))
    case = net.case(net.op("MatMul", x, net.op("Cast", half, to=1)))
    assert_same(case.run("cpu"), [x @ (codes.astype("e") * scale).astype("f")])


@pytest.mark.parametrize("magnitude", [1e-30, 1e-3, 1, 1.99, 1e30])
@pytest.mark.parametrize("block", [16, 256])
def test_four_bit_weights_keep_the_precision_of_floats(block, magnitude):
    """Where there is an 8-bit dot product, this holds the data's digits to a float64 product."""
    size, units, blocks = 2 * block + 5, 19, 3
    codes, scales = data(units, blocks, block // 2, dtype="uint8"), data(units, blocks)
    x = np.stack([data(size).clip(-1, 1), np.ones(size), -np.ones(size), np.zeros(size)])
    x = (x * magnitude).astype("float32")
    attrs = {"K": size, "N": units, "block_size": block, "domain": "com.microsoft"}
    (y,) = onnx_op("MatMulNBits", x, Const(codes), Const(scales), **attrs).run("cpu")
    integers = np.stack([codes & 15, codes >> 4], -1).reshape(units, blocks, block) - 8.0
    weights = (integers * scales[..., None]).reshape(units, -1)[:, :size]
    assert (abs(y - x @ weights.T) <= 4e-7 * (abs(x) @ abs(weights.T))).all()


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_data_that_is_not_finite_spoils_its_own_row_of_a_four_bit_product(value):
    x, stored = data(2, 32), (Const(data(5, 2, 8, dtype="uint8")), Const(data(5, 2)))
    x[0, 20] = value
    attrs = {"K": 32, "N": 5, "block_size": 16, "domain": "com.microsoft"}
    (y,) = onnx_op("MatMulNBits", x, *stored, **attrs).run("cpu")
    assert np.isfinite(y).tolist() == [[False] * 5, [True] * 5]
