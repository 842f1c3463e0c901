"""Import non-maximum suppression, and the custom operator that ends an SSD."""

import math
import struct
from contextlib import suppress
from dataclasses import MISSING, fields
from typing import Any

from nnkit.formats.circle.importer.importer import CircleImporter
from nnkit.formats.circle.importer.registry import builtin
from nnkit.graph.tensor import Tensor
from nnkit.support.errors import RuleError

_LIMITS = "boxes scores output_size iou_threshold score_threshold"


@builtin("NON_MAX_SUPPRESSION_V4", _LIMITS, outputs=2)
@builtin("NON_MAX_SUPPRESSION_V5", f"{_LIMITS} sigma", outputs=3)
def _non_max_suppression(e: CircleImporter, *operands: Tensor) -> list[Tensor]:
    indices, scores, found = e.emit("circle.NonMaxSuppression", operands, {}, 3)
    return [indices, scores, found] if len(e.node.outputs) == 3 else [indices, found]


def _numbers_in(options: bytes, names: list[str]) -> dict[str, float]:
    """Those of the named entries that a flexbuffer map has. Nested values are never followed."""
    from flatbuffers import flexbuffers

    found = {}
    try:
        entries = flexbuffers.GetRoot(options).AsMap
        for name in names:
            with suppress(KeyError):
                entry = entries[name]
                if entry.IsNumeric or entry.IsBool:
                    found[name] = float(entry.Value)
    except (struct.error, ValueError, TypeError, IndexError, KeyError, OverflowError):
        raise RuleError("attribute", "has options that are not a flexbuffer map") from None
    return found


def _settings(options: bytes) -> Any:
    from nnkit.ops.nn.nms import DetectionSettings  # few models need its operators

    wanted: Any = fields(DetectionSettings)
    found = _numbers_in(options, [field.name for field in wanted])
    for field in wanted:
        value = found.get(field.name, field.default)
        if value is MISSING or not math.isfinite(value):
            raise RuleError("attribute", f"lacks a number for its option {field.name}")
        found[field.name] = field.type(value)
    return DetectionSettings(**found)  # type: ignore[arg-type]


@builtin("custom.TFLite_Detection_PostProcess", "codes scores anchors", outputs=4)
def _detection_post_process(
    e: CircleImporter, *operands: Tensor, custom_options: bytes | None
) -> list[Tensor]:
    """Import on dequantised inputs, as LiteRT computes it."""
    real = [e.op("Requantize", x) if x.quant else x for x in operands]
    return e.emit(
        "circle.DetectionPostProcess", real, {"settings": _settings(custom_options or b"")}, 4
    )
