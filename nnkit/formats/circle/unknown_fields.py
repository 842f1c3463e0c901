"""Notice what a file holds and nnkit's bindings lack: fields, union members and enum values.

A schema only ever adds fields to the end of a table, and a writer leaves out those that have their
default. So a slot in use past the last known one is a setting that nnkit cannot read. Each function
here returns the first such thing in words, or "" if there is none.
"""

import struct
from functools import cache
from types import SimpleNamespace
from typing import Any

from nnkit.formats.circle.schema import bindings, enum_names, quantization_details

UNKNOWN = "unknown_to_nnkit"  # the attribute that lists those on which an operator depends

# The tables that have another number of readable slots in TFLite than in Circle.
_TFLITE_SLOTS = {"Model": 10, "SubGraph": 6, "BlockwiseQuantization": 4}
_QUANT_SPEC = ("FullyConnectedOptions", 5)
_EXTERNAL_BUFFER_LISTS = (8, 9)  # slots of TFLite's Model


def slot_offset(slot: int) -> int:
    """Where a table's list of fields has this slot, as `Table.Offset` takes it."""
    return 4 + 2 * slot


def vector_length(table: Any, slot: int) -> int:
    offset = table.Offset(slot_offset(slot))
    return int(table.VectorLen(offset)) if offset else 0


@cache
def _known_slots(name: str, is_circle: bool) -> int:
    """How many fields the bindings know in a table. They tell that only to a builder."""
    if not is_circle and name in _TFLITE_SLOTS:
        return _TFLITE_SLOTS[name]
    counts: list[int] = []
    getattr(getattr(bindings, name), f"{name}Start")(SimpleNamespace(StartObject=counts.append))
    return counts[0]


def _first_slot_from(table: Any, first: int) -> int | None:
    start = table.Pos - struct.unpack_from("<i", table.Bytes, table.Pos)[0]
    end = start + struct.unpack_from("<H", table.Bytes, start)[0]
    if (start := start + slot_offset(first)) >= end:
        return None
    rest = bytes(table.Bytes[start:end])
    in_use = rest.lstrip(b"\0")
    return first + (len(rest) - len(in_use)) // 2 if in_use else None


def unknown_field(table: Any, name: str, is_circle: bool) -> str:
    """The first unknown field of `table`, a flatbuffers Table of the type `name`."""
    slot = _first_slot_from(table, _known_slots(name, is_circle))
    if slot is not None and (name, slot) == _QUANT_SPEC and not is_circle:
        if vector_length(table, slot):
            return f"{name}.quant_spec"
        slot = _first_slot_from(table, slot + 1)
    return "" if slot is None else f"field {slot} of {name}"


def unknown_in(stored: Any, is_circle: bool) -> str:
    """The first unknown field of an object of the bindings."""
    return unknown_field(stored._tab, type(stored).__name__, is_circle)


def external_buffers(root: Any, is_circle: bool) -> str:
    """TFLite's lists of weights in other files. They matter only to the tensors that name them."""
    listed = not is_circle and any(vector_length(root._tab, s) for s in _EXTERNAL_BUFFER_LISTS)
    return "Model.external_buffers" if listed else ""


def unknown_in_quantization(parameters: Any, is_circle: bool) -> str:
    """The first unknown part of the parameters. Only blockwise `details` are known."""
    if tag := parameters.DetailsType():
        name, details = quantization_details(tag, is_circle), parameters.Details()
        if name != "BlockwiseQuantization":
            return name
        if details is not None and (found := unknown_field(details, name, is_circle)):
            return found
    return unknown_in(parameters, is_circle)


def unknown_in_sparsity(sparsity: Any, rank: int, is_circle: bool) -> str:
    for position in range(min(sparsity.DimMetadataLength(), 2 * rank)):
        level = sparsity.DimMetadata(position)
        if level.Format() not in enum_names("DimensionType"):
            return f"DimensionType {level.Format()}"
        if found := unknown_in(level, is_circle):
            return found
        for tag, vector in (
            (level.ArraySegmentsType(), level.ArraySegments()),
            (level.ArrayIndicesType(), level.ArrayIndices()),
        ):
            if (name := enum_names("SparseIndexVector").get(tag)) is None:
                return f"SparseIndexVector {tag}"
            if tag and vector is not None and (found := unknown_field(vector, name, is_circle)):
                return found
    return unknown_in(sparsity, is_circle)


def unknown_in_tensor(stored: Any, is_circle: bool) -> str:
    found = unknown_in(stored, is_circle)
    if not found and (parameters := stored.Quantization()):
        found = unknown_in_quantization(parameters, is_circle)
    if not found and (sparsity := stored.Sparsity()):
        found = unknown_in_sparsity(sparsity, stored.ShapeLength(), is_circle)
    return found
