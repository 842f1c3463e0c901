"""Join dequantise, compute and quantise into one node on quantised tensors.

Only the forms that LiteRT has integer kernels for are joined. The rest stay float, between their
Requantize nodes.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from nnkit.graph.grid import Grid
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor, Unknown
from nnkit.graph.types import INT8, INT16, INT32, INT64, UINT8, Array, Quantization, integer_range
from nnkit.ops import OPERATORS
from nnkit.ops.shaping import RESHAPES, permutation

# These give some of their first operand's values unchanged, so they need no scale of their own.
MOVES = {*RESHAPES, "Transpose", "Slice", "StridedSlice", "Split", "Gather", "Tile", "MaxPool"}
MOVES |= {"DepthToSpace", "SpaceToDepth"}
CLAMPS = ("Relu", "Clip")
_FUSED_BOUNDS = [(0, np.inf), (0, 6), (-1, 1)]


class _StaysFloat(Exception):
    pass


def integer_nodes(graph: Graph) -> Graph:
    joiner = _Joiner()
    for node in graph.nodes:
        joiner.visit(node)
    outputs = [joiner.alias.get(y, y) for y in graph.outputs]
    ends = [
        Node("Identity", [new], [old])
        for old, new in dict(zip(graph.outputs, outputs, strict=True)).items()
        if new is not old
    ]
    return replace(graph, nodes=[*joiner.nodes, *ends]).pruned()


class _Joiner:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.made_by: dict[Tensor, Node] = {}
        self.alias: dict[Tensor, Tensor] = {}
        self.origin: Node | None = None

    def add(self, node: Node) -> Tensor:
        self.nodes.append(node)
        self.made_by.update(dict.fromkeys(node.outputs, node))
        return node.outputs[0]

    def emit(self, op: str, inputs: Sequence[Tensor | None], y: Tensor, **attrs: Any) -> Tensor:
        return self.add(Node(op, [*inputs], [y], OPERATORS[op].complete(attrs), origin=self.origin))

    def quantized(self, real: Tensor | None) -> Tensor:
        """The quantised tensor that a float one was made from."""
        node = self.made_by.get(real) if real else None
        if (
            node is None
            or node.op != "Requantize"
            or not node.operands[0].quant
            or node.outputs[0].quant
        ):
            raise _StaysFloat
        return node.operands[0]

    def on_grid(self, x: Tensor, grid: Grid) -> Tensor:
        """The same real values in another scale or type."""
        if (node := self.made_by.get(x)) and node.op == "Requantize" and node.operands[0].quant:
            earlier = node.operands[0]
            x = earlier if Grid.of(earlier) == grid == _signed(Grid.of(x)) else x
        if Grid.of(x) == grid:
            return x
        if x.constant:
            return grid.constant(Grid.of(x).real(x.data), x.name)
        return self.emit("Requantize", [x], blank(x, grid))

    def visit(self, old: Node) -> None:
        node = replace(old, inputs=[x and self.alias.get(x, x) for x in old.inputs])
        self.origin = node.origin
        with suppress(_StaysFloat, Unknown):
            if node.op in MOVES:
                return self._move_first(node)
            if node.op == "Requantize" and node.outputs[0].quant and not node.operands[0].quant:
                return self._join(node.operands[0], node.outputs[0])
        self.add(node)
        return None

    def _move_first(self, node: Node) -> None:
        """Move the integers, and dequantise afterwards."""
        x = self.quantized(node.inputs[0])
        assert x.quant is not None
        if x.constant and node.op == "Transpose":
            order = permutation(x.rank, (*node.inputs, None)[1])
            moved = [Tensor.of(x.data.transpose(order), name=x.name)]
            moved[0].quant = replace(x.quant, axis=order.index(x.quant.axis) * x.quant.per_channel)
        elif x.quant.per_channel or (node.op == "MaxPool" and len(node.outputs) > 1):
            raise _StaysFloat
        else:
            moved = [blank(y, Grid.of(x)) for y in node.outputs]
            self.add(replace(node, inputs=[x, *node.inputs[1:]], outputs=moved))
        for stored, y in zip(moved, node.outputs, strict=True):
            self.emit("Requantize", [stored], y)

    def _join(self, real: Tensor, y: Tensor) -> None:
        """Compute the quantised `y` without the float tensor `real`."""
        start = len(self.nodes)
        result = self._integer_form(real, Grid.of(y))
        if Grid.of(result) != Grid.of(y):
            self.emit("Requantize", [result], y)
        elif len(self.nodes) > start and self.nodes[-1].outputs == [result]:
            self.add(replace(self.nodes.pop(), outputs=[y]))
        else:
            result.name = result.name or y.name
            self.alias[y] = result

    def _integer_form(self, real: Tensor, grid: Grid) -> Tensor:
        with suppress(_StaysFloat):
            return self.quantized(real)
        node = self.made_by.get(real)
        if node is None or node.op not in FORMS or len(node.outputs) > 1:
            raise _StaysFloat
        self.origin = node.origin
        return FORMS[node.op](self, node, grid)

    def clamped(self, node: Node, grid: Grid) -> Tensor:
        low, high = (*node.inputs, None, None)[1:3]
        bounds = (
            0 if node.op == "Relu" else -np.inf if low is None else low.data.item(),
            np.inf if high is None else high.data.item(),
        )
        saturates = tuple(grid.stored(np.array(bounds)).tolist()) == integer_range(grid.dtype)
        if bounds not in _FUSED_BOUNDS and not saturates:
            raise _StaysFloat
        x = self._integer_form(node.operands[0], grid)
        if bounds not in _FUSED_BOUNDS:
            return x
        like = Grid(grid.quant, x.type) if x.type == grid.dtype else _signed(grid)
        return self.emit(node.op, [x, *node.inputs[1:]], blank(x, like))


def blank(like: Tensor, grid: Grid) -> Tensor:
    return Tensor("", grid.dtype, like.shape, grid.quant)


def _signed(grid: Grid) -> Grid:
    """The same steps in int8."""
    if grid.dtype != UINT8:
        return grid
    return Grid(replace(grid.quant, zero_point=tuple(z - 128 for z in grid.quant.zero_point)), INT8)


def _layer_operands(
    j: _Joiner, x: Tensor, weights: Tensor, bias: Tensor | None, axis: int, grid: Grid
) -> tuple[list[Tensor | None], Grid]:
    """A layer's operands and output in types that go together. `axis` has the output channels."""
    quant, x_grid = weights.quant, Grid.of(x)
    assert quant is not None
    if not weights.constant or x.constant or (quant.per_channel and quant.axis != axis):
        raise _StaysFloat
    if not (x.type == weights.type == grid.dtype == UINT8 and not quant.per_channel):
        weights, x_grid, grid = (
            j.on_grid(weights, _signed(Grid.of(weights))),
            _signed(x_grid),
            _signed(grid),
        )
        symmetric = not any(Grid.of(weights).quant.zero_point) and weights.type.itemsize == 1
        if not symmetric or x_grid.dtype != grid.dtype:
            raise _StaysFloat
    if bias is not None:
        bias = _bias(j, bias, x_grid, quant, weights.sizes[axis])
    return [j.on_grid(x, x_grid), weights, bias], grid


