"""Drive each runtime as its own users do. This code runs in the child process.

An adapter's constructor opens a model's file, which may be gone after that.
"""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nnkit.support.text import listing

ARENA_BYTES = 1 << 30  # only the pages that a model uses are ever touched


class FixedSizes(Exception):
    """The runtime cannot give an input other sizes than the file stores."""


class SignatureCall(NamedTuple):
    """A signature's key, and its names for its graph's inputs and outputs."""

    key: str
    inputs: list[str]
    outputs: list[str]


class Adapter:
    module: str  # what to import, which is no part of a model's loading time

    def __init__(self, api: Any, path: str, threads: int) -> None:
        raise NotImplementedError

    def run(self, inputs: list[Any]) -> list[Any]:
        """Run the first graph. Inputs and outputs are in its order."""
        raise NotImplementedError

    def run_signature(self, signature: SignatureCall, inputs: list[Any]) -> list[Any]:
        raise NotImplementedError


class Onnxruntime(Adapter):
    """On its CPU provider, with the default optimisations."""

    module = "onnxruntime"

    def __init__(self, api: Any, path: str, threads: int) -> None:
        options = api.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4  # its errors come as exceptions too
        self._session = api.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        self._names = [x.name for x in self._session.get_inputs()]

    def run(self, inputs: list[Any]) -> list[Any]:
        return list(self._session.run(None, dict(zip(self._names, inputs, strict=True))))


class LiteRT(Adapter):
    """With its default kernels, which are XNNPACK's wherever that has them."""

    module = "ai_edge_litert.interpreter"

    def __init__(self, api: Any, path: str, threads: int) -> None:
        self._interpreter = api.Interpreter(path, num_threads=threads)
        self._inputs = [x["index"] for x in self._interpreter.get_input_details()]
        self._outputs = [y["index"] for y in self._interpreter.get_output_details()]
        self._shapes: list[tuple[int, ...]] | None = None  # that memory is allocated for
        self._runners: dict[str, Any] = {}

    def run(self, inputs: list[Any]) -> list[Any]:
        interpreter = self._interpreter
        self._runners.clear()  # the interpreter refuses to run while one of them exists
        if (shapes := [x.shape for x in inputs]) != self._shapes:
            for details, shape in zip(interpreter.get_input_details(), shapes, strict=True):
                if tuple(details["shape"]) != shape:
                    interpreter.resize_tensor_input(details["index"], shape)
            interpreter.allocate_tensors()
            self._shapes = shapes
        for index, x in zip(self._inputs, inputs, strict=True):
            interpreter.set_tensor(index, x)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in self._outputs]

    def run_signature(self, signature: SignatureCall, inputs: list[Any]) -> list[Any]:
        if signature.key not in self._runners:
            self._runners[signature.key] = self._interpreter.get_signature_runner(signature.key)
        found = self._runners[signature.key](**dict(zip(signature.inputs, inputs, strict=True)))
        return [found[name] for name in signature.outputs]


class Onert(Adapter):
    """On its cpu backend. This uses the native session, as the wrapper around it fails on uint8."""

    module = "onert.native.libnnfw_api_pybind"
    _TYPES = ("float32", "int32", "int64", "int16", "int8", "uint8", "bool")

    def __init__(self, api: Any, path: str, threads: int) -> None:
        os.environ["NUM_THREADS"] = str(threads)
        self._session = api.infer.nnfw_session(path, "cpu")
        self._session.set_prepare_config(api.prepare_config.ENABLE_INTERNAL_OUTPUT_ALLOC)
        self._shapes: list[tuple[int, ...]] | None = None
        self._outputs = range(self._session.output_size())

    def run(self, inputs: list[Any]) -> list[Any]:
        session = self._session
        if (shapes := [x.shape for x in inputs]) != self._shapes:
            for position, x in enumerate(inputs):
                self._resize(position, x)
            if self._shapes is None:
                session.prepare()
            self._shapes = shapes
        for position, x in enumerate(inputs):
            session.set_input(position, x)
        session.run()
        return [np.array(session.get_output(position)) for position in self._outputs]

    def _resize(self, position: int, x: Any) -> None:
        if x.dtype.name not in self._TYPES:  # it would silently be cast to float32
            raise TypeError(f"its Python package takes no input of type {x.dtype.name}")
        info = self._session.input_tensorinfo(position)
        if x.ndim and tuple(info.dims) != x.shape:
            info.rank, info.dims = x.ndim, list(x.shape)
            self._session.set_input_tensorinfo(position, info)


class TfliteMicro(Adapter):
    """With its reference kernels, and an arena that is never too small."""

    module = "tflite_micro.python.tflite_micro.runtime"

    def __init__(self, api: Any, path: str, threads: int) -> None:
        graph = api.convert_bytearray_to_object(data := Path(path).read_bytes()).subgraphs[0]
        inputs = [graph.tensors[index] for index in _listed(graph.inputs)]
        self._shapes = [tuple(_listed(x.shape)) for x in inputs]
        self._outputs = range(len(_listed(graph.outputs)))
        self._interpreter = api.Interpreter.from_bytes(data, arena_size=ARENA_BYTES)

    def run(self, inputs: list[Any]) -> list[Any]:
        for position, (x, shape) in enumerate(zip(inputs, self._shapes, strict=True)):
            if x.shape != shape:
                sizes = f"{listing(shape)} in the file, and was given {listing(x.shape)}"
                raise FixedSizes(f"input {position} is {sizes}")
            self._interpreter.set_input(x, position)
        self._interpreter.invoke()
        return [np.array(self._interpreter.get_output(position)) for position in self._outputs]


def _listed(vector: Any) -> list[int]:
    return [] if vector is None else [int(number) for number in vector]


ADAPTERS: dict[str, type[Adapter]] = {
    "onnxruntime": Onnxruntime,
    "litert": LiteRT,
    "onert": Onert,
    "tflite-micro": TfliteMicro,
}
