"""Compute ONNX's QDQ layers in integers.

A Conv, MatMul or Gemm of dequantised 8-bit data and dequantised, stored 8-bit weights sums exact
integer products, adds an int32 bias, and multiplies once. Where a QuantizeLinear follows, that is
the arithmetic of QLinearConv. Data that is only moved between the two keeps its integers.

This works on a lowered graph, whose sizes are open, so that `ref` can compute the same numbers.
"""

import math
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from nnkit.graph.dtypes import FLOAT32, INT8, INT32, UINT8, Array, DType, integer_range
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor, Unknown
from nnkit.ops.nn.attention import filled
from nnkit.ops.quant.integer_matmul_conv import LARGEST_FACTOR
from nnkit.ops.quant.qdq import requantize
from nnkit.ops.tensor.shape import RESHAPES, permutation
from nnkit.passes.patterns import NoMatch
from nnkit.passes.rewrite import Editor
from nnkit.support.errors import RuleError

_LAYERS = ("Conv", "MatMul", "Gemm")
_MOVES = {*RESHAPES, "Identity", "Transpose", "Slice", "Split", "Gather", "Expand", "Tile"}
_MOVES |= {"Concat", "DepthToSpace", "SpaceToDepth", "MaxPool"}
_SCALES = 1e-15, 1e15  # between these, products of two scales and some steps stay normal floats


def qdq_to_integer(graph: Graph) -> Graph:
    if not any(node.op == "DequantizeLinear" for node in graph.walk()):
        return graph

    def within(node: Node) -> Node:
        inner = {name: qdq_to_integer(g) for name, g in node.attrs.items() if isinstance(g, Graph)}
        return replace(node, attrs={**node.attrs, **inner}, origin=node.source) if inner else node

    return _QdqEditor(replace(graph, nodes=[within(node) for node in graph.nodes])).edited()


@dataclass(frozen=True)
class _TensorParams:
    """The real numbers that the bytes of a whole tensor stand for."""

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
class _Sums:
    """A layer's result as sums * unit + bias."""

    sums: Tensor
    unit: Tensor
    bias: Tensor | None


def _scales(node: Node) -> Array:
    scales = node.operands[1].data
    types = [scales.dtype, node.attrs.get("precision")]
    types += [node.attrs["output_dtype"]] * (node.op == "DequantizeLinear")
    if any(dtype is not None and dtype != FLOAT32 for dtype in types) or scales.ndim > 1:
        raise NoMatch
    if node.attrs["block_size"] or not ((scales > _SCALES[0]) & (scales < _SCALES[1])).all():
        raise NoMatch
    return scales.ravel()


