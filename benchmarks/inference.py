"""Race nnkit against onnxruntime, or for a TFLite file LiteRT, on seeded inputs.

    python benchmarks/inference.py [--shape S]... MODEL...

Each runtime is timed in a process of its own, in turns, so that none pays for another's spinning
threads and a noisy moment hits all alike. The peer gets the better of one thread and all cores.
"""

import argparse
import multiprocessing
import os
import signal
import statistics
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

import nnkit
from nnkit.analysis.samples import random_inputs
from nnkit.support.machine import usable_cores
from nnkit.validation.shapes import chosen_shapes

ROUNDS, SECONDS_PER_ROUND = 9, 0.2


def open_peer(path: Path, threads: int, inputs: list) -> Callable[[], object]:
    if path.suffix == ".onnx":
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 4
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        feed = {x.name: value for x, value in zip(session.get_inputs(), inputs, strict=True)}
        return lambda: session.run(None, feed)
    from ai_edge_litert.interpreter import Interpreter

    net = Interpreter(str(path), num_threads=threads)
    slots = [detail["index"] for detail in net.get_input_details()]
    results = [detail["index"] for detail in net.get_output_details()]
    for slot, value in zip(slots, inputs, strict=True):
        net.resize_tensor_input(slot, value.shape)
    net.allocate_tensors()

    def run() -> object:
        for slot, value in zip(slots, inputs, strict=True):
            net.set_tensor(slot, value)
        net.invoke()
        return [net.get_tensor(index) for index in results]

    return run


def serve(pipe: Connection, path: Path, rival: str | int, inputs: list) -> None:
    """`rival` is a backend of nnkit, or the peer's thread count."""
    session = nnkit.Session(path, rival) if isinstance(rival, str) else None
    run = (lambda: session.run(inputs)) if session else open_peer(path, int(rival), inputs)
    run()
    pipe.send([])
    while pipe.recv():
        run()
        times: list[float] = []
        while sum(times) < SECONDS_PER_ROUND or len(times) < 3:
            start = time.perf_counter()
            run()
            times.append(time.perf_counter() - start)
        pipe.send(times)


def race(path: Path, shapes: list[str]) -> list[float]:
    """Median seconds for cpu, cl and the peer."""
    model, context = nnkit.load(path), multiprocessing.get_context("spawn")
    inputs = [*random_inputs(model, model.inputs, chosen_shapes(model, shapes), 0, False).values()]
    rivals = []
    try:
        for rival in ("cpu", "cl", 1, usable_cores()):
            ours, theirs = context.Pipe()
            process = context.Process(target=serve, args=(theirs, path, rival, inputs))
            process.start()
            theirs.close()
            rivals.append((process, ours, []))
            ours.recv()
            os.kill(process.pid, signal.SIGSTOP)
        for process, pipe, times in rivals * ROUNDS:
            os.kill(process.pid, signal.SIGCONT)
            pipe.send(True)
            times += pipe.recv()
            os.kill(process.pid, signal.SIGSTOP)
    finally:
        for process, _, _ in rivals:
            process.kill()
    cpu, cl, *peer = (statistics.median(times) for _, _, times in rivals)
    return [cpu, cl, min(peer)]


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--shape", action="append", default=[])
    arguments = parser.parse_args()
    print("| Model | Peer | `cpu` | `cl` |\n|---|---|---|---|")
    for path in arguments.models:
        *ours, peer = race(path, arguments.shape)
        cells = " | ".join(f"{seconds * 1e3:.3g} ms ({seconds / peer:.2f}x)" for seconds in ours)
        name = path.parent.name if path.stem == "model" else path.name
        print(f"| {name} | {peer * 1e3:.3g} ms | {cells} |", flush=True)


if __name__ == "__main__":
    main()
