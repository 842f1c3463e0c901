"""Fit a core node to the schema of the ONNX operator of its name, and to onnxruntime's kernels."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nnkit.formats.onnx.checks import Schema, parameter_at, schema_of
from nnkit.formats.onnx.exporter.registry import NEWEST_OPSET, NeedsLaterOpset
from nnkit.formats.onnx.opset_upgrade import SCATTERS_SINCE, attributes_to_operands
from nnkit.graph.dtypes import (
    FLOAT32,
    FLOAT64,
    INT8,
    INT32,
    INT64,
    UINT8,
    DType,
    is_float,
    is_integer,
    type_name,
)
from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor
from nnkit.ops import OPERATORS
from nnkit.support.errors import NotSupported

# The types of an operator's data that onnxruntime has kernels for at every opset, where those are
# fewer than the standard allows. It widens float16 by itself.
_KERNELS = {
    op: {"float16", "float32", "float64", "string", *types.split()}
    for types, ops in {
        "": "Gemm PRelu",
        "int32": "Relu",
        "int64 int8": "Unique",
        "int32 int64": "CumSum CumProd Einsum MatMul Max Min Pow Range ReduceL1 ReduceL2 "
        "ReduceLogSum ReduceLogSumExp ReduceMean ReduceProd ReduceSum ReduceSumSquare TopK",
        "int32 int64 int8 uint8": "ArgMax ArgMin Clip ReduceMax ReduceMin Resize",
        "int32 int64 uint8": "Where",
        "int32 int64 int8 uint8 bool": "Pad",
        "int32 int64 uint8 bool": "NonZero",
        "int32 int64 bool": "Equal Trilu",
    }.items()
    for op in ops.split()
}
WIDER = (UINT8, INT8, INT32, INT64, FLOAT32, FLOAT64)

# Attributes' values that are newer than the attributes.
_VALUES_SINCE = {
    "reduction": SCATTERS_SINCE,
    "coordinate_transformation_mode": {"half_pixel_symmetric": 19},
    "mode": {"wrap": 19},
}
# These only narrow which indices and shapes are valid, or choose how precisely to compute.
_IDLE = ("negative", "one_way", "even", "stash_type", "exact")


@dataclass
class Fitted:
    """The node as ONNX has it, once its operands are cast."""

    inputs: list[Tensor | None]
    attrs: dict[str, Any]
    input_types: list[DType | None]
    output_types: list[DType | None]


def fit(node: Node, opset: int) -> Fitted:
    """Fit a node to an opset. Raises NeedsLaterOpset if a later one has it, else NotSupported."""
    try:
        return _fit(node, opset)
    except NotSupported as error:
        for later in range(opset + 1, NEWEST_OPSET + 1):
            try:
                _fit(node, later)
            except NotSupported:
                continue
            raise NeedsLaterOpset(later) from None
        raise error


def _fit(node: Node, opset: int) -> Fitted:
    schema = schema_of(node.op, opset)
    if schema is None or (node.op == "GroupNormalization" and opset < 21):  # deprecated
        raise NotSupported("has no counterpart in ONNX")
    inputs, attrs = _operands_to_attributes(node, schema)
    if (most := schema.input_counts[1]) is not None and len(inputs) > most:
        raise NotSupported("has an operand that ONNX takes only as a constant, or not at all")
    defaults = OPERATORS[node.op].attrs if node.op in OPERATORS else {}
    for name, value in node.attrs.items():
        is_default = isinstance(value, int | float | str | tuple) and value == defaults.get(name)
        if value is None or (is_default and name not in schema.required):
            continue
        since = _VALUES_SINCE[name].get(value, 0) if name in _VALUES_SINCE else 0
        if name in schema.attributes and since <= opset:
            attrs[name] = value
        elif name not in _IDLE:
            raise NotSupported(f"has no counterpart in ONNX with {name} set as it is")
    return Fitted(inputs, attrs, *_types(node, inputs, schema))


def _operands_to_attributes(
    node: Node, schema: Schema
) -> tuple[list[Tensor | None], dict[str, Any]]:
    """The operands that this opset has, and as attributes, the constant ones that it lacks."""
    inputs, attrs = list(node.inputs), {}
    for name in schema.attributes.keys() & {"axes", "axis", "perm"}:
        position = len(attributes_to_operands(node.op, [None], {name: 0})) - 1
        x = inputs[position] if 0 < position < len(inputs) else None
        if x is not None and x.constant is not None:
            attrs[name] = x.ints()[0] if schema.attributes[name] == "INT" else x.ints()
            inputs[position] = None
    while len(inputs) > schema.input_counts[0] and inputs[-1] is None:
        inputs.pop()
    return inputs, attrs


def _types(
    node: Node, inputs: list[Tensor | None], schema: Schema
) -> tuple[list[DType | None], list[DType | None]]:
    """The types to compute in. Operands that share a type variable are widened together."""

    groups: dict[str, list[int]] = {}
    for position, x in enumerate(inputs):
        if x is not None and x.dtype is not None and not x.is_container:
            variable = parameter_at(schema.inputs, position).variable
            is_shared = variable and not variable.startswith("tensor(")
            groups.setdefault(variable if is_shared else f"input {position}", []).append(position)
    chosen: dict[str, DType] = {}
    input_types: list[DType | None] = [None] * len(inputs)
    for variable, positions in groups.items():
        found = [x.type for position in positions if (x := inputs[position])]
        data_position = 1 if node.op == "Where" else 0
        is_data = data_position in positions or node.op == "Pow"
        kernels = _KERNELS.get(node.op) if is_data else None
        wide = _choose_type(
            node.op, found, parameter_at(schema.inputs, positions[0]).types, kernels
        )
        if any(dtype != wide for dtype in found):
            chosen[variable] = wide
        for position in positions:
            input_types[position] = wide
    output_types = []
    for position, y in enumerate(node.outputs):
        result = parameter_at(schema.outputs, position)
        output_types.append(dtype := chosen.get(result.variable, y.dtype))
        known = dtype is not None and result.types and not y.is_container
        if known and type_name(dtype) not in result.types:
            raise NotSupported(f"has no counterpart in ONNX that yields {type_name(dtype)}")
    return input_types, output_types


def _choose_type(
    op: str, found: list[DType], allowed: frozenset[str], kernels: set[str] | None
) -> DType:
    """The type in which operands of the types `found` fit the schema and, if it can, a kernel."""
    same = found[:1] if len(set(found)) == 1 else []
    if not allowed:
        return found[0]
    exact = op not in OPERATORS or OPERATORS[op].kind == "exact"
    wider = [wide for wide in WIDER if all(holds(wide, dtype, op) for dtype in found)]
    if exact and op not in ("Unique", "NonZero", "Trilu"):  # its result may depend on the type
        wider = [INT64] if allowed == {"int64"} and INT64 in wider else []
    valid = [dtype for dtype in (*same, *wider) if type_name(dtype) in allowed]
    runnable = [dtype for dtype in valid if kernels is None or type_name(dtype) in kernels]
    if not runnable and (not valid or op in ("Relu", "PRelu", "Gemm")):
        raise NotSupported(f"has no counterpart in ONNX for {type_name(found[0])}")
    return (runnable or valid)[0]


def holds(wide: DType, dtype: DType, op: str) -> bool:
    """Whether the operator gives the same values when it works in the wider type."""
    moves = op in OPERATORS and OPERATORS[op].kind == "moves"
    if is_float(dtype):
        return is_float(wide) and wide.itemsize >= dtype.itemsize
    if is_float(wide) or not (is_integer(dtype) or dtype.kind == "b"):
        return False
    wraps = moves or op in ("CumSum", "CumProd", "MatMul", "ReduceSum", "ReduceProd", "Equal")
    return bool(np.can_cast(dtype, wide)) or (wraps and wide == INT64)
