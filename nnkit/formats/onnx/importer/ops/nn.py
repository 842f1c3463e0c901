"""Import Softmax, normalisations, Resize and grid operators, where opsets differ from the core."""

from typing import Any

from nnkit.formats.onnx.importer.importer import OnnxImporter
from nnkit.formats.onnx.importer.registry import special
from nnkit.graph.dims import unknown
from nnkit.graph.dtypes import FLOAT32, INT64
from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import has_shape, one_of
from nnkit.support.errors import NotSupported, RuleError


@special("Softmax", "LogSoftmax", "Hardmax")
def _softmax(e: OnnxImporter, node: Node, attrs: dict[str, Any]) -> Tensor | list[Tensor]:
    if e.opset >= 13 or attrs.get("axis") == -1:
        return e.emit_same(node, attrs)
    return over_last_axes(e, node.op, node.operands[0], attrs.get("axis", 1))


def over_last_axes(e: OnnxImporter, op: str, x: Tensor, axis: int) -> Tensor:
    """Softmax and its kin before opset 13, where all the axes from `axis` on count as one."""
    rows = e.op(op, e.op("Flatten", x, axis=axis))
    return e.op("Reshape", rows, e.op("Shape", x), allowzero=1)


@special("Resize", "Upsample")
def _resize(e: OnnxImporter, node: Node, attrs: dict[str, Any]) -> Tensor | list[Tensor]:
    if node.op == "Resize" and e.opset >= 11:
        return e.emit_same(node, attrs)
    scales = Tensor.of(attrs["scales"], FLOAT32) if "scales" in attrs else node.inputs[1]
    mode = attrs.get("mode", "nearest").replace("bilinear", "linear")
    rounding = "floor" if node.op == "Upsample" else "by_direction"  # Upsample never shrinks
    old_style = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": rounding}
    return e.op("Resize", node.inputs[0], None, scales, mode=mode, **old_style)


@special("BatchNormalization")
def _batch_normalization(e: OnnxImporter, node: Node, attrs: dict[str, Any]) -> list[Tensor]:
    if e.opset < 14 and len(node.outputs) > 3:
        raise NotSupported("is not supported with the saved statistics of training")
    return e.emit_same(
        node, {"training_mode": int(e.opset < 14 and len(node.outputs) > 1), **attrs}
    )


@special("GroupNormalization")
def _group_normalization(e: OnnxImporter, node: Node, attrs: dict[str, Any]) -> list[Tensor]:
    return e.emit_same(node, {**attrs, "per_group": int(e.opset < 21)})


@special("GridSample")
def _grid_sample(e: OnnxImporter, node: Node, attrs: dict[str, Any]) -> list[Tensor]:
    if e.opset < 20 and "mode" in attrs:
        one_of("mode", attrs["mode"], ("bilinear", "nearest", "bicubic"))
        attrs["mode"] = attrs["mode"].removeprefix("bi")
    return e.emit_same(node, attrs)


@special("AffineGrid")
def _affine_grid(e: OnnxImporter, node: Node, attrs: dict[str, Any]) -> Tensor:
    """Compute it here, since the standard's function body squeezes a batch of 1 away."""
    theta, size = node.operands
    rank = _grid_rank(e.inferred(theta), e.inferred(size))
    axes = [Tensor.of(axis, INT64) for axis in range(rank + 1, 1, -1)]  # x, y and z
    lengths = [e.op("Gather", size, axis) for axis in axes]
    columns = e.split(e.unsqueeze(theta, *range(1, rank + 1)), -1, rank + 1)
    *gains, grid = (e.op("Squeeze", column, e.ints([-1])) for column in columns)
    for place, (length, gain) in enumerate(zip(lengths, gains, strict=True)):
        centres = e.op("CastLike", _centres(e, length, attrs.get("align_corners", 0)), theta)
        grid = e.op("Add", grid, e.op("Mul", e.unsqueeze(centres, *range(1, place + 2)), gain))
    return grid


def _grid_rank(theta: Tensor, size: Tensor) -> int:
    """How many spatial axes an AffineGrid has: 2 or 3."""
    for rank in (2, 3):
        if size.shape == (rank + 2,) or (theta.shape or ())[1:] == (rank, rank + 1):
            has_shape(size, "the size", (rank + 2,))
            has_shape(theta, "theta", (unknown(), rank, rank + 1))
            return rank
    if size.is_static:
        raise RuleError("shape", "needs a size of 4 or 5 values", f"it is {size.type_text}")
    raise NotSupported("is not supported unless the model shows whether it is 2-D or 3-D")


def _centres(e: OnnxImporter, length: Tensor, align_corners: int) -> Tensor:
    """The positions of an axis's pixels, from -1 to 1. As in onnxruntime, one alone is last."""
    from_end = e.op("Range", e.op("Sub", length, e.ints(1)), e.ints(-1), e.ints(-1))
    halves = e.op("Mul", from_end, e.ints(2))
    if align_corners:
        length = e.op("Max", e.op("Sub", length, e.ints(1)), e.ints(1))
    else:
        halves = e.op("Add", halves, e.ints(1))
    offsets = e.op("Sub", length, halves)
    return e.op("Div", e.cast(offsets, FLOAT32), e.cast(length, FLOAT32))


@special("RoiAlign")
def _roi_align(e: OnnxImporter, node: Node, attrs: dict[str, Any]) -> list[Tensor]:
    if e.opset < 16:
        attrs["coordinate_transformation_mode"] = "output_half_pixel"
    return e.emit_same(node, attrs)
