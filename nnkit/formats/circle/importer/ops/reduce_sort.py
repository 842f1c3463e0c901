"""Import reductions, CUMSUM, and the operators that search: ARG_MAX, TOPK_V2, WHERE and UNIQUE."""

from nnkit.formats.circle.importer.importer import CircleImporter
from nnkit.formats.circle.importer.registry import builtin
from nnkit.graph.dtypes import INT32, INT64
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import has_rank, one_of
from nnkit.support.errors import NotSupported


def _define_reduction(name: str, core: str) -> None:
    @builtin(name, "input axes", "ReducerOptions")
    def translate(e: CircleImporter, x: Tensor, axes: Tensor, *, keep_dims: bool) -> Tensor:
        return e.op(core, x, axes, keepdims=int(keep_dims), noop_with_empty_axes=1)


_define_reduction("MEAN", "ReduceMean")
_define_reduction("SUM", "ReduceSum")
_define_reduction("REDUCE_PROD", "ReduceProd")
_define_reduction("REDUCE_MAX", "ReduceMax")
_define_reduction("REDUCE_MIN", "ReduceMin")
_define_reduction("REDUCE_ANY", "ReduceMax")
_define_reduction("REDUCE_ALL", "ReduceMin")


@builtin("ARG_MAX", "input axis", "ArgMaxOptions")
@builtin("ARG_MIN", "input axis", "ArgMinOptions")
def _arg_min_max(e: CircleImporter, x: Tensor, axis: Tensor, *, output_type: str) -> Tensor:
    one_of("output_type", output_type, ("INT32", "INT64"))
    to = INT32 if output_type == "INT32" else INT64
    return e.op(
        "circle.ArgMinMax", _require_one_scale(x), axis, largest=e.node.op == "ARG_MAX", to=to
    )


def _require_one_scale(x: Tensor) -> Tensor:
    if x.quant and x.quant.per_channel:
        raise NotSupported("is not supported with a scale for each channel")
    return x


@builtin("TOPK_V2", "input k", outputs=2)
def _top_k(e: CircleImporter, x: Tensor, k: Tensor) -> list[Tensor]:
    to = e.index_type(1, ("int16", "int32", "int64"))
    return e.emit("circle.TopK", [_require_one_scale(x), k], {"to": to}, 2)


@builtin("CUMSUM", "input axis", "CumsumOptions")
def _cumsum(e: CircleImporter, *operands: Tensor, exclusive: bool, reverse: bool) -> Tensor:
    return e.op("CumSum", *operands, exclusive=int(exclusive), reverse=int(reverse))


@builtin("WHERE", "condition")
def _where(e: CircleImporter, condition: Tensor) -> Tensor:
    """The coordinates of what is not zero, one row for each."""
    real = e.op("Requantize", condition) if condition.quant else condition
    return e.cast(e.transpose(e.op("NonZero", real), [1, 0]), e.index_type())


@builtin("UNIQUE", "input", "UniqueOptions", outputs=2)
def _unique(e: CircleImporter, x: Tensor, *, idx_out_type: str) -> list[Tensor]:
    if x.shape is not None:
        has_rank(x, "the input", 1, 1)
    values, _, which = e.emit("Unique", [x], {"sorted": 0}, 3)
    return [values, e.cast(which, e.index_type(1))]
