"""Scales and zero points that make sense for their tensors."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from nnkit.graph.dims import differ
from nnkit.graph.model import Graph, Model
from nnkit.graph.tensor import Tensor
from nnkit.graph.types import FLOAT64, integer_range, is_integer, type_name
from nnkit.passes.infer import Inference
from nnkit.support.errors import Fault, RuleError
from nnkit.support.text import count

# The operand that an operator divides by.
_DIVISOR = {"QuantizeLinear": 1, "QLinearConv": 6, "QLinearMatMul": 6}


def quantization_faults(model: Model) -> dict[Tensor, Fault]:
    return {
        tensor: tensor.fault("tensor", error)
        for graph in model.graphs
        for tensor in graph.tensors
        if tensor.quant and not tensor.damaged and (error := _fault_in(tensor))
    }


def channel_faults(graph: Graph, inference: Inference) -> Iterator[Fault]:
    """Scales that do not fit the shape which a result turns out to have."""
    for y in (y for node in graph.walk() for y in node.outputs if y.name):
        if y.quant and y.quant.per_channel and not y.damaged and not _fault_in(y):
            found = replace(y, shape=inference.of(y).shape)
            if error := _fault_in(found):
                yield found.fault("tensor", error)


def scale_faults(graph: Graph, inference: Inference) -> Iterator[Fault]:
    """ONNX's scales are operands, and may be negative."""
    for node in graph.walk():
        position = _DIVISOR.get(node.op, len(node.inputs))
        scale = node.inputs[position] if position < len(node.inputs) else None
        known = scale and inference.of(scale)
        if known and known.constant is not None and known.type.kind not in "OSUc":
            values = known.data.astype(FLOAT64)
            if (unusable := values[(values == 0) | ~np.isfinite(values)]).size:
                summary = f"divides by the scale {unusable[0]:g}"
                detail = "a scale must be finite and not 0"
                error = RuleError("quantization", summary, detail, "quantise the model again")
                yield node.fault(error, inference.types)


def _fault_in(tensor: Tensor) -> RuleError | None:
    quant = tensor.quant
    assert quant is not None

    def fault(summary: str, detail: str) -> RuleError:
        return RuleError("quantization", summary, detail, "quantise the model again")

    if tensor.dtype is None or not is_integer(tensor.dtype):
        return fault(
            "has a scale", f"only integers can be quantised, not {type_name(tensor.dtype)}"
        )
    scales = count(len(quant.scale), "scale")
    if len(quant.zero_point) != len(quant.scale) or not quant.scale:
        return fault(f"has {scales} and {count(len(quant.zero_point), 'zero point')}", "")
    if (scale := next((s for s in quant.scale if not 0 < s < math.inf), None)) is not None:
        return fault(f"has the scale {scale:g}", "a scale must be positive and finite")
    low, high = integer_range(tensor.dtype)
    if (zero := next((z for z in quant.zero_point if not low <= z <= high), None)) is not None:
        return fault(f"has the zero point {zero}", f"{tensor.dtype.name} holds {low} to {high}")
    if quant.per_channel and tensor.shape is not None:
        if not 0 <= quant.axis < tensor.rank:
            return fault(f"is quantised along axis {quant.axis}", f"it has rank {tensor.rank}")
        if differ(channels := tensor.shape[quant.axis], len(quant.scale)):
            return fault(f"has {scales}", f"its axis {quant.axis} has {channels} channels")
    return None
