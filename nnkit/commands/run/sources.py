"""The records in a stream: `.npy` records, JSON lines, a table's rows, or pieces of sound."""

import io
import re
import sys
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import IO, cast

import numpy as np

from nnkit.commands.options import Feeding
from nnkit.commands.run.inference import Record, RunJob, Values
from nnkit.commands.stdio import PendingValue
from nnkit.data.npy import Value, read_npy
from nnkit.data.read import AUDIO, AUDIO_SUFFIXES, JSON_LINES_SUFFIXES
from nnkit.graph.tensor import Tensor
from nnkit.runtime.inputs import described
from nnkit.support.errors import UsageError, blamed_on
from nnkit.support.files import read_stream
from nnkit.support.host import require_memory
from nnkit.support.log import note
from nnkit.support.text import quote, series

STDIN = "standard input"


class Source:
    """Makes records of a stream, and of the `given` values that serve them all.

    The stream is for the tensors that have a `PendingValue`. Unless the command line has named
    those, it may also feed any other input that has no value.
    """

    def __init__(
        self, job: RunJob, given: Values, wanted: Values, feeding: Feeding, is_named: bool
    ) -> None:
        self._job, self._feeding, self._is_named = job, feeding, is_named
        self._fed, self._checked = _pending_tensors(given), _pending_tensors(wanted)
        self._fixed = {x: value for x, value in given.items() if x not in self._fed}
        model = job.interface
        self._by_name = {
            name: x
            for name, x in model.inputs_by_name().items()
            if x in self._fed or not (is_named or x in given or x in model.carried)
        }
        self._has_noted_keys = False
        self._required: list[Tensor] = []
        if job.recipe.random_seed is None:
            others = [x for x in model.inputs if not (x.is_optional or x in model.optional)]
            self._required = [x for x in others if x not in self._fixed]

    def records(self, path: Path | None) -> Iterator[Record]:
        """The records of a file, or else of standard input."""
        kind = _kind_of_file(path) if path else _kind_of_standard_input()
        if kind != "npy" and (len(self._fed) != 1 or self._checked):
            message = "only .npy records can serve more than one - on standard input"
            raise UsageError.of("stream", message, "give one -, and name the inputs in the text")
        source, name = (path, str(path)) if path else (sys.stdin.buffer, STDIN)
        read = {"npy": self._arrays, "jsonl": self._lines, "csv": self._rows, "audio": self._pieces}
        return read[kind](source, name)

    def _arrays(self, _source: Path | IO[bytes], _name: str) -> Iterator[Record]:
        self._feeding.refuse_for(".npy records")
        fed = self._fed
        if len(fed) == 1 and not self._is_named:
            fed = [*dict.fromkeys([*fed, *self._required])]
            if len(fed) > 1:
                names = series(quote(x.name) for x in fed)
                note(f"each inference reads {len(fed)} arrays from standard input: {names}")
        for number, arrays in _read_records([*fed, *self._checked]):
            values = self._fixed | dict(zip(fed, arrays, strict=False))
            expected = dict(zip(self._checked, arrays[len(fed) :], strict=True))
            yield Record(values, ("record", number), expected=expected)

    def _lines(self, source: Path | IO[bytes], name: str) -> Iterator[Record]:
        from nnkit.data.json_text import read_json_lines
        from nnkit.data.tables.text import read_lines

        self._feeding.refuse_for("JSON lines", "keep")
        keep = self._feeding.keep or []
        for number, value in read_json_lines(read_lines(source, name, ahead=1), name):
            fields = value if isinstance(value, dict) else {}
            with blamed_on(f"line {number}"):
                for key in keep:
                    if key not in fields:
                        hint = f"its keys: {series(map(quote, fields)) or 'none'}"
                        raise UsageError.of("usage", f"there is no {quote(key)} to keep", hint)
                values = self._by_key(fields) if fields is value else {self._fed[0]: value}
            values = {x: _with_axes(x, value) for x, value in values.items()}
            kept = {key: [fields[key]] for key in keep}
            yield Record(self._fixed | values, ("line", number), kept=kept)

    def _by_key(self, fields: dict[str, Value]) -> Values:
        """The inputs that an object's keys name. The one input also takes a lone other key.

        An object of plain values is the value of the only input, if that is a map.
        """
        is_flat = not any(isinstance(item, dict | list) for item in fields.values())
        if is_flat and len(self._fed) == 1 and self._fed[0].holds_maps:
            kept = self._feeding.keep or ()
            return {self._fed[0]: {key: fields[key] for key in fields if key not in kept}}
        values = {self._by_name[key]: fields[key] for key in fields if key in self._by_name}
        others = [
            k for k in fields if k not in self._by_name and k not in (self._feeding.keep or ())
        ]
        if not values and len(others) == 1 and len(self._required) < 2:
            return {self._fed[0]: fields[others[0]]}
        if not values:
            hint = "name a key for each input, or make one array: jq -c '[.a, .b]'"
            message = f"no key names {described([*dict.fromkeys(self._by_name.values())])}"
            raise UsageError.of("missing-input", message, hint)
        if others and not self._has_noted_keys:
            self._has_noted_keys = True
            note(f"keys that name no input are passed over: {series(map(quote, others), most=6)}")
        return values

    def _rows(self, source: Path | IO[bytes], name: str) -> Iterator[Record]:
        from nnkit.commands.run.table_records import TableFeed
        from nnkit.data.tables.columns import match_columns, require_column
        from nnkit.data.tables.table import Table
        from nnkit.data.tables.text import read_lines

        self._feeding.refuse_for("a table", "keep", "chunk")
        table = Table(read_lines(source, name), name)
        kept = {key: require_column(table, key) for key in self._feeding.keep or ()}
        columns = match_columns(table, self._by_name, self._fed[0], kept.values())
        if missing := [x for x in self._required if x not in columns and not self._is_named]:
            message = f"{quote(name)} has no column for {described(missing)}"
            hint = f"name a column for each input; it has {series(map(quote, table.names))}"
            raise UsageError.of("missing-input", message, hint)
        return TableFeed(self._job, table, columns, kept, self._fixed).records(self._feeding.chunk)

    def _pieces(self, source: Path | IO[bytes], name: str) -> Iterator[Record]:
        from nnkit.data.audio import Sound, read_pieces, read_sound

        (x,), (keep, size, overlap) = self._fed, self._feeding
        if not isinstance(source, Path):  # a reader of audio must be able to seek
            source = io.BytesIO(read_stream(cast("io.BufferedReader", source), name))
        if size is None:
            self._feeding.refuse_for("audio that is read whole")
            yield Record(self._fixed | {x: read_sound(source, name)}, ("record", 1))
            return
        if set(keep or ()) - {"time"}:
            raise UsageError.of("usage", 'audio has only one column to keep, "time"')
        require_memory(8 * (size + overlap), f"a piece of {quote(name)}")
        before = None
        for number, piece in enumerate(read_pieces(source, name, size)):
            if padding := size - len(piece.samples):
                note(f"the last piece of {quote(name)} is filled up with {padding:,} zeros")
            samples = np.zeros((overlap + size, piece.samples.shape[1]), piece.samples.dtype)
            samples[overlap : len(samples) - padding] = piece.samples
            if before is not None:
                samples[:overlap] = before[size:]
            before = samples
            values = self._fixed | {x: Sound(samples, piece.sample_rate)}
            kept = {"time": [number * size / piece.sample_rate]} if keep else {}
            yield Record(values, ("chunk", number + 1), 1, kept, margins=(overlap, padding))


