"""LSTM, GRU and RNN: one product for all the inputs, then a Scan over the steps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from nnkit.graph.dims import Dim, Shape, product
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import has_length, has_rank, has_shape, one_of
from nnkit.ops.core.composite import positions
from nnkit.ops.core.registry import define
from nnkit.ops.core.tracer import Tracer
from nnkit.ops.math.elementwise import affine, clamp

Activation = Callable[[Tracer, Tensor], Tensor]

_ATTRS = {
    "activations": None,
    "activation_alpha": None,
    "activation_beta": None,
    "clip": None,
    "direction": "forward",
    "hidden_size": None,
    "layout": 0,
}
# Each activation's parameters, with their defaults.
_ACTIVATIONS: dict[str, dict[str, float]] = {
    "Relu": {},
    "Tanh": {},
    "Sigmoid": {},
    "Softsign": {},
    "Softplus": {},
    "Affine": {"alpha": 1, "beta": 0},
    "LeakyRelu": {"alpha": 0.01},
    "ThresholdedRelu": {"alpha": 1},
    "ScaledTanh": {"alpha": 1, "beta": 1},
    "HardSigmoid": {"alpha": 0.2, "beta": 0.5},
    "Elu": {"alpha": 1},
}


def _activate(name: str, parameters: dict[str, float], t: Tracer, x: Tensor) -> Tensor:
    if name == "Affine":
        return affine(t, x, parameters["alpha"], parameters["beta"])
    if name == "ScaledTanh":
        return affine(t, t.op("Tanh", affine(t, x, parameters["beta"], 0)), parameters["alpha"], 0)
    return t.op(name, x, **parameters)


def _activations(
    defaults: Sequence[str], directions: int, attrs: dict[str, Any]
) -> list[Activation]:
    names = attrs["activations"] or [*defaults] * directions
    names = names[: directions if len(defaults) == 1 else None]  # RNN's default lists two
    has_length("activations", names, len(defaults) * directions)
    supplied = {key: iter(attrs[f"activation_{key}"] or ()) for key in ("alpha", "beta")}
    by_lower_case = {name.lower(): name for name in _ACTIVATIONS}
    found: list[Activation] = []
    for name in (by_lower_case.get(name.lower(), name) for name in names):
        one_of("activation", name, _ACTIVATIONS)
        parameters = {key: next(supplied[key], value) for key, value in _ACTIVATIONS[name].items()}
        found.append(partial(_activate, name, parameters))
    return found


def _factor(t: Tracer, x: Tensor, attrs: dict[str, Any]) -> Tensor:
    """What weights multiply. `byte_factors` rounds it to 256 levels over its own range."""
    if not attrs.get("byte_factors"):
        return x
    return t.op("DequantizeLinear", *t.emit("DynamicQuantizeLinear", [x], {}, 3))


@dataclass(frozen=True)
class _Direction:
    """What a cell needs for one direction."""

    recurrence: Tensor  # [hidden, gates * hidden]
    late_bias: Tensor | None  # the recurrence's bias, where it cannot join the input's
    peepholes: Sequence[Tensor] | None
    activations: Sequence[Activation]
    attrs: dict[str, Any]

    def gate(self, t: Tracer, which: int, x: Tensor) -> Tensor:
        limit = self.attrs["clip"]
        return self.activations[which](t, x if limit is None else clamp(t, x, -limit, limit))

    def recur(self, t: Tracer, hidden: Tensor, first: int, last: int) -> Tensor:
        """The product with the recurrence weights of the gates from `first` up to `last`."""
        hidden, width = _factor(t, hidden, self.attrs), self.recurrence.sizes[0]
        return t.op("MatMul", hidden, t.slice(self.recurrence, 1, first * width, last * width))


def _rnn_cell(t: Tracer, d: _Direction, x: Tensor, hidden: Tensor) -> list[Tensor]:
    return [d.gate(t, 0, t.op("Add", d.recur(t, hidden, 0, 1), x))]


def _gru_cell(t: Tracer, d: _Direction, x: Tensor, hidden: Tensor) -> list[Tensor]:
    width = hidden.sizes[1]
    gates = t.op("Add", d.recur(t, hidden, 0, 2), t.slice(x, 1, 0, 2 * width))
    update, reset = t.split(d.gate(t, 0, gates), 1, 2)
    if d.attrs["linear_before_reset"]:
        memory = d.recur(t, hidden, 2, 3)
        memory = memory if d.late_bias is None else t.op("Add", memory, d.late_bias)
        memory = t.op("Mul", memory, reset)
    else:
        memory = d.recur(t, t.op("Mul", reset, hidden), 2, 3)
    fresh = d.gate(t, 1, t.op("Add", memory, t.slice(x, 1, 2 * width, 3 * width)))
    return [t.op("Add", t.op("Mul", affine(t, update, -1, 1), fresh), t.op("Mul", update, hidden))]


def _lstm_cell(t: Tracer, d: _Direction, x: Tensor, hidden: Tensor, cell: Tensor) -> list[Tensor]:
    gates = t.split(t.op("Add", d.recur(t, hidden, 0, 4), x), 1, 4)

    def opened(which: int, seen: Tensor) -> Tensor:
        peek = d.peepholes and t.op("Mul", d.peepholes[which], seen)
        return d.gate(t, 0, t.op("Add", gates[which], peek) if peek else gates[which])

    write = opened(0, cell)
    keep = affine(t, write, -1, 1) if d.attrs["input_forget"] else opened(2, cell)
    cell = t.op("Add", t.op("Mul", keep, cell), t.op("Mul", write, d.gate(t, 1, gates[3])))
    return [t.op("Mul", opened(1, cell), d.activations[2](t, cell)), cell]


def _active_steps(t: Tracer, lengths: Tensor, steps: int) -> Tensor:
    """[step, batch, 1]. The Gather changes no length, but reports one that is out of range."""
    clock = t.cast(positions(t, steps + 1, 1), lengths.type)
    checked = t.op("Gather", clock, lengths, negative=0)
    return t.op("Less", t.unsqueeze(t.slice(clock, 0, 0, steps), 2), checked)


@dataclass(frozen=True)
class _Family:
    gates: int
    states: int
    activations: tuple[str, ...]
    cell: Callable[..., list[Tensor]]

    def shapes(self, x: Tensor, *others: Tensor | None, **attrs: Any) -> list[Shape]:
        weights, recurrence, bias, lengths, *initial, peepholes = (*others, *[None] * 5)[:7]
        assert recurrence is not None
        one_of("direction", attrs["direction"], ("forward", "reverse", "bidirectional"))
        one_of("layout", attrs["layout"], (0, 1))
        directions = 2 if attrs["direction"] == "bidirectional" else 1
        _activations(self.activations, directions, attrs)
        steps, batch, depth = has_rank(x, "the input", 3, 3)
        steps, batch = (batch, steps) if attrs["layout"] else (steps, batch)
        width = attrs["hidden_size"] or has_rank(recurrence, "the recurrence", 3, 3)[2]
        state = (batch, directions, width) if attrs["layout"] else (directions, batch, width)
        has_shape(weights, "the weights", (directions, self.gates * width, depth))
        has_shape(recurrence, "the recurrence", (directions, self.gates * width, width))
        has_shape(bias, "the bias", (directions, 2 * self.gates * width))
        has_shape(lengths, "the lengths", (batch,))
        has_shape(peepholes, "the peepholes", (directions, 3 * width))
        for start in initial:
            has_shape(start, "an initial state", state)
        sequence = (batch, steps, *state[1:]) if attrs["layout"] else (steps, *state)
        return [sequence, *[state] * self.states]

    def macs(self, y: Tensor, x: Tensor, weights: Tensor, again: Tensor, *_: Any, **a: Any) -> Dim:
        return product(x.dims[:2]) * (product(weights.dims) + product(again.dims))

    def trace(self, t: Tracer, x: Tensor, *others: Tensor | None, **attrs: Any) -> list[Tensor]:
        weights, recurrence, bias, lengths, *initial, peepholes = (*others, *[None] * 5)[:7]
        assert weights is not None and recurrence is not None
        swap = [1, 0, 2] if attrs["layout"] else [0, 1, 2]
        x, count, each = t.transpose(x, swap), weights.sizes[0], len(self.activations)
        (steps, batch, _), width = x.sizes, recurrence.sizes[2]
        activations = _activations(self.activations, count, attrs)
        active = lengths and _active_steps(t, lengths, steps)
        x, results = _factor(t, x, attrs), []
        for index in range(count):

            def own(tensor: Tensor, index: int = index) -> Tensor:
                return t.reshape(t.slice(tensor, 0, index, index + 1), tensor.sizes[1:])

            projected = t.op("MatMul", x, t.transpose(own(weights), [1, 0]))
            late = None
            if bias is not None:
                early, late = self._biases(t, own(bias), attrs)
                projected = t.op("Add", projected, early)
            direction = _Direction(
                t.transpose(own(recurrence), [1, 0]),
                late,
                t.split(own(peepholes), 0, 3) if peepholes else None,
                activations[index * each : (index + 1) * each],
                attrs,
            )
            states = [
                own(t.transpose(start, swap)) if start else t.fill([batch, width], 0, x.type)
                for start in initial[: self.states]
            ]
            backward = index == 1 or attrs["direction"] == "reverse"
            results.append(self._run(t, direction, states, projected, active, backward))
        sequence, *finals = zip(*results, strict=True)
        y = t.transpose(t.op("Stack", *sequence, axis=1), [2, 0, 1, 3] if swap[0] else range(4))
        return [y, *(t.transpose(t.op("Stack", *final), swap) for final in finals)]

    def _biases(
        self, t: Tracer, bias: Tensor, attrs: dict[str, Any]
    ) -> tuple[Tensor, Tensor | None]:
        """The bias to add to the input's product, and what must wait for the recurrence's."""
        first, second = t.split(bias, 0, 2)
        if not attrs.get("linear_before_reset"):
            return t.op("Add", first, second), None
        update, reset, late = t.split(second, 0, 3)
        early = t.op("Concat", update, reset, t.fill(late.sizes, 0, late.type), axis=0)
        return t.op("Add", first, early), late

    def _run(
        self,
        t: Tracer,
        direction: _Direction,
        states: list[Tensor],
        projected: Tensor,
        active: Tensor | None,
        backward: bool,
    ) -> list[Tensor]:
        """The output sequence, then the last states. A step not `active` changes nothing."""

        def step(inner: Tracer, *values: Tensor) -> list[Tensor]:
            old, (x, *mask) = values[: self.states], values[self.states :]
            new = self.cell(inner, direction, x, *old)
            if not mask:
                return [*new, new[0]]
            pairs = zip([*new, new[0]], [*old, inner.like(0, x)], strict=True)
            return [inner.op("Where", mask[0], a, b) for a, b in pairs]

        sequences = [projected, active] if active else [projected]
        *finals, y = t.scan(step, states, [t.flip(s, 0) if backward else s for s in sequences])
        return [t.flip(y, 0) if backward else y, *finals]


def _define(name: str, signature: str, family: _Family, **attrs: Any) -> None:
    operator = define(name, signature, attrs={**_ATTRS, **attrs})(family.shapes)
    operator.decomposition(family.trace)
    operator.cost(family.macs)


_define("RNN", "F F F F? int? F? -> F? F?", _Family(1, 1, ("Tanh",), _rnn_cell))
_define(
    "GRU",
    "F F F F? int? F? -> F? F?",
    _Family(3, 1, ("Sigmoid", "Tanh"), _gru_cell),
    linear_before_reset=0,
)
_define(
    "LSTM",
    "F F F F? int? F? F? F? -> F? F? F?",
    _Family(4, 2, ("Sigmoid", "Tanh", "Tanh"), _lstm_cell),
    input_forget=0,
    byte_factors=0,
)
