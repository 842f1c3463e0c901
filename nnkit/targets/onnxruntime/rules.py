"""What onnxruntime's CPU provider refuses or computes wrongly in a valid model."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import onnx

from nnkit.graph.dims import Dim, shapes_differ, unknown_shape
from nnkit.graph.dtypes import FLOAT16, FLOAT32, is_float, type_name
from nnkit.graph.model import Model, Node
from nnkit.graph.tensor import Tensor, Unknown
from nnkit.support.hints import advise_value
from nnkit.support.text import plain, quote, series
from nnkit.targets.onnxruntime.functions import changed_operator
from nnkit.targets.onnxruntime.kernels import (
    NEWEST_IR_VERSION,
    NEWEST_OPSETS,
    kernel_table,
    kernels_at,
    types_by_position,
    without_kernel,
)
from nnkit.targets.onnxruntime.optimizer import crashing_matmuls
from nnkit.targets.target import Finding, Outcome, Target, Types, with_types

TARGET = Target("onnxruntime", "onnxruntime", "1.32", ("onnx",))

_FLOOR_MOD_SINCE = 28


def _convert(advice: str) -> str:
    """The advice, with converting for this target as the way to follow it."""
    return advice + advise_value(
        "target", TARGET.name, "; converting with {} does that where it can"
    )


def _refused(summary: str, advice: str) -> Finding:
    return Finding(summary, Outcome.REFUSES, _convert(advice))


def _wrong(summary: str, advice: str) -> Finding:
    return Finding(summary, Outcome.WRONG, _convert(advice))


@TARGET.file_rule
def _versions(model: Model, types: Types) -> Iterator[Finding]:
    if model.version > NEWEST_IR_VERSION or model.version < 1:
        summary = f"has IR version {model.version}"
        yield _refused(summary, f"write it with an IR version up to {NEWEST_IR_VERSION}")
    if "" not in model.opsets and any(not node.domain for node in model.graph.nodes):
        yield _refused("does not say which opset it uses", "add an opset_import")
    for domain, newest in NEWEST_OPSETS.items():
        if (opset := model.opsets.get(domain, 0)) > newest:
            summary = f"imports opset {opset} of {domain or 'ai.onnx'}"
            yield _refused(summary, f"write it with opset {newest} or lower")


@TARGET.file_rule
def _kernels(model: Model, types: Types) -> Iterator[Finding]:
    for node in (node for graph in model.all_graphs() for node in graph.nodes):
        if node.callee not in model.functions:
            newest = NEWEST_OPSETS.get(node.domain, 1)
            opset = min(model.opsets.get(node.domain, newest), newest)
            for finding in findings_at_opset(with_types(node, types), opset):
                yield finding._replace(subject=node)


def findings_at_opset(node: Node, opset: int) -> Iterator[Finding]:
    """What the runtime cannot run in a typed node, by the rules that depend on the opset."""
    yield from _missing_kernels(node, opset)
    with suppress(Unknown):
        if node.kind == "Attention" and node.input(1) and kernels_at(node.kind, opset):
            yield from _attention(node)  # without a kernel it takes the function, which is right
        is_floor_mod = node.kind == "Mod" and not node.attrs.get("fmod")
        if is_floor_mod and opset < _FLOOR_MOD_SINCE and is_float(node.operands[0].type):
            summary = f"works on floats without fmod, before opset {_FLOOR_MOD_SINCE}"
            yield _refused(summary, "use fmod, and correct the sign")


def _missing_kernels(node: Node, opset: int) -> Iterator[Finding]:
    """Say why the runtime has no kernel for a typed node, if it has none."""
    if (lacking := next(without_kernel(node, opset), None)) is None:
        return
    summary, advice = _explain(lacking, opset)
    if lacking is not node:
        summary = f"is expanded to {plain(lacking.kind)}, which {summary}"
    yield _refused(summary, advice)


def _explain(node: Node, opset: int) -> tuple[str, str]:
    """What the node's kernels lack, and what to do."""
    if kernels := kernels_at(node.kind, opset):
        types = types_by_position(node)
        nearest = min(kernels, key=lambda kernel: len(kernel.misfits(types)))
        at = nearest.misfits(types)[0]
        tensor = f"{'input' if at[0] == 'i' else 'output'} {at[1:]}"
        others = series(sorted(nearest.types[at]))
        return f"has no kernel for {types[at]} as {tensor}, only for {others}", "cast it"
    if opsets := [n for kernel in kernel_table().get(node.kind, ()) for n in kernel.opsets]:
        nearest_opset = min(opsets, key=lambda n: abs(n - opset))
        return f"has no kernel at opset {opset}", f"write the model with opset {nearest_opset}"
    return "has no kernel", "replace it with other operators"


