"""Names for the numbers of the Circle schema, from Samsung's bindings.

Files do not store their schema's minor version, and each only added to the one before, so all are
read with the newest. TFLite's schema is the same but for the few places handled here.
"""

import re
from functools import cache
from typing import Any

import numpy as np
from circle_schema.v0_10 import circle

from nnkit.graph.dtypes import DType, dtype_named

bindings: Any = circle

_TFLITE_TYPES = {19: "INT2", 20: "UINT4", 21: "FLOAT8_E4M3FN", 22: "FLOAT8_E5M2"}
_TFLITE_DETAILS = {1: "CustomQuantization", 2: "BlockwiseQuantization", 3: "MultiAxisQuantization"}
_FIRST_CIRCLE_OPTIONS = 247  # Circle numbers its own options tables down from 254
_OPTION_ENUMS = {
    "padding": "Padding",
    "fused_activation_function": "ActivationFunctionType",
    "weights_format": "FullyConnectedOptionsWeightsFormat",
    "kernel_type": "LSTMKernelType",
    **dict.fromkeys(("in_data_type", "out_data_type", "out_type", "output_type"), "TensorType"),
    **dict.fromkeys(("quantized_bias_type", "idx_out_type"), "TensorType"),
    "MirrorPadOptions.mode": "MirrorPadMode",
    "RoPEOptions.mode": "RoPEMode",
}


@cache
def enum_names(enum: str) -> dict[int, str]:
    members = vars(getattr(getattr(bindings, enum), enum))
    return {value: name for name, value in members.items() if not name.startswith("_")}


def operator_name(code: int, is_circle: bool) -> str:
    known = enum_names("BuiltinOperator").get(code) if code >= 0 or is_circle else None
    return known or f"BUILTIN_{code}"


@cache
def type_label(code: int, is_circle: bool) -> str:
    is_shared = 0 <= code < min(_TFLITE_TYPES)
    names = enum_names("TensorType") if is_circle or is_shared else _TFLITE_TYPES
    return names.get(code, f"TYPE_{code}")


@cache
def type_code(label: str, is_circle: bool) -> int | None:
    """The format's number for a type, or None if it lacks the type."""
    codes = (*enum_names("TensorType"), *_TFLITE_TYPES)
    return next((code for code in codes if type_label(code, is_circle) == label), None)


def options_name(union: str, tag: int, is_circle: bool) -> str | None:
    """The name of an options table, or None if the bindings lack it."""
    return enum_names(union).get(tag) if is_circle or tag < _FIRST_CIRCLE_OPTIONS else None


def _details_names(is_circle: bool) -> dict[int, str]:
    return enum_names("QuantizationDetails") if is_circle else _TFLITE_DETAILS


def quantization_details(tag: int, is_circle: bool) -> str:
    return _details_names(is_circle).get(tag, f"QuantizationDetails {tag}")


def blockwise_tag(is_circle: bool) -> int:
    names = _details_names(is_circle)
    return next(tag for tag in names if names[tag] == "BlockwiseQuantization")


@cache
def element_type(label: str) -> DType | None:
    """The NumPy type for a label. None for handles and block formats, which stay opaque."""
    try:
        return dtype_named(label.lower())
    except TypeError:
        return None


@cache
def _snake_case(name: str) -> str:
    return re.sub("(?=[A-Z])", "_", name).lower()


def option_enum(table: str, name: str) -> str | None:
    """The enumeration that an option's values are from, if any."""
    return _OPTION_ENUMS.get(name) or _OPTION_ENUMS.get(f"{table}.{name}")


def _as_attributes(table: str, options: Any) -> dict[str, Any]:
    attrs = {}
    for field, value in vars(options).items():
        name = _snake_case(field)
        enum = option_enum(table, name)
        if enum and isinstance(value, int):  # StableHLO's padding is a list
            value = enum_names(enum).get(value, str(value))
        if isinstance(value, bytes):
            value = value.decode(errors="backslashreplace")
        attrs[name] = tuple(value.tolist()) if isinstance(value, np.ndarray) else value
    return attrs


def read_options(table: str, stored: Any) -> dict[str, Any]:
    """An options table by the schema's field names, with enumerations by name too."""
    module = getattr(bindings, table)
    accessor = getattr(module, table)()
    accessor.Init(stored.Bytes, stored.Pos)
    return _as_attributes(table, getattr(module, f"{table}T").InitFromObj(accessor))


def unknown_value(table: str, options: dict[str, Any]) -> tuple[str, str] | None:
    """The first option whose value its enumeration lacks, and that value."""
    for name, value in options.items():
        enum = option_enum(table, name)
        if enum and isinstance(value, str) and value not in enum_names(enum).values():
            return name, value
    return None


@cache
def default_options(table: str) -> dict[str, Any]:
    return _as_attributes(table, getattr(getattr(bindings, table), f"{table}T")()) if table else {}
