"""What `inspect` says of a model on a target: whether it runs there, and in how much memory."""

from typing import Any

from nnkit.analysis.arena import micro_arena
from nnkit.graph.model import Model
from nnkit.support.errors import Error
from nnkit.targets.micro.arena import POINTER_BYTES
from nnkit.targets.names import find_target
from nnkit.validation.validate import Report


def target_summary(model: Model, name: str, report: Report) -> dict[str, Any]:
    """`model` is the file as it was loaded, and `report` its validation for the target."""
    target = find_target(name)
    summary = {
        "name": target.name,
        "title": target.title,
        "version": target.version,
        "formats": list(target.formats),
        "runs": report.ok,
        "faults": [fault.as_json() for fault in report.errors],
    }
    return summary | _arena_fields(model) if name == "tflite-micro" else summary


def _arena_fields(model: Model) -> dict[str, Any]:
    if model.format != "tflite":
        return {"arena": None, "no_arena_because": "it depends on the TFLite file"}
    try:
        arena = micro_arena(model)
    except Error as error:
        return {"arena": None, "no_arena_because": error.faults[0].message}
    sizes = {
        "bytes": arena.size,
        "persistent_bytes": arena.persistent,
        "activation_bytes": arena.activations,
        "pointer_bits": 8 * POINTER_BYTES,
    }
    return {"arena": sizes, "no_arena_because": None}
