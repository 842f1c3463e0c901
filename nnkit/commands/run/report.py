"""A call's outputs, named and shown."""

import itertools
import math
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from nnkit.commands import terminal
from nnkit.data.npy import as_key
from nnkit.graph.dtypes import FLOAT32, Array, is_float, type_name
from nnkit.graph.interface import Interface
from nnkit.graph.names import NamePair
from nnkit.graph.tensor import Tensor
from nnkit.support.host import require_memory
from nnkit.support.log import note_no_effect
from nnkit.support.text import listing, quote

FIRST_VALUES = 6


def real_values(tensor: Tensor, output: Any) -> Any:
    """A quantised output in float32. Any other stays as it is."""
    if tensor.quant is None or not isinstance(output, np.ndarray) or is_float(output.dtype):
        return output
    from nnkit.graph.quantization import QuantParams

    return QuantParams(tensor.quant, output.dtype).real(output).astype(FLOAT32)


def named_arrays(
    tensors: Sequence[Tensor], outputs: Sequence[Any], dequantize: bool = False
) -> dict[str, Array]:
    """Each array under a name of its own. A sequence gives `name[0]`..., an empty optional none."""

    def leaves(name: str, value: Any) -> Iterator[tuple[str, Array]]:
        if isinstance(value, list):
            for position, item in enumerate(value):
                yield from leaves(f"{name}[{position}]", item)
        elif value is not None:
            yield name, value

    found: dict[str, Array] = {}
    if not any(tensor.quant for tensor in tensors):
        note_no_effect("no output has a scale and a zero point", dequantize=dequantize)
    for tensor, output in zip(tensors, outputs, strict=True):
        value = real_values(tensor, output) if dequantize else output
        for name, array in leaves(tensor.name, value):
            found[_free_key(name, found)] = array
    return found


def _free_key(name: str, taken: Container[str]) -> str:
    key = as_key(name)
    while key in taken:
        key += "'"
    return key


def name_pairs(interface: Interface) -> dict[str, NamePair]:
    """Both names of the outputs that a signature names, by their keys in `named_arrays`."""
    found: dict[str, NamePair] = {}
    for y, names in zip(interface.outputs, interface.output_names, strict=True):
        found[_free_key(y.name, found)] = names
    return {key: names for key, names in found.items() if names.signature_name is not None}


def name_fields(key: str, pairs: Mapping[str, NamePair]) -> dict[str, str | None]:
    return pairs.get(key, NamePair(key))._asdict()


def _as_lists(array: Array) -> Any:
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
) -> dict[str, Any]:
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
        row["values"] = _as_lists(array)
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
            for i, v in zip(order.tolist(), _as_lists(row[order]), strict=True)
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


def show_outputs(arrays: dict[str, Array], show: Callable[..., None] = terminal.table) -> None:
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
        first = [terminal.number(value) for value in _as_lists(array.ravel()[:FIRST_VALUES])]
        if array.size > FIRST_VALUES:
            first.append("...")
        type_text = type_name(array.dtype) + listing(array.shape)
        rows.append([name, type_text, ", ".join(facts) or "-", " ".join(first)])
    show(rows, ["output", "type", "range", "first values"])
