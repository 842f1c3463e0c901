"""Hold an ONNX node to its operator's schema, as the installed onnx package states it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import onnx
from onnx.defs import OpSchema

from nnkit.formats.onnx.tensors import dtype_of
from nnkit.graph.dtypes import type_name
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.signature import check_count
from nnkit.support.errors import RuleError
from nnkit.support.text import quote, series, suggestion

ML_DOMAIN = "ai.onnx.ml"
ML_OPERATORS = (
    *("ArrayFeatureExtractor", "Binarizer", "CastMap", "CategoryMapper", "DictVectorizer"),
    *("FeatureVectorizer", "Imputer", "LabelEncoder", "LinearClassifier", "LinearRegressor"),
    *("Normalizer", "OneHotEncoder", "SVMClassifier", "SVMRegressor", "Scaler", "TreeEnsemble"),
    *("TreeEnsembleClassifier", "TreeEnsembleRegressor", "ZipMap"),
)

_PYTHON_TYPES: dict[str, type] = {"INT": int, "FLOAT": float, "STRING": str, "GRAPH": Graph}
_BINARY_ROLES: dict[tuple[str, ...], tuple[str, ...]] = {("A", "B"): ("left", "right")}


@dataclass(frozen=True)
class Parameter:
    name: str
    optional: bool
    variable: str  # operands that share a variable share a type; empty if they need not
    types: frozenset[str]  # element types; empty if it takes more than plain tensors


@dataclass(frozen=True)
class Schema:
    """An OpSchema in plain values, which are far quicker to read."""

    version: int
    inputs: tuple[Parameter, ...]
    input_counts: tuple[int, int | None]
    output_counts: tuple[int, int | None]
    outputs: tuple[Parameter, ...]
    attributes: dict[str, str]  # name: "INT", "FLOATS"...
    required: tuple[str, ...]
    roles: tuple[str, ...]


@cache
def schema_of(op: str, opset: int, domain: str = "") -> Schema | None:
    if not onnx.defs.has(op, min(opset, 2**31 - 1), domain):
        return None
    found = onnx.defs.get_schema(op, min(opset, 2**31 - 1), domain)

    def parameter(formal: OpSchema.FormalParameter) -> Parameter:
        names = [name[7:-1] for name in formal.types if name.startswith("tensor(")]
        types = frozenset(type_name(dtype_of(getattr(onnx.TensorProto, n.upper()))) for n in names)
        optional = formal.option == OpSchema.FormalParameterOption.Optional
        variable = formal.type_str if formal.is_homogeneous else ""
        return Parameter(formal.name, optional, variable, types)

    names = tuple(formal.name for formal in found.inputs)
    variadic = found.max_input > len(names)
    return Schema(
        found.since_version,
        tuple(map(parameter, found.inputs)),
        (found.min_input, None if variadic else found.max_input),
        (found.min_output, None if found.max_output > len(found.outputs) else found.max_output),
        tuple(map(parameter, found.outputs)),
        {name: str(attribute.type).split(".")[-1] for name, attribute in found.attributes.items()},
        tuple(name for name, attribute in found.attributes.items() if attribute.required),
        _BINARY_ROLES.get(names, names[:-1] if variadic else names),
    )


@cache
def first_opset(op: str) -> int | None:
    """The opset that brought the operator, if ONNX has it at all."""
    if not op.isidentifier() or not onnx.defs.has(op):
        return None
    return next(n for n in range(1, onnx.defs.onnx_opset_version() + 1) if onnx.defs.has(op, n))


def parameter_at(formals: tuple[Parameter, ...], position: int) -> Parameter:
    """The parameter that a tensor fills. The last one may take any number."""
    return formals[position if position < len(formals) else -1]


def check_node(node: Node, schema: Schema) -> None:
    """Check a node's operand counts and attributes. Raises RuleError."""
    check_count(len(node.inputs), *schema.input_counts, "input")
    check_count(len(node.outputs), *schema.output_counts, "output")
    for position, tensor in enumerate(node.inputs):
        if tensor is None and not (formal := parameter_at(schema.inputs, position)).optional:
            raise RuleError("operand-count", f"leaves out its input {formal.name}, which it needs")
    for name in schema.required:
        if name not in node.attrs:
            raise RuleError("attribute", f"lacks its required attribute {quote(name)}")
    for name, value in node.attrs.items():
        if name not in schema.attributes:
            known = (
                f"in this opset its attributes are: {series(sorted(schema.attributes)) or 'none'}"
            )
            hint = suggestion(name, schema.attributes) + known
            raise RuleError("attribute", f"has an unknown attribute {quote(name)}", hint=hint)
        if not _is_a(value, kind := schema.attributes[name]):
            detail = f"{quote(name)} must be of type {kind}"
            raise RuleError("attribute", "has an attribute of the wrong type", detail)


def _is_a(value: Any, kind: str) -> bool:
    if kind in ("INTS", "FLOATS", "STRINGS"):  # those of a tree ensemble have millions of items
        return isinstance(value, tuple) and {*map(type, value)} <= {_PYTHON_TYPES[kind[:-1]]}
    if kind.endswith("S"):
        return isinstance(value, tuple) and all(_is_a(item, kind[:-1]) for item in value)
    if "TENSOR" in kind:
        return isinstance(value, Tensor) and value.constant is not None
    return isinstance(value, _PYTHON_TYPES.get(kind, Tensor))


def check_types(node: Node, schema: Schema, types: Mapping[Tensor, Tensor]) -> None:
    """Check the inferred types of a node's tensors. Raises RuleError."""
    bound: dict[str, tuple[str, str]] = {}
    for formals, tensors in ((schema.inputs, node.inputs), (schema.outputs, node.outputs)):
        for position, tensor in enumerate(tensors):
            found = tensor and types.get(tensor, tensor)
            if found is None or found.dtype is None or found.kind != "tensor":
                continue
            formal, name = parameter_at(formals, position), type_name(found.dtype)
            if formal.types and name not in formal.types:
                allowed = series(sorted(formal.types), "or")
                detail = f"{formal.name} is {name}; in this opset it must be {allowed}"
                raise RuleError("type", "has a tensor of the wrong type", detail)
            other, expected = bound.setdefault(formal.variable, (formal.name, name))
            if formal.variable and expected != name:
                detail = (
                    f"{other} is {expected} and {formal.name} is {name}; they must be of one type"
                )
                raise RuleError("type", "mixes types", detail, "cast one of them")
