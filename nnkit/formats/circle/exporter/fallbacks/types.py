"""Compute a builtin operator in another type, and convert between types by a detour."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from nnkit.formats.circle.exporter.exporter import CircleExporter
from nnkit.formats.circle.exporter.litert_support import BUILTIN_OF
from nnkit.formats.circle.exporter.lookup_table import export_as_table
from nnkit.formats.circle.exporter.registry import NoKernel, Rejected, fallback
from nnkit.formats.circle.exporter.retype import with_other_sign
from nnkit.graph.dtypes import BOOL, FLOAT32, INT8, INT32, INT64, UINT8, UNIT_SCALE, DType
from nnkit.graph.model import Node
from nnkit.graph.quantization import QuantParams
from nnkit.graph.tensor import Tensor
from nnkit.targets.builtins import COMPARISONS, data_of, type_label
from nnkit.targets.target import EVERY_OPERATOR

# The types that can stand in for each, the exact ones first.
_STAND_INS = {
    "bool": (INT8, INT32, FLOAT32),
    **dict.fromkeys(("int8", "uint8", "int16"), (INT32, FLOAT32)),
    "int32": (INT64, FLOAT32),
    "int64": (INT32, FLOAT32),
}
_CONVERSIONS = ("CAST", "QUANTIZE", "DEQUANTIZE")
_DATA_FIRST = """ARG_MAX ARG_MIN BATCH_TO_SPACE_ND BROADCAST_TO CUMSUM GATHER GATHER_ND MEAN
    MIRROR_PAD PAD REDUCE_MAX REDUCE_MIN REDUCE_PROD RESHAPE REVERSE_V2 SLICE SPACE_TO_BATCH_ND
    SPLIT_V STRIDED_SLICE SUM TILE TRANSPOSE"""
_DATA_POSITIONS = {  # where the other operands are sizes, axes or indices
    **dict.fromkeys(_DATA_FIRST.split(), (0,)),
    **dict.fromkeys(("SELECT", "SELECT_V2"), (1, 2)),
    **dict.fromkeys(("SPLIT", "FILL"), (1,)),
    "PADV2": (0, 2),
    "DYNAMIC_UPDATE_SLICE": (0, 1),
}
_KEEP_THEIR_RESULT_TYPE = (*COMPARISONS.split(), "ARG_MAX", "ARG_MIN", "SHAPE")


@fallback("CAST DEQUANTIZE")
def _fold_weights(w: CircleExporter, node: Node) -> Tensor | None:
    """Store the widened weights themselves."""
    x, y = node.operands[0], node.outputs[0]
    if x.constant is None:
        return None
    if x.type.kind == "f" and x.size > 1:
        w.job.widened[x.type.name] = None
    is_real = node.op == "DEQUANTIZE" and x.quant
    return Tensor.of(QuantParams.of(x).real(x.data) if is_real else x.data, y.type, x.name)


@fallback("CAST")
def _wrap_to_bytes(w: CircleExporter, node: Node) -> Tensor | None:
    """Pass between plain 8-bit integers and wider types as quantised values with a scale of 1."""
    x, y = node.operands[0], node.outputs[0]
    if y.quant or not {x.type, y.type} & {INT8, UINT8}:
        return None
    if {x.type, y.type} == {INT8, UINT8}:
        return w.cast(w.cast(x, INT32), y.type)
    if x.type in (INT8, UINT8):
        marked = w.copy(x, replace(x, quant=UNIT_SCALE))
        return w.cast(w.dequantize(marked), y.type)
    whole = w.cast(x, INT32)
    if x.type != BOOL:  # as C does, keep the low byte
        low = -128 if y.type == INT8 else 0
        shifted = w.op("Sub", whole, w.like(low, whole))
        turns = w.write("FLOOR_DIV", [shifted, w.like(256, whole)], whole)
        whole = w.op("Sub", whole, w.op("Mul", turns, w.like(256, whole)))
    return w.copy(w.requantize(w.cast(whole, FLOAT32), replace(y, quant=UNIT_SCALE)), y)


@fallback("QUANTIZE")
def _quantize_by_detour(w: CircleExporter, node: Node) -> Tensor | None:
    """Quantise to the other 8-bit type, and then change the sign alone."""
    x, y = node.operands[0], node.outputs[0]
    if y.type not in (INT8, UINT8) or y.quant is None or y.quant.per_channel:
        return None
    return w.requantize(w.requantize(x, with_other_sign(y)), y)


@fallback("ARG_MAX ARG_MIN")
def _index_as_int32(w: CircleExporter, node: Node) -> Tensor | None:
    (x, axis), y = node.operands, node.outputs[0]
    if y.type == axis.type == INT32:
        return None
    found = w.write(node.op, [x, w.int32(axis)], replace(y, dtype=INT32), output_type="INT32")
    return w.cast(found, y.type)


@fallback(EVERY_OPERATOR)
def _with_other_sign(w: CircleExporter, node: Node) -> list[Tensor] | None:
    """Compute int8 as uint8, or the reverse. The change loses nothing."""
    data = data_of(node) if node.operands else Tensor()  # VAR_HANDLE has none
    if node.op in _CONVERSIONS or not data.quant or data.type not in (INT8, UINT8):
        return None

    def turn(x: Tensor) -> Tensor:
        if not x.quant or x.type != data.type:
            return x
        other = with_other_sign(x)
        return other if other.constant is not None else w.requantize(x, other)

    likes = [with_other_sign(y) if y.quant and y.type == data.type else y for y in node.outputs]
    outputs = [replace(y, name="") for y in likes]
    found = w.append(Node(node.op, [x and turn(x) for x in node.inputs], outputs, node.attrs))
    return [w.requantize(y, like) for y, like in zip(found, node.outputs, strict=True)]


@fallback(EVERY_OPERATOR)
def _by_table(w: CircleExporter, node: Node) -> list[Tensor] | None:
    """Look up the results of a builtin that is all of a core operator's export."""
    is_whole = node.op == BUILTIN_OF.get(w.node.op, w.node.op.upper())
    return export_as_table(w, w.node) if is_whole and node.inputs == w.node.inputs else None


