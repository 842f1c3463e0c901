"""Work out each tensor's scale from the types of the layers around it."""

from collections.abc import Mapping
from functools import cache

import numpy as np

from nnkit.conversion.quantize.int8_rules import fixed_params
from nnkit.conversion.quantize.layers import Choice, Layer, is_real
from nnkit.conversion.quantize.static.network import Network, keeps_scale
from nnkit.conversion.quantize.static.ranges import Range
from nnkit.conversion.quantize.static.scales import covering
from nnkit.graph.dtypes import INT8, INT16, UINT8, DType
from nnkit.graph.model import Node
from nnkit.graph.quantization import QuantParams
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.registry import Trait
from nnkit.ops.core.traits import has_trait

WIDE = "int16x8"
ACTIVATION_TYPES = {"int8": INT8, "uint8": UINT8, WIDE: INT16}
# One bit for what calibration has not seen. The largest value falls exactly on a step, and not
# between two, so that a mask's 1 stays 1.
HEADROOM_OF_INT16 = (2**15 - 1) / 2**14


class Scales:
    """The parameters that calibration gives each tensor in each type.

    ranges    What 8 bits should cover.
    extremes  All that was seen, which 16 bits cover with room to spare.
    """

    def __init__(self, ranges: Mapping[Tensor, Range], extremes: Mapping[Tensor, Range]) -> None:
        self.ranges, self.extremes = ranges, extremes
        self.of = cache(self._of)

    def _of(self, x: Tensor, dtype: DType, symmetric: bool = False) -> QuantParams:
        if x.constant is not None:
            return covering(*constant_range(x), dtype, symmetric)
        if dtype == INT16:
            low, high = self.extremes[x]
            return covering(HEADROOM_OF_INT16 * low, HEADROOM_OF_INT16 * high, dtype)
        return covering(*self.ranges[x], dtype)


def constant_range(x: Tensor) -> Range:
    return float(np.min(x.data, initial=0)), float(np.max(x.data, initial=0))


class Assignment:
    """The scales for one choice of types.

    stored    Each tensor that exists as integers, with its parameters.
    reads     For each integer layer, the parameters in which it reads its `data`.
    external  With an `io_type`, the parameters of the model's inputs and outputs.
    """

    def __init__(
        self, network: Network, scales: Scales, choice: Choice, io_type: DType | None
    ) -> None:
        self._network, self._scales = network, scales
        self._types = {layer: ACTIVATION_TYPES.get(dtype) for layer, dtype in choice.items()}
        self.stored: dict[Tensor, QuantParams] = {}
        self.reads: dict[Layer, list[QuantParams]] = {}
        self.external: dict[Tensor, QuantParams] = {}
        for x in filter(is_real, network.graph.inputs):
            self._enter(x, io_type)
        for node in network.graph.nodes:
            self._visit(node)
        if io_type is not None:
            for y in filter(is_real, network.graph.outputs):
                self.external[y] = self._converted(y, io_type)

    def _enter(self, x: Tensor, io_type: DType | None) -> None:
        """An input that all its readers want in one type is quantised before any move."""
        layers = self._network.reading_layers(x)
        readers = self._network.final_readers(x)
        types = {self._types[layer] for layer in layers}
        is_unanimous = len(types) == 1 and all(node in self._network.layer_of for node in readers)
        dtype = types.pop() if is_unanimous else None
        if io_type is not None:
            self.stored[x] = self.external[x] = self._calibrated(x, io_type)
        if dtype is not None and x in self._scales.ranges:
            self.stored[x] = self._converted(x, dtype)

    def _visit(self, node: Node) -> None:
        if node in self._network.moves and (params := self.stored.get(node.operands[0])):
            self.stored |= dict.fromkeys(node.outputs, params)
        layer = self._network.layer_of.get(node)
        if layer is None or node is not layer.head or (dtype := self._types[layer]) is None:
            return
        is_symmetric = has_trait(node, Trait.MATMUL) and dtype == INT8
        self.reads[layer] = [
            self._scales.of(x, dtype, is_symmetric) if x.constant else self._converted(x, dtype)
            for x in layer.data
        ]
        own = self._calibrated(layer.output, dtype)
        kept = self.reads[layer][0] if keeps_scale(node) else None
        self.stored[layer.output] = kept or fixed_params(node, own) or own

    def _converted(self, x: Tensor, dtype: DType) -> QuantParams:
        """The tensor's parameters in a type. Between int8 and uint8 only the zero point changes."""
        stored = self.stored.get(x)
        if stored is None or stored.dtype.itemsize != dtype.itemsize:
            return self._calibrated(x, dtype)
        return stored.signed() if dtype == INT8 else stored.unsigned() if dtype == UINT8 else stored

    def _calibrated(self, x: Tensor, dtype: DType) -> QuantParams:
        """A part of a Concat takes the scale of the whole, and so is rounded only once."""
        while (join := self._network.sole_join(x)) and self._is_in(join, dtype):
            x = join.output
        return self._scales.of(x, dtype)

    def _is_in(self, layer: Layer, dtype: DType) -> bool:
        own = self._types[layer]
        return own is not None and own == dtype

    def roundings(self) -> dict[Tensor, QuantParams]:
        """The coarsest parameters that each tensor is newly rounded to, for any of its readers."""
        graph, found = self._network.graph, dict[Tensor, QuantParams]()

        def add(x: Tensor, params: QuantParams) -> None:
            if x not in found or params.quant.scale > found[x].quant.scale:
                found[x] = params

        def read(x: Tensor, params: QuantParams) -> None:
            if x not in self.stored or params.quant.scale > self.stored[x].quant.scale:
                add(x, params)

        for x in graph.inputs:
            for params in filter(None, (self.stored.get(x), self.external.get(x))):
                add(x, params)
        for layer, reads in self.reads.items():
            for x, params in zip(layer.data, reads, strict=True):
                if x.constant is None or is_rounded_constant(x, layer):
                    read(x, params)
            add(layer.output, self.stored[layer.output])
        for y, params in self.external.items():
            read(y, params)
        return found


def is_rounded_constant(x: Tensor, layer: Layer) -> bool:
    """One number is exact at its own scale, and a table's rounding shows in the rows picked."""
    return x.constant is not None and x.size > 1 and not has_trait(layer.head, Trait.SELECTS)
