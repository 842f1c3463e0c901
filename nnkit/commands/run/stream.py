"""A stream of `.npy` records on standard input: one inference for each."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from io import BufferedReader
from itertools import count
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from nnkit.commands.errors import blamed_on
from nnkit.commands.stdio import PendingValue
from nnkit.data.npy import Value, read_npy
from nnkit.support.errors import Error, UsageError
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
    """Whether all was as expected. With `takes_rest`, a lone slot feeds every input still open."""
    model, fed, checked = job.interface, _slots(given), _slots(wanted)
    if takes_rest and len(fed) == 1 and job.recipe.random_seed is None:
        fed += [x for x in model.inputs if x not in given and not _may_lack(x, model)]
        if len(fed) > 1:
            names = series(quote(x.name) for x in fed)
            note(f"each inference reads {len(fed)} arrays from standard input: {names}")
    shares, ok = {y: _Shares(y, wanted[y]) for y in wanted if y not in checked}, True
    for number, arrays in _read([*fed, *checked]):
        with blamed_on(f"record {number}"):
            outputs = job.outputs(given | dict(zip(fed, arrays, strict=False)))
            found = dict(zip(model.outputs, outputs, strict=True))
            expected = {y: share.next_for(found[y]) for y, share in shares.items()}
            expected.update(zip(checked, arrays[len(fed) :], strict=True))
            named = job.named(outputs)
            if target:
                target.add(named)
            ok &= job.report(outputs, named, target is not None, expected, ("record", number))
    if target:
        target.finish()
    for share in shares.values():
        share.check_used_up()
    return ok


def _may_lack(x: Tensor, model: Interface) -> bool:
    return x.is_optional or x in model.optional


def _slots(values: Values) -> list[Tensor]:
    return sorted(
        (x for x, v in values.items() if isinstance(v, PendingValue)), key=values.__getitem__
    )


class _Shares:
    """An expected output: one for all records, or a part for each, joined or stacked."""

    def __init__(self, tensor: Tensor, whole: Value) -> None:
        self._name, self._whole, self._used = tensor.name, whole, 0

    def next_for(self, found: Any) -> Value:
        whole, start = self._whole, self._used
        if not (isinstance(whole, np.ndarray) and isinstance(found, np.ndarray)):
            return whole
        if whole.ndim < found.ndim or (whole.shape == found.shape and not start):
            return whole
        is_stacked = whole.ndim > found.ndim
        self._used += 1 if is_stacked else len(found)
        part = whole[start : self._used]
        return part[0, ...] if is_stacked and len(part) else part

    def check_used_up(self) -> None:
        if self._used and self._used != len(self._whole):
            message = (
                f"what is expected of output {quote(self._name)} has a first axis of "
                f"{len(self._whole):,}, and the records make {self._used:,}"
            )
            raise Error.of("stream", message, "check that the stream holds all its records, once")


def _read(tensors: Sequence[Tensor]) -> Iterator[tuple[int, list[Value]]]:
    """Each inference's number, from 1, and an array for each tensor. It never waits for more."""
    stream = cast(BufferedReader, sys.stdin.buffer)

    def read(number: int, x: Tensor) -> Value:
        with blamed_on(f"record {number}" + f" for {quote(x.name)}" * (len(tensors) > 1)):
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
