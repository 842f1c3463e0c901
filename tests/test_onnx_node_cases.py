"""The ONNX standard's node cases, through `nnkit.onnx_backend`.

All run on `ref`. The compiled backends take a fixed sample, or all with NNKIT_TEST_ALL_CASES=1.
"""

import os
import re
import zlib

import pytest
from kit.node_cases import assert_conforms, node_cases

import nnkit
from nnkit import onnx_backend

ONE_IN = {"ref": 1, "cpu": 30, "cl": 75}

# Training, image decoding and the classical models of ai.onnx.ml. These must be refused.
LEFT_OUT = r"adagrad|adam|(nesterov_)?momentum|image_decoder|ai_onnx_ml"

# The expected values are one draw from NumPy's generator, so only types and shapes are compared.
RANDOM = r"bernoulli"

# Why only types and shapes are compared: on every backend, and on the compiled ones.
IMPRECISE = {
    r"logsoftmax_small_log_probability.*expanded": "the spelled-out form rounds 1 + tiny to 1",
}


def chosen():
    everything = os.environ.get("NNKIT_TEST_ALL_CASES") == "1"
    return [
        (backend, name)
        for backend, share in ONE_IN.items()
        for name in node_cases()
        if everything or zlib.crc32(name.encode()) % share == 0
    ]


@pytest.mark.parametrize(("backend", "name"), chosen(), indirect=["backend"])
def test_node_case(backend, name):
    case = node_cases()[name]
    if re.match(LEFT_OUT, name):
        with pytest.raises(nnkit.Unsupported):
            onnx_backend.prepare(case.model, backend=backend)
        return
    prepared = onnx_backend.prepare(case.model, backend=backend)
    values = not any(re.match(pattern, name) for pattern in (RANDOM, *IMPRECISE))
    for inputs, expected in case.data_sets:
        assert_conforms(prepared.run(inputs), expected, case, values)


def test_every_node_case_is_valid(tmp_path):
    path, errors = tmp_path / "model.onnx", {}
    for name, case in node_cases().items():
        path.write_bytes(case.model.SerializeToString())
        errors |= {name: str(fault) for fault in nnkit.validate(path).errors}
    assert errors == {}
