"""Circle's recurrent layers with integer weights: the dynamic-range forms and the integer ones."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnkit.graph.dtypes import FLOAT32, INT8, INT16, INT32, INT64, DType, Quantization, is_float
from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor
from nnkit.ops.circle.rnn import (
    GATES,
    Lstm,
    RnnWeights,
    by_unit,
    decompose_lstm,
    decompose_rnn,
    decompose_svdf,
    remember,
    total,
    unroll,
)
from nnkit.ops.core.decompose import decompose_quantized
from nnkit.ops.core.tracer import Tracer
from nnkit.ops.quant.fixed_point import Ints, fixed_point, inverse_root, logistic16, tanh16
from nnkit.ops.quant.requantize import factors, parameters, quantized, scale_of, stored_as
from nnkit.support.errors import NotSupported

_SHORT = (-(2**15), 2**15 - 1)
_BYTE = (-128, 127)


def _scale32(tensor: Tensor | None) -> np.float32:
    return np.float32(scale_of(tensor))


def _require(dtype: DType, role: str, *tensors: Tensor | None, symmetric: bool = True) -> None:
    for tensor in filter(None, tensors):
        if tensor.type != dtype or (symmetric and tensor.quant and any(tensor.quant.zero_point)):
            wanted = f"{dtype.name} {role}{' with no zero point' * symmetric}"
            raise NotSupported(f"is supported on quantised tensors only with {wanted}")


class _DynamicRange(RnnWeights):
    """Every product is a dynamic-range FullyConnected, with a scale for each gate's rows."""

    def __init__(self, node: Node, operands: Sequence[Tensor | None]) -> None:
        self.origin, self.attrs = (
            node.source,
            {"keep_dims": 1, "asymmetric": node.attrs["asymmetric"]},
        )
        self.declared = dict(zip(operands, node.inputs, strict=True))
        if operands[0] is None or operands[0].type != FLOAT32:
            raise NotSupported("is supported with quantised weights only on float32 or int8 data")

    def _scale(self, weights: Tensor) -> float:
        scale, zero_point = parameters(self.declared[weights])
        if zero_point or weights.type.itemsize > 1:
            raise NotSupported("is supported on floats only with symmetric 8-bit weights")
        return scale

    def times(self, t: Tracer, x: Tensor, matrices: Sequence[Tensor]) -> Tensor:
        scales = tuple(s for matrix in matrices for s in [self._scale(matrix)] * matrix.sizes[0])
        stacked = t.op("Concat", *(t.cast(matrix, INT8) for matrix in matrices), axis=0)
        declared = Tensor("", INT8, stacked.shape, Quantization(scales, (0,) * len(scales)))
        layer = Node(
            "circle.FullyConnected",
            [x, declared],
            [Tensor("", FLOAT32)],
            self.attrs,
            origin=self.origin,
        )
        return decompose_quantized(t, layer, [x, stacked])[0]

    def real(self, t: Tracer, weights: Tensor) -> Tensor:
        if is_float(weights.type):
            return weights
        steps = t.cast(t.cast(weights, INT8), FLOAT32)  # early converters label int8 as uint8
        return t.op("Mul", steps, t.like(self._scale(weights), steps))


def _products(t: Tracer, x: Tensor, zero_point: int, matrices: Sequence[Tensor]) -> Tensor:
    """The exact int32 products of integer steps with the transposes of stacked matrices."""
    steps = t.op("Sub", t.cast(x, FLOAT32), Tensor.of(zero_point, FLOAT32))
    return t.op("ExactMatMul", steps, t.transpose(t.op("Concat", *matrices, axis=0), [1, 0]))


def _wide(t: Tracer, x: Tensor) -> Ints:
    return Ints(t.cast(x, INT32), t)


