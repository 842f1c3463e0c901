"""A stand-in for onnxruntime that misbehaves on request. It gives its input as each output.

It goes by the operators in the model: Sin crashes, Cos hangs, and Tan is refused.
"""

import time
from pathlib import Path

SOURCE = """
import ctypes, os, sys, types

SessionOptions = types.SimpleNamespace

class InferenceSession:
    def __init__(self, path, options, providers):
        print("chatter while loading")
        self.model = open(path, "rb").read()
        open(os.environ["FAKE_RUNTIME_PID"], "w").write(str(os.getpid()))
        if b"\\x03Tan" in self.model:
            raise RuntimeError("no kernel for Tan")

    def get_inputs(self):
        return [types.SimpleNamespace(name="x")]

    def run(self, names, feed):
        print("chatter while running")
        if b"\\x03Sin" in self.model and feed["x"].any():
            print("the sine is \\x1b[31mout of reach", file=sys.stderr)
            os.abort()
        if b"\\x03Cos" in self.model:
            open(os.environ["FAKE_RUNTIME_PID"] + ".hangs", "w").close()
            ctypes.PyDLL(None).sleep(100)  # which holds the GIL
        return [feed["x"]]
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
