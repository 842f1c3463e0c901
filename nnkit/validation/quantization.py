"""Check that quantisation parameters fit their tensors, and that their values are usable."""

import math
from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from nnkit.graph.block_quantization import BlockQuantization
from nnkit.graph.dims import differ
from nnkit.graph.dtypes import FLOAT64, integer_range, is_integer, type_name
from nnkit.graph.model import Graph, Model
from nnkit.graph.tensor import Tensor
from nnkit.passes.shape_inference import Inference
from nnkit.support.errors import Fault, RuleError
from nnkit.support.text import count

# The position of the scale that each operator divides by.
_DIVISOR = {"QuantizeLinear": 1, "QLinearConv": 6, "QLinearMatMul": 6}


def quantization_faults(model: Model) -> dict[Tensor, Fault]:
    """Each tensor's fault. An odd value that Circle or TFLite runs with is only a warning."""
    faults = {}
    for graph in model.graphs:
        odd: dict[Tensor, RuleError] = {}
        for tensor in graph.tensors:
            if not tensor.quant or tensor.damaged:
                continue
            if error := _check_fit(tensor):
                faults[tensor] = tensor.fault("tensor", error)
            elif error := _check_values(tensor):
                odd[tensor] = error
        harmful = _find_harmful(model, graph, odd)
        for tensor, error in odd.items():
            faults[tensor] = (
                tensor.fault("tensor", error) if tensor in harmful else _as_warning(tensor, error)
            )
    return faults


def _find_harmful(model: Model, graph: Graph, odd: Collection[Tensor]) -> Collection[Tensor]:
    """Those of the tensors whose odd values leave some operator without a meaning."""
    if not odd or model.format not in ("circle", "tflite"):
        return odd
    from nnkit.formats.circle.importer.importer import needs_sound_scales

    uses = ((node, x) for node in graph.nodes for x in (*node.operands, *node.outputs))
    return {x for node, x in uses if x in odd and needs_sound_scales(node, x)}


def _as_warning(tensor: Tensor, error: RuleError) -> Fault:
    detail = "runtimes accept that here, and other tools may not"
    hint = "nothing, if the results are right; quantising the model again removes it"
    return tensor.fault(
        "tensor", RuleError("odd-quantization", error.summary, detail, hint), "warning"
    )


def channel_faults(graph: Graph, inference: Inference) -> Iterator[Fault]:
    """Find per-channel scales that do not fit the shape which a result turns out to have."""
    for y in (y for node in graph.walk() for y in node.outputs if y.name):
        if y.quant and y.quant.per_channel and not y.damaged and not _check_fit(y):
            found = replace(y, shape=inference.of(y).shape)
            if error := _check_fit(found):
                yield found.fault("tensor", error)


def scale_faults(graph: Graph, inference: Inference) -> Iterator[Fault]:
    """Find ONNX scales that are 0 or not finite. They are operands there, and may be negative."""
    for node in graph.walk():
        scale = node.input(_DIVISOR[node.op]) if node.op in _DIVISOR else None
        known = scale and inference.of(scale)
        if known and known.constant is not None and known.type.kind not in "OSUc":
            values = known.data.astype(FLOAT64)
            if (unusable := values[(values == 0) | ~np.isfinite(values)]).size:
                summary = f"divides by the scale {unusable[0]:g}"
                error = _error(summary, "a scale must be finite and not 0")
                yield node.fault(error, inference.types)


def _error(summary: str, detail: str) -> RuleError:
    return RuleError("quantization", summary, detail, "quantise the model again")


def _check_fit(tensor: Tensor) -> RuleError | None:
    """The error, if the parameters do not fit the tensor's type or shape, or each other."""
    quant = tensor.quant
    if quant is None or isinstance(quant, BlockQuantization):  # its reader has checked that
        return None
    if tensor.dtype is None or not is_integer(tensor.dtype):
        detail = f"only integers can be quantised, not {type_name(tensor.dtype)}"
        return _error("has a scale", detail)
    scales = count(len(quant.scale), "scale")
    if len(quant.zero_point) != len(quant.scale) or not quant.scale:
        return _error(f"has {scales} and {count(len(quant.zero_point), 'zero point')}", "")
    if quant.per_channel and tensor.shape is not None:
        if not 0 <= quant.axis < tensor.rank:
            return _error(f"is quantised along axis {quant.axis}", f"it has rank {tensor.rank}")
        if differ(channels := tensor.shape[quant.axis], len(quant.scale)):
            return _error(f"has {scales}", f"its axis {quant.axis} has {channels} channels")
    return None


def _check_values(tensor: Tensor) -> RuleError | None:
    """The error, if a scale is not positive and finite or a zero point is out of range."""
    quant = tensor.quant
    assert quant is not None
    if (scale := next((s for s in quant.scale if not 0 < s < math.inf), None)) is not None:
        return _error(f"has the scale {scale:g}", "a scale must be positive and finite")
    low, high = integer_range(tensor.type)
    if (zero := next((z for z in quant.zero_point if not low <= z <= high), None)) is not None:
        return _error(f"has the zero point {zero}", f"{tensor.type.name} holds {low} to {high}")
    return None
