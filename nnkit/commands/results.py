"""A call's outputs: written to files, or shown."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nnkit.analysis.statistics import statistics
from nnkit.commands import terminal
from nnkit.formats.arrays import storable, write_npy, write_npz
from nnkit.graph.tensor import Tensor
from nnkit.graph.types import Array, is_float, type_name
from nnkit.support.errors import UsageError
from nnkit.support.files import output_file, refuse_overwrite, unwritable
from nnkit.support.text import count, listing, quote

FIRST_VALUES = 6


def named_arrays(tensors: Sequence[Tensor], outputs: Sequence[Any]) -> dict[str, Array]:
    """Each array under a name of its own. A sequence gives `name[0]`..., an empty optional none."""

    def leaves(name: str, value: Any) -> Iterator[tuple[str, Array]]:
        if isinstance(value, list):
            for position, item in enumerate(value):
                yield from leaves(f"{name}[{position}]", item)
        elif value is not None:
            yield name, value

    found: dict[str, Array] = {}
    for tensor, output in zip(tensors, outputs, strict=True):
        for name, array in leaves(tensor.name, output):
            name = name.replace("\0", "\\0")  # a zip member's name would end there
            while name in found:
                name += "'"
            found[name] = array
    return found


class Destination:
    """Where `-o` points. It is checked before the model runs, so that no work is wasted."""

    def __init__(self, target: str, outputs: int, inputs: Iterable[Path], as_json: bool) -> None:
        self.path, self.inputs = Path(target), list(inputs)
        is_folder = self.path.is_dir() or target.endswith("/")
        self.kind = "-" if target == "-" else "" if is_folder else self.path.suffix.lower()
        if self.kind == "-" and (as_json or sys.stdout.isatty()):
            rival = "--json, which writes there too" if as_json else "a terminal"
            raise UsageError.of("usage", f"-o - writes binary data, and cannot go with {rival}")
        if self.kind not in ("-", "", ".npy", ".npz"):
            hint = "name a .npy or .npz file, a folder (ending in /), or - for standard output"
            raise UsageError.of("usage", f"cannot tell what to write to {quote(target)}", hint)
        if self.kind != "-":
            refuse_overwrite(self._paths(outputs), self.inputs)

    def _paths(self, outputs: int) -> list[Path]:
        if self.kind == ".npy" and outputs != 1:
            message = f"the model has {count(outputs, 'output')}, and a .npy file holds one"
            raise UsageError.of("usage", message, "write a .npz file or a folder")
        # A folder's files are numbered, since a tensor's name must never become a path.
        return [self.path] if self.kind else [self.path / f"output_{i}.npy" for i in range(outputs)]

    def write(self, arrays: dict[str, Array]) -> None:
        stored = {name: storable(name, array) for name, array in arrays.items()}
        if self.kind == "-":
            for array in stored.values():
                write_npy(sys.stdout.buffer, array)
        elif self.kind == ".npz":
            with output_file(self.path) as file:
                write_npz(file, stored)
        else:
            refuse_overwrite(paths := self._paths(len(stored)), self.inputs)
            if not self.kind:
                try:
                    self.path.mkdir(parents=True, exist_ok=True)
                except OSError as error:
                    raise unwritable(self.path, error) from None
            for path, array in zip(paths, stored.values(), strict=True):
                with output_file(path) as file:
                    write_npy(file, array)


def _listed(array: Array) -> Any:
    """Floats as the shortest decimals that give the same values back."""
    if is_float(array.dtype) and array.dtype.itemsize < 8:
        return array.astype("float32").astype(str).astype(float).tolist()
    return array.tolist()


def output_row(name: str, array: Array, with_values: bool, top: int | None) -> dict[str, Any]:
    row = {"name": name, "dtype": type_name(array.dtype), "shape": list(array.shape)}
    values = {"values": _listed(array)} if with_values else {}
    return {
        **row,
        **vars(statistics(array)),
        **values,
        **({"top": _top(array, top)} if top else {}),
    }


def _top(array: Array, most: int) -> list[list[dict[str, Any]]]:
    """For each sample along the first axis, its largest values and their flat indices in it."""
    if array.dtype.kind in "Oc" or not array.size:
        return []
    samples = array.reshape(len(array) if array.ndim > 1 else 1, -1)
    chosen = np.argsort(-samples.astype("float64"), axis=1, kind="stable")[:, :most]
    return [
        [{"index": i, "value": v} for i, v in zip(order.tolist(), _listed(row[order]), strict=True)]
        for row, order in zip(samples, chosen, strict=True)
    ]


def show_top(arrays: dict[str, Array], most: int) -> None:
    rows = [
        [name, str(sample), str(entry["index"]), terminal.number(entry["value"])]
        for name, array in arrays.items()
        for sample, entries in enumerate(_top(array, most))
        for entry in entries
    ]
    terminal.table(rows, ["output", "sample", "index", "value"], right=(1, 2))


def show_outputs(arrays: dict[str, Array]) -> None:
    rows = []
    for name, array in arrays.items():
        found = statistics(array)
        span = f"{terminal.number(found.min)} to {terminal.number(found.max)}"
        odd = [
            f"{n:,} {word}" for n, word in ((found.nan_count, "NaN"), (found.inf_count, "inf")) if n
        ]
        first = [terminal.number(value) for value in _listed(array.ravel()[:FIRST_VALUES])]
        rows.append(
            [
                name,
                type_name(array.dtype) + listing(array.shape),
                ", ".join([span] * (found.min is not None) + odd) or "-",
                " ".join(first + ["..."] * (array.size > FIRST_VALUES)),
            ]
        )
    terminal.table(rows, ["output", "type", "range", "first values"])
