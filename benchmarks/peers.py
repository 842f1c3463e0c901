"""Run a model on onnxruntime or LiteRT. As a program, it is what a user would write around them.

python benchmarks/peers.py MODEL THREADS OUT.npz INPUT.npy...
"""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

Run = Callable[[], list[np.ndarray]]


def peer_name(path: str) -> str:
    with open(path, "rb") as file:  # noqa: PTH123, as pathlib would add to the peer's start-up
        return "LiteRT" if file.read(8)[4:] == b"TFL3" else "onnxruntime"


def open_peer(path: str, threads: int, inputs: list[np.ndarray]) -> Run:
    return (_litert if peer_name(path) == "LiteRT" else _onnxruntime)(path, threads, inputs)


def onnxruntime_session(path: str, threads: int) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def _onnxruntime(path: str, threads: int, inputs: list[np.ndarray]) -> Run:
    session = onnxruntime_session(path, threads)
    feed = {x.name: value for x, value in zip(session.get_inputs(), inputs, strict=True)}
    return lambda: session.run(None, feed)


def _litert(path: str, threads: int, inputs: list[np.ndarray]) -> Run:
    from ai_edge_litert.interpreter import Interpreter

    net = Interpreter(path, num_threads=threads)
    feed = list(zip(net.get_input_details(), inputs, strict=True))
    results = [detail["index"] for detail in net.get_output_details()]
    for detail, value in feed:
        if tuple(detail["shape"]) != value.shape:
            net.resize_tensor_input(detail["index"], value.shape)
    net.allocate_tensors()

    def run() -> list[np.ndarray]:
        for detail, value in feed:
            net.set_tensor(detail["index"], value)
        net.invoke()
        return [net.get_tensor(index) for index in results]

    return run


if __name__ == "__main__":
    model, thread_count, out, *files = sys.argv[1:]
    np.savez(out, *open_peer(model, int(thread_count), [np.load(file) for file in files])())