def _pending_tensors(values: Values) -> list[Tensor]:
    return sorted(
        (x for x, v in values.items() if isinstance(v, PendingValue)), key=values.__getitem__
    )


def _kind_of_file(path: Path) -> str:
    if path.suffix.lower() in AUDIO_SUFFIXES:
        return "audio"
    return "jsonl" if path.suffix.lower() in JSON_LINES_SUFFIXES else "csv"


def _kind_of_standard_input() -> str:
    """Tell by the bytes that have arrived. Anything unknown is left to the reader of `.npy`."""
    try:
        head = cast("io.BufferedReader", sys.stdin.buffer).peek(1)
    except OSError:
        return "npy"
    if re.match(AUDIO, head):
        return "audio"
    if not head or head.startswith(b"\x93") or b"\0" in head[:8]:
        return "npy"
    return "jsonl" if re.match(rb"(\xef\xbb\xbf)?\s*[\[{]", head) else "csv"


def _with_axes(x: Tensor, value: Value) -> Value:
    """A lone number or string in as many lists as the input has axes: 3 is [[3]] for [N,1]."""
    if value is not None and not isinstance(value, list | dict):
        for _ in x.shape or ():
            value = [value]
    return value


def _read_records(tensors: Sequence[Tensor]) -> Iterator[tuple[int, list[Value]]]:
    """Each inference's number, from 1, and an array for each tensor. It never waits for more."""
    stream = cast("io.BufferedReader", sys.stdin.buffer)

    def read(number: int, x: Tensor) -> Value:
        which = f" for {quote(x.name)}" if len(tensors) > 1 else ""
        with blamed_on(f"record {number}{which}"):
            if stream.peek(1):
                return read_npy(stream, "standard input")
            if number == 1 and x is tensors[0]:
                hint = "check the program that should write to it"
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
