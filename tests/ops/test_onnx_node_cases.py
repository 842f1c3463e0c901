"""The ONNX standard's node cases, through `nnkit.onnx_backend`.

All run on `ref`. The compiled backends take a fixed sample, or all with NNKIT_TEST_ALL_CASES=1.
"""

import os
import re
import zlib

import pytest
from helpers.models.node_cases import assert_conforms, node_cases

import nnkit
from nnkit import onnx_backend

ONE_IN = {"ref": 1, "cpu": 30, "cl": 75}

# Training and image decoding. These must be refused.
LEFT_OUT = r"adagrad|adam|(nesterov_)?momentum|image_decoder"

# The expected values are one draw from NumPy's generator, so only types and shapes are compared.
RANDOM = r"bernoulli"

# Cases that may miss their tolerance, and why: on every backend, and on the compiled ones.
MISSED = {
    r"averagepool_3d.*large_count_include_pad_is_1_ceil_mode_is_True": (
        "it expects other divisors where a window overhangs; onnxruntime agrees with nnkit"
    ),
    r"attention_4d_causal_fp16_expanded": "float16 is rounded at each decomposed step",
    r"logsoftmax_small_log_probability.*expanded(_ver18)?$": "that body rounds 1 + tiny to 1",
}
MISSED_WHEN_COMPILED = {
    r"dft_inverse(_opset19)?$|geglu(?!_tanh|_bfloat16|_double)": (
        "float32 rounding, against an atol of 1e-7 near zero"
    ),
}


def chosen():
    everything = os.environ.get("NNKIT_TEST_ALL_CASES") == "1"
    for backend, share in ONE_IN.items():
        missed = MISSED if backend == "ref" else MISSED | MISSED_WHEN_COMPILED
        for name in node_cases():
            reasons = [reason for pattern, reason in missed.items() if re.match(pattern, name)]
            marks = [pytest.mark.xfail(reason=why, raises=AssertionError) for why in reasons]
            if everything or zlib.crc32(name.encode()) % share == 0:
                yield pytest.param(backend, name, marks=marks)


@pytest.mark.parametrize(("backend", "name"), list(chosen()), indirect=["backend"])
def test_node_case(backend, name):
    case = node_cases()[name]
    if re.match(LEFT_OUT, name):
        with pytest.raises(nnkit.Unsupported):
            onnx_backend.prepare(case.model, backend=backend)
        return
    prepared = onnx_backend.prepare(case.model, backend=backend)
    for inputs, expected in case.data_sets:
        assert_conforms(prepared.run(inputs), expected, case, not re.match(RANDOM, name))


def test_every_node_case_is_valid(tmp_path):
    path, errors = tmp_path / "model.onnx", {}
    for name, case in node_cases().items():
        path.write_bytes(case.model.SerializeToString())
        if not (report := nnkit.validate(path)).ok:
            errors[name] = str(report.errors[0])
    assert errors == {}
