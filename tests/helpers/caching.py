"""Models for tests of the cache, and a way to tell whether one was served from it."""

import time

import numpy as np

import nnkit
from helpers.case import Const, data
from helpers.models.onnx_nets import OnnxNet
from nnkit.support.fingerprint import fingerprint, is_settled


def settled(path):
    """The path, once it and the files beside it are old enough for the cache to take."""
    for file in filter(None, map(fingerprint, path.parent.rglob("*"))):
        while not is_settled(file, time.time_ns()):
            time.sleep(0.005)
    return path


def layer(weights):
    """A model of `x @ weights`, for any number of rows."""
    net = OnnxNet()
    x = net.input(data(1, len(weights)), "x", ["rows", len(weights)])
    return net.model(net.op("MatMul", x, Const(weights)))


def integer_floats(*shape, seed=0):
    """Floats whose products are exact."""
    return np.random.default_rng(seed).integers(-3, 4, shape).astype("float32")


def is_loaded(session):
    return session.source._model is not None


def served(path, inputs, **options):
    """A new session's outputs, and whether the cache alone gave them."""
    session = nnkit.Session(path, **options)
    return session.run(inputs), not is_loaded(session)
