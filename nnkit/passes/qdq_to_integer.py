"""Compute ONNX's QDQ layers in integers.

A Conv, MatMul or Gemm of dequantised 8-bit data and dequantised, stored 8-bit weights sums exact
integer products, adds an int32 bias, and multiplies once. Where a QuantizeLinear follows, that is
the arithmetic of QLinearConv. Data that is only moved between the two keeps its integers.

This works on an imported graph, before sizes are fixed, so that `ref` computes the same numbers.
"""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from nnkit.graph.dtypes import FLOAT32, INT8, INT32, UINT8, Array, DType, integer_range
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor, Unknown
from nnkit.ops.core.checks import first_operands
from nnkit.ops.core.registry import Trait
from nnkit.ops.core.traits import has_trait, selected_operands
from nnkit.ops.math.elementwise import clamp_bounds
from nnkit.ops.nn.conv import CONV_ATTRS
from nnkit.ops.quant.integer_matmul_conv import LARGEST_FACTOR
from nnkit.ops.quant.qdq import requantize
from nnkit.ops.tensor.shape import permutation
from nnkit.passes.rewrite import Editor
from nnkit.support.errors import RuleError

MAX_MOVES = 8  # between a DequantizeLinear and the node that takes its integers
_SCALES = 1e-15, 1e15  # between these, products of two scales and some steps stay normal floats


class _StaysFloat(Exception):
    """The node cannot be computed in integers, and is left as it is."""


def qdq_to_integer(graph: Graph) -> Graph:
    if not any(node.op == "DequantizeLinear" for node in graph.walk()):
        return graph

    def within(node: Node) -> Node:
        inner = {name: qdq_to_integer(g) for name, g in node.attrs.items() if isinstance(g, Graph)}
        return replace(node, attrs={**node.attrs, **inner}, origin=node.source) if inner else node

    return _QdqEditor(replace(graph, nodes=[within(node) for node in graph.nodes])).edited()


@dataclass(frozen=True)
class _TensorParams:
    """The real numbers that a tensor's integers stand for, with one scale for all."""

    dtype: DType
    scale: float
    zero: int

    @property
    def operands(self) -> tuple[Tensor, Tensor]:
        return Tensor.of(self.scale, FLOAT32), Tensor.of(self.zero, self.dtype)

    def step_of(self, real: float) -> float:
        with np.errstate(over="ignore"):
            return float(np.rint(np.float32(real) / np.float32(self.scale))) + self.zero


@dataclass(frozen=True)
class _QuantizedWeights:
    """Stored integers, with one scale and zero point, or vectors of them along `axis`."""

    codes: Tensor
    scales: Array
    zeros: Array
    axis: int


@dataclass(frozen=True)
class _Accumulators:
    """A layer's result as sums * unit + bias."""

    sums: Tensor
    unit: Tensor
    bias: Tensor | None


def _scales(node: Node) -> Array:
    scales = node.operands[1].data
    types = [scales.dtype, node.attrs.get("precision")]
    if node.op == "DequantizeLinear":
        types.append(node.attrs["output_dtype"])
    if any(dtype is not None and dtype != FLOAT32 for dtype in types) or scales.ndim > 1:
        raise _StaysFloat
    if node.attrs["block_size"] or not ((scales > _SCALES[0]) & (scales < _SCALES[1])).all():
        raise _StaysFloat
    return scales.ravel()


