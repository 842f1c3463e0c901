"""A stand-in for onnxruntime that misbehaves on request. Each output is its first input.

It goes by the operators in the model: Sin crashes, Cos hangs, and Tan is refused.
"""

import time
from pathlib import Path

SOURCE = """
import ctypes, os, sys, types
from google.protobuf import empty_pb2, unknown_fields

SessionOptions = types.SimpleNamespace

def fields(message, number):  # importing onnx would take longer than all the rest
    found = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message))
    return [field.data for field in found if field.field_number == number]

class InferenceSession:
    def __init__(self, path, options, providers):
        print("chatter while loading")
        self.model = open(path, "rb").read()
        (graph,) = fields(self.model, 7)
        self.inputs = [fields(x, 1)[0].decode() for x in fields(graph, 11)]
        self.outputs = fields(graph, 12)
        open(os.environ["FAKE_RUNTIME_PID"], "w").write(str(os.getpid()))
        if b"\\x03Tan" in self.model:
            raise RuntimeError(f"no kernel for Tan in {path}")

    def get_inputs(self):
        return [types.SimpleNamespace(name=name) for name in self.inputs]

    def run(self, names, feed):
        print("chatter while running")
        x = feed[self.inputs[0]]
        if b"\\x03Sin" in self.model and x.any():
            print("the sine is \\x1b[31mout of reach", file=sys.stderr)
            os.abort()
        if b"\\x04Atan" in self.model:
            os.kill(os.getpid(), 4)
        if b"\\x03Cos" in self.model:
            open(os.environ["FAKE_RUNTIME_PID"] + ".hangs", "w").close()
            ctypes.PyDLL(None).sleep(100)  # which holds the GIL
        return [x for _ in self.outputs]
"""


def install_fake_runtime(folder, monkeypatch):
    """Returns the file in which each of its processes leaves its id."""
    (folder / "fake").mkdir()
    (folder / "fake/onnxruntime.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(folder / "fake")
    monkeypatch.setenv("FAKE_RUNTIME_PID", str(folder / "pid"))
    return folder / "pid"


def process_state(pid):
    """The letter that Linux gives it, or "Z" once it is gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except OSError:
        return "Z"


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
