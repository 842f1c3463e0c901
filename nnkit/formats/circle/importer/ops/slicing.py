"""Circle's operators that cut tensors up, search them and look rows up."""

import numpy as np

from nnkit.formats.circle.importer.importer import CircleImporter
from nnkit.formats.circle.importer.ops import block_quantized
from nnkit.formats.circle.importer.registry import builtin, same_as
from nnkit.graph.block_quantization import BlockQuantization
from nnkit.graph.dtypes import FLOAT32, INT32, INT64, is_float
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import is_single, one_of
from nnkit.support.errors import NotSupported, RuleError
from nnkit.support.text import count

same_as("SLICE", "circle.Slice", "input begin size")
same_as("REVERSE_V2", "circle.Reverse", "input axes")
same_as("BATCH_TO_SPACE_ND", "circle.BatchToSpace", "input block crops")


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


def _parts(e: CircleImporter, option: str, stated: int) -> int:
    if stated != len(e.node.outputs):
        summary = f"has {count(len(e.node.outputs), 'output')}, and its {option} is {stated}"
        raise RuleError("operand-count", summary)
    return stated


@builtin("SPLIT_V", "input sizes axis", "SplitVOptions", outputs=None)
def _split_v(
    e: CircleImporter, x: Tensor, sizes: Tensor | None, axis: Tensor, *, num_splits: int
) -> list[Tensor]:
    parts = _parts(e, "num_splits", num_splits)
    return e.emit("circle.Split", [x, axis, sizes], {"parts": parts}, parts)


@builtin("SPLIT", "axis input", "SplitOptions", outputs=None)
def _split(e: CircleImporter, axis: Tensor, x: Tensor, *, num_splits: int) -> list[Tensor]:
    return _split_v(e, x, None, axis, num_splits=num_splits)


@builtin("UNPACK", "input", "UnpackOptions", outputs=None)
def _unpack(e: CircleImporter, x: Tensor, *, num: int, axis: int) -> list[Tensor]:
    return e.emit("circle.Unpack", [x], {"axis": axis, "parts": _parts(e, "num", num)}, num)


@builtin("SPACE_TO_BATCH_ND", "input block paddings")
def _space_to_batch(e: CircleImporter, x: Tensor, block: Tensor, paddings: Tensor) -> Tensor:
    return e.op("circle.SpaceToBatch", x, block, paddings, e.zero())


@builtin("ARG_MAX", "input axis", "ArgMaxOptions")
@builtin("ARG_MIN", "input axis", "ArgMinOptions")
def _arg_extreme(e: CircleImporter, x: Tensor, axis: Tensor, *, output_type: str) -> Tensor:
    one_of("output_type", output_type, ("INT32", "INT64"))
    to = INT32 if output_type == "INT32" else INT64
    return e.op("circle.ArgMinMax", _ordered(x), axis, largest=e.node.op == "ARG_MAX", to=to)


def _ordered(x: Tensor) -> Tensor:
    if x.quant and x.quant.per_channel:
        raise NotSupported("is not supported with a scale for each channel")
    return x


@builtin("TOPK_V2", "input k", outputs=2)
def _top_k(e: CircleImporter, x: Tensor, k: Tensor) -> list[Tensor]:
    to = e.index_type(1, ("int16", "int32", "int64"))
    return e.emit("circle.TopK", [_ordered(x), k], {"to": to}, 2)


@builtin("EMBEDDING_LOOKUP", "ids table")
def _embedding_lookup(e: CircleImporter, ids: Tensor, table: Tensor) -> Tensor:
    """With a quantised table and a float output, only the rows that are picked are dequantised."""
    quant, to = table.quant, e.output.dtype
    if isinstance(quant, BlockQuantization):
        return block_quantized.embedding_lookup(e, ids, table)
    if quant is None or to is None or not is_float(to):
        return e.op("Gather", table, ids, negative=0)
    if quant.axis:
        raise NotSupported("is not supported with a scale for each column")
    scale, zero_point = np.array(quant.scale, FLOAT32), np.array(quant.zero_point, INT32)
    return e.op("circle.EmbeddingLookup", table, ids, scale=scale, zero_point=zero_point, to=to)


@builtin("HASHTABLE_LOOKUP", "lookups keys values", outputs=2)
def _hashtable_lookup(e: CircleImporter, *operands: Tensor) -> list[Tensor]:
    return e.emit("circle.HashtableLookup", operands, {}, 2)


@builtin("BUCKETIZE", "input", "BucketizeOptions")
def _bucketize(e: CircleImporter, x: Tensor, *, boundaries: tuple[float, ...] | None) -> Tensor:
    edges = boundaries or ()
    if list(edges) != sorted(edges):
        raise RuleError("attribute", "has boundaries that are not in ascending order")
    return e.op("circle.Bucketize", x, boundaries=edges)


@builtin("ONE_HOT", "indices depth on off", "OneHotOptions")
def _one_hot(e: CircleImporter, *operands: Tensor, axis: int) -> Tensor:
    return e.op("circle.OneHot", *operands, axis=axis)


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
