"""What a conversion reports."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nnkit.conversion.quantize.accuracy import Accuracy
from nnkit.conversion.quantize.layers import LayerType
from nnkit.conversion.verify import Verification

NameRow = dict[str, Any]


@dataclass(frozen=True)
class Conversion:
    """What `convert` wrote."""

    path: Path | None  # None: standard output
    format: str
    size: int  # in bytes, of all its files
    source_size: int  # the same; 0 if it came from no file
    operators: dict[str, int]  # how many of each kind, in the written format's own words
    copied: bool  # it is the source as it was, with nothing folded or left out
    verification: Verification | None  # None if it was turned off
    accuracy: Accuracy | None  # what quantising has cost; `verification` is then of the floats,
    # unless another runtime is the backend: then it is of the quantised file, there and on ref.
    # For each: its `name` as written, and the source's `tensor_name` and `signature_name`. One
    # that `io_type` has made integer also has its `dtype`, `scale` and `zero_point`.
    inputs: list[NameRow] = field(default_factory=list)
    outputs: list[NameRow] = field(default_factory=list)
    lifted_layers: list[LayerType] = field(default_factory=list)  # those that `min_sqnr` needed
    float_layers: list[LayerType] = field(default_factory=list)  # all others not in `dtype`
    edits: list[str] = field(default_factory=list)  # what they did, in sentences
