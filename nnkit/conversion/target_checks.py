"""Hold a converted model to its target, or tell of what its format's usual runtime would do."""

from dataclasses import replace

from nnkit.graph.model import Model
from nnkit.support.errors import Unsupported
from nnkit.support.hints import advise_value, join_hints
from nnkit.support.log import note
from nnkit.support.text import count
from nnkit.targets.names import find_target
from nnkit.targets.target import Target
from nnkit.validation.validate import Checked, check, target_faults

_USUAL_TARGETS = {"circle": "onert", "tflite": "litert"}


def runs_as_it_is(checked: Checked, target: Target | None, lenient: bool) -> bool:
    """Whether the target runs a copy of the model, in whichever of its formats."""
    if target is None:
        return True
    return not target_faults(replace(target, formats=(checked.model.format,)), checked, lenient)


def require_target(written: Model, target: Target, lenient: bool) -> None:
    """Raise Unsupported with all that the target cannot run."""
    if faults := target_faults(target, check(written, lenient=lenient), lenient):
        raise Unsupported(*faults)


def note_usual_target(written: Model, lenient: bool) -> None:
    """Tell the user if the runtime that the format is made for is known to fail on the model."""
    if written.format not in _USUAL_TARGETS:
        return
    target = find_target(_USUAL_TARGETS[written.format])
    if faults := target_faults(target, check(written, lenient=lenient), lenient):
        first, *others = faults
        more = f" (and {len(others):,} more)" if others else ""
        fact = f"{target.title} will not run this file rightly: {first.message}"
        cure = advise_value("target", target.name, "convert with {} to rewrite what it cannot run")
        note(join_hints(f"{fact}{more}", cure))


def note_saturation(written: Model) -> None:
    """Tell the user of int8 layers that onnxruntime gets wrong on some processors."""
    if written.format != "onnx":
        return
    from nnkit.targets.onnxruntime.saturation import saturating_layers

    if layers := [*saturating_layers(written.graph)]:
        fact = (
            f"on x86 without VNNI, onnxruntime's sums can saturate in {count(len(layers), 'layer')}"
        )
        note(join_hints(fact, "there, set its session option session.qdqisint8allowed to 1"))
