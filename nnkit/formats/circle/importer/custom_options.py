"""Read the options of a custom operator that the user has defined."""

import inspect
import struct
from contextlib import suppress
from typing import Any

from flatbuffers import flexbuffers

from nnkit.graph.custom_op import CustomOp
from nnkit.support.errors import RuleError
from nnkit.support.limits import MAX_NESTING

RAW = "custom_options"
MAX_SHARING = 64  # how many times larger than their bytes the options may turn out


def keywords_for(op: CustomOp, options: bytes) -> dict[str, Any]:
    """The entries of a flexbuffer map, or the bytes if the definition asks for them by name."""
    function = op.compute or op.decompose
    assert function is not None
    with suppress(ValueError):  # some functions that are written in C have no signature
        if RAW in inspect.signature(function).parameters:
            return {RAW: options}
    if not options:
        return {}
    with suppress(struct.error, ValueError, TypeError, LookupError, OverflowError):
        if (root := flexbuffers.GetRoot(options)).IsMap:
            return dict(_Reader(MAX_SHARING * len(options)).value(root, 0))
    hint = f"give the function a parameter named {RAW}, which gets their bytes"
    raise RuleError("custom-op", "has options that are not a flexbuffer map", hint=hint)


class _Reader:
    """Decodes a flexbuffer. Values may share their parts, so it stops at a total size."""

    def __init__(self, room: int) -> None:
        self._room = room

    def value(self, entry: Any, depth: int) -> Any:
        if depth > MAX_NESTING or self._room < 0:
            raise ValueError("the options are too large")
        self._room -= 1
        if entry.IsMap:
            keys, values = entry.AsMap.Keys, entry.AsMap.Values
            return dict(zip(self._items(keys, depth), self._items(values, depth), strict=True))
        if entry.IsVector:
            return self._items(entry.AsVector, depth)
        if entry.IsTypedVector or entry.IsFixedTypedVector:
            vector = entry.AsTypedVector if entry.IsTypedVector else entry.AsFixedTypedVector
            return self._items(vector, depth)
        found = entry.Value
        self._room -= len(found) if isinstance(found, str | bytes) else 0
        return found

    def _items(self, vector: Any, depth: int) -> tuple[Any, ...]:
        return tuple(self.value(vector[position], depth + 1) for position in range(len(vector)))
