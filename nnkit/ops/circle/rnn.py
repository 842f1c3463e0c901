"""Circle's RNN, LSTM and SVDF on floats. Each takes its state and yields the next one.

With 8-bit weights these are the dynamic-range forms, whose products quantise their inputs.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, Self

from nnkit.graph.dims import Dim, Shape, product
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import agree, at_least, has_rank, has_shape, one_of
from nnkit.ops.core.registry import REQUIRED, define
from nnkit.ops.core.tracer import Tracer
from nnkit.ops.math.elementwise import affine, clamp
from nnkit.ops.math.matmul import DYNAMIC_RANGE_ATTRS
from nnkit.support.errors import NotSupported, RuleError

CLAMPS = {"RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}
GATES = ("input", "forget", "cell", "output")
_PEEPING = ("input", "forget", "output")

_SEQUENCE_ATTRS = {"activation": REQUIRED, "time_major": True, "backward": False}

Maybe = Tensor | None


def check_activation(name: str) -> None:
    one_of("fused activation", name, ("NONE", "RELU", *CLAMPS, "TANH", "SIGN_BIT"))
    if name == "SIGN_BIT":
        raise NotSupported("is not supported with the activation SIGN_BIT")


def _activate(t: Tracer, x: Tensor, name: str) -> Tensor:
    if name in CLAMPS:
        return clamp(t, x, *CLAMPS[name])
    return x if name == "NONE" else t.op(name.title(), x)


def total(t: Tracer, *terms: Maybe) -> Tensor:
    return reduce(partial(t.op, "Add"), filter(None, terms))


class RnnWeights:
    """How a layer uses its weights. The dynamic-range form replaces both methods."""

    def times(self, t: Tracer, x: Tensor, matrices: Sequence[Tensor]) -> Tensor:
        """x times the transpose of the matrices, which are stacked."""
        stacked = t.op("Concat", *matrices, axis=0) if len(matrices) > 1 else matrices[0]
        return t.op("MatMul", x, t.transpose(stacked, [1, 0]))

    def real(self, t: Tracer, weights: Tensor) -> Tensor:
        return weights


def _batch_of(x: Tensor, attrs: dict[str, Any]) -> Dim:
    """An input of rank 2 is one step."""
    check_activation(attrs["activation"])
    dims = has_rank(x, "the input", 2, 3)
    return dims[-2] if attrs["time_major"] else dims[0]


def _holds(state: Tensor, role: str, *dims: Dim) -> None:
    agree(product(state.dims), product(dims), f"{role} holds {{}} values; it must hold {{}}")


def unroll(
    t: Tracer,
    step: Callable[..., list[Tensor]],
    states: Sequence[Tensor],
    sequence: Tensor,
    attrs: dict[str, Any],
) -> list[Tensor]:
    """`step(tracer, item, *states)` gives the next states. The first of them is also the output."""
    batch: Any = _batch_of(sequence, attrs)
    if not isinstance(batch, int):  # an exporter's symbol, which the state leaves only one value
        batch = states[0].size // states[0].sizes[-1]
    if not product(sequence.dims):
        raise NotSupported("is not supported on an empty sequence")
    rows = [t.reshape(state, [batch, state.size // batch]) for state in states]
    if sequence.rank == 2:
        finals = step(t, sequence, *rows)
        y = finals[0]
    else:

        def body(inner: Tracer, *values: Tensor) -> list[Tensor]:
            new = step(inner, values[-1], *values[:-1])
            return [*new, new[0]]

        order = [0, 1, 2] if attrs["time_major"] else [1, 0, 2]
        items = t.transpose(sequence, order)
        *finals, y = t.scan(body, rows, [t.flip(items, 0) if attrs["backward"] else items])
        y = t.transpose(t.flip(y, 0) if attrs["backward"] else y, order)
    return [y, *(t.reshape(new, old.sizes) for new, old in zip(finals, states, strict=True))]


@define(
    "circle.RNN",
    "F F F F F F? F? -> F F",
    attrs=_SEQUENCE_ATTRS,
    quantized_attrs=DYNAMIC_RANGE_ATTRS,
)
def rnn_layer(
    x: Tensor,
    weights: Tensor,
    recurrence: Tensor,
    bias: Tensor,
    state: Tensor,
    extra: Maybe = None,
    extra_weights: Maybe = None,
    **attrs: Any,
) -> list[Shape]:
    batch, units = _batch_of(x, attrs), has_rank(weights, "the weights", 2, 2)[0]
    has_shape(weights, "the weight matrix", (units, x.dims[-1]))
    has_shape(recurrence, "the recurrence", (units, units))
    has_shape(bias, "the bias", (units,))
    _holds(state, "the state", batch, units)
    _check_extra(x, extra, [extra_weights], units)
    return [(*x.dims[:-1], units), state.dims]


def _check_extra(x: Tensor, extra: Maybe, matrices: Sequence[Maybe], units: Dim) -> None:
    if any((matrix is None) != (extra is None) for matrix in matrices):
        raise RuleError("operand-count", "has only part of its auxiliary input and weights")
    if extra is not None:
        depth = has_rank(extra, "the auxiliary input", x.rank, x.rank)[-1]
        has_shape(extra, "the auxiliary input", (*x.dims[:-1], depth))
        for matrix in matrices:
            has_shape(matrix, "an auxiliary weight matrix", (units, depth))


def decompose_rnn(w: RnnWeights, t: Tracer, x: Tensor, *others: Any, **attrs: Any) -> list[Tensor]:
    weights, recurrence, bias, state, *auxiliary = others

    def step(inner: Tracer, item: Tensor, hidden: Tensor) -> list[Tensor]:
        summed = total(inner, w.times(inner, hidden, [recurrence]), item)
        return [_activate(inner, summed, attrs["activation"])]

    extra = w.times(t, auxiliary[0], auxiliary[1:]) if any(auxiliary) else None
    fed = total(t, w.times(t, x, [weights]), bias, extra)
    return unroll(t, step, [state], fed, attrs)


@dataclass(frozen=True)
class Lstm:
    """The operands, in Circle's order. Each table is by gate, without the gates that lack one."""

    x: Tensor
    weights: dict[str, Tensor]
    recurrence: dict[str, Tensor]
    peepholes: dict[str, Tensor]
    biases: dict[str, Tensor]
    projection: Maybe
    projection_bias: Maybe
    hidden: Tensor
    cell: Tensor
    norms: dict[str, Tensor]
    extra: Maybe
    extra_weights: dict[str, Tensor]

    @classmethod
    def of(cls, operands: Sequence[Any]) -> Self:
        rest: Any = iter([*operands, *[None] * 9])

        def table(gates: Sequence[str] = GATES) -> dict[str, Tensor]:
            return {gate: x for gate, x in zip(gates, rest, strict=False) if x is not None}

        fields: list[Any] = [next(rest), table(), table(), table(_PEEPING), table()]
        fields += [next(rest), next(rest), next(rest), next(rest), table(), next(rest), table()]
        return cls(*fields)

    @property
    def gates(self) -> Sequence[str]:
        """With no weights of its own, the input gate is one less the forget gate."""
        return GATES if "input" in self.weights else GATES[1:]


