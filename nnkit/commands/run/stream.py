"""A stream of records: one inference for each."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from nnkit.commands.run.inference import Record, Result, RunJob, Values
from nnkit.commands.run.output import Destination
from nnkit.commands.stdio import PendingValue
from nnkit.data.npy import Value
from nnkit.graph.tensor import Tensor
from nnkit.support.errors import Error, blamed_on
from nnkit.support.text import quote


def run_records(
    job: RunJob, records: Iterable[Record], wanted: Values, target: Destination | None
) -> bool:
    """Run each record, and return whether all outputs were as expected."""
    from_files = {
        y: _ExpectedOutput(y, value)
        for y, value in wanted.items()
        if not isinstance(value, PendingValue)
    }
    ok = True
    for record in records:
        with blamed_on(_place_of(record)):
            outputs = job.run(record.values)
            found = dict(zip(job.interface.outputs, outputs, strict=True))
            expected = {y: each.next_for(found[y]) for y, each in from_files.items()}
            expected.update(record.expected)
            named = job.name_outputs(outputs)
            if target:
                target.add(Result(record, outputs, named))
            ok &= job.report(outputs, named, target is not None, expected, record.place)
    if target:
        target.finish()
    for each in from_files.values():
        each.check_used_up()
    return ok


def _place_of(record: Record) -> str:
    assert record.place is not None
    noun, number = record.place
    return f"{noun} {number}{' or one after it' if (record.rows or 1) > 1 else ''}"


class _ExpectedOutput:
    """An expected output: one for all records, or a part for each, joined or stacked."""

    def __init__(self, tensor: Tensor, value: Value) -> None:
        self._name, self._value, self._used = tensor.name, value, 0

    def next_for(self, found: Any) -> Value:
        value, start = self._value, self._used
        if not (isinstance(value, np.ndarray) and isinstance(found, np.ndarray)):
            return value
        if value.ndim < found.ndim or (value.shape == found.shape and not start):
            return value
        is_stacked = value.ndim > found.ndim
        self._used += 1 if is_stacked else len(found)
        part = value[start : self._used]
        return part[0, ...] if is_stacked and len(part) else part

    def check_used_up(self) -> None:
        if self._used and self._used != len(self._value):
            message = (
                f"what is expected of output {quote(self._name)} has a first axis of "
                f"{len(self._value):,}, and the records make {self._used:,}"
            )
            raise Error.of("stream", message, "check that the stream holds all its records, once")
