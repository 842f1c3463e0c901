"""The outputs of a stream's records, joined along their first axis, in constant memory."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from nnkit.data.npy import read_npy, write_npy
from nnkit.graph.dtypes import Array, DType
from nnkit.support.errors import UsageError
from nnkit.support.text import listing, quote

_HINT = "write a record for each with -o -"

# Writes one array to a stream, as a .npy file.
Writer = Callable[[IO[bytes]], None]


@dataclass
class _Output:
    name: str
    spool: Path
    dtype: DType
    row_shape: tuple[int, ...]
    rows: int = 0
    records: int = 0

    def add(self, array: Array) -> None:
        if array.shape[1:] != self.row_shape:
            message = (
                f"output {quote(self.name)} is {listing(array.shape)}, which cannot be joined to "
                f"the {listing((self.rows, *self.row_shape))} before it"
            )
            raise UsageError.of("stream", message, _HINT)
        with self.spool.open("ab") as file:
            write_npy(file, array)
        self.dtype = np.promote_types(self.dtype, array.dtype)  # strings differ in length
        self.rows += len(array)
        self.records += 1

    def write(self, stream: IO[bytes]) -> None:
        shape, descr = (self.rows, *self.row_shape), npy.dtype_to_descr(self.dtype)
        npy.write_array_header_1_0(stream, {"descr": descr, "fortran_order": False, "shape": shape})
        with self.spool.open("rb") as file:
            for _ in range(self.records):
                stream.write(read_npy(file, self.name).astype(self.dtype, copy=False).tobytes())


class Joined:
    """The outputs so far. A .npy file starts with its shape, so their rows wait in `folder`."""

    def __init__(self, folder: Path, first: dict[str, Array]) -> None:
        folder.mkdir()
        self._outputs = {
            name: _Output(name, folder / str(position), array.dtype, array.shape[1:])
            for position, (name, array) in enumerate(first.items())
        }
        self.add(first)

    def add(self, arrays: dict[str, Array]) -> None:
        if arrays.keys() != self._outputs.keys():
            message = "the outputs are not the same arrays as before, so they cannot be joined"
            raise UsageError.of("stream", message, _HINT)
        for name, array in arrays.items():
            self._outputs[name].add(np.atleast_1d(array))

    def writers(self) -> dict[str, Writer]:
        return {name: output.write for name, output in self._outputs.items()}
