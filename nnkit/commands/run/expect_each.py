"""`--expect` with `--each`: what is expected of each sample."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit.data import read_inputs
from nnkit.data.folders import ExpectedResults, Sample, identity
from nnkit.data.npy import Value
from nnkit.graph.maps import MapTable, are_maps
from nnkit.support.errors import UsageError
from nnkit.support.text import quote

if TYPE_CHECKING:
    from nnkit.commands.run.inference import Values
    from nnkit.graph.interface import Interface


class Expectations:
    """The arguments of `--expect`. Each may start with an output's `NAME=`.

    A folder has a result for each sample. A file or a literal has one value for all samples, or a
    row for each.
    """

    def __init__(self, arguments: Sequence[str], model: Interface) -> None:
        self._model, self.are_given = model, bool(arguments)
        self._arguments = [self._split(argument) for argument in arguments]
        if any(source == "-" for _, source in self._arguments):
            hint = "name a folder with a result for each sample"
            raise UsageError.of("usage", "with --each, --expect cannot read standard input", hint)
        self._folders = [source for _, source in self._arguments if _is_folder(source)]
        shared = [name + source for name, source in self._arguments if source not in self._folders]
        given = self._gather(shared)
        if shared and self._folders and not all(name for name, _ in self._arguments):
            hint = "say which output each is for: --expect NAME=..."
            raise UsageError.of("usage", "--expect has both a folder and a single value", hint)
        self._shared, self.paths = given.values, [*given.files, *map(Path, self._folders)]
        self._results: list[tuple[str, ExpectedResults]] = []
        self._positions: dict[Sample, int] = {}

    def _split(self, argument: str) -> tuple[str, str]:
        """The argument's `NAME=` or "", and the rest."""
        names = (f"{name}=" for name in self._model.outputs_by_name())
        prefix = max(filter(argument.startswith, names), key=len, default="")
        return ("", argument) if _is_folder(argument) else (prefix, argument.removeprefix(prefix))

    def _gather(self, arguments: Sequence[str]) -> read_inputs.Given:
        model = self._model
        return read_inputs.gather(arguments, model.outputs, model.outputs_by_name(), "output")

    def refuse_as_results(self, results: Path) -> None:
        """Refuse to write the results over those that they are to be compared with."""
        if any(identity(Path(folder)) == identity(results) for folder in self._folders):
            message = f"the results would replace the expected ones in {quote(results)}"
            raise UsageError.of("usage", message, "name another folder with -o, or leave -o out")

    def pair_with(self, samples: Sequence[Sample]) -> None:
        """Take all the samples, of every shard."""
        self._positions = {sample: position for position, sample in enumerate(samples)}
        self._results = [
            (name, ExpectedResults(Path(source), samples))
            for name, source in self._arguments
            if source in self._folders
        ]

    def of(self, sample: Sample, outputs: Sequence[Any]) -> Values:
        """What is expected of a sample that gave these outputs."""
        files = [f"{name}{results.path_for(sample).absolute()}" for name, results in self._results]
        found = dict(zip(self._model.outputs, outputs, strict=True))
        rows = {y: self._row(value, found[y], sample) for y, value in self._shared.items()}
        return rows | self._gather(files).values

    def _row(self, value: Value, found: Any, sample: Sample) -> Value:
        """The sample's part of outputs that are stacked or joined, or else the whole value."""
        if are_maps(found):
            found = MapTable.of(found).values
        if not (isinstance(value, np.ndarray) and isinstance(found, np.ndarray)):
            return value
        position, samples = self._positions[sample], len(self._positions)
        if value.ndim == found.ndim + 1 and len(value) == samples:
            return value[position, ...]
        if value.ndim == found.ndim > 0 and len(value) == samples * len(found):
            return value[position * len(found) : (position + 1) * len(found)]
        return value


def _is_folder(source: str) -> bool:
    return bool(source) and os.path.isdir(source)  # noqa: PTH112 (it never raises)
