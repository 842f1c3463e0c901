"""What calibration chooses, what the report says, and how accuracy is won back."""

import numpy as np
import onnx
import pytest
from helpers import oracles
from helpers.case import RNG, Const
from helpers.cli import nnkit_command
from helpers.deployed import run_deployed, saved
from helpers.models.onnx_nets import OnnxNet
from onnxruntime import InferenceSession

import nnkit
from nnkit.conversion.quantize.static.ranges import choose_ranges
from nnkit.conversion.quantize.static.statistics import Histogram


def normal(*shape, spread=1.0):
    return (RNG.standard_normal(shape) * spread).astype(np.float32)


def weights(*shape):
    return Const(normal(*shape, spread=0.3))


def decibels(expected, found):
    return 10 * np.log10(np.var(expected) / np.mean((expected - found) ** 2))


class Trial:
    """A network with 24 samples to quantise on, and 16 others for a real runtime to score."""

    def __init__(self, build, folder, draw=lambda count: normal(count, 4, 6, 6)):
        net, self.folder = OnnxNet(), folder
        self.samples, self.unseen = draw(24), draw(16)
        x = net.input(self.samples[:1], "x", ("n", *self.samples.shape[1:]))
        self.model = net.case(build(net, x)).model
        (self.expected,) = oracles.onnxruntime(self.model, [self.unseen])

    def convert(self, suffix="tflite", **options):
        options = {"dtype": "int8", "calibrate": self.samples, **options}
        self.done = nnkit.convert(self.model, self.folder / f"small.{suffix}", **options)
        return self.done

    def command(self, *options):
        np.save(samples := self.folder / "samples.npy", self.samples)
        paths = saved(self.model, self.folder), self.folder / "small.tflite"
        return nnkit_command("convert", *paths, "--dtype", "int8", "--calibrate", samples, *options)

    def sqnr(self, part=...):
        """That of the last conversion, on its format's runtime."""
        (found,) = run_deployed(self.done.path.read_bytes(), [self.unseen])
        return decibels(self.expected[part], found[part])


def plain(net, x):
    y = net.op("Relu", net.op("Conv", x, weights(8, 4, 1, 1), weights(8)))
    return net.op("Conv", y, weights(4, 8, 1, 1))


def detector(net, x):
    """Boxes in pixels, and scores under 1, in one output."""
    corners, scores = (net.op("Sigmoid", net.op("Conv", x, weights(n, 4, 1, 1))) for n in (4, 6))
    return net.op("Concat", net.op("Mul", corners, Const(np.float32(320))), scores, axis=1)


def fragile(net, x):
    """Conv2 has one channel that is 300 times the others, and that no later layer reads."""
    y = net.op("Relu", net.op("Conv", x, weights(8, 4, 1, 1)))
    loud = np.float32([300] + [1] * 7).reshape(8, 1, 1, 1)
    y = net.op("Abs", net.op("Conv", y, Const(normal(8, 8, 1, 1) * loud)))
    y = net.op("Conv", y, Const(normal(8, 8, 1, 1) * (loud == 1).reshape(1, 8, 1, 1)))
    return net.op("Conv", net.op("Relu", y), weights(4, 8, 1, 1))


FRAGILE = {"Conv2_0", "Abs3_0", "Conv4_0", "Relu5_0"}  # the last two name one layer


# The report


def test_the_report_has_the_runtimes_ratio_on_samples_that_set_no_scale(tmp_path):
    trial = Trial(plain, tmp_path)
    trial.samples[3::4] = trial.unseen[:6] * 3  # these are held out, and so will be clipped
    accuracy = trial.convert().accuracy
    assert (accuracy.measured_on, accuracy.samples) == ("held-out", 6)
    held_out = [trial.samples[3::4]]
    (found,) = run_deployed(trial.done.path.read_bytes(), held_out)
    (expected,) = oracles.onnxruntime(trial.model, held_out)
    assert accuracy.sqnr == pytest.approx(decibels(expected, found), abs=0.1)
    assert accuracy.sqnr < trial.sqnr() - 6


def test_few_samples_all_calibrate_and_the_report_says_so(tmp_path):
    trial = Trial(plain, tmp_path)
    accuracy = trial.convert(calibrate=trial.samples[:5]).accuracy
    assert (accuracy.measured_on, accuracy.samples) == ("calibration", 5)


def test_an_offset_does_not_raise_the_ratio(tmp_path):
    def offset(net, x):
        return net.op("Conv", x, weights(4, 4, 1, 1), Const(np.float32([500] * 4)))

    (output,) = Trial(offset, tmp_path).convert().accuracy.outputs
    assert output.mean_cosine > 0.9999 and output.sqnr < 10


def test_a_ruined_output_gets_a_note_and_its_cause_is_ranked_first(tmp_path):
    done = Trial(fragile, tmp_path).command("--json")
    assert "is ruined by quantising" in done.err and "--min-sqnr" in done.err
    assert done.json["accuracy"]["worst_layers"][0]["name"] in FRAGILE


