"""Run a model on a real runtime, in a forked process, since the runtimes crash freely."""

import os
import signal
import tempfile
from importlib import import_module

import numpy as np

MODULES = {
    "litert": "ai_edge_litert.interpreter",
    "tflite-micro": "tflite_micro.python.tflite_micro.runtime",
    "onert": "onert",
}
SECONDS = 20


def _litert(module, path, inputs, count):
    net = module.Interpreter(path, num_threads=1)
    net.allocate_tensors()
    for detail, value in zip(net.get_input_details(), inputs, strict=True):
        net.set_tensor(detail["index"], value)
    net.invoke()
    return [net.get_tensor(detail["index"]) for detail in net.get_output_details()]


def _micro(module, path, inputs, count):
    net = module.Interpreter.from_file(path, arena_size=8 << 20)
    for position, value in enumerate(inputs):
        net.set_input(value, position)
    net.invoke()
    return [np.array(net.get_output(position)) for position in range(count)]


def _onert(module, path, inputs, count):
    session = module.infer.session(path, "cpu")
    config = module.native.libnnfw_api_pybind.prepare_config
    session.set_prepare_config(config.ENABLE_INTERNAL_OUTPUT_ALLOC)
    for position, value in enumerate(inputs):
        if list((info := session.input_tensorinfo(position)).dims) != list(value.shape):
            info.dims = list(value.shape)
            session.set_input_tensorinfo(position, info)
    session.prepare()
    for position, value in enumerate(inputs):
        session.set_input(position, value)
    session.run()
    return [np.array(session.get_output(position)) for position in range(count)]


_RUN = {"litert": _litert, "tflite-micro": _micro, "onert": _onert}


def _difference(got, wanted, tolerance):
    for found, right in zip(got, wanted, strict=True):
        if (found.dtype, found.shape) != (right.dtype, right.shape):
            return f"wrong: {found.dtype}{found.shape} for {right.dtype}{right.shape}"
        rtol = 1e-3 if right.dtype.kind == "f" else 0
        a, b = found.astype(np.float64), right.astype(np.float64)
        if not np.allclose(a, b, rtol, tolerance, equal_nan=True):
            return f"wrong: by {np.abs(a - b).max():.3g}"
    return ""


def failure(target, data, inputs, outputs, tolerance):
    """How the runtime fails on a model: "refuses: ...", "crashes", "wrong: ...", or "" if not."""
    module = import_module(MODULES[target])
    suffix = ".tflite" if data[4:8] == b"TFL3" else ".circle"
    with tempfile.NamedTemporaryFile(suffix=suffix) as file, tempfile.TemporaryFile() as log:
        file.write(data)
        file.flush()
        reader, writer = os.pipe()
        if not (child := os.fork()):
            try:
                for stream in (1, 2):
                    os.dup2(log.fileno(), stream)
                for number in (signal.SIGALRM, signal.SIGSEGV, signal.SIGABRT, signal.SIGFPE):
                    signal.signal(number, signal.SIG_DFL)
                signal.alarm(SECONDS)
                os.environ["NUM_THREADS"] = "1"
                got = _RUN[target](module, file.name, inputs, len(outputs))
                os.write(writer, _difference(got, outputs, tolerance).encode())
            except Exception as error:
                log.seek(0)
                os.write(writer, b"refuses: " + log.read(400) + str(error).encode()[:400])
            finally:
                os._exit(0)
        os.close(writer)
        with os.fdopen(reader, errors="replace") as pipe:
            text = pipe.read()
        return "crashes" if os.waitpid(child, 0)[1] else " ".join(text.split())
