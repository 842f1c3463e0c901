"""Import the StableHLO operators that converters leave where no builtin fits."""

from nnkit.formats.circle.importer.importer import CircleImporter
from nnkit.formats.circle.importer.registry import builtin
from nnkit.formats.circle.importer.subgraphs import subgraph_at
from nnkit.formats.circle.unknown_fields import UNKNOWN
from nnkit.graph.dtypes import BOOL
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import has_length
from nnkit.support.errors import NotSupported

Numbers = tuple[int, ...] | None

_BINARY = {  # the core operator for numbers, and for booleans
    "ADD": ("Add", "Or"),
    "MULTIPLY": ("Mul", "And"),
    "MAXIMUM": ("Max", "Or"),
    "MINIMUM": ("Min", "And"),
    "AND": ("BitwiseAnd", "And"),
    "OR": ("BitwiseOr", "Or"),
}
_REDUCTIONS = {
    **dict.fromkeys(("ADD", "STABLEHLO_ADD"), "add"),
    **dict.fromkeys(("MUL", "STABLEHLO_MULTIPLY"), "mul"),
    **dict.fromkeys(("MAXIMUM", "STABLEHLO_MAXIMUM", "LOGICAL_OR"), "max"),
    **dict.fromkeys(("MINIMUM", "STABLEHLO_MINIMUM", "LOGICAL_AND"), "min"),
}


def _binary(e: CircleImporter, a: Tensor, b: Tensor) -> Tensor:
    if a.quant or b.quant:
        raise NotSupported("is not supported on quantised tensors")
    for_numbers, for_booleans = _BINARY[e.node.op.removeprefix("STABLEHLO_")]
    return e.op(for_booleans if a.dtype == BOOL else for_numbers, a, b)


for _name in _BINARY:
    builtin(f"STABLEHLO_{_name}", "left right")(_binary)


@builtin("STABLEHLO_SHIFT_LEFT", "input shift")
def _shift_left(e: CircleImporter, x: Tensor, shift: Tensor) -> Tensor:
    return e.op("BitShift", x, shift, direction="LEFT")


def _reduction(e: CircleImporter, index: int) -> str:
    """How a subgraph combines an old value with a new one. It is recognised, and never run."""
    graph = subgraph_at(e, index)
    if len(graph.inputs) == 2 and not graph.nodes and graph.outputs == graph.inputs[1:]:
        return "none"
    if len(graph.inputs) == 2 and len(graph.nodes) == 1:
        (node,) = graph.nodes
        direct = set(node.inputs) == set(graph.inputs) and node.outputs == graph.outputs
        plain = node.attrs.get("fused_activation_function", "NONE") == "NONE"
        if direct and plain and UNKNOWN not in node.attrs and node.kind in _REDUCTIONS:
            return _REDUCTIONS[node.kind]
    raise NotSupported("is supported only with a sum, product, maximum or minimum as its subgraph")


def _dilate_and_pad(
    e: CircleImporter, x: Tensor, value: Tensor, steps: Numbers, pads: Tensor
) -> Tensor:
    apart = e.op("circle.Dilate", x, e.ints(steps), value) if steps and set(steps) != {1} else x
    return e.op("Pad", apart, pads, value)


@builtin("STABLEHLO_PAD", "input value", "StablehloPadOptions")
def _pad(
    e: CircleImporter,
    x: Tensor,
    value: Tensor,
    *,
    edge_padding_low: Numbers,
    edge_padding_high: Numbers,
    interior_padding: Numbers,
) -> Tensor:
    low, high = edge_padding_low or (), edge_padding_high or ()
    has_length("edge_padding_high", high, len(low))
    steps = tuple(min(gap + 1, 2**63 - 1) for gap in interior_padding or ())
    return _dilate_and_pad(e, x, value, steps, e.ints([*low, *high]))


@builtin("STABLEHLO_REDUCE_WINDOW", "input start", "StablehloReduceWindowOptions")
def _reduce_window(
    e: CircleImporter,
    x: Tensor,
    start: Tensor,
    *,
    window_dimensions: Numbers,
    window_strides: Numbers,
    base_dilations: Numbers,
    window_dilations: Numbers,
    padding: Numbers,
    body_subgraph_index: int,
) -> Tensor:
    window, reduction = window_dimensions or (), _reduction(e, body_subgraph_index)
    if reduction == "none" or x.quant:
        raise NotSupported("is supported only as a sum, product or extreme of plain numbers")
    ones, pads = (1,) * len(window), padding or (0, 0) * len(window)
    padded = _dilate_and_pad(e, x, start, base_dilations, e.ints([*pads[::2], *pads[1::2]]))
    steps = {"strides": window_strides or ones, "dilations": window_dilations or ones}
    return e.op(
        "stablehlo.ReduceWindow", padded, start, window=window, reduction=reduction, **steps
    )


@builtin("STABLEHLO_GATHER", "data indices", "StablehloGatherOptions")
def _gather(
    e: CircleImporter,
    *operands: Tensor,
    offset_dims: Numbers,
    collapsed_slice_dims: Numbers,
    start_index_map: Numbers,
    index_vector_dim: int,
    slice_sizes: Numbers,
) -> Tensor:
    return e.op(
        "stablehlo.Gather",
        *operands,
        window=slice_sizes or (),
        window_axes=offset_dims or (),
        dropped=collapsed_slice_dims or (),
        mapped=start_index_map or (),
        vector_axis=index_vector_dim,
    )


@builtin("STABLEHLO_SCATTER", "data indices updates", "StablehloScatterOptions")
def _scatter(
    e: CircleImporter,
    *operands: Tensor,
    update_window_dims: Numbers,
    inserted_window_dims: Numbers,
    scatter_dims_to_operand_dims: Numbers,
    index_vector_dim: int,
    update_computation_subgraph_index: int,
) -> Tensor:
    return e.op(
        "stablehlo.Scatter",
        *operands,
        window_axes=update_window_dims or (),
        dropped=inserted_window_dims or (),
        mapped=scatter_dims_to_operand_dims or (),
        vector_axis=index_vector_dim,
        reduction=_reduction(e, update_computation_subgraph_index),
    )
