"""A stream of `.npy` records on standard input: one inference for each."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from io import BufferedReader
from itertools import count
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from nnkit.commands.stdio import PendingValue
from nnkit.data.npy import Value, read_npy
from nnkit.support.errors import Error, UsageError, blamed_on
from nnkit.support.log import note
from nnkit.support.text import quote, series

if TYPE_CHECKING:
    from nnkit.commands.run.inference import RunJob, Values
    from nnkit.commands.run.output import Files, Records
    from nnkit.graph.interface import Interface
    from nnkit.graph.tensor import Tensor


def run_records(
    job: RunJob, given: Values, wanted: Values, target: Records | Files | None, takes_rest: bool
) -> bool:
    """Run each record, and return whether all outputs were as expected.

    With `takes_rest`, a lone `-` feeds every input that is not given otherwise.
    """
    model, fed, checked = job.interface, _pending_tensors(given), _pending_tensors(wanted)
    if takes_rest and len(fed) == 1 and job.recipe.random_seed is None:
        fed += [x for x in model.inputs if x not in given and not _may_lack(x, model)]
        if len(fed) > 1:
            names = series(quote(x.name) for x in fed)
            note(f"each inference reads {len(fed)} arrays from standard input: {names}")
    from_files, ok = {y: _ExpectedOutput(y, wanted[y]) for y in wanted if y not in checked}, True
    for number, arrays in _read_records([*fed, *checked]):
        with blamed_on(f"record {number}"):
            outputs = job.run(given | dict(zip(fed, arrays, strict=False)))
            found = dict(zip(model.outputs, outputs, strict=True))
            expected = {y: each.next_for(found[y]) for y, each in from_files.items()}
            expected.update(zip(checked, arrays[len(fed) :], strict=True))
            named = job.name_outputs(outputs)
            if target:
                target.add(named)
            ok &= job.report(outputs, named, target is not None, expected, ("record", number))
    if target:
        target.finish()
    for each in from_files.values():
        each.check_used_up()
    return ok


def _may_lack(x: Tensor, model: Interface) -> bool:
    return x.is_optional or x in model.optional


def _pending_tensors(values: Values) -> list[Tensor]:
    return sorted(
        (x for x, v in values.items() if isinstance(v, PendingValue)), key=values.__getitem__
    )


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


def _read_records(tensors: Sequence[Tensor]) -> Iterator[tuple[int, list[Value]]]:
    """Each inference's number, from 1, and an array for each tensor. It never waits for more."""
    stream = cast(BufferedReader, sys.stdin.buffer)

    def read(number: int, x: Tensor) -> Value:
        which = f" for {quote(x.name)}" if len(tensors) > 1 else ""
        with blamed_on(f"record {number}{which}"):
            if stream.peek(1):
                return read_npy(stream, "standard input")
            if number == 1 and x is tensors[0]:
                hint = "check the program that should write .npy records to it"
                raise UsageError.of("stream", "standard input is empty", hint)
            hint = f"each inference takes {len(tensors)} arrays"
            raise UsageError.of("stream", "standard input ends before it", hint)

    for number in count(1):
        try:
            if number > 1 and not stream.peek(1):
                return
            arrays = [read(number, x) for x in tensors]
        except OSError as error:
            message = f"cannot read standard input: {error.strerror}"
            raise UsageError.of("unreadable", message) from None
        yield number, arrays
