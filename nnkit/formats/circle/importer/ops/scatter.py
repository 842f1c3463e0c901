"""Import the operators that write elements at given positions."""

from nnkit.formats.circle.importer.importer import CircleImporter
from nnkit.formats.circle.importer.registry import builtin, same_as
from nnkit.graph.tensor import Tensor

same_as("SCATTER_ND", "circle.ScatterNd", "indices updates shape")
same_as("SEGMENT_SUM", "circle.SegmentSum", "data ids")
same_as("MATRIX_SET_DIAG", "circle.MatrixSetDiag", "input diagonal")
same_as("DYNAMIC_UPDATE_SLICE", "circle.DynamicUpdateSlice", "input update starts")
same_as("BROADCAST_ARGS", "circle.BroadcastArgs", "left right")
same_as("DILATE", "circle.Dilate", "input dilations value")


@builtin("UNSORTED_SEGMENT_SUM", "data ids count")
@builtin("UNSORTED_SEGMENT_PROD", "data ids count")
@builtin("UNSORTED_SEGMENT_MAX", "data ids count")
@builtin("UNSORTED_SEGMENT_MIN", "data ids count")
def _unsorted_segments(e: CircleImporter, *operands: Tensor) -> Tensor:
    name = e.node.op.removeprefix("UNSORTED_SEGMENT_").lower()
    reduction = {"sum": "add", "prod": "mul"}.get(name, name)
    return e.op("circle.UnsortedSegmentReduce", *operands, reduction=reduction)


@builtin("SPARSE_TO_DENSE", "indices shape values default", "SparseToDenseOptions")
def _sparse_to_dense(e: CircleImporter, *operands: Tensor, validate_indices: bool) -> Tensor:
    """`validate_indices` asks for sorted indices. As in LiteRT, any order is taken."""
    return e.op("circle.SparseToDense", *operands)


@builtin("MATRIX_DIAG", "diagonal")
def _matrix_diag(e: CircleImporter, x: Tensor) -> Tensor:
    return e.op("circle.MatrixDiag", x, e.zero())


@builtin("REVERSE_SEQUENCE", "input lengths", "ReverseSequenceOptions")
def _reverse_sequence(e: CircleImporter, *operands: Tensor, seq_dim: int, batch_dim: int) -> Tensor:
    return e.op("ReverseSequence", *operands, time_axis=seq_dim, batch_axis=batch_dim)
