"""Train the example digit classifier, and write it with its sample files.

    pip install '.[example]' && python examples/make_digits.py

The data is "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak (UCI Machine
Learning Repository, CC BY 4.0), as scikit-learn ships it: 1,797 images of 8x8 pixels, labelled by
its authors. The training is plain NumPy.
"""

from pathlib import Path

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from sklearn.datasets import load_digits

Array = NDArray[np.floating]
Weights = dict[str, Array]

FOLDER = Path(__file__).parent
HELD_OUT, EPOCHS, BATCH, RATE = 500, 30, 32, 3e-3
SHAPES = {"conv1": (16, 1, 3, 3), "conv2": (32, 16, 3, 3), "dense": (10, 32 * 4 * 4)}


def windows(x: Array) -> Array:
    return sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))


def convolve(x: Array, filters: Array) -> Array:
    return np.einsum("nchwij,ocij->nohw", windows(x), filters, optimize=True)


def forward(weights: Weights, x: Array) -> tuple[Array, Array, Array, Array]:
    """Each layer's result, ending with the probabilities."""
    first = np.maximum(convolve(x, weights["conv1"]) + weights["conv1.bias"][:, None, None], 0)
    second = np.maximum(convolve(first, weights["conv2"]) + weights["conv2.bias"][:, None, None], 0)
    pooled = second.reshape(-1, 32, 4, 2, 4, 2).max((3, 5))
    scores = pooled.reshape(len(x), -1) @ weights["dense"].T + weights["dense.bias"]
    powers = np.exp(scores - scores.max(1, keepdims=True))
    return first, second, pooled, powers / powers.sum(1, keepdims=True)


def gradients(weights: Weights, x: Array, labels: NDArray[np.integer]) -> Weights:
    """Of the mean cross-entropy."""
    first, second, pooled, probabilities = forward(weights, x)
    error = (probabilities - np.eye(10)[labels]) / len(x)
    found = {"dense": error.T @ pooled.reshape(len(x), -1), "dense.bias": error.sum(0)}
    error = (error @ weights["dense"]).reshape(pooled.shape).repeat(2, 2).repeat(2, 3)
    error *= second == pooled.repeat(2, 2).repeat(2, 3)
    for name, source, result in (("conv2", first, second), ("conv1", x, first)):
        error = error * (result > 0)
        found[name] = np.einsum("nchwij,nohw->ocij", windows(source), error, optimize=True)
        found[f"{name}.bias"] = error.sum((0, 2, 3))
        error = convolve(error, weights[name][..., ::-1, ::-1].swapaxes(0, 1))
    return found


def train(x: Array, labels: NDArray[np.integer], rng: np.random.Generator) -> Weights:
    """Adam, with a learning rate that falls to zero."""
    weights = {n: rng.normal(0, (2 / np.prod(s[1:])) ** 0.5, s) for n, s in SHAPES.items()}
    weights |= {f"{name}.bias": np.zeros(shape[0]) for name, shape in SHAPES.items()}
    means, squares = ({n: np.zeros_like(w) for n, w in weights.items()} for _ in range(2))
    batches = [
        b for _ in range(EPOCHS) for b in np.array_split(rng.permutation(len(x)), len(x) // BATCH)
    ]
    for step, batch in enumerate(batches, 1):
        rate = RATE * (1 - step / len(batches)) * (1 - 0.999**step) ** 0.5 / (1 - 0.9**step)
        for name, gradient in gradients(weights, x[batch], labels[batch]).items():
            means[name] += 0.1 * (gradient - means[name])
            squares[name] += 0.001 * (gradient**2 - squares[name])
            weights[name] -= rate * means[name] / (np.sqrt(squares[name]) + 1e-8)
    return {name: value.astype(np.float32) for name, value in weights.items()}


def as_onnx(weights: Weights) -> onnx.ModelProto:
    node = helper.make_node
    nodes = [
        node("Conv", ["image", "conv1", "conv1.bias"], ["edges"], pads=[1] * 4),
        node("Relu", ["edges"], ["edges.relu"]),
        node("Conv", ["edges.relu", "conv2", "conv2.bias"], ["strokes"], pads=[1] * 4),
        node("Relu", ["strokes"], ["strokes.relu"]),
        node("MaxPool", ["strokes.relu"], ["pooled"], kernel_shape=[2, 2], strides=[2, 2]),
        node("Flatten", ["pooled"], ["features"]),
        node("Gemm", ["features", "dense", "dense.bias"], ["scores"], transB=1),
        node("Softmax", ["scores"], ["probabilities"]),
    ]
    graph = helper.make_graph(
        nodes,
        "digits",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 1, 8, 8])],
        [helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, ["batch", 10])],
        [numpy_helper.from_array(value, name) for name, value in weights.items()],
    )
    opsets = [helper.make_opsetid("", 17)]
    return helper.make_model(
        graph, ir_version=8, opset_imports=opsets, producer_name="make_digits.py"
    )


def main() -> None:
    digits, rng = load_digits(), np.random.default_rng(0)
    order = rng.permutation(len(digits.target))
    images, labels = (digits.images[order, None] / 16).astype(np.float32), digits.target[order]
    weights = train(images[HELD_OUT:], labels[HELD_OUT:], rng)
    images, labels = images[:HELD_OUT], labels[:HELD_OUT]
    probabilities = forward(weights, images)[-1]
    seven = np.flatnonzero(labels == 7)[:1]
    onnx.save(as_onnx(weights), FOLDER / "digits.onnx")
    np.save(FOLDER / "seven.npy", images[seven])
    np.save(FOLDER / "seven_probabilities.npy", probabilities[seven])
    np.savez_compressed(FOLDER / "held_out.npz", image=images)
    np.save(FOLDER / "held_out_labels.npy", labels.astype(np.uint8))
    print(
        f"accuracy on {HELD_OUT} held-out digits: {np.mean(probabilities.argmax(1) == labels):.1%}"
    )


if __name__ == "__main__":
    main()
