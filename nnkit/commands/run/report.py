"""A call's outputs, named and shown."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from nnkit.commands import terminal
from nnkit.data.match import free_key
from nnkit.graph.dtypes import Array, is_float, type_name
from nnkit.graph.interface import Interface
from nnkit.graph.names import NamePair
from nnkit.support.host import require_memory
from nnkit.support.text import count, listing, quote

FIRST_VALUES = 6


def name_pairs(interface: Interface) -> dict[str, NamePair]:
    """Both names of the outputs that a signature names, by their keys in `named_arrays`."""
    found: dict[str, NamePair] = {}
    for y, names in zip(interface.outputs, interface.output_names, strict=True):
        found[free_key(y.name, found)] = names
    return {key: names for key, names in found.items() if names.signature_name is not None}


def name_fields(key: str, pairs: Mapping[str, NamePair]) -> dict[str, str | None]:
    return pairs.get(key, NamePair(key))._asdict()


def as_lists(array: Array) -> Any:
    """Floats as the shortest decimals that give the same values back."""
    if is_float(array.dtype) and array.dtype.itemsize < 8:
        return array.astype("float32").astype(str).astype(float).tolist()
    return array.tolist()


def output_row(
    name: str,
    array: Array,
    with_values: bool,
    top: int | None,
    labels: Mapping[int, str] | None = None,
    keys: Sequence[Any] | None = None,
) -> dict[str, Any]:
    """An output in the terms of JSON. With `keys`, each of its rows is a map."""
    from nnkit.analysis.statistics import statistics

    row: dict[str, Any] = {
        "name": name,
        "dtype": type_name(array.dtype),
        "shape": list(array.shape),
    }
    row |= vars(statistics(array))
    if with_values:  # an empty array's lists take room too
        lists = math.prod(itertools.takewhile(bool, array.shape))
        require_memory(64 * lists, f"listing the values of output {quote(name)}")
        row["values"] = as_lists(array)
    if keys is not None:
        row["keys"] = keys
        if with_values:
            row["values"] = [dict(zip(map(str, keys), x, strict=True)) for x in row["values"]]
    if top:
        row["top"] = _top(array, top, labels)
    return row


def _top(array: Array, most: int, labels: Mapping[int, str] | None) -> list[list[dict[str, Any]]]:
    """For each sample along the first axis, its largest values and their flat indices in it."""
    if array.dtype.kind in "Oc" or not array.size:
        return []
    samples = array.reshape(len(array) if array.ndim > 1 else 1, -1)
    with np.errstate(invalid="ignore"):  # a signalling NaN
        chosen = np.argsort(-samples.astype("float64"), axis=1, kind="stable")[:, :most]
    return [
        [
            {"index": i, "value": v, **({"label": labels.get(i, "")} if labels else {})}
            for i, v in zip(order.tolist(), as_lists(row[order]), strict=True)
        ]
        for row, order in zip(samples, chosen, strict=True)
    ]


def show_top(
    arrays: dict[str, Array],
    most: int,
    labels: Mapping[str, Mapping[int, str]] | None = None,
    show: Callable[..., None] = terminal.table,
) -> None:
    """Print each sample's largest values. `labels` has the class names of some outputs."""
    labels = labels or {}
    rows, header = [], ["output", "sample", "index", "value"]
    for name, array in arrays.items():
        for sample, entries in enumerate(_top(array, most, labels.get(name))):
            for entry in entries:
                row = [name, str(sample), str(entry["index"]), terminal.number(entry["value"])]
                rows.append([*row, entry.get("label", "")] if labels else row)
    show(rows, [*header, "label"] if labels else header, right=(1, 2))


def show_outputs(
    arrays: dict[str, Array],
    keys: Mapping[str, Sequence[Any]],
    show: Callable[..., None] = terminal.table,
) -> None:
    """Print a line for each output. `keys` are those of the outputs that are maps."""
    from nnkit.analysis.statistics import statistics

    rows = []
    for name, array in arrays.items():
        found = statistics(array)
        facts = []
        if found.min is not None:
            facts.append(f"{terminal.number(found.min)} to {terminal.number(found.max)}")
        if found.nan_count:
            facts.append(f"{found.nan_count:,} NaN")
        if found.inf_count:
            facts.append(f"{found.inf_count:,} inf")
        first = [terminal.number(value) for value in as_lists(array.ravel()[:FIRST_VALUES])]
        type_text = type_name(array.dtype) + listing(array.shape)
        if name in keys:  # only the first map is shown
            first = [f"{key}={value}" for key, value in zip(keys[name], first, strict=False)]
            type_text = f"{count(len(array), 'map')} to {type_name(array.dtype)}"
        if array.size > len(first):
            first.append("...")
        rows.append([name, type_text, ", ".join(facts) or "-", " ".join(first)])
    show(rows, ["output", "type", "range", "first values"])
