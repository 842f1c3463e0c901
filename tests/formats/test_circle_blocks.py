"""Weights with a scale for each block give LiteRT's numbers, stay packed, and convert."""

import pickle

import numpy as np
import pytest
from circle_schema.v0_10 import circle
from helpers import oracles
from helpers.case import Const, assert_same
from helpers.cli import nnkit_command
from helpers.launches import kernels, stored_bytes
from helpers.models.circle_nets import RELU, CircleNet, Q
from helpers.models.circle_tflite import TFLITE, block_quantized, litert_optimized

import nnkit
from nnkit.graph.dtypes import dtype_named, integer_range

SHAPE = 96, 128
WEIGHTS = SHAPE[0] * SHAPE[1]


def model(op, dtype="int4", counts=(96, 4), zeros=None, scale="float16", schema=TFLITE, **settings):
    """`settings` are the block's, `rows` and `shape`, and then the operator's options."""
    net, rng = CircleNet(schema), np.random.default_rng(0)
    blocks = {name: settings.pop(name) for name in ("blockSize", "blockShape") if name in settings}
    shape, rows = settings.pop("shape", SHAPE), settings.pop("rows", (3,))
    codes = rng.integers(*integer_range(dtype_named(dtype)), shape, endpoint=True)
    scales = Const(rng.uniform(-0.1, 0.1, counts).astype(scale))
    zeros = None if zeros is None else Const(zeros)
    weights = block_quantized(net, codes, dtype, scales, zeros, **blocks or {"blockSize": 32})
    if op == "FULLY_CONNECTED":
        x, bias = rng.normal(1, 1, (*rows, shape[1])), rng.normal(size=shape[0])
        operands = x.astype("f"), weights, Const(bias.astype("f"))
        y = net.op(op, *operands, options="FullyConnectedOptions", **settings)
    else:
        y = net.op(op, *([weights] if op == "DEQUANTIZE" else [np.int32([5, 0, 95]), weights]))
    return net.case(y, identifier=b"TFL3" if schema is TFLITE else b"CIR0")


HALF, ROWS = np.float32([[-0.5]]), {"blockShape": [1, 32]}
EACH = (np.arange(96 * 4).reshape(96, 4) % 7).astype("int8")
FORMS = {
    "block_size": model("FULLY_CONNECTED"),
    "one row, with an activation": model(
        "FULLY_CONNECTED", rows=(1, 1), keepNumDims=True, fusedActivationFunction=RELU
    ),
    "flat scales": model("FULLY_CONNECTED", counts=(96 * 8,), blockSize=16, rows=(2, 2)),
    "block_shape": model("FULLY_CONNECTED", scale="float32", **ROWS),
    "asymmetric": model("FULLY_CONNECTED", asymmetricQuantizeInputs=True, **ROWS),
    "int2 about -0.5": model("FULLY_CONNECTED", "int2", zeros=HALF, **ROWS),
    "uint4 with zero points": model("FULLY_CONNECTED", "uint4", zeros=EACH, **ROWS),
    "int8": model("FULLY_CONNECTED", "int8", zeros=EACH[:1], **ROWS),
    "ragged blocks of rows": model("FULLY_CONNECTED", counts=(20, 3), blockShape=[5, 50]),
    "lookup": model("EMBEDDING_LOOKUP"),
    "lookup of int2": model("EMBEDDING_LOOKUP", "int2"),
    "lookup with zero points": model("EMBEDDING_LOOKUP", zeros=HALF, **ROWS),
    "DEQUANTIZE": model("DEQUANTIZE", zeros=EACH, **ROWS),
    "DEQUANTIZE at rank 3": model(
        "DEQUANTIZE", shape=(3, 4, 6), counts=(2, 1, 3), blockShape=[2, 4, 2]
    ),
}


@pytest.mark.parametrize("name", FORMS)
def test_litert_s_numbers(name, backend):
    case = FORMS[name]
    assert not nnkit.validate(case.model, backend=backend).faults
    assert_same(case.run(backend), litert_optimized(case.model, case.inputs))


@pytest.mark.parametrize("name", [name for name in FORMS if name[:4] not in ("int8", "DEQU")])
def test_they_stay_packed(name):
    case = FORMS[name]
    assert stored_bytes(case) <= 0.9 * WEIGHTS
    assert name.startswith("lookup") or "packed_matmul" in kernels(case)