@define(
    "circle.LSTM",
    "F F? F F F F? F F F F? F? F? num? num num num F? num? F F F? F? F? F? F? F? F? F? F? -> F F F",
    attrs={**_SEQUENCE_ATTRS, "cell_clip": 0.0, "projection_clip": 0.0, "intermediates": ()},
    quantized_attrs=DYNAMIC_RANGE_ATTRS,
)
def lstm_layer(*operands: Maybe, **attrs: Any) -> list[Shape]:
    """`intermediates` are the quantisations of the four gates' sums and of the hidden values."""
    m = Lstm.of(operands)
    if not (attrs["cell_clip"] >= 0 and attrs["projection_clip"] >= 0):
        raise RuleError("attribute", "has a negative clip")
    batch, cells = _batch_of(m.x, attrs), has_rank(m.weights["cell"], "the cell weights", 2, 2)[0]
    width = has_rank(m.projection, "the projection", 2, 2)[0] if m.projection else cells
    peeping = [gate for gate in m.gates if gate in _PEEPING]
    for role, table, gates, shape in (
        ("weight matrix", m.weights, m.gates, (cells, m.x.dims[-1])),
        ("recurrence", m.recurrence, m.gates, (cells, width)),
        ("peephole", m.peepholes, peeping, (cells,)),
        ("bias", m.biases, m.gates, (cells,)),
        ("layer norm", m.norms, m.gates, (cells,)),
    ):
        for gate in gates if table else ():
            if gate not in table:
                raise RuleError("operand-count", f"lacks the {role} of its {gate} gate")
            has_shape(table[gate], f"the {gate} gate's {role}", shape)
    has_shape(m.projection, "the projection", (width, cells))
    has_shape(m.projection_bias, "the projection's bias", (width,))
    if m.projection_bias and not m.projection:
        raise RuleError("operand-count", "has a bias for a projection that it lacks")
    _holds(m.hidden, "the output state", batch, width)
    _holds(m.cell, "the cell state", batch, cells)
    _check_extra(m.x, m.extra, [m.extra_weights.get(gate) for gate in m.gates], cells)
    return [(*m.x.dims[:-1], width), m.hidden.dims, m.cell.dims]


def _clipped(t: Tracer, x: Tensor, limit: float) -> Tensor:
    return clamp(t, x, -limit, limit) if limit else x


