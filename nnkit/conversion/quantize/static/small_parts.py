"""Keep one scale from wiping out small values that share a tensor with large ones.

A detector's last Concat joins boxes in pixels with scores under 1. Attention adds a mask of -10000
to its scores.
"""

from nnkit.conversion.quantize.layers import FLOAT, Layer
from nnkit.conversion.quantize.scheme import Scheme
from nnkit.conversion.quantize.static.assignment import (
    ACTIVATION_TYPES,
    WIDE,
    Scales,
    constant_range,
)
from nnkit.conversion.quantize.static.network import Network
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.registry import Trait
from nnkit.ops.core.traits import has_trait
from nnkit.support.hints import join_hints, option
from nnkit.support.log import note
from nnkit.support.text import count, quote

MIN_STEPS = 24  # that a part's whole range needs
MIN_GAIN = 1.5  # a lift inside the model must divide some output's noise by this


def protect_small_parts(scheme: Scheme, network: Network, scales: Scales) -> None:
    """Lift the layers in which a part would be wiped out, or say that the types forbid it."""
    inner = []
    for layer in network.layers:
        if scheme.choice[layer] == FLOAT or not _mixes_parts(layer, network):
            continue
        part, steps = _smallest_part(layer, scheme.choice[layer], scales)
        if steps >= MIN_STEPS:
            continue
        tail = network.tail_from(layer) if has_trait(layer.head, Trait.JOINS) else None
        if tail is None:
            inner.append(layer)
        elif scheme.precision.io_type:
            _note_forbidden(layer, part, steps)
        else:
            for own in tail:
                scheme.start_as(own, FLOAT, _reason(layer))
    _lift_if_it_helps(scheme, inner, network, scales)


def _mixes_parts(layer: Layer, network: Network) -> bool:
    readers = network.final_readers(layer.output)
    is_mask = layer.head.op == "Add" and all(node and "Softmax" in node.op for node in readers)
    return has_trait(layer.head, Trait.JOINS) or is_mask


def _smallest_part(layer: Layer, dtype: str, scales: Scales) -> tuple[Tensor, float]:
    """The operand with the narrowest range that is not empty, and its steps in the result."""
    step = scales.of(layer.output, ACTIVATION_TYPES[dtype]).quant.scale[0]
    ranges = {x: constant_range(x) if x.constant else scales.extremes[x] for x in layer.data}
    steps = {x: (high - low) / step or float("inf") for x, (low, high) in ranges.items()}
    return min(steps.items(), key=lambda pair: pair[1])


def _lift_if_it_helps(
    scheme: Scheme, layers: list[Layer], network: Network, scales: Scales
) -> None:
    """A small part inside the model may not matter, so the outputs decide."""
    if not layers:
        return
    choice, reasons = dict(scheme.choice), dict[Layer, str]()
    for layer in layers:
        fits = _smallest_part(layer, WIDE, scales)[1] >= 10 * MIN_STEPS
        readers = network.reading_layers(layer.output)
        change = scheme.lifted(choice, [layer, *readers], WIDE if fits else FLOAT)
        choice |= change
        reasons |= dict.fromkeys(change, _reason(layer))
    before, after = (scheme.meter.noise(scheme.roundings(own)) for own in (scheme.choice, choice))
    if (before > MIN_GAIN * after).any():
        for layer, reason in reasons.items():
            scheme.start_as(layer, choice[layer], reason)


def _reason(layer: Layer) -> str:
    if has_trait(layer.head, Trait.JOINS):
        return f"one scale would wipe out a part of {quote(layer.name)}"
    return "one scale cannot hold both a mask and the scores"


def _note_forbidden(layer: Layer, part: Tensor, steps: float) -> None:
    name = quote(part.name) if part.name else "a part"
    fact = (
        f"one scale for {quote(layer.name)} leaves {name} only {count(int(steps) + 1, 'value')}, "
        f"and {option('io_type')} forbids floats there"
    )
    cure = f"end the model before that layer with {option('until')}, so each part has its own scale"
    note(join_hints(fact, cure))
