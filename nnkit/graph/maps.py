"""Maps as callers have them, which is as dicts, and the labels of a classifier's results."""

from collections.abc import Sequence
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from nnkit.graph.dtypes import STRING, Array, DType


class Labels:
    """The names of classes, for a result that has only numbers.

    If they `are_keys`, each row of scores becomes a dict, with its keys in order as onnxruntime's
    has them. Otherwise they are strings, which take the place of the classes' positions.
    """

    def __init__(self, names: Sequence[Any], are_keys: bool) -> None:
        self.names, self.are_keys = list(names), are_keys
        self._keys, self._table = sorted(names), np.array(names, STRING)
        self._order = None if self._keys == self.names else np.argsort(self._table)

    def apply(self, result: Array) -> Any:
        if not self.are_keys:
            return self._table[result.ravel()].reshape(result.shape)
        rows = result if result.ndim == 2 else result[None]
        if self._order is not None:
            rows = rows[:, self._order]
        return [*map(dict, map(zip, repeat(self._keys), rows.tolist()))]


class MapTable(NamedTuple):
    """Maps as a matrix, with a row for each map and a column for each key."""

    keys: list[Any]  # sorted
    values: Array

    @classmethod
    def of(cls, value: Any, dtype: DType | None = None) -> "MapTable":
        """The table of a dict or a list of dicts. Raises ValueError if their keys differ."""
        maps = as_list(value)
        if any(each.keys() != maps[0].keys() for each in maps):
            raise ValueError("maps whose keys differ")
        keys = sorted(maps[0]) if maps else []
        values = np.array([[each[key] for key in keys] for each in maps], dtype)
        return cls(keys, values.reshape(len(maps), len(keys)))


def are_maps(value: Any) -> bool:
    """Whether a value is a dict, or a list of one dict or more."""
    if isinstance(value, list):
        return bool(value) and all(isinstance(item, dict) for item in value)
    return isinstance(value, dict)


def as_list(maps: Any) -> list[dict[Any, Any]]:
    """A dict or a list of dicts as a list."""
    return [maps] if isinstance(maps, dict) else list(maps)


def keys_of(value: Any) -> list[Any]:
    """The keys of maps in order, and none for any other value."""
    return sorted(as_list(value)[0]) if are_maps(value) else []


def arrays_in(value: Any) -> list[Array]:
    """The arrays in a tensor, a sequence or an optional. Maps make one array together."""
    if are_maps(value):
        return [MapTable.of(value).values]
    return value if isinstance(value, list) else [] if value is None else [value]