def decompose_lstm(w: RnnWeights, t: Tracer, *operands: Maybe, **attrs: Any) -> list[Tensor]:
    m, activation = Lstm.of(operands), attrs["activation"]

    def stacked(table: dict[str, Tensor]) -> list[Tensor]:
        return [table[gate] for gate in m.gates]

    def step(inner: Tracer, item: Tensor, hidden: Tensor, cell: Tensor) -> list[Tensor]:
        joined = total(inner, w.times(inner, hidden, stacked(m.recurrence)), item)
        sums = dict(zip(m.gates, inner.split(joined, 1, len(m.gates)), strict=True))

        def gate(name: str, seen: Tensor) -> Tensor:
            y = sums[name]
            if name in m.peepholes:
                y = total(inner, y, inner.op("Mul", w.real(inner, m.peepholes[name]), seen))
            if name in m.norms:
                y = inner.op("Mul", inner.op("Standardize", y, epsilon=1e-8), m.norms[name])
                y = total(inner, y, m.biases[name])
            return _activate(inner, y, activation if name == "cell" else "SIGMOID")

        keep = gate("forget", cell)
        write = gate("input", cell) if "input" in sums else affine(inner, keep, -1, 1)
        fresh = inner.op("Mul", write, gate("cell", cell))
        cell = _clipped(inner, total(inner, inner.op("Mul", keep, cell), fresh), attrs["cell_clip"])
        hidden = inner.op("Mul", gate("output", cell), _activate(inner, cell, activation))
        if m.projection:
            hidden = total(inner, w.times(inner, hidden, [m.projection]), m.projection_bias)
            hidden = _clipped(inner, hidden, attrs["projection_clip"])
        return [hidden, cell]

    fed = total(
        t,
        w.times(t, m.x, stacked(m.weights)),
        m.extra and w.times(t, m.extra, stacked(m.extra_weights)),
        None if m.norms else t.op("Concat", *stacked(m.biases), axis=0),
    )
    return unroll(t, step, [m.hidden, m.cell], fed, attrs)


@define("circle.SVDF", "F F F num? F -> F F", quantized_attrs=DYNAMIC_RANGE_ATTRS)
def svdf(
    x: Tensor,
    features: Tensor,
    times: Tensor,
    bias: Maybe,
    state: Tensor,
    *,
    rank: int,
    activation: str,
    **_: Any,
) -> list[Shape]:
    """Each filter weighs its last few responses, and `rank` filters add up to a unit."""
    check_activation(activation)
    at_least("rank", [rank], 1)
    batch, depth = has_rank(x, "the input", 2, 2)
    filters, memory = has_rank(times, "the time weights", 2, 2)
    at_least("memory sizes", [memory], 1, "shape")
    has_shape(features, "the feature weight matrix", (filters, depth))
    agree(filters // rank * rank, filters, "its rank needs {} filters, and there are {}")
    has_shape(bias, "the bias", (filters // rank,))
    _holds(state, "the state", batch, filters, memory)
    return [(batch, filters // rank), state.dims]


def remember(t: Tracer, state: Tensor, responses: Tensor, memory: int) -> Tensor:
    """An SVDF's state as [batch, filters, memory], less its oldest responses and with new ones."""
    kept = t.slice(t.reshape(state, [*responses.sizes, memory]), 2, 1, memory)
    return t.op("Concat", kept, t.unsqueeze(responses, 2), axis=2)


def by_unit(t: Tracer, history: Tensor, times: Tensor, rank: int) -> Tensor:
    batch, filters, memory = history.sizes
    terms = t.reshape(t.op("Mul", history, times), [batch, filters // rank, rank * memory])
    return t.op("ReduceSum", terms, t.ints([2]), keepdims=0)


def decompose_svdf(
    w: RnnWeights, t: Tracer, *operands: Any, rank: int, activation: str, **_: Any
) -> list[Tensor]:
    x, features, times, bias, state = operands
    history = remember(t, state, w.times(t, x, [features]), times.sizes[1])
    y = total(t, by_unit(t, history, w.real(t, times), rank), bias)
    return [_activate(t, y, activation), t.reshape(history, state.sizes)]


def _macs(y: Tensor, x: Tensor, *operands: Maybe, matrices: Sequence[int], **_: Any) -> Dim:
    present = (operands[i] for i in matrices if i < len(operands))
    return product(x.dims[:-1]) * sum(product(matrix.dims) for matrix in present if matrix)


rnn_layer.decomposition(partial(decompose_rnn, RnnWeights()))
lstm_layer.decomposition(partial(decompose_lstm, RnnWeights()))
svdf.decomposition(partial(decompose_svdf, RnnWeights()))
rnn_layer.cost(partial(_macs, matrices=(0, 1, 5)))
lstm_layer.cost(partial(_macs, matrices=(*range(8), 15, *range(24, 28))))
svdf.cost(partial(_macs, matrices=(0, 1)))
