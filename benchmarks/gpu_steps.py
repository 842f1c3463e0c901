"""The steps of `gpu.py`, each of which runs in a process of its own, and prints its result as JSON.

    python gpu_steps.py STEP SETTINGS

The step `torch` needs only NumPy and PyTorch, so it may run in another environment.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gpu_networks import NETWORKS, Value

TOLERANCE = 1e-3  # of the largest magnitude among `ref`'s results
WARM_UP, MIN_RUNS = 3, 5


class Settings(NamedTuple):
    network: str
    small: bool
    folder: str
    device: int  # nnkit's index
    device_name: str
    is_cpu: bool
    seconds: float  # of timed calls, or of tuning

    def path(self, name: str) -> Path:
        return Path(self.folder, f"{self.network}-{name}")

    def inputs(self) -> list[np.ndarray]:
        with np.load(self.path("inputs.npz")) as arrays:
            return list(arrays.values())


class OnnxLayers:
    """Writes the nodes that an exporter would."""

    def __init__(self) -> None:
        import onnx

        self._onnx, self.nodes, self.weights = onnx, [], []

    def _op(self, op: str, *inputs: str, **attrs: Any) -> str:
        name = f"{op}{len(self.nodes)}"
        self.nodes.append(self._onnx.helper.make_node(op, inputs, [name], **attrs))
        return name

    def constant(self, array: np.ndarray) -> str:
        self.weights.append(self._onnx.numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def add(self, a: str, b: str) -> str:
        return self._op("Add", a, b)

    def relu(self, x: str) -> str:
        return self._op("Relu", x)

    def gelu(self, x: str) -> str:
        return self._op("Gelu", x)

    def conv(self, x: str, weights: str, bias: str, stride: int, pad: int) -> str:
        return self._op("Conv", x, weights, bias, strides=[stride] * 2, pads=[pad] * 4)

    def max_pool(self, x: str) -> str:
        return self._op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)

    def mean_of_pixels(self, x: str) -> str:
        return self._op("Flatten", self._op("GlobalAveragePool", x))

    def linear(self, x: str, weights: str, bias: str) -> str:
        return self.add(self._op("MatMul", x, self._op("Transpose", weights)), bias)

    def layer_norm(self, x: str, scale: str, bias: str) -> str:
        return self._op("LayerNormalization", x, scale, bias)

    def embed(self, table: str, ids: str) -> str:
        return self._op("Gather", table, ids)

    def attend(self, q: str, k: str, v: str, mask: str, heads: int, size: int) -> str:
        def by_head(x: str, order: list[int]) -> str:
            split = self._op("Reshape", x, self.constant(np.int64([0, 0, heads, size])))
            return self._op("Transpose", split, perm=order)

        scores = self._op("MatMul", by_head(q, [0, 2, 1, 3]), by_head(k, [0, 2, 3, 1]))
        scores = self._op("Mul", scores, self.constant(np.array(size**-0.5, np.float32)))
        y = self._op(
            "MatMul", self._op("Softmax", self.add(scores, mask)), by_head(v, [0, 2, 1, 3])
        )
        y = self._op("Transpose", y, perm=[0, 2, 1, 3])
        return self._op("Reshape", y, self.constant(np.int64([0, 0, -1])))


class TorchLayers:
    """Calls PyTorch eagerly, as its own modules would."""

    def __init__(self, device: str) -> None:
        import torch
        from torch.nn import functional

        self.constant = lambda array: torch.from_numpy(array).to(device)
        self.add, self.relu, self.gelu = torch.add, functional.relu, functional.gelu
        self.conv, self.linear = functional.conv2d, functional.linear
        self.max_pool = partial(functional.max_pool2d, kernel_size=3, stride=2, padding=1)
        self.mean_of_pixels = partial(torch.mean, dim=(2, 3))
        self.embed = lambda table, ids: functional.embedding(ids, table)
        self.layer_norm = lambda x, *affine: functional.layer_norm(x, x.shape[-1:], *affine)
        self._attention = functional.scaled_dot_product_attention

    def attend(self, q: Value, k: Value, v: Value, mask: Value, heads: int, size: int) -> Value:
        by_head = (x.unflatten(-1, (heads, size)).transpose(1, 2) for x in (q, k, v))
        return self._attention(*by_head, mask).transpose(1, 2).flatten(2)


def prepare(settings: Settings) -> dict[str, Any]:
    """Write the model, its inputs, and what `ref` makes of them."""
    import onnx
    from onnx import helper

    import nnkit

    layers = OnnxLayers()
    forward, inputs = NETWORKS[settings.network](layers, settings.small)
    declared = [
        helper.make_tensor_value_info(f"x{n}", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for n, x in enumerate(inputs)
    ]
    output = helper.make_empty_tensor_value_info(forward(*(x.name for x in declared)))
    graph = helper.make_graph(layers.nodes, settings.network, declared, [output], layers.weights)
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
    onnx.save(model, settings.path("model.onnx"))
    np.savez(settings.path("inputs.npz"), *inputs)
    (expected,) = nnkit.Session(nnkit.load(settings.path("model.onnx")), "ref").run(inputs)
    np.save(settings.path("expected.npy"), expected)
    return {}


def _check_and_time(settings: Settings, call: Callable[[], np.ndarray]) -> dict[str, Any]:
    """A wrong result gets no time."""
    expected = np.load(settings.path("expected.npy"))
    errors = [np.abs(call() - expected).max() for _ in range(WARM_UP)]
    error = float(np.max(errors) / np.abs(expected).max())
    if not error <= TOLERANCE:
        return {"failure": f"WRONG: off by {error:.2g} of ref's largest result"}
    times: list[float] = []
    while len(times) < MIN_RUNS or sum(times) < settings.seconds:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return {"ms": statistics.median(times) * 1e3, "error": error}


def _opener(settings: Settings) -> Callable[[], Any]:
    import nnkit

    model = nnkit.load(settings.path("model.onnx"))
    return partial(nnkit.Session, model, "cl", device=settings.device, fallback=False)


def time_nnkit(settings: Settings, tuned: bool) -> dict[str, Any]:
    from nnkit.kernels.opencl.tuned_tiles import on_trial

    with nullcontext() if tuned else on_trial({}):
        session, inputs = _opener(settings)(), settings.inputs()
    return _check_and_time(settings, lambda: session.run(inputs)[0])


def tune(settings: Settings) -> dict[str, Any]:
    import nnkit
    from nnkit.analysis.bench import tuning
    from nnkit.analysis.bench.workload import Workload

    inputs = settings.inputs()
    workload = Workload(nnkit.load(settings.path("model.onnx")).inputs, inputs, inputs)
    tiles = tuning.tune(_opener(settings), workload, settings.device, settings.seconds)
    return {"tiles": [vars(tile) for tile in tiles]}


def _torch_device(settings: Settings) -> tuple[str, str] | None:
    """PyTorch's device for the same hardware and its name, as far as names can tell."""
    import torch

    if settings.is_cpu:
        return "cpu", "the CPU"
    found = {}
    for kind in ("cuda", "xpu"):  # ROCm's devices count as cuda
        if (module := getattr(torch, kind, None)) and module.is_available():
            found |= {
                f"{kind}:{n}": module.get_device_name(n) for n in range(module.device_count())
            }
    if torch.backends.mps.is_available():
        found["mps"] = "Metal"
    return min(found.items(), key=lambda each: each[1] != settings.device_name, default=None)


def time_torch(settings: Settings) -> dict[str, Any]:
    try:
        import torch
    except ImportError:
        return {"skipped": "not installed"}
    if (chosen := _torch_device(settings)) is None:
        return {"skipped": "it finds no GPU"}
    torch.backends.cudnn.benchmark = True  # its own tuning
    torch.backends.cudnn.allow_tf32 = False  # so that both compute in float32
    layers = TorchLayers(chosen[0])
    forward, inputs = NETWORKS[settings.network](layers, settings.small)
    with torch.inference_mode():
        result = _check_and_time(
            settings, lambda: forward(*map(layers.constant, inputs)).cpu().numpy()
        )
    return {**result, "about": f"PyTorch {torch.__version__} on {chosen[1]}"}


STEPS: dict[str, Callable[[Settings], dict[str, Any]]] = {
    "prepare": prepare,
    "untuned": partial(time_nnkit, tuned=False),
    "torch": time_torch,
    "tune": tune,
    "tuned": partial(time_nnkit, tuned=True),
}

if __name__ == "__main__":
    print("\n" + json.dumps(STEPS[sys.argv[1]](Settings(*json.loads(sys.argv[2])))))
