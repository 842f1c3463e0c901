"""Models with dynamic dimensions, exported once and then run by the real runtimes at many sizes."""

import itertools

import cases
import draws
import numpy as np
import pytest
from helpers.case import RNG, Const, assert_same, data
from helpers.exported import assert_follows, on_every_kernel_set, rebuilt, with_dynamic_axes
from helpers.models import circle_recurrent
from helpers.models.circle_nets import SAME, Q, circle_op
from helpers.models.onnx_nets import onnx_model

import nnkit

TABLE = cases.table()


@pytest.mark.parametrize(("op", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
def test_recurrent_layers_with_lengths(op, gates, direction):
    count = 1 + (direction == "bidirectional")
    model = onnx_model(
        "(float[t,n,3] x, int32[n] lengths) => (y, h)",
        f'y, h = {op}<hidden_size=4, direction="{direction}">(x, w, r, "", lengths)',
        w=data(count, gates * 4, 3) / 4,
        r=data(count, gates * 4, 4) / 4,
    )
    lengths = [1], [5, 2, 0], [11, 12]
    assert_follows(model, "tflite", [[data(max(n), len(n), 3), np.int32(n)] for n in lengths])


@pytest.mark.parametrize(
    ("kind", "target"),
    [("Floats", "tflite"), ("Floats", "onnx"), ("DynamicRange", "onnx"), ("integer", "onnx")],
)
def test_circles_recurrent_layers_take_any_number_of_steps(kind, target):
    tried = 0
    for seed in range(2 if kind == "integer" else 4):
        d = draws.Dice(seed)
        if kind == "integer":
            case = circle_recurrent.integer_lstm(d)
        else:
            layer = circle_recurrent.lstm if seed % 2 else circle_recurrent.rnn
            maker = getattr(circle_recurrent, kind)(d)
            maker.names = ("UNIDIRECTIONAL_SEQUENCE_",)
            case = layer(maker)
        (x,), node = case.inputs, case.load().graph.nodes[0]
        if x.ndim < 3:
            continue
        axis = 0 if node.attrs["time_major"] else 1
        model = with_dynamic_axes(case, 0, 1)
        content, session = rebuilt(model, target), nnkit.Session(model, "ref")
        for steps in (1, 6):
            session.reset()
            inputs = [x.take(range(steps), axis, mode="wrap")]
            expected = session.run(inputs)
            for found in on_every_kernel_set(content, inputs):
                assert_same(found, expected)
        tried += 1
    assert tried


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("corners", [0, 1])
def test_grid_sample(mode, padding, corners):
    settings = f'mode="{mode}", padding_mode="{padding}", align_corners={corners}'
    model = onnx_model(
        "(float[n,c,h,w] x, float[n,i,j,2] grid) => (y)", f"y = GridSample<{settings}>(x, grid)"
    )
    sizes = (1, 1, 1, 1, 1, 1), (2, 3, 5, 4, 3, 6), (3, 2, 1, 7, 2, 2)
    calls = [[data(n, c, h, w), data(n, i, j, 2)] for n, c, h, w, i, j in sizes]
    assert_follows(model, "tflite", calls)
    if not corners:
        assert_follows(model, "onnx", calls, opset=13)


@pytest.mark.parametrize(("parts", "onesided"), [(1, 1), (1, 0), (2, 0)])
@pytest.mark.parametrize("target", ["tflite", "onnx"])
def test_stft(parts, onesided, target):
    model = onnx_model(
        f"(float[n,t,{parts}] x) => (y)",
        f"y = STFT<onesided={onesided}>(x, hop, window)",
        hop=np.int64(5),
        window=data(20),
    )
    calls = [[data(n, t, parts)] for n, t in ((1, 20), (2, 24), (1, 25), (3, 67))]
    assert_follows(model, target, calls, **({"opset": 13} if target == "onnx" else {}))


def test_stft_with_long_frames():
    model = onnx_model(
        "(float[n,t,1] x) => (y)", "y = STFT(x, hop, window)", hop=np.int64(512), window=data(2048)
    )
    assert_follows(model, "tflite", [[data(1, 2048, 1)], [data(2, 3100, 1)]])


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max", "min"])
@pytest.mark.parametrize("axis", [0, -1])
def test_scatter_elements(reduction, axis):
    model = onnx_model(
        "(float[a,b,c] x, int64[i,j,k] places, float[i,j,k] new) => (y)",
        f'y = ScatterElements<axis={axis}, reduction="{reduction}">(x, places, new)',
    )
    shapes = ((1, 1, 1), (1, 1, 1)), ((4, 3, 5), (2, 3, 4)), ((2, 6, 3), (2, 1, 3))
    calls = [[data(*x), RNG.integers(-x[axis], x[axis], new), data(*new)] for x, new in shapes]
    assert_follows(model, "tflite", calls)


TRANSFORMS = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners"]
TRANSFORMS += ["asymmetric"]
FILTERS = ['mode="linear"', 'mode="cubic"', 'mode="cubic", exclude_outside=1, cubic_coeff_a=-0.5']
FILTERS += [f'nearest_mode="{mode}"' for mode in ("floor", "ceil", "round_prefer_ceil")]
FILTERS += ['mode="nearest"']
IMAGES = (1, 2, 2, 1), (2, 2, 10, 7), (1, 2, 14, 20)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("settings", [*FILTERS, 'mode="linear", antialias=1'])
def test_resize_by_fractions(settings, transform):
    model = onnx_model(
        "(float[n,2,h,w] x) => (y)",
        f'y = Resize<{settings}, coordinate_transformation_mode="{transform}">(x, "", scales)',
        scales=np.float32([1, 1, 0.7, 1.5]),
    )
    assert_follows(model, "tflite", [[data(*shape)] for shape in IMAGES])


@pytest.mark.parametrize(("settings", "transform"), [*zip(FILTERS, itertools.cycle(TRANSFORMS))])
def test_resize_by_operands_that_come_at_run_time(settings, transform):
    resize = f'y = Resize<{settings}, coordinate_transformation_mode="{transform}">'
    model = onnx_model("(float[n,2,h,w] x, float[4] scales) => (y)", f'{resize}(x, "", scales)')
    calls = [[data(*shape), np.float32([1, 1, 0.6, 2.5])] for shape in IMAGES]
    assert_follows(model, "tflite", calls)
    model = onnx_model("(float[n,2,h,w] x, int64[4] sizes) => (y)", f'{resize}(x, "", "", sizes)')
    calls = [[data(*shape), np.int64([shape[0], 2, 46, 3])] for shape in IMAGES]
    assert_follows(model, "tflite", calls)


def test_nearest_resize_rounds_ties_as_the_source_does():
    """In float32, 23 * (14 / 46) falls short of 7."""
    settings = 'nearest_mode="floor", coordinate_transformation_mode="asymmetric", axes=[2, 3]'
    model = onnx_model(
        "(float[1,1,h,w] x, int64[2] sizes) => (y)", f'y = Resize<{settings}>(x, "", "", sizes)'
    )
    calls = [[data(1, 1, old, 2), np.int64([new, 2])] for old, new in ((14, 46), (26, 22), (2, 82))]
    assert_follows(model, "tflite", calls)


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("ratio", [0, 2, 3])
@pytest.mark.parametrize("transform", ["half_pixel", "output_half_pixel"])
def test_roi_align(mode, ratio, transform):
    settings = f'mode="{mode}", sampling_ratio={ratio}, output_height=2, output_width=3'
    settings += f', spatial_scale=0.5, coordinate_transformation_mode="{transform}"'
    model = onnx_model(
        "(float[n,3,h,w] x, float[r,4] regions, int64[r] images) => (y)",
        f"y = RoiAlign<{settings}>(x, regions, images)",
    )
    regions = np.float32([[1, 2, 17, 11], [-9, -5, 8, 40], [4, 4, 4, 4], [9, 7, 3, 2]])
    calls = [
        [data(2, 3, 9, 12), regions, np.int64([1, 0, 1, 0])],
        [data(1, 3, 1, 5), regions[:1], np.int64([0])],
        [data(1, 3, 4, 4), regions[:0], np.int64([])],
    ]
    assert_follows(model, "tflite", calls)


def hybrid(*shape):
    return Q(Const(np.maximum(data(*shape, dtype="int8"), -127)), 0.01)


WINDOW = {"padding": SAME, "strideH": 2, "strideW": 2}
DYNAMIC_RANGE = {
    "CONV_2D": ((hybrid(4, 3, 3, 3), Const(data(4))), "Conv2DOptions", WINDOW),
    "DEPTHWISE_CONV_2D": (
        (hybrid(1, 3, 3, 3), Const(data(3))),
        "DepthwiseConv2DOptions",
        {**WINDOW, "depthMultiplier": 1},
    ),
    "FULLY_CONNECTED": ((hybrid(5, 3), None), "FullyConnectedOptions", {"keepNumDims": True}),
    "BATCH_MATMUL": ((hybrid(3, 5),), "BatchMatMulOptions", {}),
}


@pytest.mark.parametrize("name", DYNAMIC_RANGE)
def test_dynamic_range_layers_go_to_onnx(name):
    operands, table, options = DYNAMIC_RANGE[name]
    case = circle_op(name, data(1, 4, 4, 3), *operands, options=table, **options)
    calls = [[data(*sizes, 3)] for sizes in ((1, 1, 1), (2, 5, 4), (3, 6, 7))]
    assert_follows(with_dynamic_axes(case, 0, 1, 2), "onnx", calls)


@pytest.mark.parametrize(
    ("op", "shape"), [("MatMulInteger", (6, 5)), ("ConvInteger", (4, 3, 2, 2))]
)
def test_dynamic_range_layers_go_to_tflite(op, shape):
    model = onnx_model(
        "(float[n,3,h,6] x) => (y)",
        f"q, scale, zero = DynamicQuantizeLinear(x)  sums = {op}(q, w, zero)"
        "  real = Cast<to=1>(sums)  y = Mul(real, scale)",
        w=data(*shape, dtype="int8"),
    )
    assert_follows(model, "tflite", [[data(n, 3, h, 6)] for n, h in ((1, 2), (3, 5))])


@pytest.mark.parametrize("target", ["tflite", "onnx"])
def test_a_dynamic_range_lstm_from_onnxruntime(target):
    case = TABLE["microsoft: DynamicQuantizeLSTM, by column"]
    x, *others = case.inputs
    calls = [[x.take(range(steps), 0, mode="wrap"), *others] for steps in (len(x), len(x) + 7)]
    assert_follows(with_dynamic_axes(case, 0), target, calls)


@pytest.mark.parametrize("body", ["Hardmax<axis=1>(x)", "EyeLike<k=1>(x)", "ReverseSequence(x, n)"])
def test_operators_that_count_positions(body):
    model = onnx_model("(float[t,b] x, int64[b] n) => (y)", f"y = {body}")
    calls = [[data(t, b), RNG.integers(0, t + 1, b)] for t, b in ((1, 1), (4, 2), (3, 5))]
    assert_follows(model, "tflite", calls)


def test_a_deformable_convolution_takes_any_batch():
    model = onnx_model(
        "(float[n,2,4,4] x, float[n,8,3,3] shifts) => (y)",
        "y = DeformConv(x, w, shifts)",
        w=data(3, 2, 2, 2),
    )
    assert_follows(model, "tflite", [[data(n, 2, 4, 4), data(n, 8, 3, 3)] for n in (1, 3)])