def _bias(j: _Joiner, bias: Tensor, x: Grid, weights: Quantization, channels: int) -> Tensor:
    scales = tuple((np.float32(x.quant.scale[0]) * np.array(weights.scale, np.float32)).tolist())
    grid = Grid(Quantization(scales, (0,) * len(scales)), INT64 if x.dtype == INT16 else INT32)
    if bias.constant is None:
        bias = j.quantized(bias)
        stated = Grid.of(bias)
        fits = bias.shape == (channels,) and bias.type == grid.dtype and bias.constant
        if (
            fits
            and not any(stated.quant.zero_point)
            and np.allclose(stated.quant.scale, scales, 1e-5, 0)
        ):
            return bias
        real = stated.real(bias.data)
    else:
        real = bias.data.astype(np.float64)
    if real.size not in (1, channels) or real.shape[-1:] not in ((), (real.size,)):
        raise _StaysFloat
    real = np.broadcast_to(real.ravel(), [channels])
    if not (np.abs(real) / np.array(scales) < 2**31 - 1).all():
        raise _StaysFloat
    return grid.constant(real, bias.name)


def _convolution(j: _Joiner, node: Node, grid: Grid) -> Tensor:
    x, weights, bias, *others = (*node.inputs, None)[: max(len(node.inputs), 3)]
    if (node.op == "ConvTranspose" and node.attrs["group"] != 1) or node.outputs[0].rank > 4:
        raise _StaysFloat
    axis = int(node.op == "ConvTranspose")
    operands, grid = _layer_operands(j, j.quantized(x), j.quantized(weights), bias, axis, grid)
    while operands[-1] is None and not others:
        operands.pop()
    return j.emit(node.op, [*operands, *others], blank(node.outputs[0], grid), **node.attrs)


def _dense(j: _Joiner, node: Node, grid: Grid, bias: Tensor | None = None) -> Tensor:
    attrs, (a, b) = node.attrs, map(j.quantized, node.inputs[:2])
    if not b.constant or b.rank != 2:
        if node.op not in ("MatMul", "BatchMatMul") or bias or min(a.rank, b.rank) < 2:
            raise _StaysFloat
        if any(Grid.of(side).quant.per_channel for side in (a, b)):
            raise _StaysFloat
        sides = [j.on_grid(side, _signed(Grid.of(side))) for side in (a, b)]
        return j.emit("BatchMatMul", sides, blank(node.outputs[0], _signed(grid)), **attrs)
    own = (*node.inputs, None)[2]
    if (
        attrs.get("transA")
        or (attrs.get("alpha", 1), attrs.get("beta", 1)) != (1, 1)
        or (own and bias)
    ):
        raise _StaysFloat
    if node.op != "FullyConnected" and not attrs.get("transB"):
        quant, b = Grid.of(b).quant, Tensor.of(b.data.T, name=b.name)
        b.quant = replace(quant, axis=(1 - quant.axis) * quant.per_channel)
    operands, grid = _layer_operands(j, a, b, own or bias, 0, grid)
    keep = attrs.get("keep_dims", int(a.rank != 2))
    return j.emit(
        "FullyConnected", [x for x in operands if x], blank(node.outputs[0], grid), keep_dims=keep
    )


