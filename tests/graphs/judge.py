"""Hold nnkit's backends, and other runtimes on its conversions, to a random graph's results.

Each check fails on a wrong result, and otherwise returns a word for how far the graph got.
"""

import tempfile
from pathlib import Path

import numpy as np

import nnkit
from graphs.draft import TOLERANCE
from graphs.oracle import Refused, answers
from nnkit.support.log import holding


def check(graph, runner):
    """Run it on a backend, on "litert" as TFLite, or on "onnxruntime" after a round trip."""
    if runner == "litert":
        return _check_conversion(graph, ["tflite"])
    if runner == "onnxruntime":
        return _check_conversion(graph, ["tflite", "onnx"])
    session = nnkit.Session(graph.model, runner)  # one for all calls, so that sizes change in it
    for call, inputs in enumerate(graph.calls):
        _assert_right(session.run(inputs), graph, call)
    return "right"


def _check_conversion(graph, formats):
    try:
        with holding() as notes:
            model = _converted(graph.model, formats)
    except nnkit.Unsupported:
        return "refused as unsupported"
    is_narrowed = any(" kernel for " in note for note in notes)
    if is_narrowed and any(x.dtype.kind in "iu" and x.largest > 2**24 for x in graph.values):
        return "narrowed past its integers, with a note"
    outcome = "right"
    # Quantised TFLite operators reach passes that no ONNX operator does.
    sessions = [
        nnkit.Session(model, backend) for backend in ["ref", "cpu"][: 2 if graph.step else 1]
    ]
    for call, inputs in enumerate(graph.calls):
        results = [session.run(inputs) for session in sessions]
        arrays = [x.arrays[call] for x in graph.values]
        # LiteRT's kernels have no settled results for empty tensors, infinities and NaN.
        if all(array.size and np.isfinite(array).all() for array in arrays):
            try:
                results += answers(model, [inputs])
            except Refused as refusal:
                outcome = f"refused by the runtime: {refusal}"
        for found in results:
            _assert_right(found, graph, call, graph.step, is_narrowed)
    return outcome


def _converted(model, formats):
    with tempfile.TemporaryDirectory() as folder:
        for name in formats:
            nnkit.save(model, path := Path(folder, f"model.{name}"))
            model = path.read_bytes()
    return model


def _assert_right(results, graph, call, step=0, is_narrowed=False):
    """A conversion may be a quantisation `step` off: LiteRT rounds ties away, and ONNX to even."""
    for found, y in zip(results, graph.outputs, strict=True):
        expected, place = y.arrays[call], f"output {y.name} of call {call}"
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape), place
        limit = y.tolerance * y.magnitude
        if step:
            limit += step if y.dtype.kind == "f" else 1
        if is_narrowed and y.dtype.kind == "f":
            limit = max(limit, TOLERANCE["float32"] * max(y.largest, y.magnitude))
        if limit:
            found, expected = found.astype("float64"), expected.astype("float64")
            np.testing.assert_allclose(found, expected, rtol=0, atol=limit, err_msg=place)
        else:
            np.testing.assert_array_equal(found, expected, err_msg=place)
