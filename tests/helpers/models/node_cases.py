"""The ONNX standard's node cases, which the onnx package generates."""

import os
import pickle
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import onnx

FOLDER = Path(__file__).parents[3] / ".pytest_cache"


@cache
def node_cases():
    """By name. Generating them takes many seconds, so they are kept between test runs."""
    path = FOLDER / f"node-cases-{onnx.__version__}-{np.__version__}.pickle"
    if not path.exists():
        from onnx.backend.test.case.node import collect_testcases

        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            cases = {case.name.removeprefix("test_"): case for case in collect_testcases()}
        FOLDER.mkdir(exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}")
        partial.write_bytes(pickle.dumps(cases))
        partial.replace(path)
    return pickle.loads(path.read_bytes())


def assert_conforms(found, expected, case, values=True):
    """Equal types and shapes, and with `values`, equal values within the case's tolerance."""
    if expected is None:
        assert found is None
    elif isinstance(expected, list | tuple):
        assert isinstance(found, list | tuple)
        for got, want in zip(found, expected, strict=True):
            assert_conforms(got, want, case, values)
    else:
        is_proto = isinstance(expected, onnx.TensorProto)
        want = onnx.numpy_helper.to_array(expected) if is_proto else np.asarray(expected)
        want = want.astype(object) if want.dtype.kind == "U" else want
        assert (found.dtype, found.shape) == (want.dtype, want.shape)
        if values and "float" in want.dtype.name:
            rtol = 2**-6 if want.dtype.name == "bfloat16" else case.rtol  # as in onnx's own runner
            np.testing.assert_allclose(found.astype(float), want.astype(float), rtol, case.atol)
        elif values:
            np.testing.assert_array_equal(found, want)
