"""`validate` and `convert` with a target, checked on the real runtimes."""

import logging

import numpy as np
import onnx
import pytest
from helpers.models.onnx_nets import onnx_text
from helpers.probes.build import all_probes, build
from helpers.probes.runtimes import MODULES, failure

import nnkit

PROBES = {str(probe): probe for probe in all_probes()}
SUFFIXES = {"litert": "tflite", "tflite-micro": "tflite", "onert": "circle"}

# Forms that the target cannot run as they are. Each takes another fallback.
REWRITTEN = {
    "litert": ["ADD float32 (TANH)", "CONV_2D float32 (no bias)", "SUM float32 (rank 7)"],
    "tflite-micro": [
        "ATAN2 float32 (rank 3)",
        "POW float32 (rank 3)",
        "GELU float32 (tanh)",
        "FLOOR_DIV int32 (rank 3)",
        "SELECT_V2 int32 (plain)",
        "RELU_N1_TO_1 q-int8 (rank 3)",
        "ADD q-uint8 (two scales)",
        "CAST uint8 (to float32)",
        "CONCATENATION float32 (many)",
        "TILE float32 (rank 3)",
        "STRIDED_SLICE float32 (rank 5)",
        "REDUCE_PROD float32 (apart)",
        "REDUCE_ANY bool (plain)",
        "TOPK_V2 float32 (rank 3)",
        "CONV_3D float32 (plain)",
        "FULLY_CONNECTED float32 (hybrid)",
    ],
    "onert": [
        "QUANTIZE float32 (to q-int8)",
        "DIV int32 (rank 3)",
        "MAXIMUM int32 (rank 3)",
        "HARD_SWISH q-uint8 (rank 3)",
        "MAX_POOL_2D q-int8 (plain)",
        "CONV_2D q-int8 (grouped)",
        "FULLY_CONNECTED q-int8 (by channel)",
        "TRANSPOSE_CONV float32 (strided)",
        "TRANSPOSE_CONV q-int8 (by channel)",
        "BATCH_MATMUL float32 (constant left)",
        "RESIZE_NEAREST_NEIGHBOR q-uint8 (half pixel)",
        "MIRROR_PAD q-uint8 (rank 3)",
        "GATHER_ND float32 (elements)",
        "SLICE bool (rank 3)",
        "RESHAPE float32 (to a scalar)",
        "SUM float32 (apart)",
        "CUMSUM float32 (plain)",
        "UNSORTED_SEGMENT_MAX float32 (plain)",
    ],
}


def onnx_model(tmp_path, signature, body, **weights):
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": 20]> g {signature} {{{body}}}'
    )
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in weights.items())
    onnx.save(model, path := tmp_path / "model.onnx")
    return path


def assert_runs(target, path, inputs, outputs, tolerance):
    pytest.importorskip(MODULES[target])
    assert failure(target, path.read_bytes(), inputs, outputs, tolerance) == ""


@pytest.mark.parametrize(
    ("target", "name"), [(t, n) for t, names in REWRITTEN.items() for n in names]
)
def test_a_form_that_the_target_rejects_is_rewritten(target, name, tmp_path):
    built, out = build(PROBES[name]), tmp_path / f"out.{SUFFIXES[target]}"
    source = nnkit.load(built.files[SUFFIXES[target]])
    assert not nnkit.validate(source, target=target).ok
    assert not nnkit.convert(source, out, target=target, inputs=built.inputs).copied
    assert_runs(target, out, built.inputs, built.outputs, built.tolerance)


def test_a_file_that_the_target_runs_is_copied(tmp_path):
    source = nnkit.load(build(PROBES["ADD float32 (rank 3)"]).files["circle"])
    assert nnkit.convert(source, tmp_path / "out.tflite", target="tflite-micro").copied


@pytest.mark.parametrize("batch", ["1", "n"])
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_a_quantised_network_runs_on_onert(dtype, batch, tmp_path):
    rng = np.random.default_rng(0)
    body = """c = Conv<pads=[1,1,1,1]>(x, w) r = Relu(c) h = HardSwish(r)
        m = MaxPool<kernel_shape=[2,2]>(h) p = GlobalAveragePool(m)
        f = Flatten(p) y = MatMul(f, v)"""
    weights = {"w": rng.normal(size=(8, 3, 3, 3)), "v": rng.normal(size=(8, 4))}
    weights = {name: value.astype("f") for name, value in weights.items()}
    source = onnx_model(
        tmp_path, f"(float[{batch},3,8,8] x) => (float[{batch},4] y)", body, **weights
    )
    x = rng.normal(size=(1, 3, 8, 8)).astype("f")
    np.save(samples := tmp_path / "samples.npy", x)
    out = tmp_path / "out.circle"
    nnkit.convert(source, out, target="onert", dtype=dtype, calibrate=samples, verify=False)
    (y,) = nnkit.Session(source, backend="ref").run([x])
    assert_runs("onert", out, [x], [y], 0.05 * np.abs(y).max())


