"""Show what `convert` wrote, and what quantising has cost."""

from __future__ import annotations

from dataclasses import asdict
from itertools import groupby
from typing import TYPE_CHECKING, Any, TextIO

from nnkit.commands import terminal
from nnkit.commands.compare_report import show_verification, verification_json
from nnkit.support.text import byte_size, count, quote, series

if TYPE_CHECKING:
    from nnkit.conversion.quantize.accuracy import Accuracy, OutputLoss
    from nnkit.conversion.quantize.layers import LayerType
    from nnkit.conversion.result import Conversion, NameRow

MAX_OUTPUTS = 10
_SAMPLES = {
    "held-out": "kept out of calibration",
    "calibration": "also used to calibrate",
    "given": "given",
    "made-up": "made up",
}


def conversion_json(done: Conversion) -> dict[str, Any]:
    return {
        **vars(done),
        "verification": done.verification and verification_json(done.verification),
        "accuracy": done.accuracy and {**asdict(done.accuracy), "sqnr": done.accuracy.sqnr},
        "lifted_layers": [*map(asdict, done.lifted_layers)],
        "float_layers": [*map(asdict, done.float_layers)],
    }


def show_conversion(done: Conversion, to: TextIO | None) -> None:
    from nnkit.conversion.output import OutputFile

    for edit in done.edits:
        terminal.write(edit, to=to)
    _show_names("input", done.inputs, to)
    _show_names("output", done.outputs, to)
    if done.verification is not None:
        if done.accuracy is not None:
            is_own = not done.verification.runtime
            terminal.write("before quantising:" if is_own else "the quantised model:", to=to)
        show_verification(done.verification, to)
    if done.accuracy is not None:
        _show_accuracy(done.accuracy, to)
    _show_layers(done.float_layers, to)
    _show_layers(done.lifted_layers, to)
    place = "standard output" if done.path is None else quote(done.path)
    before = f" (from {byte_size(done.source_size)})" if done.source_size else ""
    operators = count(sum(done.operators.values()), "operator")
    facts = [done.format, byte_size(done.size) + before, operators]
    if done.copied:
        rows = [*done.inputs, *done.outputs]
        is_renamed = done.edits or any(row["name"] != row["tensor_name"] for row in rows)
        facts.append("copied with new names" if is_renamed else "copied unchanged")
    if header := OutputFile(done.path, done.format).header:
        place += f" and {quote(header.name)}"
    terminal.write(f"wrote {place}: {', '.join(facts)}", to=to)


def _show_names(noun: str, rows: list[NameRow], to: TextIO | None) -> None:
    """Print a line for each input or output that has more than one name, or a scale."""
    for row in rows:
        others = [
            f"{quote(row[field])} {place}"
            for field, place in (
                ("tensor_name", "among the source's tensors"),
                ("signature_name", "in the signature"),
            )
            if row[field] not in (None, row["name"])
        ]
        if others:
            terminal.write(f"{noun} {quote(row['name'])} is {series(others)}", to=to)
        if "scale" in row:
            scale = f"scale {row['scale']:.9g} and zero point {row['zero_point']}"
            terminal.write(f"{noun} {quote(row['name'])} is {row['dtype']}, with {scale}", to=to)


def _show_accuracy(found: Accuracy, to: TextIO | None) -> None:
    samples = f"{count(found.samples, 'sample')} ({_SAMPLES[found.measured_on]})"
    terminal.write(f"after quantising, on {samples}:", to=to)
    # The first is the main one, as a language model's logits come before its cache.
    worst = sorted(found.outputs[1:], key=lambda loss: loss.sqnr)[: MAX_OUTPUTS - 1]
    shown = [loss for loss in found.outputs if loss is found.outputs[0] or loss in worst]
    for loss in shown:
        _show_output(loss, to)
    if left_out := len(found.outputs) - len(shown):
        terminal.write(
            f"and {count(left_out, 'more output')}, with {worst[-1].sqnr:.1f} dB or more", to=to
        )
    if found.worst_layers:
        heading = "the layers that lose most, with the ratio if only that layer were quantised:"
        terminal.write(heading, to=to)
    for layer in found.worst_layers:
        terminal.write(f"  {quote(layer.name)} ({layer.operator}): {layer.sqnr:.1f} dB", to=to)


def _show_output(loss: OutputLoss, to: TextIO | None) -> None:
    share = f"{loss.relative_error:.2%} of its largest magnitude"
    figures = [
        f"signal-to-noise ratio {loss.sqnr:.1f} dB",
        f"largest error {loss.max_error:.3g} ({share})",
    ]
    if loss.top_1_agreement is not None:
        figures.append(f"the same top class for {loss.top_1_agreement:.1%}")
    terminal.write(f"output {quote(loss.name)}: {', '.join(figures)}", to=to)
    for part in loss.parts[1:]:
        terminal.write(f"  part {part.where}: {part.sqnr:.1f} dB", to=to)


def _show_layers(layers: list[LayerType], to: TextIO | None) -> None:
    """Name the layers, with a heading for each type and reason."""

    def heading(layer: LayerType) -> str:
        return f"in {layer.dtype} ({layer.reason})"

    for text, group in groupby(sorted(layers, key=heading), heading):
        names = [f"{quote(layer.name)} ({layer.operator})" for layer in group]
        terminal.write(f"{count(len(names), 'layer')} {text}:", to=to)
        terminal.write(f"  {', '.join(names)}", to=to)