@TARGET.file_rule
def _optimizer(model: Model, types: Types) -> Iterator[Finding]:
    for graph in model.all_graphs():
        for node in crashing_matmuls(graph, types):
            summary = "reads a Cast of a Transpose that moves the batch axis"
            yield Finding(summary, Outcome.CRASHES, _convert("cast before transposing"), node)


@TARGET.file_rule
def _subgraph_outputs(model: Model, types: Types) -> Iterator[Finding]:
    for node in model.graph.walk():
        for graph in node.subgraphs:
            own = {*graph.inputs, *graph.producers()}
            if any(y not in own and y.constant is None for y in graph.outputs):
                summary = "has a subgraph that returns an outer value as it is"
                yield _refused(summary, "pass it through an Identity")._replace(subject=node)


@TARGET.file_rule
def _function_opsets(model: Model, types: Types) -> Iterator[Finding]:
    """The runtime reads a function's operators at the model's opset."""
    for function in model.functions.values():
        if op := changed_operator(function, model.opsets.get("", 1)):
            summary = f"has a function {quote(function.name)} whose {plain(op)} is of another opset"
            yield _refused(summary, "inline the function")


@TARGET.rule("RNN GRU LSTM")
def _recurrent(node: Node) -> Iterator[Finding]:
    if node.attrs.get("layout"):
        yield _refused("has the batch first", "transpose its operands to layout 0")
    if not node.attrs.get("hidden_size"):
        yield _refused("has no hidden_size", "set that attribute")
    if type_name(node.operands[0].type) == "float64":
        yield _refused("works in float64", "unroll it, or cast to float32")


def _windows(node: Node, kernel: Sequence[int]) -> list[tuple[Dim, int, int]]:
    """Along each axis: the input's size, the window's extent and its stride."""
    ones = [1] * len(kernel)
    dilations, strides = node.attrs.get("dilations") or ones, node.attrs.get("strides") or ones
    extents = [(taps - 1) * gap + 1 for taps, gap in zip(kernel, dilations, strict=False)]
    sizes = (node.operands[0].shape or ())[2:] or unknown_shape(len(kernel))
    return list(zip(sizes, extents, strides, strict=False))


def _has_same_padding(node: Node) -> bool:
    return node.attrs.get("auto_pad") in ("SAME_UPPER", "SAME_LOWER")


def _skipped_cells(node: Node, kernel: Sequence[int]) -> int:
    """The most cells that SAME leaves after an axis's last window. The runtime crops by those."""
    return max(
        ((size - 1) % stride + 1 if isinstance(size, int) else stride) - extent
        for size, extent, stride in _windows(node, kernel)
    )


def _shifts_windows(node: Node, kernel: Sequence[int]) -> bool:
    """Whether the runtime's half of the negative padding is at least one cell."""
    return _skipped_cells(node, kernel) >= (2 if node.attrs["auto_pad"] == "SAME_UPPER" else 3)


_SKIPS = "has SAME padding with strides that skip the last cells"
_SAME_AND_DILATED = "has SAME padding with dilations"
_GIVE_PADS = "give the pads as numbers"


@TARGET.rule("Conv ConvInteger QLinearConv")
def _convolution(node: Node) -> Iterator[Finding]:
    if not _has_same_padding(node):
        return
    if max(node.attrs.get("dilations") or (1,)) > 1:
        yield _refused(_SAME_AND_DILATED, _GIVE_PADS)
    weights = node.operands[3 if node.op == "QLinearConv" else 1]
    if _shifts_windows(node, Tensor(shape=weights.dims[2:]).sizes):
        yield _wrong(_SKIPS, _GIVE_PADS)


@TARGET.rule("AveragePool LpPool MaxPool")
def _pool(node: Node) -> Iterator[Finding]:
    kernel = node.attrs["kernel_shape"]
    pads = node.attrs.get("pads") or ()
    if len(kernel) > 3:
        yield _refused(f"pools over {len(kernel)} axes", "pool over at most 3 at a time")
    if any(pad >= size for pad, size in zip(pads, [*kernel, *kernel], strict=False)):
        yield _refused("pads by its kernel's size or more", "pad with an operator of its own")
    if _has_same_padding(node):
        if [extent for _, extent, _ in _windows(node, kernel)] != list(kernel):
            yield _wrong(_SAME_AND_DILATED, _GIVE_PADS)
        elif node.op == "MaxPool" and _skipped_cells(node, kernel) > 0:
            yield _refused(_SKIPS, _GIVE_PADS)
        elif _shifts_windows(node, kernel):
            yield _wrong(_SKIPS, _GIVE_PADS)