# The defaults


@pytest.mark.parametrize("suffix", ["tflite", "onnx"])
def test_a_concat_does_not_wipe_out_the_scores(suffix, tmp_path):
    trial = Trial(detector, tmp_path)
    done = trial.convert(suffix)
    assert trial.sqnr(np.s_[:, 4:]) > 25
    assert [layer.operator for layer in done.float_layers] == ["Concat"]
    assert [part.where for part in done.accuracy.outputs[0].parts] == ["", "[:, 0:4]", "[:, 4:10]"]


def test_an_integer_output_that_wipes_out_the_scores_is_reported(tmp_path):
    done = Trial(detector, tmp_path).command("--io-type", "int8")
    assert "--io-type forbids floats there" in done.err
    assert "part [:, 4:10] of output" in done.err and "is ruined" in done.err


def ranges_by(method, samples, noise=None):
    histogram = Histogram(float(samples.min()), float(samples.max()))
    for sample in samples:
        histogram.add(sample)
    return choose_ranges({"x": histogram}, method, (), noise)["x"]


def rounding_error(values, low, high):
    step = (high - low) / 255
    return np.mean((np.rint(values.clip(low, high) / step) * step - values) ** 2)


@pytest.mark.parametrize("method", ["mse", "percentile"])
def test_rare_extremes_do_not_set_a_range(method):
    samples = RNG.laplace(size=(16, 50_000)).astype(np.float32)
    chosen, extremes = ranges_by(method, samples), ranges_by("minmax", samples)
    assert extremes == (samples.min(), samples.max())
    assert rounding_error(samples, *chosen) < 0.95 * rounding_error(samples, *extremes)


@pytest.mark.parametrize("method", ["mse", "auto"])
def test_a_tensor_with_few_values_gets_room_for_unseen_ones(method):
    samples = normal(8, 10)
    low, high = ranges_by(method, samples, lambda ranges: rounding_error(samples, *ranges["x"]))
    assert low < samples.min() and high > samples.max()


def test_auto_keeps_the_extremes_if_the_outputs_need_them():
    samples = RNG.laplace(size=(16, 50_000)).astype(np.float32)
    peaks = samples[np.abs(samples) > 11]
    low, high = ranges_by("auto", samples, lambda ranges: rounding_error(peaks, *ranges["x"]))
    assert low <= samples.min() and high >= samples.max()


def test_channels_of_unlike_ranges_are_equalised(tmp_path):
    def uneven(net, x):
        gains = np.float32([100, 100] + [1] * 6).reshape(8, 1, 1, 1)
        y = net.op("Relu", net.op("Conv", x, Const(normal(8, 4, 1, 1) * gains)))
        return net.op("Conv", y, Const(normal(8, 1, 3, 3) / gains), group=8)

    trial = Trial(uneven, tmp_path)
    trial.convert()
    assert trial.sqnr() > 22  # one scale would leave the quiet channels three steps


def test_a_bias_makes_up_for_the_rounding_of_weights(tmp_path):
    """All but one weight lie 0.4 of a step above a step, and the inputs' mean is 1."""

    def biased(net, x):
        row = np.float32([127] + [0.4] * 63) / 127
        return net.op("MatMul", x, Const(row.reshape(64, 1)))

    trial = Trial(biased, tmp_path, lambda count: 1 + normal(count, 64, spread=0.2))
    (found,) = run_deployed(trial.convert().path.read_bytes(), [trial.unseen])
    assert abs((found - trial.expected).mean()) < 0.02  # uncorrected, it is 0.2


@pytest.mark.parametrize(
    ("dtype", "op", "shape", "order"),
    [
        ("int8", "Conv", (8, 3, 3, 3), (0, 2, 3, 1)),
        ("int8", "Conv", (8, 16, 3, 3), (0, 2, 3, 1)),
        ("int8", "Gemm", (32, 64), (0, 1)),
        ("dynamic-int8", "MatMul", (64, 32), (1, 0)),
    ],
)
def test_onnxruntime_cannot_saturate_on_any_processor(dtype, op, shape, order, tmp_path):
    """Without VNNI it adds neighbouring products in int16. `order` is that of its sums."""

    def layer(net, x):
        return net.op(op, x, weights(*shape), **({"transB": 1} if op == "Gemm" else {}))

    size = (shape[1], 6, 6) if op == "Conv" else (64,)
    trial = Trial(layer, tmp_path, lambda count: RNG.random((count, *size), np.float32))
    written = onnx.load(trial.convert("onnx", dtype=dtype).path)
    constants = map(onnx.numpy_helper.to_array, written.graph.initializer)
    (codes,) = [x for x in constants if x.ndim > 1]
    rows = codes.transpose(order).reshape(shape[order[0]], -1).astype(int)
    assert 120 < np.abs(rows[:, :-1:2] + rows[:, 1::2]).max() <= 32767 // 255
    (found,) = InferenceSession(trial.done.path).run(None, {"x": trial.unseen})
    assert decibels(trial.expected, found) > 25


