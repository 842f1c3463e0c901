"""ResNet-50 and BERT-base with made-up weights, for `gpu.py`. It needs only NumPy.

Each is written once, against `Layers`. One kind of those writes ONNX, and another calls PyTorch.
"""

import math
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

Value = Any  # a tensor, as the `Layers` have them
Forward = Callable[..., Value]
Network = tuple[Forward, list[np.ndarray]]  # with its inputs


class Layers(Protocol):
    def constant(self, array: np.ndarray) -> Value: ...
    def add(self, a: Value, b: Value) -> Value: ...
    def relu(self, x: Value) -> Value: ...
    def gelu(self, x: Value) -> Value: ...
    def conv(self, x: Value, weights: Value, bias: Value, stride: int, pad: int) -> Value: ...
    def max_pool(self, x: Value) -> Value: ...  # 3x3, with a stride of 2
    def mean_of_pixels(self, x: Value) -> Value: ...
    def linear(self, x: Value, weights: Value, bias: Value) -> Value: ...  # as [outputs, inputs]
    def layer_norm(self, x: Value, scale: Value, bias: Value) -> Value: ...
    def embed(self, table: Value, ids: Value) -> Value: ...
    def attend(self, q: Value, k: Value, v: Value, mask: Value, heads: int, size: int) -> Value: ...


class _Maker:
    """Makes layers with weights that are the same in every process, and that keep values near 1."""

    def __init__(self, layers: Layers) -> None:
        self.layers, self._random = (
            layers,
            np.random.RandomState(0),
        )  # no release changes its stream

    def values(self, *shape: int, spread: float = 1, mean: float = 0) -> np.ndarray:
        uniform = self._random.uniform(-math.sqrt(3), math.sqrt(3), shape)
        return (mean + spread * uniform).astype(np.float32)

    def weights(self, *shape: int, spread: float = 1, mean: float = 0) -> Value:
        return self.layers.constant(self.values(*shape, spread=spread, mean=mean))

    def conv(
        self, inputs: int, outputs: int, side: int, stride: int = 1, gain: float = 1.4
    ) -> Forward:
        weights = self.weights(outputs, inputs, side, side, spread=gain / math.sqrt(inputs) / side)
        bias = self.weights(outputs, spread=0.1)
        return lambda x: self.layers.conv(x, weights, bias, stride, side // 2)

    def linear(self, inputs: int, outputs: int) -> Forward:
        weights = self.weights(outputs, inputs, spread=inputs**-0.5)
        bias = self.weights(outputs, spread=0.1)
        return lambda x: self.layers.linear(x, weights, bias)

    def norm(self, width: int) -> Forward:
        scale, bias = self.weights(width, spread=0.1, mean=1), self.weights(width, spread=0.1)
        return lambda x: self.layers.layer_norm(x, scale, bias)

    def bottleneck(self, inputs: int, width: int, stride: int) -> Forward:
        add, relu, outputs = self.layers.add, self.layers.relu, 4 * width
        narrow, middle = self.conv(inputs, width, 1), self.conv(width, width, 3, stride)
        widen = self.conv(width, outputs, 1, gain=0.4)
        shortcut = self.conv(inputs, outputs, 1, stride, 1) if inputs != outputs else lambda x: x
        return lambda x: relu(add(widen(relu(middle(relu(narrow(x))))), shortcut(x)))

    def encoder(self, heads: int, size: int) -> Forward:
        layers, width = self.layers, heads * size
        query, key, value, output = (self.linear(width, width) for _ in range(4))
        widen, narrow = self.linear(width, 4 * width), self.linear(4 * width, width)
        first_norm, second_norm = self.norm(width), self.norm(width)

        def forward(x: Value, mask: Value) -> Value:
            attended = layers.attend(query(x), key(x), value(x), mask, heads, size)
            x = first_norm(layers.add(output(attended), x))
            return second_norm(layers.add(narrow(layers.gelu(widen(x))), x))

        return forward


def resnet50(layers: Layers, small: bool) -> Network:
    """At 224x224, with batch normalisation folded into the convolutions."""
    side, width, depths = (32, 4, (2,)) if small else (224, 64, (3, 4, 6, 3))
    make, blocks, channels = _Maker(layers), [], width
    stem = make.conv(3, width, 7, stride=2)
    for stage, depth in enumerate(depths):
        for number in range(depth):
            blocks.append(
                make.bottleneck(channels, width << stage, 2 if stage and not number else 1)
            )
            channels = 4 * width << stage
    classify = make.linear(channels, 1000)

    def forward(image: Value) -> Value:
        x = layers.max_pool(layers.relu(stem(image)))
        for block in blocks:
            x = block(x)
        return classify(layers.mean_of_pixels(x))

    return forward, [make.values(1, 3, side, side)]


def bert(layers: Layers, small: bool) -> Network:
    """The encoder on 128 tokens, of which the last eighth are padding."""
    tokens, words, heads, size, depth = (16, 99, 2, 8, 1) if small else (128, 30522, 12, 64, 12)
    make, width = _Maker(layers), heads * size
    table, places, norm = make.weights(words, width), make.weights(tokens, width), make.norm(width)
    encoders = [make.encoder(heads, size) for _ in range(depth)]

    def forward(ids: Value, mask: Value) -> Value:
        x = norm(layers.add(layers.embed(table, ids), places))
        for encoder in encoders:
            x = encoder(x, mask)
        return x

    mask = np.zeros((1, 1, 1, tokens), np.float32)
    mask[..., -tokens // 8 :] = -1e4
    return forward, [np.arange(tokens, dtype=np.int64)[None] * 7919 % words, mask]


NETWORKS = {"resnet50": resnet50, "bert": bert}
