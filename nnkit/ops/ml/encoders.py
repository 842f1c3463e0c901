"""Operators that replace categories by looking them up in a table."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import repeat
from typing import Any

import numpy as np

from nnkit.graph.dims import Shape
from nnkit.graph.dtypes import FLOAT32, INT32, INT64, STRING, Array, is_float, type_name
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.composite import define_composite
from nnkit.ops.core.registry import define
from nnkit.ops.core.tracer import Tracer
from nnkit.ops.ml.scores import has_count, one_list
from nnkit.support.errors import RuleError
from nnkit.support.text import quote

MAX_COMPARED = 64  # the keys of a table that is searched by comparing with them all


@define("ml.FindKeys", "any -> int64", "exact")
def find_keys(x: Tensor, *, keys: tuple[Any, ...], required: bool) -> Shape:
    """Each element's first position among the keys, where NaN matches NaN.

    One that is not there gets the number of keys, or is an error if they are `required`.
    """
    return x.dims


@lru_cache(maxsize=64)
def _positions(keys: tuple[Any, ...]) -> dict[Any, int]:
    """None stands for NaN."""
    return {key if key == key else None: n for n, key in reversed([*enumerate(keys)])}


@find_keys.numpy_kernel
def _numpy_find_keys(x: Tensor, *, keys: tuple[Any, ...], required: bool) -> Array:
    positions, values = _positions(keys), x.data.ravel()
    found = np.fromiter(map(positions.get, values.tolist(), repeat(len(keys))), INT64)
    if is_float(x.type):
        found[np.isnan(values)] = positions.get(None, len(keys))
    if required and (unknown := values[found == len(keys)]).size:
        detail = f"{quote(unknown[0])} is none of its {len(keys):,} categories"
        raise RuleError("operand-value", "is given a category that it does not know", detail)
    return found.reshape(x.sizes)


def _find(t: Tracer, x: Tensor, keys: Array, required: bool = False) -> Tensor:
    """`ml.FindKeys`, in operators that compile and convert if the keys are a few numbers."""
    if x.type != keys.dtype:
        detail = f"the input is {type_name(x.type)}, and the keys are {type_name(keys.dtype)}"
        raise RuleError("type", "has an input of another type than its keys", detail)
    if required or x.type == STRING or len(keys) > MAX_COMPARED or np.isnan(keys).any():
        return t.op("ml.FindKeys", x, keys=tuple(keys.tolist()), required=required)
    matches = t.op("Equal", t.unsqueeze(x, x.rank), Tensor.of(keys))
    places = Tensor.of(np.arange(len(keys)), INT32)
    found = t.op("Where", matches, places, t.like(len(keys), places))
    return t.op("ReduceMin", found, t.ints([x.rank]), keepdims=0)


def _look_up(t: Tracer, x: Tensor, keys: Array, values: Array, default: Any) -> Tensor:
    table = np.concatenate([values, np.array([default], values.dtype)])
    return t.op("Gather", Tensor.of(table), _find(t, x, keys))


@define_composite("ml.CategoryMapper", "any -> any", "exact")
def _category_mapper(
    t: Tracer,
    x: Tensor,
    *,
    cats_int64s: Sequence[int] = (),
    cats_strings: Sequence[str] = (),
    default_int64: int = -1,
    default_string: str = "_Unused",
) -> Tensor:
    """Strings become their integers, and integers their strings. Of equal keys the last counts."""
    has_count("cats_int64s", cats_int64s, len(cats_strings))
    numbers, texts = np.array(cats_int64s, INT64)[::-1], np.array(cats_strings, STRING)[::-1]
    if x.type == STRING:
        return _look_up(t, x, texts, numbers, default_int64)
    return _look_up(t, x, numbers, texts, default_string)


@define_composite("ml.LabelEncoder", "any -> any", "exact")
def _label_encoder(
    t: Tracer,
    x: Tensor,
    *,
    classes_strings: tuple[str, ...] = (),
    default_float: float = -0.0,
    default_int64: int = -1,
    default_string: str = "_Unused",
    default_tensor: Sequence[Any] = (),
    keys_floats: tuple[float, ...] = (),
    keys_int64s: tuple[int, ...] = (),
    keys_strings: tuple[str, ...] = (),
    keys_tensor: Sequence[Any] = (),
    values_floats: tuple[float, ...] = (),
    values_int64s: tuple[int, ...] = (),
    values_strings: tuple[str, ...] = (),
    values_tensor: Sequence[Any] = (),
) -> Tensor:
    """Replace each key with its value. Opset 1 pairs `classes_strings` with their positions."""
    if classes_strings:
        pairs = {"cats_int64s": range(len(classes_strings)), "cats_strings": classes_strings}
        defaults = {"default_int64": default_int64, "default_string": default_string}
        return t.op("ml.CategoryMapper", x, **pairs, **defaults)
    keys = one_list(
        keys_floats=keys_floats,
        keys_int64s=keys_int64s,
        keys_strings=keys_strings,
        keys_tensor=keys_tensor,
    )
    values = one_list(
        values_floats=values_floats,
        values_int64s=values_int64s,
        values_strings=values_strings,
        values_tensor=values_tensor,
    )
    has_count("the list of values", values, len(keys))
    has_count("default_tensor", default_tensor, 0, 1)
    if len(default_tensor):
        if (default := np.asarray(default_tensor)).dtype != values.dtype:
            detail = f"it is {type_name(default.dtype)}, and they are {type_name(values.dtype)}"
            raise RuleError("type", "has a default_tensor of another type than its values", detail)
        return _look_up(t, x, keys, values, default[0])
    if values.dtype == STRING:
        return _look_up(t, x, keys, values, default_string)
    number = np.array(default_float if is_float(values.dtype) else default_int64)
    return _look_up(t, x, keys, values, number.astype(values.dtype))


@define_composite("ml.OneHotEncoder", "any -> float32", "exact")
def _one_hot_encoder(
    t: Tracer,
    x: Tensor,
    *,
    cats_int64s: tuple[int, ...] = (),
    cats_strings: tuple[str, ...] = (),
    zeros: int = 1,
) -> Tensor:
    """Add an axis with a 1 at each element's category. Without `zeros`, it must have one.

    Floats are truncated to integers. Of equal categories the last counts.
    """
    categories = one_list(cats_int64s=cats_int64s, cats_strings=cats_strings)
    if is_float(x.type):  # NaN becomes an integer that depends on the processor
        x = t.op("Where", t.op("IsNaN", x), t.like(-(2.0**63), x), x)
    keys = x if STRING in (x.type, categories.dtype) else t.cast(x, INT64)
    from_the_end = _find(t, keys, categories[::-1], required=not zeros)
    places = Tensor.of(np.arange(len(categories))[::-1].copy(), from_the_end.type)
    return t.cast(t.op("Equal", t.unsqueeze(from_the_end, x.rank), places), FLOAT32)