def test_a_mask_of_huge_numbers_stays_exact(tmp_path):
    def masked(net, x):
        kept = net.op("Cast", net.op("Greater", x, Const(np.float32(-1))), to=1)
        hidden = net.op("Sub", Const(np.float32(1)), kept)
        mask = net.op("Mul", hidden, Const(np.float32(-3e38)))
        return net.op("Softmax", net.op("Add", net.op("Conv", x, weights(4, 4, 1, 1)), mask))

    trial = Trial(masked, tmp_path)
    assert "Sub" in [layer.operator for layer in trial.convert().float_layers]
    assert trial.sqnr() > 25


# Winning accuracy back


@pytest.mark.parametrize("suffix", ["tflite", "onnx"])
def test_min_sqnr_lifts_only_the_layers_that_lose(suffix, tmp_path):
    trial = Trial(fragile, tmp_path)
    done = trial.convert(suffix, min_sqnr=20)
    assert done.accuracy.sqnr >= 20 and trial.sqnr() > 19
    assert done.lifted_layers and {layer.name for layer in done.lifted_layers} <= FRAGILE


def test_min_sqnr_lifts_nothing_from_a_model_that_keeps_it(tmp_path):
    assert Trial(plain, tmp_path).convert(min_sqnr=20).lifted_layers == []


def test_min_sqnr_lifts_only_to_what_the_target_runs(tmp_path):
    trial = Trial(fragile, tmp_path)
    trial.samples = trial.samples[:, None]
    done = trial.convert("circle", min_sqnr=20, target="onert", static=True)
    assert {layer.dtype for layer in done.lifted_layers} == {"float32"}
    assert nnkit.validate(done.path, target="onert").ok


def test_a_ratio_out_of_reach_is_exit_1_and_no_file(tmp_path):
    Trial(plain, tmp_path).command("--min-sqnr", 120).fails(1, "the best that was found keeps")
    assert {path.name for path in tmp_path.iterdir()} == {"source.onnx", "samples.npy"}


def test_keep_float_takes_globs_of_outputs_and_kinds(tmp_path):
    trial = Trial(fragile, tmp_path)
    done = trial.convert(keep_float=["Conv[24]_*", "Abs"])
    assert len(done.float_layers) == 3 and {layer.name for layer in done.float_layers} <= FRAGILE
    assert trial.sqnr() > 25


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--keep-float", "Covn*"], "matches no layer"),
        (["--keep-float", "*"], "leaves no layer"),
        (["--min-sqnr", "nan"], "decibels"),
        (["--calibration", "entropy"], "minmax"),
    ],
)
def test_a_wrong_option_is_refused_before_any_sample_is_run(options, words, tmp_path, monkeypatch):
    monkeypatch.delattr("nnkit.conversion.quantize.static.scheme.calibrate")
    Trial(plain, tmp_path).command(*options).fails(2, words)


# Integer inputs and outputs


@pytest.mark.parametrize("suffix", ["tflite", "onnx"])
@pytest.mark.parametrize(
    ("dtype", "io_type"), [("int8", "int8"), ("int8", "uint8"), ("int16x8", "int16")]
)
def test_io_type_keeps_the_names_and_gives_the_scales(dtype, io_type, suffix, tmp_path):
    trial = Trial(plain, tmp_path)
    done = trial.convert(suffix, dtype=dtype, io_type=io_type)
    written, (x,), (y,) = nnkit.load(done.path), done.inputs, done.outputs
    ends = [(own.name, own.dtype) for own in (*written.inputs, *written.outputs)]
    assert ends == [("x", io_type), ("Conv2_0", io_type)]
    limits = np.iinfo(io_type)
    stored = (np.rint(trial.unseen / x["scale"]) + x["zero_point"]).clip(limits.min, limits.max)
    (found,) = run_deployed(done.path.read_bytes(), [stored.astype(io_type)])
    assert decibels(trial.expected, (found.astype(float) - y["zero_point"]) * y["scale"]) > 25


def test_of_many_outputs_the_first_and_the_worst_are_shown(tmp_path):
    net = OnnxNet()
    x = net.input(normal(1, 64))
    case = net.case(*(net.op("MatMul", x, weights(64, 16)) for _ in range(13)))
    paths = saved(case.model, tmp_path), tmp_path / "small.onnx"
    shown = nnkit_command("convert", *paths, "--dtype", "weights-int8").out
    assert shown.count("signal-to-noise") == 10 and "and 3 more outputs" in shown
    assert 'output "MatMul0_0": signal-to-noise' in shown
