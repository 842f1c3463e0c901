"""Import the operators that slice, gather and pad."""

from nnkit.formats.circle.ggml import CODE_TYPES
from nnkit.formats.circle.importer.importer import CircleImporter
from nnkit.formats.circle.importer.ops import weight_only
from nnkit.formats.circle.importer.registry import builtin, same_as
from nnkit.graph.dims import unknown
from nnkit.graph.dtypes import INT8, type_name
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import has_shape, one_of

same_as("GATHER_ND", "GatherND", "data indices", negative=0)
same_as("SLICE", "circle.Slice", "input begin size")
same_as("REVERSE_V2", "circle.Reverse", "input axes")
same_as("BATCH_TO_SPACE_ND", "circle.BatchToSpace", "input block crops")


@builtin("GATHER", "data indices", "GatherOptions")
def _gather(e: CircleImporter, x: Tensor, indices: Tensor, *, axis: int, batch_dims: int) -> Tensor:
    """int4 data may be widened to int8 on its way."""
    if x.kind in CODE_TYPES:
        return weight_only.ggml_gather(e, x, indices, axis, batch_dims)
    widens = type_name(x.dtype) == "int4" and e.output.dtype == INT8
    data = x.stored() if widens and x.constant else x
    found = e.op("Gather", data, indices, axis=axis, batch_dims=batch_dims, negative=0)
    return e.op("Identity", e.cast(found, INT8)) if widens else found


def _require_pairs(paddings: Tensor) -> Tensor:
    has_shape(paddings, "the paddings", (unknown(), 2))
    return paddings


@builtin("PAD", "input paddings value?")
@builtin("PADV2", "input paddings value?")
def _pad(e: CircleImporter, x: Tensor, paddings: Tensor, value: Tensor | None) -> Tensor:
    if value is None and e.output.quant:
        value = e.zero()
    return e.op("Pad", x, _require_pairs(paddings), value)


@builtin("MIRROR_PAD", "input paddings", "MirrorPadOptions")
def _mirror_pad(e: CircleImporter, x: Tensor, paddings: Tensor, *, mode: str) -> Tensor:
    one_of("mode", mode, ("REFLECT", "SYMMETRIC"))
    return e.op("Pad", x, _require_pairs(paddings), mode=mode.lower())


@builtin("STRIDED_SLICE", "input begin end strides", "StridedSliceOptions")
def _strided_slice(
    e: CircleImporter,
    *operands: Tensor,
    begin_mask: int,
    end_mask: int,
    ellipsis_mask: int,
    new_axis_mask: int,
    shrink_axis_mask: int,
    offset: bool,
) -> Tensor:
    return e.op(
        "circle.StridedSlice",
        *operands,
        begin_mask=begin_mask,
        end_mask=end_mask,
        ellipsis_mask=ellipsis_mask,
        new_axis_mask=new_axis_mask,
        shrink_axis_mask=shrink_axis_mask,
        offset=offset,
    )


@builtin("SPACE_TO_BATCH_ND", "input block paddings")
def _space_to_batch(e: CircleImporter, x: Tensor, block: Tensor, paddings: Tensor) -> Tensor:
    return e.op("circle.SpaceToBatch", x, block, paddings, e.zero())
