"""Import RESIZE_BILINEAR and RESIZE_NEAREST_NEIGHBOR."""

from nnkit.formats.circle.importer.importer import CircleImporter
from nnkit.formats.circle.importer.registry import builtin
from nnkit.graph.tensor import Tensor
from nnkit.support.errors import RuleError


@builtin("RESIZE_BILINEAR", "input size", "ResizeBilinearOptions")
@builtin("RESIZE_NEAREST_NEIGHBOR", "input size", "ResizeNearestNeighborOptions")
def _resize(
    e: CircleImporter, x: Tensor, size: Tensor, *, align_corners: bool, half_pixel_centers: bool
) -> Tensor:
    nearest = e.node.op != "RESIZE_BILINEAR"
    if align_corners and half_pixel_centers:
        if not nearest:
            raise RuleError("attribute", "sets both align_corners and half_pixel_centers")
        transform = "align_corners_half_pixel"
    elif half_pixel_centers:
        transform = "tf_half_pixel_for_nn" if nearest else "half_pixel"
    else:
        transform = "align_corners" if align_corners else "asymmetric"
    attrs = {
        "mode": "nearest" if nearest else "linear",
        "nearest_mode": "round_prefer_ceil" if align_corners else "floor",
        "coordinate_transformation_mode": transform,
    }
    return e.op("Resize", x, None, None, size, axes=(1, 2), litert_rounding=True, **attrs)
