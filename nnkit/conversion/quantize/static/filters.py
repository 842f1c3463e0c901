"""One view of the constant weights of convolutions and fully connected layers."""

import math
from dataclasses import dataclass, replace

import numpy as np

from nnkit.conversion.quantize.layers import is_real
from nnkit.graph.dtypes import FLOAT32, Array
from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor
from nnkit.ops.nn.conv import group_count

_OPERATORS = ("Conv", "ConvTranspose", "circle.FullyConnected")


@dataclass(frozen=True)
class Filters:
    """A float layer whose weights and bias are constants."""

    node: Node

    @classmethod
    def of(cls, node: Node) -> "Filters | None":
        if node.op not in _OPERATORS or not is_real(node.outputs[0]):
            return None
        (x, weights), bias = node.operands[:2], node.input(2)
        if x.constant or x.shape is None or not weights.constant or not weights.size:
            return None
        if node.op == "ConvTranspose" and node.attrs["group"] != 1:
            return None
        filters = cls(node)
        if node.op == "Conv" and not (node.attrs["group"] or filters._has_fixed_channels):
            return None
        if bias and not (bias.constant and bias.size == filters.output_channels):
            return None
        return filters

    @property
    def weights(self) -> Tensor:
        return self.node.operands[1]

    @property
    def weights_axis(self) -> int:
        """The axis of the weights that runs over the output channels."""
        return 1 if self.node.op == "ConvTranspose" else 0

    @property
    def groups(self) -> int:
        if self.node.op != "Conv":
            return 1
        attrs = self.node.attrs
        return int(attrs["group"] or group_count(self.node.operands[0], self.weights, attrs))

    @property
    def output_channels(self) -> int:
        return self.weights.sizes[self.weights_axis]

    @property
    def input_channels(self) -> int:
        return self.weights.sizes[1 - self.weights_axis] * self.groups

    @property
    def input_axis(self) -> int:
        """The axis of the channels in the layer's input, and in its output."""
        return -1 if self.node.attrs.get("channels_last", True) else 1

    @property
    def _has_fixed_channels(self) -> bool:
        return isinstance(self.node.operands[0].dims[self.input_axis], int)

    @property
    def has_channel_axis(self) -> bool:
        """False for a fully connected layer that flattens its input."""
        dims = self.node.operands[0].dims
        return bool(dims) and dims[self.input_axis] == self.input_channels

    @property
    def reads_only_its_input(self) -> bool:
        """Whether every tap of every output falls on the input, and none on padding."""
        attrs = self.node.attrs
        if self.node.op != "Conv":
            return self.node.op != "ConvTranspose"
        is_same = attrs["auto_pad"].startswith("SAME") and self.grouped.shape[-1] > 1
        return not is_same and not any(attrs["pads"] or ())

    @property
    def bias(self) -> Array:
        bias = self.node.input(2)
        return bias.data.ravel() if bias else np.zeros(self.output_channels, FLOAT32)

    @property
    def grouped(self) -> Array:
        """The weights as [groups, outputs of a group, inputs of a group, taps]."""
        return self.group(self.weights.data)

    def group(self, weights: Array) -> Array:
        """An array of the weights' shape, in the shape of `grouped`."""
        weights = np.moveaxis(weights, self.weights_axis, 0)
        return weights.reshape(self.groups, -1, weights.shape[1], math.prod(weights.shape[2:]))

    def ungroup(self, grouped: Array) -> Array:
        """The reverse of `group`."""
        shape = np.moveaxis(self.weights.data, self.weights_axis, 0).shape
        return np.moveaxis(grouped.reshape(shape), 0, self.weights_axis)

    def response(self, levels: Array, grouped: Array | None = None) -> Array:
        """Each output channel's mean, less its bias, for an input that is constant by channel."""
        grouped = self.grouped if grouped is None else grouped
        sums = grouped.sum(3) @ levels.reshape(self.groups, -1, 1)
        if self.node.op == "ConvTranspose":  # an output meets only some of the taps
            sums = sums / math.prod(self.node.attrs["strides"] or ())
        return np.asarray(sums.ravel())

    def scaled(self, inputs: Array, outputs: Array) -> "Filters":
        """The layer that multiplies its input's and its output's channels by these factors."""
        factors = outputs.reshape(self.groups, -1, 1) * inputs.reshape(self.groups, 1, -1)
        weights = self.ungroup(self.grouped * factors.astype(FLOAT32)[..., None])
        scaled = self._with_operand(1, weights)
        return scaled.with_bias(self.bias * outputs) if self.node.input(2) else scaled

    def with_bias(self, bias: Array) -> "Filters":
        return self._with_operand(2, bias)

    def _with_operand(self, position: int, values: Array) -> "Filters":
        inputs = [self.node.input(n) for n in range(max(len(self.node.inputs), position + 1))]
        old = inputs[position]
        inputs[position] = Tensor.of(
            np.ascontiguousarray(values, FLOAT32), name=old.name if old else ""
        )
        return Filters(replace(self.node, inputs=inputs))