@TARGET.rule("GlobalAveragePool GlobalLpPool GlobalMaxPool")
def _global_pool(node: Node) -> Iterator[Finding]:
    if (axes := node.operands[0].rank - 2) > 3:
        yield _refused(f"pools over {axes} axes", "use a reduction")


@TARGET.rule("Expand")
def _expand_to_nothing(node: Node) -> Iterator[Finding]:
    """The optimiser drops an inner Expand whose constant shape makes no axis larger."""
    x, y = node.operands[0], node.outputs[0]
    if node.operands[1].constant is not None and x.rank == y.rank:
        changed = {new for old, new in zip(x.dims, y.dims, strict=True) if old != new}
        if changed == {0}:
            yield _wrong("expands an axis from 1 to 0", "slice it instead")


@TARGET.rule("DeformConv GridSample LRN")
def _spatial_axes(node: Node) -> Iterator[Finding]:
    takes_volumes = node.op == "GridSample" and "cubic" not in node.attrs.get("mode", "")
    if (rank := node.operands[0].rank) != 4 and not (rank == 5 and takes_volumes):
        yield _refused(f"works at rank {rank}", "reshape to rank 4, or decompose it")


@TARGET.rule("LRN")
def _local_response(node: Node) -> Iterator[Finding]:
    if node.attrs["size"] % 2 == 0:
        yield _refused("has an even size", "decompose it")
    for name in ("alpha", "beta"):
        if node.attrs.get(name, 1) <= 0:
            yield _refused(f"has {name} set to 0 or less", "decompose it")


@TARGET.rule("Resize Upsample")
def _resize(node: Node) -> Iterator[Finding]:
    if (mode := node.attrs.get("mode", "nearest")) == "nearest":
        return
    x, y = node.operands[0], node.outputs[0]
    if x.rank not in ((2, 4) if mode == "cubic" else (2, 3, 4, 5)):
        yield _refused(f"interpolates at rank {x.rank}", "reshape to rank 4")
    elif x.rank > 3:
        scales = _scales(node, x, y)
        is_kept = [scale in (1, None) for scale in scales]
        shrinks = any(scale is not None and scale < 1 for scale in scales)
        is_slow = mode == "cubic" and shrinks and not node.attrs.get("antialias")
        is_channels_last = x.rank == 4 and is_kept[3] and not is_slow
        if not (is_kept[0] and (is_kept[1] or is_channels_last)):
            summary = (
                f"has mode {plain(mode)} along axes that the runtime takes for batch or channels"
            )
            yield _refused(summary, "transpose those axes to the end")


def _scales(node: Node, x: Tensor, y: Tensor) -> list[float | None]:
    """A Resize's factor along each axis, or None where that is not known."""
    given = node.input(2) if len(node.inputs) > 2 else node.input(1)
    if given is not None and given.constant is not None and given.size == x.rank:
        axes = [axis % x.rank for axis in node.attrs.get("axes") or range(x.rank)]
        return [float(given.data[axes.index(axis)]) for axis in range(x.rank)]
    return [
        new / old if isinstance(old, int) and isinstance(new, int) and old else None
        for old, new in zip(x.dims, y.dims, strict=True)
    ]


@TARGET.rule("Pad")
def _reflection(node: Node) -> Iterator[Finding]:
    if reflects_too_far(node):
        yield _refused("reflects more than its input has", "pad in several steps")


def reflects_too_far(node: Node) -> bool:
    """Whether a typed Pad reflects by an axis's size or more, after any cropping."""
    if node.attrs.get("mode") != "reflect":
        return False
    x, pads, axes = node.operands[0], node.input(1), node.input(3)
    try:
        widths = pads.ints() if pads else node.attrs["pads"]
        sizes = [x.dims[axis] for axis in axes.ints()] if axes else x.dims
    except Unknown:
        return False
    return any(
        isinstance(size, int) and max(before, after) >= max(size + min(before, after, 0), 1)
        for size, before, after in zip(sizes, widths, widths[len(sizes) :], strict=False)
    )