@fallback(EVERY_OPERATOR)
def _in_floats(w: CircleExporter, node: Node) -> list[Tensor] | None:
    """Compute a quantised operator in float32, between DEQUANTIZE and QUANTIZE."""
    scaled = [x for x in node.operands if x.quant]
    if node.op in _CONVERSIONS or not scaled or node.subgraphs or not data_of(node).quant:
        return None

    def real(x: Tensor) -> Tensor:
        if x.quant and x.constant is not None:
            return Tensor.of(QuantParams.of(x).real(x.data), FLOAT32, x.name)
        return w.dequantize(x)

    likes = [Tensor("", FLOAT32, y.shape) if y.quant else y for y in node.outputs]
    found = w.write_all(node.op, [x and real(x) for x in node.inputs], likes, **node.attrs)
    results = [w.requantize(y, like) for y, like in zip(found, node.outputs, strict=True)]
    w.job.narrowed.setdefault((scaled[0].type.name, "float32"), {})[node.op] = None
    return results


@fallback(EVERY_OPERATOR)
def _in_another_type(w: CircleExporter, node: Node) -> list[Tensor] | None:
    """Compute between casts. A type that may not hold every value gets a note."""
    if node.op in _CONVERSIONS or node.subgraphs or not node.operands:
        return None
    data = data_of(node)
    for to in _STAND_INS.get(type_label(data), ()):
        if w.has_kernel_for(node.op, Tensor("", to)):
            with suppress(NoKernel, Rejected):
                return _between_casts(w, node, data.type, to)
    return None


def _between_casts(w: CircleExporter, node: Node, own: DType, to: DType) -> list[Tensor]:
    positions = _DATA_POSITIONS.get(node.op, range(len(node.inputs)))
    operands, may_round = [*node.inputs], False
    for position in positions:
        if (x := operands[position]) is None or x.type != own:
            continue
        if x.constant is None:
            may_round |= not np.can_cast(w.exact_forms.get(x, x).type, to)
        elif (x.data.astype(to).astype(own) != x.data).any():
            raise NoKernel(own)
        operands[position] = w.cast(x, to)
    keeps = node.op in _KEEP_THEIR_RESULT_TYPE
    likes = [y if keeps else Tensor("", to, y.shape) for y in node.outputs]
    found = w.write_all(node.op, operands, likes, **node.attrs)
    results = [w.cast(y, like.type) for y, like in zip(found, node.outputs, strict=True)]
    if may_round:
        w.job.narrowed.setdefault((own.name, to.name), {})[node.op] = None
    return results
