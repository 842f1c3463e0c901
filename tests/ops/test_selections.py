"""The kernels that select by the data choose exactly as `ref` does, at every edge."""

import numpy as np
import pytest
from draws.detection import detection_post_process
from helpers.case import RNG, assert_same, const, data
from helpers.launches import optimized
from helpers.models.circle_nets import circle_op
from helpers.models.onnx_nets import onnx_op, onnx_text

import nnkit

ODD = np.float32([np.nan, np.inf, -np.inf, 0.0, -0.0])


def assert_as_ref(case, backend):
    for found, expected in zip(case.run(backend), case.run("ref"), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


def on_a_grid(*shape, steps=6, unit=0.1):
    """Few values, so that scores tie and overlaps fall on their threshold. Some are not finite."""
    values = (RNG.integers(-1, steps, shape) * unit).astype("float32")
    return np.where(RNG.random(shape) < 0.03, RNG.choice(ODD, shape), values)


def suppression(boxes, scores, most, *limits, **attrs):
    thresholds = (np.float32([limit]) for limit in limits)
    return onnx_op("NonMaxSuppression", boxes, scores, np.int64([most]), *thresholds, **attrs)


def padded_suppression(boxes, scores, most, *limits):
    out = ["int32", "float32", "int32"] if len(limits) == 3 else ["int32", "int32"]
    operands = boxes, scores, const(most, "int32"), *(np.array(x, "float32") for x in limits)
    return circle_op(f"NON_MAX_SUPPRESSION_V{len(limits) + 2}", *operands, out=out)


@pytest.mark.parametrize("centred", [0, 1])
@pytest.mark.parametrize("limits", [(), (0,), (0.25,), (1,), (0.5, 0.1), (1 / 3, np.nan), (0.5, 0)])
def test_suppression_with_ties_and_nan(compiled_backend, limits, centred):
    boxes, scores = on_a_grid(2, 300, 4), on_a_grid(2, 3, 300)
    case = suppression(boxes, scores, 2**63 - 1, *limits, center_point_box=centred)
    assert_as_ref(case, compiled_backend)


@pytest.mark.parametrize(
    ("batch", "classes", "count", "most"),
    [(0, 2, 5, 3), (1, 0, 5, 3), (1, 2, 0, 3), (1, 2, 5, 0), (1, 2, 5, -1)],
)
def test_suppression_of_nothing(backend, batch, classes, count, most):
    case = suppression(data(batch, count, 4), data(batch, classes, count), most, 0.5)
    assert_same(case.run(backend), [np.empty((0, 3), "int64")])


@pytest.mark.parametrize(("most", "room"), [(2**63 - 1, 50), (7, 7)])
def test_the_padding_is_no_larger_than_the_scores(most, room):
    case = onnx_op("NonMaxSuppression", data(2, 50, 4), data(2, 3, 50), const([most]))
    assert [y.shape for y in optimized(case).outputs] == [(2 * 3 * room,), (1,)]


@pytest.mark.parametrize("count", [0, 1, 200])
@pytest.mark.parametrize(
    "limits",
    [
        (0.5, 0.1),
        (0, -1),
        (0.25, -np.inf, 0),
        (0.5, 0.1, 0.3),
        (2, -1, 0.5),
        (2, -np.inf, 0.001),
        (0.5, 0, np.nan),
    ],
)
def test_padded_suppression_with_ties_and_nan(compiled_backend, limits, count):
    case = padded_suppression(on_a_grid(count, 4), on_a_grid(count), 190, *limits)
    assert_as_ref(case, compiled_backend)


@pytest.mark.parametrize("regular", [False, True])
@pytest.mark.parametrize(("count", "most"), [(150, 60), (150, 0), (0, 3)])
def test_detections_with_ties_and_nan(compiled_backend, regular, count, most):
    case = detection_post_process(
        on_a_grid(1, count, 4, unit=1),
        on_a_grid(1, count, 4),
        on_a_grid(count, 4),
        num_classes=3,
        max_detections=most,
        max_classes_per_detection=4,
        use_regular_nms=regular,
        nms_score_threshold=0.0,
        nms_iou_threshold=0.5,
    )
    assert_as_ref(case, compiled_backend)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_non_zero_finds_nan_and_not_minus_zero(backend, dtype):
    x = np.array([-0.0, np.nan, 0, np.finfo(dtype).smallest_subnormal, -np.inf], dtype)
    assert onnx_op("NonZero", x).run(backend)[0].tolist() == [[1, 3, 4]]


@pytest.mark.parametrize(
    ("x", "shape"), [(np.array(2), (0, 1)), (np.array(0), (0, 0)), (np.ones((2, 0, 3)), (3, 0))]
)
def test_non_zero_of_a_scalar_or_of_nothing(backend, x, shape):
    assert onnx_op("NonZero", x).run(backend)[0].shape == shape


def test_types_without_a_kernel_run_in_numpy(compiled_backend):
    for case in (
        onnx_op("NonZero", np.complex64([0, 1j])),
        onnx_op("NonZero", np.array(["", "a"], object)),
        onnx_op("MaxPool", data(1, 2, 9, dtype="float64"), kernel_shape=[2], outputs=2),
    ):
        assert_as_ref(case.in_numpy(), compiled_backend)


def test_a_branch_is_compiled_too(compiled_backend):
    text = """g (float[4] x, bool c) => (int64[1, N] y) {
        y = If(c) <then_branch = a () => (int64[1, N] p) { p = NonZero(x) },
                   else_branch = b () => (int64[1, N] q) { r = Relu(x) q = NonZero(r) }>
    }"""
    case = onnx_text(text, np.float32([-1, 0, 2, 3]), np.array(False))
    assert case.run(compiled_backend)[0].tolist() == [[2, 3]]


def test_one_session_gives_each_call_its_own_length(compiled_backend):
    session = nnkit.Session(onnx_op("NonZero", data(9)).load(), compiled_backend)
    for count in (9, 0, 4, 9):
        (found,) = session.run([np.float32(np.arange(9) < count)])
        assert found.tolist() == [[*range(count)]]


@pytest.mark.parametrize("order", [0, 1])
def test_pool_indices_with_ties_nan_and_empty_windows(compiled_backend, order):
    x = on_a_grid(2, 5, 2, 9)
    x[0, 0] = -np.inf
    attrs = {"kernel_shape": [2, 3], "dilations": [3, 1], "pads": [1, 2, 2, 1], "strides": [1, 2]}
    case = onnx_op("MaxPool", x, storage_order=order, outputs=2, **attrs)
    assert_as_ref(case, compiled_backend)


def aligned(regions, images, **attrs):
    x = on_a_grid(2, 3, 5, 6, unit=1)
    return onnx_op("RoiAlign", x, np.float32(regions), np.int64(images), **attrs)


@pytest.mark.parametrize("mode", ["avg", "max"])
def test_regions_on_the_edges(compiled_backend, mode):
    regions = [[3, 3, 3, 3], [4, 4, 1, 1], [-1, -1, 0, 0], [6, 5, 7, 6], [-40, 0, 90, 3]]
    case = aligned(regions, [0, 1, 1, 0, 1], mode=mode, output_width=2)
    assert_same(case.run(compiled_backend), case.run("ref"))


FAULTS = {
    "index 2 is outside": lambda: aligned([[0, 0, 1, 1]], [2]),
    "index -1 is outside": lambda: aligned([[0, 0, 1, 1]], [-1]),
    "corners are not finite": lambda: aligned([[0, 0, np.nan, 1]], [0]),
    "samples in a bin": lambda: aligned([[0, 0, 1e30, 1e30]], [0]),
    "it is 1.5": lambda: suppression(data(1, 3, 4), data(1, 1, 3), 2, 1.5),
    "it is nan": lambda: suppression(data(0, 3, 4), data(0, 1, 3), 2, np.nan),
    "negative sigma": lambda: padded_suppression(data(3, 4), data(3), 2, 0.5, 0, -1),
}


@pytest.mark.parametrize("words", FAULTS)
def test_a_bad_operand_gets_refs_error(compiled_backend, words):
    case, errors = FAULTS[words](), []
    for backend in (compiled_backend, "ref"):
        with pytest.raises(nnkit.Error, match=words) as raised:
            case.run(backend)
        (fault,) = raised.value.faults
        errors.append((raised.type, fault.code, fault.message, fault.details))
    assert errors[0] == errors[1]