@TARGET.rule("ScatterElements ScatterND")
def _scatter(node: Node) -> Iterator[Finding]:
    reduction, name = node.attrs.get("reduction", "none"), type_name(node.operands[0].type)
    lacking = {"bfloat16", "bool"} if reduction in ("max", "min") else {"bfloat16", "float16"}
    if node.op == "ScatterND":
        lacking.add("float16")
    if reduction != "none" and name in lacking:
        yield _refused(f"reduces {name} with {plain(reduction)}", "cast to a wider type")


@TARGET.rule("MaxUnpool")
def _unpool(node: Node) -> Iterator[Finding]:
    if (axes := len(node.attrs["kernel_shape"])) > 3:
        yield _refused(f"unpools over {axes} axes", "scatter the values instead")


@TARGET.rule("ConvInteger MatMulInteger QLinearMatMul")
def _zero_points(node: Node) -> Iterator[Finding]:
    position = 3 if node.op == "ConvInteger" else 2
    if (zero_point := node.input(position)) and zero_point.size > 1:
        noun = "channel" if node.op == "ConvInteger" else "row"
        yield _refused(f"has a zero point for each {noun}", "subtract them beforehand")


@TARGET.rule("ReduceMax ReduceMin")
def _extreme_of_nothing(node: Node) -> Iterator[Finding]:
    x = node.operands[0]
    if type_name(x.type) == "bool" and 0 in x.dims:
        yield _refused("reduces an empty bool tensor", "reduce it as uint8")


def _attention(node: Node) -> Iterator[Finding]:
    shows_masked = len(node.outputs) > 3 and node.attrs.get("qk_matmul_output_mode") == 2
    if shows_masked and node.attrs.get("is_causal"):
        yield _wrong("yields its causally masked scores", "compute them with matmuls")
    if mask := node.input(3):
        if mask.rank < 2 or shapes_differ(mask.dims[-2:-1], node.operands[0].dims[-2:-1]):
            yield _refused("has a mask without a row for each query", "expand the mask")
        past = node.input(4)
        keys = node.operands[1].dims[-2] + (past.dims[-2] if past else 0)
        if shapes_differ(mask.dims[-1:], (keys,)):
            yield _refused("has a mask that is shorter than its keys", "pad the mask")


@TARGET.rule("Cast CastLike")
def _saturate(node: Node) -> Iterator[Finding]:
    is_float8 = type_name(node.outputs[0].type).startswith("float8")
    if node.attrs.get("saturate") == 0 and not is_float8:
        yield _refused("turns saturate off for a type that has no use for it", "remove that")


@TARGET.rule("QuantizeLinear")
def _precision(node: Node) -> Iterator[Finding]:
    precision = node.attrs.get("precision")  # a file has a type's number, and the exporter a type
    if isinstance(precision, int):
        precision = onnx.helper.tensor_dtype_to_np_dtype(precision) if precision else None
    if precision is not None and precision not in (FLOAT16, FLOAT32):
        yield _refused(f"divides in {type_name(precision)}", "divide beforehand")


@TARGET.rule("Einsum")
def _implicit_capitals(node: Node) -> Iterator[Finding]:
    equation = node.attrs["equation"]
    if "->" not in equation and any(c.isupper() and equation.count(c) == 1 for c in equation):
        yield _refused("implies an output that has capital letters", "write the output out")


@TARGET.rule("DFT")
def _transform_of_nothing(node: Node) -> Iterator[Finding]:
    if 0 in node.operands[0].dims and 0 not in node.outputs[0].dims:
        yield _refused("transforms a signal without samples", "use a constant of zeros")


@TARGET.rule("Scan")
def _scan_of_nothing(node: Node) -> Iterator[Finding]:
    axis = (node.attrs.get("scan_input_axes") or (0,))[-1]
    if node.operands[-1].dims[axis] == 0:
        yield _refused("has no steps", "use its initial states")


@TARGET.rule("com.microsoft.MultiHeadAttention")
def _packed_heads(node: Node) -> Iterator[Finding]:
    if any(x and x.rank == 5 for x in node.inputs[:2]):
        yield _refused("has its keys and values packed in one tensor", "split them")


@TARGET.rule("com.microsoft.MatMulNBits")
def _regrouped_zero_points(node: Node) -> Iterator[Finding]:
    zero_points = node.input(3)
    if node.input(4) and zero_points and not is_float(zero_points.type):
        yield _wrong("has packed zero points and a g_idx", "dequantise the weights")


@TARGET.rule("com.microsoft.QLinearSigmoid")
def _absent_zero_point(node: Node) -> Iterator[Finding]:
    if node.input(2) is None:
        yield Finding("has no zero point", Outcome.CRASHES, _convert("give it one of 0"))