@pytest.mark.parametrize("size", ["3", "n"])
def test_onert_takes_only_branches_of_one_shape(size, tmp_path):
    def branching(other):
        return onnx_text(f"""g (float[{size}] x, bool c) => (float[?] y) {{
            y = If(c) <then_branch = t () => (float[?] a) {{ a = Neg(x) }},
                       else_branch = e () => (float[?] b) {{ b = {other} }}>
        }}""").model

    out, x = tmp_path / "out.circle", np.float32([1, -2, 3])
    with pytest.raises(nnkit.Unsupported, match="branches whose shapes may differ"):
        nnkit.convert(branching("Concat <axis = 0> (x, x)"), out, target="onert", verify=False)
    nnkit.convert(branching("Abs(x)"), out, target="onert", verify=False)
    assert_runs("onert", out, [x, np.array(False)], [np.abs(x)], 0)


def test_a_maximum_of_infinities_is_recognised_on_tflite_micro(tmp_path):
    body = "m = ReduceMax(x, axes) y = Equal(m, low)"
    constants = {"axes": np.array([1]), "low": np.array(-np.inf, "f")}
    source = onnx_model(tmp_path, "(float[2,2] x) => (bool[2,1] y)", body, **constants)
    nnkit.convert(source, out := tmp_path / "out.tflite", target="tflite-micro")
    x = np.array([[-np.inf, -np.inf], [-np.inf, 1]], "f")
    assert_runs("tflite-micro", out, [x], [np.array([[True], [False]])], 0)


def test_int64_between_operators_needs_no_kernel(tmp_path):
    body = "i = ArgMax<axis=1, keepdims=0>(x) y = Gather(table, i)"
    table = np.array([5, 6, 7], "f")
    source = onnx_model(tmp_path, "(float[2,3] x) => (float[2] y)", body, table=table)
    nnkit.convert(source, out := tmp_path / "out.tflite", target="tflite-micro")
    assert_runs("tflite-micro", out, [np.eye(3, dtype="f")[1:]], [table[1:]], 0)


def test_int64_indices_into_a_short_axis_need_no_cast(tmp_path):
    table = np.array([5, 6, 7], "f")
    source = onnx_model(tmp_path, "(int64[4] i) => (float[4] y)", "y = Gather(t, i)", t=table)
    nnkit.convert(source, out := tmp_path / "out.tflite", target="tflite-micro")
    indices = np.array([2, -3, 0, -1])
    assert_runs("tflite-micro", out, [indices], [table[indices]], 0)


def test_all_that_is_refused_is_listed_and_no_file_is_written(tmp_path):
    signature = "(float[2,3] x, int32[2] k) => (int64[1,3] i, int32[2] b)"
    source = onnx_model(tmp_path, signature, "i = ArgMax(x) b = BitwiseXor(k, k)")
    with pytest.raises(nnkit.Unsupported) as caught:
        nnkit.convert(source, out := tmp_path / "out.tflite", target="tflite-micro")
    assert {fault.operator.split()[0] for fault in caught.value.faults} == {"ArgMax", "BitwiseXor"}
    assert all("TensorFlow Lite Micro" in f.message and f.hint for f in caught.value.faults)
    assert not out.exists()


def test_tflite_micro_goes_by_the_stored_sizes(tmp_path):
    body = "y = Concat<axis=0>(x, x)"
    source, out = (
        onnx_model(tmp_path, "(float[n,3] x) => (float[m,3] y)", body),
        tmp_path / "o.tflite",
    )
    with pytest.raises(nnkit.Unsupported, match="fix the inputs' sizes"):
        nnkit.convert(source, out, target="tflite-micro")
    nnkit.convert(source, out)
    assert nnkit.validate(out, target="litert").ok
    (fault,) = nnkit.validate(out, target="tflite-micro").errors
    assert "is stored as [1,3], and turns out as [2,3]" in fault.message


def test_a_target_loads_only_its_formats(tmp_path):
    source = onnx_model(tmp_path, "(float[2] x) => (float[2] y)", "y = Neg(x)")
    assert (
        "loads tflite files, not onnx" in nnkit.validate(source, target="litert").errors[0].message
    )
    with pytest.raises(nnkit.UsageError, match="loads tflite files, not circle"):
        nnkit.convert(source, tmp_path / "out.circle", target="litert")
    with pytest.raises(nnkit.UsageError, match="there is no target"):
        nnkit.validate(source, target="lite-rt")


def test_without_a_target_the_usual_runtime_gets_a_note(tmp_path, caplog):
    built = build(PROBES["QUANTIZE float32 (to q-int8)"])
    with caplog.at_level(logging.INFO, "nnkit"):
        nnkit.convert(nnkit.load(built.files["circle"]), tmp_path / "out.tflite")
        assert not caplog.text
        nnkit.convert(nnkit.load(built.files["tflite"]), tmp_path / "out.circle")
    assert "onert will not run" in caplog.text and 'target="onert"' in caplog.text


@pytest.mark.parametrize(("settings", "words"), [("seed = 1.0", "seed"), ("dtype = 11", "float64")])
def test_a_draw_that_would_change_unseen_is_refused_for_a_target(settings, words, tmp_path):
    model = onnx_text(f"g (float[3] x) => (y) {{ y = RandomUniformLike <{settings}> (x) }}").model
    with pytest.raises(nnkit.Unsupported, match=words):
        nnkit.convert(model, tmp_path / "m.tflite", target="litert")
    assert nnkit.convert(model, tmp_path / "m.tflite").size
