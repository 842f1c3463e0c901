"""Operators that take a map or give a sequence of them. Like strings, those stay on the host."""

from collections import Counter
from typing import Any

import numpy as np

from nnkit.graph.dims import Shape, unknown
from nnkit.graph.dtypes import FLOAT32, INT64, STRING, Array, type_name
from nnkit.graph.maps import Labels
from nnkit.graph.tensor import Tensor, map_kind
from nnkit.ops.core.checks import agree, at_least, has_rank, one_of
from nnkit.ops.core.registry import define
from nnkit.ops.ml.scores import one_list
from nnkit.support.errors import RuleError
from nnkit.support.text import quote

_CASTS = {"TO_FLOAT": FLOAT32, "TO_INT64": INT64, "TO_STRING": STRING}


@define("ml.ZipMap", "float32 -> value", "exact")
def zip_map(
    x: Tensor,
    *,
    classlabels_int64s: tuple[int, ...] = (),
    classlabels_strings: tuple[str, ...] = (),
) -> Tensor:
    """A map from the labels to the scores, for each row."""
    keys = one_list(classlabels_int64s=classlabels_int64s, classlabels_strings=classlabels_strings)
    ((commonest, times),) = Counter(keys.tolist()).most_common(1)
    if times > 1:
        raise RuleError("attribute", f"has the label {quote(commonest)} twice")
    if x.shape is not None:
        scores = has_rank(x, "the input", 1, 2)[-1]
        agree(scores, len(keys), "the input has {} scores in a row, for {} labels")
    return Tensor("", FLOAT32, kind=map_kind(keys.dtype, in_sequence=True))


@zip_map.numpy_kernel
def _numpy_zip_map(
    x: Tensor, *, classlabels_int64s: tuple[int, ...], classlabels_strings: tuple[str, ...]
) -> Tensor:
    maps = Labels(classlabels_int64s or classlabels_strings, are_keys=True).apply(x.data)
    kind = map_kind(INT64 if classlabels_int64s else STRING, in_sequence=True)
    return Tensor.of_maps(maps, FLOAT32, kind)


def _require_map(x: Tensor, key_type: Any) -> None:
    if x.dtype is not None and x.kind != map_kind(key_type):
        detail = f"the input is {x.type_text}; it must be a map with {type_name(key_type)} keys"
        raise RuleError("type", "has an input of the wrong type", detail)


@define("ml.DictVectorizer", "value -> any", "exact")
def dict_vectorizer(
    x: Tensor, *, int64_vocabulary: tuple[int, ...] = (), string_vocabulary: tuple[str, ...] = ()
) -> Tensor:
    """One row with the value of each word, or else zero. The map's other keys are ignored."""
    words = one_list(int64_vocabulary=int64_vocabulary, string_vocabulary=string_vocabulary)
    _require_map(x, words.dtype)
    return Tensor("", x.dtype, (1, len(words)))


@dict_vectorizer.numpy_kernel
def _numpy_dict_vectorizer(
    x: Tensor, *, int64_vocabulary: tuple[int, ...], string_vocabulary: tuple[str, ...]
) -> Array:
    (entries,), zero = x.maps, "" if x.type == STRING else 0
    words = int64_vocabulary or string_vocabulary
    return np.array([[entries.get(word, zero) for word in words]], x.type)


@define("ml.CastMap", "value -> any", "exact")
def cast_map(
    x: Tensor, *, cast_to: str = "TO_FLOAT", map_form: str = "DENSE", max_map: int = 1
) -> Tensor:
    """One row of the map's values: in the order of their keys, or if SPARSE, at their keys."""
    one_of("cast_to", cast_to, _CASTS)
    one_of("map_form", map_form, ("DENSE", "SPARSE"))
    _require_map(x, INT64)
    shape: Shape = (1, unknown())
    if map_form == "SPARSE":
        at_least("max_map", [max_map], 1)
        shape = (1, max_map)
    return Tensor("", _CASTS[cast_to], shape)


@cast_map.numpy_kernel
def _numpy_cast_map(x: Tensor, *, cast_to: str, map_form: str, max_map: int) -> Array:
    (entries,), dtype = x.maps, _CASTS[cast_to]
    keys = sorted(key for key in entries if map_form == "DENSE" or key < max_map)
    values = _cast([entries[key] for key in keys], cast_to)
    if map_form == "DENSE":
        return values[None]
    if keys and keys[0] < 0:
        raise RuleError("operand-value", f"is given the key {keys[0]}, which is no position")
    row = np.full((1, max_map), "0.f" if dtype == STRING else 0, dtype)
    row[0, keys] = values
    return row


def _cast(values: list[Any], cast_to: str) -> Array:
    if cast_to == "TO_STRING":
        return np.array([x if isinstance(x, str) else f"{x:f}" for x in values], STRING)
    try:
        return np.array([*map(int if cast_to == "TO_INT64" else float, values)], _CASTS[cast_to])
    except (ValueError, OverflowError) as error:
        raise RuleError(
            "operand-value", "is given a value that it cannot cast", quote(error)
        ) from None
