"""Import the recurrent layers, which keep their state in variable tensors."""

from collections.abc import Sequence
from typing import Any

from nnkit.formats.circle.importer.importer import CircleImporter
from nnkit.formats.circle.importer.registry import builtin
from nnkit.formats.circle.read import INTERMEDIATES
from nnkit.graph.dims import differ
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import has_rank
from nnkit.ops.core.signature import check_count
from nnkit.support.errors import NotSupported, RuleError
from nnkit.support.text import quote


def _prefixed(prefix: str, roles: str) -> str:
    return " ".join(prefix + role for role in roles.split())


def _both_ways(roles: str) -> str:
    return f"{_prefixed('forward_', roles)} {_prefixed('backward_', roles)}"


_RNN = "weights recurrence bias state"
_GATES = "input? forget cell output"
_ANY_GATES = "input? forget? cell? output?"
_LSTM = (
    f"{_prefixed('input_to_', _GATES)} {_prefixed('recurrent_to_', _GATES)} "
    f"cell_to_input? cell_to_forget? cell_to_output? {_prefixed('bias_', _GATES)} "
    "projection? projection_bias?"
)
_STATES = "output_state cell_state"
_ONE_LSTM = f"input {_LSTM} {_STATES} {_prefixed('norm_', _ANY_GATES)}"
_TWO_LSTMS = (
    f"input {_both_ways(_LSTM)} {_both_ways(_STATES)} "
    f"aux_input? {_both_ways(_prefixed('aux_to_', _ANY_GATES))}"
)


def _emit_layer(
    e: CircleImporter, op: str, operands: Sequence[Any], states: Sequence[Any], **attrs: Any
) -> Tensor:
    """Emit a core layer, and keep the states that it yields."""
    for state in states:
        if not state.variable:
            summary = f"keeps its state in {quote(state.name)}, which is not a variable"
            raise RuleError("variable", summary)
    y, *finals = e.emit(op, operands, {**attrs, "asymmetric": e.asymmetric}, 1 + len(states))
    for state, final in zip(states, finals, strict=True):
        e.update(state, final)
    return y


def _check_rank(x: Tensor, rank: int) -> None:
    if x.shape is not None:
        has_rank(x, "the input", rank, rank)


@builtin("RNN", f"input {_RNN}", "RNNOptions")
def _rnn(e: CircleImporter, *operands: Tensor, fused_activation_function: str) -> Tensor:
    _check_rank(operands[0], 2)
    return _emit_layer(
        e, "circle.RNN", operands, operands[4:], activation=fused_activation_function
    )


@builtin("UNIDIRECTIONAL_SEQUENCE_RNN", f"input {_RNN}", "SequenceRNNOptions")
def _sequence_rnn(
    e: CircleImporter, *operands: Tensor, fused_activation_function: str, time_major: bool
) -> Tensor:
    _check_rank(operands[0], 3)
    attrs = {"activation": fused_activation_function, "time_major": time_major}
    return _emit_layer(e, "circle.RNN", operands, operands[4:], **attrs)


def _feeds(x: Tensor, extra: Tensor | None, weighted: bool) -> list[tuple[Tensor, Tensor | None]]:
    """Each direction's input and auxiliary input. With no weights, that is the backward input."""
    _check_rank(x, 3)
    return [(x, extra)] * 2 if weighted else [(x, None), (extra or x, None)]


def _merge_directions(e: CircleImporter, results: list[Tensor], merge: bool) -> list[Tensor]:
    outputs = 1 if merge else 2
    check_count(len(e.node.outputs), outputs, outputs, "output")
    return [e.op("Concat", *results, axis=-1)] if merge else results


@builtin(
    "BIDIRECTIONAL_SEQUENCE_RNN",
    f"input {_both_ways(_RNN)} aux_input? {_both_ways('aux_weights?')}",
    "BidirectionalSequenceRNNOptions",
    outputs=None,
)
def _bidirectional_rnn(
    e: CircleImporter,
    x: Tensor,
    *others: Any,
    fused_activation_function: str,
    time_major: bool,
    merge_outputs: bool,
) -> list[Tensor]:
    attrs = {"activation": fused_activation_function, "time_major": time_major}
    results = []
    for side, (fed, extra) in enumerate(_feeds(x, others[8], any(others[9:]))):
        own = others[4 * side :][:4]
        operands = [fed, *own, extra, others[9 + side]]
        results.append(
            _emit_layer(e, "circle.RNN", operands, own[3:], backward=bool(side), **attrs)
        )
    return _merge_directions(e, results, merge_outputs)