@pytest.mark.parametrize("op", ["FULLY_CONNECTED", "EMBEDDING_LOOKUP"])
def test_circle_has_another_tag(op, tmp_path, backend):
    case = model(op)
    expected = litert_optimized(case.model, case.inputs)
    assert_same(model(op, schema=circle).run(backend), expected)
    there, back = tmp_path / "there.circle", tmp_path / "back.tflite"
    assert nnkit.convert(case.model, there).copied and nnkit.convert(there, back).copied
    stored = circle.Model.ModelT.InitFromPackedBuf(there.read_bytes())
    assert stored.subgraphs[0].tensors[1].quantization.details.blockSize == 32
    assert_same(litert_optimized(back.read_bytes(), case.inputs), expected)


@pytest.mark.parametrize("name", FORMS)
def test_a_rebuild_keeps_the_numbers_and_the_size(name, tmp_path):
    case = FORMS[name]
    expected = litert_optimized(case.model, case.inputs)
    lite, onnx = tmp_path / "out.tflite", tmp_path / "out.onnx"
    ends = [y.name for y in case.load().outputs]
    assert not nnkit.convert(case.model, lite, until=ends).copied
    assert_same(litert_optimized(lite.read_bytes(), case.inputs), expected)
    nnkit.convert(case.model, onnx)
    assert_same(oracles.onnxruntime(onnx.read_bytes(), case.inputs), expected)
    if not name.startswith("DEQUANTIZE"):
        assert max(lite.stat().st_size, onnx.stat().st_size) < 1.6 * WEIGHTS


def test_circle_lacks_a_block_shape(tmp_path):
    with pytest.raises(nnkit.Unsupported, match="block_shape, which Circle lacks"):
        nnkit.convert(FORMS["block_shape"].model, tmp_path / "out.circle")


def test_the_default_index_of_zero_points_means_none():
    net = CircleNet(TFLITE)
    x = net.operand(np.ones((1, 32), "f"))
    weights = block_quantized(net, np.ones((4, 32)), "int4", Const(np.ones((4, 1), "e")), x)
    net.graph.tensors[weights].quantization.details.blockSize = 32
    case = net.case(net.op("FULLY_CONNECTED", x, weights, None, options="FullyConnectedOptions"))
    assert_same(case.run("ref"), [np.full((1, 4), 32, "f")])


def test_inspect_and_pickle(saved):
    case = FORMS["block_size"]
    result = nnkit_command("inspect", saved(case.model), "--nodes", "--json")
    found = result.json
    assert found["weight_bytes"] == {"int4": WEIGHTS // 2, "float16": 768, "float32": 384}
    assert found["macs"] == 3 * WEIGHTS
    assert "float16 scales for blocks of [1,32]" in result.out
    copy = pickle.loads(pickle.dumps(case.load()))
    assert_same(nnkit.Session(copy, "ref").run(case.inputs), case.run("ref"))


def static_range():
    net = CircleNet(TFLITE)
    weights = block_quantized(net, np.ones((4, 32)), "int4", Const(np.ones((4, 1), "e")), **ROWS)
    x = Q(np.ones((1, 32), "int8"), 0.5)
    return net.case(net.op("FULLY_CONNECTED", x, weights, None, out=Q("int8", 0.5)))


FAULTS = {
    "which its parameters do not match": (model("FULLY_CONNECTED", counts=(96, 3)), "error"),
    "has blocks of [1,0]": (model("FULLY_CONNECTED", blockSize=0), "error"),
    "has blocks of [32]": (model("FULLY_CONNECTED", blockShape=[32]), "error"),
    "only with a block_shape": (model("EMBEDDING_LOOKUP", zeros=EACH), "warning"),
    "on the type block-quantised tensor": (model("MUL"), "warning"),
    "only on floats": (static_range(), "warning"),
    "LiteRT computes that wrongly": (model("FULLY_CONNECTED", "int8"), "warning"),
}


@pytest.mark.parametrize("words", FAULTS)
def test_faults(words):
    case, severity = FAULTS[words]
    (fault,) = nnkit.validate(case.model).faults
    assert words in str(fault) and fault.severity == severity