class _QdqEditor(Editor):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.original = dict(self.made_by)
        self.layers: dict[Tensor, _Accumulators] = {}
        self.moved: dict[Tensor, tuple[Tensor, _TensorParams]] = {}

    def place(self, node: Node) -> list[Tensor]:
        """A declared shape may be wrong, so none is passed on."""
        results = super().place(node)
        for y in results:
            y.shape = y.shape if y.constant else None
        return results

    def stand_in(self, result: Tensor, old: Tensor) -> Node:
        return Node("Identity", [result], [old], origin=self.origin)

    def rule(self, node: Node) -> Tensor | None:
        with suppress(_StaysFloat, Unknown, RuleError):  # a fault is reported when the node runs
            if node.op in ("Conv", "MatMul", "Gemm"):
                return self._layer(node)
            if node.op == "QuantizeLinear":
                return self._quantized(node)
        return None

    def _producer(self, x: Tensor, *ops: str) -> Node:
        if x not in self.original or self.original[x].op not in ops:
            raise _StaysFloat
        return self.original[x]

    def _params(self, node: Node) -> _TensorParams:
        """Of a QuantizeLinear's result, or a DequantizeLinear's operand."""
        (x, _, zero), scales = first_operands(node.inputs, 3), _scales(node)
        if zero is not None:
            dtype = zero.type
        elif node.op == "QuantizeLinear":
            dtype = UINT8 if node.attrs["output_dtype"] is None else node.attrs["output_dtype"]
        else:
            dtype = (
                self._params(self._producer(x, "QuantizeLinear")).dtype
                if x.dtype is None
                else x.type
            )
        if dtype not in (INT8, UINT8) or scales.size != 1 or (zero and zero.size != 1):
            raise _StaysFloat
        return _TensorParams(dtype, float(scales[0]), zero.ints()[0] if zero else 0)

    def _integers(self, real: Tensor, depth: int = 0) -> tuple[Tensor, _TensorParams]:
        """The integers of data that was dequantised, and has at most been moved since."""
        if real in self.moved:
            return self.moved[real]
        node = self.original.get(real)
        if node and node.op == "DequantizeLinear":
            return node.operands[0], self._params(node)
        # A reduction of no elements gives an infinity, which no integer stands for.
        if node is None or depth >= MAX_MOVES or has_trait(node, Trait.REDUCES):
            raise _StaysFloat
        if not (data := selected_operands(node)):
            raise _StaysFloat
        stored, all_params = zip(*(self._integers(x, depth + 1) for x in data), strict=True)
        if len(set(all_params)) > 1:
            raise _StaysFloat
        results = [Tensor("", all_params[0].dtype) for _ in node.outputs]
        inputs = [*stored, *node.inputs[len(data) :]]
        self.append(Node(node.op, inputs, results, node.attrs, origin=node.source))
        self.moved.update(
            {y: (new, all_params[0]) for y, new in zip(node.outputs, results, strict=True)}
        )
        return self.moved[real]

    def _weights(self, real: Tensor) -> _QuantizedWeights:
        node = self._producer(real, "DequantizeLinear", "Transpose")
        if node.op == "Transpose":
            found = self._weights(node.operands[0])
            order = list(permutation(found.codes.rank, node.input(1)))
            codes = self.transpose(found.codes, order)
            return replace(found, codes=codes, axis=order.index(found.axis))
        (codes, _, zeros), scales = first_operands(node.inputs, 3), _scales(node)
        if codes.constant is None:  # training leaves float weights, and quantises them in the graph
            source = self._producer(codes, "QuantizeLinear")
            if any(x.constant is None for x in source.operands):
                raise _StaysFloat
            codes = self.op(source.op, *source.inputs, **source.attrs)
        axis = node.attrs["axis"] % max(codes.rank, 1)
        zeros = zeros.data.ravel() if zeros else np.zeros(scales.size, codes.type)
        if not codes.size or scales.size not in (1, *codes.sizes[axis : axis + 1]):
            raise _StaysFloat
        if zeros.size != scales.size or zeros.dtype != codes.type:
            raise _StaysFloat
        return _QuantizedWeights(codes, scales, zeros, axis)

    def _layer(self, node: Node) -> Tensor:
        real, real_weights, bias = first_operands(node.inputs, 3)
        weights, attrs = self._weights(real_weights), node.attrs
        codes, is_conv = weights.codes, node.op == "Conv"
        units_axis = 0 if is_conv or attrs.get("transB") else 1
        if codes.type not in (INT8, UINT8) or (codes.rank < 3 if is_conv else codes.rank != 2):
            raise _StaysFloat
        if weights.scales.size > 1 and weights.axis != units_axis:
            raise _StaysFloat
        if (
            attrs.get("transA")
            or attrs.get("alpha", 1) != 1
            or (bias and attrs.get("beta", 1) != 1)
        ):
            raise _StaysFloat
        units = codes.sizes[units_axis]
        room = 2**31 - codes.size // units * LARGEST_FACTOR**2  # what the sums leave for a bias
        if room <= 0:
            raise _StaysFloat

        x, params = self._integers(real)
        by_unit = [-1] + [1] * (codes.rank - 2 if is_conv and not attrs["channels_last"] else 0)
        unit = np.float32(params.scale) * weights.scales
        zeros = params.operands[1], Tensor.of(weights.zeros if unit.size > 1 else weights.zeros[0])
        if is_conv:
            sums = self.op(
                "ConvInteger", x, codes, *zeros, **{name: attrs[name] for name in CONV_ATTRS}
            )
        else:
            right = codes if units_axis else self.transpose(codes, [1, 0])
            sums = self.op("MatMulInteger", x, right, *zeros)
        if bias and (stored := self._integer_bias(bias, unit, units, room)) is not None:
            sums, bias = self.op("Add", sums, Tensor.of(stored.reshape(by_unit))), None
        bias = self.reshape(bias, by_unit) if bias and is_conv else bias
        found = _Accumulators(sums, Tensor.of(unit.reshape(by_unit)), bias)
        self.layers[node.outputs[0]] = found
        y = self.op("RoundedMul", self.cast(sums, FLOAT32), found.unit)
        return self.op("Add", y, bias) if bias else y

    def _integer_bias(self, bias: Tensor, unit: Array, units: int, room: int) -> Array | None:
        """The bias, if it is stored in the unit of the sums."""
        with suppress(_StaysFloat, Unknown):
            found = self._weights(bias)
            if found.codes.type != INT32 or found.codes.sizes != (units,) or found.zeros.any():
                return None
            fits = max(map(abs, found.codes.ints())) < room
            if fits and np.allclose(found.scales, unit, rtol=1e-6, atol=0):
                return found.codes.data
        return None

    def _quantized(self, node: Node) -> Tensor:
        real, params = node.operands[0], self._params(node)
        while real not in self.layers and self._changes_nothing(real, params):
            real = self.made_by[real].operands[0]
        if found := self.layers.get(real):
            if found.bias is not None:
                raise _StaysFloat
            self.origin = self.made_by[real].source
            return requantize(self, found.sums, found.unit, *params.operands)
        stored, own = self._integers(real)
        if own != params:
            raise _StaysFloat
        return stored

    def _changes_nothing(self, real: Tensor, params: _TensorParams) -> bool:
        """Whether it is the result of a clamp that cuts off no more than the type's range."""
        if not has_trait(self.made_by.get(real), Trait.CLAMPS):
            return False
        (low, high), (first, last) = clamp_bounds(self.made_by[real]), integer_range(params.dtype)
        return params.step_of(low) <= first and params.step_of(high) >= last
