"""What `inspect` says of a model on a target: whether it runs there, and in how much memory."""

from nnkit.analysis.arena import micro_arena
from nnkit.analysis.inspection.result import ArenaSummary, MicroTargetSummary, TargetSummary
from nnkit.graph.model import Model
from nnkit.support.errors import Error
from nnkit.support.log import note
from nnkit.targets.micro.arena import POINTER_BYTES
from nnkit.targets.names import find_target
from nnkit.validation.validate import Report


def target_summary(model: Model, name: str, report: Report, has_shapes: bool) -> TargetSummary:
    """`model` is the file as it was loaded, and `report` its validation for the target."""
    target = find_target(name)
    summary = TargetSummary(
        target.name, target.title, target.version, list(target.formats), report.ok, report.errors
    )
    if name != "tflite-micro":
        return summary
    arena, reason = _arena_or_reason(model)
    if arena and has_shapes:
        note("the arena is for the sizes that the file stores; convert it to change those")
    return MicroTargetSummary(**vars(summary), arena=arena, no_arena_because=reason)


def _arena_or_reason(model: Model) -> tuple[ArenaSummary | None, str | None]:
    if model.format != "tflite":
        return None, "it depends on the TFLite file"
    try:
        arena = micro_arena(model)
    except Error as error:
        return None, error.faults[0].message
    return ArenaSummary(arena.size, arena.persistent, arena.activations, 8 * POINTER_BYTES), None