@builtin("UNIDIRECTIONAL_SEQUENCE_LSTM", _ONE_LSTM, "UnidirectionalSequenceLSTMOptions")
@builtin("LSTM", _ONE_LSTM, "LSTMOptions")
def _lstm(
    e: CircleImporter,
    *operands: Any,
    fused_activation_function: str,
    cell_clip: float,
    proj_clip: float,
    time_major: bool | None,
    backward: bool | None,
) -> Tensor:
    """Import one direction. No options table has `backward`, and LSTM's lacks `time_major`."""
    tensors = e.callers[-1].tensors
    return _emit_layer(
        e,
        "circle.LSTM",
        operands,
        operands[18:20],
        activation=fused_activation_function,
        cell_clip=cell_clip,
        projection_clip=proj_clip,
        time_major=time_major is None or time_major,
        backward=bool(backward),
        intermediates=tuple(tensors[i].quant for i in e.node.attrs.get(INTERMEDIATES, ())),
    )


@builtin("BIDIRECTIONAL_SEQUENCE_LSTM", _TWO_LSTMS, "BidirectionalSequenceLSTMOptions", None)
def _bidirectional_lstm(
    e: CircleImporter,
    x: Tensor,
    *others: Any,
    fused_activation_function: str,
    cell_clip: float,
    proj_clip: float,
    time_major: bool,
    merge_outputs: bool,
) -> list[Tensor]:
    results = [
        _lstm(
            e,
            fed,
            *others[17 * side :][:17],
            *others[34 + 2 * side :][:2],
            *[None] * 4,
            extra,
            *others[39 + 4 * side :][:4],
            fused_activation_function=fused_activation_function,
            cell_clip=cell_clip,
            proj_clip=proj_clip,
            time_major=time_major,
            backward=bool(side),
        )
        for side, (fed, extra) in enumerate(_feeds(x, others[38], any(others[39:])))
    ]
    return _merge_directions(e, results, merge_outputs)


@builtin("SVDF", "input feature_weights time_weights bias? state", "SVDFOptions")
def _svdf(e: CircleImporter, *operands: Any, rank: int, fused_activation_function: str) -> Tensor:
    attrs = {"rank": rank, "activation": fused_activation_function}
    return _emit_layer(e, "circle.SVDF", operands, operands[4:], **attrs)


@builtin("GRU", "input weights bias? recurrence recurrent_bias? state", "GRUOptions")
def _gru(
    e: CircleImporter,
    *operands: Any,
    fused_activation_function: str,
    return_sequences: bool,
    time_major: bool,
) -> Tensor:
    """The steps lie along the first axis. The state is only where each call starts from."""
    x, weights, bias, recurrence, late_bias, state = operands
    _check_rank(x, 3)
    if any(operand.quant for operand in e.node.operands):
        raise NotSupported("is not supported on quantised tensors")
    if fused_activation_function not in ("NONE", "TANH"):
        raise NotSupported(f"is not supported with the activation {fused_activation_function}")
    if not time_major and x.shape is not None and differ(x.shape[1], 1):
        raise NotSupported("is supported without time_major only on an input of [steps,1,depth]")
    biases = None
    if known := bias or late_bias:
        parts = (part or e.op("Sub", known, known) for part in (bias, late_bias))
        biases = e.unsqueeze(e.op("Concat", *parts, axis=0), 0)
    weights, recurrence, state = (e.unsqueeze(v, 0) for v in (weights, recurrence, state))
    inputs = [x, weights, recurrence, biases, None, state]
    sequence, last = e.emit("GRU", inputs, {"linear_before_reset": 1}, 2)
    return e.op("Squeeze", sequence, e.ints([1])) if return_sequences else last
