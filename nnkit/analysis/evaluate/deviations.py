"""How far one output is from its reference, summed up over the samples."""

import math
from itertools import zip_longest
from typing import Any

import numpy as np

from nnkit.analysis.compare.sqnr import SqnrMeter, are_labels
from nnkit.analysis.compare.tolerance import element_errors
from nnkit.analysis.evaluate.result import Deviation
from nnkit.graph.dtypes import FLOAT64, INT64, Array, is_float, is_integer
from nnkit.graph.maps import arrays_in
from nnkit.support.log import note
from nnkit.support.text import count, quote


class DeviationMeter:
    """Takes an output's reference and found values, sample by sample. NaN is always an error."""

    def __init__(self, name: str) -> None:
        self._name, self._meter = name, SqnrMeter()
        self._largest = self._total = 0.0
        self._values = self._misshapen = 0

    def add(self, expected: Any, found: Any) -> None:
        for pair in zip_longest(arrays_in(expected), arrays_in(found), fillvalue=np.zeros(0)):
            self._add_arrays(*pair)

    def _add_arrays(self, expected: Array, found: Array) -> None:
        expected = in_shape_of(found, expected)
        if _is_number(expected) and not are_labels(found):
            expected = expected.astype(FLOAT64) if are_labels(expected) else expected
        elif is_integer(expected.dtype) or expected.dtype.kind == "b":
            expected = expected.astype(INT64)
        if has_nan(expected) and expected.shape == found.shape:
            found = np.where(np.isnan(expected), np.inf, found)
        self._meter.add(expected, found)
        if expected.shape != found.shape:
            self._misshapen += 1
            return
        errors = element_errors(found, expected)
        self._largest = max(self._largest, float(errors.max(initial=0)))
        with np.errstate(over="ignore"):
            self._total += float(errors.sum())
        self._values += errors.size

    def result(self) -> Deviation:
        if self._misshapen:
            note(
                f"output {quote(self._name)} has another shape than its reference in "
                f"{count(self._misshapen, 'sample')}, whose values all count as noise"
            )
        worst, largest = self._meter.worst(), math.inf if self._misshapen else self._largest
        mean = self._total / max(self._values, 1)
        return Deviation(self._name, worst.sqnr, worst.where, largest, mean)


def in_shape_of(like: Array, values: Array) -> Array:
    """The values in the other's shape if only axes of size 1 differ, and else as they are."""
    if values.shape != like.shape and values.squeeze().shape == like.squeeze().shape:
        return values.reshape(like.shape)
    return values


def are_comparable(a: Array, b: Array) -> bool:
    """Whether both are numbers, or both text."""
    return _is_number(a) == _is_number(b)


def has_nan(value: Any) -> bool:
    inexact = (x for x in arrays_in(value) if is_float(x.dtype) or x.dtype.kind == "c")
    return any(np.isnan(x).any() for x in inexact)


def _is_number(array: Array) -> bool:
    return array.dtype.kind not in "OSU"
