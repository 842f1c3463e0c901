"""A tensor's values in one run, as real numbers however they are stored."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnkit.graph.dtypes import FLOAT64, UINT8, Array, DType, Quantization, is_integer
from nnkit.graph.model import Model, Node
from nnkit.graph.quantization import QuantParams
from nnkit.graph.tensor import Tensor, Unknown


@dataclass(frozen=True)
class Observed:
    array: Array
    params: QuantParams | None = None  # a float tensor has one too if it was just dequantised

    @property
    def real(self) -> Array:
        if self.params and is_integer(self.array.dtype):
            return self.params.real(self.array)
        with np.errstate(invalid="ignore"):
            return self.array.astype(FLOAT64)

    def holding(self, real: Array) -> Array:
        """Other real values, stored as this tensor is."""
        if self.params and is_integer(self.array.dtype):
            return self.params.stored(real)
        with np.errstate(all="ignore"):
            return real.astype(self.array.dtype)


def quant_params_of(model: Model) -> dict[Tensor, QuantParams]:
    """Circle states a tensor's quantisation. In ONNX it follows from the operators around it."""
    graph = model.graph
    stated = (x for x in graph.tensors if x.quant and x.quant.scale and x.dtype is not None)
    found = {x: QuantParams(x.quant, x.type) for x in stated if x.quant}
    held = {n.outputs[0]: n.attrs.get("value") for n in graph.nodes if n.kind == "Constant"}
    for node in graph.nodes:
        if node.kind == "DEQUANTIZE" and node.inputs[0] in found:
            found[node.outputs[0]] = found[node.operands[0]]
        elif (position := _RESULT_SCALE.get(node.op)) is not None:
            with suppress(Unknown, IndexError, AttributeError):
                params = _stated_params(node, position, held, found)
                found[node.outputs[0]] = params
                if node.op == "DequantizeLinear":
                    found[node.operands[0]] = params
    return found


# Where an ONNX operator has its result's scale. The zero point comes next.
_RESULT_SCALE = {
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear"), 1),
    **dict.fromkeys(("QLinearConv", "QLinearMatMul", "QLinearAdd", "QLinearMul"), 6),
    **dict.fromkeys(("QLinearGlobalAveragePool", "QLinearAveragePool", "QLinearSigmoid"), 3),
    **dict.fromkeys(("QLinearSoftmax", "QLinearLeakyRelu"), 3),
    "QLinearConcat": 0,
    "QGemm": 7,
}


def _stated_params(
    node: Node, position: int, held: dict[Tensor, Any], earlier: dict[Tensor, QuantParams]
) -> QuantParams:
    scale, zero = (x and held.get(x, x) for x in (node.input(position), node.input(position + 1)))
    if scale is None or node.attrs.get("block_size"):
        raise Unknown
    scales = tuple(scale.data.astype(FLOAT64).ravel().tolist())
    if zero is not None and not is_integer(zero.type):
        raise Unknown
    zeros = tuple(zero.ints()) if zero else (0,) * len(scales)
    dtype = zero.type if zero else _stored_type(node, earlier)
    if not is_integer(dtype):
        raise Unknown
    return QuantParams(Quantization(scales, zeros, node.attrs.get("axis", 1)), dtype)


def _stored_type(node: Node, earlier: dict[Tensor, QuantParams]) -> DType:
    """Of an operator that has no zero point to tell it."""
    from nnkit.formats.onnx.tensors import dtype_of

    if node.op == "DequantizeLinear":
        x = node.operands[0]
        stated = earlier[x].dtype if x in earlier else x.dtype
    else:
        stated = dtype_of(node.attrs.get("output_dtype", 0))
    return UINT8 if stated is None else stated


def is_quantized_model(model: Model) -> bool:
    """Whether it rounds activations to integers, so that correct runs can drift apart."""
    stored = {x for graph in model.all_graphs() for x in graph.tensors if x.constant}
    for node in (node for graph in model.all_graphs() for node in graph.nodes):
        live = [x for x in node.operands if x not in stored]
        if live and (any(x.quant for x in node.operands) or any(y.quant for y in node.outputs)):
            return True
        if live and node.op.startswith(("QLinear", "QuantizeLinear", "DynamicQuantize", "QGemm")):
            return True
    return False
