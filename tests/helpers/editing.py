"""What the tests of edits share: a small classifier, and judging files on other runtimes."""

import numpy as np

import nnkit
from helpers import oracles
from helpers.cli import nnkit_command
from helpers.models.onnx_nets import onnx_model

FORMATS = ["onnx", "circle", "tflite"]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def ints(**lists):
    return {name: np.int64(values) for name, values in lists.items()}


def classifier(batch=1):
    """x[batch,3,6,5] -> y[batch,4], with the batch written into a Reshape."""
    return onnx_model(
        f"(float[{batch},3,6,5] x) => (float[{batch},4] y)",
        """c = Conv<pads=[1,1,1,1]>(x, filters)
        n = BatchNormalization(c, gain, offset, mean, variance)
        r = Relu(n)
        flat = Reshape(r, target)
        y = MatMul(flat, dense)""",
        filters=normal(2, 3, 3, 3),
        gain=normal(2, seed=1),
        offset=normal(2, seed=2),
        mean=normal(2, seed=3),
        variance=np.float32([1, 2]),
        target=np.int64([batch, 60]),
        dense=normal(60, 4),
    )


def convert(*arguments):
    result = nnkit_command("convert", *arguments)
    assert result.code == 0, result.err
    return result


def in_format(path, suffix):
    """The ONNX file at `path`, converted if another format is wanted."""
    if suffix != "onnx":
        nnkit.save(path, path.with_suffix(f".{suffix}"))
    return path.with_suffix(f".{suffix}")


def run(path, *inputs):
    """On the format's own runtime. Circle files run on nnkit."""
    if path.suffix == ".circle":
        return nnkit.Session(path, "ref").run(list(inputs))
    return oracles.run(path.read_bytes(), list(inputs))


def interface(path):
    model = nnkit.load(path)
    return [f"{x.name} {x.type_text}" for x in (*model.inputs, *model.outputs)]


def assert_close(found, expected):
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, atol=1e-5 * np.abs(expected).max())


def decibels(found, expected):
    return 10 * np.log10(np.square(expected).sum() / np.square(found - expected).sum())
