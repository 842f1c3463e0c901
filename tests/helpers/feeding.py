"""See what a command line's inputs become."""

import io

import numpy as np

from helpers.cli import nnkit_command
from helpers.models.onnx_nets import OnnxNet


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def echo(like, shape=...):
    """A model whose output is its input "x"."""
    net = OnnxNet()
    return net.model(net.op("Identity", net.input(like, "x", shape)))


def ran(result):
    assert result.code == 0, result.err
    return [np.array(y["values"], y["dtype"]) for y in result.json["outputs"]]


def fed(model, *arguments):
    """The one output of `nnkit run`, and its notes."""
    result = nnkit_command("run", model, "--backend", "ref", *arguments, "--json")
    (y,) = ran(result)
    return y, result.err
