"""A model and its inputs as files. No name of a file comes from the model."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from nnkit.data.npy import storable, write_npy
from nnkit.formats.encoded import Encoded
from nnkit.graph.dtypes import Array
from nnkit.support.files import refuse_overwrite, whole_files, writing
from nnkit.support.log import holding


class CaseFiles(NamedTuple):
    model: Path
    inputs: list[Path]
    values: Sequence[Array]  # what those hold


def write_case(
    path: Path, model: Encoded, values: Sequence[Array], protected: Sequence[Path] = ()
) -> CaseFiles:
    """Write `path`, and `NAME.input_0.npy` and so on beside it: all of them, or none.

    A type that `.npy` cannot name is widened exactly.
    """
    inputs = [path.with_name(f"{path.stem}.input_{n}.npy") for n in range(len(values))]
    files = {path.with_name(name): pieces for name, pieces in model.beside.items()}
    files[path] = model.main
    refuse_overwrite([*inputs, *files], protected)
    with writing(path), whole_files() as create, holding():
        for place, value in zip(inputs, values, strict=True):
            with create(place) as file:
                write_npy(file, storable(place.name, value))
        for place, pieces in files.items():
            with create(place) as file:
                file.writelines(pieces)
    return CaseFiles(path, inputs, values)