def _layer_norm(t: Tracer, x: Ints, gain: Tensor, bias: Tensor, scale: np.float32) -> Ints:
    """Standardised with ten bits of fraction. The result has three integer bits."""
    values, cells = t.cast(x.tensor, INT64), x.tensor.sizes[-1]

    def op(name: str, *operands: Tensor | int) -> Tensor:
        return t.op(name, *(v if isinstance(v, Tensor) else t.ints(v) for v in operands))

    mean = op("Div", op("Mul", op("ReduceSum", values, -1), 1024), cells)
    squares = op("Mul", op("ReduceSum", op("Mul", values, values), -1), 2**20 // cells)
    variance = _wide(t, op("Div", op("Sub", squares, op("Mul", mean, mean)), 2**20))
    guard = min(max(1, int(10000 * scale)), 2**31 - 1)
    standard = (x * 1024 - _wide(t, mean)).rescaled(
        *inverse_root((variance > 0).choose(variance, guard))
    )
    multiplier, shift = fixed_point(float(scale))
    weighted = (standard * _wide(t, gain) + _wide(t, bias)).shifted(-10)
    return weighted.rescaled(multiplier, shift + 12).clamped(*_SHORT)


class _IntegerLstm:
    """8-bit data and weights, with 16-bit gates and cell state. Scales combine in float32."""

    def __init__(self, node: Node, operands: Sequence[Tensor | None]) -> None:
        self.m, self.attrs = Lstm.of(operands), node.attrs
        self.q = q = Lstm.of(node.inputs)
        inner = node.attrs["intermediates"]
        if len(inner) != 5 or inner[4] is None or q.extra:
            raise NotSupported("is supported on int8 only with five intermediate tensors")
        if node.attrs["activation"] != "TANH":
            raise NotSupported("is supported on int8 only with the activation TANH")
        _require(INT8, "data", q.x, q.hidden, node.outputs[0], symmetric=False)
        _require(INT8, "weights", *q.weights.values(), *q.recurrence.values(), q.projection)
        _require(INT16, "cell state and vectors", q.cell, *q.peepholes.values(), *q.norms.values())
        _require(INT32, "biases", *q.biases.values(), q.projection_bias)
        fraction, exponent = math.frexp(scale_of(q.cell))
        self.cell_bits = exponent + 14  # its integer bits
        if abs(fraction - 0.5) > 1e-3 or not 0 <= self.cell_bits <= 6:
            raise NotSupported("needs a power of two from 2^-15 to 2^-9 as its cell state's scale")
        used = [inner[4], *(inner[GATES.index(gate)] for gate in q.gates if q.norms)]
        if not all(quant and 0 < quant.scale[0] < math.inf for quant in used):
            raise NotSupported("has an intermediate tensor without a positive scale")
        self.sum_scales = {
            gate: np.float32(inner[GATES.index(gate)].scale[0] if q.norms else 2**-12)
            for gate in q.gates
        }
        self.hidden_scale, self.hidden_zero = (
            np.float32(inner[4].scale[0]),
            int(inner[4].zero_point[0]),
        )
        self.output_scale = _scale32(node.outputs[0])

    def sums(self, t: Tracer, x: Tensor, recurrent: bool) -> Ints:
        """What the input or the output state adds to all the gates."""
        m, q, cells = self.m, self.q, self.m.weights["cell"].sizes[0]
        source, stored, declared = (
            (q.hidden, m.recurrence, q.recurrence) if recurrent else (q.x, m.weights, q.weights)
        )
        y = _products(t, x, parameters(source)[1], [stored[gate] for gate in m.gates])
        if not recurrent and not m.norms:
            y = total(t, y, t.op("Concat", *(m.biases[gate] for gate in m.gates), axis=0))
        each = [_scale32(declared[g]) * _scale32(source) / self.sum_scales[g] for g in m.gates]
        return Ints(t.op("Rescale", y, *factors(np.repeat(each, cells).tolist(), [-1])), t)

    def gate(self, t: Tracer, name: str, y: Ints, cell: Ints) -> Ints:
        m, q = self.m, self.q
        if name in m.peepholes:
            weight = 2.0 ** (self.cell_bits - 15) * scale_of(q.peepholes[name])
            factor = float(np.float32(weight / float(self.sum_scales[name])))
            y = (y + (cell * _wide(t, m.peepholes[name])).scaled(factor)).clamped(*_SHORT)
        if name in m.norms:
            y = _layer_norm(t, y, m.norms[name], m.biases[name], _scale32(q.norms[name]))
        return _wide(t, (tanh16 if name == "cell" else logistic16)(t, t.cast(y.tensor, INT16)))

    def step(self, t: Tracer, item: Tensor, hidden: Tensor, old_cell: Tensor) -> list[Tensor]:
        gates, cell = self.m.gates, _wide(t, old_cell)
        joined = (self.sums(t, hidden, recurrent=True) + _wide(t, item)).clamped(*_SHORT)
        parts = t.split(joined.tensor, 1, len(gates))
        sums = {name: Ints(part, t) for name, part in zip(gates, parts, strict=True)}
        keep = self.gate(t, "forget", sums["forget"], cell)
        write = self.gate(t, "input", sums["input"], cell) if "input" in sums else _SHORT[1] - keep
        fresh = (write * self.gate(t, "cell", sums["cell"], cell)).shifted(-15 - self.cell_bits)
        cell = ((keep * cell).shifted(-15) + fresh).clamped(*_SHORT)
        cell = _clipped(cell, self.attrs["cell_clip"], _scale32(self.q.cell), _SHORT[1])
        new_cell = t.cast(cell.tensor, INT16)
        squashed = _wide(t, tanh16(t, new_cell, self.cell_bits))
        factor = float(np.float32(2.0**-30 / float(self.hidden_scale)))
        y = (self.gate(t, "output", sums["output"], cell) * squashed).scaled(factor)
        return [t.cast(self.projected(t, y).tensor, INT8), new_cell]

    def projected(self, t: Tracer, steps: Ints) -> Ints:
        """Before a projection, LiteRT stores the hidden values with the zero point negated."""
        m, q = self.m, self.q
        if m.projection is None:
            return (steps + self.hidden_zero).clamped(*_BYTE)
        stored = (steps - self.hidden_zero).clamped(*_BYTE).tensor
        y = total(t, _products(t, stored, -self.hidden_zero, [m.projection]), m.projection_bias)
        factor = float(_scale32(q.projection) * self.hidden_scale / _scale32(q.hidden))
        result = (Ints(y, t).scaled(factor) + parameters(q.hidden)[1]).clamped(*_BYTE)
        return _clipped(result, self.attrs["projection_clip"], self.output_scale, _BYTE[1])


def _clipped(x: Ints, limit: float, scale: np.float32, most: int) -> Ints:
    with np.errstate(over="ignore"):
        steps = int(min(float(np.float32(limit) / scale), most))
    return x.clamped(-steps, steps) if steps else x


def _integer_lstm(t: Tracer, node: Node, *operands: Tensor | None, **attrs: Any) -> list[Tensor]:
    layer = _IntegerLstm(node, operands)
    fed = layer.sums(t, layer.m.x, recurrent=False).clamped(*_SHORT)
    return unroll(t, layer.step, [layer.m.hidden, layer.m.cell], fed.tensor, attrs)


def _integer_svdf(
    t: Tracer, node: Node, *operands: Any, rank: int, activation: str, **_: Any
) -> list[Tensor]:
    """LiteRT takes only RELU here, and leaves it to the output's range."""
    x, features, times, bias, state = operands
    q_x, q_features, q_times, q_bias, q_state = node.inputs
    _require(INT8, "data", q_x, node.outputs[0], symmetric=False)
    _require(INT8, "feature weights", q_features)
    _require(INT16, "time weights and state", q_times, q_state)
    _require(INT32, "biases", q_bias)
    if activation not in ("NONE", "RELU"):
        raise NotSupported(f"is not supported on int8 with the activation {activation}")
    factor = scale_of(q_x) * scale_of(q_features) / scale_of(q_state)
    responses = Ints(_products(t, x, parameters(q_x)[1], [features]), t).scaled(factor)
    history = remember(t, state, t.cast(responses.clamped(*_SHORT).tensor, INT16), times.sizes[1])
    sums = total(t, by_unit(t, t.cast(history, INT32), t.cast(times, INT32), rank), bias)
    factor = scale_of(q_state) * scale_of(q_times) / scale_of(node.outputs[0])
    y = stored_as(t, Ints(sums, t).scaled(factor).tensor, node.outputs[0])
    return [y, t.reshape(history, state.sizes)]


def _register(op: str, on_floats: Callable[..., Any], on_int8: Callable[..., Any] | None) -> None:
    @quantized(op)
    def trace(t: Tracer, node: Node, *operands: Tensor | None, **attrs: Any) -> Any:
        if on_int8 and node.operands[0].quant:
            return on_int8(t, node, *operands, **attrs)
        weights = _DynamicRange(node, operands)
        if any(y.quant for y in node.outputs):
            raise NotSupported("mixes quantised tensors with plain ones")
        return on_floats(weights, t, *operands, **attrs)


_register("circle.RNN", decompose_rnn, None)
_register("circle.LSTM", decompose_lstm, _integer_lstm)
_register("circle.SVDF", decompose_svdf, _integer_svdf)
