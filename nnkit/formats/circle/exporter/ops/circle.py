"""Export the core operators that came from Circle's own, and go back as they were."""

from typing import Any

from nnkit.formats.circle.exporter.exporter import CircleExporter
from nnkit.formats.circle.exporter.litert_support import BUILTIN_OF
from nnkit.formats.circle.exporter.registry import rule
from nnkit.graph.tensor import Tensor


@rule("circle.Slice", "circle.BatchToSpace", "circle.BroadcastArgs", "circle.SegmentSum")
def _as_builtin(w: CircleExporter, y: Tensor, *operands: Tensor) -> Tensor:
    return w.write(BUILTIN_OF[w.node.op], operands, y)


@rule("circle.DynamicUpdateSlice", "circle.MatrixSetDiag")
def _builtin_if_dynamic(w: CircleExporter, y: Tensor, *operands: Tensor) -> Tensor | None:
    """Use the builtin only for dynamic dimensions, since onert lacks it."""
    return (
        None if all(x.is_static for x in operands) else w.write(BUILTIN_OF[w.node.op], operands, y)
    )


@rule("circle.StridedSlice")
def _strided_slice(w: CircleExporter, y: Tensor, *operands: Tensor, **masks: Any) -> Tensor:
    return w.write("STRIDED_SLICE", operands, y, **masks)


@rule("circle.SpaceToBatch")
def _space_to_batch(w: CircleExporter, y: Tensor, *operands: Tensor) -> Tensor:
    """Leave out the padding value: it is the real number zero, as the builtin's is."""
    return w.write("SPACE_TO_BATCH_ND", operands[:3], y)


@rule("circle.ArgMinMax")
def _arg_min_max(w: CircleExporter, y: Tensor, x: Tensor, axis: Tensor, **attrs: Any) -> Tensor:
    name = "ARG_MAX" if attrs["largest"] else "ARG_MIN"
    return w.write(name, [x, axis], y, output_type=y.type.name.upper())
