"""Tell which layers a quantised model has in other types, and which outputs it has ruined."""

from collections import Counter
from collections.abc import Sequence

from nnkit.conversion.quantize.accuracy import RUINED_BELOW, Accuracy, OutputLoss
from nnkit.conversion.quantize.layers import FLOAT, Choice, Layer, LayerType
from nnkit.conversion.quantize.precision import Precision
from nnkit.conversion.quantize.scheme import Scheme
from nnkit.support.errors import Error
from nnkit.support.hints import advise, advise_value, join_hints, option
from nnkit.support.log import note
from nnkit.support.text import count, quote, series


def lifted_layers(scheme: Scheme, choice: Choice) -> list[LayerType]:
    """The layers that the search for a ratio has changed."""
    changed = (layer for layer in scheme.layers if choice[layer] != scheme.choice[layer])
    return _rows([(layer, choice[layer], f"lifted by {option('min_sqnr')}") for layer in changed])


def float_layers(scheme: Scheme, choice: Choice) -> list[LayerType]:
    """The layers that never had the type that was asked for, each with the reason."""
    kept = [
        (x, choice[x], why) for x, why in scheme.reasons.items() if choice[x] == scheme.choice[x]
    ]
    kept += [(Layer([node]), FLOAT, "it has no integer form") for node in scheme.float_nodes()]
    return _rows(sorted(kept, key=lambda row: row[0].head.source.index))


def _rows(layers: Sequence[tuple[Layer, str, str]]) -> list[LayerType]:
    """One row for each of the source's operators and type, since one may be several layers."""
    rows: dict[tuple[str, str], LayerType] = {}
    for layer, dtype, reason in layers:
        rows.setdefault((layer.name, dtype), LayerType(layer.name, layer.operator, dtype, reason))
    return [*rows.values()]


def note_losses(accuracy: Accuracy | None, kept: Sequence[LayerType], precision: Precision) -> None:
    """Note the kinds of operator that stayed float, and each output that is ruined."""
    if floats := [layer.operator for layer in kept if layer.dtype == FLOAT]:
        kinds = series(sorted(set(floats)), most=50)
        note(f"{count(len(floats), 'operator')} stayed in float32: {kinds}")
    cure = (
        advise_value("min_sqnr", "20", "win it back with {}") if precision.min_sqnr is None else ""
    )
    verb = "is"
    if accuracy and accuracy.measured_on == "made-up":
        verb = "may be"
        cure = advise("calibrate", "the inputs were made up, so measure on typical ones with {}")
    losses = sorted(accuracy.outputs if accuracy else (), key=lambda loss: loss.sqnr)
    if ruined := [loss for loss in losses if loss.sqnr < RUINED_BELOW]:
        worst, *others = ruined
        fact = f"{_subject(worst)} {verb} ruined by quantising: its signal-to-noise ratio is"
        names = series([quote(loss.name) for loss in others])
        also = others and f"under {RUINED_BELOW} dB too: {names}"
        note(join_hints(f"{fact} {worst.sqnr:.1f} dB", also or "", cure))


def out_of_reach(
    goal: float, best: Accuracy, lifted: Sequence[LayerType], precision: Precision
) -> Error:
    """The error for a ratio that no quantised model was found to keep."""
    message = f"no quantised model keeps {goal:g} dB; the best that was found keeps {best.sqnr:.1f}"
    details = [f"{_subject(loss)}: {loss.sqnr:.1f} dB" for loss in best.outputs]
    for dtype, number in Counter(layer.dtype for layer in lifted).items():
        details.append(f"it has {count(number, 'layer')} lifted to {dtype}")
    cures = ["no file was written", f"ask for less with {option('min_sqnr')}, or use float16"]
    if precision.io_type:
        cures.append(f"{option('io_type')} rounds the inputs and outputs whatever is lifted")
    return Error.of("too-noisy", message, join_hints(*cures), details)


def _subject(loss: OutputLoss) -> str:
    output = f"output {quote(loss.name)}"
    return f"part {loss.worst_place} of {output}" if loss.worst_place else output
