"""`--expect`: compare a call's outputs with values from files."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from nnkit.analysis.compare.tolerance import Difference, compare_arrays
from nnkit.data.match import gives_maps, map_table, real_values
from nnkit.data.npy import Value
from nnkit.data.read import from_lists, unwrapped
from nnkit.graph.dtypes import Array, is_float, is_integer, type_name
from nnkit.graph.maps import are_maps, as_list
from nnkit.graph.tensor import Tensor
from nnkit.support.errors import UsageError
from nnkit.support.log import note_once
from nnkit.support.text import count, listing, quote


def compare_with_expected(
    tensors: Sequence[Tensor],
    outputs: Sequence[Any],
    expected: Mapping[Tensor, Value],
    atol: float | None,
    rtol: float | None,
    dequantize: bool,
) -> list[tuple[str, Difference]]:
    """Compare each output that has an expected value, and give each array's name and difference.

    `outputs` are as the session returned them, whatever `dequantize` says.
    """

    def checks(y: Tensor, name: str, found: Any, value: Value) -> Iterator[tuple[str, Difference]]:
        if gives_maps(y, found):
            table = map_table(y, found)
            if not are_maps(value):
                yield from checks(y, name, table.values, value)
            elif problem := _other_keys(table.keys, value):
                yield name, Difference(False, problem, atol or 0, rtol or 0)
            else:
                rows = [[each[str(key)] for key in table.keys] for each in as_list(value)]
                yield from checks(y, name, table.values, rows)
        elif isinstance(found, list) and isinstance(value, list) and len(found) == len(value) > 0:
            for position, pair in enumerate(zip(found, value, strict=True)):
                yield from checks(y, f"{name}[{position}]", *pair)
        elif isinstance(found, np.ndarray) and value is not None:
            wanted = _as_array(y, found, value, dequantize)
            found = real_values(y, found) if dequantize else found
            yield name, compare_arrays(found, wanted, atol, rtol)
        else:
            got, wanted_kind = _describe(found), _describe(value)
            summary = f"it is {got}"
            if got != wanted_kind:
                summary += f", and {wanted_kind} was expected"
            yield name, Difference(got == wanted_kind, summary, atol or 0, rtol or 0)

    results = dict(zip(tensors, outputs, strict=True))
    return [
        check
        for y, value in expected.items()
        for check in checks(y, y.name, results[y], unwrapped(value, y))
    ]


def _other_keys(keys: Sequence[Any], expected: Value) -> str:
    """How the keys of the expected maps, which JSON has as text, differ from these. Else ""."""
    own = [*map(str, keys)]
    for each in as_list(expected):
        if each.keys() != set(own):
            return f"its keys are {listing(own)}, and {listing(sorted(each))} were expected"
    return ""


def _describe(value: Value) -> str:
    if isinstance(value, list):
        return f"a sequence of {count(len(value), 'array')}"
    return "an empty optional" if value is None else "an array"


def _as_array(y: Tensor, found: Array, value: Value, dequantize: bool) -> Array:
    subject = f"what is expected of output {quote(y.name)}"
    try:
        if isinstance(value, memoryview):
            is_real = dequantize and y.quant and value.nbytes == 4 * found.size
            value = np.frombuffer(value, np.float32 if is_real else found.dtype)
            value = value.reshape(found.shape)
        wanted = value if isinstance(value, np.ndarray) else from_lists(value, found.dtype)
        if wanted.dtype.type is np.void:  # np.save keeps only the size of types such as bfloat16
            if found.dtype.isbuiltin == 1 or found.itemsize != wanted.itemsize:
                raise ValueError
            wanted = wanted.view(found.dtype)
    except ValueError:
        hint = f"the output is {type_name(found.dtype)}{listing(found.shape)}"
        raise UsageError.of(
            "array-file", f"{subject} is no array of its size and type", hint
        ) from None
    if found.shape == (1, *wanted.shape):
        note_once(f"{subject} was given a batch axis of 1")
        wanted = wanted[None]
    if y.quant and dequantize and is_integer(wanted.dtype) and wanted.shape == found.shape:
        is_stored = isinstance(value, np.ndarray)  # JSON writes the real value 2.0 as 2 too
        return real_values(y, wanted) if is_stored else wanted
    if y.quant and not dequantize and is_float(wanted.dtype) and (wanted != wanted.round()).any():
        message = f"{subject} has fractions, and the output is quantised {found.dtype.name}"
        raise UsageError.of("usage", message, "add --dequantize to compare real values")
    return wanted