def _arithmetic(j: _Joiner, node: Node, grid: Grid) -> Tensor:
    if node.op == "Add":
        for product, bias in (node.operands, node.operands[::-1]):
            earlier = j.made_by.get(product)
            if earlier and earlier.op == "MatMul" and product.shape == node.outputs[0].shape:
                return _dense(j, earlier, grid, bias)
    data = 1 if node.op.startswith("Reduce") else len(node.inputs)
    operands = [j.quantized(x) for x in node.inputs[:data]]
    if any(Grid.of(x).quant.per_channel for x in operands):
        raise _StaysFloat
    if node.op in _INT8_ONLY or any(x.type != grid.dtype for x in operands):
        grid = _signed(grid)
        if any(_signed(Grid.of(x)).dtype != grid.dtype for x in operands):
            raise _StaysFloat
        operands = [j.on_grid(x, _signed(Grid.of(x))) for x in operands]
    return j.emit(
        node.op, [*operands, *node.inputs[data:]], blank(node.outputs[0], grid), **node.attrs
    )


def _global_mean(j: _Joiner, node: Node, grid: Grid) -> Tensor:
    axes = Tensor.of(range(2, node.outputs[0].rank), INT64)
    mean = replace(node, op="ReduceMean", inputs=[node.inputs[0], axes], attrs={})
    return _arithmetic(j, mean, grid)


def fixed_grid(node: Node, like: Grid) -> Grid | None:
    """The output that LiteRT's kernel insists on, whatever the values."""
    if node.op not in ("Softmax", "ScaledSoftmax", "Sigmoid", "Tanh"):
        return None
    if like.dtype == INT16:
        return Grid(Quantization((2.0**-15,), (0,)), INT16)
    lowest = integer_range(like.dtype)[0]
    scale, zero = (2.0**-7, lowest + 128) if node.op == "Tanh" else (2.0**-8, lowest)
    return Grid(Quantization((scale,), (zero,)), like.dtype)


def _on_its_own_grid(j: _Joiner, node: Node, grid: Grid) -> Tensor:
    """An operator whose output's scale is fixed, or is its input's. It must not be coarser."""
    x, attrs = j.quantized(node.inputs[0]), node.attrs
    own, others = fixed_grid(node, Grid.of(x)) or Grid.of(x), node.inputs[1:]
    exact = node.op == "Pad" or attrs.get("mode") == "nearest"
    misfit = (
        own.quant.per_channel
        or (not exact and own.quant.scale[0] > 1.01 * grid.quant.scale[0])
        or (node.op == "Softmax" and attrs["axis"] % x.rank != x.rank - 1)
        or (node.op == "AveragePool" and (any(attrs["pads"] or ()) or attrs["ceil_mode"]))
        or (node.op == "AveragePool" and attrs["count_include_pad"] and "SAME" in attrs["auto_pad"])
        or (node.op == "Resize" and (attrs["mode"] == "cubic" or attrs["antialias"]))
    )
    if misfit:
        raise _StaysFloat
    if node.op == "Pad" and attrs["mode"] == "constant":
        others = [others[0], own.constant(_fill(j, (*others, None)[1])), *others[2:]]
    return j.emit(node.op, [x, *others], blank(node.outputs[0], own), **attrs)


def _fill(j: _Joiner, value: Tensor | None) -> Array:
    if value is None or not value.size:
        return np.array(0.0)
    if value.constant:
        return value.data.astype(np.float64).reshape(())
    return Grid.of(stored := j.quantized(value)).real(stored.data).reshape(())


def _concat(j: _Joiner, node: Node, grid: Grid) -> Tensor:
    parts = [j.quantized(x) for x in node.inputs]
    return j.emit(
        "Concat", [j.on_grid(x, grid) for x in parts], blank(node.outputs[0], grid), **node.attrs
    )


_INT8_ONLY = ("Gelu", "SquaredDifference", "Rsqrt", "Abs", "Exp")

FORMS: dict[str, Callable[[_Joiner, Node, Grid], Tensor]] = {
    **dict.fromkeys(CLAMPS, _Joiner.clamped),
    **dict.fromkeys(("Conv", "ConvTranspose"), _convolution),
    **dict.fromkeys(("MatMul", "BatchMatMul", "Gemm", "FullyConnected"), _dense),
    **dict.fromkeys(("Add", "Sub", "Mul", "PRelu", "LeakyRelu", "HardSwish"), _arithmetic),
    **dict.fromkeys(("ReduceMean", "ReduceSum", *_INT8_ONLY), _arithmetic),
    **dict.fromkeys(("Softmax", "ScaledSoftmax", "Sigmoid", "Tanh"), _on_its_own_grid),
    **dict.fromkeys(("AveragePool", "Resize", "Pad"), _on_its_own_grid),
    "GlobalAveragePool": _global_mean,
    "Concat": _concat,
}
