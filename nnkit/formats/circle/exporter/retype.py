"""Export a node in another element type, where there is no kernel for its own."""

from collections.abc import Callable
from dataclasses import replace

from nnkit.formats.circle.exporter.writer import CircleWriter
from nnkit.graph.dtypes import FLOAT32, INT8, INT32, INT64, UINT8, DType, type_name
from nnkit.graph.model import Node
from nnkit.graph.quantization import QuantParams
from nnkit.graph.tensor import Tensor
from nnkit.ops import OPERATORS
from nnkit.support.errors import NotSupported

_WIDER = {
    **dict.fromkeys(("bool", "int8", "uint8", "int16", "uint16"), INT32),
    **dict.fromkeys(("float16", "bfloat16"), FLOAT32),
    "uint32": INT64,
}
_NARROWER = {"float64": FLOAT32, "int64": INT32, "int32": FLOAT32}


def export_in_another_type(w: CircleWriter, node: Node, lacking: DType) -> list[Tensor]:
    """Export the node between casts: to a wider type, or else with a note to a narrower one."""
    name = type_name(lacking)
    to = _WIDER.get(name, _NARROWER.get(name))
    signature = OPERATORS[node.op].signature
    holds_data = [
        x is not None and x.dtype == lacking and signature.operand(position).word[0].isupper()
        for position, x in enumerate(node.inputs)
    ]
    if to is None or not any(holds_data):
        raise NotSupported(f"has no {w.job.format} kernel for {name}")
    data = [x for x, is_data in zip(node.inputs, holds_data, strict=True) if x and is_data]
    if lacking == INT64 and any(
        x.constant is not None and (x.data.astype(INT32) != x.data).any() for x in data
    ):
        raise NotSupported(f"has no {w.job.format} kernel for int64, and a constant past int32")
    are_sizes = all(x.symbols is not None or x.constant is not None for x in node.operands)
    if name in _NARROWER and not are_sizes:
        w.job.narrowed.setdefault((name, to.name), {})[node.source.kind] = None
    pairs = zip(node.inputs, holds_data, strict=True)
    operands = [w.cast(x, to) if x and changes else x for x, changes in pairs]
    results = w.emit(node.op, operands, node.attrs, len(node.outputs))
    return [w.cast(y, like.type) for y, like in zip(results, node.outputs, strict=True)]


def with_other_sign(x: Tensor) -> Tensor:
    """A quantised uint8 tensor's real values as int8, or an int8 one's as uint8."""
    dtype, shift = (INT8, -128) if x.dtype == UINT8 else (UINT8, 128)
    quant = QuantParams.of(x).quant
    quant = replace(quant, zero_point=tuple(zero + shift for zero in quant.zero_point))
    if x.constant is None:
        return Tensor("", dtype, x.shape, quant)
    return replace(Tensor.of((x.data.view(UINT8) ^ 128).view(dtype), name=x.name), quant=quant)


def _as_int8(x: Tensor) -> Tensor:
    return with_other_sign(x) if x.quant and x.dtype == UINT8 else x


def export_as_int8(
    w: CircleWriter, node: Node, export: Callable[[Node], list[Tensor]]
) -> list[Tensor]:
    """Export a uint8 node as int8, which more kernels take. The change loses nothing."""

    def signed(x: Tensor) -> Tensor:
        new = _as_int8(x)
        return new if new.constant is not None else w.signed.get(x) or w.requantize(x, new)

    operands = [x and signed(x) for x in node.inputs]
    found = export(replace(node, inputs=operands, outputs=[*map(_as_int8, node.outputs)]))
    results = [w.requantize(y, like) for y, like in zip(found, node.outputs, strict=True)]
    w.signed.update(zip(results, found, strict=True))
    return results


def export_as_float(w: CircleWriter, node: Node) -> list[Tensor]:
    """Export a quantised node in float32, between DEQUANTIZE and QUANTIZE, with a note."""
    operands = [x and w.dequantize(x) for x in node.inputs]
    results = w.emit(node.op, operands, node.attrs, len(node.outputs))
    activations = (x for x in node.operands if x.quant and x.constant is None)
    if (x := next(activations, None)) and node.op != "Requantize":
        w.job.narrowed.setdefault((x.type.name, "float32"), {})[node.source.kind] = None
    return [w.requantize(y, like) for y, like in zip(results, node.outputs, strict=True)]