class _QdqEditor(Editor):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.original = dict(self.made_by)
        self.layers: dict[Tensor, _Sums] = {}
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
        with suppress(NoMatch, Unknown, RuleError):  # a fault is reported when the node runs
            if node.op in _LAYERS:
                return self._layer(node)
            if node.op == "QuantizeLinear":
                return self._quantized(node)
        return None

    def _maker(self, x: Tensor, *ops: str) -> Node:
        if x not in self.original or self.original[x].op not in ops:
            raise NoMatch
        return self.original[x]

    def _params(self, node: Node) -> _TensorParams:
        """Of a QuantizeLinear's result, or a DequantizeLinear's operand."""
        (x, _, zero), scales = filled(node.inputs, 3), _scales(node)
        if zero is not None:
            dtype = zero.type
        elif node.op == "QuantizeLinear":
            dtype = UINT8 if node.attrs["output_dtype"] is None else node.attrs["output_dtype"]
        else:
            dtype = (
                self._params(self._maker(x, "QuantizeLinear")).dtype if x.dtype is None else x.type
            )
        if dtype not in (INT8, UINT8) or scales.size != 1 or (zero and zero.size != 1):
            raise NoMatch
        return _TensorParams(dtype, float(scales[0]), zero.ints()[0] if zero else 0)

    def _bytes(self, real: Tensor, depth: int = 0) -> tuple[Tensor, _TensorParams]:
        """The integers of data that was dequantised, and has at most been moved since."""
        if real in self.moved:
            return self.moved[real]
        node = self._maker(real, "DequantizeLinear", *(_MOVES if depth < 8 else ()))
        if node.op == "DequantizeLinear":
            return node.operands[0], self._params(node)
        data = node.operands if node.op == "Concat" else node.operands[:1]
        stored, all_params = zip(*(self._bytes(x, depth + 1) for x in data), strict=True)
        if len(set(all_params)) > 1 or (node.op == "MaxPool" and len(node.outputs) > 1):
            raise NoMatch
        results = [Tensor("", all_params[0].dtype) for _ in node.outputs]
        inputs = [*stored, *node.inputs[len(data) :]]
        self.append(Node(node.op, inputs, results, node.attrs, origin=node.source))
        self.moved.update(
            {y: (new, all_params[0]) for y, new in zip(node.outputs, results, strict=True)}
        )
        return self.moved[real]

    def _weights(self, real: Tensor) -> _QuantizedWeights:
        node = self._maker(real, "DequantizeLinear", "Transpose")
        if node.op == "Transpose":
            found = self._weights(node.operands[0])
            order = list(permutation(found.codes.rank, node.input(1)))
            codes = self.transpose(found.codes, order)
            return replace(found, codes=codes, axis=order.index(found.axis))
        (codes, _, zeros), scales = filled(node.inputs, 3), _scales(node)
        if codes.constant is None:  # training leaves float weights, and quantises them in the graph
            source = self._maker(codes, "QuantizeLinear")
            if any(x.constant is None for x in source.operands):
                raise NoMatch
            codes = self.op(source.op, *source.inputs, **source.attrs)
        axis = node.attrs["axis"] % max(codes.rank, 1)
        zeros = zeros.data.ravel() if zeros else np.zeros(scales.size, codes.type)
        if not codes.size or scales.size not in (1, *codes.sizes[axis : axis + 1]):
            raise NoMatch
        if zeros.size != scales.size or zeros.dtype != codes.type:
            raise NoMatch
        return _QuantizedWeights(codes, scales, zeros, axis)

    def _layer(self, node: Node) -> Tensor:
        real, real_weights, bias = filled(node.inputs, 3)
        weights, attrs = self._weights(real_weights), node.attrs
        codes, is_conv = weights.codes, node.op == "Conv"
        units_axis = 0 if is_conv or attrs.get("transB") else 1
        if codes.type not in (INT8, UINT8) or (codes.rank < 3 if is_conv else codes.rank != 2):
            raise NoMatch
        if weights.scales.size > 1 and weights.axis != units_axis:
            raise NoMatch
        if (
            attrs.get("transA")
            or attrs.get("alpha", 1) != 1
            or (bias and attrs.get("beta", 1) != 1)
        ):
            raise NoMatch
        units = codes.sizes[units_axis]
        room = 2**31 - codes.size // units * LARGEST_FACTOR**2  # what the sums leave for a bias
        if room <= 0:
            raise NoMatch

        x, params = self._bytes(real)
        by_unit = [-1] + [1] * (codes.rank - 2 if is_conv and not attrs["channels_last"] else 0)
        unit = np.float32(params.scale) * weights.scales
        zeros = params.operands[1], Tensor.of(weights.zeros if unit.size > 1 else weights.zeros[0])
        if is_conv:
            sums = self.op("ConvInteger", x, codes, *zeros, **attrs)
        else:
            right = codes if units_axis else self.transpose(codes, [1, 0])
            sums = self.op("MatMulInteger", x, right, *zeros)
        if bias and (whole := self._whole_bias(bias, unit, units, room)) is not None:
            sums, bias = self.op("Add", sums, Tensor.of(whole.reshape(by_unit))), None
        bias = self.reshape(bias, by_unit) if bias and is_conv else bias
        found = _Sums(sums, Tensor.of(unit.reshape(by_unit)), bias)
        self.layers[node.outputs[0]] = found
        y = self.op("RoundedMul", self.cast(sums, FLOAT32), found.unit)
        return self.op("Add", y, bias) if bias else y

    def _whole_bias(self, bias: Tensor, unit: Array, units: int, room: int) -> Array | None:
        """The bias, if it is stored in the unit of the sums."""
        with suppress(NoMatch, Unknown):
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
                raise NoMatch
            self.origin = self.made_by[real].source
            return requantize(self, found.sums, found.unit, *params.operands)
        stored, own = self._bytes(real)
        if own != params:
            raise NoMatch
        return stored

    def _changes_nothing(self, real: Tensor, params: _TensorParams) -> bool:
        """Whether it is the result of a Relu or a Clip that cuts off no more than the grid does."""
        if self.op_of(real) not in ("Relu", "Clip"):
            return False
        node, bounds = self.made_by[real], [-math.inf, math.inf]
        for end, bound in enumerate(node.inputs[1:] if node.op == "Clip" else [Tensor.of(0.0)]):
            bounds[end] = float(bound.data.ravel()[0]) if bound and bound.size else bounds[end]
        low, high = integer_range(params.dtype)
        return params.step_of(bounds[0]) <= low and params.step_of(bounds[1]) >= high
