"""Import the operators that reshape, transpose, join, split or fill tensors."""

from nnkit.formats.circle.importer.importer import CircleImporter
from nnkit.formats.circle.importer.registry import builtin, same_as
from nnkit.graph.dtypes import INT32
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import is_single
from nnkit.support.errors import RuleError
from nnkit.support.text import count

same_as("DENSIFY", "Identity", "input")  # a sparse constant is dense by the time it is read
same_as("TRANSPOSE", "Transpose", "input permutation?")
same_as("EXPAND_DIMS", "Unsqueeze", "input axis")
same_as("TILE", "Tile", "input multiples")
same_as("BROADCAST_TO", "Expand", "input shape")
same_as("RANGE", "Range", "start limit delta")


@builtin("RESHAPE", "input shape?", "ReshapeOptions")
def _reshape(
    e: CircleImporter, x: Tensor, shape: Tensor | None, *, new_shape: tuple[int, ...] | None
) -> Tensor:
    """The options give the shape unless a vector operand does. In them, [0] is a scalar."""
    if shape is None or (shape.shape is not None and shape.rank != 1):
        shape = e.ints(() if new_shape in (None, (0,)) else new_shape or ())
    return e.op("Reshape", x, shape, allowzero=1)


@builtin("SQUEEZE", "input", "SqueezeOptions")
def _squeeze(e: CircleImporter, x: Tensor, *, squeeze_dims: tuple[int, ...] | None) -> Tensor:
    return e.op("Squeeze", x, e.ints(squeeze_dims or ()))


@builtin("SHAPE", "input", "ShapeOptions")
def _shape(e: CircleImporter, x: Tensor, *, out_type: str) -> Tensor:
    return e.cast(e.op("Shape", x), e.index_type())


@builtin("CONCATENATION", "input*", "ConcatenationOptions")
def _concatenation(e: CircleImporter, *parts: Tensor, axis: int) -> Tensor:
    return e.op("Concat", *parts, axis=axis)


@builtin("PACK", "input*", "PackOptions")
def _pack(e: CircleImporter, *parts: Tensor, axis: int, values_count: int) -> Tensor:
    if values_count != len(parts):
        summary = f"has {count(len(parts), 'input')}, and its values_count is {values_count}"
        raise RuleError("operand-count", summary)
    return e.op("Stack", *parts, axis=axis)


@builtin("DEPTH_TO_SPACE", "input", "DepthToSpaceOptions")
def _depth_to_space(e: CircleImporter, x: Tensor, *, block_size: int) -> Tensor:
    return e.op("DepthToSpace", x, blocksize=block_size, channels_last=1)


@builtin("SPACE_TO_DEPTH", "input", "SpaceToDepthOptions")
def _space_to_depth(e: CircleImporter, x: Tensor, *, block_size: int) -> Tensor:
    return e.op("SpaceToDepth", x, blocksize=block_size, channels_last=1)


def _check_output_count(e: CircleImporter, option: str, stated: int) -> int:
    if stated != len(e.node.outputs):
        summary = f"has {count(len(e.node.outputs), 'output')}, and its {option} is {stated}"
        raise RuleError("operand-count", summary)
    return stated


@builtin("SPLIT_V", "input sizes axis", "SplitVOptions", outputs=None)
def _split_v(
    e: CircleImporter, x: Tensor, sizes: Tensor | None, axis: Tensor, *, num_splits: int
) -> list[Tensor]:
    parts = _check_output_count(e, "num_splits", num_splits)
    return e.emit("circle.Split", [x, axis, sizes], {"parts": parts}, parts)


@builtin("SPLIT", "axis input", "SplitOptions", outputs=None)
def _split(e: CircleImporter, axis: Tensor, x: Tensor, *, num_splits: int) -> list[Tensor]:
    return _split_v(e, x, None, axis, num_splits=num_splits)


@builtin("UNPACK", "input", "UnpackOptions", outputs=None)
def _unpack(e: CircleImporter, x: Tensor, *, num: int, axis: int) -> list[Tensor]:
    return e.emit(
        "circle.Unpack", [x], {"axis": axis, "parts": _check_output_count(e, "num", num)}, num
    )


@builtin("FILL", "shape value")
def _fill(e: CircleImporter, shape: Tensor, value: Tensor) -> Tensor:
    is_single(value, "the value")
    return e.op("Expand", e.reshape(value, ()), shape)


@builtin("ZEROS_LIKE", "input")
def _zeros_like(e: CircleImporter, x: Tensor) -> Tensor:
    return e.op("Expand", e.zero(), e.op("Shape", x))


@builtin("RANK", "input")
def _rank(e: CircleImporter, x: Tensor) -> Tensor:
    return e.cast(e.op("Size", e.op("Shape", x)), INT32)
