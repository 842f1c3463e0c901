"""Circle's operators that rearrange or pick elements."""

from nnkit.formats.circle.importer.importer import CircleImporter
from nnkit.formats.circle.importer.registry import builtin, same_as
from nnkit.graph.dims import unknown
from nnkit.graph.dtypes import INT8, type_name
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import has_shape, one_of
from nnkit.support.errors import RuleError
from nnkit.support.text import count

same_as("DENSIFY", "Identity", "input")  # a sparse constant is dense by the time it is read
same_as("TRANSPOSE", "Transpose", "input permutation?")
same_as("EXPAND_DIMS", "Unsqueeze", "input axis")
same_as("TILE", "Tile", "input multiples")
same_as("BROADCAST_TO", "Expand", "input shape")
same_as("GATHER_ND", "GatherND", "data indices", negative=0)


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


@builtin("GATHER", "data indices", "GatherOptions")
def _gather(e: CircleImporter, x: Tensor, indices: Tensor, *, axis: int, batch_dims: int) -> Tensor:
    """int4 data may be widened to int8 on its way."""
    widens = type_name(x.dtype) == "int4" and e.output.dtype == INT8
    data = x.stored() if widens and x.constant else x
    found = e.op("Gather", data, indices, axis=axis, batch_dims=batch_dims, negative=0)
    return e.op("Identity", e.cast(found, INT8)) if widens else found


def _paired(paddings: Tensor) -> Tensor:
    has_shape(paddings, "the paddings", (unknown(), 2))
    return paddings


@builtin("PAD", "input paddings value?")
@builtin("PADV2", "input paddings value?")
def _pad(e: CircleImporter, x: Tensor, paddings: Tensor, value: Tensor | None) -> Tensor:
    if value is None and e.output.quant:
        value = e.zero()
    return e.op("Pad", x, _paired(paddings), value)


@builtin("MIRROR_PAD", "input paddings", "MirrorPadOptions")
def _mirror_pad(e: CircleImporter, x: Tensor, paddings: Tensor, *, mode: str) -> Tensor:
    one_of("mode", mode, ("REFLECT", "SYMMETRIC"))
    return e.op("Pad", x, _paired(paddings), mode=mode.lower())


@builtin("DEPTH_TO_SPACE", "input", "DepthToSpaceOptions")
def _depth_to_space(e: CircleImporter, x: Tensor, *, block_size: int) -> Tensor:
    return e.op("DepthToSpace", x, blocksize=block_size, channels_last=1)


@builtin("SPACE_TO_DEPTH", "input", "SpaceToDepthOptions")
def _space_to_depth(e: CircleImporter, x: Tensor, *, block_size: int) -> Tensor:
    return e.op("SpaceToDepth", x, blocksize=block_size, channels_last=1)
