"""Export GridSample and RoiAlign, whose attributes changed between opsets."""

from typing import Any

from nnkit.formats.onnx.exporter.exporter import OnnxExporter
from nnkit.formats.onnx.exporter.registry import NeedsLaterOpset, rewrites
from nnkit.graph.tensor import Tensor


@rewrites("GridSample")
def _grid_sample(e: OnnxExporter, x: Tensor, grid: Tensor, *, mode: str, **attrs: Any) -> Any:
    """Adapt to opsets before 20, which take only images, and have other names for the modes."""
    if not 16 <= e.opset < 20:
        return None
    if x.shape is None or x.rank != 4:
        if not e.target.fixed:
            raise NeedsLaterOpset(20)
        return e.decompose_current()
    return e.keep(x, grid, mode=mode if mode == "nearest" else f"bi{mode}", **attrs)


@rewrites("RoiAlign")
def _roi_align(e: OnnxExporter, *operands: Tensor, **attrs: Any) -> list[Tensor] | None:
    if e.opset >= 16:
        return None
    if attrs.pop("coordinate_transformation_mode") != "output_half_pixel":
        raise NeedsLaterOpset(16)
    return e.keep(*operands, **attrs)
